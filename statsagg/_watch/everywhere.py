"""Watches every DataLoader of this process, for `statsagg run`."""

from __future__ import annotations

import functools
import os
import site
import sysconfig
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from statsagg._core.aggregator import StatsAggregator
from statsagg._core.notices import Notices
from statsagg._watch.fetcher import current
from statsagg._watch.loader import LoaderWatch, identify, is_loader
from statsagg._watch.pipeline import Origin, unnamed
from statsagg_writers import clean_text

_LIBRARIES = tuple(
    os.path.join(directory, "")
    for directory in (
        *(sysconfig.get_path(name) for name in ("stdlib", "scripts")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[1]),
    )
)


def watch_every_loader(aggregator: StatsAggregator) -> None:
    """Patch DataLoader, and each subclass that there is or will be."""
    loaders = _Loaders(aggregator)

    def patch_with_subclasses(kind: Any) -> None:
        loaders.patch(kind)
        for subclass in kind.__subclasses__():
            patch_with_subclasses(subclass)

    def init_subclass(kind: Any, /, **options: Any) -> None:
        super(DataLoader, kind).__init_subclass__(**options)
        loaders.patch(kind)

    patch_with_subclasses(DataLoader)
    DataLoader.__init_subclass__ = classmethod(init_subclass)  # type: ignore[method-assign,assignment]


class _Loaders:
    """Keeps what it knows of a loader outside it, so that the loader pickles and copies as ever."""

    def __init__(self, aggregator: StatsAggregator) -> None:
        self._aggregator, self._notices = aggregator, Notices()
        self._replacements: weakref.WeakSet[Any] = weakref.WeakSet()
        self._origins: dict[int, Origin] = {}
        self._watches: dict[int, LoaderWatch] = {}

    def patch(self, kind: Any) -> None:
        if hasattr(kind, "_statsagg_pipeline"):
            name = kind._statsagg_pipeline.name
            self._notices.warn_once(
                "watched",
                f"the script watches the loader {name!r} itself, so its statistics go where the "
                "script says",
            )
            return
        for name, wrap in (
            ("__init__", self._noting_origin),
            ("__iter__", self._iterating),
            ("state_dict", self._attaching),
        ):
            method = getattr(kind, name, None)  # It may come from a mixin.
            if callable(method) and method not in self._replacements:
                replacement = functools.wraps(method)(wrap(_as_resolved(kind, name)))
                self._replacements.add(replacement)
                setattr(kind, name, replacement)

    def _noting_origin(self, init: Callable[..., None]) -> Callable[..., None]:
        def noting_origin(loader: Any, /, *args: Any, **keywords: Any) -> None:
            self._origin(loader)
            init(loader, *args, **keywords)

        return noting_origin

    def _iterating(self, iterate: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def iterating(loader: Any) -> Any:
            # A call through `super` is part of an epoch that the subclass's method has begun.
            outermost = type(loader).__iter__
            through_super = outermost is not iterating and outermost in self._replacements
            if through_super or not _is_ours(loader):
                return iterate(loader)
            return self._watch(loader).iterate(loader, lambda: iterate(loader))

        return iterating

    def _attaching(self, state_dict: Callable[..., Any]) -> Callable[..., Any]:
        def attaching(loader: Any, /, *args: Any, **keywords: Any) -> Any:
            if not _is_ours(loader):
                return state_dict(loader, *args, **keywords)
            with self._watch(loader).attached(loader):
                return state_dict(loader, *args, **keywords)

        return attaching

    def _origin(self, loader: Any) -> Origin:
        key = id(loader)
        if key not in self._origins:
            self._origins[key] = Origin.here()
            for table in (self._origins, self._watches):
                weakref.finalize(loader, table.pop, key, None).atexit = False
        return self._origins[key]

    def _watch(self, loader: Any) -> LoaderWatch:
        if id(loader) not in self._watches:
            origin, (dataset, shape) = self._origin(loader), identify(loader)
            pipeline = unnamed(self._aggregator, _name(dataset, origin), origin, shape)
            self._watches[id(loader)] = LoaderWatch(pipeline._replace(prefix=pipeline.name))
        return self._watches[id(loader)]


def _as_resolved(kind: Any, name: str) -> Any:
    """The class's own method, or one that calls what comes next for the instance at hand."""

    def inherited(loader: Any, /, *args: Any, **keywords: Any) -> Any:
        return getattr(super(kind, loader), name)(*args, **keywords)

    return vars(kind).get(name, inherited)


def _is_ours(loader: Any) -> bool:
    """A loader inside a watched one is part of that one's work."""
    by_the_script = hasattr(type(loader), "_statsagg_pipeline")
    return current.plan is None and not by_the_script and is_loader(loader)


def _name(dataset: str, origin: Origin) -> str:
    """Such as `ImageFolder@train.py:40:12`, for a loader made on line 12, called from line 40."""
    lines = dict.fromkeys(origin.lines)  # Before Python 3.12, a comprehension repeats its line.
    own = [line for line in lines if not line[0].startswith((*_LIBRARIES, "<"))]
    own = (own or [line for line in lines if not line[0].startswith(_LIBRARIES[-1])])[:2]
    place = Path(own[-1][0]).name + "".join(f":{line}" for _, line in reversed(own))
    return clean_text(f"{dataset}@{place}" + (f"_{origin.number + 1}" if origin.number else ""))
