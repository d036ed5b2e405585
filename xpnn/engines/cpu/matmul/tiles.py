"""The innermost routine of a matrix product: a tile of sums held in registers."""

import math
from collections.abc import Callable
from typing import NamedTuple

from xpnn.engines.cpu.codegen.ir import Function, Variable
from xpnn.engines.cpu.codegen.types import Type
from xpnn.engines.cpu.codegen.values import Pointer, Value
from xpnn.engines.cpu.matmul import bfloat16
from xpnn.engines.cpu.target import Target

FMA_LATENCY = 4  # cycles
SUMS_IN_FLIGHT = 2 * FMA_LATENCY  # two multiply-add units are busy only with this many
STEPS_AHEAD = 8  # a transposed right operand has a new cache line for each step, often in a new page
WIDEST_TILE = 8  # each column needs an address register


class Tiling(NamedTuple):
    """The left operand goes in panels of `height` vectors of rows, and the result in tiles of some `widths`."""

    vector: Type
    height: int
    widths: tuple[int, ...]
    tail: int
    """The vectors in the last panel, if it is not whole."""
    terms_per_step: int
    """2 where the operands are pairs of bfloat16, and else 1."""
    prefetches: bool = False
    """Whether the right operand is asked for ahead. That slows a tile whose operands are in the cache already."""

    @property
    def panel_rows(self) -> int:
        return self.height * self.vector.lanes

    @property
    def chains(self) -> int:
        """A tile with too few sums to keep the processor busy spreads its steps over several chains.

        Which tile a column falls in depends on the number of threads, so only a lone column may reorder its sums so.
        """
        return SUMS_IN_FLIGHT // self.height if self.widths == (1,) else 1


