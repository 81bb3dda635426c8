"""Everything that the report's template draws."""

from typing import Any, NamedTuple

from statsagg._diagnosis.finding import Cause
from statsagg._diagnosis.report import Report
from statsagg._picture import columns
from statsagg._picture.columns import Column
from statsagg._picture.diagram import Chain, diagram_of, threads_of
from statsagg._picture.timeline import Stretch, Timeline, timeline_of

_TONES = {Cause.NONE: "good", Cause.TOO_LITTLE_DATA: "unknown"}


class Picture(NamedTuple):
    report: dict[str, Any]
    tone: str
    diagram: Chain
    threads: dict[str, str]
    """What runs each group's stages, in words."""
    timeline: Timeline | None
    what_if: list[Column]
    hosts: list[Column]
    workers: list[Column]


def picture_of(report: Report, stretch: Stretch | None = None) -> Picture:
    """`stretch` is the part of the timeline to mark as diagnosed."""
    found, plain = report._finding, report.to_dict()
    others = [other.model.timeline for other in report._findings if other is not found]
    return Picture(
        report=plain,
        tone=tone_of(report),
        diagram=diagram_of(plain, stalled=found.cause is Cause.STALL),
        threads={stage["group"]: threads_of(stage) for stage in plain["stages"]},
        timeline=timeline_of(found.model.timeline, others, plain["unit"], stretch),
        what_if=columns.what_if(plain),
        hosts=columns.hosts(plain),
        workers=columns.workers(plain),
    )


def tone_of(report: Report) -> str:
    return _TONES.get(report._finding.cause, "bad")
