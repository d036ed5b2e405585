"""Products that skip zeros give the same bits as those that do not."""

import numpy as np
import pytest

import xpnn
from tests.engines.cpu.machines import HOST, sharing_small_work, use_target, use_threads, use_vectors
from xpnn.backend import Backend
from xpnn.engines.options import Options
from xpnn.engines.running import Runner
from xpnn.engines.variables import Variables

pytestmark = pytest.mark.skipif(not HOST.has_fma, reason="zeros are skipped only with fused multiply-adds")


def train(widths, batch_size, density, dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2 * batch_size + 5, widths[0])) * (rng.random((2 * batch_size + 5, widths[0])) < density)
    net = xpnn.MLP(widths, dropout=0.2, dtype=dtype, compile=True, seed=0)
    xpnn.Trainer(net, "cross_entropy", batch_size=batch_size).fit(X, rng.integers(0, widths[-1], len(X)), epochs=2)
    return net.weights() | {"predictions": net.predict(X.astype(dtype))}


@pytest.mark.parametrize(
    ("widths", "batch_size", "density", "dtype", "parts", "is_wide"),
    [
        ((54, 100, 7), 200, 1.0, "float32", 2, False),
        ((333, 64, 129, 10), 65, 0.2, "float32", 0, False),
        ((70, 600, 530, 3), 37, 0.5, "float32", 2, False),
        ((1100, 90, 5), 1030, 0.0, "float32", 0, False),
        ((200, 77, 140, 4), 100, 0.1, "float64", 4, False),
        ((300, 520, 72, 4), 1, 0.3, "float32", 0, False),
        ((1, 200, 30, 2), 40, 0.5, "float32", 2, False),
        ((150, 260, 130, 6), 70, 0.3, "float32", 2, True),
    ],
)
def test_skipping_changes_no_bit(monkeypatch, widths, batch_size, density, dtype, parts, is_wide):
    use_threads(monkeypatch, 3)
    if is_wide:
        use_vectors(monkeypatch, 64)
    results = []
    for skips in (False, True, None):
        with sharing_small_work(parts, skips):
            results.append(train(widths, batch_size, density, dtype))
    np.testing.assert_equal(results[1:], [results[0]] * 2)


def product(xp, state, batch):
    return {}, {"Z": state["weights"]["W"] @ batch["X"]}


def skips_a_term(density):
    rng = np.random.default_rng(0)
    W, X = rng.normal(size=(128, 256)).astype(np.float32), (rng.random((64, 256)) < density).astype(np.float32)
    W[:, 3], X[:, 3] = np.inf, 0  # NaN shows that this term was multiplied
    runner = Runner(product, {"weights": Variables(Backend(), {"W": W})}, Options(Backend(), compile=True))
    return runner.run({"X": X}, 64).finite


@pytest.mark.parametrize("vector_bytes", [16, 32, 64] if HOST.is_x86 else [16])
@pytest.mark.parametrize(("density", "is_skipped"), [(0.1, True), (1.0, False)])
def test_zeros_are_skipped_where_there_are_many(monkeypatch, density, is_skipped, vector_bytes):
    use_vectors(monkeypatch, vector_bytes)
    use_target(monkeypatch, cores=1)  # a worker that has only some of the rows may find skipping no quicker
    assert skips_a_term(density) == is_skipped


@pytest.mark.parametrize("density", [0.1, 1.0])
def test_the_tuning_overrules_the_estimate_and_has_its_own_cached_code(density):
    for skips in (True, False):
        with sharing_small_work(parts=0, skips=skips):
            assert skips_a_term(density) == skips


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_is_not_taken_for_zero(bad):
    X = np.zeros((64, 250), np.float32)
    X[40, 249] = bad
    with pytest.raises(ValueError, match="row 40, column 249"):
        xpnn.MLP([250, 128, 3], compile=True).predict(X)


def test_a_sum_that_underflows_has_one_sign_whichever_worker_skips(monkeypatch):
    X, y = np.full((128, 512), 1e-20, np.float32), np.full((128, 128), 1e-20)
    X[-1], X[1:, 256:], y[-1] = 0, 0, -1e-20  # one worker's inputs are dense, and most of the other's are zero
    results = set()
    for threads in (1, 2):
        use_threads(monkeypatch, threads)
        net = xpnn.Network([xpnn.Dense(512, 128, bias=False)], compile=True)
        net.set_weights({"0.W": np.zeros((128, 512))})
        results.add(xpnn.Trainer(net, "squared_error").gradients(X, y)["0.W"].tobytes())
    assert len(results) == 1
