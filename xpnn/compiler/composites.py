"""Functions of the standard that are written in terms of others, so that no engine has to know them."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from xpnn.backend import Array, Namespace
from xpnn.compiler.builder import refuse
from xpnn.compiler.error_function import erf

# Up to this size a whole exponent is done by multiplying, which is exact for a negative base too.
LARGEST_UNROLLED_POWER = 16
SQUARE_SWALLOWS_ONE = 1e8  # from here on 1 + x² rounds to x² in float64, and x² has yet to overflow in float32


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
        return xp._marked("sign", xp.where(x > 0, 1, x if x.dtype.kind == "u" else xp.where(x < 0, -1, x)), x)

    def ceil(xp: Namespace, x: Array) -> Array:
        return -xp.floor(-x)

    def trunc(xp: Namespace, x: Array) -> Array:
        return xp.where(x < 0, xp.ceil(x), xp.floor(x))

    def round(xp: Namespace, x: Array) -> Array:
        below = xp.floor(x)
        goes_up = (x - below > 0.5) | ((x - below == 0.5) & _is_odd(xp, below))  # a half goes to the even side
        return xp.where(goes_up, below + 1, below)

    def clip(xp: Namespace, x: Array, min: Array = None, max: Array = None) -> Array:
        x = x if min is None else xp.maximum(x, min)
        return xp.positive(x) if max is None else xp.minimum(x, max)

    def floor_divide(xp: Namespace, a: Array, b: Array) -> Array:
        remainder = xp.remainder(a, b)
        if remainder.dtype.kind == "f":
            return xp.floor((a - remainder) / b + 0.5)
        # Integers can be longer than a float's fraction, so a second division makes up what the first falls short by.
        most = xp.astype(a / b * (1 - 2.0**-48), remainder.dtype, weak=remainder.weak)
        rest = xp.astype(xp.floor((a - remainder - most * b) / b + 0.5), remainder.dtype, weak=remainder.weak)
        return xp.where(b == 0, 0, most + rest)

    def pow(xp: Namespace, base: Array, exponent: Array) -> Array:
        like = xp.multiply(base, exponent)
        is_integer = like.dtype.kind != "f"
        if isinstance(exponent, int | float | np.integer | np.floating):
            base = xp.astype(base, like.dtype, weak=like.weak)
            if exponent == 0.5:
                return xp.sqrt(base)
            if is_integer and exponent < 0 and not like.weak:
                raise ValueError("Integers have no negative powers. Cast them to a float dtype.")
            if is_integer or (abs(float(exponent)) <= LARGEST_UNROLLED_POWER and exponent == int(exponent)):
                product = _whole_power(base, abs(int(exponent))) if exponent else xp.ones_like(base)
                return product if exponent >= 0 else 1 / product
        if is_integer:
            raise refuse("it raises integers to a power that varies. Cast them to a float dtype")
        # The logarithm magnifies rounding, so it is taken in float64.
        x, y = xp.astype(base, xp.float64), xp.astype(exponent, xp.float64)
        size = xp.where((y == 0) | (xp.abs(x) == 1), 1, xp.exp(y * xp.log(xp.abs(x))))
        is_real = (x >= 0) | (x == -math.inf) | (y == xp.floor(y))
        power = xp.where((x < 0) & _is_odd(xp, y), -size, xp.where(is_real, size, math.nan))
        return xp._marked("pow", xp.astype(power, like.dtype, weak=like.weak), base, exponent)

    def log2(xp: Namespace, x: Array) -> Array:
        return xp.log(x) / math.log(2)

    def log10(xp: Namespace, x: Array) -> Array:
        return xp.log(x) / math.log(10)

    def logaddexp(xp: Namespace, a: Array, b: Array) -> Array:
        gap = xp.where(xp.equal(a, b), 0, xp.abs(a - b))  # two equal infinities are no distance apart
        return xp._marked("logaddexp", xp.maximum(a, b) + xp.log1p(xp.exp(-gap)), a, b)

    def tan(xp: Namespace, x: Array) -> Array:
        return xp.sin(x) / xp.cos(x)

    def sinh(xp: Namespace, x: Array) -> Array:
        return 0.5 * (xp.expm1(x) - xp.expm1(-x))

    def cosh(xp: Namespace, x: Array) -> Array:
        return 0.5 * (xp.exp(x) + xp.exp(-x))

    def asinh(xp: Namespace, x: Array) -> Array:
        x = _floats(xp, x)
        size = xp.abs(x)
        moderate = xp.log1p(size + size * size / (1 + xp.sqrt(1 + size * size)))  # log(x + √(1 + x²)), exact near 0
        value = xp.where(size < SQUARE_SWALLOWS_ONE, moderate, xp.log(size) + math.log(2))
        return xp._marked("asinh", xp.where(x > 0, value, xp.where(x < 0, -value, x)), x)

    def erf(xp: Namespace, x: Array) -> Array:
        return erf(xp, x)

    def asin(xp: Namespace, x: Array) -> Array:
        x = _floats(xp, x)
        return xp._marked("asin", xp.atan2(x, other_leg(xp, x)), x)

    def acos(xp: Namespace, x: Array) -> Array:
        x = _floats(xp, x)
        return xp._marked("acos", xp.atan2(other_leg(xp, x), x), x)

    def atan(xp: Namespace, x: Array) -> Array:
        return xp.atan2(x, 1)

    def atan2(xp: Namespace, y: Array, x: Array) -> Array:
        dtype = _floats(xp, xp.multiply(y, x)).dtype
        y, x = xp.astype(y, dtype), xp.astype(x, dtype)
        rise, run = xp.abs(y), xp.abs(x)
        is_steep = rise > run
        slope = xp.where(is_steep, run, rise) / xp.where(is_steep, rise, run)
        angle = _small_atan(xp, xp.where(rise == run, xp.astype(rise > 0, dtype), slope))  # also for 0 / 0 and ∞ / ∞
        angle = xp.where(is_steep, math.pi / 2 - angle, angle)
        angle = xp.where(_has_minus(x), math.pi - angle, angle)
        return xp._marked("atan2", xp.where(_has_minus(y), -angle, angle), y, x)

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

    def argmax(xp: Namespace, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        return _position_of(xp, xp.max, x, axis, keepdims)

    def argmin(xp: Namespace, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        return _position_of(xp, xp.min, x, axis, keepdims)

    def matrix_transpose(xp: Namespace, x: Array) -> Array:
        return x.mT

    def permute_dims(xp: Namespace, x: Array, axes: tuple[int, ...]) -> Array:
        return x.mT if normalize_axis_tuple(axes, x.ndim) == (1, 0) else x[...]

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


def other_leg(xp: Namespace, x: Array) -> Array:
    """√(1 − x²). The product keeps its digits near ±1, and the difference keeps those of its derivatives near 0."""
    return xp.sqrt(xp.where(x * x < 0.5, 1 - x * x, (1 - x) * (1 + x)))


def _terms(x: Array, axis: Any) -> Any:
    """How many elements go into each result of a reduction."""
    if axis is None:
        return x.size
    return math.prod(x.shape[each] for each in axis) if isinstance(axis, tuple) else x.shape[axis]


def _whole_power(x: Array, n: int) -> Array:
    """xⁿ by squaring, for n ≥ 1."""
    if n == 1:
        return x
    root = _whole_power(x, n // 2)
    return root * root * x if n % 2 else root * root


def _floats(xp: Namespace, x: Array) -> Array:
    x = xp.asarray(x)
    return x if x.dtype.kind == "f" else xp.astype(x, xp.float64)


def _has_minus(x: Array) -> Array:
    """Whether x is negative, or −0."""
    return x + 1 / x < 0


def _small_atan(xp: Namespace, x: Array) -> Array:
    """For x in [0, 1], by Taylor's series around 0 or 1, whichever is the smaller angle away."""
    limit = math.tan(math.pi / 8)
    t = xp.where(x > limit, (x - 1) / (x + 1), x)
    terms = math.ceil(math.log(8 * xp.finfo(x.dtype).eps, limit**2))  # the next is below eps, after its divisor
    series: Any = 0
    for k in reversed(range(1, terms)):
        series = t * t * ((-1) ** k / (2 * k + 1) + series)
    return xp.where(x > limit, math.pi / 4 + (t + t * series), t + t * series)


def _is_odd(xp: Namespace, x: Array) -> Array:
    return x - 2 * xp.floor(x / 2) == 1


def _position_of(xp: Namespace, extreme: Any, x: Array, axis: int | None, keepdims: bool) -> Array:
    """Where the first extreme value lies. A NaN counts as one, as in NumPy."""
    if axis is None:
        position = _position_of(xp, extreme, xp.reshape(x, -1), 0, keepdims=False)
        return xp.reshape(position, (1,) * x.ndim) if keepdims else position
    positions = xp.arange(x.shape[axis])
    positions = positions[:, None] if x.ndim == 2 and axis % 2 == 0 else positions
    is_extreme = (x == extreme(x, axis=axis, keepdims=True)) | xp.isnan(x)
    return xp.min(xp.where(is_extreme, positions, x.shape[axis]), axis=axis, keepdims=keepdims)
