"""The share of its time that a worker, or a pool of threads, is busy."""

import math

from statsagg._core import clock
from statsagg._core.recorders import Recorder

_RECENT_SECS = 10


class Utilization:
    """Busy time over available time, weighted towards the last seconds."""

    def __init__(self, recorder: Recorder, threads: int = 1) -> None:
        self._recorder, self._threads, self._now = recorder, threads, clock.current().now
        self._updated, self._seen_busy = self._now(), 0.0
        self._busy = self._available = 0.0

    def update(self, busy_secs: float) -> None:
        """`busy_secs` is a running total."""
        now = self._now()
        decay = math.exp((self._updated - now) / _RECENT_SECS)
        self._busy = self._busy * decay + busy_secs - self._seen_busy
        self._available = self._available * decay + (now - self._updated) * self._threads
        self._updated, self._seen_busy = now, busy_secs
        if self._available:
            self._recorder.add(min(1.0, self._busy / self._available))
