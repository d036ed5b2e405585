"""At a kink, `derivative` gives what the smooth whole has, or NaN. The expected values come from its smooth form."""

import numpy as np
import pytest

import xpnn
from tests.compiler.formulas import evaluate
from xpnn.backend import to_numpy
from xpnn.compiler.derivatives import derivative, vjp

ORIGIN = np.zeros((2, 1))
NORM = "xp.linalg.vector_norm(X, axis=0)"

# At the origin: the derivatives for x and t, and then for xx, xt and tt.
SMOOTH = {
    f"xp.exp(-{NORM} ** 2)": [0, 0, -2, 0, -2],
    f"xp.exp(-(({NORM} / 2) ** 2))": [0, 0, -0.5, 0, -0.5],
    f"-0.5 * (r := {NORM}) * r": [0, 0, -1, 0, -1],
    f"{NORM} ** 3": [0, 0, 0, 0, 0],
    "xp.std(X, axis=0) ** 2": [0, 0, 0.5, -0.5, 0.5],
    "xp.sqrt((x - t) * (x - t)) ** 2": [0, 0, 2, -2, 2],
    "xp.linalg.vector_norm(x, axis=0, ord=1) ** 2": [0, 0, 2, 0, 0],
    "xp.linalg.vector_norm(t, axis=0, ord=np.inf) ** 2": [0, 0, 0, 0, 2],
    "x + xp.linalg.vector_norm(xp.maximum(X - 1, 0), axis=0)": [1, 0, 0, 0, 0],
    "abs(x) ** 2": [0, 0, 2, 0, 0],
    "abs(x - t) * abs(t - x)": [0, 0, 2, -2, 2],
    "xp.cos(abs(x - t))": [0, 0, -1, 1, -1],
    "xp.maximum(x, 0) ** 2 + xp.maximum(-x, 0) ** 2": [0, 0, 2, 0, 0],
    "xp.maximum(x, 0) ** 3": [0, 0, 0, 0, 0],
    "xp.maximum(xp.maximum(x, 0), 0) + xp.minimum(x, 0)": [1, 0, 0, 0, 0],
    "xp.maximum(x, x) ** 2": [0, 0, 2, 0, 0],
    "xp.clip(t, 0, 1) + xp.clip(t, -1, 0)": [0, 1, 0, 0, 0],
    "xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x)))": [0.5, 0, 0.25, 0, 0],
    "xp.max(X, axis=0) * xp.min(X, axis=0)": [0, 0, 0, 1, 0],
    "xp.sign(x) * xp.tanh(abs(x))": [1, 0, 0, 0, 0],
    "(1 + x) ** t": [0, 0, 0, 1, 0],
    "xpnn.activations.Softmax().forward(xp, X)[0]": [0.25, -0.25, 0, 0, 0],
}
# These are smooth too, but need a limit.
LIMITS = {
    f"xp.cos({NORM})": [0, 0, -1, 0, -1],
    "xp.sqrt(x * x) - abs(x)": [0, 0, 0, 0, 0],
    "xp.linalg.vector_norm(x, axis=0, ord=3) ** 2": [0, 0, 2, 0, 0],
    "abs(x * x)": [0, 0, 2, 0, 0],
    "xp.maximum(x * x, 0)": [0, 0, 2, 0, 0],
    "xp.max(xp.concat([0 * x, x * x]), axis=0)": [0, 0, 2, 0, 0],
    "2 * xp.sign(x) * abs(x)": [2, 0, 0, 0, 0],
    "(x * x + t * t) * xp.cos(2 * xp.atan2(t, x))": [0, 0, 2, 0, -2],
}


def two_orders(xp, X, array):
    u = array() + 0 * X[:1]
    u_x, u_t = derivative(u, X, 0), derivative(u, X, 1)
    return xp.concat([u_x, u_t, derivative(u_x, X, 0), derivative(u_x, X, 1), derivative(u_t, X, 1)])


def test_a_smooth_function_of_kinks_has_its_true_derivatives(engine):
    for formula, found in evaluate(engine, ORIGIN, SMOOTH, two_orders, xpnn=xpnn).items():
        np.testing.assert_allclose(found[:, 0], SMOOTH[formula], atol=1e-15, err_msg=formula)


def test_what_needs_a_limit_is_true_or_nan(engine):
    def nan_as_true(xp, X, array):
        found = two_orders(xp, X, array)
        return xp.concat([xp.where(xp.isnan(found), 0, found), xp.astype(~xp.isnan(found), found.dtype)])

    for formula, results in evaluate(engine, ORIGIN, LIMITS, nan_as_true).items():
        found, is_number = results.reshape(2, -1)
        np.testing.assert_allclose(found, is_number * LIMITS[formula], atol=1e-15, err_msg=formula)


def test_kinks_take_the_same_sides_for_two_arrays_and_for_the_weights(engine):
    def mixed(xp, X, array):
        a, b = xp.zeros_like(X[:1]), xp.zeros_like(X[:1])
        return derivative(derivative(array(a=a, b=b), a, 0), b, 0)

    def gradient_of_slope(xp, X, array):
        return vjp(xp, lambda xp, b: derivative(array(a=X[:1], b=b), X, 0), X[1:], 1)[1]

    formulas = "abs(a - b) ** 2; xp.maximum(a - b, 0) ** 2 + xp.minimum(a - b, 0) ** 2; xp.sqrt((a - b) ** 2) ** 2"
    for use in (mixed, gradient_of_slope):
        for formula, found in evaluate(engine, ORIGIN, formulas, use).items():
            np.testing.assert_allclose(found, -2, err_msg=formula)


def test_an_equation_with_a_point_on_a_kink_has_the_true_gradients_or_raises(engine):
    def trainer(factor):
        def residual(xp, net, X):
            u = factor(xp, X) * net(X)
            return (derivative(derivative(u, X, 0), X, 0) - 1) ** 2

        net = xpnn.MLP([2, 3, 1], "tanh", dtype="float64", seed=0, **engine)
        net.set_weights({"1.b": np.ones((1, 1))})
        return xpnn.Trainer(net, xpnn.Objective(residual))

    points = np.array([[0.0, 0.0], [0.5, -1.0]])
    found = trainer(lambda xp, X: xp.exp(-(xp.linalg.vector_norm(X, axis=0) ** 2))).gradients(points)
    for name, expected in trainer(lambda xp, X: xp.exp(-xp.sum(X * X, axis=0))).gradients(points).items():
        np.testing.assert_allclose(to_numpy(found[name]), to_numpy(expected), atol=1e-12)
    with pytest.raises(xpnn.DivergenceError):
        trainer(lambda xp, X: xp.cos(xp.linalg.vector_norm(X, axis=0))).fit(points)


def test_a_derived_backward_pass_has_the_slope_of_a_signed_function_at_zero(engine):
    class SignedLog(xpnn.ActivationFunction):
        def forward(self, xp, Z):
            return xp.sign(Z) * xp.log1p(xp.abs(Z))

    net = xpnn.Network([xpnn.Dense(1, 1, SignedLog())], **engine)
    net.set_weights({"0.W": np.ones((1, 1))})
    np.testing.assert_allclose(to_numpy(net.jacobian(np.array([[-1.0], [0.0], [3.0]])))[:, 0, 0], [0.5, 1, 0.25])
