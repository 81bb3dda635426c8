"""Watches any iterable from the outside."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from statsagg._core.aggregator import StatsAggregator
from statsagg._measure.meter import Meter
from statsagg._watch.epoch import Epoch
from statsagg._watch.pipeline import Pipeline
from statsagg._watch.proxy import Proxy, fitted
from statsagg._watch.stage import DefaultAggregator


class _WatchedIterable(Proxy):
    __slots__ = ("_statsagg_pass", "_statsagg_pipeline")

    def __init__(self, iterable: Any, pipeline: Pipeline) -> None:
        super().__init__(iterable)
        self._statsagg_pipeline = pipeline
        self._statsagg_pass: Any = None

    @property
    def aggregator(self) -> StatsAggregator:
        return self._statsagg_pipeline.aggregator

    def __iter__(self) -> Any:
        return _start(self.__wrapped__, self._statsagg_pipeline)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return watch_iterable, (self.__wrapped__, self._statsagg_pipeline)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return watch_iterable(copy.deepcopy(self.__wrapped__, memo), self._statsagg_pipeline)


class _WatchedIterator(_WatchedIterable):
    """An object that is its own iterator. Some start again at `iter`, and some go on."""

    __slots__ = ()

    def __iter__(self) -> Any:
        iterator = iter(self.__wrapped__)
        if iterator is not self.__wrapped__:
            return _start(iterator, self._statsagg_pipeline)
        return self

    def __next__(self) -> Any:
        if self._statsagg_pass is None:
            self._statsagg_pass = _epoch(self._statsagg_pipeline)
        try:
            return self._statsagg_pass.advance(next, self.__wrapped__)
        except StopIteration:
            self._statsagg_pass = None
            raise


def watch_iterable(iterable: Any, pipeline: Pipeline) -> Any:
    kind = _WatchedIterator if isinstance(iterable, Iterator) else _WatchedIterable
    return fitted(kind, iterable)(iterable, pipeline)


def _start(iterable: Any, pipeline: Pipeline) -> Any:
    return _epoch(pipeline).start(lambda: iter(iterable))


def _epoch(pipeline: Pipeline) -> Epoch:
    scope = pipeline.begin_epoch()
    scope.describe_pipeline("iterable", {})
    return Epoch(Meter(scope, shown=True), DefaultAggregator(pipeline.aggregator))
