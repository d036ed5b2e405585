"""Divergence, Ctrl-C, threads and fork leave a usable network, and the process as it was found."""

import _thread
import copy
import itertools
import multiprocessing
import random
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import xpnn
from tests.interrupts import interrupted_at
from xpnn.backend import to_numpy

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 200, 64)).astype(np.float32)
PATIENCE = 120  # seconds, after which a test is taken to hang


def new_trainer(options, seed=0, optimizer="adam"):
    """Large enough that compiled code shares each batch among threads."""
    return xpnn.Trainer(xpnn.MLP([64, 128, 64], seed=seed, **options), "squared_error", optimizer, batch_size=64)


def weights_of(net):
    return {name: to_numpy(W) for name, W in net.weights().items()}


def trained(options, seed=0):
    trainer = new_trainer(options, seed)
    trainer.fit(X, Y, 5)
    return weights_of(trainer.net)


@pytest.mark.parametrize(
    ("optimizer", "scale"),
    [(xpnn.SGD(1e-3), 1e30), (xpnn.SGD(1e37), 1e3), (xpnn.Adam(), 3e10)],
    ids=["the loss", "a weight", "the optimizer's memory"],
)
def test_divergence_raises_and_the_whole_state_goes_back(engine, optimizer, scale):
    trainer = new_trainer(engine, optimizer=optimizer)
    if optimizer.lr < 1:
        trainer.fit(X, Y)
    twin = copy.deepcopy(trainer)
    with pytest.raises(xpnn.DivergenceError, match="Lower the learning rate"):
        trainer.fit(scale * X[:64], Y[:64])
    np.testing.assert_equal(weights_of(trainer.net), weights_of(twin.net))
    trainer.optimizer = twin.optimizer = type(optimizer)(1e-3)
    assert trainer.fit(X, Y, 2) == twin.fit(X, Y, 2)


@pytest.mark.parametrize("has_terms", [False, True])
@pytest.mark.parametrize("batch_size", [4, None])
def test_a_loss_that_is_not_finite_at_the_start_is_not_blamed_on_the_rate(engine, has_terms, batch_size):
    loss = xpnn.Objective(xpnn.pure(lambda xp, net, X: xp.log(-1 - net(X) ** 2)))
    net = xpnn.MLP([64, 1], seed=0, **engine)
    trainer = xpnn.Trainer(net, {"a": loss} if has_terms else loss, batch_size=batch_size)
    data = {"a": X[:16]} if has_terms else X[:16]
    for call in (lambda: trainer.fit(data, epochs=3), lambda: trainer.step(data)):
        with pytest.raises(xpnn.DivergenceError, match="at the starting weights, so no step was taken"):
            call()


def test_a_rate_that_is_too_high_leaves_finite_weights(engine):
    trainer = new_trainer(engine, optimizer=xpnn.SGD(5.0))
    with pytest.raises(xpnn.DivergenceError, match="Lower the learning rate"):
        trainer.fit(X, Y, 100)
    assert all(np.isfinite(W).all() for W in weights_of(trainer.net).values())


def test_going_back_never_undoes_set_weights(engine):
    net = xpnn.MLP([64, 300, 64], seed=0, **engine)  # too large to be copied before every step
    trainer = xpnn.Trainer(net, "squared_error")
    trainer.step(X[:2], Y[:2])
    net.set_weights({"1.b": np.arange(64)})
    with pytest.raises(xpnn.DivergenceError):
        trainer.step(1e30 * X[:2], Y[:2])
    assert weights_of(net)["1.b"][:, 0].tolist() == list(range(64))


class Count(xpnn.Optimizer):
    """Moves every weight by exactly 1, so that half of a step leaves weights that differ."""

    lr = 1.0

    def update(self, xp, W, dW, memory, lr, t):
        return W + 1.0 + 0.0 * dW, {}


def test_ctrl_c_stops_a_long_fit_between_two_steps(engine):
    net = xpnn.MLP([64, 128, 64], "tanh", init="zeros", **engine)
    trainer, rows = xpnn.Trainer(net, "squared_error", Count(), batch_size=64), np.tile(X, (50, 1))
    trainer.fit(X, Y)
    alarm = threading.Timer(0.1, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012 (the alarm may ring at once)
        alarm.start()
        trainer.fit(rows, rows, 10_000)
    (steps,) = {value for W in weights_of(net).values() for value in np.unique(W)}
    trainer.fit(X, Y)
    assert {value for W in weights_of(net).values() for value in np.unique(W)} == {steps + 4}


@pytest.mark.parametrize("compile", [False, True])
def test_ctrl_c_at_any_call_of_a_step_leaves_a_network_that_trains(compile):
    # Without inputs or targets the only gradient is the decay's, which treats all weights alike.
    X, Y = np.zeros((2, 4, 1), np.float32)
    net = xpnn.Network([xpnn.Dense(1, 1, bias=False, init=lambda *_: np.ones((1, 1)))] * 2, compile=compile)
    trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(1e-3, weight_decay=1.0))
    trainer.fit(X, Y)
    for call in itertools.count():
        error = interrupted_at(call, lambda: trainer.step(X, Y))  # kept, as a notebook keeps its traceback
        trainer.fit(X, Y)
        assert net.weights()["0.W"] == net.weights()["1.W"], call
        if error is None:
            break
    assert call > 20


