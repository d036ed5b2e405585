"""Has the CPU engine generate code for another processor or tuning, and run it on any number of threads."""

import contextlib
import math
from dataclasses import replace

import pytest

from xpnn.engines.cpu import target
from xpnn.engines.cpu.runtime import call, code_cache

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


def use_target(monkeypatch, **fields):
    """Change these fields of the target, on top of any earlier change."""
    changed = replace(target.host(), **fields)
    monkeypatch.setattr(target, "host", lambda: changed)


def use_processor(monkeypatch, features, triple=HOST.triple):
    cpu = "x86-64" if triple.startswith("x86") else "generic"
    other, now = target.processor(triple, cpu, frozenset(features)), target.host()
    use_target(monkeypatch, **vars(other) | {"cores": now.cores, "tuning": now.tuning})


def use_vectors(monkeypatch, size):
    """The loops and tiles for vectors of so many bytes, on any processor. LLVM splits those that the host lacks."""
    use_target(monkeypatch, vector_bytes=size, registers=32 if size == 64 else 16)


def use_threads(monkeypatch, threads):
    monkeypatch.setattr(call, "thread_limit", lambda: threads)


@contextlib.contextmanager
def sharing_small_work(parts, skips=None, strip=None):
    """Treat every program as worth many threads, and do its sums in `parts` where that can be, or with 0 never.

    With `skips` every product that can skips zeros, however few it has. With False none does. `strip` is the length
    of all strips.
    """
    tuning = target.Thresholds(
        work_for_two_workers=0,
        work_per_worker_squared=1,
        work_per_barrier=0,
        least_saving_of_parts=1e-9 if parts else math.inf,
        least_saving_of_unrolling=0,
        strip_length=strip or None,
        skips_zeros=skips,
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_target(monkeypatch, cores=parts or 64, tuning=tuning)
        yield


def forget_programs():
    code_cache._program.cache_clear()
    code_cache._machine_code.cache_clear()
    code_cache._library.cache_clear()
