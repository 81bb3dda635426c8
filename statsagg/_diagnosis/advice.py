"""What to change, by the evidence, with the predicted gain."""

from collections.abc import Iterator
from typing import NamedTuple

from statsagg._diagnosis import units
from statsagg._diagnosis.finding import (
    Cause,
    Finding,
    needed_secs,
    paced_secs,
    slow_worker,
)
from statsagg._diagnosis.model import PipelineModel, StageModel
from statsagg._diagnosis.throughput import CORES, GIL, Change, Predictor
from statsagg._diagnosis.verdict import startup_matters, startup_stage
from statsagg._schema.description import CONSUMER, Role

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_WORTHWHILE = 1.15
_LONG_FIRST_WAIT_SECS = 60
_SMALL_BATCH_BYTES = 1e6
_ON_A_STALL = (
    "A call has not returned, so it is not timed yet. Look for a hung read, a lock or a dead "
    "worker in a stack dump, such as from py-spy dump or faulthandler."
)
_ATTACH = "sa.watch(loader), or with_options(sa.StatsOptions(aggregator=...)) on a Dataset"


class Sweep(NamedTuple):
    """Predicted throughput against the number of workers or threads."""

    stage: StageModel | None
    """The one that gets the threads, or None for a loader's workers."""
    current: int
    throughputs: dict[int, float]
    wait_secs: float

    @property
    def best(self) -> int:
        """The least that gives nearly all that there is to gain."""
        most, now = max(self.throughputs.values()), self.throughputs[self.current]
        enough = most - min(0.07 * most, 0.25 * (most - now))
        return min(count for count, rate in self.throughputs.items() if rate >= enough)

    @property
    def helps(self) -> bool:
        now, then = self.throughputs[self.current], self.throughputs[self.best]
        return then > _WORTHWHILE * now or 1 / now - 1 / then > self.wait_secs / 2


