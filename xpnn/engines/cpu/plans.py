"""Chooses the tiles and blocks of a matrix product, and estimates what skipping zeros would save."""

import math
from typing import NamedTuple

from xpnn.engines.cpu import packing, skipping, tiles
from xpnn.engines.cpu.blocks import TURNED_COLUMNS, Plan
from xpnn.engines.cpu.ir import Module
from xpnn.engines.cpu.values import BITS, Type
from xpnn.engines.variables import ALIGNMENT, aligned, leading_dimension

BLOCK_BYTES = 256 << 10  # half of a small second-level cache
LONGEST_SUM = 1024  # a longer one is done in stretches, so that a block still holds a panel
MOST_BLOCK_ROWS = 512
RESULT_BYTES = 8 << 10  # a block of the result stays in the first-level cache
# Packing pays if the operand is too large for the first-level cache, and is used for enough columns.
PACKED_FROM_BYTES = 32 << 10
PACKED_FROM_COLUMNS = 32
# A large operand that is not packed is best read as it lies: a few columns at a time, each from top to bottom.
STREAMS = 16
STREAMED_FROM_ROWS = 64
MOST_STREAMED_ROWS = 2048
# Where zeros are skipped, the sums wait in the second-level cache.
SWEPT_BYTES = 512
SWEPT_COLUMNS = 512


class Factor(NamedTuple):
    """An operand as a product sees it: a line of terms for each row of the result, or for each column."""

    term_stride: int
    line_stride: int
    terms_run_down: bool
    """Whether the lines are the operand's columns, and not its rows."""
    most_lines: int
    usual_lines: int
    """Those that one worker is likely to have."""


class Sizes(NamedTuple):
    """Of a block."""

    rows: int
    terms: int
    columns: int


class Way(NamedTuple):
    """One way to do a product. For each term it takes about `cycles` + `cycles_if_dense` × the share of nonzeros."""

    plan: Plan
    scratch_elements: int
    cycles: float
    cycles_if_dense: float = 0.0


