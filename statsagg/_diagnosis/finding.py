"""Decides whether a pipeline keeps its consumer waiting, and which stage is the cause."""

import enum
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from statsagg._core.bottleneck_type import BottleneckType
from statsagg._diagnosis.model import PipelineModel, StageModel
from statsagg._schema.description import CONSUMER, Role

LEAST_ELEMENTS = 3
UNTIMED = "(untimed)"
# A stall outlasts all three, so that neither a slow step nor a slow start is taken for one.
_STALL_SECS, _STALL_PERIODS, _STALL_STARTUPS = 2.0, 20, 3
_SAME_WAIT_SHARE = 0.05  # Ranks that keep in step differ by about so much.
_STRAGGLING, _LEAST_LAG = 1.5, 0.1  # Times the others' wait, and the share of a period.
_SLOW_WORKER = 2.5  # Times the others' time. One that shares a core takes twice as long.
_MOST_UNEXPLAINED = 1.5  # Times what is timed, beyond which no stage is blamed.
_QUEUE_SECS, _PIPE_BYTES_PER_SEC = 0.002, 50e6  # What the untimed queues can take, on a busy host.


class Cause(enum.Enum):
    NONE = enum.auto()
    TOO_LITTLE_DATA = enum.auto()
    STAGE = enum.auto()
    UNTIMED = enum.auto()
    STALL = enum.auto()
    ALL_DROPPED = enum.auto()


@dataclass(frozen=True)
class Finding:
    """About one pipeline on one host."""

    model: PipelineModel
    cause: Cause
    wait_fraction: float
    group: str = CONSUMER
    """The threads that set the pace."""
    bottleneck: StageModel | None = None

    @property
    def remainder_secs(self) -> float:
        """The part of the period that neither those threads' stages nor the consumer explain."""
        model = self.model
        explained = paced_secs(model, self.group)
        period = model.wait_per_element if self.group == CONSUMER else model.period_secs
        return period - explained if model.elements else 0.0


def paced_secs(model: PipelineModel, group: str) -> float:
    return sum(map(model.paced_secs, model.stages_in(group)))


def needed_secs(model: PipelineModel, group: str) -> float:
    """The least period that its stages allow.

    Lanes queue for the GIL or for a core between calls too, which no stage's time shows.
    """
    cpu_secs = sum(stage.cpu_secs or 0.0 for stage in model.stages_in(group))
    gil_share = 0.0 if model.groups[group].processes else model.gil_share or 0.0
    on_cores = cpu_secs / model.cores if model.cores else 0.0
    return max(paced_secs(model, group), cpu_secs * gil_share, on_cores)


def examine(model: PipelineModel, threshold: float) -> Finding:
    if not (model.elements or model.startup_elements or model.under_way):
        for stage in model.stages:
            if stage.dropped and not stage.kept:
                return Finding(model, Cause.ALL_DROPPED, 1.0, stage.group, stage)
    steady = model.steady_secs
    if _is_stalled(model):
        share = (model.wait_secs + model.stalled_secs) / (steady + model.stalled_secs)
        # A stall that is new in a long run has not moved the share yet, and still matters most.
        return Finding(model, Cause.STALL, share, CONSUMER, _untimed(CONSUMER, 0.0))
    share = model.wait_secs / steady if steady else 0.0
    if model.elements < LEAST_ELEMENTS or not steady:
        return Finding(model, Cause.TOO_LITTLE_DATA, share)
    if share <= threshold:
        return Finding(model, Cause.NONE, share)
    flowing = model.between_pauses()
    blamed = _blame(Finding(flowing, Cause.STAGE, share, _limiting_group(flowing)))
    return replace(blamed, model=model)


