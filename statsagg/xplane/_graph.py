"""Splits each call of a pipeline among its iterators, by the profiler's rules."""

from collections import defaultdict
from dataclasses import dataclass, field

from statsagg._proto.tf_data_stats_pb2 import InputPipelineStat, IteratorMetadata
from statsagg._proto.xplane_pb2 import XPlane
from statsagg.xplane._events import EventReader, to_int64
from statsagg.xplane._iterators import CONSUME_EVENTS, PRODUCE_EVENTS, is_async

_DEVICE_INPUT = "Iterator::Prefetch::Generator"
_OTHER_EVENTS = PRODUCE_EVENTS | CONSUME_EVENTS | {"Iterator"}
_MAX_DEPTH = 100
# A recorded event is visited about once. Repeated element ids multiply that at every level.
_VISITS_PER_EVENT = 20
_SPARE_VISITS = 100_000
_CHARACTERS_PER_VISIT = 200  # copies of a name take memory from the same allowance


@dataclass(slots=True)
class _Node:
    """One request for an element."""

    id: int | None
    start: int
    end: int
    children: list["_Node"] = field(default_factory=list)
    consumed: list[int] = field(default_factory=list)


@dataclass(slots=True)
class _Produce:
    element_id: int | None


@dataclass(slots=True)
class _Totals:
    start: int
    duration: int = 0
    self_time: int = 0
    blocking: bool = False
    calls: int = 0


def _label(name: str) -> tuple[str, bool] | None:
    """The name of an event that matters, and whether it is a root's."""
    if name.startswith("Iterator:"):
        return name, name.count("::") == 1
    return (name, False) if name in _OTHER_EVENTS else None


class CallGraph:
    """The iterator events of one plane, linked within threads and across buffers."""

    def __init__(self, plane: XPlane) -> None:
        self.iterators: dict[int, IteratorMetadata] = {}
        self.device_pipelines: set[int] = set()
        self._roots: list[tuple[int, _Node]] = []
        self._produced: dict[tuple[int | None, int], list[_Node]] = defaultdict(list)
        self._device_inputs: dict[int, int | None] = {}
        self._visits_left = _SPARE_VISITS

        reader = EventReader(plane, _label)
        for line in plane.lines:
            stack: list[_Node | _Produce | None] = []
            for label, start, end, depth, direct, stats in reader.events(line):
                del stack[depth:]
                stack.append(self._link(label, start, end, stats, stack[-1] if direct else None))
        for iterator_id, parent_id in self._device_inputs.items():
            if iterator_id not in self.iterators:
                self._describe(iterator_id, parent_id, _DEVICE_INPUT)
                if parent_id is not None:
                    self.device_pipelines.add(parent_id)

    def calls(self) -> list[tuple[int, InputPipelineStat]]:
        """Every call of every pipeline, with the id of its root iterator."""
        return [(root_id, self._split(root)) for root_id, root in self._roots]

    def _link(
        self,
        label: tuple[str, bool],
        start: int,
        end: int,
        stats: dict[str, int],
        outer: _Node | _Produce | None,
    ) -> _Node | _Produce | None:
        name, is_root = label
        if name in PRODUCE_EVENTS:
            return _Produce(stats.get("element_id"))
        if name in CONSUME_EVENTS:
            if isinstance(outer, _Node) and "element_id" in stats:
                outer.consumed.append(stats["element_id"])
            return None

        node = _Node(stats.get("id"), start, end)
        parent_id = stats.get("parent_id")
        self._visits_left += _VISITS_PER_EVENT
        if node.id is not None and name == _DEVICE_INPUT:
            self._device_inputs.setdefault(node.id, parent_id)
        elif node.id is not None and node.id not in self.iterators:
            self._describe(node.id, parent_id, name)
        if name == "Iterator":
            return node

        if node.id is not None and is_root:
            self._roots.append((node.id, node))
        if isinstance(outer, _Node):
            outer.children.append(node)
        elif isinstance(outer, _Produce):
            if outer.element_id is not None and parent_id is not None:
                self._produced[parent_id, outer.element_id].append(node)
            outer.element_id = None  # only its first iterator event counts
        return node

    def _describe(self, iterator_id: int, parent_id: int | None, long_name: str) -> None:
        self._spend(len(long_name) // _CHARACTERS_PER_VISIT)
        name = long_name.rpartition("::")[2]
        self.iterators[iterator_id] = IteratorMetadata(
            id=iterator_id,
            parent_id=parent_id,
            name=name,
            long_name=long_name,
            is_async=is_async(name),
        )

    def _split(self, root: _Node) -> InputPipelineStat:
        totals: dict[int, _Totals] = {}
        self._visit(root, True, 0, totals)
        call = InputPipelineStat()
        for iterator_id, total in totals.items():
            stat = call.iterator_stats[iterator_id]
            stat.id = iterator_id
            stat.start_time_ps = to_int64(total.start)
            stat.duration_ps = to_int64(total.duration)
            stat.self_time_ps = to_int64(total.self_time)
            stat.is_blocking = total.blocking
            stat.num_calls = total.calls
            if total.blocking and stat.self_time_ps > call.bottleneck_iterator_latency_ps:
                call.bottleneck_iterator_id = iterator_id
                call.bottleneck_iterator_latency_ps = stat.self_time_ps
        return call

    def _visit(self, node: _Node, blocking: bool, depth: int, totals: dict[int, _Totals]) -> None:
        if node.id is None or depth > _MAX_DEPTH:
            return
        total = totals.get(node.id) or totals.setdefault(node.id, _Totals(node.start))
        total.duration += node.end - node.start
        total.self_time += node.end - node.start
        total.blocking |= blocking
        total.calls += 1
        produced = [self._produced.get((node.id, element), []) for element in node.consumed]
        for children in (node.children, *produced):
            self._spend(1 + len(children))
            for child in children:
                overlap = max(0, min(node.end, child.end) - max(node.start, child.start))
                total.self_time -= overlap
                self._visit(child, blocking and overlap > 0, depth + 1, totals)

    def _spend(self, visits: int) -> None:
        self._visits_left -= visits
        if self._visits_left < 0:
            raise ValueError(
                "the result would be far larger than the profile, whose element ids or long names "
                "repeat too often; statsagg.diagnose can still read it"
            )
