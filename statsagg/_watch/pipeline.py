"""Where a watched pipeline's statistics go, and under which name."""

from __future__ import annotations

import os
import sys
import traceback
import weakref
from collections import Counter, deque
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from statsagg._core.aggregator import StatsAggregator
from statsagg._core.pull import PullAggregator
from statsagg._measure.scope import Scope, pipeline_name
from statsagg._push.aggregator import PushAggregator

RUN = "statsagg"
"""The sub-run of a logdir that `watch` writes, apart from the user's own event files."""
_SHAPES_PER_ORIGIN = 8  # A dataset that grows with each epoch must not use up the aggregator.

Lines = tuple[tuple[str, int], ...]

_by_directory: weakref.WeakValueDictionary[Path, PushAggregator] = weakref.WeakValueDictionary()
# A loop that watches a new loader for each epoch should go on with one aggregator and one file.
_latest: deque[PushAggregator] = deque(maxlen=2)  # For training and for validation.
_made_since_iterated: Counter[Lines] = Counter()
_shapes: dict[Origin, list[Hashable]] = {}


class Origin(NamedTuple):
    """Tells a loader that replaces an earlier one from a loader that runs beside it."""

    lines: Lines = ()
    """The call stack that made it, from the innermost frame."""
    number: int = 0
    """How many loaders those lines had made since one of them was last iterated."""

    @staticmethod
    def here() -> Origin:
        stack = traceback.walk_stack(sys._getframe(1))
        lines = tuple((frame.f_code.co_filename, line) for frame, line in stack)
        _made_since_iterated[lines] += 1
        return Origin(lines, _made_since_iterated[lines] - 1)


class Pipeline(NamedTuple):
    aggregator: StatsAggregator
    name: str
    prefix: str
    origin: Origin = Origin()

    def begin_epoch(self) -> Scope:
        """A new scope each time, because a job may learn its rank after `watch`."""
        _made_since_iterated.pop(self.origin.lines, None)
        return Scope(self.aggregator, self.name, self.prefix)


def aggregator_for(logdir: str | os.PathLike[str]) -> PushAggregator:
    """This process's one aggregator for a logdir."""
    directory = _run_directory(logdir)
    aggregator = _by_directory.get(directory)
    if aggregator is None or aggregator._store.closed:
        aggregator = _by_directory[directory] = PushAggregator(directory)
    _latest.append(aggregator)
    return aggregator


def writes_to(aggregator: StatsAggregator, logdir: str | os.PathLike[str]) -> bool:
    return _by_directory.get(_run_directory(logdir)) is aggregator


def unnamed(aggregator: StatsAggregator, wanted: str, origin: Origin, shape: Hashable) -> Pipeline:
    """The same origin and `shape` give the same pipeline again. Another gets a numbered name.

    An aggregator's first pipeline has bare tags. Later ones have their name as a prefix.
    """
    names = aggregator._store.pipeline_names if isinstance(aggregator, PullAggregator) else {}
    shapes = _shapes.setdefault(origin, [])
    if shape not in shapes and len(shapes) < _SHAPES_PER_ORIGIN:
        shapes.append(shape)
    name = pipeline_name(aggregator, wanted, (origin, shape if shape in shapes else shapes[-1]))
    prefix = "" if name == next(iter(names.values()), name) else name
    return Pipeline(aggregator, name, prefix, origin)


def _run_directory(logdir: str | os.PathLike[str]) -> Path:
    return Path(logdir).resolve() / RUN
