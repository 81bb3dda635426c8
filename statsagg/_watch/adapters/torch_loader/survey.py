"""Finds the stages in a PyTorch dataset. It changes nothing, and runs none of the user's code."""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

from torch.nn import Module, ModuleList, Sequential
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset, default_collate

from statsagg._core import tags
from statsagg._probes.attributes import attributes_of, class_attribute
from statsagg._probes.fuse import reraise_if_the_jobs
from statsagg._probes.hooks import Bound
from statsagg._probes.naming import location_of, name_of, unique
from statsagg._probes.pipeline import Look, plain_values
from statsagg._schema.description import Role, Stage
from statsagg._watch.callables import code_behind, given_to, names_used_by, use_of
from statsagg._watch.stage import name_and_location

MAX_STAGES = 100
MAX_DATASETS = 1000
_MAX_DEPTH = 20
_MAX_OBJECTS = 20_000
_COMPARED_OBJECTS = 200  # So many have their attributes compared, to notice a change.
_MIXED_COLLECTION = 64  # A longer one is taken to hold data, unless its first entry is code.
_LOOPING_NAMES = frozenset({"len", "range", "enumerate"})
_READING_ANY = frozenset({"getattr", "vars", "__dict__"})
_USE_STAGE = "To see more, wrap the parts in statsagg.stage()."

_Method = tuple[str, Any, str, str | None]


