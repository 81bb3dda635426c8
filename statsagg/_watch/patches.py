"""Times the user's objects where they are, for the length of one batch.

An object of a Python class keeps its identity and its type: the method is replaced on the class.
Anything else, such as a function, gives its place in a list or dict to a stand-in. Both look for
their timer in a table of the calling thread, so other objects and threads pass straight through.
"""

from __future__ import annotations

import functools
import inspect
import os
import threading
from collections import Counter
from collections.abc import Hashable, Iterable
from types import FunctionType
from typing import Any

from statsagg._measure.timer import Timer
from statsagg._watch.proxy import Proxy, is_python_method

Holder = list[Any] | dict[Any, Any]
Timers = dict[tuple[int, str], Timer]
"""By an object's id and the name of the method that is timed."""


class _Active(threading.local):
    timers: Timers = {}  # noqa: RUF012 - Replaced, never changed.


_PLAIN_SETATTR = vars(type)["__setattr__"]

active = _Active()
_users: Counter[Hashable] = Counter()  # Two threads can be fetching from the same objects.
_lock = threading.RLock()


class StandIn(Proxy):
    __slots__ = ()

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        function = self.__wrapped__
        timer = active.timers.get((id(function), "__call__"))
        if timer is None:
            return function(*args, **keywords)
        return timer.call(function, args, keywords)


class _ItemsStandIn(Proxy):
    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        items = self.__wrapped__
        timer = active.timers.get((id(items), "__getitem__"))
        return items[index] if timer is None else timer.call(items.__getitem__, (index,))

    def __len__(self) -> int:
        return len(self.__wrapped__)


class _TupleOfStandIns(tuple[Any, ...]):
    __wrapped__: tuple[Any, ...]


_STAND_INS = frozenset({StandIn, _ItemsStandIn, _TupleOfStandIns})


def original(value: Any) -> Any:
    return value.__wrapped__ if type(value) in _STAND_INS else value


def can_patch(target: object, method: str) -> bool:
    """Whether the method is written in Python, in a class that takes attributes as usual."""
    kind: Any = type(target)
    in_python = is_python_method(inspect.getattr_static(kind, method, None))
    return in_python and inspect.getattr_static(type(kind), "__setattr__") is _PLAIN_SETATTR


class _MethodPatch:
    def __init__(self, kind: type, method: str) -> None:
        self.key = kind, method
        own = vars(kind).get(method)
        self._own = getattr(own, "statsagg_replaces", own)  # Another thread may have it patched.
        self._timed = _timed_method(kind, method, self._own)

    def apply(self) -> None:
        kind, method = self.key
        if vars(kind).get(method) is self._own:
            setattr(kind, method, self._timed)

    def revert(self) -> None:
        kind, method = self.key
        current = vars(kind).get(method)
        replaced = getattr(current, "statsagg_replaces", current)
        if replaced is None and current is not None:
            delattr(kind, method)
        elif replaced is not current:
            setattr(kind, method, replaced)


def _timed_method(kind: Any, method: str, own: Any) -> Any:
    def inherited(self: Any, /, *args: Any, **keywords: Any) -> Any:
        return getattr(super(kind, self), method)(*args, **keywords)

    untimed, of_kind = own or inherited, own or getattr(kind, method)

    if method == "__getitem__" and type(of_kind) is FunctionType:
        # After 1,000 changes to a class, Python 3.13 goes on calling the `__getitem__` that it has
        # cached. It never caches a function whose defaults have been assigned.
        of_kind.__defaults__ = of_kind.__defaults__

    @functools.wraps(of_kind)
    def timed(*args: Any, **keywords: Any) -> Any:
        timer = active.timers.get((id(args[0]), method))
        if timer is None or type(args[0]) is not kind:  # A subclass comes here through `super`.
            return untimed(*args, **keywords)
        return timer.call(of_kind, args, keywords)

    timed.statsagg_replaces = own  # type: ignore[attr-defined]
    return timed


class _HolderPatch:
    """Finds values by identity each time, because the user's code may move or replace them."""

    def __init__(self, holder: Holder) -> None:
        self.key, self._holder = id(holder), holder
        self.stand_ins: dict[int, Any] = {}

    def apply(self) -> None:
        for place, value in self._entries():
            if id(value) in self.stand_ins:
                self._holder[place] = self.stand_ins[id(value)]

    def revert(self) -> None:
        for place, value in self._entries():
            if type(value) in _STAND_INS:
                self._holder[place] = value.__wrapped__

    def _entries(self) -> Iterable[tuple[Any, Any]]:
        holder = self._holder
        return list(holder.items()) if isinstance(holder, dict) else enumerate(holder)


_Patch = _MethodPatch | _HolderPatch


class Patches:
    """A context in which this thread's calls of the chosen objects are timed."""

    def __init__(self) -> None:
        self.timers: Timers = {}
        self._targets: list[object] = []  # Holding them keeps their ids from being reused.
        self._methods: dict[tuple[type, str], _MethodPatch] = {}
        self._holders: dict[int, _HolderPatch] = {}
        self._applied: list[_Patch] = []
        self._outer_timers: Timers = {}

    def assign(self, target: object, method: str, timer: Timer) -> None:
        self._targets.append(target)
        self.timers[id(target), method] = timer

    def patch_method(self, target: object, method: str) -> None:
        if (type(target), method) not in self._methods:
            self._methods[type(target), method] = _MethodPatch(type(target), method)

    def replace(
        self, target: object, method: str, holder: Holder, within: tuple[Any, ...] | None = None
    ) -> None:
        """Put a stand-in for `target` in `holder`, or in the tuple `within` that `holder` has."""
        stand_ins = self._holders.setdefault(id(holder), _HolderPatch(holder)).stand_ins
        stand_in = StandIn(target) if method == "__call__" else _ItemsStandIn(target)
        if within is None:
            stand_ins[id(target)] = stand_in
        else:
            parts = (stand_in if x is target else x for x in stand_ins.get(id(within), within))
            stand_ins[id(within)] = replacement = _TupleOfStandIns(parts)
            replacement.__wrapped__ = within

    def __enter__(self) -> None:
        self._outer_timers, active.timers = active.timers, self.timers
        patches: list[_Patch] = [*self._methods.values(), *self._holders.values()]
        try:
            with _lock:
                for patch in patches:
                    _users[patch.key] += 1
                    self._applied.append(patch)
                    patch.apply()
        except BaseException:  # Ctrl-C.
            self.__exit__()
            raise

    def __exit__(self, *exc_info: object) -> None:
        active.timers = self._outer_timers
        with _lock:
            while self._applied:
                patch = self._applied.pop()
                if (others := _users.pop(patch.key) - 1) > 0:
                    _users[patch.key] = others
                else:
                    patch.revert()


def _after_fork_in_child() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
