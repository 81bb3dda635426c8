"""Chooses the step of each point."""

from collections import Counter
from collections.abc import Collection

from statsagg._core import tags
from statsagg._core.progress import delivered
from statsagg._core.series import PipelineKey, Reading, Values
from statsagg_writers.arguments import MAX_STEP


class Steps:
    """`set_step`, else the step given with the value, else elements delivered, else writes."""

    def __init__(self, earlier: int | None) -> None:
        """`earlier` is the last step that the directory held before."""
        self._earlier = earlier
        self._chosen: dict[str, int] = {}
        self._writes = 0
        self._set: int | None = None
        self._given: dict[str, int] = {}
        self._delivered: Counter[PipelineKey] = Counter()

    def begin_period(self, values: Values) -> None:
        self._writes += 1
        self._delivered = delivered(values)
        for series, value in values.items():
            if isinstance(value, Reading) and series.measure == tags.SET_STEP:
                self._set = int(value.value)
            elif isinstance(value, Reading) and series.measure == tags.GIVEN_STEP:
                self._given[series.label] = int(value.value)

    def of_period(self, tag: str, pipelines: Collection[PipelineKey]) -> int:
        if (step := self._given.get(tag) if self._set is None else self._set) is not None:
            return step
        consumed = [self._delivered[key] for key in pipelines if key[1]]
        return self.choose(tag, sum(consumed) if consumed else self._writes)

    def of_all(self, tag: str) -> int:
        """For what concerns every pipeline."""
        return self.of_period(tag, list(self._delivered))

    def choose(self, tag: str, count: int = 1) -> int:
        """`count` steps into this run, or more where the tag has been there already."""
        last = self._chosen.get(tag, -1 if self._earlier is None else self._earlier)
        self._chosen[tag] = min(MAX_STEP, max(last + 1, max(self._earlier or 0, 0) + count))
        return self._chosen[tag]
