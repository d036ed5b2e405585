"""`net.jacobian` against finite differences of `predict`, and against the chain rule by hand."""

import numpy as np
import pytest

import xpnn
from tests.export.formulas import Formula, every_layer
from xpnn.backend import to_numpy
from xpnn.engines.running import Runner
from xpnn.nn.activations import ACTIVATIONS


def differences(net, X, steps):
    """Central differences of `predict`, and 0 for an input whose step is."""
    slopes = [(net.predict(X + step) - net.predict(X - step)) / (2 * step.sum() or 1) for step in np.diag(steps)]
    return np.stack(slopes, axis=2)


@pytest.mark.parametrize("outputs", [3, 5])
def test_it_is_the_derivative_of_predict_through_every_layer(engine, xp, device, outputs):
    embedding = xpnn.Embedding(4, {1: 3}, size=2)
    block = xpnn.Residual([xpnn.LayerNorm(6), xpnn.Dense(6, 6, "silu"), xpnn.Dropout(0.5)])
    layers = [embedding, xpnn.Dense(5, 6), xpnn.BatchNorm(6), xpnn.Activation("tanh"), block]
    net = xpnn.Network([*layers, xpnn.Dense(6, outputs, "softmax")], dtype="float64", seed=0, **engine)
    net.set_weights({"2.mean": np.arange(6) / 9, "2.variance": np.arange(1, 7), "2.gamma": np.arange(6) - 2.5})
    X = np.random.default_rng(0).normal(size=(7, 4))
    X[:, 1] = np.arange(7) % 3

    expected = differences(net, X, [1e-6, 0, 1e-6, 1e-6])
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


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (2, 9), (19, 23), (23, 19)])
def test_any_number_of_rows_agrees_with_the_chain_rule_in_the_users_units(engine, inputs, outputs):
    rng = np.random.default_rng(0)
    X, y = (rng.normal(size=(40, n)) * rng.uniform(0.1, 10, n) + 5 for n in (inputs, outputs))
    net = xpnn.MLP([inputs, 100, outputs], "tanh", dtype="float64", seed=0, **engine).standardize(X, y)
    W0, W1 = (to_numpy(net.weights()[name]) for name in ("0.W", "1.W"))
    slopes = 1 - np.tanh((X - X.mean(axis=0)) / X.std(axis=0) @ W0.T) ** 2
    expected = (W1 * slopes[:, None, :]) @ W0 * y.std(axis=0)[:, None] / X.std(axis=0)
    for rows in (X[:1], X[:1], X[:3], X, X[:1].tolist()):
        np.testing.assert_allclose(net.jacobian(rows), expected[: len(rows)], atol=1e-11, strict=True)


@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name not in ("softmax", "gaussian")])
def test_both_modes_agree_where_an_activation_has_a_corner(activation):
    X = np.array([[0.0], [1.0], [-1.0], [3.0], [-3.0], [6.0], [80.0], [-80.0]])
    nets = [xpnn.MLP([1, outputs], output_activation=activation, compile=False) for outputs in (1, 2)]
    for net in nets:
        net.set_weights({"0.W": np.ones(net.widths[-1])})
    np.testing.assert_allclose(nets[1].jacobian(X)[:, :1], nets[0].jacobian(X), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("outputs", [1, 5])
def test_a_written_backward_is_used_for_any_number_of_outputs(engine, outputs):
    class Round(xpnn.Layer):
        def forward(self, xp, params, X, context):
            return xp.floor(X + 0.5), None

        def backward(self, xp, params, saved, dY, context):
            return dY, {}

    net = xpnn.Network([xpnn.Dense(2, outputs), Round()], seed=0, **engine)
    np.testing.assert_allclose(net.jacobian(np.ones((1, 2)))[0], to_numpy(net.weights()["0.W"]), rtol=1e-6)


@pytest.mark.parametrize("widths", [[2, 4, 3], [70, 200, 6]])
def test_a_repeated_call_is_prepared_and_still_sees_new_weights_and_bad_values(monkeypatch, widths):
    X = np.random.default_rng(0).normal(size=(5, widths[0]))
    net = xpnn.MLP(widths, "tanh", compile=True, seed=0).standardize(X)
    before = net.jacobian(X[:1])
    with monkeypatch.context() as patch:
        patch.delattr(Runner, "engine")
        net.set_weights({"1.W": 2 * net.weights()["1.W"]})
        np.testing.assert_array_equal(net.jacobian(X[:1]), 2 * before)
    for X[0, 1] in (np.inf, -np.inf, np.nan):  # tanh has the slope 0 at the first two
        with pytest.raises(ValueError, match="row 0"):
            net.jacobian(X[:1])


@pytest.mark.parametrize("outputs", [5, 700])
def test_a_lone_example_shares_its_forward_pass_through_every_layer(outputs):
    body, X = every_layer(3, "float64", standardized=False)
    layers = [*body.layers, xpnn.Dense(3, 3000, "tanh"), xpnn.Dense(3000, 4), xpnn.Dense(4, outputs, "softmax")]
    net, reference = (xpnn.Network(layers, dtype="float64", seed=0, compile=each) for each in (True, False))
    J = [net.jacobian(row[None])[0] for row in X]
    np.testing.assert_allclose(J, reference.jacobian(X), atol=1e-12)


def test_a_deep_network_with_many_inputs_and_outputs_compiles():
    net = xpnn.MLP([16, *[4] * 60, 17], "gelu", compile=True, dtype="float64", seed=0)
    X = np.random.default_rng(0).normal(size=(32, 16))
    reference = xpnn.Network(net.layers, compile=False, dtype="float64", seed=0)
    np.testing.assert_allclose(net.jacobian(X), reference.jacobian(X), rtol=1e-6, atol=1e-300)


@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, X: X - xp.mean(X, axis=1, keepdims=True),
        lambda xp, X: X / X.shape[1],
        lambda xp, X: X * xp.arange(X.shape[1], dtype=X.dtype, device=X.device)[None, :],
    ],
    ids=["their mean", "their number", "their order"],
)
def test_a_layer_that_depends_on_the_other_examples_is_refused(engine, formula):
    with pytest.raises(ValueError, match="mixes the examples"):
        xpnn.Network([xpnn.Dense(2, 6), Formula(formula)], **engine).jacobian(np.eye(2))
