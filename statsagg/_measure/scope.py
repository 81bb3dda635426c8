"""Where one pipeline's statistics go, and under which names."""

from __future__ import annotations

import platform
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from statsagg._core import descriptions, tags
from statsagg._core.aggregator import StatsAggregator
from statsagg._core.descriptions import PipelineInfo, StageInfo
from statsagg._core.pull import PullAggregator
from statsagg._core.recorders import Recorder
from statsagg._core.series import Kind, Series
from statsagg._core.store import MAX_SERIES
from statsagg._core.timeline import Timeline
from statsagg._measure import machine
from statsagg._measure.naming import unique


@dataclass
class Phase:
    """Whether an epoch is still starting. What happens until then is recorded apart."""

    starting: bool = True


@dataclass(frozen=True, eq=False)
class Scope:
    aggregator: StatsAggregator
    pipeline: str = ""
    prefix: str = ""
    counter_prefix: str = ""
    shown: bool = True
    """False where only diagnosis should see the statistics."""
    host: str = field(default_factory=machine.host_name)
    phase: Phase = field(default_factory=Phase)
    stages: dict[str, StageInfo] = field(default_factory=dict)
    """Those that have been described."""

    def recorder(
        self,
        kind: Kind,
        stage: str,
        measure: str,
        *,
        shown: bool = True,
        tag: str | None = None,
        startup: bool = False,
    ) -> Recorder:
        """For a statistic that users see, by default as `[prefix::]<stage>::<measure>`."""
        tag = tags.prefixed(self.prefix, tags.stage_tag(stage, measure) if tag is None else tag)
        series = Series(kind, tag if shown and self.shown else None, startup=startup)
        return self._place(series, stage, measure)

    def counter(self, name: str, label: str, stage: str, measure: str, tagged: bool) -> Recorder:
        """For a counter that users see and, if `tagged`, a scalar with its running total."""
        series = Series(Kind.COUNTER, label=label)
        if self.shown:
            tag = tags.prefixed(self.prefix, tags.stage_tag(stage, measure)) if tagged else None
            counter = tags.counter_name(self.counter_prefix, self.prefix, name)
            series = series._replace(tag=tag, counter=counter)
        return self._place(series, stage, measure)

    def tally(self, stage: str, measure: str, label: str = "", startup: bool = False) -> Recorder:
        """For a sum that only diagnosis reads."""
        return self._place(Series(Kind.COUNTER, label=label, startup=startup), stage, measure)

    def describe(self, info: StageInfo) -> None:
        if info.name not in self.stages:
            self.stages[info.name] = info
            self._note(info.name, descriptions.encode(info))

    def describe_pipeline(self, kind: str, settings: dict[str, Any]) -> None:
        info = PipelineInfo(kind, machine.cores(), platform.node(), settings)
        self._note("", descriptions.encode(info))

    def timeline(self) -> Timeline:
        if not isinstance(self.aggregator, PullAggregator):
            return Timeline()
        return self.aggregator._store.timelines.setdefault((self.host, self.pipeline), Timeline())

    def _note(self, stage: str, text: str) -> None:
        self._place(Series(Kind.SCALAR, label=text), stage, tags.DESCRIPTION).add(0.0)

    def _place(self, series: Series, stage: str, measure: str) -> Recorder:
        kind, tag, counter, label, *_, startup = series
        placed = Series(
            kind, tag, counter, label, self.host, self.pipeline, stage, measure, startup
        )
        return self.aggregator._recorder(placed)


def pipeline_name(aggregator: StatsAggregator, wanted: str, shape: Hashable) -> str:
    """`wanted`, numbered if a pipeline of another shape has it on this aggregator."""
    if not isinstance(aggregator, PullAggregator):
        return wanted
    names = aggregator._store.pipeline_names
    if (wanted, shape) not in names and len(names) < MAX_SERIES:
        names[wanted, shape] = unique(wanted, set(names.values()))
    return names.get((wanted, shape), wanted)
