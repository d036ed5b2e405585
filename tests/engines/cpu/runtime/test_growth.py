"""Fit after fit in one process leaves no memory, threads or native code behind."""

import gc
import itertools
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import xpnn
from tests.engines.cpu.machines import sharing_small_work, use_target, use_threads
from xpnn.engines import compiling
from xpnn.engines.cpu.runtime import code_cache, jit

X = np.random.default_rng(0).normal(size=(40, 16)).astype(np.float32)


def fit(hidden=64, seed=0):
    net = xpnn.MLP([16, hidden, 16], compile=True, seed=seed)
    xpnn.Trainer(net, "squared_error", xpnn.SGD(1e-3 / (seed + 1)), batch_size=16).fit(X, X)


def growth(work):
    """The bytes that `work` leaves allocated."""
    gc.collect()
    tracemalloc.start()
    try:
        work()
        gc.collect()
        # CPython keeps up to 4,096 names that C code has looked up. How many depends on their addresses.
        (sys._clear_internal_caches if sys.version_info >= (3, 13) else sys._clear_type_cache)()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_new_networks_leave_no_memory_or_threads(monkeypatch):
    use_threads(monkeypatch, 3)
    with sharing_small_work(parts=0):
        fit()
        threads = threading.active_count()
        fewer = growth(lambda: [fit(seed=seed) for seed in range(50)])  # which fills the cache of graphs
        assert growth(lambda: [fit(seed=seed) for seed in range(50, 150)]) < fewer + 100_000  # each state is 10,000
    assert threading.active_count() <= threads


def test_a_long_run_with_changing_sizes_and_settings_does_not_grow():
    trainer = xpnn.Trainer(xpnn.MLP([16, 64, 16], compile=True, seed=0), "squared_error", "sgd")

    rates = itertools.count()

    def steps(count):
        for step in range(count):
            rows = 9 + step % 8
            if step % 20 == 0:
                trainer.optimizer = xpnn.SGD(1e-3 / (next(rates) + 1))
            trainer.step(X[:rows], X[:rows])
        compiling._place_for_graph.cache_clear()  # the test above shows that it is bounded

    steps(40)
    assert growth(lambda: steps(1000)) < growth(lambda: steps(200)) + 10_000


@pytest.mark.usefixtures("no_cached_code")
def test_native_code_is_freed_once_the_cache_and_its_networks_let_go(monkeypatch):
    libraries = weakref.WeakSet()

    def watched(library, objects, link=jit.Library.link):
        libraries.add(library)
        link(library, objects)

    monkeypatch.setattr(jit.Library, "link", watched)
    monkeypatch.setattr(code_cache, "FUNCTIONS_KEPT", 10)
    for hidden in (3, 7, 13):
        fit(hidden)
    assert len(libraries) == 3
    code_cache._program.cache_clear()
    gc.collect()
    assert len(libraries) == 1


def test_fewer_threads_run_in_the_memory_of_more(monkeypatch):
    net = xpnn.Network([xpnn.Dense(16, 256), xpnn.BatchNorm(256), xpnn.Dense(256, 16)], compile=True, seed=0)
    trainer, many = xpnn.Trainer(net, "squared_error"), np.resize(X, (2000, 16))
    use_threads(monkeypatch, 2)
    trainer.step(many, many)
    use_threads(monkeypatch, 1)
    assert growth(lambda: trainer.step(many, many)) < 2000 * 256 * 4 / 4  # a quarter of one layer's outputs


def test_a_large_batch_needs_memory_only_for_a_strip_of_it(monkeypatch):
    use_target(monkeypatch, cores=2)
    many, labels = np.resize(X, (50_000, 16)), np.arange(50_000) % 300
    trainer = xpnn.Trainer(xpnn.MLP([16, 64, 300], compile=True, seed=0), "cross_entropy")
    assert growth(lambda: trainer.step(many, labels)) < 50_000 * 300 * 4 / 4  # a quarter of the logits alone
