"""The routines of a product that skips the zeros of its right operand, such as half of a ReLU's outputs and gradients.

The other terms are added in the same order as ever, so finite sums are the same to the bit. A tile is one column wide,
since each column has its own zeros. It loads a vector for every multiply-add, so its panel must be in the first-level
cache: it sweeps over many columns with a few dozen terms at a time, and each column's mask says which of them to add.
"""

from typing import NamedTuple

from xpnn.engines.cpu.codegen.ir import Function, Variable
from xpnn.engines.cpu.codegen.types import BITS, INDEX, Type
from xpnn.engines.cpu.codegen.values import Pointer, Value
from xpnn.engines.cpu.matmul import tiles
from xpnn.engines.cpu.target import Target
from xpnn.engines.variables import ALIGNMENT

COLUMNS_AHEAD = 8
SWEPT_TERMS = 64, 32  # the bits of a mask, or half of them
PANEL_SHARE = 7 / 8  # of the first-level cache, through which the sums and the right operand pass too
SAMPLES = 16  # vectors, from which the share of zeros is guessed


class Sweep(NamedTuple):
    """The shape of a panel: so many vectors of rows, and so many terms."""

    height: int
    terms: int


def possible_sweeps(target: Target) -> list[Sweep]:
    """Those whose sums stay in registers, and whose panel stays in the first-level cache."""
    fitting = max(min(SWEPT_TERMS), PANEL_SHARE * target.l1_bytes / target.vector_bytes)
    sweeps = (Sweep(height, terms) for terms in SWEPT_TERMS for height in range(1, target.registers - 1))
    return [sweep for sweep in sweeps if sweep.height * sweep.terms <= fitting]


def sample(code: Function, vector: Type) -> None:
    """Count what is not zero in `SAMPLES` vectors, which are spread over the rows and columns of a matrix."""
    B, found = code.pointer(vector.dtype), code.pointer("int64")
    stride, rows, columns = (code.parameter() for _ in range(3))
    count = Variable(code.constant(0))
    with code.when((rows > 0) & (columns > 0)), code.loop(0, SAMPLES) as n:
        row = (rows - vector.lanes).at_least(0) * (n * 7 % SAMPLES) // SAMPLES
        count.value += (B + (columns * n // SAMPLES * stride + row)).load(vector.lanes).differs(0).bits().apply("ctpop")
    found.store(count.value)


def _mark_parameters(code: Function, vector: Type) -> tuple[Pointer, Value, Value, Value, Pointer, Value]:
    B, stride, terms, columns = code.pointer(vector.dtype), code.parameter(), code.parameter(), code.parameter()
    return B, stride, terms, columns, code.pointer("int64"), code.parameter()


def mark_down(code: Function, vector: Type, length: int) -> None:
    """Write a row of masks for each `length` terms, with a bit set for each that is not zero. A sum fills a vector."""
    B, stride, terms, columns, masks, mask_stride = _mark_parameters(code, vector)
    lanes = vector.lanes
    with code.loop(0, columns) as j, code.loop(0, terms.at_least(1), length) as k:
        mask, count, column = Variable(code.constant(0)), (terms - k).at_most(length), B + (j * stride + k)
        unrolled, whole = count // 32 * 32, count // lanes * lanes
        with code.loop(0, unrolled, 32) as n:
            mask.value |= (column + n).load(32).differs(0).bits() << n
        with code.loop(unrolled, whole, lanes) as n:
            mask.value |= (column + n).load(lanes).differs(0).bits() << n
        with code.when(whole < count):  # the last vector overlaps, since the user's rows have no padding
            mask.value |= (column + (count - lanes)).load(lanes).differs(0).bits() >> (whole + lanes - count) << whole
        (masks + (k // length * mask_stride + j)).store(mask.value)


def mark_across(code: Function, vector: Type, length: int) -> None:
    """`mark_down` for an operand that is stored as its transpose. Each lane gathers 32 bits of a column's mask."""
    B, stride, terms, columns, masks, mask_stride = _mark_parameters(code, vector)
    lanes = vector.lanes
    with code.loop(0, terms.at_least(1), length) as k, code.loop(0, columns, lanes) as j:
        mask = Variable(code.constant(0, Type("int64", lanes)))
        with code.loop(0, length, 32) as half:
            word, bit = (Variable(code.constant(start, Type("uint32", lanes))) for start in (0, 1))
            with code.loop((k + half) * stride, (k + half + 32).at_most(terms) * stride, stride) as offset:
                word.value |= (B + j + offset).load(lanes).differs(0).select(bit.value, 0)
                bit.value += bit.value
            mask.value |= word.value.cast("int64") << half
        (masks + (k // length * mask_stride + j)).store(mask.value)


def sweep(code: Function, tiling: tiles.Tiling, terms: int, a_stride: int) -> None:
    """`multiply_block` for the terms that the masks list. To know the block's `a_stride` speeds up finding each."""
    block = tiles.Block.parameters(code, tiling.vector.dtype)
    tiles.by_panels(
        code, block, tiling, lambda part, height: _sweep_panels(code, part, tiling, Sweep(height, terms), a_stride)
    )


def _sweep_panels(code: Function, block: tiles.Block, tiling: tiles.Tiling, form: Sweep, a_stride: int) -> None:
    vector, lanes = tiling.vector, tiling.vector.lanes
    panel_rows = form.height * lanes
    with code.loop(0, block.rows, panel_rows) as top, code.loop(0, block.columns) as j:
        A, B = block.A + top // panel_rows * block.panel_stride, block.B + j * block.b_column_stride
        places = [block.C + (j * block.c_stride + top) + row for row in range(0, panel_rows, lanes)]
        for offset in range(0, form.terms * BITS[vector.dtype] // 8, ALIGNMENT) if tiling.prefetches else ():
            ((B + block.b_column_stride * COLUMNS_AHEAD).to("uint8") + offset).prefetch()
        sums = [Variable(code.constant(0, vector)) for _ in places]
        with code.when(block.accumulate.differs(0)):
            for place, total in zip(places, sums, strict=True):
                total.value = place.load(lanes)
        mask = Variable((block.masks + j).load())
        with code.loop(0, mask.value.apply("ctpop")):  # with a count, the processor learns early where the loop ends
            k = code.intrinsic("cttz.i64", INDEX, mask.value, code.constant(1, Type("bool")))
            mask.value &= mask.value - 1
            a_column, b = A + k * a_stride, (B + k * block.b_stride).load().splat(lanes)
            for i, total in enumerate(sums):
                total.value = (a_column + i * lanes).load(lanes).apply("fmuladd", b, total.value)
        for place, total in zip(places, sums, strict=True):
            place.store(total.value)
