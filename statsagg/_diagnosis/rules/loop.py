"""Rules about what happens between the workers and the loop."""

import math
from collections.abc import Iterator

from statsagg._diagnosis import units
from statsagg._diagnosis.judgement import needed_secs, paced_secs
from statsagg._diagnosis.rules.case import Case, Draft, Finding
from statsagg._diagnosis.rules.parallelism import too_many_workers
from statsagg._diagnosis.throughput import Change
from statsagg._schema.description import CONSUMER, Role

_LARGE_BYTES, _MANY_TENSORS, _MANY_OBJECTS = 1e6, 8, 5000  # Each costs about a millisecond or more.
_UNEVEN = 3  # Times the mean, for the slowest calls in a hundred.


def slow_sampler(case: Case) -> Iterator[Draft]:
    for stage in case.model.stages:
        if stage.role is Role.SAMPLER:
            gain, place = case.gain(Change(speedup={stage.key: math.inf})), case.place_in(stage)
            evidence = (
                f"{stage.name} takes {case.each(stage.own_secs)} in the main process, at "
                f"{place.text}."
            )
            fix = (
                "More workers cannot help. Have the sampler prepare what it needs once, and "
                "draw an "
                f"epoch's indices in one call: {case.predicted(gain)}."
            )
            finding = Finding("slow_sampler", evidence, fix, stage.name, place.location, gain)
            yield Draft(finding, f"and the bottleneck is {stage.name}", case.saving(gain))


def pinning(case: Case) -> Iterator[Draft]:
    model = case.model
    for stage in model.stages:
        if stage.role is Role.PINNING:
            gain, place = case.gain(Change(speedup={stage.key: math.inf})), case.place_in(stage)
            where = "the loop's thread" if stage.group == CONSUMER else "its one thread"
            evidence = f"Pinning {_batches(case)} takes {case.each(stage.own_secs)}, on {where}."
            fix = (
                "Pin less: keep data as uint8 and convert it on the device, or use fewer tensors. "
                "With pin_memory=False, before the slower copy to the device: "
                f"{case.predicted(gain)}."
            )
            finding = Finding("pinning", evidence, fix, stage.name, place.location, gain)
            yield Draft(finding, "and the bottleneck is pinning", case.saving(gain))


def handover(case: Case) -> Iterator[Draft]:
    """Only for batches whose size or shape makes it cost more than any batch does."""
    model, stage = case.model, case.judged.bottleneck
    if stage is None or stage.role is not Role.HANDOVER or model.workers is None:
        return
    stages = [each for each in model.stages if each.role is Role.HANDOVER]
    if model.tensors >= _MANY_TENSORS:
        fix = (
            "Each tensor has a fixed cost: stack or pad them into fewer and larger ones in "
            "collate_fn."
        )
    elif model.objects >= _MANY_OBJECTS:
        fix = "Each object is pickled on its own: return a few tensors or arrays, not Python lists."
    elif (model.mean_bytes or 0) >= _LARGE_BYTES:
        fix = (
            "Send less: keep data as uint8 and convert it on the device, and return a few tensors, "
            "which travel through shared memory, not arrays or lists."
        )
    elif model.mean_bytes is None and sum(each.cpu_secs or 0.0 for each in stages) > 0.005:
        fix = "Return a few tensors, which travel through shared memory, and not objects to pickle."
    else:
        return
    gain = case.gain(Change(speedup={each.key: 4.0 for each in stages}, untimed=0.25))
    parts = " and ".join(f"{each.name} {units.duration(each.own_secs)}" for each in stages)
    evidence = f"Handing over {_batches(case)} from the workers is slow: {parts} for each."
    finding = Finding(
        "handover",
        evidence,
        f"{fix} At a quarter of the cost: {case.predicted(gain)}.",
        stage.name,
        gain=gain,
    )
    # Doing without workers avoids the cost too, but gives up the overlap that they are there for.
    saving = max([case.saving(gain), *(1.01 * each.saving for each in too_many_workers(case))])
    yield Draft(
        finding, f"and the bottleneck is the hand-over from the workers, {stage.name}", saving
    )


def small_buffer(case: Case) -> Iterator[Draft]:
    model, stage, group = case.model, case.judged.bottleneck, case.judged.group
    if stage is None or group == CONSUMER or model.described.opaque or not stage.durations_ns:
        return
    pace, own = needed_secs(model, group), paced_secs(model, CONSUMER)
    usual, slowest = stage.durations_ns.mean / 1e9, stage.durations_ns.quantile(0.99) / 1e9
    if pace < model.step_secs and model.wait_per_element > 2 * own and slowest > _UNEVEN * usual:
        evidence = (
            f"The pipeline keeps up on average, at {case.each(pace)}, but unevenly: {stage.name} "
            f"takes {units.duration(usual)} in the mean and {units.duration(slowest)} at its "
            "slowest."
        )
        fix = f"Raise {'prefetch_factor' if model.worker_setting else 'the prefetch buffer'}."
        finding = Finding("small_buffer", evidence, fix, stage.name, case.place_in(stage).location)
        saving = case.share_of_job((model.wait_per_element - own) * model.elements)
        yield Draft(finding, f"and the bottleneck is {model.label(stage)}, which is uneven", saving)


def _batches(case: Case) -> str:
    model = case.model
    if model.mean_bytes is None:
        return "batches"
    held = [
        units.counted(round(n), what)
        for n, what in ((model.tensors, "tensor"), (model.objects, "other object"))
        if n >= 1
    ]
    return f"batches of {units.size(model.mean_bytes)}" + (
        f" in {' and '.join(held)}" if held else ""
    )
