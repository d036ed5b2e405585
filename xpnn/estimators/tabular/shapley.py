"""Shapley values: each column's share in how far a prediction lies from that for a baseline row."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

PERMUTATIONS = 16
MOST_EXACT = 8  # with this many columns, all their subsets take no longer than the permutations of twenty
NUMBERS_PER_CHUNK = 1 << 21
# Importances average over rows, so two permutations for each will do, and about this many predictions in all.
PREDICTIONS_FOR_IMPORTANCES, FEWEST_ROWS, MOST_ROWS = 8192, 8, 512


@dataclass(frozen=True)
class Shapley:
    """For a function from a schema's matrix to `outputs` numbers a row. A column may own several of its features."""

    function: Callable[[np.ndarray], np.ndarray]
    outputs: int
    baseline: np.ndarray
    owners: np.ndarray
    """For each feature, its place among the `used` columns."""
    used: np.ndarray
    """The positions of the table's columns that give any feature."""
    columns: int

    def values(self, X: np.ndarray, permutations: int | None) -> np.ndarray:
        """The values in the shape (rows, columns, outputs). All rows share the permutations, so none sways another."""
        values, count = np.zeros((len(X), self.columns, self.outputs)), len(self.used)
        if permutations is None and 0 < count <= MOST_EXACT:
            subsets, factors = _all_subsets(count)
            for rows in self._chunks(len(X), len(subsets)):
                values[rows, self.used] = factors @ self._predictions(X[rows], subsets)
        elif count:
            rng, pairs = np.random.default_rng(0), math.ceil((permutations or PERMUTATIONS) / 2)
            for ranks in rng.permuted(np.tile(np.arange(count), (pairs, 1)), axis=1):
                for rows in self._chunks(len(X), 2 * count):
                    values[rows, self.used] += self._there_and_back(X[rows], ranks) / pairs
        return values

    def importances(
        self, X: np.ndarray, weights: np.ndarray, units: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The mean size of each column's values in `units` of the outputs, as shares that sum to 1."""
        sizes, count = np.zeros(self.columns), len(self.used)
        if count:
            rows = min(int(np.clip(PREDICTIONS_FOR_IMPORTANCES // (2 * count), FEWEST_ROWS, MOST_ROWS)), len(X))
            # Evenly spaced in the rows' total weight, which leaves less to chance than drawing each.
            chosen = np.searchsorted(np.cumsum(weights), (np.arange(rows) + 0.5) / rows * weights.sum())
            for some in np.array_split(rng.permutation(chosen), min(rows, FEWEST_ROWS)):
                for chunk in self._chunks(len(some), 2 * count):
                    values = self._there_and_back(X[some[chunk]], rng.permutation(count))
                    sizes[self.used] += np.abs(values / units).sum(axis=(0, 2))
        return sizes / sizes.sum() if sizes.any() else sizes

    def _there_and_back(self, X: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """The mean effect of each column as all are put in in turn, and as they are taken out in the same order.

        That is one permutation and its reverse, which is exact where no more than two columns interact at a time.
        """
        firsts = ranks < np.arange(len(ranks))[:, None]
        path = self._predictions(X, np.vstack([firsts, ~firsts]))
        steps = np.roll(path, -1, axis=1) / 2 - path / 2
        return np.asarray(steps[:, ranks] - steps[:, len(ranks) + ranks])

    def _predictions(self, X: np.ndarray, subsets: np.ndarray) -> np.ndarray:
        """For each row and each subset of its columns, with the baseline in place of the others."""
        mixed = np.where(subsets[:, self.owners], X[:, None, :], self.baseline)
        return self.function(mixed.reshape(-1, X.shape[1])).reshape(len(X), len(subsets), -1)

    def _chunks(self, rows: int, subsets: int) -> Iterator[slice]:
        step = NUMBERS_PER_CHUNK // (subsets * (len(self.baseline) + self.outputs)) + 1
        return (slice(start, start + step) for start in range(0, rows, step))


def _all_subsets(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Every subset of the columns as a mask, and the matrix that makes Shapley values of their predictions."""
    subsets = (np.arange(1 << count)[:, None] >> np.arange(count) & 1).astype(bool)
    # The chance that a given set of so many others is just what precedes a column.
    chances = np.array([1 / (count * math.comb(count - 1, others)) for others in range(count)])
    return subsets, (np.where(subsets, 1, -1) * chances[subsets.sum(axis=1, keepdims=True) - subsets]).T
