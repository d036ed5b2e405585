"""A standardized network learns the same in any units, and answers in the user's."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

import xpnn
from xpnn.backend import to_numpy

X = np.random.default_rng(0).normal(size=(64, 3))
Y = np.column_stack([np.sin(X[:, 0]) + X[:, 1], X[:, 2] ** 2])
X_SCALE, X_OFFSET = np.array([1e-60, 1, 1e200]), np.array([0, 1e9, 0])
Y_SCALE, Y_OFFSET = np.array([1e-9, 10]), np.array([0, -1e9])


def trained(X, y, **options):
    net = xpnn.MLP([3, 16, 2], "tanh", seed=0, **options).standardize(X, y)
    history = xpnn.Trainer(net, "squared_error", xpnn.Adam(0.03), batch_size=16).fit(X, y, 60, validation=(X, y))
    return net, history["val_loss"]


def test_units_make_no_difference_even_beyond_float32(engine):
    plain, plain_losses = trained(X, Y, **engine)
    net, losses = trained(X * X_SCALE + X_OFFSET, Y * Y_SCALE + Y_OFFSET, **engine)
    np.testing.assert_allclose(losses, plain_losses, rtol=1e-3)

    predictions = (net.predict(X * X_SCALE + X_OFFSET) - Y_OFFSET) / Y_SCALE
    np.testing.assert_allclose(predictions, plain.predict(X), atol=1e-3)
    assert (np.mean((predictions - Y) ** 2, axis=0) < 0.1 * Y.var(axis=0)).all()
    slopes = net.jacobian(X * X_SCALE + X_OFFSET) * X_SCALE / Y_SCALE[:, None]
    np.testing.assert_allclose(slopes, plain.jacobian(X), atol=1e-3)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64"])
def test_columns_get_mean_0_and_deviation_1_but_for_constants_and_categories(on_backend, xp, device, dtype):
    rows = np.array([[10, 7, 0], [30, 7, 2], [50, 7, 1]], dtype)
    net = xpnn.Network([xpnn.Embedding(3, {2: 3}, size=1)], **on_backend)
    net.set_weights({"0.E2": [4, 5, 6]})
    given = xp.asarray(rows, device=device)
    expected = [[-(1.5**0.5), 0, 4], [0, 0, 6], [1.5**0.5, 0, 5]]
    np.testing.assert_allclose(to_numpy(net.standardize(given).predict(given)), expected, atol=1e-6)
    np.testing.assert_array_equal(to_numpy(given), [[10, 7, 0], [30, 7, 2], [50, 7, 1]])


def unchanging(**options):
    """A network that shows its standardized inputs, or the units of its targets."""
    net = xpnn.MLP([1, 1], **options)
    net.set_weights({"0.W": [1]})
    return net


@pytest.mark.parametrize("column", [[0.1 + 0.2, 0.3], [-(0.1 + 0.2), -0.3], np.cumsum([0.1] * 60) / np.arange(1, 61)])
def test_a_column_that_is_constant_up_to_rounding_is_scaled_as_by_scikit_learn(column):
    column = np.resize(column, (60, 1))
    assert np.ptp(column) > 0
    scaling, expected = unchanging().standardize(column, column).scaling, StandardScaler().fit(column)
    for units in (scaling.inputs, scaling.targets):
        assert units.spread == expected.scale_ == 1
        np.testing.assert_allclose(units.center[0], expected.mean_)


@pytest.mark.parametrize("value", [0.3, 1e-30, 101325.3, 2.1e11, -6.02e23])
@pytest.mark.parametrize(("dtype", "is_noisy"), [("float64", False), ("float64", True), ("float32", True)])
def test_a_constant_column_stays_near_0_in_whatever_dtype_it_comes_later(engine, value, dtype, is_noisy):
    column = np.full((8, 1), value, dtype)
    column[::2] = np.nextafter(column[::2], np.inf) if is_noisy else column[::2]
    net = unchanging(**engine).standardize(column)
    for later in (column, np.float32([[value]]), np.float64([[value]])):
        np.testing.assert_allclose(net.predict(later), 0, atol=1e-3)


@pytest.mark.parametrize(
    "column", [1e9 + np.array([-1e-3, 1e-3]), np.float32([300, 300.001]), [1e-300, 2e-300], [20240101, 20240103]]
)
def test_a_faint_signal_is_not_taken_for_rounding(column):
    column = np.reshape(column, (2, 1))
    np.testing.assert_allclose(unchanging().standardize(column).predict(column), [[-1], [1]], atol=0.05)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_engine_scales_to_the_bit_as_numpy_does(engine, dtype):
    column = (X[:, :1] * 7 + 3).astype(dtype)
    net = unchanging(**engine).standardize(column, column * 5 - 1)
    inputs, targets = net.scaling.inputs, net.scaling.targets
    expected = ((column - inputs.center) / inputs.spread).astype("float32") * targets.spread + targets.center
    np.testing.assert_array_equal(net.predict(column), expected, strict=True)


def test_a_gaussians_deviations_are_scaled_and_not_shifted(engine, tmp_path):
    def fitted(X, y):
        net = xpnn.MLP([3, 8, 4], "tanh", "gaussian", seed=0, **engine).standardize(X, y)
        xpnn.Trainer(net, xpnn.losses.Gaussian(), xpnn.Adam(0.01)).fit(X, y, 5)
        return net

    rows, scale = X * X_SCALE + X_OFFSET, np.tile(Y_SCALE, 2)
    plain, net = fitted(X, Y), fitted(rows, Y * Y_SCALE + Y_OFFSET)
    np.testing.assert_allclose(plain.predict(X)[:, 2:], plain.activations(X)[-1][:, 2:] * Y.std(axis=0), rtol=1e-5)
    np.testing.assert_allclose((net.predict(rows) - [*Y_OFFSET, 0, 0]) / scale, plain.predict(X), atol=1e-3)
    np.testing.assert_allclose(net.jacobian(rows) * X_SCALE / scale[:, None], plain.jacobian(X), atol=1e-3)
    slopes = [(plain.predict(X + step) - plain.predict(X - step)) / 0.02 for step in 0.01 * np.eye(3)]
    np.testing.assert_allclose(plain.jacobian(X), np.stack(slopes, axis=2), atol=2e-3)
    net.save(tmp_path / "net")
    for twin in (xpnn.load(tmp_path / "net"), pickle.loads(pickle.dumps(net))):
        np.testing.assert_allclose(twin.predict(rows) / scale, net.predict(rows) / scale, rtol=0, atol=1e-5)


def test_a_loss_with_outputs_in_unknown_units_is_refused():
    class MeanAndLogVariance(xpnn.Loss):
        def forward(self, xp, A, Y):
            return (A[:1, :] - Y) ** 2 * xp.exp(-A[1:, :]) + A[1:, :]

        def backward(self, xp, A, Y):
            error, precision = A[:1, :] - Y, xp.exp(-A[1:, :])
            return xp.concat([2 * error * precision, 1 - error**2 * precision])

        def check_targets(self, name, y, dtype, outputs):
            return super().check_targets(name, y, dtype, 1)

    trainer = xpnn.Trainer(xpnn.MLP([3, 2]).standardize(X, Y[:, 0]), MeanAndLogVariance())
    for call in (trainer.fit, trainer.step, trainer.evaluate):
        with pytest.raises(ValueError, match='has 2 outputs.*call for 1.*"gaussian"'):
            call(X, Y[:, 0])
    assert np.isfinite(xpnn.Trainer(xpnn.MLP([3, 2]).standardize(X), MeanAndLogVariance()).step(X, Y[:, 0]))


def test_each_quantile_comes_back_in_the_units_of_its_target(on_backend):
    y = (Y * [1, 100] + [5, -300]).astype("float32")
    net = xpnn.MLP([3, 4], init="zeros", **on_backend).standardize(y=y)
    net.set_weights({"0.b": [0, 0, 1, 1]})
    expected = np.float32([[*y.mean(axis=0), *(y.mean(axis=0) + y.std(axis=0))]])
    np.testing.assert_allclose(net.predict(X[:1]), expected, rtol=1e-5, strict=True)
    assert xpnn.Trainer(net, xpnn.losses.Quantile([0.5, 0.9])).step(X, y) < 2


def test_the_gradient_check_works_in_the_standardized_units():
    rows, y = X * X_SCALE + X_OFFSET, Y * Y_SCALE + Y_OFFSET
    errors = xpnn.check_gradients(xpnn.MLP([3, 4, 2], seed=0).standardize(rows, y), "squared_error", rows, y)
    assert max(errors.values()) < 1e-5


@pytest.mark.parametrize("train", ["fit", "step"])
def test_weights_that_have_learned_keep_their_units(train, tmp_path):
    net = xpnn.MLP([3, 2], seed=0).standardize(X)
    getattr(xpnn.Trainer(net, "squared_error"), train)(X, Y)
    net.save(tmp_path / "net")
    expected = net.predict(X)
    for each in (net, xpnn.load(tmp_path / "net")):
        with pytest.raises(ValueError, match="trained or loaded without this scaling"):
            each.standardize(X, Y)
        np.testing.assert_array_equal(each.standardize(X).predict(X), expected)


def test_a_shallow_copy_does_not_learn_in_units_that_it_lacks(on_backend):
    net = xpnn.MLP([3, 2], seed=0, **on_backend)
    twin, before = copy.copy(net), net.predict(X)
    xpnn.Trainer(net.standardize(X, Y), "squared_error").fit(X, Y)
    np.testing.assert_array_equal(twin.predict(X), before)
    xpnn.Trainer(twin.standardize(X, Y), "squared_error").fit(X, Y)
    np.testing.assert_array_equal(twin.predict(X), net.predict(X))
    np.testing.assert_array_equal(copy.copy(net).predict(X), net.predict(X))


def test_a_fit_that_was_undone_may_be_tried_again_standardized():
    trainer = xpnn.Trainer(xpnn.MLP([3, 2], seed=0), "squared_error")
    with pytest.raises(xpnn.DivergenceError, match="no step was taken"):
        trainer.fit(X, Y * 1e30)
    trainer.net.standardize(X, Y * 1e30)
    assert trainer.fit(X, Y * 1e30)["loss"][0] < 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.standardize(), "needs X, y or both"),
        (lambda net: net.standardize(X[:, :2]), "2 columns"),
        (lambda net: net.standardize(X * [1, np.nan, 1]), r"NaN \(row 0, column 1"),
        (lambda net: net.standardize(X, Y).standardize(X).standardize(X[:9]), "already standardized"),
        (lambda net: net.standardize(X, X), "3 columns, but the network has 2"),
        (lambda net: net.standardize(X).predict(X * [1, 1, 1e300]), "too large"),
        (lambda net: xpnn.Trainer(net.standardize(X, Y[:, 0]), "cross_entropy").step(X, X[:, 0] > 0), "as they are"),
        (lambda net: xpnn.Trainer(net.standardize(X, Y[:, 0]), "huber").step(X, Y), "standardized for 1"),
        (lambda net: xpnn.MLP([3, 2], output_activation="gaussian").standardize(X, Y), "needs 2 for each column"),
        (lambda net: xpnn.MLP([3, 2], output_activation="sigmoid").standardize(X, Y), "no activation"),
    ],
)
def test_what_cannot_be_standardized_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(xpnn.MLP([3, 2]))
