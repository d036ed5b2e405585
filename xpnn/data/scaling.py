"""Between a user's units and the standardized ones in which a network learns. Arrays have a row per example.

This happens outside the layers and before any cast. In float32, 1e9 + 1 is 1e9, so a signal on top of a large offset
would be gone before a first layer could subtract the offset.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Backend
from xpnn.data import windows as slices
from xpnn.nn.activations import Identity
from xpnn.nn.losses import Loss
from xpnn.nn.sequential import Sequential

ELEMENTS_PER_PIECE = 1 << 18  # a float64 copy of this many stays in the cache

Table: TypeAlias = Callable[[], Iterable[np.ndarray]]
"""Gives all rows of a finite table, a window at a time, as often as it is called."""


@dataclass(frozen=True, eq=False)
class Units:
    """The mean and the standard deviation of each column, as rows in the precision that the data came in."""

    center: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, table: Table, dtype: str, unscaled: Sequence[int] = ()) -> "Units":
        """The units of a table, for a network of `dtype`. A constant column is only shifted."""

        def pieces() -> Iterator[np.ndarray]:
            for window in table():
                yield from np.array_split(window, min(len(window), window.size // ELEMENTS_PER_PIECE + 1))

        rows, low, high = 0, np.full((1, 1), np.inf), np.full((1, 1), -np.inf)
        for window in table():
            rows, precision = rows + len(window), np.result_type(window.dtype, dtype)
            low = np.minimum(low, window.min(axis=0).astype(np.float64))
            high = np.maximum(high, window.max(axis=0).astype(np.float64))
        # The sums are taken in [−1, 1], where nothing overflows or cancels.
        middle, radius = low / 2 + high / 2, np.where(low == high, 1.0, high / 2 - low / 2)
        mean = sum(((piece - middle) / radius).sum(axis=0) for piece in pieces()) / rows
        variance = sum((((piece - middle) / radius - mean) ** 2).sum(axis=0) for piece in pieces()) / rows
        center, spread = (middle + radius * mean).astype(precision), (radius * np.sqrt(variance)).astype(precision)
        spread[spread < np.finfo(precision).tiny] = 1.0
        center[:, list(unscaled)], spread[:, list(unscaled)] = 0.0, 1.0
        return cls(center, spread)

    def deviations(self, table: Array) -> Array:
        """(table − center) / spread, in the finer of the two precisions."""
        table = self._promoted(table)
        center, spread = self._beside(table)
        return (table - center) / spread

    def standardized(self, table: Array, dtype: str) -> Array:
        """The deviations as a new array of `dtype`."""
        xp = checks.namespace(table)
        result = xp.empty(table.shape, dtype=getattr(xp, dtype), device=table.device)
        rows = table.shape[0]
        step = max(1, ELEMENTS_PER_PIECE // table.shape[1]) if xp is np else rows
        with np.errstate(over="ignore"):  # what overflows is infinite, and the checks name it
            for start in range(0, rows, step):
                piece = slice(start, min(start + step, rows))
                result[piece, :] = xp.astype(self.deviations(table[piece, :]), result.dtype, copy=False)
        return result

    def restored(self, table: Array) -> Array:
        """Table · spread + center, in the finer of the two precisions."""
        table = self._promoted(table)
        center, spread = self._beside(table)
        return table * spread + center

    def repeated(self, columns: int) -> "Units":
        """The units of `columns` outputs that estimate these columns several times over, as quantiles do."""
        times = columns // self.center.shape[1]
        return self if times == 1 else Units(np.tile(self.center, times), np.tile(self.spread, times))

    def _promoted(self, table: Array) -> Array:
        xp = checks.namespace(table)
        return table if table.dtype == xp.float32 and self.center.dtype == "float32" else xp.astype(table, xp.float64)

    def _beside(self, table: Array) -> tuple[Array, Array]:
        xp = checks.namespace(table)
        center, spread = (xp.asarray(row, dtype=table.dtype, device=table.device) for row in (self.center, self.spread))
        return center, spread


@dataclass(frozen=True)
class Scaling:
    """The units of a network's inputs and targets. None leaves them as they are."""

    inputs: Units | None = None
    targets: Units | None = None

    def fitted(self, X: Any, y: Any, model: Sequential, widths: Sequence[int], dtype: str) -> "Scaling":
        """This scaling, with the units of whichever of a user's X and y is given."""
        if X is None and y is None:
            raise TypeError("standardize needs X, y or both.")
        scaling = self
        if X is not None:
            inputs = _table("X", X, lambda rows: _dense_inputs("X", rows, Backend(), widths[0]))
            scaling = replace(scaling, inputs=Units.of(inputs, dtype, unscaled=model.index_columns()))
        if y is not None:
            if type(last := model.split_activation()[1]) is not Identity:
                raise ValueError(
                    f"The network ends in {last}, but standardized targets need an output with no activation. "
                    "For classes or counts, call standardize(X) alone."
                )
            scaling = replace(scaling, targets=Units.of(_table("y", y, lambda rows: _targets(rows, widths[-1])), dtype))
        new = scaling.arrays()
        if not all(np.array_equal(row, new[name]) for name, row in self.arrays().items()):
            raise ValueError(
                "The network is already standardized for other data, and its weights mean something only in those "
                "units. New data needs no second call. To start over, make a new network."
            )
        return scaling

    def standardized_inputs(self, name: str, X: Any, backend: Backend, dtype: str, width: int) -> Array:
        """What `checks.inputs` gives, in the network's units."""
        if self.inputs is None:
            return checks.inputs(name, X, backend, dtype, width)
        return self.inputs.standardized(_dense_inputs(name, X, backend, width), dtype)

    def standardized_targets(self, name: str, y: Array, loss: Loss, dtype: str) -> Array:
        """A matrix of targets in the network's units."""
        if self.targets is None:
            return y
        if not loss.takes_any_units:
            raise ValueError(
                f"The network's targets are standardized, but {type(loss).__name__} needs them as they are. "
                "Make the network anew, and call standardize(X) alone."
            )
        if y.shape[1] != (columns := self.targets.center.shape[1]):
            raise ValueError(f"{name} has {y.shape[1]} columns, but the network was standardized for {columns}.")
        return self.targets.standardized(y, dtype)

    def restore(self, A: Array) -> Array:
        """Outputs of the last layer, in the user's units."""
        return A if self.targets is None else self.targets.repeated(A.shape[1]).restored(A)

    def restore_targets(self, y: np.ndarray) -> np.ndarray:
        """Standardized targets in the user's units. A zero is exact again, as metrics test for it and for the sign."""
        if self.targets is None:
            return y
        zero = self.targets.standardized(np.zeros_like(self.targets.center), y.dtype.name)
        return np.where(y == zero, 0, self.targets.restored(y))

    def restore_jacobian(self, J: Array) -> Array:
        """Derivatives of the shape (examples, outputs, inputs), in the user's units."""
        if self.inputs is None and self.targets is None:
            return J
        rise = 1.0 if self.targets is None else self.targets.repeated(J.shape[1]).spread.T
        run = 1.0 if self.inputs is None else self.inputs.spread
        xp, slopes = checks.namespace(J), np.asarray(rise / run)
        return J * xp.asarray(slopes, device=J.device)

    def arrays(self) -> dict[str, np.ndarray]:
        """What a file stores: "inputs.center", "inputs.spread", and the same for "targets"."""
        sides = {side: units for side, units in vars(self).items() if units is not None}
        return {f"{side}.{name}": row for side, units in sides.items() for name, row in vars(units).items()}


