"""Slow work on short columns, several of which share a vector, equals NumPy's."""

import numpy as np
import pytest

from tests.engines.cpu.machines import sharing_small_work, use_vectors
from xpnn.backend import Backend
from xpnn.engines.running import Options, Runner


def by_position(xp, state, batch):
    X, labels = batch["X"], batch["labels"]
    rows, columns = (xp.arange(n, dtype=xp.int32, device=X.device) for n in X.shape)
    is_label, is_column = rows[:, None] == labels, columns[None, :] == xp.astype(X, xp.int32)
    return {}, {"A": xp.exp(X) + xp.astype(is_label, X.dtype) + 2 * xp.astype(is_column, X.dtype)}


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
@pytest.mark.parametrize("rows", [2, 4, 18])
def test_each_element_knows_its_row_and_column(monkeypatch, rows, vector_bytes):
    rng = np.random.default_rng(0)
    X, labels = rng.integers(0, 5, (11, rows)).astype(np.float32), rng.integers(0, rows, (11, 1), dtype=np.int32)
    use_vectors(monkeypatch, vector_bytes)
    with sharing_small_work(parts=0):
        outputs, _ = Runner(by_position, {}, Options(Backend(), compile=True)).run({"X": X, "labels": labels}, 11)
    expected = np.exp(X) + (np.arange(rows) == labels) + 2 * (np.arange(11)[:, None] == X)
    np.testing.assert_allclose(outputs["A"], expected, rtol=1e-6)
