"""The rows that a model compares with. Each column is drawn on its own, so they are no one's."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from xpnn.estimators.tabular.reading.features import CYCLES, GAP, Feature


class Background(NamedTuple):
    """For each feature of a schema's matrix, some values and their shares.

    Features that only make sense together, such as the sine and cosine of a date, are a unit, which is drawn as one.
    """

    units: np.ndarray
    """For each feature, the number of its unit."""
    counts: np.ndarray
    """For each unit, how many values it has."""
    shares: np.ndarray
    """Those of one unit's values after another's."""
    values: np.ndarray
    """One feature's after another's."""

    @classmethod
    def learn(
        cls, features: Sequence[Feature], X: np.ndarray, weights: np.ndarray, knots: Mapping[int, np.ndarray]
    ) -> Self:
        """A number counts as the nearest of its `knots`, which the model stores anyway. A text is the average one."""
        if not features:
            return cls.of_row(X[0, :0])
        units: dict[Hashable, list[int]] = {}
        for position, feature in enumerate(features):
            units.setdefault(_unit(position, feature), []).append(position)
        flags, unit_of = _gap_flags(features), np.empty(len(features), np.int32)
        values, shares = dict[int, np.ndarray](), []
        for unit, positions in enumerate(units.values()):
            rows = X[:, flags[positions[0]]] == 0 if positions[0] in flags else np.ones(len(X), bool)
            rows |= not rows.any()
            columns = [_rounded(X[rows, each], features[each], knots.get(each)) for each in positions]
            distinct, totals = _distinct(columns, weights[rows])
            unit_of[positions] = unit
            values |= dict(zip(positions, distinct, strict=True))
            shares.append(totals / totals.sum())
        in_order = np.concatenate([values[position] for position in range(len(features))], dtype=np.float32)
        return cls(unit_of, np.array(list(map(len, shares)), np.int32), np.concatenate(shares, dtype="f4"), in_order)

    @classmethod
    def of_row(cls, row: np.ndarray) -> Self:
        """The background that is always this row."""
        return cls(np.zeros(len(row), np.int32), np.ones(1, np.int32), np.ones(1, np.float32), np.array(row))

    def rows(self, features: Sequence[Feature], count: int) -> np.ndarray:
        """Always the same rows, in which each value has as nearly its share as their number allows."""
        count = count if self.counts.max() > 1 else 1
        rng, levels = np.random.default_rng(0), (np.arange(count) + 0.5) / count
        chosen = np.empty((len(self.counts), count), np.int32)
        for unit, shares in enumerate(np.split(self.shares, np.cumsum(self.counts)[:-1])):
            chosen[unit] = rng.permutation(np.searchsorted(np.cumsum(shares[:-1]), levels))
        rows: np.ndarray = self.values[self._starts()[:, None] + chosen[self.units]].T
        for position, flag in _gap_flags(features).items():
            rows[rows[:, flag] == 1, position] = GAP if features[position].kind == "category" else 0
        return rows

    def check(self, width: int) -> np.ndarray:
        """Raise unless the arrays fit together. It gives a row of the lowest values and one of the highest."""
        units, counts, shares, values = self
        is_typed = [(each.ndim, each.dtype.name) for each in self] == [(1, "int32")] * 2 + [(1, "float32")] * 2
        has_units = is_typed and len(units) == width and np.all((units >= 0) & (units < len(counts)))
        if not (has_units and counts.min() > 0 and (len(shares), len(values)) == (counts.sum(), counts[units].sum())):
            raise ValueError("Its background does not fit its features.")
        if not (np.isfinite(values).all() and np.all((shares >= 0) & (shares <= 1))):
            raise ValueError("Its background holds an invalid number.")
        return np.array([each.reduceat(values, self._starts()) for each in (np.minimum, np.maximum)], np.float64)

    def _starts(self) -> np.ndarray:
        sizes = self.counts[self.units]
        return np.asarray(np.cumsum(sizes, dtype=np.int32) - sizes)


def _unit(position: int, feature: Feature) -> Hashable:
    """What features that are drawn together have in common. A whole date, vector or text would be someone's own."""
    if feature.part in CYCLES:
        return feature.column, CYCLES[feature.part][0]
    return (feature.column, "labels") if _is_label(feature) else position


def _is_label(feature: Feature) -> bool:
    return feature.kind in ("category", "missing") and feature.part not in CYCLES


def _gap_flags(features: Sequence[Feature]) -> dict[int, int]:
    """For each feature that a gap leaves without a value, the position of the feature that marks that gap."""
    flags = {feature.column: position for position, feature in enumerate(features) if feature.kind == "missing"}
    return {at: flags[each.column] for at, each in enumerate(features) if each.column in flags and not _is_label(each)}


def _rounded(values: np.ndarray, feature: Feature, knots: np.ndarray | None) -> np.ndarray:
    if feature.kind in ("category", "missing"):
        return values
    if knots is None:
        return np.full(len(values), values.mean(dtype=np.float64))
    return np.asarray(knots[np.searchsorted(knots[:-1] / 2 + knots[1:] / 2, values)])


def _distinct(columns: list[np.ndarray], weights: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The combinations of values that occur, as a part of each column, and the total weight of each."""
    order = np.lexsort(columns)
    columns = [column[order] for column in columns]
    starts = np.flatnonzero(np.r_[True, np.any([column[1:] != column[:-1] for column in columns], axis=0)])
    return [column[starts] for column in columns], np.add.reduceat(weights[order], starts)
