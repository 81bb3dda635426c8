"""Watches a PyTorch DataLoader."""

from __future__ import annotations

import functools
import inspect
import multiprocessing
import uuid
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset

from statsagg._core.notices import Notices
from statsagg._measure.meter import Meter
from statsagg._measure.naming import name_of
from statsagg._measure.scope import Scope
from statsagg._watch.epoch import Epoch
from statsagg._watch.fetcher import Plan, WorkerInit, current, time_fetchers
from statsagg._watch.handover import Receiver
from statsagg._watch.pipeline import Pipeline
from statsagg._watch.rebuilt import LentCollate, users_collate
from statsagg._watch.survey import Survey
from statsagg_writers import clean_text

_PARTS = {"dataset", "collate_fn", "num_workers"}
_UNSEEN_WORKERS = (
    "Its workers are threads, or had started before it was watched, so the stages in them are not "
    "timed. Call statsagg.watch() before the loader is first iterated."
)


class LoaderWatch:
    """What lasts from one epoch to the next. It holds no loader, so it keeps no worker alive."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.identity = pipeline, uuid.uuid4().hex
        # Persistent workers still send here if their loader is watched anew for each epoch.
        self.receiver = Receiver.at(f"{id(pipeline.aggregator)} {pipeline.name}")
        self._notices = Notices()
        self._lasting_notes: list[str] = []
        time_fetchers()

    def __reduce__(self) -> tuple[Any, ...]:
        return LoaderWatch, (self.pipeline,)

    def iterate(self, loader: Any, make_iterator: Callable[[], Any]) -> Any:
        engine, scope = engine_of(loader), self.pipeline.begin_epoch()
        workers = engine.num_workers
        survey = Survey(scope, workers, engine.dataset, engine.batch_sampler is not None)
        describe = functools.partial(self._describe, scope, _settings(engine), survey.notes)
        describe()
        self.receiver.begin_epoch(scope, bool(engine.pin_memory))

        def check_workers() -> None:
            if workers and not self.receiver.received:
                self._lasting_notes = [_UNSEEN_WORKERS]
                describe()

        # More lanes would be processes here, so the GIL does not come into it.
        meter = Meter(scope, shown=True, startup_elements=workers or 1, probe_gil=False)
        epoch = Epoch(meter, _Attached(engine, scope, self.receiver), check_workers)
        return epoch.start(make_iterator)

    def attached(self, loader: Any) -> _Attached:
        return _Attached(engine_of(loader), self.pipeline.begin_epoch(), self.receiver)

    def _describe(self, scope: Scope, settings: dict[str, Any], notes: list[str]) -> None:
        notes = list(dict.fromkeys(map(clean_text, [*notes, *self._lasting_notes])))
        scope.describe_pipeline("dataloader", {**settings, "notes": notes})
        for note in notes:
            self._notices.warn_once(note, f"in the loader {self.pipeline.name!r}: {note}")


class _Attached:
    """A context in which the workers and fetchers that a loader starts are timed.

    Outside it `worker_init_fn` is the user's: Lightning seeds workers only if that is None.
    """

    def __init__(self, engine: Any, scope: Scope, receiver: Receiver) -> None:
        self._attributes, self._receiver = vars(engine), receiver
        self._plan = Plan(engine.dataset, scope)
        self._has_workers = engine.num_workers > 0

    def __enter__(self) -> None:
        self._outer, current.plan = current.plan, self._plan
        if self._has_workers:
            users = self._users_init()
            init = WorkerInit(users, self._plan.scope, self._receiver.address)
            self._attributes["worker_init_fn"] = init
            self._receiver.__enter__()

    def __exit__(self, *exc_info: object) -> None:
        current.plan = self._outer
        if self._has_workers:
            self._attributes["worker_init_fn"] = self._users_init()
            self._receiver.__exit__()

    def _users_init(self) -> Any:
        init = self._attributes.get("worker_init_fn")
        return init.users if type(init) is WorkerInit else init


def engine_of(loader: Any) -> Any:
    """The loader that does the work: Accelerate's loaders pass it to another."""
    return vars(loader).get("base_dataloader", loader)