@pytest.mark.parametrize("optimizer", ["bfgs", "adam"])
def test_ctrl_c_at_any_call_of_a_fit_leaves_nothing_set_and_no_lock_held(optimizer):
    loss = xpnn.Objective(xpnn.pure(lambda xp, net, X: (net(X) - 1) ** 2))
    trainer = xpnn.Trainer(xpnn.MLP([64, 1], compile=True, seed=0), {"a": loss}, optimizer)
    start, blas = trainer.net.weights(), ThreadpoolController().select(user_api="blas")

    def fit():
        try:
            trainer.fit({"a": X[:4]})
        finally:
            sys.setprofile(None)
            settings.append(np.geterr())

    with blas.limit(limits=2), ThreadPoolExecutor(1) as pool:
        settings = []
        fit()
        threads = blas.info()
        for call in itertools.count():
            error = interrupted_at(call, fit)  # kept, as a notebook keeps its traceback
            pool.submit(trainer.net.set_weights, start).result()
            assert [library.num_threads for library in blas.lib_controllers] == [n["num_threads"] for n in threads]
            assert settings[-1] == settings[0], call
            if error is None:
                break
    assert call > 200
    trainer.optimizer = "sgd"
    offset, trainer.loss = 1.0, xpnn.Objective(lambda xp, net, X: 0 * net(X) + offset)
    assert trainer.step(X) == 1
    offset = 2.0
    assert trainer.step(X) == 2


@pytest.mark.parametrize(("batch_size", "steps"), [(6, 1), (3, 2), (4, 2)], ids=["one", "whole", "short last"])
def test_after_ctrl_c_at_any_call_the_history_has_the_epochs_that_the_weights_have(batch_size, steps):
    net = xpnn.MLP([64, 64], init="zeros", compile=True)
    trainer = xpnn.Trainer(net, "squared_error", Count(), batch_size)
    trainer.fit(X[:6], Y[:6])
    for call in itertools.count(0, 7):
        epoch, weight, trainer.history = trainer.epoch, net.weights()["0.b"][0, 0], {"loss": []}
        is_whole = interrupted_at(call, lambda: trainer.fit(X[:6], Y[:6], 5)) is None
        assert len(trainer.history["loss"]) == trainer.epoch - epoch == (net.weights()["0.b"][0, 0] - weight) / steps
        if is_whole:
            break
    assert call > 100


def test_the_epochs_before_a_piece_raises_are_kept(on_backend):
    def rate(xp, steps):
        if float(steps[0, 0]) == 5:
            raise KeyboardInterrupt
        return 0.01

    options = {**on_backend, "compile": False}
    interrupted = new_trainer(options, optimizer=xpnn.SGD(rate))
    interrupted.batch_size = None
    with pytest.raises(KeyboardInterrupt):
        interrupted.fit(X, Y, 20)
    assert interrupted.epoch == len(interrupted.history["loss"]) == 5


def test_the_steps_before_a_piece_raises_are_kept_after_a_compiled_fit_too():
    def rate(xp, steps):
        return {True: 0.01}[float(steps[0, 0]) < 50]

    trainer = xpnn.Trainer(xpnn.MLP([64, 64], seed=0), "squared_error", batch_size=None)
    trainer.fit(X, Y, 500)
    assert trainer.compiled
    trainer.optimizer = xpnn.SGD(rate)
    with pytest.raises(KeyError), pytest.warns(RuntimeWarning, match="Running eagerly"):
        trainer.fit(X, Y, 500)
    assert len(trainer.history["loss"]) == 50


@pytest.mark.parametrize(("batch_size", "epochs"), [(None, 9), (100, 4), (80, 3)], ids=["one", "whole", "short last"])
def test_the_epochs_before_a_divergence_are_kept(engine, batch_size, epochs):
    optimizer = xpnn.SGD(lambda xp, t: xp.where(t < 9, 0 * t + 0.01, xp.nan))
    diverging, shorter = (
        xpnn.Trainer(xpnn.MLP([64, 64], seed=0, **engine), "squared_error", optimizer, batch_size) for _ in "ab"
    )
    with pytest.raises(xpnn.DivergenceError):
        diverging.fit(X, Y, 20)
    assert diverging.history["loss"] == pytest.approx(shorter.fit(X, Y, epochs)["loss"], rel=1e-5)
    assert diverging.epoch == epochs


