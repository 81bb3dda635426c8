"""Models the pipelines in a logdir, over its latest run or over a stretch of time."""

import bisect
import functools
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from statsagg._core.progress import by_stretch
from statsagg._core.series import Key, PipelineKey, Progress, Values, since
from statsagg._diagnosis import dates
from statsagg._diagnosis.from_snapshot import FUNCTIONS, models_of
from statsagg._diagnosis.model import PipelineModel
from statsagg._diagnosis.record_index import History, Place
from statsagg._schema.launches import is_launch_folder
from statsagg._schema.places import is_rank, is_rank_folder, naturally
from statsagg_writers import clean_text, shown

_TIMELINE_POINTS = 400
_MOST_NAMED = 8
_Launch = dict[PipelineKey, History]
"""One start of a job: who recorded a pipeline on each of its hosts."""


class _Chosen(NamedTuple):
    history: History
    job: Path
    launches: list[_Launch]
    notes: tuple[str, ...]


def models_from_histories(
    histories: Sequence[History], start_time: float | None = None, end_time: float | None = None
) -> list[PipelineModel]:
    """Of the newest launch that ran between those times. Each timeline covers the whole logdir."""
    start = -math.inf if start_time is None else start_time
    end = math.inf if end_time is None else end_time

    whole = (start_time, end_time) == (None, None)

    def ran(history: History) -> bool:
        return whole or min(end, history.end_time) > max(start, history.start_time)

    # An aggregator's pipelines are modelled together, as loose functions may belong to one.
    chosen: defaultdict[str, list[_Chosen]] = defaultdict(list)
    restarted: defaultdict[Path, float] = defaultdict(float)
    for (job, _), launches in _launches(histories).items():
        within = [each for each in launches if any(map(ran, _new_in(each, launches)))]
        within = within or [each for each in launches if any(map(ran, each.values()))]
        if not within:
            continue
        notes = () if whole else _on_what_is_left_out(within, start)
        for history in filter(ran, within[-1].values()):
            chosen[history.origin].append(_Chosen(history, job, launches, notes))
            again = history.origin not in {each.origin for each in launches[0].values()}
            if again or (not whole and is_launch_folder(history.directory.name)):
                restarted[job] = max(restarted[job], history.start_time)
    placed = []
    for runs in chosen.values():
        read = functools.cache(unpacked)
        stretches = {run.history.key: values_between(run.history, start, end, read) for run in runs}
        models = {(model.host, model.name): model for model in models_of(stretches)}
        ended = max(run.history.end_time for run in runs)
        for history, job, launches, notes in runs:
            host, name, _ = history.key
            if (model := models.get((host, name or FUNCTIONS))) is not None:
                under_way = any(point.elements for point in history.progress if point.time <= start)
                own = _own_launches(launches, history)
                model = replace(model, timeline=_timeline(own), under_way=under_way, job=shown(job))
                model = replace(model, launches=own, diagnosed=history, logdir=histories)
                if ended < restarted[job]:  # Only an earlier launch ran it.
                    model = replace(model, described=model.described._replace(replaced=True))
                window = None if whole else (start, end)
                placed.append((replace(model, window=window, notes=(*model.notes, *notes)), job))
    return _told_apart(placed)


def points_of(model: PipelineModel) -> Sequence[Progress]:
    """The running totals over the time that it is of, as finely as they were kept."""
    if (history := model.diagnosed) is None:
        return model.timeline
    first, last = _nearest_records(history, *model.window or (-math.inf, math.inf))
    written = [Progress(history.start_time, 0, 0.0, 0.0), *history.progress][first : last + 1]
    between = (point for point in history.course if written[0].time < point.time < written[-1].time)
    return sorted([*written, *between])


def lineage(name: str) -> str:
    """`statsagg run` names a loader by its lines, which an edit to the script moves."""
    return re.sub(r"(?<=\.py)(:\d+)+$", "", name)


def unpacked(place: Place) -> dict[Key, Values]:
    return by_stretch(place.values())


def _new_in(launch: _Launch, launches: list[_Launch]) -> list[History]:
    """Without the hosts that went on from the launch before."""
    number = next(number for number, each in enumerate(launches) if each is launch)
    return [h for key, h in launch.items() if not number or launches[number - 1].get(key) is not h]


def _on_what_is_left_out(within: list[_Launch], start: float) -> tuple[str, ...]:
    """Of the launches that ran in a stretch of time, only the last is diagnosed."""
    notes, last = [], within[-1]
    gone = [history for history in last.values() if history.end_time <= start]
    if len(within) > 1:
        new, old = min(_new_in(last, within), key=lambda h: h.start_time), within[-2]
        same_process = any(history.origin == new.origin for history in old.values())
        notes.append(
            f"{'The pipeline was changed' if same_process else 'The job restarted'} at "
            f"{dates.stamp(new.start_time)}. Only what came after that is diagnosed."
        )
        hosts = {host for host, _ in last}
        gone += (h for (host, _), h in old.items() if is_rank(host) and host not in hosts)
    if gone:
        names = sorted({history.key.host for history in gone}, key=naturally)
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        notes.append(
            f"Left out, having ended by {dates.stamp(max(each.end_time for each in gone))}: "
            f"{', '.join(names[:_MOST_NAMED])}{more}."
        )
    return tuple(notes)


