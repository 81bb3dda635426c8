"""Splits a consumer's time into waiting for elements and working on them."""

from __future__ import annotations

import threading
import weakref
from time import perf_counter, process_time

from statsagg._core import tags
from statsagg._core.recorders import DISCARD, Recorder
from statsagg._core.series import Kind
from statsagg._measure.contention import GilProbe, sample_core_queue
from statsagg._measure.payload import payload_bytes
from statsagg._measure.scope import Scope

_CHECKPOINT_SECS = 0.03


class _ThreadMeters(threading.local):
    def __init__(self) -> None:
        self.open: list[weakref.ref[Meter]] = []


_meters = _ThreadMeters()


class Meter:
    """One epoch of one consumer. Call `arrive`, then `deliver`, `pause` or `finish`.

    The first `startup_elements` are start-up. So is the work on them, which often compiles or
    warms up. Time in another metered loop on the same thread is left out of the consumer's own.
    """

    def __init__(
        self, scope: Scope, *, shown: bool, startup_elements: int = 1, probe_gil: bool = True
    ) -> None:
        def histogram(measure: str, startup: bool = False) -> Recorder:
            stage = tags.CONSUMER
            return scope.recorder(Kind.HISTOGRAM, stage, measure, shown=shown, startup=startup)

        self._scope, self._probe_gil = scope, probe_gil
        self._startup_left = startup_elements
        self._startup_waits = histogram(tags.STARTUP_TIME, startup=True)
        self._waits = histogram(tags.WAIT_TIME)
        self._steps = histogram(tags.STEP_TIME, startup=True)
        self._steady_steps = histogram(tags.STEP_TIME)
        self._bytes = histogram(tags.BYTES) if shown else DISCARD
        self._stall, self._steady_stall = (
            scope.recorder(Kind.STALL, tags.CONSUMER, tags.STALL, shown=False, startup=startup)
            for startup in (True, False)
        )
        self._cpu = scope.tally(tags.CONSUMER, tags.CPU_SECS)
        self._cpu_elements = scope.tally(tags.CONSUMER, tags.CONSUMED)
        self._timeline = scope.timeline()
        scope.tally(tags.CONSUMER, tags.EPOCHS).add(1)
        scope.phase.starting = True

        self._arrived_at = self._left_at = self._carried_wait = self._elsewhere = 0.0
        self._elements, self._wait_secs, self._step_secs = 0, 0.0, 0.0  # Since the checkpoint.
        self._checkpoint_at = self._checkpoint_cpu = self._steady_since = self._probe_at = 0.0
        self._shared_interval = self._finished = False
        self._probe: GilProbe | None = None
        self._neighbours = _meters.open
        self._neighbours[:] = [ref for ref in self._neighbours if (m := ref()) and not m._finished]
        self._neighbours.append(weakref.ref(self))

    def arrive(self) -> None:
        """The consumer asks for an element."""
        now = self._arrived_at = perf_counter()
        self._stall.add(now)
        if left_at := self._left_at:
            step = max(0.0, now - left_at - self._elsewhere)
            self._left_at = self._elsewhere = 0.0
            self._steps.add(step)
            if self._steps is self._steady_steps:
                self._step_secs += step
            elif not self._startup_left:
                self._begin_steady_steps(now)
            if len(self._neighbours) > 1:
                self._tell_neighbours(left_at, step)

    def deliver(self, element: object) -> None:
        """The consumer gets one."""
        self.pause()
        wait, self._carried_wait = self._carried_wait, 0.0
        if self._bytes is not DISCARD:
            self._bytes.add(payload_bytes(element))
        if self._startup_left:
            self._startup_waits.add(wait)
            self._startup_left -= 1
            if not self._startup_left:
                self._scope.phase.starting, self._stall = False, self._steady_stall
        else:
            self._waits.add(wait)
            self._elements += 1
            self._wait_secs += wait
            if self._arrived_at > self._checkpoint_at + _CHECKPOINT_SECS:
                self._checkpoint()
        self._left_at = perf_counter()

    def pause(self) -> None:
        """The call ends without an element. Its time counts towards the next one."""
        waited = perf_counter() - self._arrived_at
        self._stall.add(0.0)
        self._carried_wait += waited
        if len(self._neighbours) > 1:
            self._tell_neighbours(self._arrived_at, waited)

    def finish(self) -> None:
        """The epoch is over, after a `pause`, or has been abandoned."""
        if self._finished:
            return
        if self._left_at:  # The loop broke off, and its last step lies in the enclosing one.
            left_at, self._left_at = self._left_at, 0.0
            self._tell_neighbours(left_at, perf_counter() - left_at - self._elsewhere)
        self._finished = True
        self._stall.add(0.0)
        if not self._startup_left:  # The wait that found the end.
            self._scope.tally(tags.CONSUMER, tags.ENDING_SECS).add(self._carried_wait)
        if self._elements:
            self._timeline.advance(self._elements, self._wait_secs, self._step_secs)
        if self._probe is not None:
            self._probe.stop()

    def _begin_steady_steps(self, now: float) -> None:
        self._steps = self._steady_steps
        self._checkpoint_at = self._steady_since = now
        self._checkpoint_cpu = process_time()
        self._shared_interval = False
        self._timeline.advance(0, 0.0, 0.0)

    def _tell_neighbours(self, began: float, secs: float) -> None:
        for reference in self._neighbours:
            other = reference()
            # Only what lies wholly inside the other's step: two zipped loaders share their steps.
            if other is not None and 0 < other._left_at <= began:
                other._elsewhere += secs
                other._shared_interval = True

    def _checkpoint(self) -> None:
        now, cpu = perf_counter(), process_time()
        if not self._shared_interval:
            self._cpu.add(cpu - self._checkpoint_cpu)
            self._cpu_elements.add(self._elements)
        sample_core_queue(self._scope, "", now)
        self._timeline.advance(self._elements, self._wait_secs, self._step_secs)
        # The GIL matters only to a process that both waits for data and computes.
        elapsed = now - self._checkpoint_at
        suspect = self._wait_secs > 0.05 * elapsed and cpu - self._checkpoint_cpu > 0.15 * elapsed
        if self._probe_gil and suspect and now > self._probe_at:
            self._start_probe(now)
        self._checkpoint_at, self._checkpoint_cpu, self._shared_interval = now, cpu, False
        self._elements, self._wait_secs, self._step_secs = 0, 0.0, 0.0

    def _start_probe(self, now: float) -> None:
        self._probe_at = now + min(300.0, 2 + 3 * (now - self._steady_since))
        self._probe = GilProbe(self._scope)
        try:
            self._probe.start()
        except RuntimeError:  # No thread to spare.
            self._probe_gil = False