def widest_tile(target: Target, height: int) -> int:
    """The registers hold the sums, a column of the panel and one factor."""
    return min(WIDEST_TILE, (target.registers - height - 1) // height)


def choose_tiling(
    target: Target, vector: Type, rows: int, columns: int, terms_per_step: int, prefetches: bool = False
) -> Tiling:
    """The largest tile that fits in the registers, with a few narrower ones for the last columns."""
    vectors = math.ceil(rows / vector.lanes)
    tallest = SUMS_IN_FLIGHT if columns == 1 else 4 if target.registers >= 32 else 3 if vectors == 3 else 2
    height = math.ceil(vectors / math.ceil(vectors / tallest))
    widest = 1 if columns == 1 else min(columns, widest_tile(target, height))
    narrowest = math.ceil(SUMS_IN_FLIGHT / height)  # a narrower one would take as long
    widths = {min(width, widest) for width in (narrowest, max(4, narrowest), widest)}
    return Tiling(vector, height, tuple(sorted(widths)), vectors % height, terms_per_step, prefetches)


class Block(NamedTuple):
    """The arguments of `multiply_block`: C = A B, or C += A B if `accumulate` is not 0. Strides count elements."""

    A: Pointer
    B: Pointer
    C: Pointer
    masks: Pointer
    """Only a product that skips zeros reads them."""
    rows: Value
    columns: Value
    steps: Value
    panel_stride: Value
    a_stride: Value
    b_stride: Value
    b_column_stride: Value
    c_stride: Value
    accumulate: Value

    @classmethod
    def parameters(cls, code: Function, dtype: str) -> "Block":
        A, B, C = (code.pointer(dtype) for _ in range(3))
        return cls(A, B, C, code.pointer("int64"), *(code.parameter() for _ in cls._fields[4:]))


def by_panels(code: Function, block: Block, tiling: Tiling, multiply: Callable[[Block, int], None]) -> None:
    """Multiply the whole panels, and then a lower last one. Without a `tail` that is multiplied as if it were whole."""
    if not tiling.tail:
        multiply(block, tiling.height)
        return
    whole_panels = (block.rows + (tiling.vector.lanes - 1)) // tiling.panel_rows
    top = whole_panels * tiling.panel_rows
    multiply(block._replace(rows=top), tiling.height)
    with code.when(top < block.rows):
        A = block.A + whole_panels * block.panel_stride
        multiply(block._replace(A=A, C=block.C + top, rows=block.rows - top), tiling.tail)


def multiply_block(code: Function, tiling: Tiling) -> None:
    """Cover a block with tiles: the widest while they fit, and then the narrowest that covers the rest."""
    block = Block.parameters(code, tiling.vector.dtype)
    widest, routine = tiling.widths[-1], code.routine

    def cover(first: Value, columns: Value, width: int) -> None:
        part = block._replace(
            B=block.B + first * block.b_column_stride, C=block.C + first * block.c_stride, columns=columns
        )
        by_panels(
            code,
            part,
            tiling,
            lambda panels, height: code.call(routine(_multiply_tiles, tiling, height, width), *panels),
        )

    rest = block.columns % widest
    if 4 < widest < 8:  # eight columns are better done as 4 + 4 than as 6 + 2
        rest = ((rest + widest).equals(8) & (block.columns > widest)).select(8, rest)
    first = block.columns - rest
    cover(code.constant(0), first, widest)
    for narrower, width in zip((0, *tiling.widths), tiling.widths, strict=False):
        fits = (rest > narrower) & (rest <= width)
        with code.when(fits | rest.equals(8) if width == 4 < widest < 8 else fits):
            cover(first, rest, width)


def _multiply_tiles(code: Function, tiling: Tiling, height: int, width: int) -> None:
    """`multiply_block` with tiles of one size. A tile's sums stay in registers while it goes through all steps."""
    block, vector = Block.parameters(code, tiling.vector.dtype), tiling.vector
    lanes, chains = vector.lanes, tiling.chains
    # With fewer columns than the tile has, it repeats the last.
    columns = [code.constant(j).at_most(block.columns - 1) for j in range(width)]
    b_offsets, c_offsets = ([j * stride for j in columns] for stride in (block.b_column_stride, block.c_stride))
    cells = [(i, j) for j in range(width) for i in range(height)]
    # Where B's columns lie one after the other, each step asks for its share of the next tile's.
    is_transposed = block.b_column_stride.equals(1)
    ahead = is_transposed.select(b_offsets[-1] + block.b_stride * STEPS_AHEAD, block.b_column_stride * width)
    pace = is_transposed.select(block.b_stride, width)

    with code.loop(0, block.columns, width) as column, code.loop(0, block.rows, height * lanes) as top:
        A, B = block.A + top // (height * lanes) * block.panel_stride, block.B + column * block.b_column_stride
        C = block.C + (column * block.c_stride + top)
        places = {(i, j): C + c_offsets[j] + i * lanes for i, j in cells}
        sums = [{cell: Variable(code.constant(0, vector)) for cell in cells} for _ in range(chains)]
        with code.when(block.accumulate.differs(0)):
            for cell in cells:
                sums[0][cell].value = places[cell].load(lanes)

        a_column, b_row, wanted = (Variable(start.address) for start in (A, B, B + ahead))

        def advance(cursor: Variable, stride: Value) -> Pointer:
            here = cursor.value.as_pointer(vector.dtype)
            cursor.value = (here + stride).address.opaque()
            return here

        def step(chain: int) -> None:
            """Add a column of the panel times a row of B."""
            left, right = advance(a_column, block.a_stride), advance(b_row, block.b_stride)
            a = [(left + i * lanes).load(lanes) for i in range(height)]
            if tiling.prefetches:
                advance(wanted, pace).prefetch()
            for j in range(width):
                b = (right + b_offsets[j]).load().splat(lanes)
                for i in range(height):
                    total = sums[chain][i, j]
                    if tiling.terms_per_step == 1:
                        total.value = a[i].apply("fmuladd", b, total.value)
                    else:
                        total.value = bfloat16.add_products(total.value, a[i], b)

        with code.loop(0, block.steps // chains):
            for chain in range(chains):
                step(chain)
        if chains > 1:
            with code.loop(0, block.steps % chains):
                step(0)
        for cell in cells:
            places[cell].store(sum((chain[cell].value for chain in sums[1:]), sums[0][cell].value))