def sweep(finding: Finding) -> Sweep | None:
    model = finding.model
    if finding.cause not in (Cause.NONE, Cause.STAGE) or not model.stages:
        return None
    stage = None
    if model.worker_setting:
        current = 0 if model.workers is None else model.groups[model.workers].lanes
    elif (stage := _stage_to_widen(finding)) is not None:
        current = stage.threads
    else:
        return None
    predictor = Predictor(model)
    counts = sorted({current, *_COUNTS, *((current * 3 // 2, current * 2) if current > 16 else ())})
    if stage is None and model.epochs > 1:  # Workers beyond an epoch's batches have no work.
        batches = (model.elements + model.startup_elements) / (model.epochs - 1)
        counts = [count for count in counts if count <= max(current, batches)]
    changes = {count: Change() if count == current else _change(stage, count) for count in counts}
    rates = {count: predictor.throughput(change) for count, change in changes.items()}
    return Sweep(stage, current, rates, model.wait_per_element)


def recommended(finding: Finding, swept: Sweep) -> int | None:
    """The count that the advice names, if it names one."""
    stage = finding.bottleneck
    other_cause = stage is None or stage.role is Role.HANDOVER or slow_worker(finding.model)
    return swept.best if swept.helps and not other_cause else None


def advise(finding: Finding, swept: Sweep | None) -> list[str]:
    """What costs most comes first."""
    model, steady = finding.model, list(_on_steady_state(finding, swept))
    startup = [_on_startup(model)] if startup_matters(model) else []
    return startup + steady if model.startup_secs > model.wait_secs else steady + startup


def _on_steady_state(finding: Finding, swept: Sweep | None) -> Iterator[str]:
    model, stage = finding.model, finding.bottleneck
    if finding.cause is Cause.TOO_LITTLE_DATA:
        yield _on_too_little_data(model)
    elif stage is None:
        yield from _on_spare_workers(model, swept)
        yield from _on_busy_threads(model)
    elif finding.cause is Cause.ALL_DROPPED:
        yield f"Check the condition of {_placed(stage)}: it has not been true for any element."
    elif finding.cause is Cause.STALL:
        yield _ON_A_STALL
    elif finding.cause is Cause.UNTIMED:
        yield _on_untimed(model, stage.own_secs)
    else:
        yield from _on_stage(finding, stage, swept)


def _change(stage: StageModel | None, count: int) -> Change:
    return Change(num_workers=count) if stage is None else Change(parallelism={stage.key: count})


def _stage_to_widen(finding: Finding) -> StageModel | None:
    """The bottleneck if it can take threads, or else the interleave that it runs inside."""
    model, stage = finding.model, finding.bottleneck
    if stage is None or model.described.opaque:
        return None
    if stage.role is Role.MAP:
        return stage
    for other in model.stages:
        if other.role is Role.INTERLEAVE and stage.key in model.upstream_of(other):
            # An interleave's function is called once for each element of its outer input.
            inner = (
                other.pool is None and other.group == stage.group and stage.calls > 2 * other.calls
            )
            if inner or other.pool == stage.group:
                return other
    return None


def _placed(stage: StageModel) -> str:
    return f"{stage.name} ({stage.location})" if stage.location else stage.name


def _gain(model: PipelineModel, throughput: float) -> str:
    before = 1 / model.period_secs
    return (
        f"predicted {units.rate(throughput, model.unit)}, from {units.number(before)} "
        f"({throughput / before:.1f}x)"
    )


def _on_too_little_data(model: PipelineModel) -> str:
    if model.under_way:
        return "Choose a longer stretch of time."
    if model.stalled_secs > _LONG_FIRST_WAIT_SECS:
        return _ON_A_STALL
    if model.epochs or model.elements:
        return "Let it run longer, or with longer epochs."
    return f"Measure the loop: iterate over {_ATTACH}."


def _on_startup(model: PipelineModel) -> str:
    epochs = max(1, model.epochs)
    each = f"Start-up costs {units.duration(model.startup_secs / epochs)} an epoch"
    each += f", over {units.counted(epochs, 'epoch')}."
    if (stage := startup_stage(model)) is not None:
        return (
            f"{each} It is spent in {_placed(stage)} before the first {model.unit}, as when a "
            "shuffle buffer fills. Make that stage parallel or faster."
        )
    if model.described.opaque or (model.worker_setting and model.workers is None):
        return (
            f"{each} Keep what it starts, such as workers or buffers, from one epoch to the next."
        )
    if not model.worker_setting:
        return (
            f"{each} It is spent before the first {model.unit}, such as on filling a shuffle "
            "buffer: make that smaller, or use repeat() so that it is paid once."
        )
    if model.settings.get("persistent_workers"):
        return f"{each} The workers persist already, so look at what the dataset does first."
    return (
        f"{each} Set persistent_workers=True, so that the workers start once and not with "
        "every epoch."
    )


def _on_spare_workers(model: PipelineModel, swept: Sweep | None) -> Iterator[str]:
    if swept is None:
        return
    rates = swept.throughputs
    enough = min(count for count, rate in rates.items() if rate >= 0.99 * rates[swept.current])
    if 0 < 4 * enough <= swept.current:  # Twice the need is kept, for uneven batches.
        fewer = f"{model.worker_setting}={2 * enough}"
        yield f"{fewer} would keep up too, with less memory than {swept.current}."


def _on_busy_threads(model: PipelineModel) -> Iterator[str]:
    beside = (s for s in model.stages if s.group not in (CONSUMER, model.workers))
    share = sum(stage.cpu_secs or 0.0 for stage in beside) / model.period_secs
    if share > 0.25 and model.workers is None:
        yield (
            f"The pipeline's threads use {units.percent(share)} of a core inside the training "
            "process. Where that is Python code, it holds the GIL and can lengthen the step itself."
        )


def _on_untimed(model: PipelineModel, secs: float) -> str:
    gap = f"{units.duration(secs)} for each {model.unit} is outside any timed stage."
    if model.described.opaque:
        return f"{gap} Wrap the pipeline's functions in sa.stage(fn, aggregator=...) to time them."
    if model.worker_setting:
        return f"{gap} Time the sampler and the dataset's own functions with sa.stage."
    return (
        f"{gap} Either stages record to another aggregator, or they are so quick that passing "
        "elements on dominates: then batch earlier, so that each call does more."
    )


def _on_stage(finding: Finding, stage: StageModel, swept: Sweep | None) -> Iterator[str]:
    model, predictor = finding.model, Predictor(finding.model)
    slow = slow_worker(model)
    if slow is not None:
        yield _on_slow_worker(model, *slow)
    elif stage.role is Role.HANDOVER and model.workers is not None:
        yield _on_handover(model)
        return
    elif swept is not None:
        yield _on_parallelism(model, stage, swept, predictor)
    else:
        yield _on_serial_stage(model, stage)
    yield from _on_overlap(finding, predictor)
    if slow is None:
        faster = predictor.throughput(Change(speedup={stage.key: 2.0}))
        costs = f"{_placed(stage)} takes {units.duration(stage.own_secs)} for each {model.unit}."
        yield f"{costs} Make it twice as fast, by caching or by doing less: {_gain(model, faster)}."


def _on_handover(model: PipelineModel) -> str:
    size = model.mean_bytes or 0.0
    of_size = f" of {units.size(size)}" if size else ""
    cause = f"The time goes into the hand-over of batches{of_size} from the workers."
    if size > _SMALL_BATCH_BYTES:
        return (
            f"{cause} Send less: keep data as uint8 and convert it on the device, and return a "
            "few tensors, which travel through shared memory, not arrays or lists."
        )
    pin = "" if model.settings.get("pin_memory") else ", or pin_memory=True to receive on a thread"
    return f"{cause} Each batch and each tensor has a fixed cost: use fewer and larger ones{pin}."


def _on_slow_worker(model: PipelineModel, worker: int, typical_secs: float) -> str:
    workers = model.groups[model.workers or CONSUMER]
    even = 1 / max(1e-9, typical_secs / workers.lanes + model.pause_secs, model.step_secs)
    return (
        f"Worker {worker} takes {units.duration(workers.lane_secs[worker])} for a batch, and the "
        f"others {units.duration(typical_secs)}. Batches come from each in turn, so all wait for "
        f"it. Check its shard, its files and its core. With even workers: {_gain(model, even)}."
    )


def _on_parallelism(
    model: PipelineModel, stage: StageModel, swept: Sweep, predictor: Predictor
) -> str:
    widened = swept.stage
    most = max(swept.throughputs)
    change = _change(swept.stage, most)
    bounds = predictor.calibrated(change)
    limit = max(bounds, key=bounds.__getitem__)
    cores = units.counted(round(model.cores or 0, 1), "core")
    if swept.helps:
        setting = f"{model.worker_setting}={swept.best}"
        if widened is not None:
            setting = f"num_parallel_calls={swept.best} on {model.label(widened)}"
            if widened.role is Role.INTERLEAVE:
                setting += ", as an interleave with a cycle_length as large"
        elif model.settings.get("iterable_dataset"):
            setting += ", once the dataset shards by get_worker_info() (or each repeats its data)"
        gain = _gain(model, swept.throughputs[swept.best])
        gain += ", if the host has the cores" if model.cores is None else ""
        then = {
            CORES: f" Beyond that, the {cores} are the limit.",
            GIL: " The GIL limits the rest.",
        }
        return f"{_nature(model, stage)}Set {setting}: {gain}.{then.get(limit, '')}"
    more = f"More {'workers' if widened is None else 'threads'} will not help"
    if limit == GIL:
        return (
            f"{more}: {stage.name} is Python code that holds the GIL. Run it in worker processes, "
            "or do the work in numpy or another library that releases the GIL."
        )
    if limit == CORES:
        return f"{more}: the job computes on all of its {cores}. Do less work, or get more cores."
    return f"{more} much: the {'consumer' if limit == CONSUMER else 'next stage'} is as slow."


def _nature(model: PipelineModel, stage: StageModel) -> str:
    if stage.cpu_secs is None:
        return ""
    computing = stage.cpu_secs * model.groups[stage.group].stretch > 0.5 * stage.own_secs
    return f"{stage.name} mostly {'computes' if computing else 'waits, as on I/O'}. "


def _on_serial_stage(model: PipelineModel, stage: StageModel) -> str:
    if stage.suggestion is not None and stage.role is not Role.INTERLEAVE:
        return stage.suggestion
    if model.described.opaque:
        return f"{_nature(model, stage)}Run it on more workers or threads, if the library can."
    how = {
        Role.SOURCE: "Read several files at once, with interleave(..., num_parallel_calls=N).",
        Role.INTERLEAVE: "Move the work of its function into a parallel map, or the inner dataset.",
        Role.FILTER: "Compute its condition in a parallel map, and filter on the result.",
    }
    otherwise = "Move its work into a parallel map, or put prefetch() on both sides of it."
    return f"{_nature(model, stage)}It runs on one thread. {how.get(stage.role, otherwise)}"


def _on_overlap(finding: Finding, predictor: Predictor) -> Iterator[str]:
    model = finding.model
    if finding.group == CONSUMER and not model.worker_setting:
        overlapped = predictor.throughput(Change(prefetch=True))
        if overlapped * model.period_secs > 1.05:
            yield (
                "The pipeline runs on the consumer's thread. End it with prefetch(), so that the "
                f"two overlap: {_gain(model, overlapped)}."
            )
    elif finding.group != CONSUMER and not slow_worker(model):
        pace = needed_secs(model, finding.group)
        if pace < model.step_secs and model.wait_per_element > 2 * paced_secs(model, CONSUMER):
            buffer = "prefetch_factor" if model.worker_setting else "the prefetch buffer"
            yield f"The pipeline keeps up on average, but unevenly. Raise {buffer}."
