"""Loss weights that set themselves."""

import copy
import pickle

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

T = np.linspace(0, 1, 20)[:, None]
DATA = {"equation": T, "start": (T[:1], np.ones(1))}
pytestmark = pytest.mark.filterwarnings("ignore:.*no step lowers the loss")


def residual(net, t, rate=2.0):
    u = net(t)
    return xpnn.derivative(u, t, 0) + rate * u


def new_trainer(function=lambda xp, r: r**2, optimizer="bfgs", options=(), **settings):
    net = xpnn.MLP([1, 5, 1], "tanh", dtype="float64", seed=0, **dict(options) or {"compile": True})
    equation = xpnn.Objective(xpnn.pure(lambda xp, net, t: function(xp, residual(net, t))))
    return xpnn.Trainer(net, {"equation": equation, "start": "squared_error"}, optimizer, None, **settings)


def test_a_weight_is_one_over_the_mean_squared_gradient_of_the_residual(engine):
    net = xpnn.MLP([1, 1], dtype="float64", seed=0, **engine)  # u = w t + b, so the residual is w + 2 (w t + b)
    losses = {"equation": xpnn.Objective(xpnn.pure(lambda xp, net, t: residual(net, t) ** 2)), "start": "squared_error"}
    trainer = xpnn.Trainer(net, losses, batch_size=8)
    trainer.fit(DATA)
    assert trainer.loss_weights == pytest.approx({"equation": 0.25 / np.mean((1 + 2 * T) ** 2 + 4), "start": 2})


@pytest.mark.parametrize("optimizer", ["bfgs", "lbfgs", xpnn.Adam(0.01), xpnn.SGD(0.1), xpnn.Muon(0.01)])
def test_the_units_of_a_residual_change_no_step(optimizer):
    plain, scaled = (new_trainer(lambda xp, r, unit=unit: (unit * r) ** 2, optimizer) for unit in (1.0, 2.0**14))
    epochs = 8 if isinstance(optimizer, str) else 120
    assert scaled.fit(DATA, epochs=epochs)["start"] == pytest.approx(plain.fit(DATA, epochs=epochs)["start"], rel=1e-6)


def test_an_equation_in_large_units_is_solved_where_weights_of_1_fail():
    def error(loss_weights):
        trainer = new_trainer(lambda xp, r: (1e7 * r) ** 2, loss_weights=loss_weights)
        trainer.fit(DATA, epochs=150)
        return np.abs(trainer.net.predict(T) - np.exp(-2 * T)).max()

    assert error(None) < 1e-4
    assert error({}) > 0.1


FORMS = {
    "half": (lambda xp, r: 0.5 * r * r + xp.square(r + 1) / 2, True),
    "sums": (lambda xp, r: sum([r**2, xp.sum(xp.concat([r, 2 * r]) ** 2, axis=0)]), True),
    "a mean over outputs": (lambda xp, r: xp.mean(xp.concat([r, r, r]) ** 2, axis=0), True),
    "a penalty": (lambda xp, r: r**2 + 1e-5 * (r + 1) ** 2, False),
    "a factor first": (lambda xp, r: 0.1 * r * r, False),
    "a divisor": (lambda xp, r: r**2 / 10, False),
    "an energy": (lambda xp, r: 0.5 * r**2 - r, False),
    "a fourth power": (lambda xp, r: r**4, False),
    "a mean over the points": (lambda xp, r: (r - xp.mean(r)) ** 2, False),
}


@pytest.mark.parametrize("form", FORMS)
def test_only_plain_sums_of_squares_are_balanced_by_default(form):
    function, is_plain = FORMS[form]
    default, ones = (new_trainer(function, "adam", {"compile": False}, loss_weights=each) for each in (None, {}))
    assert (default.fit(DATA, epochs=3) == ones.fit(DATA, epochs=3)) != is_plain
    assert (default.loss_weights == {"equation": 1, "start": 1}) != is_plain


def test_auto_balances_other_losses_and_refuses_what_it_cannot_measure():
    def fit(function):
        trainer = new_trainer(function, "adam", {"compile": False}, loss_weights="auto")
        return trainer.fit(DATA)["loss"][0]

    assert fit(lambda xp, r: 1e-5 * r**2) == pytest.approx(fit(lambda xp, r: r**2))
    with pytest.raises(ValueError, match="never negative"):
        fit(lambda xp, r: -(r**2))
    with pytest.raises(ValueError, match="'equation' mixes the examples"):
        fit(FORMS["a mean over the points"][0])
    with pytest.raises(ValueError, match="loss_weights"):
        new_trainer(loss_weights="automatic")


