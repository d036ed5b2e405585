"""`net.jacobian` against finite differences of `predict`, and against the chain rule by hand."""

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy


def test_it_is_the_derivative_of_predict_through_every_layer(engine, xp, device):
    embedding = xpnn.Embedding(4, {1: 3}, size=2)
    block = xpnn.Residual([xpnn.LayerNorm(6), xpnn.Dense(6, 6, "silu"), xpnn.Dropout(0.5)])
    layers = [embedding, xpnn.Dense(5, 6), xpnn.BatchNorm(6), xpnn.Activation("tanh"), block]
    net = xpnn.Network([*layers, xpnn.Dense(6, 3, "softmax")], dtype="float64", seed=0, **engine)
    net.set_weights({"2.mean": np.arange(6) / 9, "2.variance": np.arange(1, 7), "2.gamma": np.arange(6) - 2.5})
    X = np.random.default_rng(0).normal(size=(7, 4))
    X[:, 1] = np.arange(7) % 3

    steps = np.diag([1e-6, 0, 1e-6, 1e-6])
    expected = np.stack([net.predict(X + step) - net.predict(X - step) for step in steps], axis=2) / 2e-6
    given = xp.asarray(X, device=device)
    J = net.jacobian(given)
    assert type(J) is type(given)
    np.testing.assert_allclose(to_numpy(J), expected, atol=1e-8, strict=True)


def test_it_is_right_across_the_pieces_of_a_large_one(engine):
    net = xpnn.MLP([700, 4, 7], seed=0, **engine)
    X = np.random.default_rng(0).normal(size=(900, 700)).astype("float32")
    W0, W1 = (to_numpy(net.weights()[name]) for name in ("0.W", "1.W"))
    assert np.abs(net.jacobian(X) - (W1 * (X @ W0.T > 0)[:, None, :]) @ W0).max() < 1e-6


def test_sparse_rows_give_the_same():
    sparse = pytest.importorskip("scipy.sparse")
    net, X = xpnn.MLP([3, 4, 2], "tanh", seed=0), np.eye(3)
    np.testing.assert_array_equal(net.jacobian(sparse.csr_array(X)), net.jacobian(X))
