"""Turns the totals that stages recorded into costs for each element that the consumer gets."""

import itertools
from collections import defaultdict
from dataclasses import replace

from statsagg._core import tags
from statsagg._core.bottleneck_type import BottleneckType
from statsagg._core.descriptions import StageInfo
from statsagg._diagnosis.measurements import ALWAYS, STARTUP, STEADY, Measurements, Phases
from statsagg._diagnosis.model import CONSUMER, WORKERS, GroupModel, StageModel

_TYPES = {
    **dict.fromkeys(["source", "fetch"], BottleneckType.SLOW_SOURCE),
    **dict.fromkeys(
        ["map", "interleave", "transform", "function"],
        BottleneckType.SLOW_TRANSFORMATION_WITH_PARALLEL_VERSION,
    ),
    **dict.fromkeys(
        ["filter", "batch", "unbatch", "collate"],
        BottleneckType.SLOW_TRANSFORMATION_WITHOUT_PARALLEL_VERSION,
    ),
}
_LARGE_BATCH_BYTES = 4e6


def model_stages(
    recorded: Measurements,
    elements: int,
    with_startup: int,
    mean_bytes: float | None,
    phases: Phases = STEADY,
) -> tuple[tuple[StageModel, ...], dict[str, GroupModel]]:
    """The stages, each after its inputs, and their groups."""
    infos = recorded.stage_infos()
    groups = {CONSUMER: _group(recorded, CONSUMER, 1)}
    for info in infos:
        if info.group not in groups:
            groups[info.group] = _group(recorded, info.group, info.lanes)
    divisors = _divisors(recorded, infos, elements)
    stages = {}
    for info in infos:
        if divisor := divisors.get(info.group):
            stage = _stage(recorded, info, phases, divisor)
        else:  # All its work so far was done during start-up.
            made = recorded.total(info.group, tags.PRODUCED, ALWAYS) * (info.group == WORKERS)
            stage = _stage(recorded, info, ALWAYS, made or with_startup)
        stages[info.name] = _with_pool(_as_handover(stage, mean_bytes), info, groups)
    return _connect(recorded, infos, stages), groups


def _group(recorded: Measurements, name: str, lanes: int) -> GroupModel:
    running = recorded.total(name, tags.RUNNING_SECS)
    stretch = 1 + recorded.total(name, tags.QUEUED_SECS) / running if running > 0 else 1.0
    busy, made = (recorded.by_label(name, measure) for measure in (tags.BUSY_SECS, tags.PRODUCED))
    lane_secs = {int(lane): secs / made[lane] for lane, secs in busy.items() if made.get(lane)}
    return GroupModel(max(1, lanes), name == WORKERS, stretch, dict(sorted(lane_secs.items())))


def _divisors(recorded: Measurements, infos: list[StageInfo], elements: int) -> dict[str, float]:
    """For each group, how many of the consumer's elements its steady-state work amounts to.

    A group runs ahead by what is in its buffer, and that work must not count against it.
    """
    drained_by = {group: parent for info in infos for group, parent in info.drains}
    made = {group: recorded.total(group, tags.PRODUCED) for group in drained_by}
    for info in infos:
        if info.group == info.name and info.drains:  # A pool makes one element with each call.
            made[info.name] = recorded.histogram(info.name, tags.EXECUTION_TIME).count
    divisors = {}
    for name in {info.group for info in infos}:
        divisor, group = float(elements), name
        for _ in drained_by:  # Bounded, should a stored description hold a loop.
            if group in drained_by:
                taken = recorded.total(group, tags.CONSUMED)
                divisor *= made[group] / taken if taken else 0.0
                group = drained_by[group]
        by_workers = name == WORKERS and name not in drained_by
        divisors[name] = recorded.total(name, tags.PRODUCED) if by_workers else divisor
    return divisors


