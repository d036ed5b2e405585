"""Training on any function of the network: derivatives, further arrays, unknowns and several terms."""

import copy
import functools
import pickle

import numpy as np
import pandas as pd
import pytest

import xpnn
from xpnn.backend import to_numpy

RNG = np.random.default_rng(0)
POINTS, BORDER = RNG.uniform(-1, 1, (24, 2)), RNG.uniform(-1, 1, (7, 2))
VALUES = np.sin(BORDER[:, 0])
DATA = {"equation": POINTS, "edge": (BORDER, VALUES)}


@xpnn.pure
def burgers(xp, net, X, nu=0.05):
    u = net(X)
    u_x, u_t = xpnn.derivative(u, X, 0), xpnn.derivative(u, X, 1)
    return (u_t + u * u_x - nu * xpnn.derivative(u_x, X, 0)) ** 2


@xpnn.pure
def half_squared(xp, net, X, y):
    return 0.5 * xp.sum((net(X) - y) ** 2, axis=0, keepdims=True)


def new_net(options=(), dtype="float64", **more):
    return xpnn.MLP([2, 6, 5, 1], "tanh", dtype=dtype, seed=0, **dict(options) | more)


def two_terms(options=(), optimizer="adam", **settings):
    losses = {"equation": xpnn.Objective(burgers, learn={"nu": 0.05}), "edge": "squared_error"}
    return xpnn.Trainer(new_net(options), losses, optimizer, **{"loss_weights": {"edge": 10.0}} | settings)


def on_host(arrays):
    return {name: to_numpy(array) for name, array in arrays.items()}


def assert_close(arrays, expected, **tolerance):
    assert arrays.keys() == expected.keys()
    for name, array in on_host(arrays).items():
        np.testing.assert_allclose(array, to_numpy(expected[name]), **tolerance or {"atol": 1e-11}, err_msg=name)


def residuals(net, X, nu, steps=(1e-3, 1e-3)):
    """Burgers' by differences of `predict`."""
    dx, dt = np.diag(steps)
    u, right, left = (net.predict(X + shift) for shift in (0, dx, -dx))
    u_t = (net.predict(X + dt) - net.predict(X - dt)) / (2 * steps[1])
    return (u_t + u * (right - left) / (2 * steps[0]) - nu * (right - 2 * u + left) / steps[0] ** 2)[:, 0]


def test_a_residual_and_its_gradients_match_finite_differences(engine):
    def loss_at(changes, nu=0.05):
        net = new_net(compile=False)
        net.set_weights({name: net.weights()[name] + change for name, change in changes.items()})
        return np.mean(residuals(net, POINTS, nu) ** 2) + 5 * np.mean((net.predict(BORDER)[:, 0] - VALUES) ** 2)

    loss, grads = two_terms(engine).loss_and_gradients(DATA)
    grads = on_host(grads)
    assert loss == pytest.approx(loss_at({}), rel=1e-5)
    assert grads.pop("nu").item() == pytest.approx((loss_at({}, 0.051) - loss_at({}, 0.049)) / 0.002, rel=1e-4)
    for name, dW in grads.items():
        change = 1e-4 * RNG.normal(size=dW.shape)
        assert 2 * np.sum(dW * change) == pytest.approx(loss_at({name: change}) - loss_at({name: -change}), rel=1e-3)


