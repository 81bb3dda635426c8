"""The diagnosis of one pipeline, over all its hosts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from statsagg._core import arguments
from statsagg._core.bottleneck_type import BottleneckType
from statsagg._core.display import Displayable
from statsagg._diagnosis import advice, finding, units, verdict
from statsagg._diagnosis.finding import Cause, Finding
from statsagg._diagnosis.model import GroupModel, PipelineModel, StageModel
from statsagg._diagnosis.throughput import Change, Predictor
from statsagg._schema.description import CONSUMER, Pipeline
from statsagg._schema.places import naturally
from statsagg_writers.arguments import as_float

WAIT_THRESHOLD = 0.05
_NOTHING = PipelineModel("", "", Pipeline(), (), {CONSUMER: GroupModel()}, 0, 0.0, 0.0, epochs=0)


@dataclass(frozen=True)
class StageReport:
    """One stage on one host, in steady state. What was not measured is None."""

    name: str
    type: BottleneckType
    location: str | None
    host: str
    key: str
    inputs: list[str]
    role: str
    group: str
    parallelism: int
    own_secs: float
    """Its own work for each element that the consumer gets."""
    cpu_secs: float | None
    share: float
    """`own_secs` over `parallelism`, as a part of the time from one element to the next."""
    calls: int
    """With those during start-up."""
    calls_per_sec: float | None
    p50_secs: float | None
    p90_secs: float | None
    p99_secs: float | None
    mean_bytes: float | None
    buffer_fill: float | None
    buffer_capacity: int | None
    drop_rate: float | None


class Report(Displayable):
    """What `diagnose` found. With several hosts, the figures are those of the worst, `host`."""

    def __init__(
        self, models: Sequence[PipelineModel], pipelines: list[str], threshold: float
    ) -> None:
        in_order = sorted(models, key=lambda model: naturally(model.host))
        self._findings = [finding.examine(model, threshold) for model in in_order]
        found = self._finding = finding.deciding(self._findings)
        model = found.model
        self._straggles = finding.is_straggler(found, self._findings)
        self._sweep = advice.sweep(found)

        self.pipeline = model.name
        self.pipelines = pipelines
        self.host = model.host
        self.verdict = verdict.verdict(found, several_hosts=len(models) > 1)
        self.input_bound = found.bottleneck is not None
        self.wait_fraction = found.wait_fraction
        self.throughput = _throughput(model)
        self.stages = [_stage_report(model, stage) for stage in model.stages]
        self.bottleneck = found.bottleneck and _stage_report(model, found.bottleneck)
        self.advice = [*self._on_straggler(), *advice.advise(found, self._sweep)]

    def predict(
        self,
        *,
        num_workers: int | None = None,
        parallelism: Mapping[str, int] | None = None,
        speedup: Mapping[str, float] | None = None,
    ) -> float:
        """The consumer's throughput with these changes, in the unit of `throughput`.

        A stage goes by its name, or by its function's: "decode" finds `Map(decode)`.
        """
        model = self._finding.model
        if not self.throughput:
            raise ValueError(f"there is nothing to predict from. {self.verdict}")
        if num_workers is not None:
            num_workers = arguments.integer(num_workers, "num_workers", least=0)
            if not model.worker_setting:
                raise ValueError("num_workers is for a DataLoader; here, give parallelism=")
            if not model.stages:
                raise ValueError("no stage of this loader was timed, so workers cannot be judged")
        for what, by_stage in (("parallelism", parallelism), ("speedup", speedup)):
            if not isinstance(by_stage, Mapping | None):
                raise TypeError(f"{what} must be a dict from stage to number, got {by_stage!r}")
        if parallelism and model.worker_setting:
            raise ValueError("a DataLoader's stages share its workers; give num_workers=")
        threads = {
            _find(model, name): arguments.integer(count, f"parallelism of {name!r}", least=1)
            for name, count in (parallelism or {}).items()
        }
        factors = {_find(model, name): _factor(name, by) for name, by in (speedup or {}).items()}
        return Predictor(model).throughput(Change(num_workers, threads, factors))

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain values that `json.dumps` takes."""
        found, model, swept = self._finding, self._finding.model, self._sweep
        slow = finding.slow_worker(model)
        workers = {} if model.workers is None else model.groups[model.workers].lane_secs
        return {
            "version": 1,
            "pipeline": self.pipeline,
            "pipelines": list(self.pipelines),
            "kind": model.described.library,
            "settings": model.settings,
            "unit": model.unit,
            "verdict": self.verdict,
            "enough_data": found.cause is not Cause.TOO_LITTLE_DATA,
            "input_bound": self.input_bound,
            **_consumer(found),
            "headroom": None if self.input_bound else verdict.headroom(model),
            "statsagg_secs": model.watching_secs / model.elements if model.elements else 0.0,
            "mean_bytes": model.mean_bytes,
            "cores": model.cores,
            "epochs": model.epochs,
            "startup_secs": model.startup_secs,
            "startup_fraction": verdict.startup_fraction(model),
            "limiting_group": found.group,
            "remainder_secs": found.remainder_secs,
            "bottleneck": self.bottleneck and _plain(self.bottleneck),
            "stages": [_plain(stage) for stage in self.stages],
            "advice": list(self.advice),
            "notes": list(model.notes),
            "what_if": swept
            and {
                "knob": "num_workers" if swept.stage is None else "threads",
                "stage": swept.stage and swept.stage.name,
                "current": swept.current,
                "recommended": advice.recommended(found, swept),
                "throughputs": [list(pair) for pair in swept.throughputs.items()],
            },
            "hosts": [
                {**_consumer(each), "straggler": each is found and self._straggles}
                for each in self._findings
            ],
            "workers": [
                {"worker": worker, "secs": secs, "straggler": bool(slow and slow[0] == worker)}
                for worker, secs in workers.items()
            ],
        }

    def __str__(self) -> str:
        lines = [*self.advice, *self._finding.model.notes]
        return "\n".join([self.verdict, *(f"- {line}" for line in lines)])

    def __repr__(self) -> str:
        return f"<Report: {self.verdict}>"

    def _on_straggler(self) -> Iterator[str]:
        if self._straggles and self._finding.cause is not Cause.STALL:
            model = self._finding.model
            wait = units.duration(model.wait_per_element)
            yield (
                f"The straggler is {self.host}: it waits {wait} for each {model.unit}, much longer "
                "than the others, which wait for it inside their own steps. Check its shard, its "
                "storage and what else runs on its cores."
            )


