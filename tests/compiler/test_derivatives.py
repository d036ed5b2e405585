"""Derivatives equal finite differences or what calculus gives, and are finite wherever the true ones are."""

import math

import numpy as np
import pytest

import xpnn
from tests.engines.random_programs import DerivedFunction, random_problem
from xpnn.compiler.derivatives import custom_vjp, derivative, jvp, stop_gradient, vjp
from xpnn.compiler.interpreted import Interpreted
from xpnn.compiler.operations import OPERATIONS
from xpnn.compiler.rules import LINEAR, PARTIALS
from xpnn.compiler.trace import trace

STEP = 1e-6


def difference(f):
    return (f(STEP) - f(-STEP)) / (2 * STEP)


@pytest.mark.parametrize("seed", range(1, 32, 2))  # the odd ones are in float64
def test_both_modes_and_second_derivatives_of_a_random_graph(run, seed):
    function, weights, data, _, _ = random_problem(seed)
    data, derived = {name: array[:19] for name, array in data.items()}, DerivedFunction(function)
    found = run(derived, data, weights=weights, derived=derived.blanks(weights))
    found |= {name: array.T for name, array in found.items() if name[-1] in "XY"}
    arrays, index = weights | {name: data[name].T for name in "XY"}, data["index"].T

    def moved(step, *names):
        return arrays | {name: arrays[name] + step * np.cos(arrays[name]) for name in names}

    def check(actual, expected):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)

    check(found["slope"], difference(lambda step: derived.total(np, moved(step, *arrays), index)))
    ahead, behind = (derived.gradient(np, moved(step, *arrays), index) for step in (STEP, -STEP))
    bends = {name: (ahead[name] - behind[name]) / (2 * STEP) for name in arrays}
    check(found["bend"], sum(np.sum(bends[name] * np.cos(A)) for name, A in arrays.items()))
    for name, A in arrays.items():
        expected = difference(lambda step, name=name: derived.total(np, moved(step, name), index))
        check(np.sum(found[f"gradient {name}"] * np.cos(A)), expected)
        for way in ("forward over reverse", "reverse over reverse", "reverse over forward"):
            check(found[f"{way} {name}"], bends[name])


# What random graphs seldom or never hold. X has 5 rows, W is (3, 5), and I has 2 rows of indices.
FORMULAS = """X % (2 + X[:1]**2); xp.abs(X) ** X[:1]; (X / 1.4) ** 21; 2.0 ** X; xp.tan(X / 4); xp.sinh(X);
    xp.log2(X * X); xp.atan(X); xp.atan2(X, X[1:2]); xp.asinh(X); xp.prod(X, axis=0, keepdims=True);
    xp.prod(W) * X;
    xp.diff(X, axis=0, n=2); xp.cumulative_sum(X, axis=0); xp.cumulative_sum(W, axis=1) @ X; xp.flip(W) @ X;
    xp.flip(X, axis=0); xp.roll(X, 2, axis=0); xp.linalg.vector_norm(X, axis=0, keepdims=True);
    xp.linalg.vector_norm(X, axis=0, keepdims=True, ord=3); xp.std(X, axis=0, keepdims=True); X / (2 + xp.exp(X));
    X[[0, 0, 3]]; xp.take_along_axis(X, I, axis=0); xp.take_along_axis(W[:1].mT, I, axis=0) * X[:2];
    X[:3] * X[1:4] + X[4:]; (W.mT @ W).mT @ X; (W[:, :3].mT @ W.mT.mT) @ X; (W[:, :3].mT @ W[:, 2:].mT) @ X[:3];
    xp.sign(X) * xp.round(X) * X"""


