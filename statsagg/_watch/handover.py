"""Times a batch's way from a worker to the consumer.

The worker sends a parcel. Pickling it brackets the pickling of the batch, and unpickling it gives
the bare batch, so PyTorch and the user never see it.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from time import perf_counter, thread_time
from typing import Any

from statsagg._core import tags
from statsagg._core.descriptions import StageInfo
from statsagg._measure.scope import Scope
from statsagg._measure.timer import Timer

_ORDER = 1000  # After all that a survey finds.
_receivers: weakref.WeakValueDictionary[str, Receiver] = weakref.WeakValueDictionary()


class Deferred:
    """Pickles as what `reduce` returns when the pickler gets to it."""

    def __init__(self, reduce: Callable[[], tuple[Any, ...]]) -> None:
        self._reduce = reduce

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduce()


class Sender:
    """Records on the thread with which a worker's queue pickles, beside the one that fetches."""

    def __init__(
        self, scope: Scope, address: str, worker: int, workers: int, fetch_secs: Callable[[], float]
    ) -> None:
        info = StageInfo("handover(send)", "handover", None, _ORDER, None, tags.WORKERS, workers)
        self._timer, self._address, self._fetch_secs = Timer(scope, info), address, fetch_secs
        self._busy = [
            scope.tally(tags.WORKERS, tags.BUSY_SECS, str(worker), s) for s in (False, True)
        ]
        self.busy_secs = 0.0
        """Time spent sending while nothing was being fetched."""

    def parcel(self, batch: object, starting: bool) -> Deferred:
        def begin() -> tuple[Any, ...]:
            marks = perf_counter(), self._fetch_secs(), thread_time()
            end = Deferred(lambda: (float, (self._sent(starting, *marks),)))
            return _unpack, (self._address, starting, batch, end)

        return Deferred(begin)

    def _sent(self, starting: bool, began: float, fetch_secs: float, cpu: float) -> float:
        cpu, fetch_secs, now = thread_time() - cpu, self._fetch_secs() - fetch_secs, perf_counter()
        alone = max(0.0, now - began - fetch_secs)
        self.busy_secs += alone
        self._busy[starting].add(alone)
        # While the next batch is fetched, most of the wall time here is a wait for the GIL.
        self._timer.add(max(alone, cpu), cpu, starting)
        return now


class _Reader(threading.local):
    timer: Timer | None = None
    scope: Scope | None = None
    asking = False
    free_at = cpu = 0.0


class Receiver:
    """Times a batch from when it is sent and a thread is free to take it, until it is unpickled."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.received = 0
        self._scope: Scope | None = None
        self._pinning = False
        self._reader = _Reader()

    @staticmethod
    def at(address: str) -> Receiver:
        return _receivers.setdefault(address, Receiver(address))

    def begin_epoch(self, scope: Scope, pinning: bool) -> None:
        self._scope, self._pinning = scope, pinning

    def __enter__(self) -> None:
        """The consumer asks for a batch."""
        reader = self._reader
        reader.asking, reader.free_at, reader.cpu = True, perf_counter(), thread_time()

    def __exit__(self, *exc_info: object) -> None:
        self._reader.asking = False

    def take(self, starting: bool, sent_at: float) -> None:
        self.received += 1
        reader, scope = self._reader, self._scope
        if scope is None or not (reader.asking or self._pinning):
            return
        now, cpu = perf_counter(), thread_time()
        if reader.timer is None or reader.scope is not scope:
            group = "" if reader.asking else tags.PINNING
            info = StageInfo("handover(receive)", "handover", None, _ORDER + 1, None, group)
            reader.timer, reader.scope = Timer(scope, info), scope
        elapsed = max(0.0, now - max(sent_at, reader.free_at))
        reader.timer.add(elapsed, min(elapsed, cpu - reader.cpu), starting)
        reader.free_at, reader.cpu = now, cpu


def _unpack(address: str, starting: bool, batch: object, sent_at: float) -> object:
    if (receiver := _receivers.get(address)) is not None:
        receiver.take(starting, sent_at)
    return batch
