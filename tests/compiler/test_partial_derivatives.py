"""`derivative` tells equal arrays apart, though the finished graph computes them once."""

import numpy as np
import pytest

from tests.compiler.formulas import evaluate
from xpnn.compiler.derivatives import derivative, vjp
from xpnn.compiler.trace import trace

X = np.array([[0.5, -1.5, 2.0], [3.0, 0.25, -1.0]])
x, t = X[:1], X[1:]

EQUAL_ARRAYS = """0 * x; x + 0; 1 * x; +x; x ** 1; xp.sin(x); xp.asarray(x, copy=True); xp.astype(x, x.dtype);
    xp.sum(x, axis=0, keepdims=True); xp.max(x, axis=0)[None, :]; xp.sum(x, axis=()); xp.prod(x, axis=0, keepdims=True);
    xp.concat([x]); xp.stack([x[0]]); xp.roll(x, 0, axis=0); xp.cumulative_sum(x, axis=0); xp.clip(x); X[[0]];
    xp.flip(x, axis=0); xp.linalg.vector_norm(X, axis=0, ord=3)[None, :];
    (2 * X)[0:1]; np.ones((1, 2)) @ X; xp.zeros_like(x); xp.broadcast_to(xp.asarray(2.0), x.shape);
    xp.astype(x > 0, x.dtype); stop_gradient(x); derivative(x * t, X, 1)"""


def test_each_of_two_equal_arrays_is_an_input_of_its_own(engine):
    def partials(xp, X, array):
        a, b = array(), array()
        u = xp.sin(a) * xp.exp(2 * b) + X[:1]
        u_a, u_b = derivative(u, a, 0), derivative(u, b, 0)
        return xp.concat([a, u_a, u_b, derivative(u_a, b, 0), derivative(u_a, a, 0)])

    for formula, (a, *found) in evaluate(engine, X, EQUAL_ARRAYS, partials).items():
        expected = np.exp(2 * a) * [np.cos(a), 2 * np.sin(a), 2 * np.cos(a), -np.sin(a)]
        np.testing.assert_allclose(found, expected, atol=1e-12, err_msg=formula)


W = np.array([[1.0, 2.0], [3.0, 5.0]])
ONE_HOT = "xp.astype(xp.arange(2, dtype=xp.int32)[:, None] == xp.astype(x > 0, xp.int32), x.dtype)"
EXPECTED = {
    # A copy changes with its original, but not the other way round.
    "derivative((a := xp.asarray(x, copy=True)) * x**2, a, 0)": x**2,
    "derivative(xp.asarray(x, copy=True) * x**2, x, 0)": 3 * x**2,
    # What a derivative computes on the side is none of the user's arrays.
    "derivative((c := xp.cos(x)) * derivative(xp.sin(x), x, 0), c, 0)": np.cos(x),
    "derivative(derivative(xp.sin(x), x, 0) * (c := xp.cos(x)), c, 0)": np.cos(x),
    # A product of equal arrays is a square for x, but not for one of them.
    "derivative(derivative((a := xp.sin(x)) * xp.sin(x), x, 0), a, 0)": np.cos(x),
    # A slice is a view of some inputs, however often it is taken.
    "derivative(X[0:1] * X[0:1] ** 2, X[0:1], 0)": 3 * x**2,
    "derivative(x * (W @ X)[1:], X[0], 0)": 6 * x + 5 * t,
    "derivative(X[::-1][:1] ** 2, X[::-1], 0)": 2 * t,
    # These products are computed without reading A.
    "derivative(W @ (A := xp.broadcast_to(xp.ones((2, 1)), X.shape)) + A, A, 1)": np.tile([[2], [6]], 3),
    f"derivative(W @ (A := {ONE_HOT}) + A, A, 1)": np.tile([[2], [6]], 3),
}


def test_copies_views_and_shortcuts(engine):
    for formula, found in evaluate(engine, X, EXPECTED, W=W).items():
        np.testing.assert_allclose(found, EXPECTED[formula], err_msg=formula)


@pytest.mark.parametrize(
    "formula", ["derivative(xp.sin(2 * x), 2 * x, 0)", "derivative(derivative(x**3, x, 0), +x, 0)"]
)
def test_an_array_that_is_computed_again_is_refused_and_not_given_zeros(engine, formula):
    with pytest.raises(ValueError, match="computed again is another input"):
        evaluate(engine, X, [formula])


def test_equal_arrays_are_computed_once_and_differentiated_once_in_reverse():
    def graph(is_repeated):
        def loss(xp, W, X):
            u = xp.tanh(W @ X)
            again = xp.tanh(W @ xp.asarray(X, copy=True)) if is_repeated else u
            return derivative(u, X, 0) * xp.sin(again)

        def step(xp, state, batch):
            losses, dW = vjp(xp, loss, state["weights"]["W"], 1, batch["X"])
            return {"weights": {"W": dW}}, {"loss": losses}

        return trace(step, {"weights": {"W": W}}, {"X": X.T})

    assert graph(is_repeated=True).same_as(graph(is_repeated=False))