def test_formulas_against_finite_differences(run):
    rng = np.random.default_rng(0)
    X, W, I = rng.uniform(-1.4, 1.4, (5, 9)), rng.normal(size=(3, 5)), rng.integers(-5, 5, (2, 9))
    formulas = [formula.strip() for formula in FORMULAS.split(";")]

    def value(xp, primals, I, formula):
        return xp.sum(
            xp.sin(eval(formula, {"xp": xp, "X": primals[0], "W": primals[1], "I": I})), axis=0, keepdims=True
        )

    def function(xp, state, batch):
        X, W, outputs = batch["X"], state["weights"]["W"], {}
        for formula in formulas:
            u, (dX, dW) = vjp(xp, value, (X, W), 1, batch["I"], formula)
            u = value(xp, (X, W), batch["I"], formula)
            along_W = xp.sum(dW * W) + xp.zeros_like(u)
            outputs[formula] = xp.concat([derivative(u, X, 1), dX[1:2], derivative(derivative(u, X, 1), X, 1), along_W])
        return {}, outputs

    found = run(Interpreted(function), {"X": X.T.copy(), "I": I.T.copy()}, weights={"W": W})
    for formula in formulas:
        behind, here, ahead = (value(np, (X + step * np.eye(5, 1, -1), W), I, formula) for step in (-1e-5, 0, 1e-5))
        along_W = difference(lambda step, formula=formula: value(np, (X, W + step * W), I, formula).sum())
        slope, bend = (ahead - behind)[0] / 2e-5, (ahead - 2 * here + behind)[0] / 1e-10
        np.testing.assert_allclose(
            found[formula].T[[0, 1, 3]], [slope, slope, [along_W] * 9], 1e-3, 1e-7, err_msg=formula
        )
        np.testing.assert_allclose(found[formula].T[2], bend, 1e-3, 1e-4, err_msg=formula)


# The formula, x, and the first and second derivatives there.
TRAPS = [
    ("xp.where(x > 0, xp.sqrt(x), 0)", -1, 0, 0),
    ("xp.where(x > 0, x * xp.log(x), x)", 0, 1, 0),
    ("xp.where(x < 50, xp.log1p(xp.exp(x)), x)", 100, 1, 0),
    ("xp.where(x > 0, xp.where(x > 1, xp.log(x), xp.log(x) ** 2), 0)", 0, 0, 0),
    ("xp.sqrt(xp.maximum(x, 0.0))", -1, 0, 0),
    ("xp.maximum(x, x)", 1, 1, 0),
    ("xp.maximum(x, 0.0) + xp.minimum(x, 0.0)", 0, 1, 0),
    ("xp.max(xp.concat([x, x, x - 1]), axis=0, keepdims=True)", 2, 1, 0),
    ("xp.abs(x)", 0, 0, 0),
    ("xp.sign(x)", 0, 0, 0),
    ("xp.sqrt(x * x)", 0, 0, 0),
    ("xp.linalg.vector_norm(xp.concat([x, x]), axis=0, keepdims=True)", 0, 0, 0),
    ("xp.linalg.vector_norm(xp.concat([x, x]), axis=0, keepdims=True, ord=3)", 0, 0, 0),
    ("xp.std(xp.concat([x, x * x]), axis=0, keepdims=True)", 1, 0, 0),
    ("1 / (1 + xp.exp(-3 * x))", -100, 0, 0),
    ("1 / (1 + xp.exp(-3 * x))", -29.5, 0, 0),
    ("x / (xp.exp(-x) + 1.0)", -100, 0, 0),
    ("x / (1.0 + xp.exp(-x))", 100, 1, 0),
    ("xp.logaddexp(x, 0.0)", 0, 0.5, 0.25),
    ("xp.logaddexp(x, 0.0)", -100, 0, 0),
    ("x ** 2.5", 0, 0, 0),
    ("x ** 2.5", 1, 2.5, 3.75),
    ("x ** (2 + 0 * xp.floor(x))", 0, 0, 2),
    ("2.0 ** x", 0, math.log(2), math.log(2) ** 2),
    ("xp.atan(x)", 0, 1, 0),
    ("xp.atan(x)", 1, 0.5, -0.5),
    ("xp.atan2(x, x)", 0, 0, 0),
    ("xp.asinh(x)", 0, 1, 0),
    ("xp.asin(x)", 0, 1, 0),
    ("xp.acos(x)", 1e-20, -1, -1e-20),
    ("xp.erf(x)", 0, 2 / math.sqrt(math.pi), 0),
    ("xp.erf(x)", -1e30, 0, 0),
    ("xp.where(x < 1, xp.asin(x), x)", 2, 1, 0),
    ("xp.prod(xp.concat([x, x + 2, x + 3]), axis=0, keepdims=True)", 0, 6, 10),
    ("x * stop_gradient(x * x)", 3, 9, 0),
]


