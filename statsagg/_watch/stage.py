"""`stage`: times any function, in any thread or process."""

from __future__ import annotations

import copy
import importlib
import inspect
import operator
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from types import FunctionType
from typing import Any, TypeVar, overload

from statsagg._core import arguments
from statsagg._core.aggregator import StatsAggregator
from statsagg._core.descriptions import StageInfo
from statsagg._measure.naming import location_of, name_of
from statsagg._measure.scope import Phase, Scope
from statsagg._measure.timer import Timer, running
from statsagg._watch import reimport
from statsagg._watch.patches import active
from statsagg._watch.proxy import CACHED_FUNCTION, FunctionProxy, Proxy, itself
from statsagg_writers.arguments import as_text

_F = TypeVar("_F", bound=Callable[..., Any])


@overload
def stage(
    function: _F, /, *, aggregator: StatsAggregator | None = None, name: str | None = None
) -> _F: ...
@overload
def stage(
    *, aggregator: StatsAggregator | None = None, name: str | None = None
) -> Callable[[_F], _F]: ...
def stage(
    function: Any = ..., /, *, aggregator: StatsAggregator | None = None, name: str | None = None
) -> Any:
    """The same function, with the time of each call in `<name>::execution_time`. Also a decorator.

    Called inside a watched pipeline it is a stage of that pipeline, and needs no aggregator.
    For a generator function, a call is the making of one element.
    """
    check_aggregator(aggregator)
    name = None if name is None else as_text(name, "name")

    def decorate(function: Any) -> Any:
        arguments.function(function, "function")
        if isinstance(function, staticmethod):
            return staticmethod(decorate(function.__func__))
        own_name, location = name_and_location(function)
        info, destination = StageInfo(name or own_name, "function", location), aggregator
        if is_stage(function):
            destination = function._statsagg_timing.aggregator if aggregator is None else aggregator
            function = function.__wrapped__
        return _staged(function, destination, info, reimport.leave_marker(destination, info.name))

    return decorate if function is ... else decorate(function)


def check_aggregator(aggregator: object) -> None:
    if aggregator is not None and not isinstance(aggregator, StatsAggregator):
        raise TypeError(f"aggregator must be a StatsAggregator, got {aggregator!r}")


def is_stage(value: object) -> bool:
    return type(value) is _Stage


def name_and_location(function: Any) -> tuple[str, str | None]:
    if is_stage(function):
        return function._statsagg_timing.info.name, function._statsagg_timing.info.location
    try:
        return name_of(function), location_of(function)
    except Exception:  # Some objects answer a missing attribute with a KeyError.
        return name_of(type(function)), None


class _Default(threading.local):
    aggregator: StatsAggregator | None = None


_default = _Default()


class DefaultAggregator:
    """A context in which this thread's stages that have no aggregator record to this one."""

    def __init__(self, aggregator: StatsAggregator) -> None:
        self._aggregator = aggregator

    def __enter__(self) -> None:
        self._outer, _default.aggregator = _default.aggregator, self._aggregator

    def __exit__(self, *exc_info: object) -> None:
        _default.aggregator = self._outer


class _OwnTimer(threading.local):
    timer: Timer | None = None
    given: StatsAggregator | None = None
    lasting_timer: Timer | None = None
    """The same timer, if the stage has an aggregator of its own, which never changes."""


