"""Functions of the standard that are written in terms of others, so that no engine has to know them."""

import math
from typing import Any

import numpy as np

from xpnn.backend import Array, Namespace

# Up to this size a whole exponent is done by multiplying, which is exact for a negative base too.
LARGEST_UNROLLED_POWER = 16


class Composites:
    """The part of the tracing namespace that needs nothing but the rest of it."""

    def greater(xp: Namespace, a: Array, b: Array) -> Array:
        return xp.less(b, a)

    def greater_equal(xp: Namespace, a: Array, b: Array) -> Array:
        return xp.less_equal(b, a)

    def logical_and(xp: Namespace, a: Array, b: Array) -> Array:
        return xp.astype(a, xp.bool) & xp.astype(b, xp.bool)

    def logical_or(xp: Namespace, a: Array, b: Array) -> Array:
        return xp.astype(a, xp.bool) | xp.astype(b, xp.bool)

    def logical_xor(xp: Namespace, a: Array, b: Array) -> Array:
        return xp.astype(a, xp.bool) ^ xp.astype(b, xp.bool)

    def logical_not(xp: Namespace, x: Array) -> Array:
        return ~xp.astype(x, xp.bool)

    def isnan(xp: Namespace, x: Array) -> Array:
        return xp.not_equal(x, x)

    def isinf(xp: Namespace, x: Array) -> Array:
        return xp.abs(x) == math.inf

    def isfinite(xp: Namespace, x: Array) -> Array:
        return xp.abs(x) < math.inf

    def positive(xp: Namespace, x: Array) -> Array:
        return x * 1

    def square(xp: Namespace, x: Array) -> Array:
        return x * x

    def reciprocal(xp: Namespace, x: Array) -> Array:
        return 1 / x

    def sign(xp: Namespace, x: Array) -> Array:
        return xp.where(x > 0, 1, xp.where(x < 0, -1, x))

    def ceil(xp: Namespace, x: Array) -> Array:
        return -xp.floor(-x)

    def trunc(xp: Namespace, x: Array) -> Array:
        return xp.where(x < 0, xp.ceil(x), xp.floor(x))

    def clip(xp: Namespace, x: Array, min: Array = None, max: Array = None) -> Array:
        x = x if min is None else xp.maximum(x, min)
        return xp.positive(x) if max is None else xp.minimum(x, max)

    def floor_divide(xp: Namespace, a: Array, b: Array) -> Array:
        remainder = xp.remainder(a, b)
        quotient = xp.floor((a - remainder) / b + 0.5)
        return xp.astype(quotient, remainder.dtype, weak=remainder.weak)

    def pow(xp: Namespace, base: Array, exponent: Array) -> Array:
        if isinstance(exponent, int | float):
            if exponent == 0.5:
                return xp.sqrt(base)
            if exponent == 0:
                return xp.ones_like(base * exponent)
            if abs(exponent) <= LARGEST_UNROLLED_POWER and exponent == int(exponent):
                base = base * 1.0 if isinstance(exponent, float) and base.dtype.kind != "f" else base
                product = math.prod([base] * (abs(int(exponent)) - 1), start=xp.positive(base))
                return product if exponent > 0 else 1 / product
        # The logarithm magnifies rounding, so it is taken in float64.
        like = base * exponent
        x, y = xp.astype(base, xp.float64), xp.astype(exponent, xp.float64)
        size = xp.where((y == 0) | (x == 1), 1, xp.exp(y * xp.log(xp.abs(x))))
        parity = y - 2 * xp.floor(y / 2)
        power = xp.where((x >= 0) | (parity == 0), size, xp.where(parity == 1, -size, math.nan))
        return xp.astype(power if like.dtype.kind == "f" else xp.floor(power + 0.5), like.dtype, weak=like.weak)

    def log2(xp: Namespace, x: Array) -> Array:
        return xp.log(x) / math.log(2)

    def log10(xp: Namespace, x: Array) -> Array:
        return xp.log(x) / math.log(10)

    def logaddexp(xp: Namespace, a: Array, b: Array) -> Array:
        gap = xp.where(xp.equal(a, b), 0, xp.abs(a - b))  # two equal infinities are no distance apart
        return xp.maximum(a, b) + xp.log1p(xp.exp(-gap))

    def tan(xp: Namespace, x: Array) -> Array:
        return xp.sin(x) / xp.cos(x)

    def sinh(xp: Namespace, x: Array) -> Array:
        return 0.5 * (xp.expm1(x) - xp.expm1(-x))

    def cosh(xp: Namespace, x: Array) -> Array:
        return 0.5 * (xp.exp(x) + xp.exp(-x))

    def mean(xp: Namespace, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        return xp.sum(x, axis=axis, keepdims=keepdims) / _terms(x, axis)

    def var(xp: Namespace, x: Array, axis: Any = None, correction: float = 0, keepdims: bool = False) -> Array:
        deviations = x - xp.mean(x, axis=axis, keepdims=True)
        return xp.sum(deviations * deviations, axis=axis, keepdims=keepdims) / (_terms(x, axis) - correction)

    def std(xp: Namespace, x: Array, axis: Any = None, correction: float = 0, keepdims: bool = False) -> Array:
        return xp.sqrt(xp.var(x, axis=axis, correction=correction, keepdims=keepdims))

    def any(xp: Namespace, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        return xp.max(xp.astype(x != 0, xp.int32), axis=axis, keepdims=keepdims) > 0

    def all(xp: Namespace, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
        return ~xp.any(x == 0, axis=axis, keepdims=keepdims)

    def argmax(xp: Namespace, x: Array, axis: int, keepdims: bool = False) -> Array:
        positions = xp.arange(x.shape[axis])
        positions = positions[:, None] if x.ndim == 2 and axis % 2 == 0 else positions
        is_largest = (x == xp.max(x, axis=axis, keepdims=True)) | xp.isnan(x)
        return xp.min(xp.where(is_largest, positions, x.shape[axis]), axis=axis, keepdims=keepdims)

    def argmin(xp: Namespace, x: Array, axis: int, keepdims: bool = False) -> Array:
        return xp.argmax(-x, axis=axis, keepdims=keepdims)

    def matrix_transpose(xp: Namespace, x: Array) -> Array:
        return x.mT

    def permute_dims(xp: Namespace, x: Array, axes: tuple[int, ...]) -> Array:
        return x.mT if tuple(axes) == (1, 0) else x[...]

    def stack(xp: Namespace, arrays: Any, axis: int = 0) -> Array:
        return xp.concat([xp.expand_dims(array, axis=axis) for array in arrays], axis=axis)

    def zeros(xp: Namespace, shape: Any, dtype: Any = None, device: Any = None) -> Array:
        return xp.full(shape, 0, dtype=dtype or xp.float64)

    def ones(xp: Namespace, shape: Any, dtype: Any = None, device: Any = None) -> Array:
        return xp.full(shape, 1, dtype=dtype or xp.float64)

    def full_like(xp: Namespace, x: Array, fill_value: Any, dtype: Any = None, device: Any = None) -> Array:
        return xp.full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype)

    def zeros_like(xp: Namespace, x: Array, dtype: Any = None, device: Any = None) -> Array:
        return xp.full_like(x, 0, dtype=dtype)

    def ones_like(xp: Namespace, x: Array, dtype: Any = None, device: Any = None) -> Array:
        return xp.full_like(x, 1, dtype=dtype)

    def eye(xp: Namespace, rows: int, columns: int | None = None, k: int = 0, dtype: Any = None, **_: Any) -> Array:
        return xp.asarray(np.eye(rows, columns, k, dtype))


def _terms(x: Array, axis: Any) -> Any:
    """How many elements go into each result of a reduction."""
    if axis is None:
        return x.size
    return math.prod(x.shape[each] for each in axis) if isinstance(axis, tuple) else x.shape[axis]