def test_no_derivative_is_nan_where_the_true_one_is_a_number(run):
    def values(xp, X):
        names = {"xp": xp, "stop_gradient": stop_gradient}
        return xp.concat([eval(formula, names | {"x": X[n : n + 1]}) for n, (formula, *_) in enumerate(TRAPS)])

    def forward(f):
        return lambda xp, X: jvp(xp, f, X, 1)[1]

    def reverse(f):
        return lambda xp, X: vjp(xp, f, X, 1)[1]

    def function(xp, state, batch):
        modes = (forward, reverse)
        ways = [mode(values) for mode in modes] + [outer(inner(values)) for outer in modes for inner in modes]
        return {}, {str(n): way(xp, batch["X"]) for n, way in enumerate(ways)}

    _, x, first, second = zip(*TRAPS, strict=True)
    found = run(function, {"X": np.array([x], np.float32)})
    np.testing.assert_allclose(np.concatenate(list(found.values())), [first] * 2 + [second] * 4, 1e-6, 1e-30)


def test_the_root_has_an_infinite_slope_at_zero():
    assert vjp(np, lambda xp, x: xp.sqrt(x), np.zeros(1), 1)[1] == math.inf


def test_every_operation_on_floats_has_a_rule():
    has_none = {name for name, operation in OPERATIONS.items() if operation.compares or operation.kind.name == "LEAF"}
    has_none |= {name for name in OPERATIONS if name.startswith("bitwise")} | {"sum_of_parts", "callback", "clipping"}
    assert OPERATIONS.keys() - has_none <= {*PARTIALS, *LINEAR, "custom_vjp"}


def test_derivatives_nest_to_any_order_and_mix_inputs(run):
    def function(xp, state, batch):
        X = batch["X"]
        x, t = X[0], X[1:2]
        u = xp.concat([xp.sin(2 * x) * xp.exp(t), t])
        for _ in range(5):
            u = derivative(u, X, 0)
        return {}, {"u": derivative(u, X, -1), "of a row": derivative(X * X, t, 0)}

    X = np.random.default_rng(0).normal(size=(6, 2))
    found = run(Interpreted(function), {"X": X})
    np.testing.assert_allclose(found["u"], np.outer(32 * np.cos(2 * X[:, 0]) * np.exp(X[:, 1]), [1, 0]))
    np.testing.assert_allclose(found["of a row"], 2 * X * [0, 1])


def test_arrays_of_zeros_are_inputs_of_their_own(run):
    def function(xp, state, batch):
        x, t = xp.zeros_like(batch["X"]), xp.zeros_like(batch["X"])
        A = xp.concat([xp.exp(2 * x), batch["X"], t])
        u = xp.exp(xp.sum(A, axis=0, keepdims=True) - 1)
        return {}, {"A": xp.concat([derivative(u, t, 0), derivative(derivative(u, x, 0), x, 0)])}

    X = np.array([[0.5], [-1.0]])
    np.testing.assert_allclose(run(Interpreted(function), {"X": X})["A"], np.exp(X) * [1, 8])


def graph_of(formula):
    state = {"weights": {"W": np.zeros((8, 2)), "V": np.zeros((8, 8))}}
    return trace(
        lambda xp, state, batch: ({}, {"A": formula(xp, **state["weights"], **batch)}), state, {"X": np.zeros((4, 2))}
    )


def test_nested_derivatives_share_their_products_and_a_seed_costs_none():
    def residual(xp, W, V, X):
        u = V @ xp.tanh(W @ X)
        return u + derivative(u, X, 0) + derivative(u, X, 1) + derivative(derivative(u, X, 0), X, 0)

    nodes = graph_of(residual).nodes
    assert sum(node.op == "matmul" and node.columns == "B" for node in nodes) == 1 + 4
    assert sum(node.op == "tanh" for node in nodes) == 1


