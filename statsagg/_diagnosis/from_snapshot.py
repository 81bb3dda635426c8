"""Models the pipelines that an aggregator has recorded."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from statsagg._core import tags
from statsagg._core.histogram import Histogram, buckets
from statsagg._core.progress import in_pipeline
from statsagg._core.series import PipelineKey, Values
from statsagg._core.snapshot import Timelines
from statsagg._diagnosis.finding import needed_secs, paced_secs
from statsagg._diagnosis.measurements import ALWAYS, STARTUP, Measurements
from statsagg._diagnosis.model import CONSUMER, WORKERS, GroupModel, PipelineModel
from statsagg._diagnosis.recorded_stages import model_stages

FUNCTIONS = "functions"
"""Names the pipeline, or the group, of `stage` functions that ran outside any other stage."""


def models_from_values(values: Values, timelines: Timelines | None = None) -> list[PipelineModel]:
    recorded: defaultdict[PipelineKey, Measurements] = defaultdict(Measurements)
    for series, value in values.items():
        if in_pipeline(series):
            recorded[series.host, series.pipeline].add(series, value)
    models = {
        key: replace(_model(*key, recorded[key]), timeline=(timelines or {}).get(key, ()))
        for key in sorted(recorded)
    }
    for host in [host for host, name in models if not name]:
        iterables = [m for (h, name), m in models.items() if h == host and name and not m.stages]
        if iterables:
            fed = max(iterables, key=lambda model: model.ran_secs)
            models[host, fed.name] = _with_functions(fed, recorded[host, ""])
            del models[host, ""]
    return list(models.values())


def _model(host: str, name: str, recorded: Measurements) -> PipelineModel:
    def consumer(measure: str) -> float:
        return recorded.total(tags.CONSUMER, measure)

    info = recorded.pipeline_info()
    kind: Any = info.kind if info else "iterable"
    settings = dict(info.settings) if info else {}
    elements = recorded.histogram(tags.CONSUMER, tags.WAIT_TIME).count
    startups = recorded.histogram(tags.CONSUMER, tags.STARTUP_TIME, STARTUP)
    # The step after the last element may not have ended, so the others stand in for it.
    steps = recorded.histogram(tags.CONSUMER, tags.STEP_TIME)
    step_secs = steps.mean / tags.scale_of(tags.STEP_TIME) if steps.count else 0.0
    sizes = recorded.histogram(tags.CONSUMER, tags.BYTES)
    mean_bytes = sizes.mean if sizes.count else None
    stages, groups = model_stages(recorded, elements, elements + startups.count, mean_bytes)
    sampled = consumer(tags.CONSUMED)
    # Where there may be workers, finding the end is mostly stopping them, which goes with starting.
    ending = consumer(tags.ENDING_SECS)
    stopping = (
        0.0 if elements and (kind == "dataset" or settings.get("num_workers") == 0) else ending
    )
    model = PipelineModel(
        name=name or FUNCTIONS,
        host=host,
        kind=kind,
        stages=stages,
        groups=groups,
        elements=elements,
        wait_secs=recorded.secs(tags.CONSUMER, tags.WAIT_TIME) + (ending - stopping),
        consumer_secs=step_secs * elements,
        startup_secs=recorded.secs(tags.CONSUMER, tags.STARTUP_TIME, STARTUP) + stopping,
        startup_elements=startups.count,
        longest_startup_secs=max(0.0, startups.max / tags.scale_of(tags.STARTUP_TIME)),
        epochs=int(consumer(tags.EPOCHS)),
        stalled_secs=recorded.total(tags.CONSUMER, tags.STALL, ALWAYS),
        process_cpu_secs=consumer(tags.CPU_SECS) / sampled if sampled else None,
        mean_bytes=mean_bytes,
        cores=info.cores if info else None,
        gil_share=_gil_share(consumer(tags.GIL_HELD_SECS), consumer(tags.GIL_CPU_SECS)),
        notes=tuple(settings.pop("notes", ())),
        settings=settings,
    )
    return _without_waits_for_workers(replace(model, pause_secs=_pause_secs(model, steps)))


def _pause_secs(model: PipelineModel, steps: Histogram) -> float:
    """What steps took beyond two usual elements, about which a buffer absorbs.

    A larger buffer absorbs more, so only time that the pipeline did not work in can count.
    """
    if not steps.count or not model.elements:
        return 0.0
    scale = tags.scale_of(tags.STEP_TIME)
    paces = {group: needed_secs(model, group) for group in model.groups}
    absorbed = 2 * max(steps.quantile(0.5) / scale, *paces.values())
    limits, counts = buckets(steps)
    ordinary = float((limits / scale).clip(max=absorbed) @ counts) / steps.count
    ordinary = max(ordinary, 1e-9 * model.step_secs)  # Or rounding could leave no period at all.
    del paces[CONSUMER]
    idle = model.period_secs - max(paces.values(), default=0.0)
    return max(0.0, min(model.step_secs - ordinary, idle))


def _without_waits_for_workers(model: PipelineModel) -> PipelineModel:
    """To receive a tensor is to ask its worker for a descriptor, and wait for that worker's GIL.

    While the workers are busy, that wait is theirs and not the hand-over's.
    """
    if not (period := model.between_pauses().period_secs):
        return model
    busy = min(1.0, paced_secs(model, WORKERS) / period)
    stages = (
        replace(stage, own_secs=stage.own_secs - busy * (stage.own_secs - (stage.cpu_secs or 0.0)))
        if stage.role == "handover" and stage.group != WORKERS
        else stage
        for stage in model.stages
    )
    return replace(model, stages=tuple(stages))


def _gil_share(held_secs: float, cpu_secs: float) -> float | None:
    """The probe's own work dilutes the share, so a high one stands for all."""
    if cpu_secs <= 0:
        return None
    return 1.0 if held_secs > 0.7 * cpu_secs else held_secs / cpu_secs


def _with_functions(model: PipelineModel, recorded: Measurements) -> PipelineModel:
    """Nothing says which threads ran them, so that is judged from their time against the wait."""
    received = model.elements + model.startup_elements
    stages, _ = model_stages(recorded, received, received, None, ALWAYS)
    work = sum(stage.own_secs for stage in stages)
    wait = model.period_secs - model.step_secs
    if not model.elements or 0.6 * wait <= work <= 1.25 * wait:
        return replace(model, stages=stages)
    lanes = max(1, round(work / model.period_secs)) if model.period_secs else 1
    return replace(
        model,
        stages=tuple(replace(stage, group=FUNCTIONS) for stage in stages),
        groups={CONSUMER: model.groups[CONSUMER], FUNCTIONS: GroupModel(lanes)},
    )
