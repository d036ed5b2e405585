"""One module for each library. Each function gives the ways in which the library can do a job, and the best counts.

- `prepare(case, X, y)` and `prepare_steps(case, X, y)` give ways to train: as the library likes, and a call per batch.
  Each is a `Fit`, which goes on training for some epochs and returns the last one's mean loss.
- `evaluators(case, X, y)` give the mean loss of the first weights, and `predictors(case, X)` their probabilities.
- `files(case, X, y, path)` gives a function that saves the network and one that loads it, ready to predict.
- `first_epoch(case, X, y)` builds the network, trains it for an epoch and returns the loss.
"""

import importlib
import statistics
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from cases import Case

Fit: TypeAlias = Callable[[int], float]
Ways: TypeAlias = dict[str, Callable[..., Any]]

MODULES = {
    "xpnn": "with_xpnn",
    "scikit-learn": "with_sklearn",
    "torch": "with_torch",
    "jax": "with_jax",
    "onnxruntime": "with_onnxruntime",
}
PEERS = ["scikit-learn", "torch", "jax"]  # that train
PIECE_ROWS = 500  # A peer may be faster on pieces of a large table, whose activations stay in the cache.


def contender(library: str) -> ModuleType:
    return importlib.import_module(f"contenders.{MODULES[library]}")


def stepped(step: Callable[[Any, Any], Any], case: Case, X: Any, y: Any, shuffle: bool = False) -> Fit:
    """Training by a call of `step` for each batch. The losses are read only once the epoch is over."""
    rng = np.random.default_rng(0)
    in_order = list(zip(in_pieces(X, case.batch), in_pieces(y, case.batch), strict=True))

    def batches():
        return ((X[rows], y[rows]) for rows in in_pieces(rng.permutation(case.rows), case.batch))

    def fit(epochs: int) -> float:
        for _ in range(epochs):
            losses = [step(*batch) for batch in (batches() if shuffle else in_order)]
        return statistics.fmean(map(float, losses))

    return fit


def in_pieces(array: Any, rows: int) -> list[Any]:
    return [array[start : start + rows] for start in range(0, len(array), rows)]


def piece_sizes(X: np.ndarray) -> list[int]:
    """All rows at once, and a piece at a time."""
    return sorted({len(X), min(len(X), PIECE_ROWS)})
