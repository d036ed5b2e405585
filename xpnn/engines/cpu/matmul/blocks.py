"""The loops that take any matrix product block by block, so that its operands come from the caches.

A block of the left operand stays in the second-level cache while it meets a few columns of the right at a time. Those
columns of the result are handed on while they are still in the first. What differs between products is in a table,
their `Blocking`, so these loops are compiled only once.
"""

from typing import Any, NamedTuple

from xpnn.engines.cpu.codegen.ir import Function, Variable
from xpnn.engines.cpu.codegen.types import POINTER, Type
from xpnn.engines.cpu.codegen.values import Pointer, Value
from xpnn.engines.cpu.matmul import packing
from xpnn.engines.cpu.matmul.tiles import Block

TURNED_COLUMNS = 16


class Blocking(NamedTuple):
    """How to do one product. Each entry is a number or a routine, and inside the loops the value of that."""

    left_term_stride: Any
    left_row_stride: Any
    b_stride: Any
    block_rows: Any
    block_terms: Any
    block_columns: Any
    group_columns: Any
    multiply: Any
    """The routine that multiplies a block."""
    pack: Any
    """The routine that packs a block of the left operand, or 0 to read it where it lies."""
    panel_rows: Any
    panel_stride: Any
    a_stride: Any
    """From step to step in a panel."""
    products: Any
    """Where the sums lie in the scratch memory, which starts with the packed panels."""
    c_stride: Any
    waiting_stride: Any
    """`c_stride` if sums are done in stretches, and each waits in a place of its own. Otherwise 0."""
    is_in_place: Any = 0
    """Whether the sums lie where the result will, and not in the scratch memory."""
    mark: Any = 0
    """The routine that finds the zeros of a group, if they are skipped."""
    masks: Any = 0
    turned_stride: Any = 0
    """Above 0, this is the transpose of the wanted product, and its sums are turned back before they are finished."""
    turned: Any = 0

    @property
    def finished_rows(self) -> Any:
        """The most rows of the wanted product that are handed on at once."""
        return self.block_columns if self.turned_stride else self.block_rows


def multiply(code: Function, vector: Type, terms_per_step: int) -> None:
    """Sum `length` terms for some rows and columns, and call `finish(context, first, last, C, stride, top, height)`.

    A and B point to the first term of the first row and column, and `result` to their sum. Unless `continues` is 0,
    the sums start from what lies there. `finish` may be null.
    """
    table, A, B = code.pointer("int64"), code.pointer(vector.dtype), code.pointer(vector.dtype)
    b_column_stride, first_row, rows, first_column, columns, length = (code.parameter() for _ in range(6))
    scratch, result, continues = code.pointer(vector.dtype), code.pointer(vector.dtype), code.parameter()
    finish, context = code.parameter(POINTER), code.parameter(POINTER)
    blocking = Blocking(*((table + entry).load() for entry in range(len(Blocking._fields))))
    masks, turned = (scratch + blocking.masks).to("int64"), scratch + blocking.turned

    def left_block(top: Value, height: Value, done: Value, terms: Value) -> Pointer:
        block, is_packed = (
            A + (top * blocking.left_row_stride + done * blocking.left_term_stride),
            blocking.pack.differs(0),
        )
        with code.when(is_packed):
            stride = blocking.left_term_stride.at_least(blocking.left_row_stride)
            code.call(blocking.pack, block, scratch, stride, height, terms, blocking.panel_stride, blocking.panel_rows)
        return Pointer(is_packed.select(scratch.address, block.address), vector.dtype)

    def sums(top: Value, start: Value, offset: Value) -> Pointer:
        in_place = result + ((start + offset) * blocking.c_stride + top)
        in_scratch = scratch + (blocking.products + offset * blocking.waiting_stride)
        return Pointer(blocking.is_in_place.differs(0).select(in_place.address, in_scratch.address), vector.dtype)

    def hand_on(C: Pointer, top: Value, height: Value, column: Value, width: Value) -> None:
        with code.when(blocking.turned_stride.equals(0)):
            code.call(finish, context, column, column + width, C, blocking.c_stride, top, height)
        with code.when(blocking.turned_stride > 0), code.loop(0, height, TURNED_COLUMNS) as offset:
            count = (height - offset).at_most(TURNED_COLUMNS)
            turn = code.routine(packing.pack_transposed, vector, 1)
            code.call(turn, C + offset, turned, blocking.c_stride, width, count, 0, blocking.turned_stride)
            code.call(
                finish, context, top + offset, top + offset + count, turned, blocking.turned_stride, column, width
            )

    with code.when(rows > 0), code.loop(0, columns, blocking.group_columns) as start:
        group, members = B + start * b_column_stride, (columns - start).at_most(blocking.group_columns)
        with code.when(blocking.mark.differs(0)):
            stride = blocking.b_stride.at_least(b_column_stride)
            code.call(blocking.mark, group, stride, length, members, masks, blocking.group_columns)
        with code.loop(0, rows, blocking.block_rows) as top:
            height, marked = (rows - top).at_most(blocking.block_rows), Variable(code.constant(0))
            with code.loop(0, length.at_least(1), blocking.block_terms) as done:
                terms = (length - done).at_most(blocking.block_terms)
                panels, steps = left_block(top, height, done, terms), (terms + (terms_per_step - 1)) // terms_per_step
                with code.loop(0, members, blocking.block_columns) as offset:
                    right = group + (done // terms_per_step * blocking.b_stride + offset * b_column_stride)
                    C = sums(top, start, offset)
                    width = (members - offset).at_most(blocking.block_columns)
                    strides = (
                        blocking.panel_stride,
                        blocking.a_stride,
                        blocking.b_stride,
                        b_column_stride,
                        blocking.c_stride,
                    )
                    block = Block(
                        panels,
                        right,
                        C,
                        masks + (marked.value + offset),
                        height,
                        width,
                        steps,
                        *strides,
                        done | continues,
                    )
                    code.call(blocking.multiply, *block)
                    with code.when((done + terms).equals(length) & finish.differs(code.null())):
                        hand_on(C, first_row + top, height, first_column + start + offset, width)
                marked.value += blocking.group_columns
