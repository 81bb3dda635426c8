"""One pass over a watched iterable, as its consumer sees it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from statsagg._measure.meter import Meter
from statsagg._watch.proxy import Proxy, fitted


class Epoch:
    """Meters each call, inside `context`. `on_first` is called once there is a first element."""

    def __init__(
        self,
        meter: Meter,
        context: AbstractContextManager[Any],
        on_first: Callable[[], None] | None = None,
    ) -> None:
        self._meter: Meter | None = meter
        self._finish = weakref.finalize(self, meter.finish)
        self._context, self._on_first = context, on_first

    def start(self, make_iterator: Callable[[], Any]) -> Any:
        """The time that this takes, such as for starting workers, counts as start-up."""
        assert self._meter is not None
        self._meter.arrive()
        try:
            with self._context:
                iterator = make_iterator()
        finally:
            self._meter.pause()
        return fitted(_MeteredIterator, iterator)(iterator, self)

    def advance(self, step: Callable[..., Any], *args: Any) -> Any:
        meter = self._meter
        if meter is None:
            return step(*args)
        meter.arrive()
        try:
            with self._context:
                element = step(*args)
        except BaseException as error:
            meter.pause()
            if isinstance(error, StopIteration):
                self._meter = None
                self._finish()
            raise
        if self._on_first is not None:
            on_first, self._on_first = self._on_first, None
            on_first()
        meter.deliver(element)
        return element


class _MeteredIterator(Proxy):
    __slots__ = ("_statsagg_epoch",)

    def __init__(self, iterator: Any, epoch: Epoch) -> None:
        super().__init__(iterator)
        self._statsagg_epoch = epoch

    def __iter__(self) -> _MeteredIterator:
        return self

    def __next__(self) -> Any:
        return self._statsagg_epoch.advance(next, self.__wrapped__)

    def __del__(self) -> None:
        # Stopping the workers comes first, so that it is not charged to an enclosing loop.
        self.__wrapped__ = None
