"""Everything that the report's template draws."""

from typing import Any, NamedTuple

from statsagg._core.series import Progress
from statsagg._diagnosis.judgement import State
from statsagg._diagnosis.model import PipelineModel
from statsagg._diagnosis.report import Report, judgements_of
from statsagg._picture import columns
from statsagg._picture.columns import Column
from statsagg._picture.diagram import Chain, diagram_of, threads_of
from statsagg._picture.timeline import Stretch, Timeline, timeline_of

_TONES = {State.FED: "good", State.TOO_LITTLE_DATA: "unknown"}


class Picture(NamedTuple):
    report: dict[str, Any]
    tone: str
    stalled: bool
    diagram: Chain
    threads: dict[str, str]
    """What runs each group's stages, in words."""
    timeline: Timeline | None
    what_if: list[Column]
    hosts: list[Column]
    workers: list[Column]


def picture_of(report: Report, stretch: Stretch | None = None) -> Picture:
    """`stretch` is the part of the timeline to mark as diagnosed."""
    (found, of_hosts), plain = judgements_of(report), report.to_dict()
    others = [other.model.timeline for other in of_hosts if other is not found]
    return Picture(
        report=plain,
        tone=tone_of(report),
        stalled=found.state is State.STALL,
        diagram=diagram_of(plain, stalled=found.state is State.STALL),
        threads=threads_of(found.model),
        timeline=timeline_of(_with_stall(found.model), others, plain["unit"], stretch),
        what_if=columns.what_if(plain),
        hosts=columns.hosts(plain),
        workers=columns.workers(plain),
    )


def tone_of(report: Report) -> str:
    return "bad" if report.findings else _TONES.get(judgements_of(report)[0].state, "bad")


def _with_stall(model: PipelineModel) -> tuple[Progress, ...]:
    """A logdir's timeline goes on through a stall. An aggregator's ends at the last element."""
    points, stalled = model.timeline, model.stalled_secs
    if not points or stalled < 1 or points[-1].wait_secs > model.wait_secs + stalled / 2:
        return points
    last = points[-1]
    return *points, last._replace(time=last.time + stalled, wait_secs=last.wait_secs + stalled)
