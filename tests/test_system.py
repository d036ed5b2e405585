"""The limits on threads and memory are the least that the environment, affinity, cgroups and threadpoolctl allow."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl

from xpnn import system as limits
from xpnn.system import thread_limit


@pytest.fixture(autouse=True)
def write_cgroups(monkeypatch, tmp_path):
    """A machine of 16 cores, whose cgroup files are those that the test writes."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(16)), raising=False)
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "own")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    limits._quota.cache_clear()
    yield write
    limits._quota.cache_clear()


@pytest.mark.parametrize(
    ("value", "threads"), [("3", 3), (" 2 ", 2), ("4,2", 4), ("64", 16), ("", 16), ("0", 16), ("-1", 16), ("all", 16)]
)
def test_omp_num_threads(monkeypatch, value, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert thread_limit() == threads


def test_affinity_counts_as_it_is_now(monkeypatch):
    assert thread_limit() == 16
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {3, 9})
    assert thread_limit() == 2


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"own": "0::/", "cpu.max": "max 100000"}, 16),
        ({"own": "0::/", "cpu.max": "250000 100000"}, 3),
        ({"own": "0::/", "cpu.max": "10000 100000"}, 1),
        ({"own": "0::/not/mounted", "cpu.max": "400000 100000"}, 4),
        ({"own": "0::/job/task", "job/cpu.max": "100000 50000", "job/task/cpu.max": "800000 100000"}, 2),
        ({"own": "0::/job", "other/cpu.max": "100000 100000"}, 16),
        ({"own": "4:cpu,cpuacct:/not/mounted", **version_1("cpu", "500000")}, 5),
        ({"own": "5:memory:/\n4:cpu,cpuacct:/a:b", **version_1("cpu", "-1")}, 16),
        ({"own": "4:cpu,cpuacct:/job", **version_1("cpu,cpuacct/job", "600000")}, 6),
    ],
)
def test_cgroup_quotas(write_cgroups, files, threads):
    write_cgroups(files)
    assert thread_limit() == threads


GB, V1_UNLIMITED = "1000000000", str(2**63 - 4096)


@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="Windows refuses what it cannot grant")
@pytest.mark.parametrize(
    ("files", "is_limited"),
    [
        ({"own": "0::/", "memory.max": "max"}, False),
        ({"own": "0::/not/mounted", "memory.max": GB}, True),
        ({"own": "0::/job/task", "job/memory.max": GB, "job/task/memory.max": "max"}, True),
        ({"own": "0::/job/task", "job/memory.max": "9" + GB, "job/task/memory.max": GB}, True),
        ({"own": "0::/job", "other/memory.max": GB}, False),
        ({"own": "5:memory:/not/mounted", "memory/memory.limit_in_bytes": GB}, True),
        ({"own": "5:memory:/", "memory/memory.limit_in_bytes": V1_UNLIMITED}, False),
        ({"own": "5:memory:/job/task\n4:cpu:/\n0::/", "memory/job/memory.limit_in_bytes": GB}, True),
    ],
)
def test_cgroup_memory_limits(write_cgroups, files, is_limited):
    write_cgroups(files)
    limits.require_memory("It", 10**9)
    refusal = pytest.raises(MemoryError, match="It needs 1.1 GB, but this container or job may use 1.0 GB")
    with refusal if is_limited else contextlib.nullcontext():
        limits.require_memory("It", 11 * 10**8)
    with pytest.raises(MemoryError):
        limits.require_memory("It", 10**18)


def test_threadpoolctl_limits_last_as_long_as_their_block(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    with threadpoolctl.threadpool_limits(2):
        with threadpoolctl.threadpool_limits(1, user_api="blas"):
            assert thread_limit() == 1
        assert thread_limit() == 2
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert thread_limit() == 16


def test_one_threads_own_limit_does_not_spread_through_threadpoolctl():
    def pool_worker():
        limits.limit_this_thread(1)
        with threadpoolctl.threadpool_limits(4):
            return thread_limit()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(pool_worker).result() == 1
    assert thread_limit() == 16


def test_cache_sizes_are_those_of_the_data_caches(monkeypatch, tmp_path, write_cgroups):
    monkeypatch.setattr(limits, "CACHES", tmp_path)
    for index, cache in enumerate([("1", "Instruction", "32K"), ("1", "Data", "48K"), ("2", "Unified", "1280K")]):
        write_cgroups(
            {f"index{index}/{name}": text for name, text in zip(("level", "type", "size"), cache, strict=True)}
        )
    assert [limits.cache_bytes(level) for level in (1, 2, 3)] == [48 * 1024, 1280 * 1024, None]
