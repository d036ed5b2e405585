"""The kernels that pass once over a matrix: elementwise work, stacking and scattering."""

from collections.abc import Callable

from xpnn.compiler.graph import Node
from xpnn.compiler.schedule import Split
from xpnn.engines.cpu.codegen.memory import ld
from xpnn.engines.cpu.codegen.scope import Scope
from xpnn.engines.cpu.codegen.types import Type
from xpnn.engines.cpu.codegen.values import Value
from xpnn.engines.cpu.codegen.walk import Span, walk


def elementwise(scope: Scope) -> None:
    """Every node of the kernel, a vector at a time."""
    code, nodes = scope.code, scope.kernel.nodes
    rows, columns = nodes[0].shape
    if columns == 1:
        with scope.down(scope.origin(nodes, scope.lanes(nodes, rows)), scope.first, scope.last) as at:
            scope.store(at)
    elif rows == 1:
        origin = scope.origin(nodes, scope.lanes(nodes, columns), across=True)
        with code.loop(scope.first, scope.last, origin.lanes) as column:
            at, remaining = origin.moved(column=column), scope.last - column
            for node in nodes:
                scope.value(node, at)
            # A lone row has no padding: what follows our last column is another worker's.
            with code.when(remaining >= origin.lanes):
                scope.store(at)
            with code.when(remaining < origin.lanes):
                scope.store(at, code.first_lanes(remaining, origin.lanes))
    else:
        walk(scope, None, (scope.first, scope.last), scope.store)


def stack(scope: Scope, piece: Node, first_row: int) -> None:
    """One piece of a "concat". Each has a call of its own, so a thousand that are alike compile as quickly as one."""
    code, (node,) = scope.code, scope.kernel.nodes
    origin = scope.origin([piece], scope.lanes([piece], piece.rows))
    stacked = scope.matrix(node) + scope.argument(first_row)
    stride = scope.argument(ld(node))
    with code.loop(*own_columns(scope)) as column:
        top = scope.column([piece], origin, column)

        def copy(row: Value, lanes: int) -> None:
            value = scope.value(piece, top.moved(row=row))
            (stacked + (column * stride + row)).store(value.shuffle(range(lanes)))

        each_piece(scope, piece.rows, origin.lanes, copy)


def each_piece(
    scope: Scope, rows: int, lanes: int, visit: Callable[[Value, int], object], band: Span | None = None
) -> None:
    """Call `visit(row, lanes)` for pieces that cover so many rows, or a band of them, and nothing beyond.

    The last overlaps the one before.
    """
    length = rows if rows <= lanes else scope.size(rows)
    lanes = min(lanes, rows)
    first, last = band or (0, length)
    with scope.code.loop(first, last, lanes) as row:
        visit(row.at_most(length - lanes), lanes)


def own_columns(scope: Scope) -> tuple[Value, Value]:
    """The range of columns that this worker writes. A private kernel has the only one."""
    if scope.kernel.split == Split.PRIVATE:
        return scope.code.constant(0), scope.code.constant(1)
    return scope.first, scope.last


def scatter(scope: Scope) -> None:
    """Each worker goes through all indices and adds up its own columns, so the order of a sum never varies."""
    code, (node,) = scope.code, scope.kernel.nodes
    values, index = node.args
    clear(scope, node)
    origin = scope.origin([index], lanes=1)
    with code.loop(0, scope.extent(values.columns)) as source:
        column = scope.value(index, origin.moved(column=source)).lane(0).cast("int64")
        add_if_own(scope, node, column.at_least(0).at_most(scope.extent(node.columns) - 1), values, source)


def clear(scope: Scope, node: Node) -> None:
    """Zero this worker's columns of a node."""
    lanes = scope.lanes([node], node.rows)
    end = scope.end_of_column(node.rows, lanes)
    with scope.code.loop(*own_columns(scope)) as column, scope.code.loop(0, end, lanes) as row:
        (scope.matrix(node, column) + row).store(scope.code.constant(0, Type(node.dtype, lanes)))


def add_column(scope: Scope, node: Node, column: Value, x: Node, source: Value, factor: Value | None = None) -> None:
    """node[:, column] += factor · x[:, source]."""
    top = scope.column([x], scope.origin([x], scope.lanes([node], node.rows)), source)
    with scope.down(top, 0, scope.end_of_column(node.rows, top.lanes)) as at:
        place, term = scope.matrix(node, column) + at.row, scope.value(x, at)
        place.store(place.load(at.lanes) + (term if factor is None else term * factor))


def add_if_own(scope: Scope, node: Node, column: Value, x: Node, source: Value, factor: Value | None = None) -> None:
    first, last = own_columns(scope)
    with scope.code.when((column >= first) & (column < last)):
        add_column(scope, node, column, x, source, factor)