@pytest.mark.parametrize("batch_size", [None, 5])
def test_an_objective_trains_as_the_loss_that_it_spells_out(engine, batch_size):
    def trained(loss):
        layers = [xpnn.Dense(2, 6, "relu"), xpnn.BatchNorm(6), xpnn.Dropout(0.2), xpnn.Dense(6, 1)]
        net = xpnn.Network(layers, dtype="float64", seed=0, **engine)
        trainer = xpnn.Trainer(net, loss, xpnn.SGD(0.05, 0.5), batch_size, metrics="r2")
        history = trainer.fit(POINTS, POINTS[:, 0], 3, sample_weight=np.arange(24), validation=(BORDER, VALUES))
        return net.weights() | {name: np.array(values) for name, values in history.items()}

    assert_close(trained(xpnn.Objective(half_squared)), trained("squared_error"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_standardized_network_is_differentiated_in_the_users_units(engine, dtype):
    X, steps = POINTS * [300, 0.01] + [1e9, 0], (0.25, 1e-5)
    trainer = xpnn.Trainer(new_net(engine, dtype), xpnn.Objective(functools.partial(burgers, nu=2e4)))
    trainer.net.standardize(X, 40 * POINTS[:, 0] + 7)  # after the trainer was made
    expected = residuals(new_net(compile=False).standardize(X, 40 * POINTS[:, 0] + 7), X, 2e4, steps)
    assert trainer.evaluate(X)["loss"] == trainer.evaluate(X.tolist())["loss"]
    assert trainer.step(X) == pytest.approx(np.mean(expected**2), rel=1e-4)


def test_rows_may_be_unpacked_and_the_loss_may_be_a_vector(engine):
    def unpacked(xp, net, X):
        (x, t), (u,) = X, net(X)
        u_x = xpnn.derivative(u, x, 0)
        return (xpnn.derivative(u, t, 0) + u * u_x - 0.05 * xpnn.derivative(u_x, x, 0)) ** 2

    found, expected = (xpnn.Trainer(new_net(engine), xpnn.Objective(f)).gradients(POINTS) for f in (unpacked, burgers))
    assert_close(found, expected)


def test_further_arrays_come_by_name_and_slopes_are_learned(engine):
    def with_slope(xp, net, X, y, slope):
        u = net(X)
        return (u - y) ** 2 + (xpnn.derivative(u, X, 0) - slope) ** 2

    X = np.linspace(-1.5, 2, 6)[:, None]  # on symmetric points, only rounding would move the biases
    net = xpnn.MLP([1, 16, 1], "tanh", seed=0, **engine)
    trainer = xpnn.Trainer(net, xpnn.Objective(with_slope), xpnn.Adam(0.01), batch_size=None)
    assert len(trainer.fit(X, {"slope": np.cos(X), "y": np.sin(X[:, 0])}, epochs=800)["loss"]) == trainer.epoch == 800
    np.testing.assert_allclose(net.jacobian(X)[:, 0], np.cos(X), atol=0.1)


def test_an_unknown_is_found_and_spared_weight_decay():
    def decay(xp, net, t, rate):
        u = net(t)
        return (xpnn.derivative(u, t, 0) + rate * u) ** 2

    t = np.linspace(0, 2, 40)[:, None]
    losses = {"equation": xpnn.Objective(decay, learn={"rate": 0.1}), "measured": "squared_error"}
    trainer = xpnn.Trainer(xpnn.MLP([1, 16, 1], "tanh", seed=0), losses, xpnn.Adam(0.01), None)
    trainer.fit({"equation": t, "measured": (t[::5], np.exp(-1.5 * t[::5]))}, epochs=4000)
    assert trainer.compiled
    assert trainer.learned["rate"] == pytest.approx(1.5, rel=0.02)

    trainer.optimizer, trainer.loss_weights = xpnn.SGD(0.1, weight_decay=1.0), {"equation": 0.0}
    before = trainer.learned["rate"]
    trainer.step({"equation": t, "measured": (t, t)})
    assert trainer.learned["rate"] == before


def test_unknowns_may_be_lists_and_last_as_long_as_their_start_is_the_same():
    def line(xp, net, X, y, shift):
        return xp.sum((net(X) + shift - y) ** 2, axis=0, keepdims=True)

    trainer = xpnn.Trainer(xpnn.MLP([2, 2], seed=0), xpnn.Objective(line, learn={"shift": [0, 1]}), xpnn.SGD(0.1))
    trainer.step(POINTS, POINTS + 5)
    learned = trainer.learned["shift"]
    assert learned.shape == (2,)
    assert np.all(learned > [0.5, 1.5])
    trainer.loss = xpnn.Objective(line, learn={"shift": [0, 1]})
    np.testing.assert_equal(trainer.learned["shift"], learned)
    trainer.loss = xpnn.Objective(line, learn={"shift": 3})
    assert trainer.learned == {"shift": 3.0}
    trainer.loss = "squared_error"
    assert not trainer.learned
    trainer.step(POINTS, POINTS)


@pytest.mark.parametrize(("batch_size", "edge_batches"), [(8, [3, 2, 2]), (2, [7] * 12), (None, [7])])
def test_each_step_takes_a_share_of_every_term_or_all_of_a_small_one(engine, batch_size, edge_batches):
    fitted, stepped = (two_terms(engine, xpnn.SGD(0.01), batch_size=batch_size, shuffle=False) for _ in range(2))
    history, size, start = fitted.fit(DATA), batch_size or 24, 0
    for step, count in enumerate(edge_batches):
        rows, start = slice(start % 7, start % 7 + count), start + count
        stepped.step({"equation": POINTS[step * size :][:size], "edge": (BORDER[rows], VALUES[rows])})
    assert_close(fitted.net.weights(), stepped.net.weights())
    assert fitted.learned["nu"] == pytest.approx(stepped.learned["nu"], abs=1e-12)
    assert history["loss"] == pytest.approx([history["equation"][0] + 10 * history["edge"][0]])


def test_terms_have_their_own_weights_validation_and_metrics(engine):
    trainer, weights = two_terms(engine, metrics="r2"), np.arange(24.0)
    history = trainer.fit(DATA, validation={"edge": (POINTS, POINTS[:, 0])})
    assert list(history) == ["loss", "equation", "edge", "edge_r2", "val_loss", "val_edge", "val_edge_r2"]
    errors = (trainer.net.predict(POINTS)[:, 0] - POINTS[:, 0]) ** 2
    assert history["val_edge"] == pytest.approx([errors.mean() / 2])
    assert history["val_edge_r2"] == pytest.approx([1 - errors.mean() / POINTS[:, 0].var()])
    expected = np.average(residuals(trainer.net, POINTS, trainer.learned["nu"]) ** 2, weights=weights)
    found = trainer.evaluate({"equation": POINTS}, sample_weight={"equation": weights})
    assert found == pytest.approx({"loss": expected, "equation": expected}, rel=1e-4)


@pytest.mark.parametrize("call", ["fit", "step", "evaluate"])
def test_the_columns_of_each_terms_table_are_matched_by_name(call):
    points, border = pd.DataFrame(POINTS, columns=["x", "t"]), pd.DataFrame(BORDER[:, ::-1], columns=["t", "x"])
    found, expected = (getattr(two_terms(batch_size=None), call) for _ in range(2))
    assert found({"equation": points, "edge": (border, VALUES)}) == expected(DATA)


def test_epochs_that_share_a_run_equal_those_that_do_not(engine):
    def history(**arguments):
        return xpnn.Trainer(new_net(engine), xpnn.Objective(burgers), batch_size=None).fit(
            POINTS, epochs=9, **arguments
        )

    assert history()["loss"] == pytest.approx(history(callbacks=lambda *_: None)["loss"], rel=1e-12)


def test_a_callback_changes_the_loss_weights_without_a_new_trace(engine):
    traces = []

    @xpnn.pure
    def constant(xp, steps):
        traces.append(None)
        return 0.01 + 0.0 * steps

    def double(trainer, logs):
        trainer.loss_weights = {"edge": 2 * trainer.loss_weights["edge"]}

    trainer, expected = two_terms(engine, xpnn.SGD(constant), batch_size=None), new_net()
    trainer.fit(DATA, callbacks=double)
    before = len(traces)
    trainer.fit(DATA, epochs=2, callbacks=double)
    assert len(traces) == before or not trainer.compiled
    nu = 0.05
    for factor in (10.0, 20.0, 40.0):
        losses = {"equation": xpnn.Objective(burgers, learn={"nu": nu}), "edge": "squared_error"}
        fresh = xpnn.Trainer(expected, losses, xpnn.SGD(0.01), loss_weights={"edge": factor})
        fresh.step(DATA)
        nu = fresh.learned["nu"]
    assert_close(trainer.net.weights(), expected.weights())


def test_files_on_disk_train_as_arrays_do(tmp_path, monkeypatch):
    monkeypatch.setattr("xpnn.data.windows.VALUES_PER_WINDOW", 16)
    np.save(tmp_path / "points.npy", POINTS)
    stored, loaded = (two_terms(batch_size=8, shuffle=False) for _ in range(2))
    history = stored.fit(DATA | {"equation": np.load(tmp_path / "points.npy", mmap_mode="r")}, epochs=2)
    assert history["loss"] == pytest.approx(loaded.fit(DATA, epochs=2)["loss"])
    assert_close(stored.net.weights(), loaded.net.weights())


def test_a_checkpoint_early_stopping_and_a_pickle_keep_the_unknowns(path):
    def fit(trainer, epochs, checkpoint):
        stopping = xpnn.EarlyStopping(patience=99)
        history = trainer.fit(DATA, epochs=epochs, validation=DATA, callbacks=stopping, checkpoint=checkpoint)
        assert trainer.evaluate(DATA)["loss"] == stopping.best
        return history, dict(trainer.learned)

    def new_trainer(**settings):
        return two_terms({"compile": False}, xpnn.Adam(0.3), batch_size=8, **settings)

    fit(new_trainer(), 2, path)
    trainer = new_trainer()
    assert fit(trainer, 6, path) == fit(new_trainer(), 6, None)
    with pytest.raises(xpnn.CheckpointError, match="loss"):
        fit(new_trainer(loss_weights={"edge": 2.0}), 6, path)
    twins = pickle.loads(pickle.dumps(trainer)), copy.deepcopy(trainer)
    assert [twin.fit(DATA) for twin in twins] == [trainer.fit(DATA)] * 2


@pytest.mark.parametrize("compile", [False, True])
def test_a_function_that_is_not_pure_is_traced_again(compile):
    scale = [1.0]
    objective = xpnn.Objective(lambda xp, net, X: scale[0] * net(X) ** 2)
    trainer = xpnn.Trainer(new_net(compile=compile), objective, xpnn.SGD(0.0), None)
    first, second = trainer.fit(POINTS, epochs=2, callbacks=lambda *_: scale.insert(0, 3.0))["loss"]
    assert second == pytest.approx(3 * first)


def test_each_call_of_the_network_draws_its_own_dropout_masks(engine):
    net = xpnn.MLP([2, 64, 1], dropout=0.5, seed=0, **engine)
    trainer = xpnn.Trainer(net, xpnn.Objective(lambda xp, net, X: (net(X) - net(X)) ** 2))
    assert trainer.evaluate(POINTS)["loss"] == 0 < trainer.step(POINTS)


def with_slope(xp, net, X, y, slope):
    return (net(X) - y - slope) ** 2


def branching(xp, net, X):
    return net(X) if xp.max(X) > 0 else -net(X)


SLOPES = {"y": POINTS[:, 0], "slope": POINTS[:, 1]}
WRONG = [
    (lambda xp, net, X: xp.mean(net(X)), None, ValueError, "a row with a loss per example"),
    (lambda xp, net, X: X * net(X), None, ValueError, r"shape=\(2, examples\).* a row with a loss per example"),
    (lambda xp, net, X: X[:, 0] * net(X), None, xpnn.CompileError, "a column per example"),
    (lambda xp, net, X: None, None, ValueError, "a row with a loss per example"),
    (lambda xp, net, X: net(X) > 0, None, ValueError, "must give floats"),
    (lambda xp, net, X: X[:1, :] ** 2, None, ValueError, "does not depend on the network"),
    (lambda xp, net, X: xpnn.stop_gradient(net(X)), None, ValueError, "does not depend on the network"),
    (lambda xp, net, X: net(X[:1, :]), None, ValueError, "on 1 inputs, but it takes 2"),
    (lambda xp, net, X: xpnn.derivative(net(X), X, 2), None, IndexError, "inputs run from 0 to 1"),
    (lambda xp, net, X: xpnn.derivative(net(X - xp.mean(X, axis=1, keepdims=True)), X, 0), None, ValueError, "mixes"),
    (branching, None, xpnn.CompileError, "branches on an array"),
    (burgers, POINTS, TypeError, "takes X alone"),
    (with_slope, None, TypeError, "'y', 'slope'"),
    (with_slope, {"y": POINTS[:, 0]}, ValueError, "lacks 'slope'"),
    (with_slope, SLOPES | {"z": POINTS}, ValueError, "'z' to spare"),
    (with_slope, {"y": POINTS[:, 0], "slopes": POINTS[:, 0]}, ValueError, "Did you mean 'slope'"),
    (with_slope, SLOPES | {"slope": VALUES}, ValueError, r"y\['slope'\] has the shape \(7,\)"),
]


@pytest.mark.parametrize(("function", "y", "error", "message"), WRONG)
def test_a_wrong_objective_or_array_is_named_before_any_weight_changes(engine, function, y, error, message):
    trainer = xpnn.Trainer(new_net(engine), xpnn.Objective(function))
    with pytest.raises(error, match=message):
        trainer.fit(POINTS, y, epochs=10**5)
    assert_close(trainer.net.weights(), new_net().weights(), atol=0)


def test_a_derivative_through_batch_norm_is_refused(engine):
    net = xpnn.Network([xpnn.Dense(2, 4), xpnn.BatchNorm(4), xpnn.Dense(4, 1)], **engine)
    with pytest.raises(ValueError, match="BatchNorm"):
        xpnn.Trainer(net, xpnn.Objective(burgers)).fit(POINTS)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: xpnn.Objective(lambda net, X: X), TypeError, r"takes \(xp, net, X\)"),
        (lambda: xpnn.Objective(burgers, learn={"mu": 1}), ValueError, "no such parameter"),
        (lambda: xpnn.Objective(burgers, learn={"nu": np.nan}), ValueError, r"learn\['nu'\]"),
        (lambda: xpnn.Trainer(new_net(), burgers), TypeError, r"xpnn.Objective\(function\)"),
        (lambda: xpnn.Trainer(new_net(), xpnn.Objective(burgers), metrics="r2"), ValueError, "takes an array y"),
        (lambda: xpnn.Trainer(new_net(), {"loss": "huber"}), ValueError, "cannot go by the name"),
        (lambda: xpnn.Trainer(new_net(), "huber", loss_weights={"a": 1}), ValueError, "a single one"),
        (lambda: xpnn.Trainer(new_net(), "huber", batch_size=None).fit([DATA["edge"]]), ValueError, "all rows"),
        (lambda: xpnn.check_gradients(new_net(), xpnn.Objective(burgers), POINTS, None), TypeError, "is derived"),
        (lambda: two_terms(loss_weights={"egde": 2}), ValueError, "Did you mean 'edge'"),
        (lambda: two_terms().fit(POINTS), TypeError, "dict by term"),
        (lambda: two_terms().fit(DATA, 100), TypeError, "epochs by its name"),
        (lambda: two_terms().fit({"edge": DATA["edge"]}), ValueError, "no data for the term 'equation'"),
        (lambda: two_terms().fit(DATA | {"edge": BORDER}), TypeError, r"X\['edge'\] must be \(X, y\)"),
        (lambda: two_terms().fit(DATA | {"edge": [DATA["edge"]]}), TypeError, "series of chunks"),
        (lambda: two_terms().step(DATA | {"edge": (BORDER, POINTS)}), ValueError, r"y\['edge'\] has the shape"),
    ],
)
def test_a_wrong_setting_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
