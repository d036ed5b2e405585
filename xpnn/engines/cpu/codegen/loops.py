"""The kernels that pass once over a matrix: elementwise work, stacking and scattering."""

from xpnn.compiler.graph import Node
from xpnn.compiler.schedule import Split
from xpnn.engines.cpu.codegen.scope import Scope
from xpnn.engines.cpu.codegen.types import Type
from xpnn.engines.cpu.codegen.values import Value
from xpnn.engines.cpu.codegen.walk import walk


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


def concat(scope: Scope) -> None:
    code, (node,) = scope.code, scope.kernel.nodes
    offset = 0
    for piece in node.args:
        origin = scope.origin([piece], scope.lanes([piece], piece.rows))
        whole, rest = divmod(piece.rows, origin.lanes)
        with code.loop(*own_columns(scope)) as column:
            top, place = scope.column([piece], origin, column), scope.matrix(node, column) + offset
            if whole:
                with scope.down(top, 0, whole * origin.lanes) as at:
                    (place + at.row).store(scope.value(piece, at))
            if rest:
                at = top.moved(row=code.constant(whole * origin.lanes))
                (place + at.row).store(scope.value(piece, at).shuffle(range(rest)))
        offset += piece.rows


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
        add_if_own(scope, node, column.at_least(0).at_most(int(node.columns) - 1), values, source)


def clear(scope: Scope, node: Node) -> None:
    """Zero this worker's columns of a node."""
    lanes = scope.lanes([node], node.rows)
    with scope.code.loop(*own_columns(scope)) as column, scope.code.loop(0, node.rows, lanes) as row:
        (scope.matrix(node, column) + row).store(scope.code.constant(0, Type(node.dtype, lanes)))


def add_column(scope: Scope, node: Node, column: Value, x: Node, source: Value, factor: Value | None = None) -> None:
    """node[:, column] += factor · x[:, source]."""
    top = scope.column([x], scope.origin([x], scope.lanes([node], node.rows)), source)
    with scope.down(top, 0, node.rows) as at:
        place, term = scope.matrix(node, column) + at.row, scope.value(x, at)
        place.store(place.load(at.lanes) + (term if factor is None else term * factor))


def add_if_own(scope: Scope, node: Node, column: Value, x: Node, source: Value, factor: Value | None = None) -> None:
    first, last = own_columns(scope)
    with scope.code.when((column >= first) & (column < last)):
        add_column(scope, node, column, x, source, factor)
