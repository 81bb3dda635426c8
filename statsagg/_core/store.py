"""Everything that one aggregator has recorded, in this process and in its children."""

from __future__ import annotations

import functools
import mmap
import os
import threading
import uuid
import weakref
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from pathlib import Path

from statsagg._core import blocks, exchange, segments
from statsagg._core.notices import Notices
from statsagg._core.recorders import DISCARD, RECORDERS, BlockRecorder, Loan, Recorder
from statsagg._core.series import Kind, PipelineKey, Series, Value, Values, add_into
from statsagg._core.timeline import Timeline
from statsagg_writers.buckets import Floats

MAX_SERIES = 2000
"""For names given in direct calls. Pipelines have as many again, so neither starves the other."""

_stores: weakref.WeakValueDictionary[str, Store] = weakref.WeakValueDictionary()
# A pool unpickles an aggregator for each task, and should not set up a store each time.
_recent_copies: deque[Store] = deque(maxlen=8)


class Store:
    """Thread-safe. A forked or unpickled copy records into files that the original reads."""

    def __init__(self, identity: str | None = None, parent: Path | None = None) -> None:
        self.identity = identity or uuid.uuid4().hex
        self.notices = Notices()
        self.is_copy = identity is not None
        self.closed = False
        self.owner: Callable[[], object] = lambda: None
        self.pipeline_names: dict[Hashable, str] = {}
        self._parent = parent
        self._kinds: dict[str, Kind] = {}
        self._free: dict[Series, list[Loan]] = {}
        self._admitted: Counter[str] = Counter()
        self._recorders: dict[int, weakref.ref[BlockRecorder]] = {}
        self._start_empty()
        _stores[self.identity] = self

    def _start_empty(self) -> None:
        self.timelines: dict[PipelineKey, Timeline] = {}
        self._lock = threading.RLock()  # Garbage collection and signals can re-enter.
        self._children_lock = threading.RLock()
        self._allocator = segments.Allocator()
        self._blocks: dict[Series, list[Floats]] = {}
        self._exchange: exchange.Exchange | None = None
        self._of_finished_children: Values = {}

    def recorder(self, series: Series, scale: float = 1.0) -> Recorder:
        """A recorder for one writer. Raises ValueError if a name has another kind already."""
        if series not in self._free and not self._admit(series, check_kinds=True):
            return DISCARD
        allocate = functools.partial(self._allocate, series, scale)
        recorder = RECORDERS[series.kind](self._free[series], allocate)
        # Unlike a WeakSet, this cannot be caught in mid-iteration by a fork.
        key, recorders = id(recorder), self._recorders
        recorders[key] = weakref.ref(recorder, lambda _: recorders.pop(key, None))
        return recorder

    def collect(self) -> Values:
        values: Values = {}
        with self._children_lock:
            add_into(values, self._read_children(running_too=True))
            add_into(values, self._of_finished_children.items())
        add_into(values, self._read_own())
        return values

    def share(self) -> Path | None:
        """The directory where a child should put its statistics, if there can be one."""
        if self._parent is not None or self.closed:
            return self._parent
        with suppress(OSError):
            with self._lock:
                if self._exchange is None or not self._exchange.path.exists():
                    self._exchange = exchange.Exchange()
            # Each new child is a chance to clear away the files of those that have finished.
            if self._children_lock.acquire(blocking=False):
                try:
                    self._read_children(running_too=False)
                finally:
                    self._children_lock.release()
        return self._exchange.path if self._exchange else None

    def close(self) -> None:
        """Take a last reading of the children and remove their files."""
        self.closed = True
        with self._children_lock:
            self._keep(self._read_children(running_too=True))
            if (finished := self._exchange) is not None:
                self._exchange = None
                finished.close()

    @property
    def feeds_parent(self) -> bool:
        return self._parent is not None

    def _admit(self, series: Series, *, check_kinds: bool) -> bool:
        with self._lock:
            if series in self._free:
                return True
            shown_as = Kind.HISTOGRAM if series.kind is Kind.HISTOGRAM else Kind.SCALAR
            # A filter's counter has its stage's name, which is also a natural tag to put after it.
            names = [
                (series.tag, shown_as),
                (None if series.stage else series.counter, series.kind),
            ]
            kinds = {name: kind for name, kind in names if name is not None}
            for name, kind in kinds.items():
                if check_kinds and (known := self._kinds.get(name, kind)) is not kind:
                    raise ValueError(
                        f"{name!r} is a {known.name.lower()} already, "
                        f"so it cannot be a {kind.name.lower()} too"
                    )
            allowance = "pipelines" if series.stage or series.pipeline else series.measure
            if self._admitted[allowance] < MAX_SERIES:
                self._admitted[allowance] += 1
                self._kinds.update(kinds)
                self._free[series] = []
                return True
        self.notices.warn_once(
            "limit",
            f"an aggregator holds at most {MAX_SERIES} statistics, so "
            f"{series.tag or series.counter or series.stage!r} and later new ones are not "
            "recorded. Does a name contain something that changes with each element?",
        )
        return False

    def _allocate(self, series: Series, scale: float) -> Floats:
        with self._lock:
            block = self._allocator.allocate(series, scale, self._memory)
            self._blocks.setdefault(series, []).append(block)
        return block

    def _memory(self, size: int) -> mmap.mmap:
        if self._parent is not None:
            try:
                return exchange.shared_memory(self._parent, size)
            except OSError as error:
                self._warn_unreachable(str(error))
        elif self.is_copy:
            self._warn_unreachable("it is on another host, has ended, or has no temporary space")
        return segments.private_memory(size)

    def _warn_unreachable(self, reason: str) -> None:
        if not self.closed:
            self.notices.warn_once(
                "unreachable",
                f"this copy of an aggregator cannot reach the original ({reason}), "
                "so it keeps its statistics to itself",
            )

    def _read_own(self) -> Iterable[tuple[Series, Value]]:
        for series, owned in self._blocks.copy().items():
            for block in owned:
                if (value := blocks.read(series.kind, block)) is not None:
                    yield series, value

    def _read_children(self, *, running_too: bool) -> list[tuple[Series, Value]]:
        """Keep what finished children left, and return what running ones have so far."""
        running: list[tuple[Series, Value]] = []
        for path, memory, finished in self._exchange.segments() if self._exchange else ():
            if finished:
                path.unlink(missing_ok=True)  # First, so that Ctrl-C cannot count it twice.
                self._keep(segments.read_segment(memory))
            elif running_too:
                running += segments.read_segment(memory)
        return [pair for pair in running if self._admit(pair[0], check_kinds=False)]

    def _keep(self, pairs: Iterable[tuple[Series, Value]]) -> None:
        lasting = (pair for pair in pairs if pair[0].kind is not Kind.STALL)
        admitted = (pair for pair in lasting if self._admit(pair[0], check_kinds=False))
        add_into(self._of_finished_children, admitted)

    def _become_child(self) -> None:
        if self._exchange is not None:
            self._parent = self._exchange.path
            self._exchange.disown()
        self.is_copy = True
        for reference in list(self._recorders.values()):
            if (recorder := reference()) is not None:
                recorder.forget_block()
        for loans in self._free.values():
            loans.clear()
        self._start_empty()

    def __reduce__(self) -> tuple[object, ...]:
        return copy_of, (self.identity, self.share(), self.closed)


def copy_of(identity: str, parent: Path | None, closed: bool = False) -> Store:
    """This process's one store of that identity."""
    store = _stores.get(identity)
    if store is None:
        store = Store(identity, parent if parent and exchange.is_attended(parent) else None)
        store.closed = closed
        _recent_copies.append(store)
    return store


def all_stores() -> list[Store]:
    return [store for reference in _stores.valuerefs() if (store := reference()) is not None]


def _before_fork() -> None:
    for store in all_stores():
        store.share()


def _after_fork_in_child() -> None:
    for store in all_stores():
        store._become_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
