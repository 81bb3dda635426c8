"""Copies where each thread is, in one go.

A sampler that ran Python code on waking could lose the GIL at once, and then find the threads
further on. So this is a chain of builtins, which is built beforehand and runs when it is iterated.
"""

import gc
import operator
import sys
import time
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, compress, repeat, starmap, takewhile
from types import CodeType, FrameType
from typing import Any, NamedTuple

from statsagg._probes.presence import Presence
from statsagg._probes.timer import ThreadState, Timer

_DEEPEST = 300
_OF_A_THREAD = operator.attrgetter("timer", "presence", "started", "usual_secs", "item")
_OF_A_FRAME = operator.attrgetter("f_code", "f_lasti", "f_globals")

Frame = tuple[CodeType, int, dict[str, Any]]


class Seen(NamedTuple):
    thread: ThreadState
    frames: list[Frame]
    """From the innermost."""
    timer: Timer | None
    presence: Presence | None
    started: float
    usual_secs: float
    item: int | None


class Glimpse:
    def __init__(self, threads: list[ThreadState]) -> None:
        self._threads = threads
        self._times: list[float] = []
        self._states: list[Any] = []
        self._stacks: list[list[Frame]] = [[] for _ in threads]

    def after(self, sleep: Iterator[object]) -> Iterator[object]:
        innermost: dict[int, FrameType] = {}
        collecting: list[bool] = []
        steps: list[Iterator[object]] = [
            map(self._times.append, _once(time.perf_counter)),
            sleep,
            map(self._times.append, _once(time.perf_counter)),
            # Before Python 3.12, a collection inside `_current_frames` can deadlock the process:
            # https://github.com/python/cpython/issues/106883
            map(collecting.append, _once(gc.isenabled)),
            _once(gc.disable),
            map(innermost.update, _once(sys._current_frames)),
            map(self._states.append, map(_OF_A_THREAD, self._threads)),
        ]
        for thread, stack in zip(self._threads, self._stacks, strict=True):
            path: Any = chain(map(innermost.get, [thread.ident]), repeat("f_back", _DEEPEST))
            steps.append(
                map(stack.append, map(_OF_A_FRAME, takewhile(bool, accumulate(path, getattr))))
            )
        steps.append(starmap(gc.enable, compress([()], collecting)))
        return chain(*steps, _once(innermost.clear))  # Frames hold the job's data.

    @property
    def times(self) -> list[float]:
        """Before the sleep, and after it."""
        return self._times

    def at_work(self) -> list[Seen]:
        found = zip(self._threads, self._stacks, self._states, strict=True)
        return [
            Seen(thread, stack, *state)
            for thread, stack, state in found
            if stack and any(state[:2])
        ]


def _once(function: Callable[[], Any]) -> Iterator[Any]:
    return starmap(function, [()])
