"""bfloat16 products. Two consecutive terms of a sum share a 32-bit lane, and one instruction adds both products.

Sums and everything else stay float32. Lanes of pairs are typed as float32 too, so that tiles need not know of them.
"""

from xpnn.compiler import CompileError
from xpnn.engines.cpu.codegen.ir import Function
from xpnn.engines.cpu.codegen.types import Type
from xpnn.engines.cpu.codegen.values import Value
from xpnn.engines.cpu.target import Target


def require(target: Target) -> None:
    """Refuse a processor on which bfloat16 would only be slower."""
    if "avx512bf16" not in target.features:
        raise CompileError(
            f'precision="bf16" needs a processor with AVX-512 BF16, such as AMD\'s from Zen 4 on, but this one '
            f'({target.cpu}) lacks it. Use precision="full".'
        )


def add_products(sums: Value, a: Value, b: Value) -> Value:
    """In each lane, sum + a₀ b₀ + a₁ b₁."""
    halves = Type("bfloat16", 2 * sums.type.lanes)
    name = f"x86.avx512bf16.dpbf16ps.{32 * sums.type.lanes}"
    return sums.code.intrinsic(name, sums.type, sums, a.bits_as(halves), b.bits_as(halves))


def _rounded(x: Value) -> Value:
    """The bits of x, with the nearest bfloat16 in their upper half. A tie goes to the even one."""
    bits = x.bits_as(x.type.of("uint32"))
    return x.differs(x).select(0x7FFF0000, bits + 0x7FFF + (bits >> 16 & 1))  # rounding could carry a NaN to zero


def pair(first: Value, second: Value, has_second: Value) -> Value:
    """Two terms in one. The last of an odd number is paired with zero."""
    upper = has_second.select(_rounded(second) & 0xFFFF0000, 0)
    return (upper | _rounded(first) >> 16).bits_as(first.type)


def pair_down_columns(code: Function, vector: Type) -> None:
    """Convert a right operand whose terms run down its columns. Neighbours in memory are a pair as they lie."""
    B, pairs = code.pointer("float32"), code.pointer("float32")
    b_stride, pair_stride, terms, columns = (code.parameter() for _ in range(4))
    with code.loop(0, columns) as j, code.loop(0, terms, vector.lanes) as k:
        x = code.first_lanes(terms - k, vector.lanes).select((B + (j * b_stride + k)).load(vector.lanes), 0.0)
        ((pairs + j * pair_stride).to("uint16") + k).store((_rounded(x) >> 16).cast("uint16"))


def pair_across_columns(code: Function, vector: Type) -> None:
    """Convert a right operand that is stored as its transpose, and leave it so."""
    B, pairs = code.pointer("float32"), code.pointer("float32")
    b_stride, pair_stride, terms, columns = (code.parameter() for _ in range(4))
    with code.loop(0, terms, 2) as k, code.loop(0, columns, vector.lanes) as j:
        first, second = ((B + ((k + n).at_most(terms - 1) * b_stride + j)).load(vector.lanes) for n in (0, 1))
        (pairs + (k // 2 * pair_stride + j)).store(pair(first, second, k + 1 < terms))
