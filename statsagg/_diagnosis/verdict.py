"""The finding in words."""

from statsagg._diagnosis import units
from statsagg._diagnosis.finding import LEAST_ELEMENTS, Cause, Finding, paced_secs, slow_worker
from statsagg._diagnosis.model import PipelineModel, StageModel
from statsagg._schema.description import Role


def verdict(finding: Finding, several_hosts: bool) -> str:
    model, stage = finding.model, finding.bottleneck
    job = model.host if several_hosts else "the job"
    waits = f"{job} waits for data {units.percent(finding.wait_fraction)} of the time"
    if finding.cause is Cause.TOO_LITTLE_DATA:
        return f"Too little data to judge: {_what_arrived(model, job)}{_startup_clause(model)}."
    if stage is None:
        room = headroom(model)
        spare = f", and the pipeline could go {_times(room)}" if room and room >= 1.05 else ""
        return f"Not input-bound: {waits}{spare}{_startup_clause(model)}."
    if finding.cause is Cause.ALL_DROPPED:
        dropped = units.counted(stage.dropped or 0, "element")
        return f"No data reaches {job}: {stage.name} drops everything ({dropped} so far)."
    if finding.cause is Cause.STALL:
        stalled = units.duration(model.stalled_secs)
        return f"Stalled: {job} has been waiting {stalled} for its next {model.unit}."
    if finding.cause is Cause.UNTIMED:
        return f"Input-bound: {waits}, on work that is not timed{_startup_clause(model)}."
    what = model.label(stage)
    if stage.role is Role.HANDOVER and model.workers is not None:
        what = f"the hand-over from the workers, {stage.name}"
    slow = slow_worker(model)
    where = f", in worker {slow[0]}" if slow else ""
    return f"Input-bound: {waits}, and the bottleneck is {what}{where}{_startup_clause(model)}."


def headroom(model: PipelineModel) -> float | None:
    """How many times as fast the pipeline could deliver, by its timed stages."""
    if startup_stage(model) is not None:  # Its work is done before steady state begins.
        return None
    cpu_secs = sum(stage.cpu_secs or 0.0 for stage in model.stages)
    paces = [paced_secs(model, group) for group in model.groups]
    slowest = max(*paces, cpu_secs / model.cores if model.cores else 0.0)
    return max(1.0, model.period_secs / slowest) if slowest and model.elements else None


def startup_fraction(model: PipelineModel) -> float:
    """Of the whole run. The consumer's work on start-up elements is taken to be as usual."""
    total = model.ran_secs + model.startup_elements * model.step_secs
    return model.startup_secs / total if total else 0.0


def startup_matters(model: PipelineModel) -> bool:
    """Whether it costs clearly more than those elements would have in steady state."""
    usual = model.startup_elements * model.period_secs
    excess = model.startup_secs - usual
    return excess > max(0.1 * model.ran_secs, 0.2, usual)


def startup_stage(model: PipelineModel) -> StageModel | None:
    """The stage whose work is most of a start-up that matters."""

    def secs(stage: StageModel) -> float:
        return stage.startup_secs / model.groups[stage.group].lanes

    stage = max(model.stages, key=secs, default=None)
    return (
        stage if stage and startup_matters(model) and secs(stage) > model.startup_secs / 2 else None
    )


def _startup_clause(model: PipelineModel) -> str:
    if not startup_matters(model):
        return ""
    return f"; start-up took {units.percent(startup_fraction(model))} of the run"


def _times(factor: float) -> str:
    return "over 100 times as fast" if factor > 100 else f"up to {factor:.1f} times as fast"


def _what_arrived(model: PipelineModel, job: str) -> str:
    if not model.name:
        return "no pipeline was recorded here"
    if model.under_way:
        return f"{units.counted(model.elements, model.unit)} arrived in this stretch of time"
    if model.stalled_secs and not model.elements:
        stalled = units.duration(model.stalled_secs)
        return f"{job} is starting up, and has been waiting {stalled} for its next {model.unit}"
    if not model.epochs and not model.elements and any(stage.calls for stage in model.stages):
        return "stages are timed, but the consumer's waits are not"
    arrived = units.counted(model.elements, model.unit)
    return f"{arrived} arrived after start-up, and a verdict needs {LEAST_ELEMENTS}"
