"""Where this process runs: its rank, and the cores that it can count on."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from statsagg._schema import places

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MEMORY_FILES = (  # The limit, the use, and the cache that can be dropped. Versions 2 and 1.
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def watching_is_off() -> bool:
    return _is_set("STATSAGG_DISABLE")


def stores_source() -> bool:
    """Whether the text of a hot line may be recorded."""
    return not _is_set("STATSAGG_NO_SOURCE")


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")


def rank() -> int | None:
    """From `RANK`, else from `torch.distributed` if that is running, else from Slurm."""
    if (given := _from_environment("RANK")) is not None:
        return given
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return _from_environment("SLURM_PROCID") if _from_environment("SLURM_NTASKS", 1) != 1 else None


def host_name() -> str:
    number = rank()
    return platform.node() if number is None else places.rank_host(number)


def cores() -> float:
    """This rank's share of the cores, by affinity, cgroup quota and the ranks on the host."""
    total = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else total
    ranks = _from_environment("LOCAL_WORLD_SIZE") or 1
    # A launcher that pins each rank to its share has divided the cores already.
    pinned = allowed * ranks <= total and ranks > 1 and _parent_has_more_cores(allowed)
    return min(allowed if pinned else allowed / ranks, cgroup_quota() / ranks)


def cgroup_quota(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> float:
    """The tightest CPU limit, in cores, on this process's cgroup or one above it."""
    return min(map(_limit, _cgroups("cpu", root, membership)), default=float("inf"))


def cgroup_memory(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> tuple[float, float]:
    """The tightest memory limit likewise, and how much of it is in use, in bytes."""
    found = [(float("inf"), 0.0)]
    for group in _cgroups("memory", root, membership):
        for limit_file, use_file, cache in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # "max" means no limit.
                limit, used = (int((group / name).read_text()) for name in (limit_file, use_file))
                parts = dict(
                    line.split() for line in (group / "memory.stat").read_text().splitlines()
                )
                found.append((limit, used - int(parts.get(cache, 0))))
    return min(found)


def _cgroups(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    """Version 1 may list controllers in one order, and name their folder in another."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, listed, path = line.split(":", 2)
            if not listed or controller in listed.split(","):
                group, in_order = Path(path.lstrip("/")), ",".join(sorted(listed.split(",")))
                for folder in {listed, in_order, listed and controller}:
                    yield from (root / folder / above for above in (group, *group.parents))


def _limit(group: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # Versions 2 and 1.
        with suppress(OSError, ValueError):  # "max" means no limit.
            quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
            if quota > 0:
                return quota / period
    return float("inf")


def _parent_has_more_cores(allowed: int) -> bool:
    with suppress(OSError):
        return len(os.sched_getaffinity(os.getppid())) > allowed
    return False


def _from_environment(name: str, default: int | None = None) -> int | None:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else default
