"""Models the pipelines in a logdir, over its latest run or over a stretch of time."""

import bisect
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from statsagg._core.series import Kind, PipelineKey, Progress, Values, since
from statsagg._diagnosis.from_snapshot import FUNCTIONS, models_from_values
from statsagg._diagnosis.model import PipelineModel
from statsagg._diagnosis.record_index import History

_TIMELINE_POINTS = 400
_Line = list[tuple[History, PipelineKey]]
"""One pipeline on one rank, through each restart."""


def models_from_histories(
    histories: Sequence[History], start_time: float | None = None, end_time: float | None = None
) -> list[PipelineModel]:
    """Each timeline covers the whole logdir, whatever the stretch."""
    start = -math.inf if start_time is None else start_time
    end = math.inf if end_time is None else end_time

    def overlap(history: History) -> float:
        return min(end, history.end_time) - max(start, history.start_time)

    chosen = []
    for line in _lines(histories):
        within = [pair for pair in line if overlap(pair[0]) > 0]
        if (start_time, end_time) == (None, None):
            chosen.append((line, *line[-1]))
        elif within:
            chosen.append((line, *max(within, key=lambda pair: overlap(pair[0]))))

    # A rank that did not come back after a restart is no part of the job any more.
    restarted: dict[str, float] = {}
    for line, history, (_, name) in chosen:
        if history is not line[0][0]:
            restarted[name] = min(history.start_time, restarted.get(name, math.inf))

    modelled: dict[int, dict[PipelineKey, PipelineModel]] = {}
    placed = []
    for line, history, (host, name) in chosen:
        if _is_rank(host) and history.end_time < restarted.get(name, -math.inf):
            continue
        if id(history) not in modelled:
            models = models_from_values(_stretch(history, start, end))
            modelled[id(history)] = {(model.host, model.name): model for model in models}
        if (model := modelled[id(history)].get((host, name or FUNCTIONS))) is not None:
            under_way = any(p.elements for p in history.progress[host, name] if p.time <= start)
            model = replace(model, timeline=_timeline(line), under_way=under_way)
            placed.append((model, history.directory))
    return _told_apart(placed)


def _is_rank(host: str) -> bool:
    return re.fullmatch(r"rank \d+", host) is not None


def _lines(histories: Sequence[History]) -> list[_Line]:
    lines: defaultdict[tuple[Path, str], list[_Line]] = defaultdict(list)
    for history in histories:
        for host, name in history.progress:
            known = lines[history.directory, name]
            line = next((line for line in known if _continues(line, history, host)), None)
            if line is None:
                known.append(line := [])
            line.append((history, (host, name)))
    return [line for known in lines.values() for line in known]


def _continues(line: _Line, history: History, host: str) -> bool:
    """A job without ranks may restart on another machine."""
    last, (last_host, _) = line[-1]
    moved = not _is_rank(host) and not _is_rank(last_host) and last.end_time <= history.start_time
    return host == last_host or moved


def _stretch(history: History, start: float, end: float) -> Values:
    """The difference of the two records that are nearest to those times."""
    times = [history.start_time, *(place.time for place in history.places)]

    def nearest(time: float) -> int:
        after = min(bisect.bisect_left(times, time), len(times) - 1)
        return after - (after > 0 and time - times[after - 1] < times[after] - time)

    first, last = nearest(start), nearest(end)
    if first == last:  # Shorter than a period, so take the period that it lies in.
        last = min(max(1, bisect.bisect_left(times, (start + end) / 2)), len(times) - 1)
        first = last - 1
    later = history.places[last - 1].values()
    if not first:
        return later
    earlier = history.places[first - 1].values()
    return since(later, {s: value for s, value in earlier.items() if s.kind is not Kind.STALL})


def _timeline(line: _Line) -> tuple[Progress, ...]:
    points: list[Progress] = []
    for history, key in line:
        _, elements, wait, consumer = points[-1] if points else (0.0, 0, 0.0, 0.0)
        points.append(Progress(history.start_time, elements, wait, consumer))
        points += (
            Progress(p.time, elements + p.elements, wait + p.wait_secs, consumer + p.consumer_secs)
            for p in history.progress[key]
        )
    stride = math.ceil(len(points) / _TIMELINE_POINTS)
    return (*points[:-1:stride], points[-1])


def _told_apart(placed: list[tuple[PipelineModel, Path]]) -> list[PipelineModel]:
    """Where several runs have the same pipeline on the same host, their folders join its name."""
    counts = Counter((model.name, model.host) for model, _ in placed)
    repeated = {name for (name, _), count in counts.items() if count > 1}
    runs = [
        folder.parent if re.fullmatch(r"rank-\d+", folder.name) else folder for _, folder in placed
    ]
    root = os.path.commonpath([os.path.abspath(run) for run in runs]) if runs else ""
    return [
        replace(model, name=_qualified(model.name, os.path.relpath(run, root)))
        if model.name in repeated
        else model
        for (model, _), run in zip(placed, runs, strict=True)
    ]


def _qualified(name: str, run: str) -> str:
    return f"{name} in {run.encode(errors='backslashreplace').decode()}"
