"""The training rows in an order of their own, and their split into folds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xpnn.estimators.tabular.copies import sets_of_copies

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
    times: np.ndarray | None = None
    """If the model is meant for later rows, each row's time, or NaN where it is unknown."""

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        units: np.ndarray | None = None,
        has_groups: bool = False,
        times: np.ndarray | None = None,
    ) -> Self:
        """The same for rows in any order. Copies are merged, or some would be held out and others learned.

        `units` are the training table's groups if it `has_groups`, and else its sets of copies. Where it has neither,
        rows may yet be copies but for a column that is ignored.
        """
        given, places = np.flatnonzero(weights > 0), np.full(len(y), -1)
        groups = units if has_groups else None
        if has_groups:
            copies = np.arange(len(given))
        elif units is not None and units.max() + 1 < len(given):
            copies = units[given]
        else:
            copies = sets_of_copies(lambda: (x[given] for x in X.T), y[given], weights[given], warns=units is not None)
        if times is not None:  # equal rows at different times are separate observations
            copies = _ranks(np.column_stack([copies, times[given]]))
        by_weight = np.argsort(weights[given])  # so that a sum is rounded alike in any order
        weights = np.bincount(copies[by_weight], weights[given[by_weight]])
        kept = given[np.unique(copies, return_index=True)[1]]
        keys = [_ranks(X[kept]), *(each[kept] for each in (groups, times) if each is not None), y[kept]]
        order = np.lexsort([weights, _ranks(np.column_stack(keys))])
        kept, weights, places[given] = kept[order], weights[order], np.argsort(order)[copies]
        groups = np.arange(len(kept)) if groups is None else np.unique(groups[kept], return_inverse=True)[1]
        return cls(X[kept], y[kept], weights / weights.mean(), groups, places, None if times is None else times[kept])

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
        places, times = np.arange(len(rows)), None if self.times is None else self.times[rows]
        return type(self)(self.X[rows], self.y[rows], weights / weights.mean(), groups, places, times), rows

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
