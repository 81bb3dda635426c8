"""Walks the events of a plane, thread by thread, and tells how they nest."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from statsagg._proto.xplane_pb2 import XEvent, XLine, XPlane

Label = TypeVar("Label")

Event = tuple[Label, int, int, int, bool, dict[str, int]]
"""Label, start and end in picoseconds, the number of labelled events around it, whether the
innermost event around it is labelled, and its stats. A plain tuple, as there may be millions."""

_DETACHED = "_a"  # marks an event that started and ended on different threads
_NUMBERS = {"cycle_length", "element_id", "element_size", "id", "parallelism", "parent_id"}
_STATS = {*_NUMBERS, _DETACHED, "name"}


def to_int64(value: int) -> int:
    """Wraps around, as the profiler's own arithmetic does."""
    return (value + 2**63) % 2**64 - 2**63


class EventReader(Generic[Label]):
    """Yields the events to whose name `label` gives something other than None."""

    def __init__(self, plane: XPlane, label: Callable[[str], Label | None]) -> None:
        self._labels = {key: label(entry.name) for key, entry in plane.event_metadata.items()}
        self._stat_names = {
            key: entry.name for key, entry in plane.stat_metadata.items() if entry.name in _STATS
        }

    def events(self, line: XLine) -> Iterator[Event[Label]]:
        """One thread's events, each before those inside it."""
        origin = line.timestamp_ns * 1000
        may_detach = _DETACHED in self._stat_names.values()
        detached: list[Event[Label]] = []
        enclosing: list[tuple[int, int, int, bool]] = []
        for event in line.events:
            start = origin + event.offset_ps
            end = start + max(event.duration_ps, 0)
            label = self._labels.get(event.metadata_id)
            stats = self._stats(event) if label is not None or may_detach else {}
            if may_detach and stats.get(_DETACHED):
                if label is not None:
                    detached.append((label, start, end, 0, False, stats))
                continue
            while enclosing:
                outer_start, outer_end, depth, direct = enclosing[-1]
                if end <= outer_end and outer_start <= start:
                    break
                enclosing.pop()
            else:
                depth, direct = 0, False
            if label is None:
                enclosing.append((start, end, depth, False))
            else:
                enclosing.append((start, end, depth + 1, True))
                yield label, start, end, depth, direct, stats
        yield from detached

    def _stats(self, event: XEvent) -> dict[str, int]:
        """Whole numbers, and for `name` the key of its text. Any other value reads as 0."""
        names = self._stat_names
        # Newer versions store ids from 2**63 up as unsigned, older ones as negative.
        return {
            name: stat.ref_value
            if name == "name"
            else stat.int64_value or to_int64(stat.uint64_value)
            for stat in event.stats[:]  # a slice is much quicker to iterate
            if (name := names.get(stat.metadata_id))
        }
