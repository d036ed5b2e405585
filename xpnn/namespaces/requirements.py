"""What the built-in math needs of a namespace. It is tried out, since many have the standard's names and no more."""

from collections.abc import Callable
from typing import Any

import numpy as np

FUNCTIONS = (
    *("arange", "asarray", "astype", "empty", "full", "ones_like", "zeros", "zeros_like", "isdtype"),
    *("broadcast_to", "concat", "reshape", "take", "take_along_axis", "searchsorted", "unique_values"),
    *("all", "any", "argmax", "max", "mean", "min", "sum", "clip", "maximum", "minimum", "where", "isfinite"),
    *("abs", "cos", "exp", "expm1", "floor", "log", "log1p", "sign", "sin", "sqrt", "square", "tanh"),
    *("add", "subtract", "multiply", "divide", "negative", "remainder", "equal", "not_equal", "less", "less_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert", "bitwise_left_shift", "bitwise_right_shift"),
)
DTYPES = ("bool", "int32", "uint32", "int64", "float32")


def is_single_precision(xp: Any, device: Any) -> bool:
    """Whether float32 is the finest that the device has."""
    return _has_dtype(xp, device, "float32") and not _has_dtype(xp, device, "float64")


def _has_dtype(xp: Any, device: Any, name: str) -> bool:
    """Whether the device holds arrays of this dtype. A library may refuse one, or quietly make it another."""
    return _works(lambda: xp.asarray(np.zeros(1, name), device=device).dtype == getattr(xp, name))


def lacks(xp: Any, device: Any, to_numpy: Callable[[Any], np.ndarray]) -> list[str]:
    """What keeps a network from running on this namespace and device."""
    if missing := [name for name in FUNCTIONS if not hasattr(xp, name)]:
        return [f"the functions {', '.join(missing)}"]

    def one() -> Any:
        return xp.asarray(np.ones((1, 1), np.float32), device=device)

    def is_writable() -> bool:
        array = one()
        array[...] = array + array
        return bool(array[0, 0] == 2)

    def takes_numbers() -> bool:
        return bool(xp.where(one() > 0.0, xp.maximum(one(), 2.0), 0.0)[0, 0] == 2)

    def wraps_around() -> bool:
        largest = xp.asarray(np.full(1, 2**32 - 1, np.uint32), device=device)
        return bool((largest * 0x80000001 + largest)[0] >> 1 == 0x3FFFFFFF)

    if not _works(lambda: one().shape):
        return [f"float32 arrays on the device {device!r}"]
    abilities = {
        "arrays that can be written to": is_writable,
        "the attributes mT and device of an array": lambda: (one().mT, one().device),
        "uint32 arithmetic that wraps around": wraps_around,
        "Python's numbers as arguments of maximum and where": takes_numbers,
        "a conversion to NumPy": lambda: to_numpy(one()).tolist() == [[1.0]],
    }
    dtypes = [f"the dtype {name}" for name in DTYPES if not _has_dtype(xp, device, name)]
    return dtypes + [ability for ability, trial in abilities.items() if not _works(trial)]


def _works(trial: Callable[[], Any]) -> bool:
    try:
        return bool(trial())
    except Exception:  # each library has its own way to refuse
        return False
