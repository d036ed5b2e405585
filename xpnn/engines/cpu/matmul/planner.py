"""Chooses the tiles and blocks of a matrix product, and estimates what each way of doing it would take."""

import functools
import math
from typing import NamedTuple

from xpnn.engines.cpu.codegen.ir import Definition, routine
from xpnn.engines.cpu.codegen.types import BITS, Type
from xpnn.engines.cpu.matmul import few_rows, packing, skipping, tiles
from xpnn.engines.cpu.matmul.blocks import TURNED_COLUMNS, Blocking
from xpnn.engines.cpu.matmul.skipping import Sweep
from xpnn.engines.cpu.target import Target
from xpnn.engines.variables import ALIGNMENT, aligned, leading_dimension

LONGEST_SUM = 1024  # a longer one is done in stretches, so that a block still holds a panel
MOST_BLOCK_ROWS = 512
# Packing pays if the operand is too large for the first-level cache, or the second, and is used for so many columns.
PACKED_FROM_COLUMNS = 128, 32
# A large operand that is not packed is best read as it lies: a few columns at a time, each from top to bottom.
STREAMS = 16
STREAMED_FROM_ROWS = 64
MOST_STREAMED_ROWS = 2048
PREFETCHED_FROM_TERMS = 32
INTERLEAVED_TERMS = 4, 2

SWEPT_COLUMNS = 1024  # where zeros are skipped, the sums of a panel and so many columns wait in the second-level cache

# Rough cycles of what is bound by neither the multiply-add units nor the loads.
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

    @property
    def is_turned(self) -> bool:
        """Whether it computes the transpose of the product, with the operands exchanged."""
        return bool(self.blocking.turned_stride)

    def in_place(self, stride: int) -> "Method":
        """The same with its sums where the result will lie. That takes dense tiles that are not turned."""
        return Method(self.blocking._replace(is_in_place=1, c_stride=stride), self.blocking.products, self.cycles)


