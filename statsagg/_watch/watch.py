"""`watch`: checks its arguments and picks the way to watch."""

from __future__ import annotations

import inspect
import os
import reprlib
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

from statsagg._core.aggregator import StatsAggregator
from statsagg._core.pull import PullAggregator
from statsagg._dataset.dataset import Dataset
from statsagg._watch import pipeline
from statsagg._watch.iterable import watch_iterable
from statsagg._watch.stage import check_aggregator, name_and_location
from statsagg_writers.arguments import as_text


def watch(
    loader: Iterable[Any] | Any,
    logdir: str | os.PathLike[str] | None = None,
    *,
    aggregator: StatsAggregator | None = None,
    name: str | None = None,
) -> Any:
    """The same loader, recording statistics as it is iterated. `.aggregator` holds them.

    A PyTorch DataLoader or a `Dataset` shows every stage. Any other iterable shows the consumer's
    wait, its own time and bytes. Statistics go to a run of their own under `logdir`, or to
    `aggregator`, or else to a new `PullAggregator`.
    `name` is the pipeline's, and its tags' prefix.
    """
    iterable = isinstance(loader, Iterable)
    if not iterable and not hasattr(type(loader), "__getitem__"):
        raise TypeError(f"loader must be iterable, got {reprlib.repr(loader)}")
    if logdir is not None and not isinstance(logdir, str | os.PathLike):
        raise TypeError(
            f"logdir must be a path, got {reprlib.repr(logdir)}; pass an aggregator as aggregator="
        )
    check_aggregator(aggregator)
    if logdir is not None and aggregator is not None:
        raise ValueError("give logdir or aggregator, not both")
    name = None if name is None else as_text(name, "name")
    if _is_watched(loader):
        if not _records_to(loader, logdir, aggregator):
            _warn("this loader is watched already, and goes on recording to its `.aggregator`")
        return loader
    if logdir is not None:
        aggregator = pipeline.aggregator_for(logdir)
    if type(loader) is Dataset:
        return _watch_dataset(loader, aggregator or loader.aggregator or PullAggregator(), name)
    aggregator = PullAggregator() if aggregator is None else aggregator

    if "torch.utils.data" in sys.modules:  # Otherwise it cannot be PyTorch's.
        from statsagg._watch.loader import LoaderWatch, identify, is_loader, view_of

        if is_loader(loader):
            return view_of(loader, LoaderWatch(_pipeline(loader, aggregator, name, identify)))
        if isinstance(loader, sys.modules["torch.utils.data"].Dataset) and not iterable:
            _warn("a DataLoader only indexes this dataset, which records nothing; watch the loader")
    return watch_iterable(loader, _pipeline(loader, aggregator, name, _identify_iterable))


def _pipeline(
    loader: Any,
    aggregator: StatsAggregator,
    name: str | None,
    identify: Callable[[Any], tuple[str, Hashable]],
) -> pipeline.Pipeline:
    if name:
        return pipeline.Pipeline(aggregator, name, prefix=name)
    default, shape = identify(loader)
    return pipeline.unnamed(aggregator, default, pipeline.Origin.here(), shape)


def _identify_iterable(iterable: object) -> tuple[str, None]:
    name, _ = name_and_location(iterable)  # A generator has its function's name.
    return name, None


def _watch_dataset(dataset: Dataset, aggregator: StatsAggregator, name: str | None) -> Dataset:
    options = dataset._options
    options = replace(
        options, aggregator=aggregator, prefix=name or options.prefix, latency_all_edges=True
    )
    return Dataset(dataset._node, options, watched=True)


def _is_watched(loader: object) -> bool:
    if type(loader) is Dataset:
        return loader._watched
    return inspect.getattr_static(type(loader), "_statsagg_pipeline", None) is not None


def _records_to(
    loader: Any, logdir: str | os.PathLike[str] | None, aggregator: StatsAggregator | None
) -> bool:
    if logdir is not None:
        return pipeline.writes_to(loader.aggregator, logdir)
    return aggregator is None or aggregator is loader.aggregator


def _warn(message: str) -> None:
    warnings.warn(f"statsagg: {message}", RuntimeWarning, stacklevel=3)
