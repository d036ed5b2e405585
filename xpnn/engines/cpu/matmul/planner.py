"""Chooses the tiles and blocks of a matrix product, and estimates what skipping zeros would save."""

import math
from typing import NamedTuple

from xpnn.engines.cpu.codegen.ir import Module
from xpnn.engines.cpu.codegen.types import BITS, Type
from xpnn.engines.cpu.matmul import packing, skipping, tiles
from xpnn.engines.cpu.matmul.blocks import TURNED_COLUMNS, Blocking
from xpnn.engines.variables import ALIGNMENT, aligned, leading_dimension

BLOCK_BYTES = 256 << 10  # half of a small second-level cache
LONGEST_SUM = 1024  # a longer one is done in stretches, so that a block still holds a panel
MOST_BLOCK_ROWS = 512
RESULT_BYTES = 16 << 10  # a block of the result stays in the first-level cache
# Packing pays if the operand is too large for a cache, and is used for enough columns: (bytes, columns) for each level.
PACKED_FROM = ((32 << 10, 128), (BLOCK_BYTES, 32))
# A large operand that is not packed is best read as it lies: a few columns at a time, each from top to bottom.
STREAMS = 16
STREAMED_FROM_ROWS = 64
MOST_STREAMED_ROWS = 2048
PREFETCHED_FROM_TERMS = 128

# Where zeros are skipped, the sums of so many bytes of rows and so many columns wait in the second-level cache.
SWEPT_BYTES, SWEPT_COLUMNS = 256, 1024
FAR_BYTES = 1 << 20  # a right operand of this size is prefetched
TALLEST_SWEEP = 14  # vectors: with the factor, that fills the registers

# Rough cycles, measured on a Zen 2.
DENSE_CYCLES = 0.54  # for a vector's multiply-add
# Skipping is bound by loads, and a dense product by multiply-adds. A Zen 2 has two of each in a cycle, but large Arm
# cores have three loads for four multiply-adds. This factor follows from that, and not from a timing.
DENSE_CYCLES_ON_ARM = DENSE_CYCLES * 3 / 4
COPYING_CYCLES, TURNING_CYCLES = 1.5, 3  # for a vector
SWEEP_CYCLES = 30  # for a column of a sweep, beside those of its terms
START_CYCLES = 300
# Code that skips is written only if it would take this share of the time, where this share is not zero.
WORTHWHILE, HOPED_DENSITY = 0.85, 1 / 3


class Factor(NamedTuple):
    """An operand as a product sees it: a line of terms for each row of the result, or for each column."""

    term_stride: int
    line_stride: int
    terms_run_down: bool
    """Whether the lines are the operand's columns, and not its rows."""
    most_lines: int
    usual_lines: int
    """Those that one worker is likely to have."""
    is_divided: bool
    """Whether workers may each have some of them."""
    is_users: bool
    """Whether it may be read from the user's array, and not from a copy in the cache."""


class Sizes(NamedTuple):
    """Of a block."""

    rows: int
    terms: int
    columns: int
    group: int
    """So many columns meet all of the left operand before the next begin."""


class Method(NamedTuple):
    """One way to do a product. For each term it takes about `cycles` + `cycles_if_dense` × the share of nonzeros."""

    blocking: Blocking
    scratch_elements: int
    cycles: float
    cycles_if_dense: float = 0.0


