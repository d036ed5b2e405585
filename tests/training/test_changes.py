"""What changes between calls or epochs takes effect: the values that pieces read, the data, and the loss."""

import functools
import os
import sys
import types

import numpy as np
import pytest

import xpnn
from tests.training.tracing import counting_traces
from xpnn.backend import to_numpy

X = np.linspace(-1, 1, 40)[:, None]
NU, TABLE, COLUMN = 1.0, {"nu": [1.0]}, np.ones((1, 1))
SETTINGS, MODULE = types.SimpleNamespace(nu=1.0), types.ModuleType("settings")
MODULE.nu = 1.0


class Fluid:
    viscosity = 1.0

    @property
    def nu(self):
        return self.viscosity


def helper():
    return [NU for _ in range(1)][-1]


def from_an_import():
    import os

    return float(os.environ["XPNN_TEST_NU"])


def global_becomes_two(patch):
    patch.setattr(sys.modules[__name__], "NU", 2.0)


FLUID = Fluid()
READS = {
    "a global": (lambda: NU, global_becomes_two),
    "through a helper": (lambda: helper() * 1, global_becomes_two),
    "a list in a dict": (lambda: TABLE["nu"][0], lambda patch: TABLE["nu"].insert(0, 2.0)),
    "an array": (lambda: COLUMN[0, 0], lambda patch: COLUMN.fill(2.0)),
    "an attribute": (lambda: SETTINGS.nu, lambda patch: patch.setattr(SETTINGS, "nu", 2.0)),
    "a class's attribute": (lambda: FLUID.nu, lambda patch: patch.setattr(Fluid, "viscosity", 2.0)),
    "a module's attribute": (lambda: MODULE.nu, lambda patch: patch.setattr(MODULE, "nu", 2.0)),
    "the environment": (lambda: float(os.getenv("XPNN_TEST_NU")), lambda patch: patch.setenv("XPNN_TEST_NU", "2")),
    "an import": (from_an_import, lambda patch: patch.setenv("XPNN_TEST_NU", "2")),
}


def zero_network(options):
    return xpnn.MLP([1, 1], init="zeros", seed=0, **options)


@pytest.mark.parametrize("read", READS)
def test_fit_and_evaluate_see_what_a_pure_function_reads_today(engine, monkeypatch, read):
    monkeypatch.setenv("XPNN_TEST_NU", "1")
    TABLE["nu"], COLUMN[...] = [1.0], 1.0
    nu, change = READS[read]
    objective = xpnn.Objective(xpnn.pure(lambda xp, net, X: (net(X) - float(nu())) ** 2))
    trainer = xpnn.Trainer(zero_network(engine), objective, xpnn.SGD(0.0), batch_size=None)
    assert (trainer.fit(X)["loss"], trainer.evaluate(X)["loss"]) == ([1], 1)
    change(monkeypatch)
    assert (trainer.evaluate(X)["loss"], trainer.fit(X)["loss"], trainer.step(X)) == (4, [4], 4)


@pytest.mark.filterwarnings("ignore:.*no step lowers the loss")
@pytest.mark.parametrize("optimizer", [xpnn.SGD(0.3), "bfgs"])
def test_the_second_fit_solves_the_second_equation(engine, optimizer):
    @xpnn.pure
    def slope(xp, net, X):
        return (xpnn.derivative(net(X), X, 0) - nu) ** 2

    trainer = xpnn.Trainer(zero_network(engine), {"a": xpnn.Objective(slope)}, optimizer, batch_size=None)
    for nu in (1.0, 2.0, 1.0):
        trainer.fit({"a": X}, epochs=15)
        assert to_numpy(trainer.net.weights()["0.W"]).item() == pytest.approx(nu, abs=1e-3)


def test_a_value_that_only_a_step_saw_is_forgotten(engine):
    objective = xpnn.Objective(xpnn.pure(lambda xp, net, X: (net(X) - nu) ** 2))
    trainer, weights, nu = xpnn.Trainer(zero_network(engine), objective, xpnn.SGD(0.0), None), np.ones(len(X)), 1.0
    trainer.fit(X)
    nu = 2.0
    trainer.step(X, sample_weight=weights)  # which needs a graph of its own
    nu = 1.0
    assert trainer.fit(X, sample_weight=weights)["loss"] == [1]


def test_a_pure_activation_trains_and_predicts_with_the_same_new_value(engine):
    @xpnn.pure
    class Gain(xpnn.ActivationFunction):
        factor = 1.0

        def forward(self, xp, Z):
            return self.factor * Z

    net = xpnn.MLP([1, 1], output_activation=(gain := Gain()), init="zeros", **engine)
    trainer, one = xpnn.Trainer(net, "squared_error", xpnn.SGD(1.0)), np.ones((1, 1), np.float32)
    for gain.factor in (1.0, 3.0):
        net.set_weights({"0.W": [[0.0]], "0.b": [[0.0]]})
        trainer.fit(0 * one, one)  # the gradient of b is −factor
        assert [net.predict(0 * one).item() for _ in range(2)] == [gain.factor**2] * 2