def findings_of(report: Report) -> tuple[Finding, list[Finding]]:
    """That of the deciding host, and those of all hosts."""
    return report._finding, report._findings


def reports_on(
    models: Sequence[PipelineModel],
    wanted: str | None = None,
    threshold: float = WAIT_THRESHOLD,
) -> Iterator[Report]:
    """A report on each pipeline, the likeliest to be wanted first, or on the wanted one alone."""
    by_name: defaultdict[str, list[PipelineModel]] = defaultdict(list)
    for model in models:
        by_name[model.name].append(model)
    names = sorted(by_name, key=lambda name: (min(map(_precedence, by_name[name])), name))
    if wanted is not None and wanted not in names:
        known = ", ".join(map(repr, names)) or "none"
        raise ValueError(f"there is no pipeline {wanted!r}; there are: {known}")
    if not names:
        yield Report([_NOTHING], [], threshold)
    for name in names if wanted is None else [wanted]:
        yield Report(by_name[name], names, threshold)


def _precedence(model: PipelineModel) -> tuple[bool, float]:
    """The longest-running, unless a later try has replaced it."""
    return model.described.replaced or not (model.elements or model.stalled_secs), -model.ran_secs


def _throughput(model: PipelineModel) -> float:
    return 1 / model.period_secs if model.period_secs else 0.0


def _consumer(found: Finding) -> dict[str, Any]:
    model = found.model
    return {
        "host": model.host,
        "wait_fraction": found.wait_fraction,
        "throughput": _throughput(model),
        "elements": model.elements,
        "wait_secs": model.wait_per_element,
        "consumer_secs": model.step_secs,
    }


def _stage_report(model: PipelineModel, stage: StageModel) -> StageReport:
    def percentile(q: float) -> float | None:
        return stage.durations_ns.quantile(q) / 1e9 if stage.durations_ns else None

    throughput, tested = _throughput(model), (stage.kept or 0) + (stage.dropped or 0)
    calls_each = stage.calls_per_element
    return StageReport(
        name=stage.name,
        type=stage.type,
        location=stage.location,
        host=model.host,
        key=stage.key,
        inputs=list(stage.inputs),
        role=stage.role.value,
        group=stage.group,
        parallelism=model.groups[stage.group].lanes,
        own_secs=stage.own_secs,
        cpu_secs=stage.cpu_secs,
        share=model.paced_secs(stage) * throughput,
        calls=stage.calls,
        calls_per_sec=calls_each * throughput if calls_each and throughput else None,
        p50_secs=percentile(0.5),
        p90_secs=percentile(0.9),
        p99_secs=percentile(0.99),
        mean_bytes=stage.mean_bytes,
        buffer_fill=stage.buffer_fill,
        buffer_capacity=stage.buffer_capacity,
        drop_rate=(stage.dropped or 0) / tested if tested else None,
    )


def _plain(stage: StageReport) -> dict[str, Any]:
    return {**asdict(stage), "type": stage.type.name}


def _find(model: PipelineModel, name: str) -> str:
    """The key of the one stage that goes by that name."""
    keys = [stage.key for stage in model.stages if name in (stage.key, stage.location)]
    keys = keys or [stage.key for stage in model.stages if stage.name == name]
    keys = keys or [stage.key for stage in model.stages if f"({name})" in stage.name]
    if len(keys) == 1:
        return keys[0]
    problem = "several stages go by" if keys else "there is no stage"
    options = ", ".join(map(repr, keys or [stage.key for stage in model.stages]))
    raise ValueError(f"{problem} {name!r}; choose from: {options or 'none'}")


def _factor(name: str, given: float) -> float:
    factor = as_float(given, f"speedup of {name!r}")
    if factor <= 0 or math.isnan(factor):
        raise ValueError(f"speedup of {name!r} must be above 0, got {given!r}")
    return factor