def _launches(histories: Sequence[History]) -> dict[tuple[Path, str], list[_Launch]]:
    """By job folder and pipeline, oldest first."""
    found: defaultdict[tuple[Path, str], list[_Launch]] = defaultdict(lambda: [{}])
    by_rank: defaultdict[tuple[Path, str | None], set[PipelineKey]] = defaultdict(set)
    for history in histories:
        folder, (host, name, _) = history.directory, history.key
        folder = folder.parent if is_launch_folder(folder.name) else folder
        job = folder.parent if is_rank_folder(folder.name) else folder
        launches = found[job, lineage(name)]
        last, rank = launches[-1], host if is_rank(host) else None
        # One rank never replaces another.
        rivals = (by_rank[job, rank] | by_rank[job, None]) & last.keys() if rank else last
        if any(_restarts(history, last[key]) for key in rivals):
            launches.append({k: h for k, h in last.items() if h.end_time > history.start_time})
        launches[-1][host, name] = history
        by_rank[job, rank].add((host, name))
    return found


def _restarts(history: History, earlier: History) -> bool:
    """A job without ranks may come back on another machine, or with ranks."""
    ended = earlier.origin != history.origin and earlier.end_time <= history.start_time
    return ended or history.key[:2] == earlier.key[:2]


def _nearest_records(history: History, start: float, end: float) -> tuple[int, int]:
    """Counted from 1, with 0 for the start."""
    times = [history.start_time, *(point.time for point in history.progress)]

    def nearest(time: float) -> int:
        after = min(bisect.bisect_left(times, time), len(times) - 1)
        return after - (after > 0 and time - times[after - 1] < times[after] - time)

    first, last = nearest(start), nearest(end)
    if first == last:  # Shorter than a period, so take the period that it lies in.
        last = min(max(1, bisect.bisect_left(times, (start + end) / 2)), len(times) - 1)
        first = last - 1
    return first, last


def values_between(
    history: History, start: float, end: float, read: Callable[[Place], dict[Key, Values]]
) -> Values:
    """The difference of the two records that are nearest to those times."""
    first, last = _nearest_records(history, start, end)
    later = read(history.places[last - 1]).get(history.key, {})
    if not first:
        return later
    return since(later, read(history.places[first - 1]).get(history.key, {}))


def _own_launches(launches: list[_Launch], own: History) -> tuple[History, ...]:
    """A loader whose lines an edit has moved is known by its turn among those of its script."""
    host, name, _ = own.key

    def on_its_host(launch: _Launch) -> list[History]:
        here = [history for key, history in launch.items() if key[0] == host]
        return here or [h for key, h in launch.items() if not is_rank(key[0]) and not is_rank(host)]

    turn = next(n for each in launches for n, h in enumerate(on_its_host(each)) if h is own)
    found: list[History] = []
    for alike in map(on_its_host, launches):
        same = [each for each in alike if each.key.pipeline == name] or alike[turn : turn + 1]
        if len(same) == 1 and not (found and found[-1].end_time >= same[0].end_time):
            found += same
    return tuple(found)


def _timeline(launches: Sequence[History]) -> tuple[Progress, ...]:
    """Through each restart."""
    points: list[Progress] = []
    for launch in launches:
        _, elements, wait, consumer = points[-1] if points else (0.0, 0, 0.0, 0.0)
        points.append(Progress(launch.start_time, elements, wait, consumer))
        points += (
            Progress(p.time, elements + p.elements, wait + p.wait_secs, consumer + p.consumer_secs)
            for p in launch.progress
        )
    stride = math.ceil(len(points) / _TIMELINE_POINTS)
    return (*points[:-1:stride], points[-1])


def _told_apart(placed: list[tuple[PipelineModel, Path]]) -> list[PipelineModel]:
    """Folders are hosts of one job if their hosts fit together. If not, they join the name."""
    hosts = defaultdict(list)
    for model, _ in placed:
        hosts[model.name].append(model.host)
    clashing = {
        name
        for name, found in hosts.items()
        if len(set(found)) < len(found) or len(set(map(is_rank, found))) > 1
    }
    jobs = {os.path.abspath(job) for model, job in placed if model.name in clashing}
    if len(jobs) < 2:
        return [model for model, _ in placed]
    root = os.path.commonpath(list(jobs))
    return [
        replace(model, name=f"{model.name} in {clean_text(os.path.relpath(job, root))}")
        if model.name in clashing
        else model
        for model, job in placed
    ]