def _even_part(total: int, most: int, unit: int) -> int:
    """The size of the fewest equal parts of at most `most`, in whole units."""
    units = math.ceil(total / unit)
    return math.ceil(units / math.ceil(units / max(1, most // unit))) * unit


class Planner:
    """Plans products whose sums have up to `terms` terms."""

    def __init__(self, module: Module, vector: Type, terms: int, terms_per_step: int) -> None:
        self.module, self.vector, self.terms, self.terms_per_step = module, vector, terms, terms_per_step
        self.itemsize = BITS[vector.dtype] // 8

    def dense(self, left: Factor, right: Factor) -> Way:
        """Multiply every term."""
        rows, columns, per_step = left.most_lines, right.most_lines, self.terms_per_step
        tiling = tiles.choose_tiling(self.module.target, self.vector, rows, columns, per_step)
        left_bytes = rows * self.terms * self.itemsize
        packing_pays = left_bytes > PACKED_FROM_BYTES and columns >= PACKED_FROM_COLUMNS
        is_packed = left.terms_run_down or per_step > 1 or packing_pays
        is_streamed = not is_packed and left_bytes > BLOCK_BYTES and rows > STREAMED_FROM_ROWS

        terms = _even_part(self.terms, STREAMS if is_streamed else LONGEST_SUM * per_step, ALIGNMENT // self.itemsize)
        fitting_rows = BLOCK_BYTES // (terms // per_step * self.itemsize)
        rows = _even_part(
            rows, min(MOST_STREAMED_ROWS if is_streamed else MOST_BLOCK_ROWS, fitting_rows), tiling.panel_rows
        )
        widest = tiling.widths[-1]
        block = Sizes(rows, terms, widest * max(1, RESULT_BYTES // (rows * widest * self.itemsize)))
        plan, size = self._plan(
            left, right, tiling, block, columns, is_packed, self.module.routine(tiles.multiply_block, tiling)
        )
        return Way(plan, size, self._dense_cycles(left, right))

    def _dense_cycles(self, left: Factor, right: Factor) -> float:
        return 0.54 * math.ceil(left.usual_lines / self.vector.lanes) * right.usual_lines

    def skipping(self, left: Factor, right: Factor, *, is_turned: bool = False) -> Way | None:
        """Skip the zeros of the right operand. None if that would gain little even where most are zero."""
        lanes, terms = self.vector.lanes, skipping.sweep_terms(self.module.target)
        vectors, columns = math.ceil(left.usual_lines / lanes), right.usual_lines
        height = min(range(1, skipping.TALLEST + 1), key=lambda h: math.ceil(vectors / h) * skipping.term_cycles(h))
        panels = math.ceil(vectors / height)
        sweeps = panels * columns * math.ceil(self.terms / terms) * skipping.SWEEP_CYCLES
        marking, packs = 1.5 * columns / lanes, 1.5 * vectors * math.ceil(columns / SWEPT_COLUMNS)
        cycles = marking + packs + (sweeps + 3 * vectors * columns * is_turned) / self.terms
        cycles_if_dense = panels * columns * skipping.term_cycles(height)
        if cycles + cycles_if_dense / 3 > 0.85 * self._dense_cycles(*((right, left) if is_turned else (left, right))):
            return None

        tiling = tiles.Tiling(self.vector, height, widths=(1,), tail=0, terms_per_step=1)
        group = _even_part(columns, SWEPT_COLUMNS, 16)
        block = Sizes(_even_part(left.usual_lines, SWEPT_BYTES // self.itemsize, tiling.panel_rows), terms, group)
        is_a_panel = not left.terms_run_down and left.usual_lines == left.most_lines and panels == 1
        sweep = self.module.routine(skipping.sweep, tiling)
        mark = self.module.routine(skipping.mark_down if right.terms_run_down else skipping.mark_across, self.vector)
        plan, size = self._plan(left, right, tiling, block, group, not is_a_panel, sweep)
        turned = size + self._elements(8 * group * math.ceil(self.terms / terms))
        stride = leading_dimension(group, self.itemsize) * is_turned
        plan = plan._replace(mark=mark, masks=size, turned=turned, turned_stride=stride)
        return Way(plan, turned + stride * TURNED_COLUMNS, cycles, cycles_if_dense)

    def _elements(self, size: int) -> int:
        return aligned(size) // self.itemsize

    def _plan(
        self,
        left: Factor,
        right: Factor,
        tiling: tiles.Tiling,
        block: Sizes,
        group: int,
        is_packed: bool,
        multiply: str,
    ) -> tuple[Plan, int]:
        """The plan for such blocks, and the scratch elements that it takes."""
        pack: str | int = 0
        panel_stride, a_stride, products = tiling.panel_rows, left.term_stride, 0
        if is_packed:
            if left.terms_run_down:
                pack = self.module.routine(packing.pack_transposed, self.vector, self.terms_per_step)
            else:
                pack = self.module.routine(packing.pack, self.vector, tiling.height, self.terms_per_step)
            # One more cache line keeps the panels from competing for the same sets.
            panel_stride = tiling.panel_rows * block.terms // self.terms_per_step + ALIGNMENT // self.itemsize
            a_stride, products = tiling.panel_rows, block.rows // tiling.panel_rows * panel_stride
        c_stride, in_stretches = leading_dimension(block.rows, self.itemsize), block.terms < self.terms
        plan = Plan(
            *(left.term_stride, left.line_stride, right.term_stride, right.line_stride, *block, group, multiply, pack),
            *(tiling.panel_rows, panel_stride, a_stride, c_stride, c_stride * in_stretches),
            mark=0,
            turned_stride=0,
            products=products,
            masks=0,
            turned=0,
        )
        return plan, products + c_stride * (group + tiles.WIDEST_TILE if in_stretches else block.columns)
