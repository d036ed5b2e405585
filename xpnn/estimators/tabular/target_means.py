"""The mean target of the rows that share a value, as a feature: for a postcode, or for a price that marks a product."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# scikit-learn's TargetEncoder takes neither weights nor several regression targets.
FOLDS = 5
PRIOR_ROWS = 10.0  # each mean counts this many rows of the overall mean too
NEIGHBOURHOODS = 16  # the bins that a number's own mean must improve on
SIGNIFICANT = 3.0  # in standard errors


@dataclass(frozen=True)
class TargetMeans:
    """Looks values up. One that was never seen gets 0, the overall mean."""

    values: np.ndarray
    means: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, targets: np.ndarray, weights: np.ndarray, shuffle: np.ndarray, are_numbers: bool
    ) -> tuple[Self, np.ndarray] | None:
        """The feature, and its value for each row as the other folds see it. None if it shows nothing new.

        `targets` is a standardized matrix, and `shuffle` a permutation of the rows.
        """
        distinct, groups = np.unique(np.nan_to_num(values, nan=np.inf), return_inverse=True)
        news = targets
        if are_numbers:
            edges = quantile_edges(distinct[groups], NEIGHBOURHOODS)
            if len(edges) == len(distinct):
                return None
            bins = np.searchsorted(edges, distinct)[groups]
            news = targets - _means(bins, targets, weights, len(edges), prior=1e-9)[bins]
        agreement = weights[:, None] * news * _out_of_fold(groups, news, weights, shuffle)
        # Each pair of rows is counted from both sides, which doubles the variance of the sum.
        if np.all(agreement.sum(axis=0) <= SIGNIFICANT * np.sqrt(2 * np.square(agreement).sum(axis=0))):
            return None
        feature = cls(distinct, _means(groups, targets, weights, len(distinct)))
        return feature, _out_of_fold(groups, targets, weights, shuffle)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(values, nan=np.inf)
        places = np.searchsorted(self.values, values) % len(self.values)
        return np.where((self.values[places] == values)[:, None], self.means[places], 0.0)


def _means(
    groups: np.ndarray, targets: np.ndarray, weights: np.ndarray, count: int, prior: float = PRIOR_ROWS
) -> np.ndarray:
    sums = np.column_stack([np.bincount(groups, weights * target, count) for target in targets.T])
    return sums / (np.bincount(groups, weights, count)[:, None] + prior)


def _out_of_fold(groups: np.ndarray, targets: np.ndarray, weights: np.ndarray, shuffle: np.ndarray) -> np.ndarray:
    means = np.empty(targets.shape, np.float32)
    for fold in range(FOLDS):
        own = shuffle % FOLDS == fold
        means[own] = _means(groups, targets, weights * ~own, groups.max() + 1)[groups[own]]
    return means


def quantile_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Some of the values, which cut all into bins of about equal size. A frequent value takes up one bin at most."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= bins + 1:
        return distinct
    sizes = counts.astype(float)
    for _ in range(bins):  # capping the frequent values shrinks the bins, and so the cap
        sizes = np.minimum(sizes, sizes.sum() / bins)
    ends = np.cumsum(sizes)
    inner = np.searchsorted(ends, ends[-1] * np.arange(1, bins) / bins)
    return np.take(distinct, sorted({0, *inner, len(distinct) - 1}))
