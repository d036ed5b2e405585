"""ONNX Runtime gives the answers of `predict`."""

import subprocess
import sys

import numpy as np
import pytest

import xpnn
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
        return lambda rows: session.run(["output"], {"X": rows})[0]

    return exported


def assert_agrees(run, net, rows):
    for batch in (rows, rows[:1]):
        np.testing.assert_allclose(run(batch), net.predict(batch), rtol=1e-5, atol=1e-5)


class Formula(xpnn.Layer):
    def __init__(self, formula):
        self.formula = formula

    def input_width(self):
        return 6

    def forward(self, xp, params, X, context):
        return xp.astype(self.formula(xp, X), X.dtype), None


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


def whole(xp, X):
    return xp.astype(xp.floor(X * 4), xp.int32)


def unsigned(xp, X):
    return xp.astype(xp.abs(whole(xp, X)), xp.uint32)


FORMULAS = {
    "functions": lambda xp, X: xp.sin(X) + xp.cos(X) * xp.sqrt(xp.abs(X)) - xp.log(X * X + 1),
    "small values": lambda xp, X: xp.concat([xp.expm1(X * 1e-9), xp.log1p(X * 1e-9)]) * 1e9,
    "powers": lambda xp, X: xp.abs(X) ** 1.7 + X**3 + xp.logaddexp(X, -X),
    "logic": lambda xp, X: ((X > 0) & (X <= 2)) | ~(X[:1, :] != X) ^ xp.where(X > 1, X < 3, X < -3),
    "remainders": lambda xp, X: xp.concat([X % 1.5, X % -1.5, xp.astype(whole(xp, X) % -3, X.dtype)]),
    "signed bits": lambda xp, X: ((whole(xp, X) >> 1) ^ (whole(xp, X) << 2)) & ~whole(xp, X) | 1,
    "unsigned bits": lambda xp, X: ((unsigned(xp, X) * 0x85EBCA6B + 7) >> 20) << 1,
    "reductions": lambda xp, X: X / xp.std(X, axis=0, keepdims=True) - xp.min(X, axis=0, keepdims=True),
    "the batch": lambda xp, X: X - xp.mean(X, axis=1, keepdims=True) + xp.arange(X.shape[1], dtype=X.dtype)[None, :],
    "rows": lambda xp, X: xp.concat([X[::-2, :], xp.ones_like(X[1:3, :]), xp.arange(6, dtype=X.dtype)[:, None] * X]),
    "a row by value": lambda xp, X: xp.take_along_axis(X, xp.argmax(X, axis=0, keepdims=True), axis=0),
    "transposes": lambda xp, X: xp.astype(xp.asarray(np.arange(12.0).reshape(6, 2)), X.dtype).mT @ X / 10,
    "group sums": lambda xp, X: xp.take(
        xpnn.scatter_add(xp, X, whole(xp, X)[0, :] % 3, 3), whole(xp, X)[1, :] % 3, axis=1
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_layer_of_ones_own_agrees(export, name):
    net = xpnn.Network([Formula(FORMULAS[name])], compile=False)
    assert_agrees(export(net), net, X.astype("float32"))


def test_scaling_is_exported_in_the_precision_of_the_data(export):
    rows, y = X * [1, 1e-6, 1e6, 1, 1, 1] + [1e9, 0, 0, 0, 0, 0], 5e8 + X[:, :1]
    net = xpnn.MLP([6, 8, 3], seed=0, compile=False).standardize(rows, y)
    np.testing.assert_allclose(export(net)(rows) - 5e8, net.predict(rows) - 5e8, rtol=1e-5, atol=1e-5)

    rows = (X * 100 + 7).astype("float32")
    for given, options in [(rows, {}), (rows.astype("float64"), {"dtype": "float32"})]:
        net = xpnn.MLP([6, 8, 3], seed=0, compile=False).standardize(given, given[:, :1] / 100)
        assert_agrees(export(net, **options), net, rows)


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


def test_without_onnx_the_error_says_what_to_install(tmp_path):
    code = "import sys; sys.modules['onnx'] = None; import xpnn; xpnn.to_onnx(xpnn.MLP([1, 1]), sys.argv[1])"
    result = subprocess.run([sys.executable, "-c", code, tmp_path / "a"], capture_output=True, text=True, check=False)
    assert "Install xpnn[onnx]" in result.stderr
