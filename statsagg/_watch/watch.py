"""`watch`: checks its arguments and picks an adapter."""

from __future__ import annotations

import importlib
import os
import reprlib
import sys
from collections.abc import Iterable
from typing import Any, Protocol

from statsagg._core.aggregator import StatsAggregator
from statsagg._core.pull import PullAggregator, same_destination
from statsagg._dataset.dataset import Dataset, is_watched, watching
from statsagg._probes import machine
from statsagg._probes.attributes import class_attribute
from statsagg._probes.pipeline import Origin, Purpose, Watched, unnamed
from statsagg._push.aggregator import PushAggregator, is_view, view_of
from statsagg._watch import logdirs
from statsagg._watch.adapters import function, iterable
from statsagg._watch.stage import check_aggregator
from statsagg._watch.survey import is_callable
from statsagg_writers import warn
from statsagg_writers.arguments import as_text

_ADAPTERS = {
    "torch.utils.data": "statsagg._watch.adapters.torch_loader.loader",
    "tensorflow.python.data": "statsagg._watch.adapters.tf_data.dataset",
}
"""Each under its library's module. One is tried only if the job has imported that module."""


class Adapter(Protocol):
    """A module. All but the one for plain iterables also have `accepts(loader) -> bool`."""

    def identify(self, loader: Any) -> tuple[str, Purpose]:
        """A default name, and what tells training from validation if one line makes both."""

    def watch(self, loader: Any, watched: Watched) -> Any:
        """A stand-in for the loader. Its class has `aggregator` and `_statsagg_watched`."""


def watch(
    loader: Iterable[Any] | Any,
    logdir: str | os.PathLike[str] | None = None,
    *,
    aggregator: StatsAggregator | None = None,
    name: str | None = None,
) -> Any:
    """The same loader, recording statistics as it is iterated. `.aggregator` holds them.

    It measures how long the loop waits for each element, how long the loop's own step takes, and
    the element's bytes. For a PyTorch `DataLoader`, a `Dataset`, Grain, torchdata, WebDataset and
    Hugging Face streams, it also times every stage. A function can take the place of a loader: each
    call is then one element.

    With `logdir`, the statistics are written there for TensorBoard, as a run of their own. With
    `aggregator`, they go to that. With neither, they stay in memory, in a new `PullAggregator`.
    `name` names the pipeline in reports, and is put before its tags.
    """
    _check(loader, logdir, aggregator)
    name = None if name is None else as_text(name, "name")
    if _is_watched(loader):
        if not _records_to(loader, logdir, aggregator) and not machine.watching_is_off():
            message = "this loader is watched already, and goes on recording to its `.aggregator`"
            warn(f"statsagg: {message}", stacklevel=2)
        return loader
    if logdir is not None and machine.watching_is_off():
        aggregator = PushAggregator()
    elif logdir is not None:
        shared = logdirs.aggregator_for(logdir)
        aggregator = shared if name else view_of(shared)
    elif is_view(aggregator):
        aggregator = view_of(aggregator)
    if type(loader) is Dataset:
        return watching(loader, aggregator or loader.aggregator or PullAggregator(), name)
    aggregator, adapter = PullAggregator() if aggregator is None else aggregator, _adapter(loader)
    if name:
        return adapter.watch(loader, Watched(aggregator, name, name, Origin.here()))
    default, purpose = adapter.identify(loader)
    return adapter.watch(loader, unnamed(aggregator, default, Origin.here(), purpose).claim())


def _check(loader: object, logdir: object, aggregator: object) -> None:
    if not isinstance(loader, Iterable) and not _is_function(loader):
        if not hasattr(type(loader), "__getitem__"):
            raise TypeError(
                f"loader must be iterable, got {reprlib.repr(loader)}; a function that gives a "
                "batch with each call will do too"
            )
        if isinstance(loader, getattr(sys.modules.get("torch.utils.data"), "Dataset", ())):
            message = "a DataLoader only indexes this dataset, which records nothing"
            warn(f"statsagg: {message}; watch the loader", stacklevel=3)
    if logdir is not None and not isinstance(logdir, str | os.PathLike):
        raise TypeError(
            f"logdir must be a path, got {reprlib.repr(logdir)}; pass an aggregator as aggregator="
        )
    check_aggregator(aggregator)
    if logdir is not None and aggregator is not None:
        raise ValueError("give logdir or aggregator, not both")


def _adapter(loader: object) -> Adapter:
    for library, module in _ADAPTERS.items():
        adapter: Any = library in sys.modules and importlib.import_module(module)
        if adapter and adapter.accepts(loader):
            return adapter  # type: ignore[no-any-return]
    return function if _is_function(loader) else iterable


def _is_function(loader: object) -> bool:
    is_iterable = isinstance(loader, Iterable) or hasattr(type(loader), "__getitem__")
    return is_callable(loader) and not is_iterable


def _is_watched(loader: object) -> bool:
    if type(loader) is Dataset:
        return is_watched(loader)
    return class_attribute(type(loader), "_statsagg_watched") is not None


def _records_to(
    loader: Any, logdir: str | os.PathLike[str] | None, aggregator: StatsAggregator | None
) -> bool:
    if logdir is not None:
        return logdirs.writes_to(loader.aggregator, logdir)
    return aggregator is None or same_destination(aggregator, loader.aggregator)
