"""A standardized network learns the same in any units, and answers in the user's."""

import numpy as np
import pytest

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


def test_a_fit_that_was_undone_may_be_tried_again_standardized():
    trainer = xpnn.Trainer(xpnn.MLP([3, 2], seed=0), "squared_error")
    with pytest.raises(xpnn.DivergenceError, match="after step 0"):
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
        (lambda net: xpnn.MLP([3, 2], output_activation="sigmoid").standardize(X, Y), "no activation"),
    ],
)
def test_what_cannot_be_standardized_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(xpnn.MLP([3, 2]))