class _Timing:
    """Finds the timers for each call of one stage."""

    def __init__(
        self, aggregator: StatsAggregator | None, info: StageInfo, marker: str | None
    ) -> None:
        self.aggregator, self.info, self._marker = aggregator, info, marker
        self.key = (0, "")
        """What a watched loader's table has this stage under."""
        self._own, self._pid = _OwnTimer(), os.getpid()

    def call(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        outer = running.thread.timer
        if outer is None:
            own = self._own.lasting_timer or self.own_timer()
            return own.call(function, args, keywords) if own else function(*args, **keywords)
        joined = active.timers.get(self.key) or outer.inner.get(self.info) or self._join(outer)
        if self.aggregator is not None:
            own = self.own_timer()
            scope = joined.scope
            if own is not None and not (scope.shown and scope.aggregator is own.scope.aggregator):
                return joined.call(own.call, (function, args, keywords))
        return joined.call(function, args, keywords)

    def own_timer(self) -> Timer | None:
        mine = self._own
        given = _default.aggregator if self.aggregator is None else self.aggregator
        if given is None:
            return None
        if mine.given is not given:
            scope = Scope(self.destination(given), phase=Phase(starting=False))
            mine.timer, mine.given = Timer(scope, self.info), given
            mine.lasting_timer = None if self.aggregator is None else mine.timer
        return mine.timer

    def destination(self, given: StatsAggregator) -> StatsAggregator:
        inherited = reimport.parents_aggregator(self._marker, self._pid) if self._marker else None
        return given if inherited is None else inherited

    def _join(self, outer: Timer) -> Timer:
        if (
            outer.info.name == self.info.name
        ):  # A stage that is the whole of its caller, or recursive.
            return outer
        info = outer.info._replace(
            name=self.info.name, role="function", location=self.info.location, drains=()
        )
        if info.feeds is not None:
            info = info._replace(feeds=outer.info.name)
        outer.inner[self.info] = Timer(outer.scope, info)
        return outer.inner[self.info]


class _Stage(FunctionProxy):
    __slots__ = ("__dict__", "_statsagg_call", "_statsagg_timing")

    def __init__(self, function: Any, timing: _Timing) -> None:
        super().__init__(function)
        self._statsagg_timing = timing
        self._statsagg_call: Callable[..., Any] = timing.call
        for name in ("__doc__", "__module__"):  # The class's own would hide the function's.
            vars(self)[name] = getattr(function, name, None)
        timing.key = id(self), "__call__"
        call = inspect.getattr_static(type(function), "__call__")
        body = call if type(call) is FunctionType else function
        if inspect.isgeneratorfunction(body):
            self._statsagg_call = lambda f, args, named: _TimedGenerator(f(*args, **named), timing)
        elif inspect.iscoroutinefunction(body):
            self._statsagg_call = lambda f, args, named: _timed_await(f(*args, **named), timing)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._statsagg_call(self.__wrapped__, args, keywords)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        function, timing = copy.deepcopy(self.__wrapped__, memo), self._statsagg_timing
        return self if function is self.__wrapped__ else _staged(function, *_settings(timing))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        function, settings = self.__wrapped__, _settings(self._statsagg_timing)
        pickler = type(sys._getframe(1).f_locals.get("self")).__module__
        if pickler.startswith("datasets."):
            # Hugging Face names its cache files by this, so it must not vary from run to run.
            return itself, (function,)
        by_value = type(function) is FunctionType and "cloudpickle" in pickler
        if type(function) in (FunctionType, CACHED_FUNCTION) and not by_value:
            place = function.__module__, function.__qualname__
            # Pickle saves a function by name, and refuses if the name now means this stage.
            with suppress(AttributeError):
                if is_stage(_find(*place)):
                    return _staged_by_name, (*place, *settings)
        return _staged, (function, *settings)


def _settings(timing: _Timing) -> tuple[StatsAggregator | None, StageInfo]:
    """The location travels too, because cloudpickle may drop a function's file name."""
    given = timing.aggregator
    return None if given is None else timing.destination(given), timing.info


def _staged(
    function: Any, aggregator: StatsAggregator | None, info: StageInfo, marker: str | None = None
) -> _Stage:
    return _Stage(function, _Timing(aggregator, info, marker))


def _staged_by_name(
    module: str, path: str, aggregator: StatsAggregator | None, info: StageInfo
) -> _Stage:
    importlib.import_module(module)
    found = _find(module, path)
    return _staged(found.__wrapped__ if is_stage(found) else found, aggregator, info)


def _find(module: str, path: str) -> Any:
    return operator.attrgetter(path)(sys.modules.get(module))


class _TimedGenerator(Proxy):
    __slots__ = ("_statsagg_timing",)

    def __init__(self, generator: Any, timing: _Timing) -> None:
        super().__init__(generator)
        self._statsagg_timing = timing

    def __iter__(self) -> _TimedGenerator:
        return self

    def __next__(self) -> Any:
        return self._statsagg_timing.call(next, (self.__wrapped__,), {})

    def send(self, value: object) -> Any:
        return self._statsagg_timing.call(self.__wrapped__.send, (value,), {})


async def _timed_await(coroutine: Any, timing: _Timing) -> Any:
    """Other tasks run in between, so this is wall time only, and never part of another stage."""
    start = perf_counter()
    try:
        return await coroutine
    finally:
        if (timer := timing.own_timer()) is not None:
            timer.add(perf_counter() - start, 0.0, starting=False)
