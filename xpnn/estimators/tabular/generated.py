"""The search for features of two or three columns: crosses of categories, and ratios and differences of numbers.

A candidate is kept if, out of fold, it explains some of what the single columns and the features before it leave.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from xpnn.estimators.tabular.evidence import PRIOR_ROWS, SIGNIFICANT
from xpnn.estimators.tabular.quantiles import quantile_edges
from xpnn.estimators.tabular.reading import Feature
from xpnn.estimators.tabular.target_encoding import TargetEncoder

BINS = 16
MOST_ROWS, MOST_SORTED_ROWS = 50_000, 8000  # to judge on, and to rank all pairs of numbers on
MOST_TARGETS = 3  # more are mixed at random into as many
MOST_NUMBERS, MOST_CATEGORIES = 64, 24  # the columns that say most alone are the ones to be paired
MOST_KEPT, TRIED_PER_KEPT = 24, 4
PLAUSIBLE = 2.0  # in standard errors. Once one cross is beyond doubt, the others need no more
MOST_EXTENDED = 6  # pairs that are tried with a third column
RESOLUTION = 1e-5  # in interquartile ranges. Finer differences may be no more than the rounding of float32
LARGEST_KEY = 2**53
NUMBERS_PER_CHUNK = 1 << 19


class Cross(NamedTuple):
    """Columns of categories, whose combinations count as the categories of one."""

    positions: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, positions: Collection[int], features: Sequence[Feature]) -> "Cross":
        counts = [features[position].count for position in sorted(positions)]
        return cls(tuple(sorted(positions)), tuple(math.prod(counts[:index]) for index in range(len(counts))))

    def codes(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rising keys of the combinations that occur, and for each row the place of its own among them."""
        return np.unique(X[:, self.positions].astype(np.int64) @ self.strides, return_inverse=True)


class Quotient(NamedTuple):
    """(a · x + b) / (1 + |c · x + d|) for the x of two columns. Without c and d it is a difference."""

    positions: tuple[int, int]
    above: tuple[float, float, float]
    below: tuple[float, float, float]
    resolution: float

    def values(self, X: np.ndarray) -> np.ndarray:
        x, y = (X[:, position].astype(np.float64) for position in self.positions)
        (a, b, c), (d, e, f) = self.above, self.below
        return np.asarray((a * x + b * y + c) / (1 + np.abs(d * x + e * y + f)))

    def steps(self, X: np.ndarray) -> np.ndarray:
        """The values, as whole multiples of the resolution."""
        return np.asarray(np.round(self.values(X) / self.resolution))


