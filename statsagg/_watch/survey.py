"""Finds the stages in a PyTorch dataset. It reads attributes, and runs none of the user's code."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from statsagg._core import tags
from statsagg._core.descriptions import StageInfo
from statsagg._measure.naming import location_of, name_of, unique
from statsagg._measure.scope import Scope
from statsagg._measure.timer import Timer
from statsagg._watch import bytecode
from statsagg._watch.patches import Holder, Patches, can_patch, original
from statsagg._watch.stage import is_stage, stage_name

MAX_STAGES = 100
MAX_DATASETS = 1000
_MAX_DEPTH = 20
_FUNCTIONS = (FunctionType, MethodType, BuiltinFunctionType, functools.partial)
_LOOPING_NAMES = frozenset({"len", "range", "enumerate"})
_USE_STAGE = "To see more, wrap the parts in statsagg.stage()."


class _Child(NamedTuple):
    """Something that an object holds, and the place where a stand-in for it would go."""

    attribute: str
    value: Any
    holder: Holder | None
    within: tuple[Any, ...] | None = None


class Survey:
    """The timers and patches for one pass over a dataset by one process."""

    def __init__(self, scope: Scope, workers: int, dataset: Any, batched: bool) -> None:
        self.patches, self.notes = Patches(), list[str]()
        self.root = [dataset]
        """While the patches are on, this holds what the fetcher should index."""
        self.iteration: Timer | None = None
        self._scope, self._workers = scope, workers
        self._timers: dict[tuple[str, str | None, int], Timer] = {}
        self._names = {tags.CONSUMER}
        self._repeats: Counter[tuple[str, str | None]] = Counter()
        self._seen: set[tuple[int, str]] = set()
        try:
            if isinstance(dataset, IterableDataset):
                self.iteration = self._fetch_timer(dataset, "__iter__")
            self._visit_dataset(_Child("", dataset, self.root), batched, 0)
        except Exception as error:  # An odd object must not end the training run.
            self.notes.append(
                f"Looking into {name_of(dataset)} failed with {error!r}. {_USE_STAGE}"
            )

    def collate_timer(self, collate: Any) -> Timer:
        info = self._info(stage_name(collate), "collate", location_of(collate))
        return Timer(self._scope, info._replace(order=MAX_STAGES + 1))

    def _visit_dataset(self, child: _Child, batched: bool, depth: int) -> None:
        dataset = child.value
        if depth > _MAX_DEPTH or not self._first_sight(dataset, "dataset"):
            return None
        batched = batched and callable(getattr(type(dataset), "__getitems__", None))
        if type(dataset) is Subset:
            inner = _Child("", original(dataset.dataset), vars(dataset))
            return self._visit_dataset(inner, batched, depth + 1)
        method = "__getitems__" if batched else "__getitem__"
        parts = getattr(dataset, "datasets", ()) if isinstance(dataset, ConcatDataset) else ()
        if len(parts) > MAX_DATASETS:
            self.notes.append(
                f"A ConcatDataset of over {MAX_DATASETS} datasets is timed whole. {_USE_STAGE}"
            )
            return self._time_fetch(child, method)
        if type(dataset) is ConcatDataset:
            for part in parts:
                self._repeats.clear()  # So that like parts share their stages.
                self._visit_dataset(_Child("", original(part), dataset.datasets), False, depth + 1)
            return None
        if isinstance(dataset, IterableDataset):
            method = "__iter__"
        else:
            self._time_fetch(child, method)
        used = bytecode.names_in(bytecode.code_of(type(dataset), method))
        for held in _children(dataset, used):
            if isinstance(held.value, Dataset):
                self._visit_dataset(held._replace(holder=None), False, depth + 1)
            elif _is_transform(held.value):
                self._visit_transform(_guarded(held, dataset), depth + 1)
        return None

    def _time_fetch(self, child: _Child, method: str) -> None:
        dataset = child.value
        if can_patch(dataset, method):
            self.patches.patch_method(dataset, method)
        elif child.holder is not None and method == "__getitem__":
            self.patches.replace(dataset, method, child.holder)
        else:
            self.notes.append(
                f"{type(dataset).__name__}.{method} is not a Python function, so it is not timed. "
                "Call it from a Dataset class of your own."
            )
            return
        self.patches.assign(dataset, method, self._fetch_timer(dataset, method))

    def _fetch_timer(self, dataset: Any, method: str) -> Timer:
        location = location_of(getattr(type(dataset), method, None))
        return self._timer(f"{name_of(type(dataset))}.{method}", "fetch", location, 0)

    def _visit_transform(self, child: _Child, depth: int) -> None:
        transform = child.value
        code = None if is_stage(transform) else _code_of_call(transform)
        used = bytecode.names_in(code)
        inner = [each for each in _parts(transform, used) if _is_transform(each.value)]
        if code is not None and inner and depth < _MAX_DEPTH:
            if not self._first_sight(transform, "container"):
                return
            if not bytecode.inspects(code):
                if not _LOOPING_NAMES.union(each.attribute for each in inner).issuperset(used):
                    self._time_transform(child)  # It does work of its own.
                for each in inner:
                    self._visit_transform(_guarded(each, transform), depth + 1)
                return
            if len(inner) > 1:
                self.notes.append(
                    f"{name_of(transform)} may inspect its transforms, so it is timed whole. "
                    + _USE_STAGE
                )
        self._time_transform(child)

    def _time_transform(self, child: _Child) -> None:
        transform, name = child.value, stage_name(child.value)
        if len(self._timers) >= MAX_STAGES:
            self.notes.append(f"Only the first {MAX_STAGES} stages are timed apart. {_USE_STAGE}")
            return
        if is_stage(transform):
            pass  # It looks for its timer by itself.
        elif can_patch(transform, "__call__"):
            self.patches.patch_method(transform, "__call__")
        elif child.holder is not None:
            self.patches.replace(transform, "__call__", child.holder, child.within)
        else:
            self.notes.append(
                f"{name} cannot be timed without its holder noticing, so it counts towards its "
                "caller. To see it, wrap it in statsagg.stage()."
            )
            return
        if self._first_sight(transform, "transform"):
            location = location_of(transform)
            timer = self._timer(name, "transform", location, self._repeats[name, location])
            self._repeats[name, location] += 1
            self.patches.assign(transform, "__call__", timer)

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


def _code_of_call(transform: object) -> CodeType | None:
    kind = type(transform)
    as_module = issubclass(kind, torch.nn.Module) and kind.__call__ is torch.nn.Module.__call__
    return bytecode.code_of(kind, "forward" if as_module else "__call__")


def _guarded(child: _Child, owner: object) -> _Child:
    """Without its holder, unless a stand-in there is safe."""
    if can_patch(child.value, "__call__"):
        return child
    kind: Any = type(owner)
    # Another kind of callable attribute may be on its way to C code, which wants the real thing.
    only_called = isinstance(child.value, _FUNCTIONS) or type(child.holder) is list
    if only_called and not bytecode.would_notice_stand_in(kind, child.attribute):
        return child
    return child._replace(holder=None)


def _parts(transform: Any, used: tuple[str, ...]) -> Iterator[_Child]:
    """What a transform holds and its code names."""
    if is_stage(transform):
        return
    if isinstance(transform, torch.nn.Sequential):
        yield from (_Child("", module, None) for module in transform)
    elif isinstance(transform, torch.nn.Module):
        for attribute, held in transform.named_children():
            if attribute in used and isinstance(held, torch.nn.Sequential | torch.nn.ModuleList):
                yield from (_Child(attribute, module, None) for module in held)
    yield from (child for child in _children(transform, used) if child.attribute in used)


def _children(owner: object, used: tuple[str, ...]) -> Iterator[_Child]:
    """Attributes and the contents of short collections, in the order that the code uses them."""
    attributes = getattr(owner, "__dict__", None)
    if type(attributes) is not dict:
        return
    for name in sorted(attributes, key=lambda name: (*used, name).index(name)):
        value = original(attributes[name])
        if type(value) not in (list, tuple, dict):
            yield _Child(name, value, attributes)
        elif len(value) <= MAX_STAGES:
            for each in list(value.values() if type(value) is dict else value):
                place = (attributes, value) if type(value) is tuple else (value, None)
                yield _Child(name, original(each), *place)
