"""Each way of doing a product gives NumPy's sums. The numbers are small and whole, so there is no rounding."""

import numpy as np
import pytest

from tests.engines.cpu.machines import sharing_small_work, use_target, use_threads, use_vectors
from tests.engines.random_programs import run_function
from xpnn.engines.cpu.runtime import jit


def layer(xp, state, batch):
    W, X = state["weights"]["W"], batch["X"]
    Z = W @ X
    dZ = xp.maximum(xp.minimum(Z, 2.0), -2.0)
    return {"weights": {"W": dZ @ X.mT}}, {"Z": Z, "dX": W.mT @ dZ, "sum": xp.sum(Z, axis=0, keepdims=True)}


@pytest.mark.parametrize(
    ("rows", "terms", "examples", "dtype", "vector_bytes", "parts"),
    [
        (3, 32, 37, "float32", 64, 0),  # few rows, with four terms in a vector
        (7, 54, 200, "float32", 64, 2),  # with two
        (10, 1100, 70, "float32", 64, 0),  # and in stretches
        (3, 100, 203, "float64", 64, 2),
        (2, 44, 61, "float32", 32, 2),
        (5, 33, 90, "float32", 64, 0),  # an odd number of terms
        (100, 130, 301, "float32", 64, 2),  # blocks whose last panel is low
    ],
)
def test_products_are_exact(monkeypatch, rows, terms, examples, dtype, vector_bytes, parts):
    rng = np.random.default_rng(0)
    W, X = (rng.integers(-2, 3, shape).astype(dtype) for shape in [(rows, terms), (examples, terms)])
    use_threads(monkeypatch, 2)
    with sharing_small_work(parts, strip=48), monkeypatch.context() as small_machine:
        use_vectors(small_machine, vector_bytes)
        use_target(small_machine, cores=2, l1_bytes=16 << 10, l2_bytes=64 << 10)
        results = run_function(layer, {"weights": {"W": W}}, {"X": X}, examples, compile=True)
    Z = X @ W.T
    dZ = Z.clip(-2, 2)
    np.testing.assert_equal(results, {"Z": Z, "dX": dZ @ W, "sum": Z.sum(axis=1, keepdims=True), "W": dZ.T @ X})


@pytest.mark.usefixtures("no_cached_code")
def test_a_second_shape_compiles_nothing(monkeypatch):
    texts, machine_code = [], jit.machine_code
    monkeypatch.setattr(jit, "machine_code", lambda text, target: texts.append(text) or machine_code(text, target))
    counts = []
    for terms in (128, 192):
        W, X = np.ones((64, terms), np.float32), np.ones((16, terms), np.float32)
        with sharing_small_work(parts=0, skips=False):
            use_threads(monkeypatch, 1)
            results = run_function(layer, {"weights": {"W": W}}, {"X": X}, 16, compile=True)
        assert (results["Z"] == terms).all()
        counts.append(len(texts) - sum(counts))
    assert counts[0] > counts[1] == 0


def test_a_range_can_be_added_to_a_product_of_weights_that_outgrow_the_cache(monkeypatch):
    def update(xp, state, batch):
        W, v = state["weights"]["W"], state["weights"]["v"]
        return {"weights": {"v": W @ v + xp.arange(100, dtype=xp.float32)[:, None]}}, {"X": batch["X"]}

    use_target(monkeypatch, l2_bytes=8 << 10)
    weights = {"W": np.ones((100, 100), np.float32), "v": np.ones((100, 1), np.float32)}
    results = run_function(update, {"weights": weights}, {"X": np.ones((1, 1), np.float32)}, 1, compile=True)
    np.testing.assert_array_equal(results["v"][:, 0], 100 + np.arange(100))
