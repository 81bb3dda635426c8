"""One run's figures, as a comparison needs them."""

import math
from dataclasses import dataclass

import numpy as np

from statsagg._diagnosis.from_logdir import points_of
from statsagg._diagnosis.model import PipelineModel
from statsagg._diagnosis.periods import periods_of
from statsagg._diagnosis.report import Report, judgements_of
from statsagg._schema.description import CONSUMER, Role
from statsagg_writers import shown

_BLOCKS, _LEAST_BLOCKS = 8, 3  # Neighbouring periods are alike, so a run counts as a few long ones.
_PERIOD_SECS = 0.05
# The same job's CPU time differs by a fifth from one short run to the next on a shared host. A long
# run has met those speeds itself, and its periods show them.
_RUN_SECS, _WANDER = (10.0, 600.0), (0.15, 0.0)
_STUDENT = {3: 4.3, 4: 3.2, 5: 2.8, 6: 2.6, 7: 2.45, 8: 2.4}  # For 95%, by the number of blocks.


@dataclass(frozen=True)
class Side:
    """Its fields are keys of the comparison. None is unknown."""

    source: str | None
    pipeline: str
    host: str
    hosts: int
    machine: str | None
    cores: float | None
    start_time: float | None
    verdict: str
    elements: int
    batch_size: float | None
    throughput: float | None
    """In steady state, and in the comparison's unit, as are the next two."""
    overall_throughput: float | None
    """With start-up."""
    step_secs: float | None
    wait_fraction: float | None
    device_idle_fraction: float | None
    startup_secs: float
    """Of one epoch."""
    memory_bytes: int | None
    """What the loop's process and its workers hold privately."""


def side_of(report: Report, size: float) -> Side:
    """`size` is how many of the comparison's unit are in one element."""
    judged, hosts = judgements_of(report)
    model, known = judged.model, bool(report.throughput)
    memory = [each.private_bytes for each in (model.main, *model.health.values())]
    received = model.elements + model.startup_elements
    return Side(
        source=shown(model.diagnosed.directory) if model.diagnosed else None,
        pipeline=report.pipeline,
        host=report.host,
        hosts=len(hosts),
        machine=model.described.machine or None,
        cores=model.cores,
        start_time=model.diagnosed.start_time if model.diagnosed else model.described.began or None,
        verdict=report.verdict,
        elements=model.elements,
        batch_size=batch_size_of(model),
        throughput=report.throughput * size if known else None,
        overall_throughput=received * size / model.job_secs if known else None,
        step_secs=model.step_secs / size if known else None,
        wait_fraction=report.wait_fraction if known else None,
        device_idle_fraction=report.device_idle_fraction,
        startup_secs=model.startup_secs / max(1, model.epochs),
        memory_bytes=sum(filter(None, memory)) or None,
    )


def batch_size_of(model: PipelineModel) -> float | None:
    """As set, or else as counted: the items that a batching stage took for each batch."""
    if isinstance(size := model.settings.get("batch_size"), int) and size > 0:
        return size
    by_key, size = {stage.key: stage for stage in model.stages}, None
    for stage in model.stages:
        if stage.role is Role.UNBATCH:
            size = None
        elif stage.role is Role.BATCH and stage.calls_per_element and stage.inputs:
            fed = by_key[stage.inputs[0]]
            taken = fed.kept / model.elements if fed.kept else fed.calls_per_element
            size = taken and (size or 1) * max(1, round(taken / stage.calls_per_element))
    return size


def machine_noise_of(model: PipelineModel) -> float:
    """How far the same could be off because a short run met the machine at another speed.

    That bears only on the part of its pace that is computing.
    """
    if not model.period_secs:
        return 0.0
    computing = {name: model.step_cpu_secs * (name == CONSUMER) for name in model.groups}
    for stage in model.stages:
        group = model.groups[stage.group]
        computing[stage.group] += (stage.cpu_secs or 0.0) * group.stretch / group.working_lanes
    share = min(1.0, max(computing.values()) / model.period_secs)
    return share * float(np.interp(math.log(model.steady_secs), np.log(_RUN_SECS), _WANDER))


def noise_of(model: PipelineModel) -> float | None:
    """How far the logarithm of its pace could be off by chance, if it has periods to tell from."""
    periods = periods_of(points_of(model), _PERIOD_SECS)
    if (count := min(_BLOCKS, len(periods.secs))) < _LEAST_BLOCKS:
        return None
    edges = np.linspace(0, len(periods.secs), count, endpoint=False).astype(int)
    paces = np.add.reduceat(periods.secs, edges) / np.add.reduceat(periods.elements, edges)
    return _STUDENT[count] * float(np.log(paces).std(ddof=1)) / math.sqrt(count)