def _table(name: str, given: Any, as_matrix: Callable[[Any], np.ndarray]) -> Table:
    """A user's array. If it lies in a file, it is never loaded as a whole."""

    def checked(rows: Any) -> np.ndarray:
        checks.finite(name, matrix := as_matrix(rows))
        return matrix

    def windows() -> Iterator[np.ndarray]:
        for rows in slices.windows(given):
            with slices.counting_rows_as(rows):
                window = checked(given[rows.start : rows.stop])
            yield window

    if slices.is_stored(given) and given.shape[0]:
        return windows
    whole = [checked(given)]
    return lambda: whole


def _targets(y: Any, outputs: int) -> Array:
    y = checks.real_array("y", y, Backend())
    y = checks.per_example("y", y, Backend(), len(np.atleast_1d(y)))
    if outputs % y.shape[1]:
        raise ValueError(f"y has {y.shape[1]} columns, but the network has {outputs} outputs.")
    return y


def _dense_inputs(name: str, X: Any, backend: Backend, width: int) -> Array:
    """Examples as a matrix that has lost no digit."""
    if checks.is_sparse(X):
        raise TypeError(f"{name} is sparse, which standardized inputs cannot be. Pass {name}.toarray().")
    X = checks.real_array(name, X, backend)
    xp = checks.namespace(X)
    is_exact = X.dtype in (xp.float32, xp.bool, xp.int8, xp.uint8, xp.int16, xp.uint16)
    return checks.inputs(name, X, backend, "float32" if is_exact else "float64", width)
