"""The mean target of the rows that share a value, as a feature: for a postcode, or for a price that marks a product."""

from typing import NamedTuple

import numpy as np

from xpnn.estimators.tabular.encoding_folds import Folds
from xpnn.estimators.tabular.evidence import PRIOR_ROWS, SIGNIFICANT, agreement
from xpnn.estimators.tabular.quantiles import quantile_edges
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.support import Support

# scikit-learn's encoder takes neither weights, nor several regression targets, nor numbers.
SELDOM = 2.5  # groups, up to which one category counts as no more common than another
NEIGHBOURHOODS = 16  # the bins that a number's own mean must improve on
MOST_KNOTS = 4096
CLOSEST_KNOTS = 1e-4  # in interquartile ranges. Between closer ones a curve would be a step


class Means(NamedTuple):
    """A row of means for each category or knot, and for each training row those that the other folds give it."""

    table: np.ndarray
    out_of_fold: np.ndarray


class TargetEncoder:
    """Finds them for the columns of a sample. `targets` is a standardized matrix that stands for y."""

    def __init__(self, sample: Sample, targets: np.ndarray, min_frequency: int, rng: np.random.Generator) -> None:
        self.sample, self.targets = sample, targets
        self.support = Support(sample.groups, min_frequency, sample.is_grouped)
        self._folds = Folds.of(sample, rng)

    def of_categories(self, codes: np.ndarray, count: int) -> Means:
        """The means, and in a last column how common each category is. A rare one has only zeros."""
        means, (rows, groups) = self.means(self.targets, codes, count), self._counts(codes, count)
        sizes = groups * self.support.suffices(rows, groups)
        others = (sizes / self._folds.shares)[codes, self._folds.of_rows]
        table, out_of_fold = (np.log(np.maximum(n / SELDOM, 1))[:, None] for n in (sizes[:, -1], others))
        unit = 1 / max(1.0, 2 * np.sqrt(np.mean(np.square(out_of_fold))))
        return Means(np.hstack([means.table, unit * table]), np.hstack([means.out_of_fold, unit * out_of_fold]))

    def of_numbers(self, values: np.ndarray) -> tuple[np.ndarray, Means] | None:
        """The values that repeat and their means, to interpolate between. None if coarse bins show as much."""
        distinct, codes = np.unique(values, return_inverse=True)
        rows, groups = self.support.counts(codes, len(distinct))
        common = np.sort(np.argsort(-groups, kind="stable")[:MOST_KNOTS])
        knots = distinct[common[self.support.suffices(rows, groups)[common]]]
        knots = knots[np.diff(knots, prepend=-np.inf) > CLOSEST_KNOTS]
        edges = quantile_edges(values, NEIGHBOURHOODS)
        if len(edges) == len(distinct) or len(knots) < 2:
            return None
        position = np.interp(values, knots, np.arange(len(knots)))
        left = np.minimum(position.astype(int), len(knots) - 2)
        bins = np.searchsorted(edges, values)
        residuals = self.targets - weighted_means(self.targets, bins, len(edges), self.sample.weights)[bins]
        if not self.holds_up(residuals, self.means(residuals, left, len(knots), position - left).out_of_fold):
            return None
        return knots, self.means(self.targets, left, len(knots), position - left)

    def means(self, targets: np.ndarray, left: np.ndarray, count: int, share: np.ndarray | float = 0.0) -> Means:
        """Each row lies that `share` of the way from the entry `left` to the next. One between two counts for none."""
        share = np.broadcast_to(share, left.shape)
        nearest, right, folds = left + (share > 0.5), np.minimum(left + 1, count - 1), self._folds.of_rows
        weights, cells = self.sample.weights * (share % 1 == 0), nearest * self._folds.number + folds

        def sums(values: np.ndarray) -> np.ndarray:
            return self._folds.known(np.bincount(cells, values, count * self._folds.number))

        is_common = self.support.suffices(*self._counts(nearest, count))
        factors = is_common / (sums(weights) + PRIOR_ROWS)
        table, out_of_fold = np.empty((count, targets.shape[1])), np.empty(targets.shape, np.float32)
        for column, target in enumerate(self._folds.levelled(targets, self.sample.weights).T):
            means = sums(weights * target) * factors
            table[:, column] = means[:, -1]
            out_of_fold[:, column] = (1 - share) * means[left, folds] + share * means[right, folds]
        return Means(table, out_of_fold)

    def _counts(self, codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        folds = self._folds
        rows, groups = self.support.counts(codes * folds.number + folds.of_groups, count * folds.number)
        return folds.known(rows), folds.known(groups)

    def holds_up(self, targets: np.ndarray, out_of_fold: np.ndarray) -> bool:
        """Whether means from other rows agree with the targets by more than chance."""
        return self.agreement(self.sample.weights[:, None] * targets, out_of_fold) > SIGNIFICANT

    def agreement(self, targets: np.ndarray, out_of_fold: np.ndarray) -> float:
        """By how many standard errors."""
        return agreement(np.stack([np.bincount(self.sample.groups, each) for each in (targets * out_of_fold).T]))


def weighted_means(targets: np.ndarray, codes: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    """A row for each of `count` codes, with the means of the rows that have it."""
    sums = np.column_stack([np.bincount(codes, weights * target, count) for target in targets.T])
    return sums / (np.bincount(codes, weights, count)[:, None] + 1e-9)