def test_ctrl_c_in_a_run_that_has_diverged_leaves_finite_weights(on_backend):
    def rate(xp, steps):
        if float(steps[0, 0]) == 3:
            raise KeyboardInterrupt
        return 1e30

    trainer = new_trainer({**on_backend, "compile": False}, optimizer=xpnn.SGD(rate))
    before = weights_of(trainer.net)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(X, Y)
    np.testing.assert_equal(weights_of(trainer.net), before)


def test_fits_in_several_threads_give_what_each_gives_alone(engine):
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda seed: trained(engine, seed), range(6), timeout=PATIENCE))
    np.testing.assert_equal(together, [trained(engine, seed) for seed in range(6)])


def test_many_threads_predict_with_one_network(engine):
    net, reference = (xpnn.MLP([64, 128, 64], seed=0, **options) for options in (engine, {"compile": False}))
    expected = reference.predict(X)
    picks = [np.random.default_rng(n).integers(0, len(X), (1, 200, 3000)[n % 3]) for n in range(120)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda rows: net.predict(X[rows]), picks, timeout=PATIENCE))
    np.testing.assert_allclose(np.concatenate(answers), expected[np.concatenate(picks)], atol=1e-4)


def test_a_network_that_is_being_trained_refuses_a_second_fit():
    inside, may_go_on = threading.Event(), threading.Event()

    def rate(xp, steps):
        inside.set()
        assert may_go_on.wait(PATIENCE)
        return 1e-3

    first = new_trainer({"compile": False}, optimizer=xpnn.SGD(rate))
    second = xpnn.Trainer(first.net, "squared_error")
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(first.fit, X, Y, 2)
        assert inside.wait(PATIENCE)
        try:
            for change in (lambda: second.fit(X, Y), lambda: first.fit(X, Y), lambda: first.step(X, Y)):
                with pytest.raises(RuntimeError, match="is being trained"):
                    change()
        finally:
            may_go_on.set()
    assert fit.result() == new_trainer({"compile": False}, optimizer=xpnn.SGD(1e-3)).fit(X, Y, 2)


def test_a_second_fit_cannot_slip_in_between_two_epochs():
    trainer = new_trainer({"compile": False})
    other = xpnn.Trainer(trainer.net, "squared_error")

    def between_epochs(trainer, logs):
        with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="is being trained"):
            pool.submit(other.fit, X, Y).result()

    trainer.fit(X, Y, 2, callbacks=between_epochs)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.filterwarnings("ignore:.*JAX is multithreaded:RuntimeWarning")  # once an earlier test has started it
@pytest.mark.parametrize("compile", [False, True])
def test_a_forked_child_trains_as_its_parent_did(compile):
    expected = trained({"compile": compile})
    with multiprocessing.get_context("fork").Pool(1) as pool:
        in_child = pool.apply_async(trained, [{"compile": compile}]).get(PATIENCE)
        # This one has to be compiled in the child.
        assert (
            pool.apply_async(trained, [{"compile": compile, "dtype": "float64"}]).get(PATIENCE).keys()
            == expected.keys()
        )
    np.testing.assert_equal(in_child, expected)
    np.testing.assert_equal(trained({"compile": compile}), expected)


def test_random_state_and_floating_point_settings_are_as_they_were(engine):
    def surroundings():
        subnormal = np.float32(1e-38) / np.float32(2**10) if np.geterr()["under"] == "ignore" else None
        return random.getstate(), np.random.get_state(), np.geterr(), subnormal  # noqa: NPY002

    before = surroundings()
    net = xpnn.MLP([64, 128, 64], "sigmoid", dropout=0.1, **engine)
    trainer = xpnn.Trainer(net, "squared_error", batch_size=64)
    with np.errstate(all="raise"):  # saturated sigmoids overflow, which is no concern of the user's
        trainer.fit(1000 * X, Y)
        net.predict(1000 * X)
    with pytest.raises(xpnn.DivergenceError):
        trainer.fit(X, 1e30 * Y)
    np.testing.assert_equal(surroundings(), before)
    assert before[-1].view(np.uint32) > 0
    assert (before[-1] * np.float32(2**10)).view(np.uint32) > 0


@pytest.mark.parametrize("compile", [False, True])
def test_float32_data_is_never_copied(compile):
    table = np.ones((20_000, 501), np.float32)
    table.flags.writeable = False
    features, targets = table[:, :-1], table[:, -1]
    trainer = xpnn.Trainer(xpnn.MLP([500, 8, 1], compile=compile, seed=0), "squared_error", batch_size=256)
    other = np.zeros_like(features)  # as many rows, so that every thread's working memory exists beforehand
    trainer.fit(other, targets, validation=(other, targets), sample_weight=targets)
    trainer.net.predict(other)
    tracemalloc.start()
    try:
        trainer.fit(features, targets, validation=(features, targets), sample_weight=targets)
        trainer.net.predict(features)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < table.nbytes / 8
