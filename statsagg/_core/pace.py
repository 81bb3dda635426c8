"""Has a background thread do long work in short slices, so that no training step waits for it.

Python would let it keep the GIL for 5 ms at a time, and take it back whenever the training thread
calls native code. One step would then pay for all of the work.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_T = TypeVar("_T")

_SLICE_SECS, _REST_SECS = 0.0004, 0.015


class _Pace(threading.local):
    may_rest: Callable[[], bool] | None = None
    slice_ends = 0.0


_pace = _Pace()


@contextlib.contextmanager
def in_slices(may_rest: Callable[[], bool]) -> Iterator[None]:
    """On this thread, `paced` rests between slices, for as long as nobody is kept waiting."""
    _pace.may_rest, _pace.slice_ends = may_rest, time.perf_counter() + _SLICE_SECS
    try:
        yield
    finally:
        _pace.may_rest = None


def paced(items: Iterable[_T]) -> Iterable[_T]:
    """For a long loop. It should hold no lock that the job's threads wait for."""
    return items if _pace.may_rest is None else _resting(items, _pace.may_rest)


def _resting(items: Iterable[_T], may_rest: Callable[[], bool]) -> Iterator[_T]:
    for item in items:
        if time.perf_counter() > _pace.slice_ends and may_rest():
            time.sleep(_REST_SECS)
            _pace.slice_ends = time.perf_counter() + _SLICE_SECS
        yield item
