"""Composites and indices mean in ONNX Runtime what they mean in NumPy."""

import numpy as np
import pytest

import xpnn

onnxruntime = pytest.importorskip("onnxruntime")


def exported(formula, dtype, path):
    methods = {"input_width": lambda self: 5, "forward": lambda self, xp, params, X, context: formula(xp, X)}
    xpnn.to_onnx(xpnn.Network([type("Formula", (xpnn.Layer,), methods)()], dtype=dtype), path)
    session = onnxruntime.InferenceSession(path)
    return lambda X: session.run(None, {"X": X})[0]


def composites(xp, X):
    functions = [xp.atan(X), xp.atan2(X, X[:1, :]), xp.asinh(X), xp.flip(X, axis=0), xp.roll(X, 2, axis=0)]
    sums = [xp.diff(X, axis=0), xp.cumulative_sum(X, axis=0), xp.prod(X, axis=0, keepdims=True)]
    return xp.concat([*functions, *sums, xp.linalg.vector_norm(X, axis=0, keepdims=True)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_composites(dtype, tmp_path):
    X = np.random.default_rng(0).normal(0, 3, (50, 5)).astype(dtype)
    X[0] = 0
    found, tolerance = exported(composites, dtype, tmp_path / "model.onnx")(X), 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(found, composites(np, X.T).T, rtol=tolerance, atol=tolerance)


def test_an_index_counts_from_the_end_only_once(tmp_path):
    def lookup(xp, X):
        return xp.take_along_axis(X, xp.astype(X[:1, :], xp.int32), axis=0)

    run = exported(lookup, "float32", tmp_path / "model.onnx")
    assert run(np.float32([[-2, 10, 20, 30, 40]])) == 30
    for index in (5, -6):
        with pytest.raises(Exception, match="Out of range"):
            run(np.float32([[index, 10, 20, 30, 40]]))
