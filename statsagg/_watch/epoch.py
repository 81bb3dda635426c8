"""One pass over a watched object, as its consumer sees it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from statsagg._probes import sampler, vitals
from statsagg._probes.meter import Meter
from statsagg._probes.presence import Presence
from statsagg._probes.scope import Scope
from statsagg._probes.stubs import uncompiled
from statsagg._watch.proxy import Proxy, fitted


class Epoch:
    """Meters each call, and runs it as the pipeline's work."""

    def __init__(self, meter: Meter, presence: Presence, scope: Scope) -> None:
        self._meter, self._presence = meter, presence
        sampler.sample(presence, vitals.of_the_main_process(scope), scope)
        self._finish = weakref.finalize(self, meter.fuse.run, meter.finish)

    def start(self, make_iterator: Callable[[], Any]) -> Any:
        """The time that this takes, such as for starting workers, counts as start-up."""
        meter = self._meter
        meter.fuse.run(meter.arrive)
        try:
            iterator = self._presence.run(make_iterator)
        finally:
            meter.fuse.run(meter.pause)
        return fitted(_MeteredIterator, iterator)(iterator, self)

    def advance(self, iterator: Any) -> Any:
        try:
            return self.call(next, iterator)
        except StopIteration:
            self._meter.fuse.run(self._meter.run_dry)
            self._finish()
            self._presence.close()
            raise

    def call(self, make_element: Callable[..., Any], *args: Any) -> Any:
        meter = self._meter
        meter.fuse.run(meter.arrive)
        try:
            element = self._presence.run(make_element, *args)
        except BaseException:
            meter.fuse.run(meter.pause)
            raise
        meter.fuse.run(meter.deliver, element)
        return element


class _MeteredIterator(Proxy):
    __slots__ = ("_statsagg_epoch",)

    def __init__(self, iterator: Any, epoch: Epoch) -> None:
        super().__init__(iterator)
        self._statsagg_epoch: Epoch | None = epoch

    def __iter__(self) -> _MeteredIterator:
        return self

    @uncompiled
    def __next__(self) -> Any:
        if (epoch := self._statsagg_epoch) is None:
            return next(self.__wrapped__)
        try:
            return epoch.advance(self.__wrapped__)
        except StopIteration:
            self._statsagg_epoch = None
            raise

    def __del__(self) -> None:
        # Stopping the workers comes first, so that it is not charged to an enclosing loop.
        self.__wrapped__ = None
