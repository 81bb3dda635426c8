"""Looks up what one pipeline recorded on one host."""

from collections import defaultdict

from statsagg._core import tags
from statsagg._core.descriptions import upgraded
from statsagg._core.histogram import EMPTY, Histogram, combine
from statsagg._core.progress import description_in
from statsagg._core.series import Reading, Series, Value, Values

STEADY, STARTUP, ALWAYS = (False,), (True,), (False, True)
Phases = tuple[bool, ...]


class Measurements:
    def __init__(self, values: Values) -> None:
        self.description = description_in(upgraded(values))
        self._values: defaultdict[tuple[str, str], list[tuple[Series, Value]]] = defaultdict(list)
        for series, value in values.items():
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

    def latest(self, stage: str, measure: str) -> float | None:
        readings = [v for _, v in self._find(stage, measure, ALWAYS) if isinstance(v, Reading)]
        return max(readings).value if readings else None

    def _find(self, stage: str, measure: str, phases: Phases) -> list[tuple[Series, Value]]:
        return [p for p in self._values.get((stage, measure), ()) if p[0].startup in phases]
