"""The entry to the diagnosis, from any source."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from statsagg._core.aggregator import StatsAggregator
from statsagg._core.pull import bring_up_to_date
from statsagg._core.snapshot import Snapshot, contents_of
from statsagg._diagnosis import dates
from statsagg._diagnosis.history import History
from statsagg._diagnosis.model import PipelineModel
from statsagg._diagnosis.report import WAIT_THRESHOLD, Report, reports_on
from statsagg._diagnosis.sources.from_logdir import models_from_histories
from statsagg._diagnosis.sources.from_profile import models_from_profiles
from statsagg._diagnosis.sources.from_snapshot import models_from_values
from statsagg._diagnosis.sources.record_index import RecordIndex
from statsagg._probes import machine
from statsagg_writers import GivenLogdir, Logdir, Url, as_logdir, event_files, local_copy, warn
from statsagg_writers.arguments import as_float

Source = StatsAggregator | Snapshot | GivenLogdir | Iterable[GivenLogdir]
Moment = Callable[[float, float, float], float]
"""A time such as "03:10", given the first and last recorded, and one that it should precede."""
_PROFILE = ".xplane.pb"


def diagnose(
    source: Source,
    *,
    pipeline: str | None = None,
    start_time: float | datetime | None = None,
    end_time: float | datetime | None = None,
    wait_threshold: float = WAIT_THRESHOLD,
) -> Report:
    """Say whether the consumer waits for data, on which stage, and what to change.

    `source` is an aggregator, a snapshot, a logdir, or `*.xplane.pb` files. `pipeline` is one of
    `report.pipelines`, by default a watched object's own, or else the one that ran longest.
    The times are datetimes, or as from `time.time()`, and apply to a logdir.
    Waiting for more than `wait_threshold` of the time is input-bound.
    """
    if not 0 <= as_float(wait_threshold, "wait_threshold") < 1:
        raise ValueError(f"wait_threshold must be a share from 0 to 1, got {wait_threshold!r}")
    start, end = _in_seconds(start_time, "start_time"), _in_seconds(end_time, "end_time")
    return next(reports_on(*models_in(source, pipeline, start, end), wait_threshold))


def models_in(
    source: Source, pipeline: str | None, start: float | None = None, end: float | None = None
) -> tuple[list[PipelineModel], str | None]:
    """With the name of the pipeline to report on, if that is settled."""
    if isinstance(source, StatsAggregator | Snapshot):
        _refuse_times(start, end)
        contents = contents_of(source if isinstance(source, Snapshot) else source.snapshot())
        models = models_from_values(*contents)
        if pipeline is None and contents.focus is not None:
            own = contents.focus.pipeline
            models, pipeline = (models, own) if any(m.name == own for m in models) else ([], None)
    else:
        paths = _as_paths(source)
        try:
            models = models_from_paths(paths, start, end)
        except (FileNotFoundError, ValueError):
            if not machine.watching_is_off():  # A script that reads its own logdir must still run.
                raise
            models = []
    return models, None if not models and machine.watching_is_off() else pipeline


def models_from_paths(
    given: Sequence[GivenLogdir],
    start_time: float | Moment | None = None,
    end_time: float | Moment | None = None,
    advance: Callable[[float], None] = lambda share: None,
) -> list[PipelineModel]:
    """What `advance` is given adds up to 1. A folder's profiles count if it has no records."""
    if not (callable(start_time) or callable(end_time)):
        _check_times(start_time, end_time)
    paths = list(map(as_logdir, given))
    named = ", ".join(map(str, paths))
    copies = {path: local_copy(path, _is_profile) for path in paths if _is_profile(path.name)}
    profiles = [copy for copy in copies.values() if not copy.is_dir()]
    others = [path for path in paths if copies.get(path) not in profiles]
    for path in others:
        bring_up_to_date(path)
    files = list(dict.fromkeys(file for path in others for file in event_files(path)))
    if profiles and others:
        raise ValueError(f"give either profiles or logdirs, not both: {named}")
    index = RecordIndex()
    index.update(files, advance)
    if index.has_records:
        histories = index.histories()
        for damage in index.damage:
            warn(f"statsagg: {damage.message}", stacklevel=3)
        return _models_between(histories, start_time, end_time, named) if histories else []

    profiles += (profile for path in others for profile in _latest_profiles(path))
    if not profiles:
        raise ValueError(index.damage[0].message if index.damage else _nothing_in(named, files))
    _refuse_times(start_time, end_time)
    return models_from_profiles(profiles, lambda share: advance(share / len(profiles)))


def _models_between(
    histories: list[History], since: float | Moment | None, until: float | Moment | None, named: str
) -> list[PipelineModel]:
    first, last = histories[0].start_time, max(each.end_time for each in histories)
    end = until(first, last, math.inf) if callable(until) else until
    start = since(first, last, math.inf if end is None else end) if callable(since) else since
    if start is not None and end is not None and start >= end:
        raise ValueError("--since must come before --until")
    models = models_from_histories(histories, start, end)
    if not models and (start, end) != (None, None):
        covered = dates.from_to(first, last)
        raise ValueError(f"no pipeline ran in that stretch; {named} has records {covered}")
    return models


def _in_seconds(time: float | datetime | None, name: str) -> float | None:
    """A datetime with no time zone is local."""
    if isinstance(time, datetime):
        return time.timestamp()
    return None if time is None else as_float(time, name)


def _as_paths(source: Any) -> list[GivenLogdir]:
    watched = hasattr(source, "aggregator")  # Iterating over that would use up the user's data.
    several = isinstance(source, list | tuple | set | Iterator) and not watched
    paths: list[GivenLogdir] = []
    for path in source if several else [source]:
        if not isinstance(path, str | os.PathLike | Url):
            raise TypeError(
                "source must be an aggregator, a snapshot, a logdir or the paths of profiles, "
                f"got a {type(source).__name__}{'; pass its .aggregator' * watched}"
            )
        paths.append(path)
    if not paths:
        raise ValueError("source holds no paths")
    return paths


def _is_profile(name: str) -> bool:
    return name.endswith(_PROFILE)


def _latest_profiles(folder: Logdir) -> list[Path]:
    """TensorFlow puts each capture, with a file for each host, in a folder named by its time."""
    found = sorted(local_copy(folder, _is_profile).rglob(f"*{_PROFILE}"))
    return [path for path in found if path.parent == found[-1].parent]


def _nothing_in(named: str, files: list[Path]) -> str:
    if not files:
        return f"{named} holds no event files and no *{_PROFILE} profiles"
    return f"{named} has no statsagg statistics: record some with sa.watch(loader, logdir)"


def _check_times(start_time: float | None, end_time: float | None) -> None:
    start = -math.inf if start_time is None else start_time
    end = math.inf if end_time is None else end_time
    if not start < end:
        raise ValueError(f"start_time must come before end_time, got {start} and {end}")


def _refuse_times(start_time: object, end_time: object) -> None:
    if (start_time, end_time) != (None, None):
        raise ValueError("start_time and end_time, or --since and --until, apply only to a logdir")