def is_loader(value: object) -> bool:
    """Some subclasses only wrap other loaders, and never set up as one."""
    return isinstance(value, DataLoader) and vars(engine_of(value)).keys() >= _PARTS


def identify(loader: Any) -> tuple[str, Hashable]:
    """The class of its dataset, and what tells it from another loader made by the same line."""
    engine = engine_of(loader)
    dataset, size = engine.dataset, None
    if not isinstance(dataset, IterableDataset):
        with suppress(Exception):
            size = len(dataset)
    while type(dataset) is Subset:
        dataset = dataset.dataset
    if type(dataset) is ConcatDataset and len({type(part) for part in dataset.datasets}) == 1:
        dataset = dataset.datasets[0]
    return name_of(type(dataset)), (size, type(engine.sampler).__name__)


def view_of(loader: Any, watch: LoaderWatch) -> Any:
    """A second object with the very same attributes, whose class adds the watching.

    Sharing them keeps a checkpoint or a setting the same through either object. A framework that
    rebuilds the loader from its class, as Lightning does, gets one that is watched too.
    """
    view: Any = object.__new__(_watching_class(loader, watch))
    object.__setattr__(view, "__dict__", vars(loader))
    object.__setattr__(view, "_statsagg_original", loader)
    return view


def _watching_class(loader: Any, watch: LoaderWatch) -> Any:
    base = type(loader)

    def iterate(self: Any) -> Any:
        start = functools.partial(base.__iter__, self)
        return start() if _is_iterating(self) else watch.iterate(self, start)

    def state_dict(self: Any, *args: Any, **keywords: Any) -> Any:
        with watch.attached(self):  # StatefulDataLoader starts its workers here if need be.
            return base.state_dict(self, *args, **keywords)

    def get_collate(self: Any) -> Any:
        collate = vars(self if "collate_fn" in vars(self) else engine_of(self))["collate_fn"]
        loader = watch.identity, watch.pipeline.name
        return collate if _is_iterating(self) else LentCollate(users_collate(collate), loader)

    def set_collate(self: Any, collate: Any) -> None:
        vars(self)["collate_fn"] = users_collate(collate)

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        plain: Any = object.__new__(base)
        vars(plain).update(vars(self))
        return view_of, (plain, watch)

    def finalize(self: Any) -> None:
        with suppress(AttributeError):
            if object.__getattribute__(self, "_statsagg_original") is not None:
                return  # The original does it for both.
        base.__del__(self)

    members = {
        "__slots__": ("_statsagg_original",),
        "__module__": base.__module__,
        "__iter__": iterate,
        "__reduce_ex__": reduce,
        "_statsagg_pipeline": watch.pipeline,
        "aggregator": watch.pipeline.aggregator,
    }
    if hasattr(base, "state_dict"):
        members["state_dict"] = state_dict
    if hasattr(base, "__del__"):
        members["__del__"] = finalize
    if not inspect.isdatadescriptor(inspect.getattr_static(base, "collate_fn", None)):
        members["collate_fn"] = property(get_collate, set_collate)
    return type(base)(base.__name__, (base,), members)  # type: ignore[misc]


def _is_iterating(loader: Any) -> bool:
    """Whether this thread is inside a watched loader of the same dataset."""
    plan = current.plan
    return plan is not None and plan.dataset is vars(engine_of(loader)).get("dataset")


def _settings(engine: Any) -> dict[str, Any]:
    batch_size = engine.batch_size or getattr(engine.batch_sampler, "batch_size", None)
    context = engine.multiprocessing_context or multiprocessing
    # Asking without `allow_none` would fix the default, and `set_start_method` would then fail.
    method = isinstance(context, multiprocessing.context.BaseContext) and context.get_start_method()
    default = multiprocessing.get_start_method(True) or multiprocessing.get_all_start_methods()[0]
    return {
        "num_workers": int(engine.num_workers),
        "batch_size": batch_size if isinstance(batch_size, int) else None,
        "prefetch_factor": engine.prefetch_factor and int(engine.prefetch_factor),
        "persistent_workers": bool(engine.persistent_workers),
        "iterable_dataset": isinstance(engine.dataset, IterableDataset),
        "pin_memory": bool(engine.pin_memory),
        "start_method": (method or default) if engine.num_workers else None,
    }
