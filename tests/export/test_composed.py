"""A composed network is exported with its function, its derivatives and its parts' scaling."""

import numpy as np
import onnxruntime
import pytest

import xpnn
from tests.export.test_c import Case, assert_agree
from tests.network.test_compose import X, Y, flux, heat, mlp


def composed(dtype):
    options = {"dtype": dtype, "compile": False}
    residual = xpnn.compose(heat, mlp(**options).standardize(3 * X, Y))
    return xpnn.compose(flux, {"u": residual, "k": mlp(1, (1, 3, 1), **options)}, inputs=2, frozen=["k"])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-10)])
def test_onnx_matches_predict_and_jacobian(tmp_path, dtype, tolerance):
    net = composed(dtype)
    xpnn.to_onnx(net, tmp_path / "net.onnx", jacobian=True)
    output, J = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"X": X.astype(dtype)})
    np.testing.assert_allclose(output, net.predict(X), rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(J, net.jacobian(X), rtol=tolerance, atol=tolerance)


def test_c_matches_predict_and_jacobian(tmp_path):
    cases = {dtype: Case(composed(dtype), X.astype(dtype)) for dtype in ("float32", "float64")}
    assert_agree(cases, tmp_path, flags=())
