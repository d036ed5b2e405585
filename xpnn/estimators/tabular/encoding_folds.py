"""Whose targets a training row's features may hold: none of its own group, and with a time only earlier ones."""

from typing import NamedTuple, Self

import numpy as np

from xpnn.estimators.tabular.periods import UNDATED, periods_of
from xpnn.estimators.tabular.sample import Sample

FOLDS = 10
FOLDS_IN_A_PERIOD = 4  # of groups


class Folds(NamedTuple):
    """The rows of a sample in folds, each of which knows the targets of some others."""

    of_rows: np.ndarray
    of_groups: np.ndarray
    """For each row the first fold of its group, so that a group is counted once."""
    is_known: np.ndarray
    """A column for each fold that marks the folds it knows, and a last one for new rows, which know all."""
    periods: np.ndarray | None = None

    @classmethod
    def of(cls, sample: Sample, rng: np.random.Generator) -> Self:
        dealt = rng.permutation(sample.groups.max() + 1)[sample.groups]
        if sample.times is None:
            return cls(dealt % FOLDS, dealt % FOLDS, 1 - np.eye(FOLDS, FOLDS + 1))
        periods, parts = periods_of(sample.times), FOLDS_IN_A_PERIOD if sample.is_grouped else 1
        folds, firsts = periods * parts + dealt % parts, np.full(sample.groups.max() + 1, (UNDATED + 1) * parts)
        np.minimum.at(firsts, sample.groups, folds)
        period, part = np.divmod(np.arange((UNDATED + 1) * parts), parts)
        is_known = (period[:, None] < period) & ((part[:, None] != part) | (parts == 1))
        return cls(folds, firsts[sample.groups], np.c_[is_known, np.ones(len(period))], periods)

    @property
    def number(self) -> int:
        return len(self.is_known)

    @property
    def shares(self) -> np.ndarray:
        """Of all rows, about how many each fold knows, and new rows do."""
        sizes = np.bincount(self.of_groups, minlength=self.number)
        return np.asarray(np.maximum(self.known(sizes), 1) / sizes.sum())

    def known(self, cells: np.ndarray) -> np.ndarray:
        """From a sum for each code and fold: a column for each fold with the sum that it knows, and a last with all."""
        return np.asarray(cells.reshape(-1, self.number) @ self.is_known)

    def levelled(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The targets less the mean of their period, if there are periods. The mean of all would hold later targets."""
        if self.periods is None:
            return targets
        sums = np.column_stack([np.bincount(self.periods, weights * target) for target in targets.T])
        return np.asarray(targets - sums[self.periods] / np.bincount(self.periods, weights)[self.periods, None])
