"""A NaN that is dropped reaches no derivative, whatever lies between it and the drop. One that is used does."""

import array_api_compat.numpy as numpy_namespace
import numpy as np
import pytest

import xpnn
from tests.compiler.formulas import evaluate
from xpnn.backend import to_numpy
from xpnn.compiler.derivatives import derivative, jvp, vjp

RNG = np.random.default_rng(0)
X, W, DIRECTION = RNG.normal(size=(3, 5)), RNG.normal(0, 0.5, (3, 3)), RNG.normal(size=(3, 3))
X[0] = [1, -1, 2, -0.5, 0.3]

# A is NaN in its first row where x is negative, and V in all of its last row. Z is clean.
OPERATIONS = """A[0:1]; A[1:]; xp.concat([Z, A]); xp.sum(A, axis=0, keepdims=True); xp.max(A, axis=0, keepdims=True);
    W @ A; V @ Z; (A.mT @ W).mT; (V.mT * W).mT @ Z; V[:, :1] * Z; A[:1] * W[:, :1]; A[[0, 0, 2]]; xp.flip(A, axis=0);
    xp.take_along_axis(A, xp.astype(X[1:] > 0, xp.int32), axis=0); xp.take(V, xp.astype(X[0] > 0, xp.int32), axis=1);
    xp.cumulative_sum(A, axis=0); xp.prod(A, axis=0, keepdims=True); A[:2] * A[1:] + xp.sin(A[:1])"""
OVER_EXAMPLES = """xp.mean(A, axis=1, keepdims=True) * Z; (A @ Z.mT) @ Z; (Z @ A.mT).mT @ Z;
    xpnn.scatter_add(xp, A, xp.astype(X[0] > 0, xp.int32), 2)[:, :1] * Z"""


def loss(xp, W, X, operation):
    Z = xp.tanh(W @ X)
    A = xp.sqrt(xp.concat([X[:1], xp.ones_like(X[1:])]) * (1 + Z * Z))
    V = xp.sqrt(np.array([[1.0], [1.0], [-1.0]]) * (1 + W * W))
    result = operation(X=X, W=W, Z=Z, A=A, V=V)
    return xp.sum(xp.where(xp.isnan(result), 0.0, result), axis=0, keepdims=True)


def plain_loss(formula, along_W=0.0, along_x=0.0):
    def operation(**names):
        return eval(formula, names | {"xp": numpy_namespace, "xpnn": xpnn})

    with np.errstate(invalid="ignore"):
        return loss(numpy_namespace, W + along_W * DIRECTION, X + along_x * np.eye(3, 1), operation)[0]


def difference(f, step=1e-4):
    return (f(step) - f(-step)) / (2 * step)


def test_neither_mode_sees_a_dropped_nan(engine):
    def slopes(xp, X, operation):
        forward = jvp(xp, loss, W, DIRECTION, X, operation)[1]
        reverse = xp.sum(vjp(xp, loss, W, 1, X, operation)[1] * DIRECTION)
        return xp.concat([forward, reverse + 0 * forward])

    for formula, (forward, reverse) in evaluate(engine, X, f"{OPERATIONS}; {OVER_EXAMPLES}", slopes, xpnn=xpnn).items():
        expected = difference(lambda step, formula=formula: plain_loss(formula, step))
        np.testing.assert_allclose(forward, expected, atol=1e-5, err_msg=formula)
        np.testing.assert_allclose(reverse, expected.sum(), atol=1e-5, err_msg=formula)


def test_nor_does_the_gradient_of_a_derivative(engine):
    def slope(xp, W, X, operation):
        return derivative(loss(xp, W, X, operation), X, 0)

    def mixed(xp, X, operation):
        return xp.sum(vjp(xp, slope, W, 1, X, operation)[1] * DIRECTION) + 0 * X[:1]

    for formula, found in evaluate(engine, X, OPERATIONS, mixed).items():
        expected = difference(lambda a, f=formula: difference(lambda b: plain_loss(f, a, b)))
        np.testing.assert_allclose(found, expected.sum(), atol=1e-4, err_msg=formula)


ZERO_TIMES_INFINITY = {
    "derivative(xp.sqrt(X), X, 0)": [[0.25], [0]],
    "derivative(xp.sqrt(xp.concat([x, xp.zeros_like(x)])), X, 0)": [[0.25], [0]],
    "derivative(xp.sqrt(xp.maximum(-X, 0.0)[:1]), X, 0)": [[0]],
    "derivative(xp.sqrt(np.ones((2, 2)) @ xp.where(X > 5, X, 0)), X, 0)": [[0], [0]],
}


def test_what_does_not_change_has_the_derivative_zero_even_under_an_infinite_slope(engine):
    for formula, found in evaluate(engine, np.array([[4.0], [0.0]]), ZERO_TIMES_INFINITY).items():
        np.testing.assert_array_equal(found, ZERO_TIMES_INFINITY[formula], err_msg=formula)


def trainer_for(engine, function):
    layers = [xpnn.Dense(2, 4, "elu"), xpnn.LayerNorm(4), xpnn.Residual([xpnn.Dense(4, 4, "tanh")]), xpnn.Dense(4, 2)]
    return xpnn.Trainer(xpnn.Network(layers, dtype="float64", seed=0, **engine), xpnn.Objective(function))


@pytest.mark.parametrize(
    "term",
    [
        lambda xp, net, X: (net(X) / X)[0:1],
        lambda xp, net, X: net(xp.log(X[[0, 0]]))[1:],
        lambda xp, net, X: derivative(net(xp.log(X[[0, 0]])), X, 0)[1:],
    ],
    ids=["a quotient", "written backward passes", "a derivative"],
)
def test_the_gradient_of_an_objective_is_that_of_the_examples_that_it_keeps(engine, term):
    points = np.array([[0.5, 0.0], [0.0, 1.0], [2.0, -1.0], [-1.0, 0.0]])
    masked = trainer_for(engine, lambda xp, net, X: xp.where(X[0:1] > 0, term(xp, net, X), 0)).gradients(points)
    kept = trainer_for(engine | {"compile": False}, term).gradients(points[[0, 2]])
    for name, dW in kept.items():
        np.testing.assert_allclose(2 * to_numpy(masked[name]), to_numpy(dW), atol=1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, net, X: xp.where(X[0:1] > 0, (net(X) / X)[1:2], 0),
        lambda xp, net, X: xp.where(X[0:1] > 0, xp.sqrt(net(X) - net(X))[1:2] ** 2, 0),
    ],
    ids=["in the loss", "in the gradient alone"],
)
def test_a_nan_that_is_used_is_reported(engine, function):
    with pytest.raises(xpnn.DivergenceError):
        trainer_for(engine, function).fit(np.array([[0.5, 0.0], [-1.0, 1.0]]))
