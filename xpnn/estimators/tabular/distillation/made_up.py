"""Rows around the training rows, for a teacher to be asked about."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xpnn.estimators.tabular.reading import Feature
from xpnn.estimators.tabular.reading.features import OTHER, for_a_gap
from xpnn.estimators.tabular.sample import Sample

CANDIDATES = 256  # a row's neighbour is the nearest of so many, drawn anew each time
FROM_NEIGHBOUR = 0.5  # the share of rows that take values from it. The others take them from any row
FEWEST_SWAPPED, MOST_SWAPPED = 0.05, 0.5  # of a row's values
MANY_VALUES = 100  # or a fifth of the rows. New rows will then have numbers that lie between the known ones
MOST_ROWS_LOOKED_AT = 2000


class Draw(NamedTuple):
    """For each made-up row, three rows of the sample, as in MUNGE (Bucilă, Caruana and Niculescu-Mizil, 2006)."""

    own: np.ndarray
    donor: np.ndarray
    """It gives some of the values."""
    neighbour: np.ndarray
    """Numbers move towards its numbers."""

    @classmethod
    def of(cls, count: int, weights: np.ndarray, places: np.ndarray, rng: np.random.Generator) -> "Draw":
        """Each row comes up as often as its weight says. `places` are its coordinates, by which neighbours are near."""
        totals = np.cumsum(weights)
        own = np.searchsorted(totals, (np.arange(count) + rng.random()) / count * totals[-1] * (1 - 1e-12))
        candidates = rng.permutation(len(weights))[: min(CANDIDATES, len(weights) // 4 + 1)]
        points = places[candidates]
        neighbour = candidates[np.argmax(places[own] @ points.T - np.square(points).sum(axis=1) / 2, axis=1)]
        return cls(own, np.where(rng.random(count) < FROM_NEIGHBOUR, neighbour, rng.permutation(own)), neighbour)

    def swaps(self, columns: int, rng: np.random.Generator) -> np.ndarray:
        """Whether each value comes from the donor."""
        shares = rng.uniform(FEWEST_SWAPPED, MOST_SWAPPED, (len(self.own), 1)).astype(np.float32)
        return np.asarray(rng.random((len(self.own), columns), np.float32) < shares)

    def moves(self, columns: int, rng: np.random.Generator) -> np.ndarray:
        """What share of the way each number moves. In every other row none does, since exact values may matter."""
        halfway = np.float32(0.5) * (rng.random((len(self.own), 1)) < 0.5)
        return np.asarray(halfway * rng.random((len(self.own), columns), np.float32))


def has_many_values(values: np.ndarray) -> bool:
    """Whether numbers are measured on a fine scale."""
    some = values[:: len(values) // MOST_ROWS_LOOKED_AT + 1]
    return len(np.unique(some)) > min(MANY_VALUES, len(some) / 5)


class MadeUpRows:
    """Makes rows of a schema's matrix. The features of a column change together, except for a text's words.

    If the model is meant for later rows, `later` moves some of them there.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        sample: Sample,
        later: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None,
    ) -> None:
        self._later = later
        features = features or [Feature("number", 0)]
        self._X = np.ascontiguousarray(sample.X)
        kinds = np.array([feature.kind for feature in features])
        self._is_category = kinds == "category"
        is_value = (kinds == "number") & np.array([feature.part == "value" for feature in features])
        is_first = np.diff([feature.column for feature in features], prepend=-1) > 0
        self._columns = np.cumsum(is_first) - 1
        # Only the entries of a vector are several values of one column.
        self._units = np.cumsum(is_first | is_value | (kinds == "text")) - 1
        self._starts = np.flatnonzero(np.diff(self._units, prepend=-1))
        self._is_fine = np.array([has_many_values(values) for values in sample.X.T]) & (is_value | (kinds == "text"))
        self._gap = np.array(list(map(for_a_gap, features)), np.float32)
        self._is_value, self._low, self._high = is_value, sample.X.min(axis=0), sample.X.max(axis=0)

    def usual(self, draw: Draw, rng: np.random.Generator) -> np.ndarray:
        """Rows like those that will be asked about."""
        X, units = self._X, self._units
        rows = np.where(draw.swaps(len(self._starts), rng)[:, units], X[draw.donor], X[draw.own])
        way = X[draw.neighbour] - rows
        # A number moves alone: not to or from a gap, and not away from its calendar.
        is_tied = np.logical_or.reduceat((way != 0) & ~self._is_fine, self._starts, axis=1)[:, units]
        rows = np.asarray(rows + way * draw.moves(len(units), rng) * ~is_tied)
        return self._later(rows, rng) if self._later else rows

    def unusual(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The rows with gaps, new categories and numbers from anywhere: in one column, and now and then in many."""
        count, columns = len(rows), self._columns[-1] + 1
        is_changed = rng.random((count, columns)) < rng.random((count, 1)) ** 8
        is_changed[np.arange(count), rng.integers(columns, size=count)] = True
        becomes_gap = (rng.random((count, columns)) < rng.random((count, 1)))[:, self._columns]

        inside = rng.uniform(self._low, self._high, rows.shape)
        beyond = rng.lognormal(0.5, 2.0, rows.shape)  # in interquartile ranges
        numbers = np.choose(rng.integers(3, size=rows.shape), [inside, self._low - beyond, self._high + beyond])
        new = np.where(self._is_value, numbers, np.where(self._is_category, OTHER, rows))
        changed = np.where(becomes_gap, self._gap, new)
        return np.where(is_changed[:, self._columns], changed, rows).astype(np.float32)
