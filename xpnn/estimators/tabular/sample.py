"""The training rows in an order of their own, and their split into folds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# Equal rows are taken for copies if, by chance alone, a row would have fewer twins than this.
CHANCE_OF_A_TWIN = 1e-3
# Up to this share of copies, new rows are taken to have twins as often. More come from oversampling, or from a join.
NATURAL_COPIES = 0.25
COPIES_PER_CONFLICT = 100  # among this many copies, equal inputs with another target are a slip
# Members hold out a fifth each. Once their folds together hold this many rows, they hold out less and learn from more.
ENOUGH_HELD_OUT = 2000
FEWEST_PARTS, MOST_PARTS = 5, 20
LARGEST_PART = 4000
WORTH_OF_A_RARE_ROW = 5


@dataclass(frozen=True)
class Sample:
    """Rows of a schema's matrix, their targets as a matrix, and positive weights with a mean of 1."""

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    """Numbers from 0 on, which are equal for rows that must be held out together."""
    places: np.ndarray
    """For each row as it was given, its position here, or −1 if it had no weight."""

    @classmethod
    def of(cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray, groups: np.ndarray | None = None) -> Self:
        """The same for rows in any order. Many copies are merged, or some would be held out and others learned."""
        given, places = np.flatnonzero(weights > 0), np.full(len(y), -1)
        inputs = _ranks(X[given])
        if groups is not None:
            inputs = _ranks(np.column_stack([inputs, groups[given]]))
        rows = _ranks(np.column_stack([inputs, y[given]]))
        _, first = np.unique(rows, return_index=True)
        copies, conflicts = len(rows) - len(first), rows.max() - inputs.max()
        # Where equal inputs often differ in target, or few inputs are possible, equal rows are separate observations.
        are_copies = copies > COPIES_PER_CONFLICT * conflicts and _share_of_copies(y[given], first) > NATURAL_COPIES
        if are_copies and _chance_of_a_twin(X[given[first]]) < CHANCE_OF_A_TWIN:
            kept, weights, places[given] = given[first], np.bincount(rows, weights[given]), rows
        else:
            kept = given[np.lexsort([weights[given], rows])]
            weights, places[kept] = weights[kept], np.arange(len(kept))
        groups = np.arange(len(kept)) if groups is None else np.unique(groups[kept], return_inverse=True)[1]
        return cls(X[kept], y[kept], weights / weights.mean(), groups, places)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def is_grouped(self) -> bool:
        """Whether some rows share a group."""
        return bool(self.groups.max() + 1 < len(self))

    def some(self, most: int, rng: np.random.Generator) -> tuple[Self, np.ndarray]:
        """At most so many of the rows, in a random order, and their positions here."""
        rows = rng.permutation(len(self))[:most]
        groups, weights = np.unique(self.groups[rows], return_inverse=True)[1], self.weights[rows]
        return type(self)(self.X[rows], self.y[rows], weights / weights.mean(), groups, np.arange(len(rows))), rows

    def groups_with(self, codes: np.ndarray, count: int) -> np.ndarray:
        """In how many groups each of `count` codes occurs, given the code of each row."""
        once_per_group = np.unique(self.groups * count + codes) % count if self.is_grouped else codes
        return np.bincount(once_per_group, minlength=count)

    def folds(self, count: int, rng: np.random.Generator, are_classes: bool) -> list[tuple[np.ndarray, np.ndarray]]:
        """Pairs of rows to learn from and rows to hold out. Each part has its share of every kind of target."""
        sizes, y = np.bincount(self.groups), self.y[:, 0]
        order = np.lexsort([rng.random(len(sizes)), np.bincount(self.groups, y) / sizes])
        if are_classes:  # the only group that has a class is always learned, if others are left to hold out
            is_needed = np.bincount(self.groups, self.groups_with(y, y.max() + 1)[y] == 1) > 0
            order = order[~is_needed[order]] if np.sum(~is_needed) > 1 or not self.is_grouped else order
        # A group tells little more than one of its rows, and where one class is nearly all, only the other rows tell.
        telling = min(len(sizes), WORTH_OF_A_RARE_ROW * (len(y) - np.bincount(y).max()) if are_classes else len(y))
        parts = int(np.clip(telling * count // ENOUGH_HELD_OUT, FEWEST_PARTS, MOST_PARTS))
        parts = min(max(parts, count, telling // LARGEST_PART), len(order))
        everything = np.arange(len(self))
        if parts < 2:
            return [(everything, everything)] * count
        # Neighbours in `order` go to different parts, and which one gets the largest targets is left to chance.
        dealt = rng.permuted(np.tile(np.arange(parts), (-(-len(order) // parts), 1)), axis=1).ravel()
        part_of = np.full(len(sizes), -1)
        part_of[order] = dealt[: len(order)]
        held_out = [np.flatnonzero(part_of[self.groups] == fold % parts) for fold in range(count)]
        return [(np.delete(everything, rows), rows) for rows in held_out]


def _ranks(matrix: np.ndarray) -> np.ndarray:
    """A number for each row, from 0 on, which is the same for equal rows and does not depend on their order."""
    # Big-endian bytes sort by size, so that another reader's rounding of a last digit reorders nothing.
    rows = np.ascontiguousarray(matrix + 0.0, ">f8")  # one zero, and not two
    return np.unique(rows.view(f"V{rows.shape[1] * 8}").ravel(), return_inverse=True)[1]


def _share_of_copies(y: np.ndarray, first: np.ndarray) -> float:
    """Of the rows that are not the `first` of their kind: in the class that has most, or for quantities among all."""
    classes = y[:, 0] if y.dtype.kind in "iu" else np.zeros(len(y), int)
    return float(
        np.max(
            np.bincount(np.delete(classes, first), minlength=classes.max() + 1) / np.maximum(np.bincount(classes), 1)
        )
    )


def _chance_of_a_twin(X: np.ndarray) -> float:
    """How many equals a row would have if the columns were independent."""
    shares = (np.unique(column, return_counts=True)[1] / len(X) for column in X.T)
    return len(X) * float(np.prod([share @ share for share in shares]))