def _stage(recorded: Measurements, info: StageInfo, phases: Phases, divisor: float) -> StageModel:
    name = info.name
    durations = recorded.histogram(name, tags.EXECUTION_TIME, phases)
    if info.role == "handover":  # One call a batch, on a thread that is out of step.
        divisor = durations.count
    each = 1 / divisor if divisor else 0.0
    own = _own_secs(recorded, name, phases)
    cpu = max(0.0, recorded.total(name, tags.CPU_SECS, phases))
    fill = recorded.histogram(name, tags.BUFFER_UTILIZATION)
    capacity = recorded.latest(name, tags.BUFFER_CAPACITY)
    is_filter = info.role == "filter"
    return StageModel(
        name=name,
        role=info.role,
        type=_TYPES.get(info.role, BottleneckType.OTHER),
        key=name,
        group=info.group,
        location=info.location,
        calls=recorded.histogram(name, tags.EXECUTION_TIME, ALWAYS).count,
        calls_per_element=durations.count * each if durations.count and each else None,
        own_secs=own * each,
        startup_secs=_own_secs(recorded, name, STARTUP),
        cpu_secs=min(cpu, own) * each if durations.count else None,
        durations_ns=durations if durations.count else None,
        buffer_fill=fill.mean if fill.count else None,
        buffer_capacity=int(capacity[1]) if capacity else None,
        kept=int(recorded.total(name, tags.FILTERED)) if is_filter else None,
        dropped=int(recorded.total(name, tags.DROPPED)) if is_filter else None,
    )


def _own_secs(recorded: Measurements, stage: str, phases: Phases) -> float:
    nested = recorded.total(stage, tags.NESTED_SECS, phases)
    return max(0.0, recorded.secs(stage, tags.EXECUTION_TIME, phases) - nested)


def _with_pool(stage: StageModel, info: StageInfo, groups: dict[str, GroupModel]) -> StageModel:
    parent = next((parent for group, parent in info.drains if group == info.name), None)
    if parent is None or info.name not in groups:
        return stage
    copies = groups[parent].lanes if parent in groups else 1
    return replace(stage, pool=info.name, threads=max(1, groups[info.name].lanes // copies))


def _as_handover(stage: StageModel, mean_bytes: float | None) -> StageModel:
    """In a worker, PyTorch's collate builds the batch in shared memory: that is its hand-over."""
    copies = stage.name == "default_collate" and stage.group == WORKERS
    if not copies or (mean_bytes or 0) < _LARGE_BATCH_BYTES:
        return stage
    name = f"handover({stage.name})"
    return replace(stage, name=name, role="handover", type=BottleneckType.OTHER)


def _connect(
    recorded: Measurements, infos: list[StageInfo], stages: dict[str, StageModel]
) -> tuple[StageModel, ...]:
    """Fills in `inputs`, leaves out the stats ops, and gives their sizes to the stage before."""
    inputs: defaultdict[str, list[str]] = defaultdict(list)
    for info in infos:
        if info.feeds is not None:
            inputs[info.feeds if info.feeds in stages else tags.CONSUMER].append(info.name)
    chain = [info.name for info in infos if info.feeds is None]
    for name, following in itertools.pairwise([*chain, tags.CONSUMER]):
        inputs[following].append(name)

    order, waiting = [], list(inputs.pop(tags.CONSUMER, []))
    while waiting:  # Not recursive, since a chain can be long.
        order.append(waiting.pop())
        waiting += inputs[order[-1]]

    connected: dict[str, StageModel] = {}
    stands_for: dict[str, list[str]] = {}
    for name in reversed(order):
        keys = [key for source in inputs[name] for key in stands_for[source]]
        stands_for[name] = keys if stages[name].role == "stats" else [name]
        if stages[name].role != "stats":
            connected[name] = replace(stages[name], inputs=tuple(keys))
        elif keys and (sizes := recorded.histogram(name, tags.BYTES)).count:
            connected[keys[0]] = replace(connected[keys[0]], mean_bytes=sizes.mean)
    return tuple(connected.values())
