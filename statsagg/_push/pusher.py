"""The thread that decides when to write, and the only one that waits for the disk."""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.util import Finalize, register_after_fork
from queue import Empty, SimpleQueue
from time import monotonic, thread_time

from statsagg._core.series import Series
from statsagg._core.store import Store
from statsagg._push.publisher import Publisher
from statsagg._push.sinks import Sink
from statsagg._push.updates import Update, pair_with_steps

PATIENCE_SECS = 30.0
"""How long one write may block before `flush`, `close` and exit stop waiting for it."""
MAX_WAITING_UPDATES = 100_000
_SHORTEST_SECS, _LONGEST_SECS = 1.0, 60.0
_UPDATE_DELAY_SECS = 0.02
_MOST_CPU_SHARE = 0.01
_BEFORE_THE_EXCHANGE_GOES = -10


class Pusher:
    """Holds the store and not the aggregator, so that dropping the aggregator can stop it."""

    def __init__(self, store: Store, sink: Sink, period_secs: float | None) -> None:
        self.pid = os.getpid()
        self._store, self._period_secs = store, period_secs
        self._publisher = Publisher(sink)
        # A SimpleQueue is safe to use from garbage collection and from signal handlers.
        self._requests: SimpleQueue[Sink | threading.Event | None] = SimpleQueue()
        self._updates: deque[Update] = deque()
        self._latest: dict[Series, Update] = {}
        self._error: Exception | None = None
        self._busy_since: float | None = None
        self._thread = threading.Thread(target=self._run, name="statsagg-push", daemon=True)
        self._run_at_exit()
        self._run_at_worker_exit()
        # multiprocessing forgets finalizers that were set while it imported a worker's script.
        register_after_fork(self, Pusher._run_at_worker_exit)
        self._thread.start()

    def announce(self, update: Update) -> None:
        """An update that finds no room shows in the next period's totals instead."""
        if self._period_secs != 0:
            self._latest[update.series] = update
        elif len(self._updates) < MAX_WAITING_UPDATES and not self._store.closed:
            self._updates.append(update)

    def switch_to(self, sink: Sink) -> None:
        self._requests.put(sink)
        self._run_at_exit()

    def flush(self) -> None:
        if not self.write_now():
            raise TimeoutError(f"the writer has been blocked for {PATIENCE_SECS:.0f} seconds")
        error, self._error = self._error, None
        if error is not None:
            raise error

    def stop(self) -> None:
        """Have the thread write a last time and end."""
        self._requests.put(None)

    def close(self) -> None:
        self.stop()
        if not self._wait(threading.Event()):
            self._warn("blocked", "the writer is blocked, so the last statistics are not written")

    def _run_at_exit(self) -> None:
        """Handlers run newest first, so this comes before one that closes the writer."""
        atexit.register(self.write_now)

    def _run_at_worker_exit(self) -> None:
        """A multiprocessing worker runs no `atexit` handlers."""
        self._finalizer = Finalize(None, self.write_now, exitpriority=_BEFORE_THE_EXCHANGE_GOES)

    def write_now(self) -> bool:
        """False if the writer is blocked."""
        if os.getpid() != self.pid or not self._thread.is_alive():
            return True
        done = threading.Event()
        self._requests.put(done)
        return self._wait(done)

    def _wait(self, done: threading.Event) -> bool:
        """Until it is set or the thread ends. False if the writer is blocked."""
        if self._thread is threading.current_thread():
            return True
        while self._thread.is_alive() and not done.wait(0.005):
            if (since := self._busy_since) is not None and monotonic() > since + PATIENCE_SECS:
                return False
        return True

    def _run(self) -> None:
        began = monotonic()
        self._attempt(self._publisher.begin)
        due = began + (self._period_secs or _SHORTEST_SECS)
        while (request := self._next_request(due)) is not None:
            if isinstance(request, Sink):
                self._attempt(partial(self._publisher.switch_to, request))
                continue
            start, start_cpu = monotonic(), thread_time()
            self._attempt(self._write_period)
            request.set()
            period = self._period(start - began, thread_time() - start_cpu)
            due = max(start + period, monotonic() + period / 2)
        self._attempt(self._write_period)
        self._attempt(self._publisher.close)
        atexit.unregister(self.write_now)
        self._finalizer.cancel()

    def _next_request(self, due: float) -> Sink | threading.Event | None:
        """The end of a period reads as a request to flush."""
        longest_nap = _UPDATE_DELAY_SECS if self._period_secs == 0 else _LONGEST_SECS
        while (left := due - monotonic()) > 0:
            with suppress(Empty):
                return self._requests.get(timeout=min(left, longest_nap))
            self._attempt(self._write_updates)
        with suppress(Empty):
            return self._requests.get_nowait()
        return threading.Event()

    def _period(self, age_secs: float, cpu_secs: float) -> float:
        wanted = max(_SHORTEST_SECS, age_secs / 10, cpu_secs / _MOST_CPU_SHARE)
        return self._period_secs or min(wanted, _LONGEST_SECS)

    def _write_period(self) -> None:
        values = self._store.collect()
        pair_with_steps(values, list(self._latest.values()))
        self._write_updates()
        self._error = self._publisher.write_period(values) or self._error

    def _write_updates(self) -> None:
        waiting = len(self._updates)
        for _ in range(waiting):
            self._busy_since = monotonic()
            self._publisher.write_update(self._updates.popleft())
        if waiting:
            self._error = self._publisher.commit() or self._error

    def _attempt(self, action: Callable[[], None]) -> None:
        self._busy_since = monotonic()
        try:
            action()
        except Exception as error:  # Totals are cumulative, so the next period makes up for it.
            self._error = error
            self._publisher.assume_lost()
            self._warn("write", f"statistics are not written until writing works again: {error!r}")
        finally:
            self._busy_since = None

    def _warn(self, topic: str, message: str) -> None:
        with suppress(RuntimeWarning):  # Where warnings are errors, this thread must live on.
            self._store.notices.warn_once(topic, message)
