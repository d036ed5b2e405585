"""Between a user's units and the standardized ones in which a network learns.

This happens outside the layers and before any cast. In float32, 1e9 + 1 is 1e9, so a signal on top of a large offset
would be gone before a first layer could subtract the offset.

Methods that take `xp` are math that can be traced, with a column per example. The others have a row per example.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Backend, Namespace

ELEMENTS_PER_PIECE = 1 << 18  # a float64 copy of this many stays in the cache
# A column is constant if its range is at most this share of its size. Float64 has digits to spare for the rounding
# errors of a long calculation, while in float32 more than the last few bits may be signal.
FLOAT64_ROUNDING, FLOAT32_ROUNDING = 1024 * 2.0**-52, 4 * 2.0**-23
# A constant column has a spread of 1, unless it is so large that its rounding errors would then look like a signal.
NEGLIGIBLE_RANGE, SPREAD_OF_A_LARGE_CONSTANT = 1e-3, 2.0**-12
COARSEST_STEP = 1e-3  # in deviations, between neighbouring values of a column that was measured more finely

Table: TypeAlias = Callable[[], Iterable[np.ndarray]]
"""Gives all rows of a finite table, a window at a time, as often as it is called."""


@dataclass(frozen=True, eq=False)
class Units:
    """The mean and the standard deviation of each column, as rows in the precision that the data came in."""

    center: np.ndarray
    spread: np.ndarray
    estimates: tuple[str, ...] = field(default=("location",), compare=False)
    """What each block of a network's outputs says about these columns. It follows from the last activation."""

    def __post_init__(self) -> None:
        self.center.flags.writeable = self.spread.flags.writeable = False  # compiled code holds copies of them

    @classmethod
    def of(cls, table: Table, dtype: str, unscaled: Sequence[int] = ()) -> "Units":
        """The units of a table, for a network of `dtype`. A column that is constant up to rounding is only shifted."""

        def pieces() -> Iterator[np.ndarray]:
            for window in table():
                yield from np.array_split(window, min(len(window), window.size // ELEMENTS_PER_PIECE + 1))

        rows, low, high = 0, np.full((1, 1), np.inf), np.full((1, 1), -np.inf)
        for window in table():
            rows, precision = rows + len(window), np.result_type(window.dtype, dtype)
            rounding = FLOAT32_ROUNDING if window.dtype == np.float32 else FLOAT64_ROUNDING
            low = np.minimum(low, window.min(axis=0).astype(np.float64))
            high = np.maximum(high, window.max(axis=0).astype(np.float64))
        # The sums are taken in [−1, 1], where nothing overflows or cancels.
        middle, half_range = low / 2 + high / 2, high / 2 - low / 2
        radius = np.where(half_range == 0, 1.0, half_range)
        mean = sum(((piece - middle) / radius).sum(axis=0) for piece in pieces()) / rows
        variance = sum((((piece - middle) / radius - mean) ** 2).sum(axis=0) for piece in pieces()) / rows
        center, spread = (middle + radius * mean).astype(precision), (radius * np.sqrt(variance)).astype(precision)

        is_constant = (half_range <= rounding / 2 * np.abs(middle)) | (spread < np.finfo(precision).tiny)
        of_constant = np.where(half_range <= NEGLIGIBLE_RANGE / 2, 1.0, SPREAD_OF_A_LARGE_CONSTANT * np.abs(middle))
        spread[is_constant] = of_constant[is_constant]
        center[:, list(unscaled)], spread[:, list(unscaled)] = 0.0, 1.0
        return cls(center, spread)

    def to_standard(self, xp: Namespace, X: Array) -> Array:
        """(X − center) / spread, in the finer of the two precisions."""
        center = self.center
        if X.dtype == xp.float32 and center.dtype != np.float32:
            # Float32 turns a constant 2.1e11 into 209999994880, which must not count as 5120 deviations.
            is_constant = (self.spread == 1) & (np.abs(center) < np.finfo(np.float32).max)
            center = np.where(is_constant, np.where(is_constant, center, 0).astype(np.float32), center)
        X = self._promoted(xp, X)
        return (X - _column(xp, center, X)) / _column(xp, self.spread, X)

    def from_standard(self, xp: Namespace, A: Array) -> Array:
        """A · spread + center, in the finer of the two precisions."""
        A = self._promoted(xp, A)
        # The maximum changes no value. It keeps a compiler from fusing the two steps, which would round differently.
        return xp.maximum(A * _column(xp, self.spread, A), -math.inf) + _column(xp, self.center, A)

    def standardized(self, table: Array, dtype: str) -> Array:
        """`to_standard` for a row per example, as a new array of `dtype`."""
        xp = checks.namespace(table)
        result = xp.empty(table.shape, dtype=getattr(xp, dtype), device=table.device)
        rows = table.shape[0]
        step = max(1, ELEMENTS_PER_PIECE // table.shape[1]) if xp is np else rows
        with np.errstate(over="ignore"):  # what overflows is infinite, and the checks name it
            for start in range(0, rows, step):
                piece = slice(start, min(start + step, rows))
                result[piece, :] = xp.astype(self.to_standard(xp, table[piece, :].T).T, result.dtype, copy=False)
        return result

    def of_outputs(self, outputs: int) -> "Units":
        """The units of outputs that estimate these columns, perhaps several times over. A scale is not shifted."""
        if self.estimates == ("location",) and outputs == self.center.shape[1]:
            return self
        times = outputs // (self.center.shape[1] * len(self.estimates))
        centers = [self.center if kind == "location" else np.zeros_like(self.center) for kind in self.estimates]
        return Units(np.hstack([np.tile(row, times) for row in centers]), np.tile(self.spread, times * len(centers)))

    def _promoted(self, xp: Namespace, X: Array) -> Array:
        is_single = X.dtype == xp.float32 and self.center.dtype == np.float32
        return X if is_single else xp.astype(X, xp.float64, copy=False)


def _column(xp: Namespace, row: np.ndarray, like: Array) -> Array:
    return xp.asarray(row.T, dtype=like.dtype, device=like.device)


@dataclass(frozen=True)
class Scaling:
    """The units of a network's inputs and targets. None leaves them as they are. A scaling never changes."""

    inputs: Units | None = None
    targets: Units | None = None

    def to_network(self, xp: Namespace, X: Array, dtype: str) -> Array:
        """A user's inputs as the first layer takes them."""
        return xp.astype(X if self.inputs is None else self.inputs.to_standard(xp, X), getattr(xp, dtype), copy=False)

    def from_network(self, xp: Namespace, A: Array) -> Array:
        """The last layer's outputs in the user's units."""
        return A if self.targets is None else self.targets.of_outputs(A.shape[0]).from_standard(xp, A)

    def standardized_inputs(self, name: str, X: Any, backend: Backend, dtype: str, width: int) -> Array:
        """What `checks.inputs` gives, in the network's units."""
        if self.inputs is None:
            return checks.inputs(name, X, backend, dtype, width)
        return self.inputs.standardized(exact_inputs(name, X, backend, width), dtype)

    def check_device(self, backend: Backend) -> None:
        """Refuse to compute in the user's units on a device whose float32 would round the signal away."""
        if not backend.has_float64 and (blur := self.blur_in_float32()):
            raise ValueError(
                f"{blur}, but the device {backend.device} has no float64. "
                "Subtract that offset from the data, or use another device."
            )

    def blur_in_float32(self) -> str | None:
        """A sentence about a column whose signal float32 would round away, if there is one."""
        for side, units in vars(self).items():
            if units is None or units.center.dtype == np.float32:
                continue
            is_blurred = np.abs(units.center) * np.finfo(np.float32).eps > COARSEST_STEP * units.spread
            if is_blurred.any():
                column = int(np.argmax(is_blurred))
                return (
                    f"Column {column} of the {side} varies by {units.spread[0, column]:.3g} around "
                    f"{units.center[0, column]:.9g}, which takes float64"
                )
        return None

    def restore(self, A: Array) -> Array:
        """`from_network` for a row per example."""
        return A if self.targets is None else self.from_network(checks.namespace(A), A.T).T

    def restore_targets(self, y: np.ndarray) -> np.ndarray:
        """Standardized targets in the user's units. A zero is exact again, as metrics test for it and for the sign."""
        if self.targets is None:
            return y
        zero = self.targets.standardized(np.zeros_like(self.targets.center), y.dtype.name)
        return np.where(y == zero, 0, self.targets.from_standard(np, y.T).T)

    def arrays(self) -> dict[str, np.ndarray]:
        """What a file stores: "inputs.center", "inputs.spread", and the same for "targets"."""
        sides = {side: units for side, units in vars(self).items() if units is not None}
        return {f"{side}.{row}": getattr(units, row) for side, units in sides.items() for row in ("center", "spread")}


def exact_inputs(name: str, X: Any, backend: Backend, width: int) -> Array:
    """Examples as a dense matrix of float32 or float64 that has lost no digit."""
    X = checks.sparse_or_real(name, X, backend)
    if checks.is_sparse(X):
        raise TypeError(f"{name} is sparse, which standardized inputs cannot be. Pass it as a dense array.")
    xp = checks.namespace(X)
    is_exact = X.dtype in (xp.float32, xp.bool, xp.int8, xp.uint8, xp.int16, xp.uint16)
    return checks.inputs(name, X, backend, "float32" if is_exact else "float64", width)
