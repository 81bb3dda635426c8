"""Finds the stages in a PyTorch dataset, by reading its attributes."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from statsagg._core import tags
from statsagg._core.descriptions import StageInfo
from statsagg._measure.naming import location_of, name_of, unique
from statsagg._measure.scope import Scope
from statsagg._measure.timer import Timer
from statsagg._watch.bytecode import Habits, habits_of, would_notice_stand_in
from statsagg._watch.patches import Holder, Patches, can_patch, original
from statsagg._watch.proxy import CACHED_FUNCTION
from statsagg._watch.stage import is_stage, name_and_location

MAX_STAGES = 100
MAX_DATASETS = 1000
_MAX_DEPTH = 20
_FUNCTIONS = (FunctionType, MethodType, BuiltinFunctionType, functools.partial, CACHED_FUNCTION)
_LOOPING_NAMES = frozenset({"len", "range", "enumerate"})
_USE_STAGE = "To see more, wrap the parts in statsagg.stage()."


class _Held(NamedTuple):
    """Something that an object holds, and the place where a stand-in for it could go."""

    value: Any
    owners: tuple[Any, ...]
    """The classes of the objects that it lies within."""
    holder: Holder | None = None
    attribute: str = ""
    collection: Any = None
    """The list, tuple, dict or module list that it is one of."""


class Survey:
    """The timers and patches for one pass over a dataset by one process."""

    def __init__(self, scope: Scope, workers: int, dataset: Any, batched: bool) -> None:
        self.patches = Patches()
        self.notes: list[str] = []
        self.root = [dataset]
        """While the patches are on, this holds what the fetcher should index."""
        self.iteration: Timer | None = None
        """For an iterable dataset, the timer of each item."""
        self._scope, self._workers = scope, workers
        self._timers: dict[tuple[str, str | None, int], Timer] = {}
        self._names = {tags.CONSUMER}
        self._repeats: Counter[tuple[str, str | None]] = Counter()
        self._seen: set[tuple[int, str]] = set()
        try:
            if isinstance(dataset, IterableDataset):
                self.iteration = self._fetch_timer(dataset, "__iter__")
            self._visit_dataset(_Held(dataset, (), self.root), batched)
        except Exception as error:  # An odd object must not end the training run.
            name = name_of(type(dataset))
            self.notes.append(f"Looking into {name} failed with {error!r}. {_USE_STAGE}")

    def collate_timer(self, collate: Any) -> Timer:
        name, location = name_and_location(collate)
        return Timer(self._scope, self._info(name, "collate", location))

    def _visit_dataset(self, held: _Held, batched: bool) -> None:
        dataset, kind = held.value, type(held.value)
        owners = (*held.owners, kind)
        own_batches = batched and callable(getattr(kind, "__getitems__", None))
        method = "__getitems__" if own_batches else "__getitem__"
        if len(owners) > _MAX_DEPTH:
            return
        if kind is Subset:
            self._visit_dataset(_Held(original(dataset.dataset), owners, vars(dataset)), batched)
        elif issubclass(kind, ConcatDataset) and len(dataset.datasets) > MAX_DATASETS:
            self._time_fetch(held, method)
            self.notes.append(
                f"A ConcatDataset of over {MAX_DATASETS} datasets is timed whole. {_USE_STAGE}"
            )
        elif kind is ConcatDataset:
            for part in dataset.datasets if self._first_sight(dataset, "dataset") else ():
                self._repeats.clear()  # So that like parts share their stages.
                self._visit_dataset(_Held(original(part), owners, dataset.datasets), False)
        elif isinstance(dataset, IterableDataset):
            self._visit_attributes(dataset, owners, "__iter__", False)
        else:
            self._time_fetch(held, method)
            # A wrapper that forwards attributes hands out the `__getitems__` of what it wraps.
            forwards = batched and hasattr(kind, "__getattr__")
            self._visit_attributes(dataset, owners, method, forwards)

    def _visit_attributes(
        self, dataset: Any, owners: tuple[Any, ...], method: str, batched: bool
    ) -> None:
        if not self._first_sight(dataset, "dataset"):
            return
        used = habits_of(owners[-1], method).names
        for held in _attributes(dataset, owners, used):
            if isinstance(held.value, Dataset):
                self._visit_dataset(held._replace(holder=None), batched or "__getitems__" in used)
            elif _is_transform(held.value) and (held.attribute in used or _can_time(held)):
                self._visit_transform(held)

    def _time_fetch(self, held: _Held, method: str) -> None:
        dataset = held.value
        if can_patch(dataset, method):
            self.patches.patch_method(dataset, method)
        elif held.holder is not None and method == "__getitem__":
            self.patches.replace(dataset, method, held.holder)
        else:
            self.notes.append(
                f"{name_of(type(dataset))}.{method} is not a Python method, so it is not timed. "
                "To see it, call it from a Dataset class of your own."
            )
            return
        self.patches.assign(dataset, method, self._fetch_timer(dataset, method))

    def _fetch_timer(self, dataset: Any, method: str) -> Timer:
        location = location_of(getattr(type(dataset), method, None))
        return self._timer(f"{name_of(type(dataset))}.{method}", "fetch", location, 0)

    def _visit_transform(self, held: _Held) -> None:
        transform = held.value
        habits = _habits_of_call(transform)
        parts = [part for part in _parts(held, habits.names) if _is_transform(part.value)]
        if not parts or habits.inspects or len(held.owners) > _MAX_DEPTH:
            self._time_transform(held)
            if any(part.collection is not None for part in parts):
                name = name_of(type(transform))
                self.notes.append(
                    f"{name} may inspect its transforms, so it is timed whole. {_USE_STAGE}"
                )
        elif self._first_sight(transform, "container"):
            if not _LOOPING_NAMES.union(part.attribute for part in parts).issuperset(habits.names):
                self._time_transform(held)  # It does work of its own.
            for part in parts:
                self._visit_transform(part)

    def _time_transform(self, held: _Held) -> None:
        transform = held.value
        name, location = name_and_location(transform)
        key = name, location, self._repeats[name, location]
        if len(self._timers) >= MAX_STAGES and key not in self._timers:
            self.notes.append(f"Only the first {MAX_STAGES} stages are timed apart. {_USE_STAGE}")
            return
        if not _can_time(held):
            self.notes.append(
                f"{name} cannot be replaced unnoticed, so it counts towards its caller. "
                "To see it, wrap it in statsagg.stage()."
            )
            return
        if can_patch(transform, "__call__") and not is_stage(transform):
            self.patches.patch_method(transform, "__call__")
        elif held.holder is not None and not is_stage(transform):  # A stage finds its own timer.
            within = held.collection if type(held.collection) is tuple else None
            self.patches.replace(transform, "__call__", held.holder, within)
        if self._first_sight(transform, "transform"):
            self._repeats[name, location] += 1
            self.patches.assign(transform, "__call__", self._timer(name, "transform", *key[1:]))

    def _timer(self, name: str, role: str, location: str | None, repeat: int) -> Timer:
        if (name, location, repeat) not in self._timers:
            info = self._info(name, role, location)
            self._timers[name, location, repeat] = Timer(self._scope, info)
        return self._timers[name, location, repeat]

    def _info(self, name: str, role: str, location: str | None) -> StageInfo:
        name = unique(name, self._names)
        self._names.add(name)
        group, lanes = (tags.WORKERS, self._workers) if self._workers else ("", 1)
        return StageInfo(name, role, location, len(self._timers), None, group, lanes)

    def _first_sight(self, value: object, as_what: str) -> bool:
        new = (id(value), as_what) not in self._seen
        self._seen.add((id(value), as_what))
        return new


def _is_transform(value: object) -> bool:
    return callable(value) and not isinstance(value, type)


def _can_time(held: _Held) -> bool:
    if can_patch(held.value, "__call__"):
        return True
    # Another kind of callable attribute may be on its way to C code, which wants the real thing.
    only_called = isinstance(held.value, _FUNCTIONS) or type(held.collection) in (list, tuple)
    noticed = (would_notice_stand_in(owner, held.attribute) for owner in held.owners)
    return held.holder is not None and only_called and not any(noticed)


def _habits_of_call(transform: object) -> Habits:
    kind: Any = type(transform)
    if is_stage(transform):
        return Habits((), False)
    call = inspect.unwrap(inspect.getattr_static(kind, "__call__"))  # It may be patched just now.
    return habits_of(kind, "forward" if call is torch.nn.Module.__call__ else "__call__")


def _parts(held: _Held, used: tuple[str, ...]) -> Iterator[_Held]:
    """What a transform holds and its code names."""
    transform, kind = held.value, type(held.value)
    owners = (*held.owners, kind)
    if issubclass(kind, torch.nn.Sequential):
        yield from (_Held(module, owners, None, "", transform) for module in transform)
    elif issubclass(kind, torch.nn.Module):
        for name, modules in transform.named_children():
            if name in used and isinstance(modules, torch.nn.ModuleList):
                yield from (_Held(module, owners, None, name, modules) for module in modules)
            elif name in used and isinstance(modules, torch.nn.Sequential):
                yield _Held(modules, owners, None, name)
    if used:  # Merely asking a partial for its attributes changes how it pickles.
        yield from (part for part in _attributes(transform, owners, used) if part.attribute in used)


def _attributes(owner: object, owners: tuple[Any, ...], used: tuple[str, ...]) -> Iterator[_Held]:
    """With the contents of short collections, in the order that the code uses them."""
    attributes = getattr(owner, "__dict__", None)
    if type(attributes) is not dict:
        return
    for name in sorted(attributes, key=lambda name: (*used, name).index(name)):
        value = original(attributes[name])
        if type(value) not in (list, tuple, dict):
            yield _Held(value, owners, attributes, name)
        elif len(value) <= MAX_DATASETS:
            holder = attributes if type(value) is tuple else value
            for each in list(value.values() if type(value) is dict else value):
                yield _Held(original(each), owners, holder, name, value)
