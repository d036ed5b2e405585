"""Shapley values: each column's share in how far a prediction lies from the mean of those for a background."""

import math
import time
from functools import cached_property
from typing import NamedTuple

import numpy as np

from xpnn.estimators.tabular.explaining.paths import Paths

MOST_EXACT, EXACT_PREDICTIONS = 8, 8192  # columns, and predictions for a row
PREDICTIONS_PER_ROW = 1000
LEAST_SHARE_OF_STEPS = 0.7  # a step that changes nothing needs no prediction, but still takes some time
FEWEST_PATHS, MOST_PATHS = 8, 128  # each goes there and back, and so stands for two orders of the columns
PATHS_FOR_OFFSET = 1024  # at least, since every row shares its error
# Importances average over rows, so a few paths for each will do.
PREDICTIONS_FOR_IMPORTANCES, FEWEST_ROWS, MOST_ROWS, PATHS_FOR_IMPORTANCES = 32_768, 128, 512, 4
MOST_PREDICTIONS = 131_072  # a table of hundreds of columns gets fewer paths
PREDICTIONS_AT_ONCE = 4096  # between two looks at the clock
MOST_CANDIDATES, MOST_OUTPUTS = 16_384, 1 << 21  # the rows among which those are chosen, and all their predictions


class Plan(NamedTuple):
    """The paths that all rows share, so that none sways another."""

    starts: np.ndarray
    orders: np.ndarray
    weights: np.ndarray
    offset: np.ndarray | float
    """What each column adds on the way from the whole background to the `starts`."""


class Shapley:
    """Against the rows of `background`, as SHAP's interventional values are."""

    def __init__(self, paths: Paths, background: np.ndarray) -> None:
        predictions = paths.function(background)
        self.baseline: np.ndarray = np.sum(predictions / len(background), axis=0)
        self._paths, self._background = paths, background
        self._ranking = np.lexsort(predictions.T)

    def values(self, X: np.ndarray, permutations: int | None) -> np.ndarray:
        """The values in the shape (rows, columns, outputs). With `baseline`, a row's sum to its prediction."""
        columns, rows = self._paths.columns, len(self._background)
        if not columns:
            return np.zeros((len(X), 0, self._paths.outputs))
        if permutations is None and columns <= MOST_EXACT and rows << columns <= EXACT_PREDICTIONS:
            return self._paths.exact_effects(X, self._background)
        plan = self._usual_plan if permutations is None else self._plan(math.ceil(permutations / 2))
        return np.asarray(self._paths.effects(X[:, None], plan.starts, plan.orders, plan.weights) + plan.offset)

    @cached_property
    def _usual_plan(self) -> Plan:
        paths, most = self._paths, min(MOST_PATHS, FEWEST_PATHS * len(self._background))
        steps = max(paths.changing_steps(self._background[self._ranking]), LEAST_SHARE_OF_STEPS * paths.steps)
        return self._plan(int(np.clip(PREDICTIONS_PER_ROW // (2 * steps), FEWEST_PATHS, most)))

    def _plan(self, count: int) -> Plan:
        """If the background has more rows than there are paths, a row stands for those with similar predictions.

        They miss its rare values, and its mean. The way from all its rows to them makes up for that, once for all of X.
        """
        rng, rows = np.random.default_rng(0), len(self._background)
        if rows <= count:
            starts = np.tile(self._ranking, math.ceil(count / rows))
            weights = np.full(len(starts), 1 / len(starts))
            return Plan(self._background[starts], self._paths.orders(len(starts), rng), weights, 0.0)
        ranked, strata = self._background[self._ranking], np.array_split(np.arange(rows), count)
        chosen, sizes = rng.permutation([(each[len(each) // 2], len(each)) for each in strata]).T
        starts = _latin_hypercube(ranked, chosen, sizes, self._paths.owners)
        orders, repeats = self._paths.orders(count, rng), math.ceil(PATHS_FOR_OFFSET / rows)
        origins, ends = np.tile(ranked, (repeats, 1)), rng.permutation(np.repeat(np.arange(count), sizes * repeats))
        # The way to a start takes that start's own order, and so also undoes what the order adds to every row.
        offset = self._paths.effects(starts[ends][None], origins, orders[ends], np.full(len(ends), 1 / len(ends)))
        return Plan(starts, orders, sizes / rows, offset)


def _latin_hypercube(X: np.ndarray, chosen: np.ndarray, sizes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The chosen rows, with each column's values moved to even quantiles of it, in the order that they had.

    A row stands for `sizes` others. What two columns do together then averages over these nearly as it does over X.
    """
    rows: np.ndarray = X[chosen]
    for features in np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1):
        order = np.lexsort(X[:, features].T)
        rising = np.argsort(np.argsort(order)[chosen])
        middles = np.cumsum(sizes[rising]) - (sizes[rising] + 1) // 2
        rows[np.ix_(rising, features)] = X[np.ix_(order[middles], features)]
    return rows


def paths_for_importances(paths: Paths) -> int:
    """How many starts `importances` should be given."""
    return int(np.clip(MOST_PREDICTIONS // (2 * max(1, paths.steps) * FEWEST_ROWS), 1, PATHS_FOR_IMPORTANCES))


def importances(
    paths: Paths,
    starts: np.ndarray,
    X: np.ndarray,
    weights: np.ndarray,
    units: np.ndarray,
    rng: np.random.Generator,
    deadline: float,
) -> np.ndarray | None:
    """The mean size of each column's values in `units` of the outputs, on some of the rows. None if time runs out."""
    if not paths.columns:
        return np.zeros(0)
    per_row = 2 * paths.steps * len(starts)
    count = int(np.clip(PREDICTIONS_FOR_IMPORTANCES // per_row, FEWEST_ROWS, MOST_ROWS))
    if len(X) > count:
        candidates, weights = _evenly(weights, min(MOST_CANDIDATES, max(count, MOST_OUTPUTS // paths.outputs)))
        rows, weights = _telling(paths.function(X[candidates]) / units, weights, count)
        X = X[candidates[rows]]
    orders, evenly = paths.orders(len(starts), rng), np.full(len(starts), 1 / len(starts))
    values, step = np.zeros((len(X), paths.columns, paths.outputs)), math.ceil(PREDICTIONS_AT_ONCE / per_row)
    for start in range(0, len(X), step):
        if time.monotonic() > deadline:
            return None
        values[start : start + step] = paths.effects(X[start : start + step, None], starts, orders, evenly) / units
    # Against the whole background a column's values average to about 0, so their mean is the error of so few starts.
    return np.asarray(np.average(np.abs(values - np.average(values, 0, weights)).sum(axis=2), 0, weights))


def _telling(predictions: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Some rows and their weights. Those with unusual predictions are preferred, or a rare cause would be missed."""
    distances = np.square(predictions - np.average(predictions, 0, weights)).sum(axis=1)
    preference, order = 1 + distances / (np.average(distances, 0, weights) or 1), np.lexsort(predictions.T)
    places, times = _evenly((weights * preference)[order], count)
    return order[places], times / preference[order[places]]


def _evenly(weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows at even steps in their total weight, and how often each is met. That leaves less to chance than lots."""
    return np.unique_counts(np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count * weights.sum()))