class Search:
    """Boosting, in which each step takes the out-of-fold means of one candidate off the residuals."""

    def __init__(self, features: Sequence[Feature], means: TargetEncoder, rng: np.random.Generator):
        self._features, targets = features, means.targets
        sample, rows = means.sample.some(MOST_ROWS, rng)
        self._X, self._weights, self._residuals = np.asfortranarray(sample.X), sample.weights, targets[rows] * 1.0
        if targets.shape[1] > MOST_TARGETS:
            self._residuals = self._residuals @ np.linalg.qr(rng.normal(size=(targets.shape[1], MOST_TARGETS)))[0]
        self._means = TargetEncoder(sample, self._residuals.copy(), means.support.min_frequency, rng)

        codes = {}
        for position, (feature, values) in enumerate(zip(features, self._X.T, strict=False)):
            if feature.kind != "text":
                codes[position] = values.astype(np.int32) if feature.kind == "category" else _binned(values)
        ranked = sorted(codes, key=lambda position: -self._promise(codes[position]))
        for position in 2 * ranked[: MOST_NUMBERS + MOST_CATEGORIES]:
            self._subtract(codes[position], must_hold_up=False)
        self._categories = [each for each in ranked if features[each].kind == "category"][:MOST_CATEGORIES]
        numbers = [each for each in ranked if features[each].kind == "number" and features[each].part == "value"]
        self._numbers = [each for each in numbers if len(np.unique(codes[each])) > 2][:MOST_NUMBERS]

    def crosses(self, most: int) -> list[Cross]:
        """The best pairs. Any room that is left goes to those that a third column makes better."""
        singles = [Cross.of([position], self._features) for position in self._categories]
        pairs = self._best_crosses(itertools.combinations(self._categories, 2), singles)[:most]
        if len(pairs) in (0, most):
            return pairs
        triples = ({*pair.positions, third} for pair in pairs[:MOST_EXTENDED] for third in self._categories)
        return (pairs + self._best_crosses((each for each in triples if len(each) == 3), singles + pairs))[:most]

    def _best_crosses(self, combinations: Iterable[Collection[int]], known: list[Cross]) -> list[Cross]:
        """By how much their means and counts explain beyond a linear model of those of the `known` ones."""
        features, targets, root = self._features, self._means.targets, np.sqrt(self._weights)[:, None]
        possible = (each for each in combinations if math.prod(features[p].count for p in each) <= LARGEST_KEY)
        columns = [np.ones((len(root), 1)), targets - self._residuals, *map(self._of_cross, known)]
        basis, gains, strongest = orth(root * np.hstack(columns)), {}, 0.0

        def new_part(columns: np.ndarray) -> np.ndarray:
            return np.asarray(root * columns - basis @ (basis.T @ (root * columns)))

        residuals = new_part(targets)
        for cross in dict.fromkeys(Cross.of(each, features) for each in possible):
            added = new_part(self._of_cross(cross))
            counts = added[:, -1:] * (added[:, -1] @ residuals)  # a count may go with the target or against it
            of_means = self._means.agreement(residuals, added[:, :-1])
            significance = max(of_means, self._means.agreement(residuals, counts) - 1)
            if significance > PLAUSIBLE:
                gains[cross], strongest = np.sum(np.square(orth(added).T @ residuals)), max(strongest, significance)
        return sorted(gains, key=gains.__getitem__, reverse=True) if strongest > SIGNIFICANT else []

    def _of_cross(self, cross: Cross) -> np.ndarray:
        keys, codes = cross.codes(self._X)
        return self._means.of_categories(codes, len(keys)).out_of_fold

    def quotients(self) -> list[Quotient]:
        """The best ratios and differences."""
        candidates = list(self._all_quotients())
        rows = min(len(self._X), MOST_SORTED_ROWS) // BINS * BINS
        if not rows:
            return []
        X, residuals = self._X[:rows], (self._weights[:, None] * self._residuals)[:rows].T
        gains = []
        for candidate in candidates:
            order = np.argsort(candidate.steps(X))
            gains.append(np.square(residuals[:, order].reshape(len(residuals), BINS, -1).sum(axis=2)).sum())
        best = (candidates[index] for index in np.argsort(gains, kind="stable")[::-1][: TRIED_PER_KEPT * MOST_KEPT])
        return list(
            itertools.islice((each for each in best if self._subtract(_binned(each.steps(self._X)))), MOST_KEPT)
        )

    def _all_quotients(self) -> Iterator[Quotient]:
        """In the table's own units, since the schema's shift by the median would take a ratio's meaning away."""
        features = self._features
        zero = {each: -features[each].center / features[each].scale for each in self._numbers}
        positives = {each: np.sum(self._X[:, each] > zero[each] + RESOLUTION) for each in self._numbers}
        for x, y in itertools.combinations(sorted(self._numbers, key=positives.__getitem__), 2):
            unit = max(features[x].scale, features[y].scale)
            a, b = features[x].scale / unit, features[y].scale / unit
            yield Quotient((x, y), (a, -b, 0.0), (0.0, 0.0, 0.0), RESOLUTION)
            # Far from zero a ratio is a difference again.
            if max(abs(zero[x]), abs(zero[y])) < 100:
                big = 1 / RESOLUTION
                yield Quotient((x, y), (big, 0.0, -big * zero[x]), (0.0, big, -big * zero[y]), RESOLUTION)

    def _promise(self, codes: np.ndarray) -> float:
        """How well each row's residual agrees with the mean of the other rows that have its code."""
        residuals = self._weights[:, None] * self._residuals
        pairs = sum(np.square(np.bincount(codes, each)) - np.bincount(codes, np.square(each)) for each in residuals.T)
        return float(np.sum(pairs / (np.bincount(codes, self._weights) + PRIOR_ROWS)))

    def _subtract(self, codes: np.ndarray, must_hold_up: bool = True) -> bool:
        """Take what the codes explain off the residuals, and say whether that was done."""
        means = self._means.means(self._residuals, codes, int(codes.max()) + 1).out_of_fold
        agreement, size = (self._weights @ np.sum(means * other, axis=1) for other in (self._residuals, means))
        if agreement <= 0 or (must_hold_up and not self._means.holds_up(self._residuals, means)):
            return False
        self._residuals -= min(agreement / size, 2.0) * means
        return True


def _binned(values: np.ndarray) -> np.ndarray:
    return np.searchsorted(quantile_edges(values, BINS), values).astype(np.int32)
