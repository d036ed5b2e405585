"""`xpnn.compose`: a function of networks and their derivatives, as a network."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xpnn
from xpnn import derivative
from xpnn.backend import to_numpy

X = np.random.default_rng(0).uniform(0.1, 0.9, (12, 2))
Y = np.sin(3 * X[:, :1]) + X[:, 1:]


def mlp(seed=0, widths=(2, 4, 1), **options):
    return xpnn.MLP(widths, "tanh", **{"dtype": "float64", "seed": seed} | options)


def differences(function, points, index, step=1e-4):
    shift = step * np.eye(points.shape[1])[index]
    return (function(points + shift) - function(points - shift)) / (2 * step)


def weights_of(net):
    return {name: to_numpy(W) for name, W in net.weights().items()}


@xpnn.pure
def flux(xp, nets, X):
    u = nets["u"](X)
    return -xp.exp(nets["k"](X[:1, :])) * xp.concat([derivative(u, X, 0), derivative(u, X, 1), u])


def heat(xp, net, X, nu=0.5):
    u = net(X)
    return (derivative(u, X, 1) - nu * derivative(derivative(u, X, 0), X, 0))[0, :]


@xpnn.pure
def walls(xp, net, X):
    return X[:1, :] * (1 - X[:1, :]) * net(X)


@xpnn.pure
def corrected(xp, nets, X):
    return nets["first"](X) + 0.1 * derivative(nets["second"](X), X, 0)


def test_a_flux_and_its_jacobian_match_finite_differences(engine):
    u, k = mlp(0, **engine).standardize(3 * X, 5 * Y + 1), mlp(1, (1, 3, 1), **engine)
    both = xpnn.compose(flux, {"u": u, "k": k}, inputs=2)
    u, k = (xpnn.Network(net.layers, dtype="float64", compile=False) for net in (u, k))
    for name, net in (("u", u.standardize(3 * X, 5 * Y + 1)), ("k", k)):
        net.set_weights(weights_of(both.parts[name]))

    def expected(X):
        return -np.exp(k.predict(X[:, :1])) * np.hstack([*(differences(u.predict, X, i) for i in (0, 1)), u.predict(X)])

    assert both.widths == (2, 3)
    assert_allclose(both.predict(X), expected(X), atol=1e-6)
    assert_allclose(both.jacobian(X), np.stack([differences(expected, X, i) for i in (0, 1)], -1), atol=1e-5)


def test_compositions_nest_and_a_vector_is_one_output(engine):
    residual = xpnn.compose(functools.partial(heat, nu=0.2), xpnn.compose(walls, mlp(**engine)))
    plain = mlp(compile=False)

    def u(X):
        return X[:, :1] * (1 - X[:, :1]) * plain.predict(X)

    def expected(X):
        return differences(u, X, 1, 1e-3) - 0.2 * differences(lambda X: differences(u, X, 0, 1e-3), X, 0, 1e-3)

    assert_allclose(residual.predict(X), expected(X), atol=1e-5)
    assert_allclose(residual.jacobian(X)[:, :, 0], differences(expected, X, 0, 1e-3), atol=1e-4)
    assert_allclose(residual.parts["net"].parts["net"].predict(X), plain.predict(X), atol=1e-14)


def test_the_gradient_matches_finite_differences():
    layers = [xpnn.Dense(2, 3, "tanh"), xpnn.Dropout(0.3), xpnn.Dense(3, 1, bias=False)]
    net = xpnn.compose(heat, xpnn.Network(layers, seed=0).standardize(X, Y))
    assert len(xpnn.check_gradients(net, "squared_error", X, Y, entries=2)) == 3


def test_an_objective_may_differentiate_a_composed_residual(engine):
    def inline(xp, net, X):
        return derivative(heat(xp, net, X)[None, :], X, 1) ** 2

    def outer(xp, net, X):
        return derivative(net(X), X, 1) ** 2

    plain, residual = mlp(**engine | {"compile": False}), xpnn.compose(heat, mlp(**engine))
    for net, function in ((plain, inline), (residual, outer)):
        xpnn.Trainer(net, xpnn.Objective(function), xpnn.SGD(0.1), seed=0).fit(X, epochs=3)
    assert abs(weights_of(plain)["0.W"] - weights_of(mlp())["0.W"]).max() > 1e-4
    for name, W in weights_of(residual.parts["net"]).items():
        assert_allclose(W, weights_of(plain)[name], atol=1e-12)


OPTIMIZERS = [xpnn.AdamW(0.02, weight_decay=0.5), xpnn.Muon(0.02), xpnn.BFGS(), xpnn.LBFGS()]


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda each: type(each).__name__)
def test_training_moves_all_but_a_frozen_part(engine, optimizer):
    layers = [xpnn.Dense(2, 3), xpnn.BatchNorm(3), xpnn.Dropout(0.5), xpnn.Dense(3, 1)]
    first, second = xpnn.Network(layers, dtype="float64", seed=0, **engine), mlp(1, **engine)
    net = xpnn.compose(corrected, {"first": first, "second": second}, inputs=2, frozen=["first"])
    before = np.mean((net.predict(X) - Y) ** 2)
    xpnn.Trainer(net, "squared_error", optimizer, seed=0).fit(X, Y, epochs=10)
    assert np.mean((net.predict(X) - Y) ** 2) < before
    assert_array_equal(weights_of(second)["0.W"], weights_of(mlp(1))["0.W"])  # it was copied
    for name, W in weights_of(net.parts["first"]).items():
        assert_array_equal(W, weights_of(first)[name])
