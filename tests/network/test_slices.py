"""`net[a:b]` is a copy of some of a network's layers."""

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

X = np.random.default_rng(0).normal(50, 9, size=(20, 3))
y = 1000 + 70 * X[:, :2]


@pytest.fixture
def net(engine):
    layers = [xpnn.Dense(3, 5, "tanh"), xpnn.BatchNorm(5), xpnn.Residual([xpnn.Dense(5, 5)]), xpnn.Dense(5, 2)]
    net = xpnn.Network(layers, dtype="float64", seed=0, **engine).standardize(X, y)
    xpnn.Trainer(net, "squared_error").step(X, y)
    return net


@pytest.mark.parametrize("split", [1, 2, -1])
def test_the_two_parts_of_a_network_compute_what_it_does(net, split):
    hidden = net[:split].predict(X)
    np.testing.assert_allclose(hidden, net.activations(X)[split - 1], atol=1e-12)
    np.testing.assert_allclose(net[split:].predict(hidden), net.predict(X), rtol=1e-12)


def test_a_slice_is_a_copy_that_can_be_trained_and_saved(net, tmp_path):
    before, body = net.predict(X), net[:-1]
    xpnn.Trainer(body, "squared_error").step(X, np.ones((20, 5)))
    np.testing.assert_equal(net.predict(X), before)
    assert not np.array_equal(to_numpy(body.weights()["0.W"]), to_numpy(net.weights()["0.W"]))
    body.save(tmp_path / "body")
    np.testing.assert_allclose(xpnn.load(tmp_path / "body").predict(X), body.predict(X), atol=1e-12)
    assert body.backend == net.backend


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (0, TypeError, "net.layers"),
        (slice(None, None, 2), TypeError, "without a step"),
        (slice(5, 9), ValueError, "none"),
    ],
)
def test_anything_but_some_layers_in_a_row_is_refused(key, error, message):
    with pytest.raises(error, match=message):
        xpnn.MLP([3, 4, 2])[key]
