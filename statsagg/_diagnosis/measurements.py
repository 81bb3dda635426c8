"""Looks up what one pipeline recorded on one host."""

from collections import defaultdict

from statsagg._core import descriptions, tags
from statsagg._core.descriptions import PipelineInfo, StageInfo
from statsagg._core.histogram import EMPTY, Histogram, combine
from statsagg._core.series import Reading, Series, Value

STEADY, STARTUP, ALWAYS = (False,), (True,), (False, True)
Phases = tuple[bool, ...]


class Measurements:
    def __init__(self) -> None:
        self._values: defaultdict[tuple[str, str], list[tuple[Series, Value]]] = defaultdict(list)

    def add(self, series: Series, value: Value) -> None:
        self._values[series.stage, series.measure].append((series, value))

    def histogram(self, stage: str, measure: str, phases: Phases = STEADY) -> Histogram:
        total = EMPTY
        for _, value in self._find(stage, measure, phases):
            total = combine(total, value) if isinstance(value, Histogram) else total
        return total

    def secs(self, stage: str, measure: str, phases: Phases = STEADY) -> float:
        return self.histogram(stage, measure, phases).sum / tags.scale_of(measure)

    def by_label(self, stage: str, measure: str, phases: Phases = STEADY) -> dict[str, float]:
        found = self._find(stage, measure, phases)
        totals = dict.fromkeys((series.label for series, _ in found), 0.0)
        for series, value in found:
            totals[series.label] += value if isinstance(value, float) else 0.0
        return totals

    def total(self, stage: str, measure: str, phases: Phases = STEADY) -> float:
        return sum(self.by_label(stage, measure, phases).values())

    def latest(self, stage: str, measure: str) -> tuple[str, float] | None:
        """The label and the value of the scalar that was set last."""
        found = self._find(stage, measure, ALWAYS)
        readings = [(value, s.label) for s, value in found if isinstance(value, Reading)]
        return (max(readings)[1], max(readings)[0].value) if readings else None

    def pipeline_info(self) -> PipelineInfo | None:
        found = self.latest("", tags.DESCRIPTION)
        return found and descriptions.decode(PipelineInfo, found[0])

    def stage_infos(self) -> list[StageInfo]:
        names = [stage for stage, measure in self._values if stage and measure == tags.DESCRIPTION]
        found = filter(None, (self.latest(name, tags.DESCRIPTION) for name in names))
        infos = (descriptions.decode(StageInfo, label) for label, _ in found)
        return sorted(infos, key=lambda info: (info.order, info.name))

    def _find(self, stage: str, measure: str, phases: Phases) -> list[tuple[Series, Value]]:
        return [p for p in self._values.get((stage, measure), ()) if p[0].startup in phases]