def test_a_dict_fixes_the_weights_and_none_lets_them_go():
    trainer = new_trainer(optimizer="adam")
    trainer.fit(DATA)
    trainer.loss_weights = fixed = dict(trainer.loss_weights)
    trainer.fit(DATA, epochs=60)
    assert trainer.loss_weights == fixed
    trainer.loss_weights = None
    trainer.fit(DATA)
    assert trainer.loss_weights not in (fixed, {"equation": 1, "start": 1})


@pytest.mark.parametrize("optimizer", ["bfgs", "adam"])
def test_steps_pieces_pickles_and_checkpoints_repeat_a_fit_to_the_bit(engine, optimizer, tmp_path):
    def make():
        net = xpnn.MLP([1, 4, 1], "tanh", dtype="float64", seed=0, **engine)
        return xpnn.Trainer(net, {"a": "squared_error", "b": "squared_error"}, optimizer, None)

    data, whole, pieces, resumed = {"a": (T, np.sin(9 * T)), "b": (T[:2], T[:2])}, make(), make(), make()
    history = whole.fit(data, epochs=54)
    assert pieces.loss_and_gradients(data)[0] == pytest.approx(pieces.step(data), rel=1e-12)
    pieces.fit(data, epochs=30)
    pieces = copy.deepcopy(pickle.loads(pickle.dumps(pieces)))
    pieces.fit(data, epochs=23)
    make().fit(data, epochs=20, checkpoint=tmp_path / "fit")
    assert resumed.fit(data, epochs=54, checkpoint=tmp_path / "fit") == history
    for other in (pieces, resumed):
        assert other.loss_weights == whole.loss_weights
        np.testing.assert_array_equal(to_numpy(other.net.predict(T)), to_numpy(whole.net.predict(T)))
    fixed = make()
    fixed.loss_weights = {}
    with pytest.raises(xpnn.CheckpointError, match="loss weights"):
        fixed.fit(data, epochs=54, checkpoint=tmp_path / "fit")


def test_the_history_and_early_stopping_use_the_latest_weights():
    trainer, stopping, seen = new_trainer(optimizer=xpnn.Adam(0.05)), xpnn.EarlyStopping(patience=1000), []
    callbacks = [stopping, lambda trainer, logs: seen.append(trainer.loss_weights["equation"])]
    history = trainer.fit(DATA, epochs=200, validation=DATA, callbacks=callbacks)
    assert len(set(seen)) == 3
    for prefix in ("", "val_"):
        expected = sum(weight * np.array(history[prefix + term]) for term, weight in trainer.loss_weights.items())
        np.testing.assert_allclose(history[f"{prefix}loss"], expected)
    assert stopping.best == min(history["val_loss"]) == pytest.approx(trainer.evaluate(DATA)["loss"])


def test_noisy_measurements_do_not_bend_the_equation():
    t = np.linspace(0, 2, 60)[:, None]
    y = 3 * np.exp(-2 * t) + np.random.default_rng(0).normal(0, 0.1, t.shape)
    equation = xpnn.Objective(xpnn.pure(lambda xp, net, t, rate: residual(net, t, rate) ** 2), learn={"rate": 1.0})
    net = xpnn.MLP([1, 8, 1], "tanh", dtype="float64", seed=0)
    trainer = xpnn.Trainer(net, {"equation": equation, "measured": "squared_error"}, "bfgs")
    trainer.fit({"equation": t, "measured": (t, y)}, epochs=2000)
    curve_fit = pytest.importorskip("scipy.optimize").curve_fit
    (_, rate), _ = curve_fit(lambda t, start, rate: start * np.exp(-rate * t), t[:, 0], y[:, 0])
    assert trainer.learned["rate"] == pytest.approx(rate, rel=1e-4)


def test_a_residual_that_is_0_at_the_start_is_measured_all_the_same(engine):
    net = xpnn.MLP([1, 1], dtype="float64", seed=0, **engine)  # u = w t + b, where b is 0
    start, before = xpnn.Objective(xpnn.pure(lambda xp, net, t: (1e9 * net(t)) ** 2)), to_numpy(net.predict(T))
    trainer = xpnn.Trainer(net, {"start": start, "end": "squared_error"})
    trainer.gradients({"start": T[:1], "end": (T[-1:], T[-1:])})
    assert trainer.loss_weights["start"] == pytest.approx(1e-18, rel=1e-6, abs=0)
    np.testing.assert_array_equal(to_numpy(net.predict(T)), before)


def test_rows_without_sample_weight_count_as_left_out():
    t, weight = np.linspace(0, 1, 1000)[:, None], np.arange(1000) % 100 == 0
    masked, dropped = new_trainer(optimizer="adam"), new_trainer(optimizer="adam")
    masked.fit(DATA | {"start": (t, 1 + t, 1.0 * weight)})
    dropped.fit(DATA | {"start": (t[weight], 1 + t[weight])})
    assert masked.loss_weights == pytest.approx(dropped.loss_weights)