def _even_part(total: int, most: int, unit: int) -> int:
    """The size of the fewest equal parts of at most `most`, in whole units."""
    units = math.ceil(total / unit)
    return math.ceil(units / math.ceil(units / max(1, most // unit))) * unit


class Planner:
    """Plans a product whose sums have up to `terms` terms, or if that `is_exact`, always so many."""

    def __init__(self, target: Target, vector: Type, terms: int, terms_per_step: int, *, is_exact: bool) -> None:
        self.target, self.vector = target, vector
        self.terms, self.terms_per_step, self._is_exact = terms, terms_per_step, is_exact
        self.itemsize = BITS[vector.dtype] // 8
        self._routine = functools.partial(routine, target)
        self._block_bytes = self.target.l2_bytes // 2

    def dense(self, left: Factor, right: Factor) -> Method:
        """The quickest way to multiply every term."""
        if form := self._interleaving(left, right):
            return self._interleaved(left, right, form)
        may_turn = self.terms_per_step == 1 and not right.terms_run_down and min(left.most_lines, right.most_lines) > 1
        if may_turn and self._tiled_cycles(right, left, is_turned=True) < WORTHWHILE * self._tiled_cycles(left, right):
            return self._tiled(right, left, is_turned=True)
        return self._tiled(left, right)

    def _prefetches(self, right: Factor) -> bool:
        is_far = right.is_users or right.term_stride * self.terms * self.itemsize > self._block_bytes
        return is_far and self.terms >= PREFETCHED_FROM_TERMS and right.most_lines > 1

    def _tiling(self, left: Factor, right: Factor, *, is_turned: bool = False) -> tiles.Tiling:
        rows = left.usual_lines if is_turned else left.most_lines
        tiling = tiles.choose_tiling(
            self.target, self.vector, rows, right.most_lines, self.terms_per_step, self._prefetches(right)
        )
        return tiling._replace(tail=0) if is_turned and left.is_divided else tiling  # its lines may end anywhere

    def _tiled(self, left: Factor, right: Factor, *, is_turned: bool = False) -> Method:
        rows, columns, per_step = left.most_lines, right.most_lines, self.terms_per_step
        tiling = self._tiling(left, right, is_turned=is_turned)
        is_packed = self._is_packed(left, right, is_turned=is_turned)
        is_large = rows * self.terms * self.itemsize > self._block_bytes
        is_streamed = not is_packed and is_large and rows > STREAMED_FROM_ROWS

        terms = _even_part(self.terms, STREAMS if is_streamed else LONGEST_SUM * per_step, ALIGNMENT // self.itemsize)
        fitting_rows = self._block_bytes // (terms // per_step * self.itemsize)
        most_rows = min(MOST_STREAMED_ROWS if is_streamed else MOST_BLOCK_ROWS, fitting_rows)
        rows, widest = _even_part(rows, most_rows, tiling.panel_rows), tiling.widths[-1]
        unit = math.lcm(widest, TURNED_COLUMNS) if is_turned else widest  # turned back, they must be whole vectors
        block = Sizes(rows, terms, self._block_columns(rows, unit), group=columns)
        multiply = self._routine(tiles.multiply_block, tiling)
        blocking, used = self._blocking(left, right, tiling.panel_rows, block, self._packer(left, is_packed), multiply)
        cycles = self._tiled_cycles(left, right, is_turned=is_turned)
        return Method(*(self._turned(blocking, used) if is_turned else (blocking, used)), cycles)

    def _block_columns(self, rows: int, unit: int) -> int:
        """So many that the sums stay in the first-level cache until they are finished."""
        return unit * max(1, self.target.l1_bytes // 3 // (rows * unit * self.itemsize))

    def _is_packed(self, left: Factor, right: Factor, *, is_turned: bool) -> bool:
        size, levels = left.most_lines * self.terms * self.itemsize, (self.target.l1_bytes, self._block_bytes)
        pays = any(
            size > level and right.most_lines >= uses for level, uses in zip(levels, PACKED_FROM_COLUMNS, strict=True)
        )
        return pays or left.terms_run_down or self.terms_per_step > 1 or (is_turned and left.is_divided)

    def _tiled_cycles(self, left: Factor, right: Factor, *, is_turned: bool = False) -> float:
        tiling, vectors = self._tiling(left, right, is_turned=is_turned), self._vectors(left)
        height, width = tiling.height, tiling.widths[-1]
        whole, rest = divmod(right.usual_lines, width)
        panel = whole * self._step_cycles(height, width) + bool(rest) * self._step_cycles(height, rest)
        panels = vectors / height if tiling.tail else math.ceil(vectors / height)
        copying = self._is_packed(left, right, is_turned=is_turned) * COPYING_CYCLES
        turning = is_turned * TURNING_CYCLES * max(right.usual_lines, self.vector.lanes) / self.terms
        return panels * panel + vectors * (copying + turning)

    def _step_cycles(self, height: int, width: int) -> float:
        """A step of a tile waits for its multiply-adds, for its loads, or for the last step's results."""
        target = self.target
        return max(height * width / target.fma_units, (height + width) / target.load_units, tiles.FMA_LATENCY + 0.5)

    def _vectors(self, left: Factor) -> int:
        return math.ceil(left.usual_lines / self.vector.lanes)

    def _interleaving(self, left: Factor, right: Factor) -> few_rows.Interleaving | None:
        """How to fill the lanes that few rows leave empty, if that is quicker."""
        is_plain = self._is_exact and self.terms_per_step == 1 and right.terms_run_down and not left.terms_run_down
        if not is_plain or left.most_lines > self.vector.lanes or left.is_divided:
            return None
        forms = [
            few_rows.Interleaving(self.vector, left.most_lines, terms, self._prefetches(right))
            for terms in INTERLEAVED_TERMS
            if self.terms % terms == 0 and terms < self.vector.lanes
        ]
        best = min(forms, key=lambda form: self._interleaved_cycles(form, right), default=None)
        is_quicker = best and self._interleaved_cycles(best, right) < WORTHWHILE * self._tiled_cycles(left, right)
        return best if is_quicker else None

    def _interleaved_cycles(self, form: few_rows.Interleaving, right: Factor) -> float:
        width = tiles.widest_tile(self.target, form.height)
        adding_up = width * (form.height + form.terms / 2) / self.terms
        tile = self._step_cycles(form.height, width) / form.terms + adding_up
        return math.ceil(right.usual_lines / width) * tile + COPYING_CYCLES

    def _interleaved(self, left: Factor, right: Factor, form: few_rows.Interleaving) -> Method:
        lanes = self.vector.lanes
        terms = _even_part(self.terms, LONGEST_SUM, ALIGNMENT // self.itemsize)
        columns = self._block_columns(lanes, tiles.widest_tile(self.target, form.height))
        routines = self._routine(few_rows.pack, form), self._routine(few_rows.multiply_block, form)
        blocking, used = self._blocking(left, right, lanes, Sizes(lanes, terms, columns, right.most_lines), *routines)
        return Method(blocking, used, self._interleaved_cycles(form, right))

    def can_skip(self, left: Factor, right: Factor) -> bool:
        """Whether skipping would give the bits of `dense`. The estimates hold only for fused multiply-adds."""
        is_in_order = self._tiling(left, right).chains == 1 and not self._interleaving(left, right)
        return is_in_order and self.terms_per_step == 1 and self.terms > self.vector.lanes and self.target.has_fma

    def skipping(self, left: Factor, right: Factor, dense: Method, *, is_turned: bool = False) -> Method | None:
        """Skip the zeros of the right operand. None if that would gain little even where most are zero."""
        columns, vectors = right.usual_lines, self._vectors(left)
        height, terms = min(skipping.possible_sweeps(self.target), key=lambda sweep: self._sweep_cycles(sweep, vectors))
        tiling, most_rows, is_packed = self._sweeping(left, right, height)
        panels, group = math.ceil(vectors / tiling.height), _even_part(columns, SWEPT_COLUMNS, TURNED_COLUMNS)
        sweeps = math.ceil(self.terms / terms)
        copied = columns / self.vector.lanes + is_packed * vectors * math.ceil(columns / group)  # marking and packing
        once = START_CYCLES + columns * (panels * sweeps * SWEEP_CYCLES + is_turned * vectors * TURNING_CYCLES)
        cycles = COPYING_CYCLES * copied + once / self.terms
        cycles_if_dense = panels * columns * self._term_cycles(tiling.height)
        if self.target.tuning.skips_zeros:
            cycles = cycles_if_dense = 0  # so that it is always taken for the quickest
        if cycles + cycles_if_dense * HOPED_DENSITY > WORTHWHILE * dense.cycles:
            return None

        block = Sizes(_even_part(left.usual_lines, most_rows, tiling.panel_rows), terms, group, group)
        sweep = self._routine(skipping.sweep, tiling, terms, tiling.panel_rows if is_packed else left.term_stride)
        blocking, masks = self._blocking(left, right, tiling.panel_rows, block, self._packer(left, is_packed), sweep)
        mark = self._routine(skipping.mark_down if right.terms_run_down else skipping.mark_across, self.vector, terms)
        blocking, used = blocking._replace(mark=mark, masks=masks), masks + aligned(8 * group * sweeps) // self.itemsize
        return Method(*(self._turned(blocking, used) if is_turned else (blocking, used)), cycles, cycles_if_dense)

    def _term_cycles(self, height: int) -> float:
        """What a term of a sweep takes. To find it adds half a cycle."""
        return self._step_cycles(height, 1) + 0.5

    def _sweep_cycles(self, sweep: Sweep, vectors: int) -> float:
        """For a term and a column where half are zero. Each sweep also loads and stores its sums."""
        ends = (SWEEP_CYCLES + sweep.height) / min(sweep.terms, self.terms)
        return math.ceil(vectors / sweep.height) * (self._term_cycles(sweep.height) / 2 + ends)

    def _sweeping(self, left: Factor, right: Factor, height: int) -> tuple[tiles.Tiling, int, bool]:
        """The tiles of a product that skips, the most rows in its blocks, and whether those are packed."""
        if right.most_lines == 1 and not left.terms_run_down:  # it reads each element of the left once, where it lies
            return tiles.choose_tiling(self.target, self.vector, left.most_lines, 1, 1), MOST_STREAMED_ROWS, False
        is_far = right.terms_run_down and right.usual_lines * self.terms * self.itemsize > self.target.l2_bytes
        is_one_panel = not left.terms_run_down and not left.is_divided and height == self._vectors(left)
        tiling = tiles.Tiling(self.vector, height, widths=(1,), tail=0, terms_per_step=1, prefetches=is_far)
        return tiling, tiling.panel_rows, not is_one_panel

    def _packer(self, left: Factor, is_packed: bool) -> Definition | int:
        write = packing.pack_transposed if left.terms_run_down else packing.pack
        return self._routine(write, self.vector, self.terms_per_step) if is_packed else 0

    def _blocking(
        self, left: Factor, right: Factor, panel_rows: int, block: Sizes, pack: Definition | int, multiply: Definition
    ) -> tuple[Blocking, int]:
        """The blocking for such blocks, and the scratch elements that it takes."""
        panel_stride, a_stride, products = panel_rows, left.term_stride, 0
        if pack:
            # One more cache line keeps the panels from competing for the same sets.
            panel_stride = panel_rows * block.terms // self.terms_per_step + ALIGNMENT // self.itemsize
            a_stride, products = panel_rows, block.rows // panel_rows * panel_stride
        c_stride, in_stretches = leading_dimension(block.rows, self.itemsize), block.terms < self.terms
        blocking = Blocking(
            left_term_stride=left.term_stride, left_row_stride=left.line_stride, b_stride=right.term_stride,
            block_rows=block.rows, block_terms=block.terms, block_columns=block.columns, group_columns=block.group,
            multiply=multiply, pack=pack, panel_rows=panel_rows, panel_stride=panel_stride, a_stride=a_stride,
            products=products, c_stride=c_stride, waiting_stride=c_stride * in_stretches,
        )  # fmt: skip
        return blocking, products + c_stride * (block.group if in_stretches else block.columns)

    def _turned(self, blocking: Blocking, used: int) -> tuple[Blocking, int]:
        stride = leading_dimension(blocking.block_columns, self.itemsize)
        return blocking._replace(turned=used, turned_stride=stride), used + stride * TURNED_COLUMNS
