"""One pass over a dataset."""

from __future__ import annotations

import threading
import weakref
from dataclasses import replace
from inspect import GEN_RUNNING, getgeneratorstate
from typing import Any

from statsagg._dataset.failure import END, Elements, Failure
from statsagg._dataset.graph import Node, Place, Site, attach, upstream_first
from statsagg._dataset.options import StatsOptions
from statsagg._dataset.stop import Stop, Stopped
from statsagg._measure.meter import Meter
from statsagg._measure.scope import Scope, pipeline_name


class DatasetIterator:
    """Thread-safe. It can go on after an element has failed.

    Its threads end when it is exhausted, closed or dropped.
    """

    def __init__(self, root: Node, options: StatsOptions, watched: bool) -> None:
        scope = _root_scope(root, options)
        place = Place(scope, bool(options.latency_all_edges))
        self._stop = Stop()
        self._elements = Site(root, place, place.names.assign(root, "")).open(self._stop)
        self._meter = Meter(scope, shown=watched) if scope else None
        self._lock = threading.RLock()
        self._interrupted = False
        # A finalizer's arguments are never garbage, and the stages may refer to this iterator.
        self._ending = self._stop, self._lock, weakref.ref(self._elements), self._meter
        self._finalizer = weakref.finalize(self, _close, *self._ending)

    def __iter__(self) -> DatasetIterator:
        return self

    def __next__(self) -> Any:
        with self._lock:
            meter = self._meter
            if meter is not None:
                meter.arrive()
            try:
                element = END if self._stop.requested else next(self._elements, END)
            except Stopped:  # Closed by another thread.
                element = END
            except BaseException:
                self._interrupted = True
                self.close()
                raise
            if element is not END and type(element) is not Failure:
                if meter is not None:
                    meter.deliver(element)
                return element
            if meter is not None:
                meter.pause()
            if element is not END:
                raise element.take()
            self.close()
            if self._interrupted:  # Ending quietly would pass for the end of the data.
                raise RuntimeError("this iterator was interrupted; start a new one with iter()")
            raise StopIteration

    def close(self) -> None:
        """End the pass and its threads. Closing again is harmless."""
        self._meter = None
        self._finalizer.detach()
        _close(*self._ending)

    def __enter__(self) -> DatasetIterator:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _close(
    stop: Stop, lock: threading.RLock, elements: weakref.ref[Elements], meter: Meter | None
) -> None:
    stop.request()
    if lock.acquire(blocking=False):  # Or another thread is in the stages, and the stop unwinds it.
        try:
            if (stages := elements()) is not None and getgeneratorstate(stages) != GEN_RUNNING:
                stages.close()
        finally:
            lock.release()
    if meter is not None:
        meter.finish()


def _root_scope(root: Node, options: StatsOptions) -> Scope | None:
    """The consumer belongs to the options' aggregator, or else to the last one attached."""
    nodes = list(upstream_first(root))
    candidates = [options, *(node.attachment for node in reversed(nodes))]
    chosen = next((each for each in candidates if each and each.aggregator is not None), None)
    if chosen is None:
        return None
    scope = attach(chosen, None)
    shape = None if scope.prefix else tuple((n.name, n.location, n.threads) for n in nodes)
    name = pipeline_name(scope.aggregator, scope.prefix or "Dataset", shape)
    scope = replace(scope, pipeline=name, shown=chosen is options)
    scope.describe_pipeline("dataset", {})
    return scope
