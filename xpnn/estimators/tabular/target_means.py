"""The mean target of the rows that share a value, as a feature: for a postcode, or for a price that marks a product."""

from typing import NamedTuple

import numpy as np

from xpnn import migration
from xpnn.estimators.tabular.sample import Sample

# scikit-learn's encoder takes neither weights, nor several regression targets, nor numbers.
FOLDS = 5
PRIOR_ROWS = 10.0  # each mean counts this many rows of the overall mean too
FEWEST_GROUPS = 3  # the mean of fewer would give a person's target away
NEIGHBOURHOODS = 16  # the bins that a number's own mean must improve on
SIGNIFICANT = 3.0  # in standard errors
MOST_KNOTS = 4096
CLOSEST_KNOTS = 1e-4  # in interquartile ranges. Between closer ones a curve would be a step


class Means(NamedTuple):
    """A row of means for each category or knot, and for each training row those that the other folds give it."""

    table: np.ndarray
    out_of_fold: np.ndarray


class TargetEncoder:
    """Finds them for the columns of a sample. `targets` is a standardized matrix that stands for y."""

    def __init__(self, sample: Sample, targets: np.ndarray, rng: np.random.Generator) -> None:
        self.sample, self.targets = sample, targets
        self._folds = rng.permutation(sample.groups.max() + 1)[sample.groups] % FOLDS

    def of_categories(self, codes: np.ndarray, count: int) -> Means | None:
        """None if they do not hold up out of fold."""
        means = self._means(self.targets, codes, count, np.zeros(len(codes)))
        return means if self._holds_up(self.targets, means) else None

    def of_numbers(self, values: np.ndarray) -> tuple[np.ndarray, Means] | None:
        """The values that repeat and their means, to interpolate between. None if coarse bins show as much."""
        distinct, codes = np.unique(values, return_inverse=True)
        counts = self.sample.groups_with(codes, len(distinct))
        common = np.sort(np.argsort(-counts, kind="stable")[:MOST_KNOTS])
        knots = distinct[common[counts[common] >= FEWEST_GROUPS]]
        knots = knots[np.diff(knots, prepend=-np.inf) > CLOSEST_KNOTS]
        edges = quantile_edges(values, NEIGHBOURHOODS)
        if len(edges) == len(distinct) or len(knots) < 2:
            return None
        position = np.interp(values, knots, np.arange(len(knots)))
        left = np.minimum(position.astype(int), len(knots) - 2)
        bins = np.searchsorted(edges, values)
        news = self.targets - _weighted_means(self.targets, bins, len(edges), self.sample.weights, prior=1e-9)[bins]
        if not self._holds_up(news, self._means(news, left, len(knots), position - left)):
            return None
        return knots, self._means(self.targets, left, len(knots), position - left)

    def _means(self, targets: np.ndarray, left: np.ndarray, count: int, share: np.ndarray) -> Means:
        """Each row lies that `share` of the way from the entry `left` to the next. One between two counts for none."""
        nearest, right = left + (share > 0.5), np.minimum(left + 1, count - 1)
        is_common = self.sample.groups_with(nearest, count) >= FEWEST_GROUPS
        weights = self.sample.weights * is_common[nearest] * (share % 1 == 0)
        out_of_fold = np.empty(targets.shape, np.float32)
        for fold in range(FOLDS):
            own = self._folds == fold
            table, way = _weighted_means(targets, nearest, count, weights * ~own), share[own, None]
            out_of_fold[own] = (1 - way) * table[left[own]] + way * table[right[own]]
        return Means(_weighted_means(targets, nearest, count, weights), out_of_fold)

    def _holds_up(self, targets: np.ndarray, means: Means) -> bool:
        products = self.sample.weights[:, None] * targets * means.out_of_fold
        # One target may stand out, or all may agree a little.
        agreement = np.stack([np.bincount(self.sample.groups, each) for each in (*products.T, products.sum(axis=1))])
        # Each pair of groups is counted from both sides, which doubles the variance of the sum.
        return bool(np.any(agreement.sum(axis=1) > SIGNIFICANT * np.sqrt(2 * np.square(agreement).sum(axis=1))))


def _weighted_means(
    targets: np.ndarray, codes: np.ndarray, count: int, weights: np.ndarray, prior: float = PRIOR_ROWS
) -> np.ndarray:
    sums = np.column_stack([np.bincount(codes, weights * target, count) for target in targets.T])
    return sums / (np.bincount(codes, weights, count)[:, None] + prior)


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


migration.serve_old_names(__name__)
