"""Whether the targets of a series of windows differ, as they do if the rows are sorted."""

import numpy as np

from xpnn.checks import is_sparse
from xpnn.data.sources import Part

ROWS_COMPARED, COLUMNS_COMPARED = 10_000, 4
ROWS_PER_BIN = 40


class Drift:
    """Compares each window with the first."""

    def __init__(self) -> None:
        self._first: list[np.ndarray] | None = None

    def of(self, part: Part) -> float:
        """How far the targets of a shuffled part lie from the first window's: from 0 to 1."""
        data, rows = part.data, np.asarray(part.order)
        tables = [array for name, array in data.items() if name != "X"] or [data["X"]]
        samples = []
        for table in (table[rows[:ROWS_COMPARED]] for table in tables if not is_sparse(table)):
            samples += list(table[:, :COLUMNS_COMPARED].T.copy())
            if table.shape[1] > 1:
                samples.append(table.argmax(axis=1))  # the class, if these are probabilities
        self._first = self._first or samples
        return max(map(_distance, self._first, samples), default=0.0)


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """The squared Hellinger distance between two samples' histograms, less the most that chance explains.

    Unlike a distance between cumulative distributions, it notices one missing class among many.
    """
    edges = np.unique(np.sort(first)[::ROWS_PER_BIN])

    def shares(sample: np.ndarray) -> np.ndarray:
        bins = np.searchsorted(edges, sample, "left") + np.searchsorted(edges, sample, "right")  # an edge is a bin too
        return np.bincount(bins, minlength=2 * len(edges) + 1) / len(sample)

    p, q = shares(first), shares(second)
    # Between samples of one distribution, it is about χ² (1/n + 1/m) / 8, with a degree of freedom for each bin.
    chance = (2 * np.count_nonzero(p + q) + 30) * (1 / len(first) + 1 / len(second)) / 8
    return max(0.0, float(1 - np.sqrt(p * q).sum() - chance))
