"""Times the making of batches, in a worker or on the consumer's thread.

Every PyTorch-style loader makes one fetcher for each process and epoch, through
`_DatasetKind.create_fetcher`. That is the one place where we step in.
"""

from __future__ import annotations

import functools
import sys
import threading
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from torch.utils.data import _DatasetKind, get_worker_info

from statsagg._core import tags
from statsagg._core.series import Kind
from statsagg._measure.scope import Phase, Scope
from statsagg._measure.timer import Timer, Utilization
from statsagg._watch.handover import Sender
from statsagg._watch.proxy import Proxy
from statsagg._watch.rebuilt import users_collate
from statsagg._watch.survey import Survey


@dataclass
class Plan:
    """Asks that the fetchers which this thread makes for a dataset be timed."""

    dataset: Any
    scope: Scope
    worker: _Worker | None = None


class _Current(threading.local):
    plan: Plan | None = None


current = _Current()


@dataclass
class WorkerInit:
    """Stands in for `worker_init_fn` while workers start."""

    users: Any
    scope: Scope
    address: str

    def __call__(self, worker_id: int) -> None:
        info = get_worker_info()
        # Some loaders run workers as threads, and those would hand a parcel to the user.
        if info is not None and threading.current_thread() is threading.main_thread():
            time_fetchers()
            worker = _Worker(self.scope, self.address, worker_id, info.num_workers)
            current.plan = Plan(info.dataset, self.scope, worker)
        if self.users is not None:
            self.users(worker_id)


@functools.cache
def time_fetchers() -> None:
    """From now on, follow `current.plan`. Without one, PyTorch's fetcher is returned as it is."""
    create: Any = _DatasetKind.create_fetcher

    def create_fetcher(kind: int, dataset: Any, batched: bool, *rest: Any, **named: Any) -> Any:
        plan = current.plan
        make = functools.partial(create, kind, dataset, batched, *rest, **named)
        if plan is None or plan.dataset is not dataset:
            return make()
        if plan.worker and sys._getframe(1).f_code.co_name != "_worker_loop":
            return make()  # A loader inside the worker, whose batches are not on their way out.
        scope = replace(plan.scope, phase=Phase(), stages={})
        survey = Survey(scope, plan.worker.count if plan.worker else 0, dataset, batched)
        with survey.patches:  # `__iter__` runs now, and may take hold of the transforms.
            fetcher = make()
        return _TimedFetcher(fetcher, _Batches(survey, scope.phase, fetcher, plan.worker))

    _DatasetKind.create_fetcher = staticmethod(create_fetcher)  # type: ignore[method-assign,assignment]


class _TimedFetcher(Proxy):
    __slots__ = ("fetch",)

    def __init__(self, fetcher: Any, batches: _Batches) -> None:
        super().__init__(fetcher)
        self.fetch = batches.fetch


class _Batches:
    """One epoch of one fetcher. Its first batch is start-up."""

    def __init__(self, survey: Survey, phase: Phase, fetcher: Any, worker: _Worker | None) -> None:
        self._survey, self._phase, self._fetcher, self._worker = survey, phase, fetcher, worker
        collate = users_collate(fetcher.collate_fn)
        timer = survey.collate_timer(collate)
        fetcher.collate_fn = lambda items: timer.call(collate, (items,))
        if worker is not None:
            worker.begin_epoch()

    def fetch(self, indices: Any) -> Any:
        try:
            if self._worker is None:
                return self._fetch(indices)
            return self._worker.produce(self._fetch, indices, self._phase.starting)
        finally:
            self._phase.starting = False

    def _fetch(self, indices: Any) -> Any:
        fetcher, survey = self._fetcher, self._survey
        # Between batches the fetcher has its own source back: StatefulDataLoader looks at it.
        name = "dataset_iter" if survey.iteration else "dataset"
        source = getattr(fetcher, name)
        with survey.patches:
            timed = _TimedItems(source, survey.iteration) if survey.iteration else survey.root[0]
            try:
                setattr(fetcher, name, timed)
                return fetcher.fetch(indices)
            finally:
                setattr(fetcher, name, source)


class _TimedItems:
    def __init__(self, items: Any, timer: Timer) -> None:
        self._arguments, self._timer = (items,), timer

    def __next__(self) -> Any:
        return self._timer.call(next, self._arguments)


class _Worker:
    """What one worker process makes, and how long it is busy fetching or sending."""

    def __init__(self, scope: Scope, address: str, number: int, count: int) -> None:
        self.count = count
        self._clock = 0.0, 0.0  # Time in finished fetches, and when the present one began.
        self._sender = Sender(scope, address, number, count, self._fetch_secs)
        self._share = scope.recorder(Kind.SCALAR, f"worker_{number}", tags.BUSY_SHARE)
        self._produced, self._busy = (
            [scope.tally(tags.WORKERS, measure, str(number), startup) for startup in (False, True)]
            for measure in (tags.PRODUCED, tags.BUSY_SECS)
        )

    def begin_epoch(self) -> None:
        self._utilization, self._busy_before = Utilization(self._share), self._busy_secs()

    def produce(self, fetch: Any, indices: Any, starting: bool) -> object:
        before, began = self._clock = self._clock[0], perf_counter()
        try:
            batch = fetch(indices)
        finally:
            elapsed = perf_counter() - began
            self._clock = before + elapsed, 0.0
            self._busy[starting].add(elapsed)
            self._utilization.update(self._busy_secs() - self._busy_before)
        self._produced[starting].add(1)
        return self._sender.parcel(batch, starting)

    def _fetch_secs(self) -> float:
        finished, began = self._clock
        return finished + (perf_counter() - began if began else 0.0)

    def _busy_secs(self) -> float:
        return self._fetch_secs() + self._sender.busy_secs
