"""Times the making of batches, in a worker or on the consumer's thread.

Every PyTorch-style loader makes one fetcher for each process and epoch, through
`_DatasetKind.create_fetcher`. One that is given a plan in the place of `collate_fn` is timed.
"""

from __future__ import annotations

import functools
import operator
import os
from dataclasses import replace
from typing import Any

from torch.utils.data import _DatasetKind, get_worker_info

from statsagg._core import tags
from statsagg._core.series import Kind
from statsagg._probes.fuse import Fuse
from statsagg._probes.hooks import Hooks
from statsagg._probes.presence import Presence
from statsagg._probes.scope import Phase, Scope
from statsagg._probes.timer import Timer, Utilization
from statsagg._schema.description import CONSUMER
from statsagg._watch.adapters.torch_loader.handover import WORKERS, Sender
from statsagg._watch.adapters.torch_loader.survey import Survey
from statsagg._watch.proxy import Proxy


class Fetching(Presence):
    """The making of a loader's batches."""


class Plan:
    """`address` is where workers send their batches, if there are workers."""

    def __init__(
        self, collate: Any, scope: Scope, address: str | None, survey: Survey | None
    ) -> None:
        _time_fetchers()
        self.collate, self.scope, self.address, self.survey = collate, scope, address, survey
        self.pid = os.getpid() if survey else None
        self.worker: _Worker | None = None

    def __call__(self, items: Any) -> Any:
        return self.collate(items)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.collate, self.scope, self.address, None)


@functools.cache
def _time_fetchers() -> None:
    create: Any = _DatasetKind.create_fetcher

    def create_fetcher(kind: int, dataset: Any, batched: bool, collate: Any, *rest: Any) -> Any:
        plan = collate if type(collate) is Plan else None
        make = functools.partial(create, kind, dataset, batched, plan.collate if plan else collate)
        # Some loaders run workers as threads, and those would hand a parcel to the user.
        if plan is None or (plan.address and plan.pid == os.getpid()):
            return make(*rest)
        batches = Fuse(plan.scope, "the stages").run(_Batches, plan, dataset, batched)
        return _TimedFetcher(batches.within(make, *rest), batches) if batches else make(*rest)

    _DatasetKind.create_fetcher = staticmethod(create_fetcher)  # type: ignore[method-assign]


class _TimedFetcher(Proxy):
    __slots__ = ("fetch",)

    def __init__(self, fetcher: Any, batches: _Batches) -> None:
        super().__init__(fetcher)
        fetcher.collate_fn = batches.timed_collate
        self.fetch = functools.partial(batches.fetch, fetcher)


class _Batches:
    """One epoch of one fetcher. Its first batch is start-up."""

    def __init__(self, plan: Plan, dataset: Any, batched: bool) -> None:
        scope = self._scope = replace(plan.scope, phase=Phase(), described=set())
        # A worker looks for itself, as `worker_init_fn` may have changed its copy.
        own_look = plan.address or plan.survey is None
        survey = Survey(dataset, batched, plan.collate) if own_look else plan.survey
        assert survey is not None
        group = WORKERS if plan.address else CONSUMER
        timers = {stage.name: Timer(scope, stage._replace(group=group)) for stage in survey.stages}
        self._hooks = Hooks([(use, bound, timers[stage.name]) for use, bound, stage in survey.uses])
        self._presence = Fetching(scope, group)
        self._presence.routes = self._hooks.routes
        self._root = survey.root and (survey.root[0], timers[survey.root[1].name])
        collate, timer = plan.collate, timers[survey.collate.name]
        self.timed_collate = lambda items: timer.call(collate, (items,))
        if plan.address and (info := get_worker_info()) is not None:
            plan.worker = plan.worker or _Worker(scope, plan.address, info.id)
            plan.worker.begin_epoch()
        self._worker = plan.worker

    def within(self, function: Any, *args: Any) -> Any:
        with self._hooks:
            return self._presence.run(function, *args)

    def fetch(self, fetcher: Any, indices: Any) -> Any:
        phase, fetch = self._scope.phase, functools.partial(self._fetch, fetcher, indices)
        try:
            return self._worker.produce(fetch, phase.starting) if self._worker else fetch()
        finally:
            phase.starting = False

    def _fetch(self, fetcher: Any, indices: Any) -> Any:
        if self._root is None:
            return self.within(fetcher.fetch, indices)
        # Between batches the fetcher has its own source back: StatefulDataLoader looks at it.
        name = "dataset_iter" if self._root[0] == "__iter__" else "dataset"
        source = getattr(fetcher, name)
        try:
            setattr(fetcher, name, _TimedSource(source, *self._root))
            return self.within(fetcher.fetch, indices)
        finally:
            setattr(fetcher, name, source)


class _TimedSource:
    """Only PyTorch's fetcher ever sees this."""

    def __init__(self, source: Any, method: str, timer: Timer) -> None:
        self._source, self._method, self._timer = source, method, timer

    def __next__(self) -> Any:
        return self._timer.call(next, (self._source,))

    def __getitem__(self, index: Any) -> Any:
        return self._timer.call(operator.getitem, (self._source, index))

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._source, name)
        if name == self._method and value:
            return lambda *args: self._timer.call(value, args)
        return value


class _Worker:
    """What one worker process makes, and how long it is busy fetching or sending."""

    def __init__(self, scope: Scope, address: str, number: int) -> None:
        self._now, self._fuse = scope.clock.now, Fuse(scope, "the workers")
        self._fetching = 0.0, 0.0  # Time in finished fetches, and when the present one began.
        self._sender = Sender(scope, address, number, self._fetch_secs)
        self._share = scope.recorder(Kind.SCALAR, f"worker_{number}", tags.BUSY_SHARE)
        self._produced, self._busy = (
            [scope.tally(WORKERS, measure, str(number), startup) for startup in (False, True)]
            for measure in (tags.PRODUCED, tags.BUSY_SECS)
        )

    def begin_epoch(self) -> None:
        self._utilization, self._busy_before = Utilization(self._share), self._busy_secs()

    def produce(self, fetch: Any, starting: bool) -> object:
        self._fetching, made = (self._fetching[0], self._now()), False
        try:
            batch, made = fetch(), True
        finally:
            self._fuse.run(self._record, made, starting)
        return self._sender.parcel(batch, starting)

    def _record(self, made: bool, starting: bool) -> None:
        before, began = self._fetching
        elapsed = self._now() - began
        self._fetching = before + elapsed, 0.0
        self._busy[starting].add(elapsed)
        self._produced[starting].add(made)
        self._utilization.update(self._busy_secs() - self._busy_before)

    def _fetch_secs(self) -> float:
        finished, began = self._fetching
        return finished + (self._now() - began if began else 0.0)

    def _busy_secs(self) -> float:
        return self._fetch_secs() + self._sender.busy_secs
