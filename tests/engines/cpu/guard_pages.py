"""Compares compiled code with eager, with a forbidden page next to every buffer and every array of the user's.

A stray read or write kills the process, so the tests run this in one of its own. For a long run from any seed:

    python -m tests.engines.cpu.guard_pages FIRST_SEED LAST_SEED
"""

import ctypes
import faulthandler
import mmap
import sys

import numpy as np
import pytest

from tests.engines.cpu.machines import (
    RUNNABLE,
    X86,
    sharing_small_work,
    use_processor,
    use_target,
    use_threads,
    use_vectors,
)
from tests.engines.exact_programs import run_exact_function
from tests.engines.random_programs import (
    assert_agree,
    run_derived_function,
    run_large_network,
    run_random_function,
    run_random_network,
)
from xpnn.engines import variables
from xpnn.engines.cpu.engine import CpuEngine
from xpnn.engines.cpu.runtime import call
from xpnn.engines.cpu.runtime.autotune import ThreadTuner

PROT_NONE = 0
CACHE_KILOBYTES = [(8, 16), (32, 256), (48, 1024), (128, 16384)]  # the first cuts even small products into blocks


def fenced(size, at_end, readable_after=0):
    """Zeroed bytes that begin right after a forbidden page, or end `readable_after` bytes before one."""
    inside = -(-(size + readable_after) // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (pages[: mmap.PAGESIZE], pages[-mmap.PAGESIZE :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), mmap.PAGESIZE, PROT_NONE) == 0
    start = mmap.PAGESIZE + (inside - size - readable_after if at_end else 0)
    return pages[start : start + size]


def put_up_fences(monkeypatch, at_end):
    def allocate(xp, sizes):
        buffers = [fenced(size, at_end, variables.aligned(size) - size + variables.ALIGNMENT) for size in sizes]
        return buffers, buffers

    class NumPyWithFences:
        """Stands in for the engine's NumPy, where it makes the outputs."""

        def __getattr__(self, name):
            return getattr(np, name)

        def empty(self, shape, dtype):
            return fenced(int(np.prod(shape)) * np.dtype(dtype).itemsize, at_end).view(dtype).reshape(shape)

    def moved(array):
        if array.ndim == 2 and array.shape[1] > 1 and array.strides[1] != array.itemsize:
            return moved(np.ascontiguousarray(array.T).reshape(-1)).reshape(array.shape[::-1]).T
        place = NumPyWithFences().empty(array.shape, array.dtype)
        place[...] = array
        return place

    def run(self, inputs, order=call.IN_TURN, unfenced=call.Call.__call__):
        return unfenced(self, list(map(moved, inputs)), moved(order))

    monkeypatch.setattr(variables, "allocate", allocate)
    monkeypatch.setattr(call, "np", NumPyWithFences())
    monkeypatch.setattr(call.Call, "__call__", run)


def pass_columns_in_one_piece(monkeypatch):
    def run(self, data, batch_size, order, usual=CpuEngine.run):
        data = {name: np.asfortranarray(a) if isinstance(a, np.ndarray) else a for name, a in data.items()}
        return usual(self, data, batch_size, order)

    monkeypatch.setattr(CpuEngine, "run", run)


def change_threads_often(monkeypatch, rng):
    def plan(tuner, usual=ThreadTuner.plan):
        return max(1, usual(tuner)[0] >> int(rng.integers(3))), int(rng.integers(1, 4))

    monkeypatch.setattr(ThreadTuner, "plan", plan)


def compare(seed):
    rng = np.random.default_rng([seed, 1])
    programs = [run_random_function, run_derived_function, run_exact_function, run_random_network, run_large_network]
    program = rng.choice(programs, p=[0.25, 0.15, 0.28, 0.22, 0.1])
    processor, threads, parts = map(
        rng.choice, (["host", "host", "wide", "wide", *RUNNABLE], [2, 3, 5, 8], [0, 1, 2, 2, 4, 8])
    )
    skips, strip = rng.random() < 0.5 or None, int(rng.choice([0, 1, 3, 17]))
    l1, l2 = CACHE_KILOBYTES[rng.integers(len(CACHE_KILOBYTES))]
    setting = f"{processor}, {threads} threads, {parts} parts, {skips=}, {strip=}, {l1=}, {l2=}"
    print(seed, program.__name__, setting, flush=True)  # noqa: T201
    try:
        expected = program(seed, compile=False)
    except FloatingPointError:  # as one program in some hundreds does
        with pytest.raises(FloatingPointError):
            program(seed, compile=True)
        return
    results = []
    with sharing_small_work(int(parts), skips, strip):
        for run, (at_end, threads_now) in enumerate([(True, threads), (True, 1), (False, threads)]):
            with pytest.MonkeyPatch.context() as monkeypatch:
                put_up_fences(monkeypatch, at_end)
                use_threads(monkeypatch, int(threads_now))
                if processor == "wide":
                    use_vectors(monkeypatch, 64)
                elif processor != "host":
                    use_processor(monkeypatch, X86[processor])
                use_target(monkeypatch, l1_bytes=l1 << 10, l2_bytes=l2 << 10)
                if (seed + run) % 2:
                    pass_columns_in_one_piece(monkeypatch)
                if not at_end:
                    change_threads_often(monkeypatch, rng)
                results.append(program(seed, compile=True))
    assert_agree(results[0], expected)
    np.testing.assert_equal(results[1:], [results[0]] * 2)


if __name__ == "__main__":
    faulthandler.enable()
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        compare(seed)
