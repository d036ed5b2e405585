"""The kernels that touch the user's arrays. Those have no padding, so not a byte beyond a row is read or written."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from xpnn.compiler.graph import Node
from xpnn.compiler.schedule import Split
from xpnn.engines.cpu.codegen import loops
from xpnn.engines.cpu.codegen.ir import Function, Variable
from xpnn.engines.cpu.codegen.memory import ld
from xpnn.engines.cpu.codegen.scope import Scope
from xpnn.engines.cpu.codegen.shuffles import transposed, transposed_length
from xpnn.engines.cpu.codegen.types import BITS, POINTER, Type
from xpnn.engines.cpu.codegen.values import Pointer, Value
from xpnn.engines.cpu.codegen.walk import Span
from xpnn.engines.cpu.layout import ADDRESS, COLUMN_STRIDE, END, NOT_FINITE, ORDER, ROW_STRIDE
from xpnn.engines.variables import ALIGNMENT

# A shuffled row is a cache miss that the processor cannot foresee, so we ask for it early: more so if rows are short.
ROWS_AHEAD, BYTES_AHEAD, MOST_ROWS_AHEAD = 4, 4096, 64


def _row(scope: Scope, array: Hashable, dtype: str, row: Value) -> Pointer:
    start = scope.field(scope.memory.array(array) + ADDRESS, POINTER).as_pointer("uint8")
    return (start + row * _row_stride(scope, array)).to(dtype)


def _row_stride(scope: Scope, array: Hashable) -> Value:
    """In bytes."""
    return scope.field(scope.memory.array(array) + ROW_STRIDE)


def _column_stride(scope: Scope, node: Node) -> Value:
    """In bytes, of the user's array for a node of data."""
    return scope.field(scope.memory.array((node, 0)) + COLUMN_STRIDE)


def _example(scope: Scope, column: Value) -> Value:
    """The row of the data that a column of the batch holds."""
    position = (scope.start + column).at_most(scope.field(END) - 1)
    example, order = Variable(position), scope.field(ORDER)
    with scope.code.when(order.differs(0)):
        example.value = (order.as_pointer("int64") + position).load()
    return example.value


def _each_piece(scope: Scope, node: Node, visit: Callable[[Value, int], object], band: Span | None = None) -> None:
    loops.each_piece(scope, node.rows, _piece_length(scope, node), visit, band)


