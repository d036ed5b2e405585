"""The number of threads follows what is faster. The times here are made up, so that no test depends on a clock."""

import collections
import itertools
import types

import numpy as np
import pytest

import xpnn
from tests.engines.cpu.machines import forget_programs, use_threads
from xpnn.engines.cpu.runtime import call
from xpnn.engines.cpu.runtime.autotune import ThreadTuner


def seconds_taken(tuner, microseconds, batches, batches_in_a_call):
    """Run batches that take so many microseconds with each number of threads."""
    total = 0.0
    while batches > 0:
        threads, most = tuner.plan()
        count = min(most, batches_in_a_call)
        tuner.record(seconds := 1e-6 * microseconds[threads] * count, count)
        total, batches = total + seconds, batches - count
    return total


@pytest.mark.parametrize("batches_in_a_call", [1, 500])
@pytest.mark.parametrize(
    ("first", "microseconds"),
    [
        (2, {1: 20, 2: 32}),
        (1, {1: 20, 2: 12}),
        (2, {1: 40, 2: 21}),
        (3, {1: 40, 2: 21, 3: 30}),
        (2, {1: 80, 2: 50, 4: 30, 8: 20, 16: 35}),
        (16, {1: 30, 2: 20, 4: 25, 8: 30, 16: 45}),
    ],
)
def test_a_long_run_takes_little_longer_than_with_the_best_number(first, microseconds, batches_in_a_call):
    tuner = ThreadTuner(first, max(microseconds))
    taken = seconds_taken(tuner, microseconds, 100_000, batches_in_a_call)
    assert taken < 1.03 * 100_000 * 1e-6 * min(microseconds.values())


def test_the_choice_follows_a_machine_that_changes():
    tuner = ThreadTuner(2, 2)
    for microseconds in ({1: 20, 2: 12}, {1: 20, 2: 32}, {1: 20, 2: 12}):
        assert seconds_taken(tuner, microseconds, 200_000, 500) < 1.05 * 200_000 * 1e-6 * min(microseconds.values())


def test_one_pause_in_a_trial_does_not_end_the_tuning():
    tuner = ThreadTuner(2, 2)
    while tuner.plan()[0] == 2:
        seconds_taken(tuner, {2: 12}, 1, 1)
    tuner.record(60.0, 1)
    assert seconds_taken(tuner, {1: 20, 2: 32}, 200_000, 500) < 1.1 * 200_000 * 20e-6


def test_a_few_long_steps_are_not_spent_on_a_trial():
    assert seconds_taken(ThreadTuner(2, 2), {1: 2e5, 2: 1e5}, 50, 1) == pytest.approx(5)


def test_a_change_of_threads_in_the_middle_of_a_fit_changes_no_bit(monkeypatch):
    X = np.random.default_rng(0).normal(size=(6000, 54)).astype(np.float32)
    ticks, stretches, run_stretch = itertools.count(), collections.Counter(), call.Call._run_stretch

    def counted(self, arrays, begin, end, shares):
        stretches[shares] += 1
        return run_stretch(self, arrays, begin, end, shares)

    def fit(threads):
        use_threads(monkeypatch, threads)
        net = xpnn.MLP([54, 100, 54], compile=True, seed=0)
        return xpnn.Trainer(net, "squared_error", batch_size=128).fit(X, X, epochs=6), net.weights()

    forget_programs()
    monkeypatch.setattr(call, "time", types.SimpleNamespace(perf_counter=lambda: 0.01 * next(ticks)))
    monkeypatch.setattr(call.Call, "_run_stretch", counted)
    shared = fit(2)
    assert stretches.keys() == {1, 2}
    np.testing.assert_equal(shared, fit(1))
    forget_programs()
