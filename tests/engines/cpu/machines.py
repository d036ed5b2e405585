"""Makes the CPU engine believe in another processor, or in more threads than a small program would be given."""

import contextlib
import dataclasses
import math
import tempfile

import pytest

from xpnn.compiler import partition
from xpnn.engines.cpu import call, library, matmul, plans, strips, target, walk

HOST = target.host()
SSE2 = {"64bit", "cmov", "sse", "sse2"}
SSE4 = SSE2 | {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"}
AVX2 = SSE4 | {"avx", "avx2", "fma", "bmi", "bmi2"}
X86 = {
    "sse2": SSE2,
    "sse4": SSE4,
    "avx": SSE4 | {"avx"},
    "avx2": AVX2,
    "avx512": AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
}
RUNNABLE = [name for name, features in X86.items() if HOST.is_x86 and features <= HOST.features]


def use_processor(monkeypatch, features, triple=HOST.triple):
    cpu = "x86-64" if triple.startswith("x86") else "generic"
    monkeypatch.setattr(target, "host", lambda: target.Target(triple, cpu, frozenset(features)))


def use_wide_vectors(monkeypatch):
    """The loops and tiles of AVX-512, on any processor. LLVM splits each vector into those that the host has."""
    monkeypatch.setattr(target.Target, "vector_bytes", 64)
    monkeypatch.setattr(target.Target, "registers", 32)
    monkeypatch.setattr(target, "host", lambda: dataclasses.replace(HOST, cpu="x86-64" if HOST.is_x86 else "generic"))


def use_threads(monkeypatch, threads):
    monkeypatch.setattr(call, "thread_limit", lambda: threads)


@contextlib.contextmanager
def sharing_small_work(parts, skips=None, strip=None):
    """Treat every program as worth many threads, and cut its sums into `parts` where that can be, or with 0 never.

    With `skips` every product that can skips zeros, however few it has. With False none does. `strip` is the length
    of all strips.
    """
    forget_programs()
    with pytest.MonkeyPatch.context() as monkeypatch, tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("XPNN_CACHE", folder)  # the cache's keys know nothing of these patches
        monkeypatch.setattr(partition, "useful_workers", lambda work, cores: parts or 64)
        monkeypatch.setattr(partition, "WORK_PER_BARRIER", 0)
        monkeypatch.setattr(partition, "WORTHWHILE_SAVING", 1e-9 if parts else math.inf)
        monkeypatch.setattr(walk, "LEAST_SAVING", 0)
        if strip:
            monkeypatch.setattr(strips, "UNIT", strip)
            monkeypatch.setattr(strips, "STRIP_BYTES", 1)
            monkeypatch.setattr(strips, "TIMES_THE_WEIGHTS", 0)
        if skips is not None:
            monkeypatch.setattr(matmul, "_may_be_sparse", lambda node: skips)
            monkeypatch.setattr(plans.Planner, "_dense_cycles", lambda self, left, right: 1e12)
        try:
            yield
        finally:
            forget_programs()


def forget_programs():
    library._program.cache_clear()
