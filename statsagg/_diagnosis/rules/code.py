"""Rules about the code that a pipeline runs."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from statsagg._diagnosis import units
from statsagg._diagnosis.judgement import State
from statsagg._diagnosis.model import StageModel
from statsagg._diagnosis.rules.case import Case, Draft, Finding, Place, hottest
from statsagg._diagnosis.rules.idioms import IDIOMS
from statsagg._diagnosis.rules.parallelism import why_no_more_lanes
from statsagg._diagnosis.throughput import Change
from statsagg._schema.description import CONSUMER, Role
from statsagg._schema.samples import Site

_NOT_THE_USERS = (Role.HANDOVER, Role.SAMPLER, Role.PINNING, Role.COLLECTOR)
_LEAST_SAMPLED_SECS = 0.15  # Fewer than about 10 samples name no line.
_HOT, _TELLING = 0.3, 0.08  # Shares of the limiting work: for an idiom, and for its own function.
_DOMINANT = 0.35  # Of its stage, for one line to be named alone.
_MOSTLY_START_UP = 0.3  # Of a stage's time. Its samples then say little about its steady state.
_IN_MEMORY_SECS, _LARGE_BATCH = 30e-6, 32  # No file is read so quickly.
_LIBRARY_DISCOUNT = 0.7  # Decoding and the like can seldom be halved, where one's own loop can.
_WAITS_FOR_ANOTHER = re.compile(r"^(queue|threading|concurrent|multiprocessing)\.|\._get_data$")
_SERIAL = {
    Role.SOURCE: "Read several files at once, with interleave(..., num_parallel_calls=N).",
    Role.INTERLEAVE: "Move the work of its function into a parallel map, or the inner dataset.",
    Role.FILTER: "Compute its condition in a parallel map, and filter on the result.",
}


def slow_code(case: Case) -> Iterator[Draft]:
    sites = _limiting_sites(case)
    known = [*_idioms(case, sites), *_row_by_row(case, sites), *_before_a_crop(case)]
    if known:
        yield max(known, key=lambda draft: round(draft.saving, 2))
    elif case.judged.state is State.STAGE:
        yield from _slow_stage(case, sites)
    elif (own := {s: t for s, t in sites.items() if not s.stage}) and not _waits_for_another(own):
        yield from _slow_line(case, own, None)


def untimed(case: Case) -> Iterator[Draft]:
    model, rest = case.model, case.judged.bottleneck
    if case.judged.state is not State.UNTIMED or rest is None or next(slow_code(case), None):
        return
    evidence = f"{case.each(rest.own_secs)} is outside any timed stage"
    place = hottest({site: secs for site, secs in model.sites.items() if not site.stage})
    evidence += f", and the loop waits for it at {place.text}." if place else "."
    if model.described.opaque:
        fix = "Wrap the pipeline's functions in sa.stage(fn, aggregator=...) to time them."
    elif model.worker_setting:
        fix = "Its cause is unknown. Check the notes, and what else runs on these cores."
    else:
        fix = (
            "Either stages record to another aggregator, or they are so quick that passing "
            "elements on dominates: then batch earlier, so that each call does more."
        )
    finding = Finding("untimed", evidence, fix, location=place.location if place else None)
    yield Draft(finding, "on work that is not timed", case.share_of_job(model.wait_secs) / 2)


def garbage_collection(case: Case) -> Iterator[Draft]:
    stages = [stage for stage in case.model.stages if stage.role is Role.COLLECTOR]
    if not stages:
        return
    worst = max(stages, key=case.model.paced_secs)
    gain = case.gain(Change(speedup=dict.fromkeys((stage.key for stage in stages), math.inf)))
    evidence = f"Python's garbage collector takes {case.each(worst.own_secs)}"
    sites = case.sites_in(worst)
    called = {site: secs for site, secs in sites.items() if site.line.location}
    place = hottest(called) if 2 * sum(called.values()) > sum(sites.values()) else None
    if place is not None:
        evidence, fix = f"{evidence}, called at {place.text}", "Remove the gc.collect() call"
    else:
        fix = (
            "Call gc.freeze() and then gc.collect() once the dataset is built, or hold its data "
            "in arrays"
        )
    location = place.location if place else None
    fix = f"{fix}: {case.predicted(gain)}."
    finding = Finding("garbage_collection", f"{evidence}.", fix, worst.name, location, gain)
    yield Draft(finding, "and the bottleneck is garbage collection", case.saving(gain))


def _limiting_sites(case: Case) -> dict[Site, float]:
    """Those of the threads that set the pace. The loop's own count too, where no stage has them."""
    model, group = case.model, case.judged.group
    keys = {
        stage.key
        for stage in model.stages_in(group)
        if stage.role not in _NOT_THE_USERS
        and stage.startup_secs
        <= _MOSTLY_START_UP * stage.own_secs * model.elements + _LEAST_SAMPLED_SECS
    }
    keys |= {""} if group == CONSUMER or case.judged.state is State.UNTIMED else set()
    sites = {site: secs for site, secs in model.sites.items() if site.stage in keys}
    return sites if sum(sites.values()) >= _LEAST_SAMPLED_SECS else {}