def test_a_pure_function_is_not_traced_again_while_nothing_changes(engine):
    @xpnn.pure
    def wave(xp, net, X, scale):
        return scale * (net(X) - np.pi * SETTINGS.nu * FLUID.nu * helper() * xp.sin(X)) ** 2

    trainer = xpnn.Trainer(zero_network(engine), xpnn.Objective(functools.partial(wave, scale=2.0)), batch_size=20)
    counts = []
    for _ in range(2):
        with counting_traces() as traces:
            trainer.fit(X, epochs=2, validation=X), trainer.evaluate(X), trainer.step(X)
        counts.append(len(traces))
    assert counts[0] > counts[1] == 0


def test_a_loss_that_can_be_traced_is_compiled_after_one_that_cannot():
    class Branching(xpnn.losses.SquaredError):
        backward = xpnn.losses.SquaredError.backward

        def forward(self, xp, A, Y):
            return super().forward(xp, A, Y) if xp.max(A) < 1e9 else A

    trainer = xpnn.Trainer(xpnn.MLP([1, 1], seed=0), Branching(), batch_size=4)
    with pytest.warns(RuntimeWarning, match="Running eagerly"):
        trainer.fit(X, X, 20)
    trainer.loss = "squared_error"
    trainer.fit(X, X)
    assert trainer.compiled


def frame(array):
    return pytest.importorskip("pandas").DataFrame(array)


CONTAINERS = {"float32": np.float32, "float64": np.array, "list": np.ndarray.tolist, "frame": frame}


@pytest.mark.filterwarnings("ignore:.*no step lowers the loss")
@pytest.mark.parametrize("optimizer", [xpnn.SGD(0.5), "bfgs"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_data_that_a_callback_draws_in_place_counts(engine, container, optimizer):
    rng, make = np.random.default_rng(0), CONTAINERS[container]
    inputs, targets = make(X), make(-X + rng.normal(size=X.shape))

    def draw(trainer, logs):
        new = rng.uniform(-2, 2, X.shape)
        inputs[:], targets[:] = make(new), make(2 * new)

    trainer = xpnn.Trainer(zero_network(engine), "squared_error", optimizer, batch_size=20)
    history = trainer.fit(inputs, targets, 12, validation=(inputs, targets), callbacks=draw)
    assert to_numpy(trainer.net.weights()["0.W"]).item() == pytest.approx(2, abs=1e-3)
    assert history["val_loss"][-1] < 1e-5


def test_a_callback_may_edit_one_sample_weight_and_is_told_of_a_wrong_value():
    inputs, targets, weights = np.zeros((2, 1)), np.array([1.0, 3.0]), np.ones(2)
    trainer = xpnn.Trainer(zero_network({}), "squared_error", xpnn.SGD(0.0))
    history = trainer.fit(inputs, targets, 2, sample_weight=weights, callbacks=lambda *_: weights.put(1, 0))
    assert history["loss"] == [2.5, 0.5]
    with pytest.raises(ValueError, match=r"y holds NaN \(row 1"):
        trainer.fit(inputs, targets, 2, callbacks=lambda *_: targets.put(1, np.nan))


def test_in_a_large_array_an_edit_counts_or_raises():
    inputs, targets = np.zeros((2, 300_000, 1))
    trainer = xpnn.Trainer(zero_network({}), "squared_error", xpnn.SGD(0.0), batch_size=None)
    assert trainer.fit(inputs, targets, 2, callbacks=lambda *_: targets.fill(2))["loss"] == [0, 2]
    with pytest.raises(ValueError, match="wrote to a few rows"):
        trainer.fit(inputs, targets, 2, callbacks=lambda *_: targets.put(1, 5))


@pytest.mark.parametrize("rows", [150, 300], ids=["y is converted once", "y is converted in each epoch"])
def test_what_a_callback_writes_to_memory_maps_counts(monkeypatch, tmp_path, rows):
    monkeypatch.setattr("xpnn.data.windows.VALUES_PER_WINDOW", 100)
    inputs, targets = (np.memmap(tmp_path / dtype, dtype, "w+", shape=(rows, 1)) for dtype in ("float32", "float64"))
    trainer = xpnn.Trainer(zero_network({}), "squared_error", xpnn.SGD(0.0))
    assert trainer.fit(inputs, targets, 2, callbacks=lambda *_: targets.fill(2))["loss"] == [0, 2]


def test_a_fit_with_a_checkpoint_refuses_an_edit_that_it_could_not_repeat(tmp_path):
    targets, trainer = X.copy(), xpnn.Trainer(zero_network({}), "squared_error")
    with pytest.raises(ValueError, match="resumed fit could not repeat"):
        trainer.fit(X, targets, 2, callbacks=lambda *_: targets.fill(0), checkpoint=tmp_path / "fit")