def deciding(findings: Sequence[Finding]) -> Finding:
    """The worst host. The others wait for it inside their own steps."""
    judged = [f for f in findings if f.cause is not Cause.TOO_LITTLE_DATA]
    if not judged:
        return max(findings, key=lambda finding: finding.model.stalled_secs)
    suspects = [f for f in judged if f.cause in (Cause.STALL, Cause.ALL_DROPPED)]
    suspects = suspects or [f for f in judged if f.bottleneck is not None] or judged
    worst = max(finding.wait_fraction for finding in suspects)
    close = [f for f in suspects if f.wait_fraction >= worst - _SAME_WAIT_SHARE]
    return max(close, key=lambda finding: finding.model.wait_per_element)


def is_straggler(finding: Finding, findings: Sequence[Finding]) -> bool:
    """Whether it waits, and much longer than the typical other host."""
    others = [f.model.wait_per_element for f in findings if f is not finding and f.model.elements]
    if finding.bottleneck is None or not others:
        return False
    typical, wait = statistics.median(others), finding.model.wait_per_element
    much_longer = (
        wait > _STRAGGLING * typical and wait - typical > _LEAST_LAG * finding.model.period_secs
    )
    return much_longer or finding.cause is Cause.STALL


def slow_worker(model: PipelineModel) -> tuple[int, float] | None:
    """The worker that takes much longer for a batch, and what the typical other one takes."""
    workers = model.groups[model.workers or CONSUMER]
    if len(secs := dict(workers.lane_secs)) < 2:
        return None
    slowest = max(secs, key=secs.__getitem__)
    longest, typical = secs.pop(slowest), statistics.median(secs.values())
    sets_the_pace = longest / workers.lanes > 0.5 * model.between_pauses().period_secs
    return (slowest, typical) if longest > _SLOW_WORKER * typical and sets_the_pace else None


def _is_stalled(model: PipelineModel) -> bool:
    """Whether the call in progress has taken far longer than calls here do."""
    usual = max(_STALL_PERIODS * model.period_secs, _STALL_STARTUPS * model.longest_startup_secs)
    return bool(model.elements or model.under_way) and model.stalled_secs > max(_STALL_SECS, usual)


def _limiting_group(model: PipelineModel) -> str:
    paces = {group: needed_secs(model, group) for group in model.groups}
    if (workers := model.workers) is not None and (lane_secs := model.groups[workers].lane_secs):
        # Batches are delivered in turn, so the slowest worker sets the pace of all.
        paces[workers] = max(paces[workers], max(lane_secs.values()) / model.groups[workers].lanes)
    own = paces.pop(CONSUMER)
    if not paces:
        return CONSUMER
    slowest = max(paces, key=paces.__getitem__)
    # Where the consumer's step is the larger part, its thread's stages must explain the wait.
    explains_wait = own >= 0.5 * model.wait_per_element or own > paces[slowest]
    return CONSUMER if explains_wait and own + model.step_secs >= paces[slowest] else slowest


def _blame(finding: Finding) -> Finding:
    model = finding.model
    stage = max(model.stages_in(finding.group), key=lambda s: s.own_secs, default=None)
    timed = needed_secs(model, finding.group)
    remainder = finding.remainder_secs + paced_secs(model, finding.group) - timed
    explained = model.traced or remainder <= _MOST_UNEXPLAINED * timed or slow_worker(model)
    if stage is not None and explained:
        return replace(finding, bottleneck=stage)
    handovers = [stage for stage in model.stages if stage.role is Role.HANDOVER]
    # The queues between processes are not timed, and can explain about so much.
    queues = _QUEUE_SECS + (model.mean_bytes or 0.0) / _PIPE_BYTES_PER_SEC
    if handovers and remainder < queues + 2 * sum(stage.own_secs for stage in handovers):
        return replace(finding, bottleneck=max(handovers, key=model.paced_secs))
    return replace(finding, cause=Cause.UNTIMED, bottleneck=_untimed(finding.group, remainder))


def _untimed(group: str, secs: float) -> StageModel:
    return StageModel(
        UNTIMED, Role.OTHER, BottleneckType.OTHER, UNTIMED, group=group, own_secs=secs
    )