class Survey:
    def __init__(self, dataset: Any, batched: bool, collate: Any) -> None:
        self.stages: list[Stage] = []
        self.uses: list[tuple[object, Bound, Stage]] = []
        """The functions to hook."""
        self.root: tuple[str, Stage] | None = None
        """The dataset's own method, if that is a stage. It is timed where PyTorch calls it."""
        self.notes: dict[str, bool] = {}
        """Each with whether it is worth a warning."""
        self._known: dict[tuple[str, str | None, int], Stage] = {}
        self._repeats: Counter[tuple[str, str | None]] = Counter()
        self._seen: set[tuple[int, str]] = set()
        self._values: list[tuple[Hashable, object]] = []
        self._code: list[object] = []
        self._names_used: Callable[..., tuple[str, ...]] = functools.cache(names_used_by)
        self._method_of: Callable[..., _Method] = functools.cache(_method_of)
        self._call_of: Callable[..., tuple[str, tuple[str, ...]]] = functools.cache(_call_of)
        self._names: dict[object, tuple[str, str | None]] = {}
        try:
            self._visit_dataset(dataset, batched, None, 0)
        except Exception as error:  # An odd object must not end the training run.
            reraise_if_the_jobs(error)
            self._note(f"Looking into {name_of(type(dataset))} failed with {error!r}.")
        stage = self._stage(*name_and_location(collate), Role.COLLATE, collate, None, repeat=-1)
        self.collate = self.stages[-1] = stage._replace(
            fills_shared_memory=collate is default_collate
        )
        subject = None
        with suppress(TypeError):
            subject = weakref.ref(dataset)
        shape = *(stage.name for stage in self.stages), *self._code
        self.look = Look(shape, frozenset(self._values), subject)

    def _visit_dataset(self, dataset: Any, batched: bool, parent: str | None, depth: int) -> bool:
        """Whether it is timed."""
        kind = type(dataset)
        if depth > _MAX_DEPTH:
            return False
        parts = (
            attributes_of(dataset).get("datasets", ()) if issubclass(kind, ConcatDataset) else ()
        )
        if len(parts) > MAX_DATASETS:
            self._note(f"A ConcatDataset of over {MAX_DATASETS} datasets is timed whole.")
            return self._time_fetch(dataset, batched, parent, depth) is not None
        if kind is Subset or kind is ConcatDataset:  # Stages only if a part cannot be one.
            timed = []
            for part in (
                [dataset.dataset] if kind is Subset else parts * self._is_new(dataset, "all")
            ):
                if kind is ConcatDataset:
                    self._repeats.clear()  # So that like parts share their stages.
                timed.append(self._visit_dataset(part, batched and not parts, parent, depth + 1))
            return all(timed) or self._time_fetch(dataset, batched, parent, depth) is not None
        if not self._is_new(dataset, "dataset"):
            return True
        stage = self._time_fetch(dataset, batched, parent, depth)
        method = self._method_of(kind, batched)[0]
        used, inside = self._names_used(kind, method), stage.name if stage else parent
        # A wrapper that forwards attributes hands out the `__getitems__` of what it wraps.
        forwards = batched and method != "__iter__" and class_attribute(kind, "__getattr__")
        reads_any = not used or not _READING_ANY.isdisjoint(used)
        for name, value in self._held_by(dataset, used):
            if issubclass(type(value), Dataset):
                self._visit_dataset(value, forwards or "__getitems__" in used, inside, depth + 1)
            elif type(value) is FunctionType and not (reads_any or name in used):
                continue  # If it is called, that is by its own name and not as a transform.
            elif _is_transform(value):
                self._visit_transform(value, inside, depth + 1)
        return stage is not None

    def _time_fetch(
        self, dataset: Any, batched: bool, parent: str | None, depth: int
    ) -> Stage | None:
        method, function, name, location = self._method_of(type(dataset), batched)
        use = None if method == "__iter__" else use_of(function, dataset)
        if depth and use is None:
            return None
        stage = self._stage(name, location, Role.FETCH, function, parent)
        if depth and use is not None:
            self.uses.append((*use, stage))
        else:
            self.root = method, stage
        return stage

    def _visit_transform(self, transform: Any, parent: str | None, depth: int) -> None:
        if not self._is_new(transform, "transform"):
            return
        method, used = self._call_of(type(transform))
        held = self._parts_of(transform, used) if used or method == "forward" else ()
        parts = [(at, part) for at, part in held if _is_transform(part)]
        only_loops = parts and _LOOPING_NAMES.union(at for at, _ in parts).issuperset(used)
        if not only_loops or depth >= _MAX_DEPTH:
            parent = self._time_transform(transform, method, parent) or parent
        for _, part in parts if depth < _MAX_DEPTH else ():
            self._visit_transform(part, parent, depth + 1)

    def _time_transform(self, transform: Any, method: str, parent: str | None) -> str | None:
        own = attributes_of(transform).get("forward") if method == "forward" else None
        if method == "forward" and own is None:
            use = use_of(class_attribute(type(transform), method), transform)
        else:
            use = use_of(own or transform)
        name, location = self._name_and_location(transform)
        repeat = self._repeats[name, location]
        if use is None:
            self._note(f"{name} is not Python code, so it counts towards its caller.", warn=False)
        elif len(self.stages) >= MAX_STAGES and (name, location, repeat) not in self._known:
            self._note(f"Only the first {MAX_STAGES} stages are timed apart.")
        else:
            self._repeats[name, location] += 1
            stage = self._stage(name, location, Role.TRANSFORM, use[0], parent, repeat)
            self.uses.append((*use, stage))
            if len(self._seen) < _COMPARED_OBJECTS:
                self._values += plain_values(given_to(*use), stage.name)
            return stage.name
        return None

    def _name_and_location(self, transform: Any) -> tuple[str, str | None]:
        """A thousand parts of a dataset may each have their own copy of a transform."""
        alike: object = type(transform)
        if alike is FunctionType and not hasattr(transform, "__wrapped__"):
            alike = id(transform.__code__), transform.__name__
        elif type(
            class_attribute(type(transform), "__call__")
        ) is not FunctionType or "__name__" in attributes_of(transform):
            return name_and_location(transform)
        if alike not in self._names:
            self._names[alike] = name_and_location(transform)
        return self._names[alike]

    def _stage(
        self,
        name: str,
        location: str | None,
        role: Role,
        function: object,
        parent: str | None,
        repeat: int = 0,
    ) -> Stage:
        if (stage := self._known.get((name, location, repeat))) is None:
            free = unique(name, {tags.CONSUMER, *(stage.name for stage in self.stages)})
            stage = Stage(free, role, location, len(self.stages), parent=parent)
            self._known[name, location, repeat] = stage
            self.stages.append(stage)
            self._code.append(code_behind(function))
        return stage

    def _parts_of(self, transform: Any, used: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
        """What a transform holds and its code names."""
        if issubclass(type(transform), Module):
            children = attributes_of(transform).get("_modules", {})
            for name, child in list(children.items()):
                if issubclass(type(transform), Sequential):
                    yield "", child
                elif name in used and issubclass(type(child), ModuleList):
                    yield from ((name, each) for each in attributes_of(child)["_modules"].values())
                elif name in used and issubclass(type(child), Sequential):
                    yield name, child
        if used:  # Merely asking a partial for its attributes changes how it pickles.
            yield from (pair for pair in self._held_by(transform, used) if pair[0] in used)

    def _held_by(self, owner: object, used: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
        """With the contents of collections, in the order that the code uses them."""
        attributes = attributes_of(owner, slots=True)
        if len(self._seen) < _COMPARED_OBJECTS:
            self._values += plain_values(attributes, len(self._seen))
        for name in {**dict.fromkeys(filter(attributes.__contains__, used)), **attributes}:
            value = attributes[name]
            if type(value) not in (list, tuple, dict):
                yield name, value
            elif 0 < len(value) <= MAX_DATASETS:
                entries = value.values() if type(value) is dict else value
                first = next(iter(entries))
                is_code = callable(first) or issubclass(type(first), Dataset)
                if is_code or len(value) <= _MIXED_COLLECTION:
                    yield from ((name, each) for each in list(entries))

    def _is_new(self, value: object, as_what: str) -> bool:
        if len(self._seen) >= _MAX_OBJECTS:
            self._note(f"Only the first {_MAX_OBJECTS} objects in the dataset are looked into.")
            return False
        count = len(self._seen)
        self._seen.add((id(value), as_what))
        return len(self._seen) > count

    def _note(self, text: str, warn: bool = True) -> None:
        self.notes[f"{text} {_USE_STAGE}"] = warn


def _method_of(kind: type, batched: bool) -> _Method:
    """The one by which PyTorch reads such a dataset, its function, a stage's name and its place."""
    if issubclass(kind, IterableDataset):
        method = "__iter__"
    elif batched and callable(class_attribute(kind, "__getitems__")):
        method = "__getitems__"
    else:
        method = "__getitem__"
    function = class_attribute(kind, method)
    return method, function, f"{name_of(kind)}.{method}", location_of(function)


def _call_of(kind: type) -> tuple[str, tuple[str, ...]]:
    """The method that does such a transform's work, and the names that it uses."""
    method = "forward" if class_attribute(kind, "__call__") is Module.__call__ else "__call__"
    return method, () if kind.__module__.startswith("statsagg") else names_used_by(kind, method)


def _is_transform(value: object) -> bool:
    return callable(value) and not issubclass(type(value), type)
