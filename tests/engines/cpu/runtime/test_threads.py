"""Any number of threads gives the same bits, and no more are started than the limits allow."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.engines.cpu.machines import sharing_small_work, use_threads
from tests.engines.random_programs import run_large_network, run_random_function, run_random_network
from tests.interrupts import interrupted_at
from xpnn.engines.cpu.runtime.thread_pool import POOL
from xpnn.system import thread_limit


def bits_by_threads(monkeypatch, program, seed):
    """The distinct results that several numbers of threads give."""
    results = set()
    for threads in (1, 2, 3, 8):
        use_threads(monkeypatch, threads)
        results.add(b"".join(array.tobytes() for array in program(seed, compile=True).values()))
    return results


@pytest.mark.parametrize(
    ("program", "seed"), [(run_random_function, n) for n in range(18)] + [(run_random_network, n) for n in range(9)]
)
def test_any_number_of_threads_gives_the_same_bits(monkeypatch, program, seed):
    with sharing_small_work(parts=(0, 2, 8)[seed % 3], strip=3 * (seed % 2)):
        assert len(bits_by_threads(monkeypatch, program, seed)) == 1


@pytest.mark.parametrize("seed", range(6))
def test_a_large_network_gives_the_same_bits_however_it_is_shared(monkeypatch, seed):
    assert len(bits_by_threads(monkeypatch, run_large_network, seed)) == 1


def test_ctrl_c_after_any_call_leaves_the_helpers_to_the_next_run():
    def is_interrupted(call):
        return interrupted_at(call, lambda: POOL.lead(2, lambda shares: True))

    assert POOL.lead(2, lambda shares: POOL.lead(2, lambda inner: (shares, inner) == (2, 1)))
    for calls in itertools.takewhile(is_interrupted, itertools.count()):
        assert POOL.lead(2, lambda shares: shares == 2), calls
    assert calls >= 3


COUNT_THREADS = """
import hashlib, os, threading, numpy as np, threadpoolctl, xpnn

X = np.random.default_rng(0).normal(size=(1000, 256)).astype(np.float32)

def report():
    net = xpnn.MLP([256, 256, 256], compile=True, seed=0)
    xpnn.Trainer(net, "squared_error", batch_size=256).fit(X, X)
    print(threading.active_count(), hashlib.sha256(net.predict(X)).hexdigest())

with threadpoolctl.threadpool_limits(1):
    report()
os.environ["OMP_NUM_THREADS"] = "1"
report()
os.environ["OMP_NUM_THREADS"] = "2"
cores = os.sched_getaffinity(0)
os.sched_setaffinity(0, [min(cores)])
report()
os.sched_setaffinity(0, cores)
report()
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it sets the affinity")
def test_a_fit_starts_a_second_thread_only_when_every_limit_allows_it(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    if thread_limit() < 2:
        pytest.skip("there is one core")
    run = subprocess.run([sys.executable, "-c", COUNT_THREADS], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    threads, digests = np.array([line.split() for line in run.stdout.splitlines()]).T
    assert threads.tolist() == ["1", "1", "1", "2"]
    assert len(set(digests)) == 1
