"""The one rule for what a model may store of a value: its name or digits, its mean target, or its learned vector."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

MIN_FREQUENCY = 3  # a rarer value has little to teach, and may identify a person
MANY_GROUPS = 10  # fewer are rather sites or years than people
FEW_REPEATS = 5  # a table is seldom appended to itself more often


@dataclass(frozen=True, eq=False)
class Support:
    """A value must be in `min_frequency` units. Among few groups it must be in as many rows, and in two groups."""

    units: np.ndarray
    """For each row the number of its group, or else of its set of copies, from 0 on. It is −1 without a weight."""
    min_frequency: int = MIN_FREQUENCY
    has_groups: bool = False

    @cached_property
    def _unit_count(self) -> int:
        return int(self.units.max()) + 1

    @cached_property
    def _fewest_units(self) -> int:
        are_few = self.has_groups and self._unit_count < MANY_GROUPS
        return min(self.min_frequency, 2, self._unit_count) if are_few else self.min_frequency

    def counts(self, codes: np.ndarray, count: int, rows: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the units that have each of `count` codes, given those of the `rows`. A gap is −1."""
        units = self.units[rows]
        if min(codes.min(initial=0), units.min(initial=0)) < 0:
            is_counted = (codes >= 0) & (units >= 0)
            codes, units = codes[is_counted], units[is_counted]
        by_row = np.bincount(codes, minlength=count)
        if self._unit_count == len(self.units):
            return by_row, by_row
        return by_row, np.bincount(pd.unique(units.astype(np.int64) * count + codes) % count, minlength=count)

    def suffices(self, rows: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Whether values with those counts may be stored."""
        return np.asarray((rows >= self.min_frequency) & (units >= self._fewest_units))

    def is_frequent(self, codes: np.ndarray, count: int, rows: Any = slice(None)) -> np.ndarray:
        """Whether each of the codes may be stored."""
        return self.suffices(*self.counts(codes, count, rows))

    def blurred(self, values: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """The numbers of the `rows`, fit for medians and knots to be picked from.

        Each that too few groups have is rounded as coarsely as keeps the order, so a birthday or a salary is lost.
        """
        if not self.has_groups:
            return values
        distinct, codes = np.unique(values, return_inverse=True)
        if len(distinct) < 2:
            return values
        halves = np.diff(distinct / 2)  # which cannot overflow
        exponents = np.frexp(np.minimum(np.r_[halves[0], halves], np.r_[halves, halves[-1]]))[1]
        with np.errstate(over="ignore"):
            rounded = np.ldexp(np.round(np.ldexp(distinct, -exponents)), exponents)
        stays = self.is_frequent(codes, len(distinct), rows) | np.isinf(rounded)
        return np.asarray(np.where(stays, distinct, rounded)[codes])

    def warn_if_values_repeat(self, name: Hashable, codes: np.ndarray) -> None:
        """For a column that is ignored. It is no identifier if most units share their value with another."""
        rows, units = self.counts(codes, int(codes.max()) + 1)
        if len(rows) < 2 or self.suffices(rows, units).any():
            return
        if not self.has_groups and rows.sum() > FEW_REPEATS * units.sum():
            cause = "its equal rows are taken for copies. If they are separate observations, pass groups=range(len(X))."
        elif 2 * units[units > 1].sum() > units.sum():
            cause = (
                f"none is in min_frequency={self.min_frequency} {'groups' if self.has_groups else 'rows'}. "
                "To use it, pass min_frequency=1. The model then stores rare values too, of every column."
            )
        else:
            return
        warnings.warn(f"Column {name!r} is ignored although its values repeat: {cause}", stacklevel=2)