def _even_part(total: int, most: int, unit: int) -> int:
    """The size of the fewest equal parts of at most `most`, in whole units."""
    units = math.ceil(total / unit)
    return math.ceil(units / math.ceil(units / max(1, most // unit))) * unit


def _term_cycles(height: int) -> float:
    """What a term of a sweep takes. A low tile waits for its last multiply-add, and a tall one for its loads."""
    return 5 if height <= 8 else 7.5


class Planner:
    """Plans products whose sums have up to `terms` terms."""

    def __init__(self, module: Module, vector: Type, terms: int, terms_per_step: int) -> None:
        self.module, self.vector, self.terms, self.terms_per_step = module, vector, terms, terms_per_step
        self.itemsize = BITS[vector.dtype] // 8

    def dense(self, left: Factor, right: Factor) -> Method:
        """Multiply every term."""
        rows, columns, per_step = left.most_lines, right.most_lines, self.terms_per_step
        is_far = right.is_users or right.term_stride * self.terms * self.itemsize > BLOCK_BYTES
        prefetches = is_far and self.terms >= PREFETCHED_FROM_TERMS and columns > 1
        tiling = tiles.choose_tiling(self.module.target, self.vector, rows, columns, per_step, prefetches)
        left_bytes = rows * self.terms * self.itemsize
        packing_pays = any(left_bytes > size and columns >= uses for size, uses in PACKED_FROM)
        is_packed = left.terms_run_down or per_step > 1 or packing_pays
        is_streamed = not is_packed and left_bytes > BLOCK_BYTES and rows > STREAMED_FROM_ROWS

        terms = _even_part(self.terms, STREAMS if is_streamed else LONGEST_SUM * per_step, ALIGNMENT // self.itemsize)
        fitting_rows = BLOCK_BYTES // (terms // per_step * self.itemsize)
        most_rows = min(MOST_STREAMED_ROWS if is_streamed else MOST_BLOCK_ROWS, fitting_rows)
        rows, widest = _even_part(rows, most_rows, tiling.panel_rows), tiling.widths[-1]
        block = Sizes(rows, terms, widest * max(1, RESULT_BYTES // (rows * widest * self.itemsize)), group=columns)
        multiply = self.module.routine(tiles.multiply_block, tiling)
        return Method(*self._blocking(left, right, tiling, block, is_packed, multiply), self._dense_cycles(left, right))

    def _dense_cycles(self, left: Factor, right: Factor) -> float:
        cycles = DENSE_CYCLES_ON_ARM if self.module.target.is_arm else DENSE_CYCLES
        return cycles * math.ceil(left.usual_lines / self.vector.lanes) * right.usual_lines

    def can_skip(self, left: Factor, right: Factor) -> bool:
        """Whether skipping would give the bits of `dense`. The estimates hold only for fused multiply-adds."""
        tiling = tiles.choose_tiling(self.module.target, self.vector, left.most_lines, right.most_lines, 1)
        is_plain = self.terms_per_step == 1 and tiling.chains == 1 and self.terms > self.vector.lanes
        return is_plain and self.module.target.has_fma

    def skipping(self, left: Factor, right: Factor, *, is_turned: bool = False) -> Method | None:
        """Skip the zeros of the right operand. None if that would gain little even where most are zero."""
        terms, columns = skipping.sweep_terms(self.module.target), right.usual_lines
        tiling, most_rows, is_packed = self._sweeping(left, right)
        vectors = math.ceil(left.usual_lines / self.vector.lanes)
        panels, group = math.ceil(vectors / tiling.height), _even_part(columns, SWEPT_COLUMNS, 16)
        sweeps = math.ceil(self.terms / terms)
        copied = columns / self.vector.lanes + is_packed * vectors * math.ceil(columns / group)  # marking and packing
        once = START_CYCLES + columns * (panels * sweeps * SWEEP_CYCLES + is_turned * vectors * TURNING_CYCLES)
        cycles = COPYING_CYCLES * copied + once / self.terms
        cycles_if_dense = panels * columns * _term_cycles(tiling.height)
        dense_cycles = self._dense_cycles(right, left) if is_turned else self._dense_cycles(left, right)
        if self.module.target.tuning.skips_zeros:
            cycles = cycles_if_dense = 0  # so that it is always taken for the quickest
        if cycles + cycles_if_dense * HOPED_DENSITY > WORTHWHILE * dense_cycles:
            return None

        block = Sizes(_even_part(left.usual_lines, most_rows, tiling.panel_rows), terms, group, group)
        blocking, masks = self._blocking(
            left, right, tiling, block, is_packed, self.module.routine(skipping.sweep, tiling)
        )
        mark = self.module.routine(skipping.mark_down if right.terms_run_down else skipping.mark_across, self.vector)
        turned = masks + aligned(8 * group * sweeps) // self.itemsize
        stride = leading_dimension(group, self.itemsize) if is_turned else 0
        blocking = blocking._replace(mark=mark, masks=masks, turned=turned, turned_stride=stride)
        return Method(blocking, turned + stride * TURNED_COLUMNS, cycles, cycles_if_dense)

    def _sweeping(self, left: Factor, right: Factor) -> tuple[tiles.Tiling, int, bool]:
        """The tiles of a product that skips, the most rows in its blocks, and whether those are packed."""
        if right.most_lines == 1 and not left.terms_run_down:  # it reads each element of the left once, where it lies
            tiling = tiles.choose_tiling(self.module.target, self.vector, left.most_lines, 1, 1)
            return tiling, MOST_STREAMED_ROWS, False
        vectors = math.ceil(left.usual_lines / self.vector.lanes)
        height = min(range(1, TALLEST_SWEEP + 1), key=lambda height: math.ceil(vectors / height) * _term_cycles(height))
        is_far = right.terms_run_down and right.usual_lines * self.terms * self.itemsize > FAR_BYTES
        is_one_panel = not left.terms_run_down and not left.is_divided and height == vectors
        tiling = tiles.Tiling(self.vector, height, widths=(1,), tail=0, terms_per_step=1, prefetches=is_far)
        return tiling, SWEPT_BYTES // self.itemsize, not is_one_panel

    def _blocking(
        self, left: Factor, right: Factor, tiling: tiles.Tiling, block: Sizes, is_packed: bool, multiply: str
    ) -> tuple[Blocking, int]:
        """The blocking for such blocks, and the scratch elements that it takes."""
        pack: str | int = 0
        panel_stride, a_stride, products = tiling.panel_rows, left.term_stride, 0
        if is_packed:
            routine = packing.pack_transposed if left.terms_run_down else packing.pack
            pack = self.module.routine(routine, self.vector, self.terms_per_step)
            # One more cache line keeps the panels from competing for the same sets.
            panel_stride = tiling.panel_rows * block.terms // self.terms_per_step + ALIGNMENT // self.itemsize
            a_stride, products = tiling.panel_rows, block.rows // tiling.panel_rows * panel_stride
        c_stride, in_stretches = leading_dimension(block.rows, self.itemsize), block.terms < self.terms
        blocking = Blocking(
            left_term_stride=left.term_stride, left_row_stride=left.line_stride, b_stride=right.term_stride,
            block_rows=block.rows, block_terms=block.terms, block_columns=block.columns, group_columns=block.group,
            multiply=multiply, pack=pack, panel_rows=tiling.panel_rows, panel_stride=panel_stride, a_stride=a_stride,
            products=products, c_stride=c_stride, waiting_stride=c_stride * in_stretches,
        )  # fmt: skip
        return blocking, products + c_stride * (block.group + tiles.WIDEST_TILE if in_stretches else block.columns)
