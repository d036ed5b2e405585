"""Columns whose cells are vectors, such as embeddings. Each component is a number."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np
from pandas.api.types import is_list_like

from xpnn.backend import to_numpy
from xpnn.estimators.tabular.reading.column import Column, plain
from xpnn.estimators.tabular.reading.features import AS_IN_FIT, Feature, features_of, scaled
from xpnn.estimators.tabular.support import Support


class Vectors(Column):
    """A column whose `values` are a matrix. A gap is a row of NaN."""

    @classmethod
    def find(cls, name: Hashable, cells: Any) -> Self | None:
        """The column of a Series or an array, or None unless the first cell that is no gap is a vector."""
        if isinstance(cells, nw.Series) and cells.dtype in (nw.List, nw.Array, nw.Object):
            cells = cells.to_numpy()
        elif isinstance(cells, nw.Series) or cells.dtype.kind != "O" or cells.dtype.name == "category":
            return None
        start, first = next(((row, cell) for row, cell in enumerate(cells) if not _is_gap(cell)), (0, ""))
        if not is_list_like(first) or not len(first):
            return None
        values = np.empty((len(cells), len(first)), order="F")
        for row, cell in enumerate(cells):
            try:
                values[row] = _floats(cell, len(first))
            except (TypeError, ValueError, OverflowError):
                if row == start or isinstance(first, tuple):  # which can be a category
                    return None
                raise ValueError(
                    f"Column {name!r} holds vectors of {len(first)} finite numbers, but not in row {row}. "
                    "Give each row as many, or None."
                ) from None
        return cls(name, values)


@dataclass(frozen=True)
class VectorField:
    """It has a feature for each of the `components`, which are those that vary, and then one for any gaps."""

    kind: ClassVar[str] = "vector"
    name: Hashable
    features: tuple[Feature, ...]
    width: int
    components: tuple[int, ...]

    @classmethod
    def of(cls, column: Vectors, position: int, weights: Any, support: Support) -> Self:
        """The features that vary among the rows that have a weight."""
        is_counted, found = support.units >= 0, dict[int, Feature]()
        for index, values in enumerate(column.values.T):
            if (rows := is_counted & ~np.isnan(values)).any():
                found.update((index, each) for each in features_of(values, rows, weights, position, "number", support))
        gaps = [Feature("missing", position)] if 0 < column.gaps[is_counted].mean() < 1 else []
        return cls(column.name, (*found.values(), *gaps), column.values.shape[1], tuple(found))

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The components, their centers and their scales."""
        centers, scales = np.array([(f.center, f.scale) for f in self.features if f.kind == "number"]).reshape(-1, 2).T
        return np.array(self.components, int), centers, scales

    def write(self, column: Column, out: np.ndarray) -> None:
        """Fill a column of `out` for each feature."""
        is_empty = column.gaps.all()
        if column.values.shape[1:] != (self.width,) and not is_empty:
            now = f"vectors of {column.values.shape[1]}" if isinstance(column, Vectors) else "no vectors"
            raise ValueError(f"Column {self.name!r} holds {now}, but in fit vectors of {self.width}. {AS_IN_FIT}")
        out[:] = self._features(np.full(self.width, np.nan) if is_empty else column.values)

    def _features(self, values: np.ndarray) -> np.ndarray:
        components, centers, scales = self.scaling
        numbers, gaps = scaled(values[..., components], centers, scales), np.isnan(values).all(axis=-1, keepdims=True)
        numbers[np.isnan(numbers)] = 0
        return np.concatenate([numbers, gaps], axis=-1)[..., : len(self.features)]

    def encoder(self) -> Callable[[Any], list[float]]:
        """A function that does for one value what `write` does for a column. It raises for what that would refuse."""
        return lambda value: self._features(_floats(value, self.width)).tolist()


def _is_gap(cell: Any) -> bool:
    return not is_list_like(cell) and plain(cell) is None


def _floats(cell: Any, width: int) -> np.ndarray:
    """A vector of that width, or a gap, as floats. It raises for anything else."""
    values = np.full(width, np.nan) if _is_gap(cell) else to_numpy(cell)
    if values.shape != (width,) or values.dtype.kind not in "biufO" or np.isinf(values := values.astype(float)).any():
        raise ValueError(cell)
    return values
