"""exp, log and their relatives as inline vector code, within a few ulps. LLVM's own make a call for each lane."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xpnn.engines.cpu.codegen.ir import Variable
from xpnn.engines.cpu.codegen.values import Value


class Format(NamedTuple):
    """A floating-point format, and how many terms of each series reach its precision."""

    integer: str
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    sine_terms: int
    ln2: tuple[float, float]
    """Constants come in parts. All but the last are so short that their product with a whole number is exact."""
    half_pi: tuple[float, ...]


FORMATS = {
    "float32": Format(
        "int32", 23, 127, 7, 4, 5, (0.693359375, -2.1219444005469057e-4),
        (1.5703125, 4.837512969970703e-4, 7.549533620476723e-8, 2.5633440682570896e-12),
    ),
    "float64": Format(
        "int64", 52, 1023, 13, 10, 9, (0.6931471803691238, 1.9082149292705877e-10),
        (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21),
    ),
}  # fmt: skip
LARGEST_REDUCED_ANGLE = 4096.0  # beyond it the parts of π/2 do not suffice, and the C library takes over


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """c₀ + c₁ x + c₂ x² + ..., by Estrin's scheme. In Horner's, each step would wait for the last."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _reduce(x: Value, parts: Sequence[float], offset: int = 0) -> tuple[Value, Value]:
    """An integer that ends in the bits of n + offset, and r, where x = n c + r, c = Σ parts and |r| ≤ c / 2."""
    form = FORMATS[x.type.dtype]
    # Adding a number this large pushes the fraction out, and leaves n in the lowest bits.
    shifter = x.like(1.5 * 2.0**form.fraction_bits + offset)
    shifted = x * (1 / sum(parts)) + shifter
    whole = shifted - shifter
    for part in parts:
        x = x - whole * part
    return shifted.bits_as(x.type.of(form.integer)), x


def _power_of_two(exponent: Value, like: Value) -> Value:
    """From an integer that ends in the bits of the exponent, with its bias."""
    return (exponent << FORMATS[like.type.dtype].fraction_bits).bits_as(like.type)


def _exp_parts(x: Value, offset: int) -> tuple[Value, Value]:
    """The n and p of eˣ = 2ⁿ (1 + p), with n as `_reduce` gives it."""
    form = FORMATS[x.type.dtype]
    n, r = _reduce(x, form.ln2, offset)
    return n, r + r * r * _polynomial(r, [1 / math.factorial(k) for k in range(2, form.exp_terms + 1)])


def _short_of_overflow(x: Value, lowest: float) -> Value:
    return x.at_least(lowest).at_most((FORMATS[x.type.dtype].bias + 1.25) * math.log(2))


def exp(x: Value) -> Value:
    form = FORMATS[x.type.dtype]
    n, p = _exp_parts(_short_of_overflow(x, -(form.bias + form.fraction_bits + 2) * math.log(2)), 2 * form.bias)
    half = n >> 1  # 2ⁿ itself may be out of range where the result is not
    scale = _power_of_two(half, x)
    return (p * scale + scale) * _power_of_two(n - half, x)


def expm1(x: Value) -> Value:
    n, p = _exp_parts(_short_of_overflow(x, -50.0), FORMATS[x.type.dtype].bias - 1)
    half_scale = _power_of_two(n, x)
    return half_scale.equals(0.5).select(p, (p * half_scale + (half_scale - 0.5)) * 2.0).apply("copysign", x)


def tanh(x: Value) -> Value:
    """(e²ˣ − 1) / (e²ˣ + 1), which from 20 on rounds to 1."""
    size = x.apply("fabs").at_most(20.0)
    n, p = _exp_parts(size + size, FORMATS[x.type.dtype].bias)
    scale = _power_of_two(n, x)
    return ((p * scale + (scale - 1.0)) / (p * scale + (scale + 1.0))).apply("copysign", x)


def log(x: Value) -> Value:
    """With x = 2ⁿ (1 + f) and s = f / (2 + f), log x = n log 2 + 2 (s + s³/3 + s⁵/5 + ...)."""
    form = FORMATS[x.type.dtype]
    integers = x.type.of(form.integer)
    bits = x.bits_as(integers)
    n = (bits - x.like(math.sqrt(0.5)).bits_as(integers)) >> form.fraction_bits
    f = (bits - (n << form.fraction_bits)).bits_as(x.type) - 1.0
    s = f / (f + 2.0)
    tail = s * s * _polynomial(s * s, [2 / (2 * k + 3) for k in range(form.log_terms)])
    whole = n.cast("int32").cast(x.type.dtype)
    result = whole * form.ln2[0] + (whole * form.ln2[1] + (f - s * (f - tail)))
    special = x.equals(0.0).select(x.like(-math.inf), (x < 0.0).select(math.nan, x))
    return _is_ordinary(x).select(result, special)


def log1p(x: Value) -> Value:
    rounded = x + 1.0
    lost = (x - (rounded - 1.0)) / rounded
    return (log(rounded) + _is_ordinary(rounded).select(lost, 0.0)).apply("copysign", x)


def _is_ordinary(x: Value) -> Value:
    return (x > 0.0) & (x < math.inf)


def _sine(x: Value, quarter_turns: int, name: str) -> Value:
    """sin(x + quarter_turns · π/2)."""
    form = FORMATS[x.type.dtype]
    n, r = _reduce(x, form.half_pi, quarter_turns)
    square = r * r
    series = [[(-1) ** k / math.factorial(2 * k + odd) for k in range(1, form.sine_terms + 1)] for odd in (0, 1)]
    cosine = square * _polynomial(square, series[0]) + 1.0
    sine = r * square * _polynomial(square, series[1]) + r
    size = (n & 1).equals(0).select(sine, cosine)
    result = Variable((n & 2).equals(0).select(size, -size))
    is_large = x.apply("fabs") > LARGEST_REDUCED_ANGLE
    with x.code.when(is_large.any()):
        result.value = is_large.select(x.apply(name), result.value)
    return result.value


def sin(x: Value) -> Value:
    return x.equals(0.0).select(x, _sine(x, 0, "sin"))  # the series would lose the sign of −0


def cos(x: Value) -> Value:
    return _sine(x, 1, "cos")
