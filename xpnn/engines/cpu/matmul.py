"""The kernel of a dense matrix product, with the elementwise work that follows it.

A block of the left operand stays in the second-level cache while it meets a few columns of the right at a time. Those
columns of the result go through the rest of the kernel while they are still in the first, and need not be stored.
"""

import math

from xpnn.compiler.schedule import Split
from xpnn.engines.cpu import bfloat16, loops, tiles
from xpnn.engines.cpu.memory import ld
from xpnn.engines.cpu.scope import Scope
from xpnn.engines.cpu.values import Pointer, Type, Value
from xpnn.engines.variables import ALIGNMENT, leading_dimension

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


def _even_part(total: int, most: int, unit: int) -> int:
    """The size of the fewest equal parts of at most `most`, in whole units."""
    units = math.ceil(total / unit)
    return math.ceil(units / math.ceil(units / max(1, most // unit))) * unit


def matmul(scope: Scope) -> None:
    product = _Product(scope)
    code, node, split = scope.code, product.node, scope.kernel.split
    rows, columns, terms = (
        (code.constant(0), code.index(scope.extent(extent))) for extent in (*node.shape, node.terms)
    )
    if split.is_cut:
        with scope.each_part(node.terms) as (place, begin, end):
            # Another worker has read these lines. Taking them back in one sweep is quicker than tile by tile.
            with code.loop(0, columns[1] * ld(node), ALIGNMENT // node.itemsize) as offset:
                (place + offset).store(code.constant(0, Type(node.dtype)))
            product.write(rows, columns, (begin, end), place)
    elif split == Split.BANDS:
        scope.rows_per_unit = product.tiling.panel_rows
        product.write((scope.first, scope.last), columns, terms)
    elif product.most_terms == 1 and split == Split.COLUMNS:
        _outer_product(scope)
    else:
        product.write(rows, loops.own_columns(scope), terms)


def _outer_product(scope: Scope) -> None:
    """With a batch of one example, dZ @ X.mT has nothing to sum."""
    nodes = scope.kernel.nodes
    left, right = nodes[0].args
    origin = scope.origin(nodes, scope.lanes(nodes, nodes[0].rows))
    with scope.code.loop(scope.first, scope.last) as column:
        factor = (scope.matrix(right) + column).load().splat(origin.lanes)
        with scope.down(scope.column(nodes, origin, column), 0, nodes[0].rows) as at:
            at.known[nodes[0]] = (scope.matrix(left) + at.row).load(origin.lanes) * factor
            scope.store(at)


Span = tuple[Value, Value]


class _Product:
    """The sizes of the blocks that one product is done in, and the loops over them."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.code, self.node = scope, scope.code, scope.kernel.nodes[0]
        (self.left, self.right), (self.flip_left, self.flip_right) = self.node.args, self.node.attr
        rows, itemsize, memory = self.node.rows, self.node.itemsize, scope.memory
        self.most_terms = math.ceil(memory.most(self.node.terms) / (memory.parts if scope.kernel.split.is_cut else 1))
        self.most_columns = memory.most(self.node.columns)
        vector = Type(self.node.dtype, self.code.target.vector_bytes // itemsize)
        # Converting an operand that is used for one column would take longer than the product.
        self.is_paired = self.code.module.precision == "bf16" and self.node.dtype == "float32" and self.most_columns > 1
        self.tiling = tiles.choose_tiling(self.code.target, vector, rows, self.most_columns, 1 + self.is_paired)

        left_bytes = rows * self.most_terms * itemsize
        packing_pays = left_bytes > PACKED_FROM_BYTES and self.most_columns >= PACKED_FROM_COLUMNS
        self.is_packed = self.flip_left or self.is_paired or packing_pays
        is_streamed = not self.is_packed and left_bytes > BLOCK_BYTES and rows > STREAMED_FROM_ROWS
        longest = STREAMS if is_streamed else LONGEST_SUM * self.tiling.terms_per_step
        self.block_terms = _even_part(self.most_terms, longest, ALIGNMENT // itemsize)
        self.block_steps = self.block_terms // self.tiling.terms_per_step
        fitting_rows = min(
            MOST_STREAMED_ROWS if is_streamed else MOST_BLOCK_ROWS, BLOCK_BYTES // (self.block_steps * itemsize)
        )
        self.block_rows = _even_part(rows, fitting_rows, self.tiling.panel_rows)
        tile_bytes = self.block_rows * self.tiling.widths[-1] * itemsize
        self.block_columns = self.tiling.widths[-1] * max(1, RESULT_BYTES // tile_bytes)

    def write(self, rows: Span, columns: Span, terms: Span, place: Pointer | None = None) -> None:
        """Sum some terms for some rows and columns. The sums go to `place`, or else through the rest of the kernel."""
        code, scope = self.code, self.scope
        # Sums that are done in stretches wait for the next, so then every column needs a place of its own.
        in_stretches = self.block_terms < self.most_terms
        if place is None:
            waiting = self.most_columns + tiles.WIDEST_TILE if in_stretches else self.block_columns
            products = scope.scratch("products", self.block_rows * waiting, self.node)
        right, b_strides = self._right(columns, terms)
        per_step = self.tiling.terms_per_step
        multiply = code.module.routine(tiles.multiply_block, self.tiling)
        length = terms[1] - terms[0]

        with code.when(columns[0] < columns[1]), code.loop(*rows, self.block_rows) as top:
            height = (rows[1] - top).at_most(self.block_rows)
            with code.loop(0, length.at_least(1) if in_stretches else 1, self.block_terms) as done:
                stretch = (length - done).at_most(self.block_terms)
                A, a_strides = self._block(top, height, terms[0] + done, stretch)
                steps = (stretch + (per_step - 1)) // per_step
                with code.loop(*columns, self.block_columns) as column:
                    offset, width = column - columns[0], (columns[1] - column).at_most(self.block_columns)
                    B = right + (done // per_step * b_strides[0] + offset * b_strides[1])
                    if place is not None:
                        C, c_stride = place + (column * ld(self.node) + top), ld(self.node)
                    else:
                        C, c_stride = products + offset * (self.block_rows * in_stretches), self.block_rows
                    code.call(multiply, A, B, C, height, width, steps, *a_strides, *b_strides, c_stride, done)
                    if place is None:
                        with code.when((done + stretch).equals(length)):
                            self._finish(C, top, height, column, width)

    def _right(self, columns: Span, terms: Span) -> tuple[Pointer, tuple[int, int]]:
        """The part of the right operand that is needed, and its strides from step to step and column to column."""
        strides = (ld(self.right), 1) if self.flip_right else (1, ld(self.right))
        B = self.scope.matrix(self.right) + (terms[0] * strides[0] + columns[0] * strides[1])
        if not self.is_paired:
            return B, strides
        shape = (math.ceil(self.most_terms / 2), self.most_columns)
        along, across = shape[::-1] if self.flip_right else shape
        stride = leading_dimension(along + 1, self.node.itemsize)
        pairs = self.scope.scratch("pairs", stride * across, self.node)
        convert = bfloat16.pair_across_columns if self.flip_right else bfloat16.pair_down_columns
        routine = self.code.module.routine(convert, self.tiling.vector)
        self.code.call(routine, B, pairs, ld(self.right), stride, terms[1] - terms[0], columns[1] - columns[0])
        return pairs, (stride, 1) if self.flip_right else (1, stride)

    def _block(self, top: Value, height: Value, k: Value, terms: Value) -> tuple[Pointer, tuple[int, int]]:
        """A block of the left operand, and its strides from panel to panel and from step to step."""
        scope, tiling = self.scope, self.tiling
        A = scope.matrix(self.left, top) + k if self.flip_left else scope.matrix(self.left, k) + top
        if not self.is_packed:
            return A, (tiling.panel_rows, ld(self.left))
        # One more cache line keeps the panels from competing for the same sets.
        panel_stride = tiling.panel_rows * self.block_steps + ALIGNMENT // self.node.itemsize
        packed = scope.scratch("panels", self.block_rows // tiling.panel_rows * panel_stride, self.node)
        pack = tiles.pack_transposed if self.flip_left else tiles.pack
        routine = self.code.module.routine(pack, tiling.vector, tiling.height, tiling.terms_per_step)
        self.code.call(routine, A, packed, ld(self.left), height, terms, panel_stride)
        return packed, (panel_stride, tiling.panel_rows)

    def _finish(self, C: Pointer, top: Value, height: Value, first: Value, width: Value) -> None:
        """Take some finished columns of the product through the rest of the kernel."""
        scope, nodes = self.scope, self.scope.kernel.nodes
        origin = scope.origin(nodes, scope.lanes(nodes, self.node.rows))
        with self.code.loop(0, width) as offset:
            column = scope.column(nodes, origin, first + offset)
            with self.code.loop(0, height, origin.lanes) as row:
                at = column.moved(row=top + row)
                at.known[self.node] = (C + (offset * self.block_rows + row)).load(origin.lanes)
                scope.store(at)
