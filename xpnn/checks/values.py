"""The values in a matrix: finite numbers, classes, probabilities and weights."""

import math
from typing import Any

import numpy as np

from xpnn.backend import Array, Backend, namespace, to_numpy
from xpnn.checks.arrays import cast, is_sparse, per_example
from xpnn.checks.errors import RowError

# Arrays are searched a piece at a time, so that a mask stays in the cache and costs no memory.
ELEMENTS_PER_SEARCH = 1 << 18
ELEMENTS_PER_GPU_SEARCH = 1 << 27


def first_where(array: Array, is_wrong: Any) -> tuple[int, int] | None:
    """The row and column of the first entry of a matrix for which `is_wrong(xp, entries)` holds."""
    xp = namespace(array)
    elements = ELEMENTS_PER_SEARCH if xp is np else ELEMENTS_PER_GPU_SEARCH
    rows, step = array.shape[0], max(1, elements // array.shape[1])
    for start in range(0, rows, step):
        wrong = is_wrong(xp, array[start : min(start + step, rows), :])
        if xp.any(wrong):
            row, column = np.argwhere(to_numpy(wrong))[0]
            return start + int(row), int(column)
    return None


def refuse_where(name: str, array: Array, is_wrong: Any, rule: str) -> None:
    """Name the first wrong entry of a matrix, its row, and the `rule` that it breaks."""
    if found := first_where(array, is_wrong):
        raise RowError(f"{name} holds {float(array[found]):g} (row {{row}}), but {rule}", found[0])


def _is_small(array: Array) -> bool:
    """Whether one call of NumPy should clear `array`. For a batch, a search costs more than the step."""
    return isinstance(array, np.ndarray) and array.size <= ELEMENTS_PER_SEARCH


def finite(name: str, array: Array) -> None:
    """Refuse a matrix that holds NaN or infinity."""
    if _is_small(array) and np.count_nonzero(np.isfinite(array)) == array.size:
        return
    if isinstance(array, np.ndarray) and math.isfinite(np.einsum("ij->", array)):  # one pass, and no mask
        return
    if is_sparse(array):
        if np.isfinite(array.data).all():
            return
        entry = int(np.argmin(np.isfinite(array.data)))
        row, column = int(np.searchsorted(array.indptr, entry, side="right")) - 1, int(array.indices[entry])
        value = float(array.data[entry])
    elif found := first_where(array, lambda xp, entries: ~xp.isfinite(entries)):
        row, column = found
        value = float(array[row, column])
    else:
        return
    if math.isnan(value):
        raise RowError(f"{name} holds NaN (row {{row}}, column {column}). Fill the gaps or drop their rows.", row)
    raise RowError(
        f"{name} holds infinity, or a value too large for {array.dtype} (row {{row}}, column {column}). "
        "Rescale that column or drop the row.",
        row,
    )


def targets(name: str, y: Array, dtype: str, columns: int) -> Array:
    """Finite targets in `dtype`, one for each output."""
    if y.shape[1] != columns:
        raise ValueError(f"{name} has {y.shape[1]} columns, but the network's outputs call for {columns}.")
    y = cast(y, dtype)
    finite(name, y)
    return y


def probabilities(name: str, y: Array) -> None:
    """Refuse targets outside [0, 1]."""
    refuse_where(name, y, lambda xp, entries: (entries < 0) | (entries > 1), "its values must lie between 0 and 1.")


def class_indices(name: str, y: Array, classes: int) -> Array:
    """A column of whole numbers from 0 to `classes` − 1, as int32."""
    if _is_small(y) and y.dtype.kind in "iu" and y.item(y.argmin()) >= 0 and y.item(y.argmax()) < classes:
        return y.astype(np.int32, order="C")  # `min` and `max` take four times as long to start
    if not namespace(y).isdtype(y.dtype, "integral"):
        y = cast(y, "float64")
        finite(name, y)
        rule = 'classes are whole numbers. For regression, use loss="squared_error".'
        refuse_where(name, y, lambda xp, entries: entries != xp.floor(entries), rule)
    if found := first_where(y, lambda xp, entries: (entries < 0) | (xp.astype(entries, xp.float64) >= classes)):
        raise RowError(
            f"{name} holds the class {int(y[found])} (row {{row}}), but the network has {classes} outputs, "
            f"so classes run from 0 to {classes - 1}.",
            found[0],
        )
    return cast(y, "int32")


def sample_weights(name: str, value: Any, backend: Backend, examples: int) -> Array:
    """A float64 column of weights that are finite and not negative."""
    weights = per_example(name, value, backend, examples)
    if weights.shape[1] != 1:
        raise ValueError(f"{name} has the shape {tuple(weights.shape)}, but it needs one weight per example.")
    weights = cast(weights, "float64")
    finite(name, weights)
    refuse_where(name, weights, lambda xp, entries: entries < 0, "no weight may be negative.")
    return weights
