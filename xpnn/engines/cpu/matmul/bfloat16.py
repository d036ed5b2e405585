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


def rounded(first: Value, second: Value) -> Value:
    """The bits of the nearest bfloat16 for each lane of both vectors, in turn. A tie goes to the even one."""
    name = f"x86.avx512bf16.cvtne2ps2bf16.{32 * first.type.lanes}"
    return first.code.intrinsic(name, Type("uint16", 2 * first.type.lanes), second, first)


def pair(first: Value, second: Value, has_second: Value) -> Value:
    """Two terms in one. The last of an odd number is paired with zero."""
    lanes, both = first.type.lanes, rounded(first, has_second.select(second, 0.0))
    return both.shuffle([half // 2 + half % 2 * lanes for half in range(2 * lanes)]).bits_as(first.type)


def pair_down_columns(code: Function, vector: Type) -> None:
    """Convert a right operand whose terms run down its columns. Neighbours in memory are a pair as they lie."""
    B, pairs = code.pointer("float32"), code.pointer("float32")
    b_stride, pair_stride, terms, columns = (code.parameter() for _ in range(4))
    lanes = vector.lanes
    with code.loop(0, columns) as j, code.loop(0, terms, 2 * lanes) as k:
        column = B + j * b_stride
        halves = (
            code.first_lanes(terms - start, lanes).select((column + start.at_most(terms - 1)).load(lanes), 0.0)
            for start in (k, k + lanes)
        )
        (pairs + (j * pair_stride + k // 2)).store(rounded(*halves).bits_as(vector))


def pair_across_columns(code: Function, vector: Type) -> None:
    """Convert a right operand that is stored as its transpose, and leave it so."""
    B, pairs = code.pointer("float32"), code.pointer("float32")
    b_stride, pair_stride, terms, columns = (code.parameter() for _ in range(4))
    with code.loop(0, terms, 2) as k, code.loop(0, columns, vector.lanes) as j:
        first, second = ((B + ((k + n).at_most(terms - 1) * b_stride + j)).load(vector.lanes) for n in (0, 1))
        (pairs + (k // 2 * pair_stride + j)).store(pair(first, second, k + 1 < terms))
