"""The stretches of time that a set of calls covers."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

from statsagg._diagnosis.sources.profile.calls import Call


class Spans:
    def __init__(self, calls: Iterable[Call]) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        for call in sorted(calls, key=lambda call: call.start):
            if self._ends and call.start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], call.end)
            else:
                self._starts.append(call.start)
                self._ends.append(call.end)
        lengths = (end - start for start, end in zip(self._starts, self._ends, strict=True))
        self._totals = list(accumulate(lengths))

    def overlap(self, start: int, end: int) -> int:
        """How much of the time from `start` to `end` is covered."""
        return self._covered_until(end) - self._covered_until(start)

    def crosses(self, time: int) -> bool:
        """Whether calls are under way both just before and just after `time`."""
        index = bisect_right(self._starts, time) - 1
        return index >= 0 and self._starts[index] < time < self._ends[index]

    def _covered_until(self, time: int) -> int:
        index = bisect_right(self._starts, time) - 1
        return self._totals[index] - max(0, self._ends[index] - time) if index >= 0 else 0