def _gain(case: Case, sites: Mapping[Site, float], times: float, garbage: float = 0.0) -> float:
    """If those sites were so many times as fast, and made that share of the garbage."""
    model, parts = case.model, defaultdict[str, float](float)
    for site, secs in sites.items():
        parts[site.stage] += secs / sum(t for s, t in model.sites.items() if s.stage == site.stage)
    parts |= {stage.key: garbage for stage in model.stages if stage.role is Role.COLLECTOR}
    left = {key: max(1e-9, 1 - part + part / times) for key, part in parts.items()}
    rest = left.pop("", 1.0)
    return case.gain(Change(speedup={key: 1 / part for key, part in left.items()}, untimed=rest))


def _share(case: Case, sites: Mapping[Site, float]) -> str:
    return units.percent(sum(sites.values()) / sum(case.model.sites.values()))


def _stage_of(case: Case, sites: Mapping[Site, float]) -> StageModel | None:
    key = max(sites, key=sites.__getitem__).stage
    return next((stage for stage in case.model.stages if stage.key == key), None)


def _headline(case: Case, stage: StageModel | None, place: Place | None) -> str:
    at = f", at {place.location.rpartition('/')[2]}" if place and place.location else ""
    return f"and the bottleneck is {case.model.label(stage) if stage else 'its own code'}{at}"


def _idioms(case: Case, sites: dict[Site, float]) -> Iterator[Draft]:
    total = sum(sites.values())
    for idiom in IDIOMS if sites else ():
        telling = {site: secs for site, secs in sites.items() if idiom.is_at(site)}
        covered = {site: secs for site, secs in sites.items() if idiom.covers(site)}
        if sum(telling.values()) < _TELLING * total or sum(covered.values()) < _HOT * total:
            continue
        stage, lines = _stage_of(case, telling), {site.line for site in telling}
        if sum(covered.values()) / _items(case, stage) < idiom.least_secs:
            continue
        place = hottest({site: secs for site, secs in covered.items() if site.line in lines})
        if place is None:
            continue
        gain = _gain(case, covered, idiom.times, garbage=sum(covered.values()) / total)
        evidence = (
            f"{place.text} {idiom.does}. That takes {_share(case, covered)} of the pipeline's "
            "working time."
        )
        fix = f"{idiom.fix} At {idiom.times:.0f} times the speed there: {case.predicted(gain)}."
        finding = Finding(
            "slow_code", evidence, fix, stage.name if stage else None, place.location, gain
        )
        yield Draft(finding, _headline(case, stage, place), case.saving(gain))
        return


def _items(case: Case, stage: StageModel | None) -> float:
    model = case.model
    fetched = sum(each.items or 0 for each in (model.main, *model.health.values()))
    return max(1, fetched, stage.calls if stage else model.elements)


def _row_by_row(case: Case, sites: dict[Site, float]) -> Iterator[Draft]:
    model, size = case.model, case.model.settings.get("batch_size")
    stages = [s for s in model.stages_in(case.judged.group) if s.role not in _NOT_THE_USERS]
    fetch = next((stage for stage in stages if stage.role is Role.FETCH), None)
    if fetch is None or model.is_stream or not isinstance(size, int) or size < _LARGE_BATCH:
        return
    secs, collating = sum(s.own_secs for s in stages), stages[-1].own_secs
    only_rows = all(stage.role in (Role.FETCH, Role.COLLATE) for stage in stages)
    by_item = (fetch.calls_per_element or 0) > size / 2
    if only_rows and by_item and secs < size * _IN_MEMORY_SECS and collating > _TELLING * secs:
        sampled = (s for s in model.stages if s.role is Role.SAMPLER)
        gain = case.gain(
            Change(
                speedup={s.key: 10.0 for s in stages} | {s.key: 1.0 for s in sampled}, untimed=0.1
            )
        )
        evidence = (
            f"{fetch.name} is called once for each of a batch's {size} rows, which are then "
            f"stacked. That takes {case.each(secs)}, at {units.duration(secs / size)} a row."
        )
        fix = (
            "If the rows are in arrays or tensors, index a whole batch at once: "
            "DataLoader(dataset, "
            f"batch_size=None, sampler=BatchSampler(sampler, {size}, False)). "
            f"At 10 times the speed there: {case.predicted(gain)}."
        )
        place = hottest(sites)
        finding = Finding(
            "slow_code", evidence, fix, fetch.name, place.location if place else None, gain
        )
        yield Draft(finding, f"and the bottleneck is {fetch.name}, row by row", case.saving(gain))


