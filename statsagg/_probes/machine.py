"""Where this process runs: its rank, and the cores that it can count on."""

import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

from statsagg._schema import places

_CGROUPS = Path("/sys/fs/cgroup")


def watching_is_off() -> bool:
    return os.environ.get("STATSAGG_DISABLE", "").lower() not in ("", "0", "false", "no", "off")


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


def cgroup_quota(root: Path = _CGROUPS, membership: Path = Path("/proc/self/cgroup")) -> float:
    """The tightest CPU limit, in cores, on this process's cgroup or one above it."""
    limits = [float("inf")]
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            group = Path(path.lstrip("/"))
            limits += (_limit(root / controllers / above) for above in (group, *group.parents))
    return min(limits)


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