@pytest.mark.parametrize("unit", [1e-18, 1e17])
def test_units_beyond_the_range_of_float32_are_refused(unit):
    equation = xpnn.Objective(xpnn.pure(lambda xp, net, t: (unit * residual(net, t)) ** 2))
    trainer = xpnn.Trainer(xpnn.MLP([1, 5, 1], "tanh", seed=0), {"equation": equation, "start": "squared_error"})
    with pytest.raises(ValueError, match=r"'equation' is of the order of .* float32"):
        trainer.fit(DATA)


def test_a_frozen_network_leaves_the_weights_at_1():
    frozen = xpnn.compose(xpnn.pure(lambda xp, nets, t: nets["u"](t)), {"u": new_trainer().net}, inputs=1, frozen=["u"])
    offset = xpnn.Objective(xpnn.pure(lambda xp, net, t, y, c: (net(t) + c - y) ** 2), learn={"c": 0.0})
    trainer = xpnn.Trainer(frozen, {"a": offset, "b": offset}, "bfgs")
    trainer.fit({"a": (T, frozen.predict(T) + 1), "b": (T, frozen.predict(T) + 2)}, epochs=5)
    assert trainer.learned["c"] == pytest.approx(1.5)


def test_gradients_are_those_of_the_loss_that_further_calls_give():
    trainer = new_trainer(optimizer="adam")
    for _ in range(2):  # before the first update of the loss weights, and when the second is due
        slope, b, losses = trainer.gradients(DATA)["0.b"][0, 0], trainer.net.weights()["0.b"], []
        for step in (1e-6, -1e-6):
            trainer.net.set_weights({"0.b": b + step * np.eye(5, 1)})
            losses.append(trainer.loss_and_gradients(DATA)[0])
        assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(slope, rel=1e-6)
        trainer.fit(DATA, epochs=50)


def test_a_factor_that_changes_between_fits_counts_at_once():
    factor = [1.0]
    trainer = new_trainer(lambda xp, r: factor[0] * r**2, "adam")
    for factor[0] in (1.0, 1e-3, 1.0):
        trainer.fit(DATA)
        assert (trainer.loss_weights == {"equation": 1, "start": 1}) == (factor[0] != 1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_condition_that_is_built_in_does_not_become_a_false_one(dtype):
    part = xpnn.MLP([1, 6, 1], "tanh", dtype=dtype, seed=0, compile=True)
    net = xpnn.compose(xpnn.pure(lambda xp, net, x: xp.sin(np.pi * x) * net(x)), part)
    trainer = xpnn.Trainer(net, {"values": "squared_error", "ends": "squared_error"}, "bfgs")
    trainer.fit({"values": (T, np.sin(np.pi * T)), "ends": (T[[0, -1]], np.zeros(2))}, epochs=160)
    assert net.parts["net"].predict(T[-1:]).item() == pytest.approx(1, abs=0.01)  # and not 0


def test_a_network_that_turns_constant_is_not_held_there():
    """Laplace's equation on a square at 1 with four holes at 0. A constant meets it, but not the conditions."""

    def laplace(xp, net, X):
        u = net(X)
        return sum(xpnn.derivative(xpnn.derivative(u, X, axis), X, axis) for axis in (0, 1)) ** 2

    rng = np.random.default_rng(0)
    centres, inside = 0.3 * np.array([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j]), rng.uniform(-0.5, 0.5, (600, 2)) @ [1, 1j]
    inside = inside[np.abs(inside[:, None] - centres).min(axis=1) > 0.1]
    holes = np.resize(centres, 100) + 0.1 * np.exp(2j * np.pi * rng.random(100))
    wall = (0.5 + 1j * rng.uniform(-0.5, 0.5, 100)) * 1j ** np.arange(100)
    inside, holes, wall = (np.c_[z.real, z.imag] for z in (inside, holes, wall))
    net = xpnn.MLP([2, 64, 64, 64, 64, 1], "tanh", seed=0, compile=True).standardize(inside)
    losses = {"equation": xpnn.Objective(xpnn.pure(laplace)), "wall": "squared_error", "holes": "squared_error"}
    trainer = xpnn.Trainer(net, losses, xpnn.Muon(xpnn.schedules.Cosine(0.02, 2700)), 64, seed=0)
    trainer.fit({"equation": inside, "wall": (wall, np.ones(100)), "holes": (holes, np.zeros(100))}, epochs=300)
    assert net.predict(wall).mean() - net.predict(holes).mean() > 0.9
