"""erf, asin and acos, and their derivatives, have full precision wherever they run."""

import math

import numpy as np
import pytest
from numpy.polynomial import Hermite

import xpnn
from tests.export.formulas import Formula
from tests.export.test_c import Case, answers
from xpnn.backend import to_numpy
from xpnn.compiler.interpreted import Interpreted

DTYPES = ["float32", "float64"]
MOST_ULPS = [[2], [4], [4]]
NAN = 100.0
STAND_INS = [(math.nan, NAN), (math.inf, 200.0), (-math.inf, -200.0)]
true_erf = np.vectorize(math.erf)


def functions(xp, X):
    """Engines and exports report what is not finite, so `STAND_INS` go in and come out for those values."""
    for value, stand_in in STAND_INS:
        X = xp.where(stand_in == X, value, X)
    A = xp.concat([xpnn.erf(xp, X), xp.asin(X), xp.acos(X)])
    return xp.where(xp.isnan(A), NAN, A)


def points(dtype, count=600):
    """At every scale, beside ±1 and the joints of the formulas, and the special values. Six to a row."""
    rng = np.random.default_rng(0)
    gaps = np.geomspace(np.finfo(dtype).eps / 2, 0.5, count)
    sizes = [rng.uniform(0, 1, count), rng.uniform(1, 7, count), np.geomspace(1e-30, 1e30, count), 1 - gaps, 1 + gaps]
    x = np.concatenate([*sizes, [0, 1, 0.5**0.5, np.finfo(dtype).max, 200, NAN]])
    return np.concatenate([x, -x]).astype(dtype).reshape(-1, 6)


def meant(X):
    return np.select([stand_in == X for _, stand_in in STAND_INS], [value for value, _ in STAND_INS], X).astype(X.dtype)


def assert_precise(found, X, has_signed_zero=True):
    """`found` is `functions` of X, both with a row per example. The reference is Python's and NumPy's, in float64.

    An export adds 0 to its results, or NaN for a bad input, and so loses the sign of −0.
    """
    found, x = np.stack([block.ravel() for block in np.hsplit(found, 3)]), meant(X).astype(np.float64).ravel()
    found[found == NAN] = np.nan
    with np.errstate(invalid="ignore"):
        expected = np.stack([true_erf(x), np.arcsin(x), np.arccos(x)])
    assert found.dtype == X.dtype
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
    ulps = np.abs(found - expected) / np.spacing(np.abs(expected).astype(X.dtype))
    assert np.all(np.nanmax(ulps, axis=1, keepdims=True) <= MOST_ULPS), np.nanmax(ulps, axis=1)
    is_exact = np.isin(expected, (0, 1, -1))
    np.testing.assert_array_equal(found[is_exact], expected[is_exact])
    if has_signed_zero:
        np.testing.assert_array_equal(np.signbit(found[is_exact]), np.signbit(expected[is_exact]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_of_the_graph(run, dtype):
    X = points(dtype)
    found = run(Interpreted(lambda xp, state, batch: ({}, {"A": functions(xp, batch["X"])})), {"X": X})["A"]
    assert_precise(found, X)


@pytest.mark.parametrize("dtype", DTYPES)
def test_erf_runs_eagerly(xp, device, on_backend, dtype):
    xpnn.MLP([1, 1], dtype=dtype, **on_backend)  # which skips the test on a device that lacks the dtype
    x = meant(points(dtype)).ravel()
    found = to_numpy(xpnn.erf(xp, xp.asarray(x, device=device)))
    assert found.dtype == dtype
    np.testing.assert_array_max_ulp(found, true_erf(x).astype(dtype), 2)


def test_erf_takes_integers_and_numbers():
    np.testing.assert_allclose(xpnn.erf(np, np.arange(-3, 4)), true_erf(np.arange(-3, 4)), rtol=1e-15)
    assert xpnn.erf(np, 0.5) == pytest.approx(math.erf(0.5), rel=1e-15)


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_in_onnx(dtype, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    xpnn.to_onnx(xpnn.Network([Formula(functions)], dtype=dtype), tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": points(dtype)})
    assert_precise(found, points(dtype), has_signed_zero=False)


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_in_c(dtype, tmp_path):
    X = points(dtype)
    ((found, _, _),) = answers([Case(xpnn.Network([Formula(functions)], dtype=dtype), X, jacobian=False)], tmp_path)
    assert_precise(found, X, has_signed_zero=False)


@pytest.mark.parametrize("dtype", DTYPES)
def test_four_derivatives(run, dtype):
    def function(xp, state, batch):
        X, derivatives = batch["X"], {}
        u = xp.concat([xp.erf(X), xp.asin(X), xp.acos(X)])
        for order in range(4):
            derivatives[str(order)] = u = xpnn.derivative(u, X, 0)
        return {}, derivatives

    X = np.array([0, 1e-12, -1e-4, 0.3, -0.7, 0.71, 0.9, -0.9999], dtype)[:, None]
    found, x = run(Interpreted(function), {"X": X}), X.astype(np.float64)
    rest = (1 - x) * (1 + x)
    for order, numerator in enumerate([1, x, 1 + 2 * x**2, 9 * x + 6 * x**3]):
        of_erf = (-1) ** order * 2 / math.sqrt(math.pi) * Hermite.basis(order)(x) * np.exp(-x * x)
        of_asin = numerator / rest ** (order + 0.5)
        tolerance = 16 * np.finfo(dtype).eps
        np.testing.assert_allclose(found[str(order)][:, :1], of_erf, rtol=tolerance, atol=tolerance)
        np.testing.assert_allclose(found[str(order)][:, 1:], np.hstack([of_asin, -of_asin]), rtol=tolerance)


class ExactGELU(xpnn.ActivationFunction):
    def forward(self, xp, Z):
        return Z * (1 + xpnn.erf(xp, Z / math.sqrt(2))) / 2


def test_an_activation_with_erf_has_its_gradient(engine):
    net = xpnn.Network([xpnn.Dense(1, 1, ExactGELU())], **engine)
    net.set_weights({"0.W": np.ones((1, 1)), "0.b": np.zeros((1, 1))})
    x = np.linspace(-4, 4, 17)[:, None]
    cdf, density = (1 + true_erf(x / math.sqrt(2))) / 2, np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    np.testing.assert_allclose(net.predict(x), x * cdf, atol=1e-6)
    np.testing.assert_allclose(net.jacobian(x)[:, 0], cdf + x * density, atol=1e-6)
