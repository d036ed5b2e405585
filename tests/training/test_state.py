"""What a trainer keeps, starts anew and tells of itself."""

import importlib.metadata
import itertools
import re

import numpy as np
import pytest

import xpnn
from tests.interrupts import interrupted_at
from xpnn.backend import to_numpy
from xpnn.nn.schedules import Cosine

X, Y = np.random.default_rng(0).normal(size=(2, 64, 3))


class Count(xpnn.StandardOptimizer):
    """Moves every weight by the learning rate."""

    def update(self, xp, W, dW, memory, lr, t):
        return W + lr + 0.0 * dW, {}


def rates(trainer, steps):
    def bias():
        return to_numpy(trainer.net.weights()["0.b"])[0, 0]

    return np.diff([bias()] + [trainer.step(X, Y) and bias() for _ in range(steps)])


def new_trainer(options=(), optimizer="adam"):
    return xpnn.Trainer(xpnn.MLP([3, 3], dtype="float64", seed=0, **dict(options)), "squared_error", optimizer)


def test_another_schedule_starts_at_its_beginning_and_the_same_one_goes_on(engine):
    wave = [1.0, (2 + 2**0.5) / 4, 0.5, (2 - 2**0.5) / 4, 0.0]
    trainer = new_trainer(engine, Count(Cosine(1.0, 4)))
    assert rates(trainer, 5) == pytest.approx(wave)
    trainer.lr_factor, trainer.optimizer = 0.1, Count(schedule := Cosine(1.0, 4))
    assert rates(trainer, 2) == pytest.approx(wave[:2])
    trainer.lr_factor, trainer.optimizer = 0.5, Count(schedule, clip_norm=1.0)
    assert 2 * rates(trainer, 3) == pytest.approx(wave[2:])
    trainer.optimizer = Count(0.25)
    assert rates(trainer, 1) == pytest.approx([0.25])
    trainer.lr_factor, trainer.optimizer = 0.5, Count(0.25, clip_norm=1.0)
    assert rates(trainer, 1) == pytest.approx([0.125])


def test_a_new_schedule_leaves_adams_memory_and_corrections_alone(engine):
    changed, unchanged = (new_trainer(engine, xpnn.Adam(0.01)) for _ in range(2))
    changed.fit(X, Y), unchanged.fit(X, Y)
    changed.optimizer = xpnn.Adam(xpnn.schedules.Step(0.01, every=2))
    assert changed.fit(X, Y)["loss"] == pytest.approx(unchanged.fit(X, Y)["loss"], rel=1e-12)
    np.testing.assert_allclose(changed.net.predict(X), unchanged.net.predict(X), rtol=1e-12)


@pytest.mark.parametrize("error", [SystemExit, TimeoutError])
@pytest.mark.parametrize("change", ["step", "set_weights"])
def test_any_exception_from_a_signal_handler_leaves_whole_steps(error, change):
    def work():
        trainer.step(X, Y) if change == "step" else net.set_weights(dict.fromkeys(names, np.full((3, 3), call)))

    net = xpnn.Network([xpnn.Dense(3, 3, "tanh", bias=False, init="zeros")] * 3, compile=False)
    trainer, names = xpnn.Trainer(net, "squared_error", Count(1.0)), list(net.weights())
    trainer.step(X, Y)
    for call in itertools.count():
        was_interrupted = interrupted_at(call, work, error) is not None
        assert len(np.unique(list(net.weights().values()))) == 1, call
        if not was_interrupted:
            break
    assert call > 20


def interrupted_fit():
    def rate(xp, steps):
        if steps[0, 0] == 1:
            raise KeyboardInterrupt
        return 0.1

    trainer = new_trainer({"compile": False}, xpnn.SGD(rate))
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(X, Y)
    return trainer.net


def fitted_estimator(**parameters):
    pytest.importorskip("sklearn")
    return xpnn.MLPRegressor(hidden_layer_sizes=3, tol=1e9, n_iter_no_change=1, **parameters).fit(X, Y).network_


@pytest.mark.parametrize(
    "trained",
    [interrupted_fit, fitted_estimator, lambda: fitted_estimator(solver="lbfgs"), lambda: fitted_estimator()[:]],
)
def test_whatever_trains_a_network_keeps_it_from_being_standardized_later(trained):
    with pytest.raises(ValueError, match="has been trained"):
        trained().standardize(X)


def test_a_fit_that_took_no_step_leaves_a_network_that_can_be_standardized(engine):
    trainer = new_trainer(engine)
    with pytest.raises(xpnn.DivergenceError):
        trainer.fit(X, 1e200 * Y)
    trainer.net.standardize(X, 1e200 * Y)
    assert trainer.fit(X, 1e200 * Y)["loss"][0] < 10


def test_loss_and_gradients_are_those_of_a_hand_calculation(engine):
    trainer = new_trainer(engine)
    W, weights = to_numpy(trainer.net.weights()["0.W"]), np.arange(64.0)
    errors, shares = X @ W.T - Y, weights / weights.sum()
    loss, grads = trainer.loss_and_gradients(X, Y, weights)
    assert loss == pytest.approx(shares @ (errors**2).sum(axis=1) / 2)
    np.testing.assert_allclose(to_numpy(grads["0.W"]), (errors.T * shares) @ X)
    assert trainer.step(X, Y, weights) == pytest.approx(loss)


def test_describe_shows_the_graph_and_foretells_which_fit_compiles():
    text = new_trainer().describe(X, Y)
    assert all(part in text for part in ("weights[0.W] @ X", "update weights[0.b]", "phase 1", "matmul"))
    epochs = int(re.search(r"a fit of ([\d,]+) epochs", text)[1].replace(",", ""))
    short, long = new_trainer(), new_trainer()
    short.fit(X, Y, epochs - 1), long.fit(X, Y, epochs)
    assert (short.compiled, long.compiled) == (False, True)
    assert "It is compiled" in long.describe(X, Y)
    assert "because of compile=False" in new_trainer({"compile": False}).describe(X, Y)


def test_describe_names_what_keeps_a_step_from_compiling_and_changes_nothing(on_backend):
    trainer = new_trainer(on_backend, xpnn.SGD(lambda xp, steps: 0.1 if steps[0, 0] < 5 else 0.01))
    assert "runs eagerly. The math cannot be compiled: it branches" in trainer.describe(X, Y)
    trainer.optimizer = xpnn.SGD(lambda xp, steps: 0.1 / (1 + steps))
    assert "not marked with xpnn.pure" in trainer.describe(X, Y)
    assert "after 0 epochs and 0 steps" in repr(trainer)


def test_a_trainer_shows_its_network_settings_and_progress():
    trainer = new_trainer(optimizer=xpnn.SGD(0.1))
    trainer.fit(X, Y, 3)
    title, loss, optimizer, batch_size = map(str.strip, repr(trainer).splitlines())
    assert title == "Trainer of MLP 3-3, float64 on numpy, after 3 epochs and 6 steps"
    assert (loss, batch_size) == ("loss=SquaredError()", "batch_size=32")
    assert optimizer.startswith("optimizer=SGD(lr=0.1, ")


def test_the_version_is_the_installed_one():
    try:
        assert xpnn.__version__ == importlib.metadata.version("xpnn")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("xpnn is not installed")
