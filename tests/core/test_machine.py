import math
import os
import platform

import pytest

from statsagg._probes import machine

V1_QUOTA, V1_PERIOD = "cpu,cpuacct/job/cpu.cfs_quota_us", "cpu,cpuacct/job/cpu.cfs_period_us"


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in ("RANK", "LOCAL_WORLD_SIZE", "SLURM_PROCID", "SLURM_NTASKS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        (
            "3:cpuacct,cpu:/",
            {f"cpu,cpuacct/cpu.cfs_{k}_us": v for k, v in (("quota", "300"), ("period", "100"))},
            3,
        ),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "200000 100000"}, 2),
        ("0::/a:b", {"a:b/cpu.max": "50000 100000"}, 0.5),
        ("0::/path/on/the/host", {"cpu.max": "300000 100000"}, 3),
        ("4:memory:/x\n3:cpu,cpuacct:/job", {V1_QUOTA: "250000\n", V1_PERIOD: "100000\n"}, 2.5),
        ("3:cpu,cpuacct:/job", {V1_QUOTA: "-1\n", V1_PERIOD: "100000\n"}, math.inf),
        ("3:cpuset:/", {"cpuset/cpu.max": "100000 100000"}, math.inf),
        ("0::/", {"cpu.max": ""}, math.inf),
    ],
)
def test_the_quota_is_the_tightest_above_this_process(tmp_path, membership, files, cores):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.cgroup_quota(tmp_path, tmp_path / "membership") == cores


def test_without_cgroups_there_is_no_quota(tmp_path):
    assert machine.cgroup_quota(tmp_path, tmp_path / "missing") == math.inf


@pytest.mark.parametrize(
    ("environment", "host"),
    [
        ({}, platform.node()),
        ({"RANK": "0"}, "rank 0"),
        ({"RANK": "12", "SLURM_PROCID": "3", "SLURM_NTASKS": "4"}, "rank 12"),
        ({"SLURM_PROCID": "3", "SLURM_NTASKS": "4"}, "rank 3"),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "1"}, platform.node()),
        ({"RANK": "-1"}, platform.node()),
        ({"RANK": "captain"}, platform.node()),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_host_is_named_by_its_rank(monkeypatch, environment, host):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert machine.host_name() == host


def test_ranks_on_one_host_share_its_cores(monkeypatch):
    alone = machine.cores()
    assert 0 < alone <= len(os.sched_getaffinity(0))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert machine.cores() == alone / 4


def test_the_memory_limit_leaves_out_cache_that_can_be_dropped(tmp_path):
    files = {
        "memory.max": "1000",
        "memory.current": "700",
        "memory.stat": "anon 1\ninactive_file 300",
    }
    for name, text in {**files, "membership": "0::/a"}.items():
        (tmp_path / name).write_text(text)
    assert machine.cgroup_memory(tmp_path, tmp_path / "membership") == (1000, 400)
