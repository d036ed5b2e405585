"""The kernel of a dense matrix product, with the elementwise work that follows it.

A block of the left operand stays in the second-level cache while it meets a few columns of the right at a time. Those
columns of the result go through the rest of the kernel while they are still in the first, and need not be stored.
"""

import math

from xpnn.engines.cpu import tiles
from xpnn.engines.cpu.ir import Function, Variable
from xpnn.engines.cpu.loops import own_columns
from xpnn.engines.cpu.memory import ld
from xpnn.engines.cpu.scope import Scope
from xpnn.engines.cpu.tiles import Tiling
from xpnn.engines.cpu.values import Pointer, Type, Value
from xpnn.engines.variables import ALIGNMENT

import os

T = lambda name, default: int(os.environ.get(name, default))
BLOCK_BYTES = T("BB", 256) << 10  # half of a small second-level cache
LONGEST_SUM = T("KC", 1024)  # a longer one is done in parts, so that a block still holds a panel
MOST_BLOCK_ROWS = T("MC", 512)  # keeps the columns of the result in the first-level cache
# Packing pays if the operand is too large for the first-level cache, and is used for enough columns.
PACKED_FROM_BYTES = T("PB", 32) << 10
PACKED_FROM_COLUMNS = T("PC", 32)


def _even_part(total: int, most: int, unit: int) -> int:
    """The size of the fewest equal parts of at most `most`, in whole units."""
    units = math.ceil(total / unit)
    return math.ceil(units / math.ceil(units / max(1, most // unit))) * unit


def matmul(scope: Scope) -> None:
    code, node = scope.code, scope.kernel.nodes[0]
    (left, right), (flip_left, flip_right) = node.args, node.attr
    inner = left.rows if flip_left else left.columns
    most_steps, most_columns = scope.memory.most(inner), scope.memory.most(node.columns)
    vector = Type(node.dtype, code.target.vector_bytes // node.itemsize)
    tiling = tiles.choose_tiling(code.target, vector, node.rows, most_columns)

    line = ALIGNMENT // node.itemsize
    block_steps = _even_part(most_steps, LONGEST_SUM, line)
    block_rows = _even_part(
        node.rows, min(MOST_BLOCK_ROWS, BLOCK_BYTES // (block_steps * node.itemsize)), tiling.panel_rows
    )
    is_large = node.rows * most_steps * node.itemsize > PACKED_FROM_BYTES
    is_packed = flip_left or (is_large and most_columns >= PACKED_FROM_COLUMNS)
    in_parts = block_steps < most_steps
    # Sums that are done in parts wait for the next part, so then every column needs a place of its own.
    products = scope.scratch("products", block_rows * (tiling.widths[-1] + in_parts * most_columns), node)
    b_strides = (ld(right), 1) if flip_right else (1, ld(right))
    tail = math.ceil(node.rows / vector.lanes) % tiling.height
    multiply = code.module.routine(_multiply_columns, tiling, tail)

    first, last = own_columns(scope)
    steps = scope.extent(inner)
    with code.when(first < last), code.loop(0, node.rows, block_rows) as top:
        rows = (node.rows - top).at_most(block_rows)
        with code.loop(0, steps, block_steps) if in_parts else code.loop(0, 1) as k:
            part = (steps - k).at_most(block_steps)
            A = scope.matrix(left, top) + k if flip_left else scope.matrix(left, k) + top
            a_strides = (tiling.panel_rows, ld(left))
            if is_packed:
                a_strides = (tiling.panel_rows * block_steps + line, tiling.panel_rows)
                packed = scope.scratch("panels", block_rows // tiling.panel_rows * a_strides[0], node)
                pack = code.module.routine(tiles.pack_transposed if flip_left else tiles.pack, vector, tiling.height)
                code.call(pack, A, packed, ld(left), rows, part, a_strides[0])
                A = packed

            position = Variable(first)
            with code.repeat(lambda: position.value < last):
                column = position.value
                width = _next_width(last - column, tiling)
                B = scope.matrix(right) + (k * b_strides[0] + column * b_strides[1])
                C = products + (column - first) * block_rows if in_parts else products
                code.call(multiply, A, B, C, rows, *a_strides, part, *b_strides, width, block_rows, k)
                with code.when((k + part).equals(steps)):
                    _finish(scope, C, block_rows, top, rows, column, width)
                position.value = column + width


def _next_width(remaining: Value, tiling: Tiling) -> Value:
    """Eight columns are better done as 4 + 4 than as 6 + 2."""
    widest = tiling.widths[-1]
    width = remaining.at_most(widest)
    return ((remaining > widest) & (remaining <= 8)).select(4, width) if 4 < widest < 8 else width


def _multiply_columns(code: Function, tiling: Tiling, tail: int) -> None:
    """Multiply all panels of a block by a few columns. The last panel of the matrix may have only `tail` vectors."""
    A, B, C = (code.pointer(tiling.vector.dtype) for _ in range(3))
    rows, panel_stride, a_stride, steps, b_stride, b_column_stride, columns, c_stride, accumulate = (
        code.parameter() for _ in range(9)
    )
    vectors = (rows - 1) // tiling.vector.lanes + 1
    whole = vectors // tiling.height

    def multiply(height: int, width: int, A: Pointer, C: Pointer, panels: Value | int) -> None:
        # Which tile a column falls in depends on the number of threads, so only a lone column may reorder its sums.
        chains = tiles.SUMS_IN_FLIGHT // height if tiling.widths == (1,) else 1
        routine = code.module.routine(tiles.multiply_tiles, tiling.vector, height, width, chains)
        strides = (b_stride, b_column_stride, columns, c_stride, accumulate)
        code.call(routine, A, B, C, panels, panel_stride, a_stride, steps, *strides)

    for narrower, width in zip((0, *tiling.widths), tiling.widths, strict=False):
        with code.when((columns > narrower) & (columns <= width)):
            multiply(tiling.height, width, A, C, whole)
            if tail:
                with code.when(whole * tiling.height < vectors):
                    multiply(tail, width, A + whole * panel_stride, C + whole * tiling.panel_rows, 1)


def _finish(scope: Scope, C: Pointer, stride: int, top: Value, rows: Value, first: Value, width: Value) -> None:
    """Take some finished columns of the product through the rest of the kernel."""
    nodes = scope.kernel.nodes
    origin = scope.origin(nodes, scope.lanes(nodes, nodes[0].rows))
    with scope.code.loop(0, width) as offset:
        column = scope.column(nodes, origin, first + offset)
        with scope.code.loop(0, rows, origin.lanes) as row:
            at = column.moved(row=top + row)
            at.known[nodes[0]] = (C + (offset * stride + row)).load(origin.lanes)
            scope.store(at)
