"""Reads a process's memory, descriptors, threads and limits, less often as it ages."""

import itertools
import os
import shutil
import sys
import time
import weakref
from contextlib import suppress
from typing import Any

import psutil
import threadpoolctl

from statsagg._core import tags
from statsagg._core.pull import store_of
from statsagg._core.recorders import Recorder
from statsagg._core.series import Kind
from statsagg._core.store import Store
from statsagg._probes import machine
from statsagg._probes.fuse import Fuse
from statsagg._probes.scope import Scope
from statsagg_writers import clean_text

_FIRST_SECS = 0.2  # A process that ends sooner is not worth a reading of several milliseconds.
_GAP_FOR_AGE, _LONGEST_GAP_SECS = 0.4, 60.0
_EARLY_READINGS, _EARLY_CPU_SHARE, _CPU_SHARE = 6, 0.02, 0.001
_YOUNG_SECS = 10
_KEPT_READINGS = 64
_WORTH_FOLLOWING = {tags.PRIVATE_MEMORY: 5e6, tags.OPEN_FILES: 5}
_SHARED_MEMORY = "/dev/shm"

_pools: tuple[int, Any] = 0, None
_of_stores: "weakref.WeakKeyDictionary[Store, dict[str, Vitals]]" = weakref.WeakKeyDictionary()


class Trend:
    """How fast a quantity has kept rising. One that rose and then levelled off has not."""

    def __init__(self) -> None:
        self._points: list[tuple[float, float]] = []

    def add(self, when: float, value: float) -> tuple[float, float]:
        """The steady rise over its later readings, in all and in a second. It takes four."""
        points = self._points = [
            *self._points[:: 1 + (len(self._points) >= _KEPT_READINGS)],
            (when, value),
        ]
        if len(points) < 4:
            return 0.0, 0.0
        marks = [points[len(points) * third // 3 - (third == 3)] for third in (1, 2, 3)]
        marks = marks if len(points) > 4 else points[1:]
        rates = [(v2 - v1) / (t2 - t1) for (t1, v1), (t2, v2) in itertools.pairwise(marks)]
        rate = max(0.0, min(rates))
        return rate * (when - marks[0][0]), rate


class Vitals:
    """Of this process, as the worker or the main process that `name` says."""

    def __init__(self, name: str, run_began: float) -> None:
        self._name, self._born = name, time.monotonic()
        young = time.time() - run_began < _YOUNG_SECS  # Or short-lived workers would cost for good.
        self._due = self._born + (_FIRST_SECS if young else _YOUNG_SECS / 5)
        self._readings = 0 if young else _EARLY_READINGS
        self._pools_due = 0.0
        self._trends = {tags.PRIVATE_MEMORY: Trend(), tags.OPEN_FILES: Trend()}
        self._fuse: Fuse | None = None

    def read_if_due(self, scope: Scope) -> None:
        """From the sampler's thread."""
        if time.monotonic() >= self._due:
            self._guarded(scope).run(self._read, scope)

    def read_pools_if_due(self, scope: Scope) -> None:
        """From the working thread, as an OpenMP pool's size and the affinity are each thread's."""
        if (now := time.monotonic()) >= self._pools_due:
            self._pools_due = now + min(_LONGEST_GAP_SECS, 1 + now - self._born)
            self._guarded(scope).run(self._read_pools, scope)

    def _guarded(self, scope: Scope) -> Fuse:
        self._fuse = self._fuse or Fuse(scope, "the health of processes")
        return self._fuse

    def _read(self, scope: Scope) -> None:
        now, cpu, process = time.monotonic(), time.thread_time(), psutil.Process()
        readings: dict[str, float] = {tags.THREADS: process.num_threads(), **_limits()}
        with suppress(
            psutil.Error, AttributeError, OSError
        ):  # Not on every system, nor at a limit.
            readings[tags.OPEN_FILES] = process.num_fds()
            readings[tags.PRIVATE_MEMORY] = process.memory_full_info().uss
        rising = False
        for measure in self._trends.keys() & readings.keys():
            trend = self._trends[measure].add(now, readings[measure])
            rising |= trend[0] > _WORTH_FOLLOWING[measure]
            for label, value in zip((tags.RISE, tags.RISE_A_SECOND), trend, strict=True):
                self._gauge(scope, measure, label).add(value)
        for measure, value in readings.items():
            self._gauge(scope, measure).add(value)
        self._readings += 1
        share = _EARLY_CPU_SHARE if self._readings < _EARLY_READINGS or rising else _CPU_SHARE
        wanted = min(_LONGEST_GAP_SECS, max(_FIRST_SECS, _GAP_FOR_AGE * (now - self._born)))
        self._due = now + max(wanted, (time.thread_time() - cpu) / share)

    def _read_pools(self, scope: Scope) -> None:
        sizes: dict[str, int] = {}
        for pool in native_pools().info():
            name = clean_text(str(pool["internal_api"]))
            sizes[name] = max(sizes.get(name, 0), pool["num_threads"] or 0)
        for name, size in sizes.items():
            tag = f"{self._name}::{tags.POOL_THREADS}/{name}"
            scope.recorder(Kind.SCALAR, self._name, tags.POOL_THREADS, tag=tag, label=name).add(
                size
            )
        if hasattr(os, "sched_getaffinity"):
            cores = sorted(os.sched_getaffinity(0))
            self._gauge(scope, tags.ALLOWED_CORES).add(len(cores))
            self._gauge(scope, tags.AFFINITY, ",".join(map(str, cores))).add(len(cores))

    def _gauge(self, scope: Scope, measure: str, label: str = "") -> Recorder:
        return scope.recorder(Kind.SCALAR, self._name, measure, shown=not label, label=label)


def of_the_main_process(scope: Scope) -> Vitals:
    """The same from epoch to epoch, so that its trends go on."""
    store = store_of(scope.aggregator)
    made = Vitals(tags.MAIN, scope.began)
    return (
        made if store is None else _of_stores.setdefault(store, {}).setdefault(scope.pipeline, made)
    )


def native_pools() -> Any:
    """Finding them takes milliseconds, so it is done after imports only, and forks inherit it."""
    global _pools
    if _pools[0] != len(sys.modules):
        _pools = len(sys.modules), threadpoolctl.ThreadpoolController()
    return _pools[1]


def _limits() -> dict[str, float]:
    memory, (limit, used) = psutil.virtual_memory(), machine.cgroup_memory()
    found = {
        tags.MEMORY_LIMIT: min(limit, memory.total),
        tags.MEMORY_LEFT: min(limit - used, memory.available),
    }
    with suppress(AttributeError, OSError):
        found[tags.OPEN_FILES_LIMIT] = psutil.Process().rlimit(psutil.RLIMIT_NOFILE)[0]
    with suppress(OSError):
        found[tags.SHM_LIMIT], found[tags.SHM_USED], _ = shutil.disk_usage(_SHARED_MEMORY)
    return found