def test_no_mark_reaches_an_engine():
    plain = graph_of(lambda xp, W, V, X: xp.tanh(W @ X) * xp.tanh(W @ X))
    assert graph_of(lambda xp, W, V, X: xp.tanh(W @ X) * xp.tanh(stop_gradient(W) @ X)).same_as(plain)


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        (lambda xp, W, V, X: derivative(X - xp.mean(X, axis=1, keepdims=True), X, 0), ValueError, "mixes the examples"),
        (lambda xp, W, V, X: derivative((X @ X.mT) @ X, X, 0), ValueError, "mixes the examples"),
        (lambda xp, W, V, X: derivative(xp.sum(X), X, 0), ValueError, "a column per example, but u is"),
        (lambda xp, W, V, X: derivative(W @ X, W, 0), ValueError, "a column per example, but X is"),
        (lambda xp, W, V, X: derivative(W @ X, X, 2), IndexError, "the 2 inputs run from 0 to 1"),
        (lambda xp, W, V, X: derivative(W @ X, X, "x"), ValueError, "index must be the number of one input"),
        (lambda xp, W, V, X: derivative(W @ X, 2 * X, 0), ValueError, "not computed from its X"),
        (lambda xp, W, V, X: derivative(np.ones((1, 4)), X, 0), ValueError, "u is a plain ndarray"),
    ],
)
def test_a_derivative_that_has_no_meaning_is_refused(formula, error, message):
    with pytest.raises(error, match=message):
        graph_of(formula)


def test_a_batch_mean_that_is_held_constant_mixes_nothing():
    graph_of(lambda xp, W, V, X: derivative(X / stop_gradient(xp.mean(X, axis=1, keepdims=True)), X, 0))


def test_a_derivative_that_is_constant_has_one_too(run):
    def function(xp, state, batch):
        X = batch["X"]
        return {}, {"third": derivative(derivative(2 * derivative(3 * X, X, 0), X, 0), X, 1)}

    assert run(Interpreted(function), {"X": np.ones((1, 2))})["third"].tolist() == [[0, 0]]


def test_stop_gradient_leaves_a_plain_array_alone():
    assert stop_gradient(A := np.ones(3)) is A


def test_equal_primals_and_what_a_function_reaches_by_itself_are_kept_apart():
    def gradients(xp, x):
        return vjp(xp, lambda xp, pair: pair[0] * pair[1] ** 2 * x, (x, x), 1)[1]

    assert [float(each) for each in jvp(np, gradients, np.array(2.0), 1)[0]] == [8, 16]


def test_an_unused_primal_gets_zeros_or_none():
    primals = {"a": np.ones(2), "b": np.ones((2, 3))}
    assert vjp(np, lambda xp, p: p["a"], primals, 1)[1]["b"].tolist() == [[0] * 3] * 2
    assert vjp(np, lambda xp, p: (p["a"], p["b"]), primals, (1, None), unused="none")[1]["b"] is None


def test_a_custom_vjp_counts_in_reverse_mode_alone():
    def rounded(xp, x):
        return 3 * custom_vjp(xp, xp.round(x), x, lambda dy: dy)

    x = np.array([0.2, 1.7])
    assert [each.tolist() for each in vjp(np, rounded, x, 1)] == [[0, 6], [3, 3]]
    assert jvp(np, rounded, x, 1)[1].tolist() == [0, 0]


def test_eagerly_a_pure_function_is_traced_once_for_each_shape_and_another_every_time():
    calls, settings = [], {"power": 2}

    @xpnn.pure
    def square(xp, x):
        calls.append(x.shape)
        return x * x

    def power(xp, x):
        return x ** settings["power"]

    for size, settings["power"] in [(3, 2), (3, 3), (4, 2), (3, 4)]:
        assert vjp(np, square, np.full(size, 5.0), 1)[1].tolist() == [10] * size
        assert vjp(np, power, np.ones(size), 1)[1].tolist() == [settings["power"]] * size
    assert calls == [(3,), (4,)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_inverse_functions_are_accurate_at_every_scale(run, dtype):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(4000, 2)) * 10 ** (rng.normal(size=(4000, 2)) * rng.choice([0, 6], (4000, 1)))).astype(dtype)

    def values(xp, X):
        return xp.concat([xp.atan(X), xp.asinh(X), xp.atan2(X[:1], X[1:])])

    found = run(Interpreted(lambda xp, state, batch: ({}, {"A": values(xp, batch["X"])})), {"X": X})["A"]
    np.testing.assert_allclose(found.T, values(np, X.T.astype(np.float64)), rtol=4 * np.finfo(dtype).eps)
