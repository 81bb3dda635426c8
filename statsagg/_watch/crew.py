"""Times the user's functions on the threads and in the processes that a library runs them on.

An adapter fills in a `Layout`: the user's functions, and who runs each. A thread then counts as
the pipeline's as soon as it calls one of them. A worker process has its own copies of those
functions, so the adapter sends it a `WorkerPlan`, with which it finds and times them.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from statsagg._core import tags
from statsagg._probes import sampler
from statsagg._probes.fuse import Fuse
from statsagg._probes.meter import Meter
from statsagg._probes.naming import unique
from statsagg._probes.pipeline import Watched
from statsagg._probes.presence import Presence
from statsagg._probes.scope import Phase, Scope
from statsagg._schema.description import CONSUMER, Group, Pipeline, Stage, Starting
from statsagg._schema.samples import WAITING_MODULES
from statsagg._watch.epoch import Epoch
from statsagg._watch.survey import Survey

_crews: weakref.WeakValueDictionary[int, Crew] = weakref.WeakValueDictionary()
_of_this_worker: list[Crew] = []


@dataclass
class Layout:
    """A pipeline's stages, and the groups of threads or processes that run them."""

    described: Pipeline
    survey: Survey = field(default_factory=Survey)
    groups: list[Group] = field(default_factory=list)
    root: Stage | None = None
    """A stage that stands for the whole `next` call, if there is one. The others lie inside it."""
    sent_to_workers: dict[int, tuple[object, Group, list[str]]] = field(default_factory=dict)
    """What `send` was given, by the object's id, with the stage names that were taken by then."""

    def run_by(self, group: Group) -> Group:
        """Says who runs the stages that are added next. Returns it, under a name that was free.

        A group of size 0 runs nothing. It names a setting that the report may advise turning on.
        """
        group = group._replace(name=unique(group.name, {each.name for each in self.groups}))
        self.groups.append(group)
        self.survey.pool = group.name if group.setting and not group.processes else None
        if group.size:
            self.survey.group = group.name
        return group

    @contextmanager
    def branch(self) -> Iterator[None]:
        """A `run_by` inside this context ends with it."""
        outside = self.survey.group, self.survey.pool
        yield
        self.survey.group, self.survey.pool = outside

    def send(self, sent: object, workers: Group) -> None:
        """Says that the library hands this object to those workers. See `WorkerPlan.for_worker_of`.

        Call it before adding the workers' stages, so that they give them the same names.
        """
        self.sent_to_workers[id(sent)] = sent, workers, [each.name for each in self.survey.stages]

    def is_in_workers(self, stage: Stage) -> bool:
        return any(g.name == stage.group and (g.processes or g.within) for g in self.groups)


class Crew(Presence):
    """The threads of this process that work on one pass of a pipeline."""

    def __init__(self, scope: Scope, layout: Layout) -> None:
        super().__init__(scope, CONSUMER if layout.root else None)
        self.layout, self.takes_helpers = layout, True
        timers, self._hooks = layout.survey.timers(scope)
        self._root = layout.root and timers[layout.root.name]
        self.routes = self._hooks.routes
        self._hooks.__enter__()  # For the whole pass, as threads work during the loop's steps too.
        _crews.update(dict.fromkeys(layout.sent_to_workers, self))

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        if self._root is not None and function is next:
            return super().run(self._root.call, next, args)
        return super().run(function, *args)

    def is_idle(self, functions: Iterable[str]) -> bool:
        return any(name.startswith(WAITING_MODULES) for name in functions)

    def close(self) -> None:
        super().close()
        self._hooks.disarm()


def begin(holder: object, layout: Layout, watched: Watched) -> Epoch:
    """Starts a pass. `holder` is the library's object that the user iterates."""
    survey = layout.survey
    scope = watched.begin_epoch(layout.described, survey.look_at(holder))
    scope = replace(scope, bare_functions=True)
    scope.describe(*layout.groups)
    survey.give_notes(scope)
    # A library may send a function to its workers by value, which should be the function's own.
    survey.uses = [use for use in survey.uses if not layout.is_in_workers(use[2])]
    workers = sum(group.size for group in layout.groups if group.processes)
    meter = Meter(scope, shown=True, startup_elements=max(1, workers))
    return Epoch(meter, Crew(scope, layout), scope)


class WorkerPlan:
    """What a worker process needs to record for its parent's pipeline."""

    def __init__(self, scope: Scope, group: Group, taken: list[str]) -> None:
        self._scope, self._group, self._taken = scope, group, taken
        self._joined: tuple[int, Crew | None] = 0, None
        self._made_at = scope.clock.now()

    @staticmethod
    def for_worker_of(sent: object) -> WorkerPlan | None:
        """The plan for a worker that is handed this object, if it is a watched pipeline's."""
        crew = _crews.get(id(sent))
        if crew is None or not crew.is_open:
            return None
        return WorkerPlan(crew.scope, *crew.layout.sent_to_workers[id(sent)][1:])

    def join(self, lay_out: Callable[[Layout], None]) -> Crew | None:
        """Call it in the worker. `lay_out` adds the worker's own copies of the functions."""
        if self._joined[0] != os.getpid():
            self._joined = os.getpid(), Fuse(self._scope, "the workers").run(self._join, lay_out)
        return self._joined[1]

    def _join(self, lay_out: Callable[[Layout], None]) -> Crew:
        layout = Layout(Pipeline(), Survey(self._taken))
        layout.run_by(self._group)
        lay_out(layout)
        scope = replace(self._scope, phase=Phase(starting=False), described=set())
        starting = scope.tally(self._group.name, tags.STARTING_SECS, Starting.WORKERS.value)
        starting.add(scope.clock.now() - self._made_at)
        crew = Crew(scope, layout)
        crew.take_every_thread()
        crew.sparseness = max(1.0, self._group.size / 2)
        _of_this_worker.append(crew)
        sampler.sample(crew)
        return crew
