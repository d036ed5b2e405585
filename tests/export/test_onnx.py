"""ONNX Runtime gives the answers of `predict`."""

import subprocess
import sys

import numpy as np
import pytest

import xpnn
from tests.export.formulas import FORMULAS, Formula, every_layer
from xpnn.nn.activations import ACTIVATIONS

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

X = np.random.default_rng(0).normal(size=(37, 6)) * 3


@pytest.fixture
def export(tmp_path):
    def exported(net, **options):
        path = tmp_path / "net.onnx"
        xpnn.to_onnx(net, path, **options)
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        return lambda rows, name="output": session.run([name], {"X": rows})[0]

    return exported


def assert_agrees(run, net, rows):
    for batch in (rows, rows[:1]):
        np.testing.assert_allclose(run(batch), net.predict(batch), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_agrees(export, activation, dtype):
    net = xpnn.MLP([6, 9, 4], "tanh", activation, dtype=dtype, compile=False, seed=0)
    assert_agrees(export(net), net, X.astype(dtype))
    alone = xpnn.Network([Formula(lambda xp, X: X), xpnn.Activation(activation)], dtype=dtype, compile=False)
    assert_agrees(export(alone), alone, np.array([[-80, -20, -1e-6, 0, 1e-6, 80], *X], dtype))


@pytest.mark.parametrize("outputs", [1, 3])
def test_every_layer_agrees_after_training(export, on_backend, outputs):
    embedding = xpnn.Embedding(6, {0: 5, 3: 2}, size={0: 3, 3: 1})
    block = xpnn.Residual([xpnn.LayerNorm(8), xpnn.Dense(8, 8, "gelu", bias=False), xpnn.Dropout(0.3)])
    layers = [embedding, xpnn.Dense(embedding.outputs, 8), xpnn.BatchNorm(8), xpnn.Activation("relu"), block]
    net = xpnn.Network([*layers, xpnn.Dense(8, outputs)], seed=0, compile=False, **on_backend)
    rows = X.astype("float32")
    rows[:, 0], rows[:, 3] = np.arange(37) % 5, np.arange(37) % 2
    xpnn.Trainer(net, "squared_error", xpnn.Adam(0.02), batch_size=8).fit(rows, X[:, :outputs], epochs=2)
    assert_agrees(export(net), net, rows)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_layer_of_ones_own_agrees(export, name):
    net = xpnn.Network([Formula(FORMULAS[name])], compile=False)
    assert_agrees(export(net), net, X.astype("float32"))


def assert_jacobian_agrees(export, net, rows):
    run = export(net, jacobian=True)
    assert_agrees(run, net, rows)
    for batch in (rows, rows[:1]):
        np.testing.assert_allclose(run(batch, "jacobian"), net.jacobian(batch), rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("outputs", [2, 8])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_jacobian_agrees_in_both_modes(export, activation, outputs):
    net = xpnn.MLP([6, 9, outputs], "tanh", activation, compile=False, seed=0)
    assert_jacobian_agrees(export, net, X.astype("float32"))


@pytest.mark.parametrize("outputs", [1, 8])
def test_the_jacobian_agrees_through_every_layer(export, outputs):
    assert_jacobian_agrees(export, *every_layer(outputs, "float64"))


@pytest.mark.parametrize("targets", [1, 4])
def test_a_gaussians_deviations_are_scaled_and_not_shifted(export, targets):
    rows, y = X * 10 + 100, X[:, :targets] * 7 + 1000
    net = xpnn.MLP([6, 8, 2 * targets], "tanh", "gaussian", seed=0, compile=False).standardize(rows, y)
    means, deviations = np.split(export(net)(rows), 2, axis=1)
    assert means.min() > 900
    assert 0 < deviations.min() < deviations.max() < 500
    assert_jacobian_agrees(export, net, rows)


def test_the_jacobian_of_a_layer_that_mixes_examples_is_refused(export):
    with pytest.raises(ValueError, match="mixes the examples"):
        export(xpnn.Network([Formula(FORMULAS["the batch"])]), jacobian=True)


def test_scaling_is_exported_in_the_precision_of_the_data(export):
    rows, y = X * [1, 1e-6, 1e6, 1, 1, 1] + [1e9, 0, 0, 0, 0, 0], 5e8 + X[:, :1]
    net = xpnn.MLP([6, 8, 3], seed=0, compile=False).standardize(rows, y)
    np.testing.assert_allclose(export(net)(rows) - 5e8, net.predict(rows) - 5e8, rtol=1e-5, atol=1e-5)

    rows = (X * 100 + 7).astype("float32")
    for given, options in [(rows, {}), (rows.astype("float64"), {"dtype": "float32"})]:
        net = xpnn.MLP([6, 8, 3], seed=0, compile=False).standardize(given, given[:, :1] / 100)
        assert_agrees(export(net, **options), net, rows)


@pytest.mark.parametrize("spread", [1e-50, 1 + 2e-8])
def test_a_scaling_that_would_do_nothing_in_float32_is_kept(export, spread):
    y = (X[:, 0] / X[:, 0].std() + 5) * spread
    net = xpnn.MLP([6, 8, 1], "tanh", dtype="float64", seed=0, compile=False).standardize(X, y)
    run = export(net, jacobian=True)
    np.testing.assert_allclose(run(X), net.predict(X), rtol=1e-10)
    np.testing.assert_allclose(run(X, "jacobian"), net.jacobian(X), rtol=1e-10)


def test_what_is_no_category_gives_no_answer(export):
    run = export(xpnn.Network([xpnn.Embedding(1, {0: 3}, size=2)], seed=0))
    assert np.isnan(run(np.float32([[2], [-1], [1.5], [0]]))).all(axis=1).tolist() == [False, True, True, False]
    with pytest.raises(Exception, match="out of data bounds"):
        run(np.float32([[3]]))


def test_a_layer_that_cannot_be_traced_is_refused_and_nothing_is_written(tmp_path):
    net = xpnn.Network([Formula(lambda xp, X: X if xp.max(X) > 0 else -X)], compile=False)
    with pytest.raises(xpnn.CompileError, match="branches"):
        xpnn.to_onnx(net, tmp_path / "net.onnx")
    assert not list(tmp_path.iterdir())


def test_an_mlp_estimator_is_told_to_pass_its_network(tmp_path):
    pytest.importorskip("sklearn")
    with pytest.raises(TypeError, match=r"MLPClassifier\. Pass its network_"):
        xpnn.to_onnx(xpnn.MLPClassifier(), tmp_path / "net.onnx")


def test_without_onnx_the_error_says_what_to_install(tmp_path):
    code = "import sys; sys.modules['onnx'] = None; import xpnn; xpnn.to_onnx(xpnn.MLP([1, 1]), sys.argv[1])"
    result = subprocess.run([sys.executable, "-c", code, tmp_path / "a"], capture_output=True, text=True, check=False)
    assert "xpnn[onnx]" in result.stderr