def _before_a_crop(case: Case) -> Iterator[Draft]:
    stage, stages = case.judged.bottleneck, list(case.model.stages)
    if stage is None or stage not in stages or stage.role not in (Role.TRANSFORM, Role.MAP):
        return
    crop = next((s for s in stages[stages.index(stage) + 1 :] if "crop" in s.name.lower()), None)
    sites = case.sites_in(stage)
    reading = sum(
        t for site, t in sites.items() if re.search(r"load|read|open", " ".join(site.path))
    )
    prepares = re.search("(?i)crop|load|read|open|decode|resize", stage.name)
    if (
        crop
        and not prepares
        and reading <= _HOT * sum(sites.values())
        and case.model.computes(stage)
    ):
        place, gain = case.place_in(stage), case.gain(Change(speedup={stage.key: 4.0}))
        evidence = (
            f"{stage.name} takes {case.each(stage.own_secs)}, at {place.text}, and runs before "
            f"{crop.name}."
        )
        fix = (
            f"If their order does not matter, crop first: move {crop.name} before {stage.name}. "
            f"With a quarter of the data there: {case.predicted(gain)}."
        )
        finding = Finding("slow_code", evidence, fix, stage.name, place.location, gain)
        yield Draft(finding, _headline(case, stage, place), case.saving(gain))


def _slow_stage(case: Case, sites: dict[Site, float]) -> Iterator[Draft]:
    """Removing it is the gain, and halving it is what it is ranked by."""
    model = case.model
    own = [
        stage for stage in model.stages_in(case.judged.group) if stage.role not in _NOT_THE_USERS
    ]
    stage = (
        case.judged.bottleneck if model.traced else max(own, key=lambda s: s.own_secs, default=None)
    )
    if stage is None:
        return
    its_sites = {site: secs for site, secs in sites.items() if site.stage == stage.key}
    if lines := list(_slow_line(case, its_sites, stage)):
        yield from lines
        return
    gain, halved = (case.gain(Change(speedup={stage.key: by})) for by in (1e9, 2.0))
    place = hottest(its_sites)
    where = f" ({stage.location})" if stage.location else ""
    spread = f", spread over many lines, of which the hottest is {place.text}" if place else ""
    evidence = f"{stage.name}{where} takes {case.each(stage.own_secs)}{spread}."
    location = place.location if place else case.place_in(stage).location
    finding = Finding(
        "slow_code", evidence, _plain_fix(case, stage, gain, halved), stage.name, location, gain
    )
    saving = case.saving(halved) * _LIBRARY_DISCOUNT
    yield Draft(finding, _headline(case, stage, None), saving)


def _slow_line(case: Case, sites: dict[Site, float], stage: StageModel | None) -> Iterator[Draft]:
    by_line: defaultdict[str | None, dict[Site, float]] = defaultdict(dict)
    for site, secs in sites.items():
        by_line[site.line.location][site] = secs
    by_line.pop(None, None)
    top = max(by_line.values(), key=lambda each: sum(each.values()), default={})
    place = hottest(top)
    if place is None or (stage and sum(top.values()) < _DOMINANT * sum(sites.values())):
        return
    gain, halved = _gain(case, top, 1e9), _gain(case, top, 2.0)
    evidence = f"{place.text} takes {_share(case, top)} of the pipeline's working time."
    if stage is not None:
        evidence += f" It is in {stage.name}, which takes {case.each(stage.own_secs)}."
    finding = Finding(
        "slow_code",
        evidence,
        _plain_fix(case, stage, gain, halved),
        stage.name if stage else None,
        place.location,
        gain,
    )
    reads = sum(
        t
        for site, t in top.items()
        if re.search(r"^PIL|decode|sleep|read|load", " ".join(site.path))
    )
    discount = _LIBRARY_DISCOUNT if 2 * reads > sum(top.values()) else 1.0
    yield Draft(finding, _headline(case, stage, place), case.saving(halved) * discount)


def _plain_fix(case: Case, stage: StageModel | None, gain: float, halved: float) -> str:
    model = case.model
    fix = (
        f"Cache its result, compute it ahead of time, or do less there. Twice as fast: "
        f"{case.predicted(halved)}. Removing it would gain at most {units.times(gain)}."
    )
    if stage is None:
        return fix
    if case.sweep is not None:
        return f"{fix} {why_no_more_lanes(case)}".strip()
    if stage.suggestion is not None and stage.role is not Role.INTERLEAVE:
        return f"{stage.suggestion} {fix}"
    if model.described.opaque:
        return f"{fix} Or run it on more workers or threads, if the library can."
    otherwise = "Move its work into a parallel map, or put prefetch() on both sides of it."
    return fix if model.worker_setting else f"{_SERIAL.get(stage.role, otherwise)} {fix}"


def _waits_for_another(sites: Mapping[Site, float]) -> bool:
    """Then the line is only where the loop waits, and the work is elsewhere."""
    waiting = (t for site, t in sites.items() if any(map(_WAITS_FOR_ANOTHER.search, site.path)))
    return 2 * sum(waiting) > sum(sites.values())
