"""The training rows in an order of their own, and their split into folds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# Equal rows are taken for copies if, by chance alone, a row would have fewer twins than this.
CHANCE_OF_A_TWIN = 1e-3
COPIES_PER_CONFLICT = 100  # among this many copies, equal inputs with another target are a slip
# Members hold out a fifth each. Once their folds together hold this many rows, they hold out less and learn from more.
ENOUGH_HELD_OUT = 2000
FEWEST_PARTS, MOST_PARTS = 5, 20
LARGEST_PART = 4000


@dataclass(frozen=True)
class Sample:
    """Rows of a schema's matrix, their targets as a matrix, and positive weights with a mean of 1."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        """The same for rows in any order. Copies of a row become one, or some would be held out and others learned."""
        X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        inputs = _ranks(X)
        rows = _ranks(np.column_stack([inputs, y]))
        _, first = np.unique(rows, return_index=True)
        copies, conflicts = len(rows) - len(first), rows.max() - inputs.max()
        # Where equal inputs often differ in target, or few inputs are possible, equal rows are separate observations.
        if copies > COPIES_PER_CONFLICT * conflicts and _chance_of_a_twin(X[first]) < CHANCE_OF_A_TWIN:
            kept, weights = first, np.bincount(rows, weights)
        else:
            kept = np.lexsort([weights, rows])
            weights = weights[kept]
        return cls(X[kept], y[kept], weights / weights.mean())

    def __len__(self) -> int:
        return len(self.weights)

    def folds(self, count: int, rng: np.random.Generator, are_classes: bool) -> list[tuple[np.ndarray, np.ndarray]]:
        """Pairs of rows to learn from and rows to hold out. Each part has its share of every kind of target."""
        order = np.lexsort([rng.random(len(self)), self.y[:, 0]])
        if are_classes:  # the only member of a class is always learned
            order = order[np.bincount(self.y[:, 0])[self.y[order, 0]] > 1]
        parts = int(np.clip(len(self) * count // ENOUGH_HELD_OUT, FEWEST_PARTS, MOST_PARTS))
        parts = min(max(parts, count, len(self) // LARGEST_PART), len(order))
        everything = np.arange(len(self))
        if parts < 2:
            return [(everything, everything)] * count
        # Neighbours in `order` go to different parts, and which one gets the largest targets is left to chance.
        part_of = rng.permuted(np.tile(np.arange(parts), (-(-len(order) // parts), 1)), axis=1).ravel()[: len(order)]
        held_out = [np.sort(order[part_of == fold % parts]) for fold in range(count)]
        return [(np.delete(everything, rows), rows) for rows in held_out]


def _ranks(matrix: np.ndarray) -> np.ndarray:
    """A number for each row, from 0 on, which is the same for equal rows and does not depend on their order."""
    # Big-endian bytes sort by size, so that another reader's rounding of a last digit reorders nothing.
    rows = np.ascontiguousarray(np.where(np.isnan(matrix), np.inf, matrix) + 0.0, ">f8")  # one NaN, and one zero
    return np.unique(rows.view(f"V{rows.shape[1] * 8}").ravel(), return_inverse=True)[1]


def _chance_of_a_twin(X: np.ndarray) -> float:
    """How many equals a row would have if the columns were independent."""
    shares = (np.unique(column, return_counts=True)[1] / len(X) for column in X.T)
    return len(X) * float(np.prod([share @ share for share in shares]))
