"""Answers the tab's poll with the choices on offer and the drawing for the chosen ones."""

import functools
import hashlib
import math
import os
import shlex
import time
from typing import Any, NamedTuple

from werkzeug import Request
from werkzeug.exceptions import BadRequest

from statsagg._diagnosis import units
from statsagg._diagnosis.from_logdir import models_from_histories
from statsagg._diagnosis.report import Report, judgements_of, reports_on
from statsagg._picture.picture import picture_of
from statsagg._picture.rendering import render
from statsagg._picture.timeline import Stretch
from statsagg._tab.jobs import Follower, Job, find_jobs

_FOLLOWED_JOBS = 8
_KEPT_DRAWINGS = 16


class _Choice(NamedTuple):
    pipeline: str
    picked: Stretch | None
    last_secs: float | None


class _Drawing(NamedTuple):
    html: str
    pipelines: tuple[str, ...] = ()
    pipeline: str = ""
    newest: float | None = None
    """The time of the last record."""


class Viewer:
    """Not thread-safe."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._follower = functools.lru_cache(_FOLLOWED_JOBS)(lambda name: Follower())
        self._drawing = functools.lru_cache(_KEPT_DRAWINGS)(
            lambda follower, state, choice: _draw(follower, choice)
        )

    def view(self, request: Request) -> dict[str, Any]:
        """A run or pipeline that does not exist gives way to the newest or the longest."""
        choice = _choice_in(request)
        jobs = find_jobs(self._context, request.environ)
        name = request.args.get("run", "")
        if name not in jobs:
            name = max(jobs, key=lambda name: jobs[name].began, default="")
        drawing = self._draw_job(name, jobs.get(name), choice)
        digest = hashlib.sha256(drawing.html.encode()).hexdigest()
        return {
            "runs": [(name, self._label(name)) for name in sorted(jobs)],
            "run": name,
            "pipelines": drawing.pipelines,
            "pipeline": drawing.pipeline,
            "status": _status(drawing.newest),
            "digest": digest,
            "html": None if digest == request.args.get("shownDigest") else drawing.html,
        }

    def _draw_job(self, name: str, job: Job | None, choice: _Choice) -> _Drawing:
        if "://" in (place := job.directories[0] if job else self._context.logdir):
            return self._explain("remote", place)
        if job is None:
            return self._explain("empty")
        follower = self._follower(name)
        try:
            follower.update(job)
            if follower.histories:
                return self._drawing(follower, follower.state, choice)
            problem = next(iter(follower.damage), f"{place} holds no records")
        except (OSError, ValueError) as error:
            problem = str(error)
        return self._explain("unreadable", problem)

    def _explain(self, case: str, detail: str = "") -> _Drawing:
        logdir = os.path.abspath(os.path.expanduser(self._context.logdir or "runs"))
        quoted = {"in_python": repr(logdir), "in_shell": shlex.quote(logdir)}
        return _Drawing(render("tab_explanation.html", case=case, detail=detail, logdir=quoted))

    def _label(self, name: str) -> str:
        if name != "." or not self._context.logdir:
            return name
        folder = os.path.basename(os.path.abspath(self._context.logdir))
        return folder.encode(errors="backslashreplace").decode() or name


def _choice_in(request: Request) -> _Choice:
    def seconds(name: str) -> float:
        value = request.args.get(name, math.nan, type=float)
        if not 0 < value < math.inf:
            raise BadRequest(f"{name} must be a number of seconds above 0")
        return value

    pipeline, stretch = request.args.get("pipeline", ""), request.args.get("stretch")
    if stretch == "picked":
        return _Choice(pipeline, (seconds("start"), seconds("end")), None)
    return _Choice(pipeline, None, seconds("stretch") if stretch else None)


def _draw(follower: Follower, choice: _Choice) -> _Drawing:
    newest = max(history.end_time for history in follower.histories)
    stretch = (newest - choice.last_secs, newest) if choice.last_secs else choice.picked
    models = models_from_histories(follower.histories, *stretch or ())
    notes = follower.damage
    if stretch and not any(choice.pipeline in ("", model.name) for model in models):
        notes.insert(0, "This pipeline did not run in that stretch, so the whole run is shown.")
        models, stretch = models_from_histories(follower.histories), None
    known = any(model.name == choice.pipeline for model in models)
    report = next(reports_on(models, choice.pipeline if known else None))
    if not stretch and (stretch := _since_restart(report)):
        notes.insert(0, "The job restarted. For an earlier part, drag across it in a chart.")
    html = render("tab_report.html", picture=picture_of(report, stretch), notes=notes)
    return _Drawing(html, tuple(sorted(report.pipelines)), report.pipeline, newest)


def _since_restart(report: Report) -> Stretch | None:
    """With no stretch given, the diagnosis is of the latest start, and the timeline of them all."""
    model = judgements_of(report)[0].model
    earlier = model.timeline[-1].elements - model.elements if model.timeline else 0
    if earlier <= 0:
        return None
    restart = max(point.time for point in model.timeline if point.elements <= earlier)
    return restart, model.timeline[-1].time


def _status(newest: float | None) -> str:
    if newest is None:
        return ""
    age = time.time() - newest
    if age > 86400:
        return f"Last record on {time.strftime('%Y-%m-%d', time.localtime(newest))}"
    rounded = next((age // unit * unit for unit in (3600, 60) if age >= 2 * unit), max(1, age // 1))
    return f"Last record {units.duration(rounded)} ago"