def _piece_length(scope: Scope, node: Node) -> int:
    return min(scope.code.target.vector_bytes // node.itemsize, node.rows)


def fetch(scope: Scope) -> None:
    """Copy the batch's rows of the data into columns."""
    (node,) = scope.kernel.nodes
    ahead = scope.argument(max(ROWS_AHEAD, min(MOST_ROWS_AHEAD, BYTES_AHEAD // (node.rows * node.itemsize))))
    is_banded = scope.kernel.split != Split.COLUMNS
    first, last = (scope.code.constant(0), scope.count) if is_banded else (scope.first, scope.last)
    if node in scope.memory.only_multiplied:
        last = _lies_in_order(scope, node).select(first, last)
    if node in scope.memory.may_be_column_major:
        stride, vector = _column_stride(scope, node), Type(node.dtype, scope.code.target.vector_bytes // node.itemsize)
        is_column_major = stride.differs(node.itemsize)
        with scope.code.when(is_column_major):
            source, target = _row(scope, (node, 0), node.dtype, scope.start + first), scope.matrix(node, first)
            routine = scope.code.routine(_fetch_column_major, vector)
            scope.code.call(routine, source, stride, target, scope.ld(node), last - first, scope.size(node.rows))
        last = is_column_major.select(first, last)
    # After this worker's last row come those that it has in the next batch, unless another strip follows.
    others = 0 if scope.has_several_strips else scope.count - (last - first)
    with scope.code.loop(first, last) as column:
        wanted = column + ahead + (column + ahead < last).select(0, others)
        source, later = (_row(scope, (node, 0), node.dtype, _example(scope, each)) for each in (column, wanted))
        end = scope.last if is_banded else scope.size(node.rows)
        (later + (end - 1)).prefetch()  # a row may end in one more line

        def copy(row: Value, lanes: int) -> None:
            (later + row).prefetch()
            (scope.matrix(node, column) + row).store((source + row).load(lanes))

        _each_piece(scope, node, copy, (scope.first, scope.last) if is_banded else None)


def _fetch_column_major(code: Function, vector: Type) -> None:
    """Transpose some examples of an array whose features each lie in one piece, `feature_bytes` apart."""
    source, feature_bytes = code.pointer("uint8"), code.parameter()
    matrix, stride, examples, features = code.pointer(vector.dtype), *(code.parameter() for _ in range(3))
    lanes, step = vector.lanes, transposed_length(vector.dtype)
    whole, line = examples // step * step, 8 * ALIGNMENT // BITS[vector.dtype]

    def start(feature: Value) -> Pointer:
        return (source + feature.at_most(features - 1) * feature_bytes).to(vector.dtype)

    with code.loop(0, features, lanes) as top:
        sources = [start(top + lane) for lane in range(lanes)]  # the last fills the padding too
        with code.loop(0, whole, line) as first:
            with code.loop(top + lanes, features.at_most(top + 2 * lanes)) as feature:
                (start(feature) + first).prefetch()
            with code.loop(first, whole.at_most(first + line), step) as example:
                for n, column in enumerate(transposed([each + example for each in sources])):
                    (matrix + ((example + n) * stride + top)).store(column)
    with code.loop(whole, examples) as example, code.loop(0, features) as feature:
        (matrix + (example * stride + feature)).store((start(feature) + example).load())


def columns_of(scope: Scope, node: Node) -> tuple[Pointer, Value]:
    """Where a product reads a matrix, and the stride of its columns. It needs no padding, so data may stay put."""
    matrix, stride = scope.matrix(node), scope.argument(ld(node))
    if node not in scope.memory.only_multiplied:
        return matrix, stride
    in_place, rows = _lies_in_order(scope, node), _row(scope, (node, 0), node.dtype, scope.start)
    start = Pointer(in_place.select(rows.address, matrix.address), node.dtype)
    return start, in_place.select(_row_stride(scope, (node, 0)) // node.itemsize, stride)


def _lies_in_order(scope: Scope, node: Node) -> Value:
    """Whether a batch's rows of the data follow one another, a whole number of elements apart."""
    stride = _row_stride(scope, (node, 0))
    in_order = scope.field(ORDER).equals(0) & (stride > 0) & (stride % node.itemsize).equals(0)
    is_row_major = _column_stride(scope, node).equals(node.itemsize)
    return in_order & is_row_major if node in scope.memory.may_be_column_major else in_order


def deliver(scope: Scope, name: str, node: Node) -> None:
    """Copy the columns of a node into the rows of an output."""
    with _watching(scope, node) as watch, scope.code.loop(scope.first, scope.last) as column:
        place = _row(scope, name, node.dtype, scope.start + column)
        _each_piece(scope, node, lambda row, n: (place + row).store(watch((scope.matrix(node, column) + row).load(n))))


def inspect(scope: Scope, node: Node) -> None:
    """Look for NaN and infinity in a variable."""
    with _watching(scope, node) as watch, scope.code.loop(scope.first, scope.last) as column:
        _each_piece(scope, node, lambda row, lanes: watch((scope.matrix(node, column) + row).load(lanes)))


@contextmanager
def _watching(scope: Scope, node: Node) -> Iterator[Callable[[Value], Value]]:
    """Sets the flag NOT_FINITE if a vector that is passed to the yielded function is not."""
    if not node.dtype.startswith("float"):
        yield lambda value: value
        return
    # x − x is 0 for a number and NaN for the rest, and or-ing its bits never waits for the last vector.
    lanes = _piece_length(scope, node)
    seen = Variable(scope.code.constant(0, Type(f"int{8 * node.itemsize}", lanes)))

    def watch(value: Value) -> Value:
        seen.value |= (value - value).bits_as(seen.value.type)
        return value

    yield watch
    with scope.code.when(seen.value.differs(0).any()):
        scope.slot(NOT_FINITE).store(scope.code.constant(1))


def sparse_product(scope: Scope) -> None:
    """W @ X gathers the columns of W that an example's entries pick, and dZ @ X.mT scatters to them."""
    code, (node,) = scope.code, scope.kernel.nodes
    dense, X = node.args
    is_scatter = node.flips[1]
    loops.clear(scope, node)
    with code.loop(*((0, scope.count) if is_scatter else (scope.first, scope.last))) as column:
        example = _example(scope, column)
        first, last = (_row(scope, (X, 0), "int64", example + n).load() for n in (0, 1))
        with code.loop(first, last) as entry:
            # Indices are int32 or int64. They fit the former, which in little-endian order comes first.
            feature = _row(scope, (X, 1), "uint32", entry).load().cast("int64").at_most(scope.size(X.rows) - 1)
            value = _row(scope, (X, 2), X.dtype, entry).load()
            if is_scatter:
                loops.add_if_own(scope, node, feature, dense, column, value)
            else:
                loops.add_column(scope, node, column, dense, feature, value)
