"""The loop that takes elementwise work down the columns of a block.

A short column's last vector is mostly padding: ten rows fill two vectors of eight. Where the work is slow, as roots and
exponentials are, the ends of several columns are bundled into one vector.
"""

from collections.abc import Callable

from xpnn.compiler.graph import Node
from xpnn.engines.cpu.codegen.scope import Position, Scope
from xpnn.engines.cpu.codegen.values import Value

MOST_COLUMNS = 4  # in a bundle. Each has its own loads and stores.
MOST_WHOLE_VECTORS = 3  # a longer column would gain too little
MOST_UNROLLED = 64  # operations in a column, up to which its loop would take longer than they do
BUNDLING_SAVES, UNROLLING_SAVES = 20, 4  # multiply-adds for an element

Span = tuple[Value, Value]


def walk(scope: Scope, rows: Span | None, columns: Span, visit: Callable[[Position], None]) -> None:
    """Call `visit` with positions that cover some columns of the kernel's nodes: some of their rows, or else all."""
    code, nodes, length = scope.code, scope.kernel.nodes, scope.kernel.nodes[0].rows
    expressions = scope.expressions(nodes)
    computed = [node for node in expressions if node not in scope.kernel.reads]
    is_slow = any(map(_is_slow, computed))
    share = length * scope.memory.most(nodes[0].columns) / scope.memory.step_work
    least_saving = code.target.tuning.least_saving_of_unrolling
    bundled = _columns_in_a_bundle(scope, computed) if is_slow and share * BUNDLING_SAVES >= least_saving else 1
    origin = scope.origin(nodes, scope.lanes(nodes) if bundled > 1 else scope.lanes(nodes, length))
    top, bottom = rows or (0, scope.end_of_column(length, origin.lanes))

    def down(first: Value, last: Value, end: Value | int) -> None:
        with code.loop(first, last) as column, scope.down(scope.column(nodes, origin, column), top, end) as at:
            visit(at)

    is_light = not is_slow and len(expressions) * length <= MOST_UNROLLED * origin.lanes
    if bundled > 1:
        whole = length // origin.lanes * origin.lanes
        with code.loop(*columns, bundled) as first:
            if whole:
                down(first, columns[1].at_most(first + bundled), rows[1].at_most(whole) if rows else whole)
            with code.when(code.index(top).at_least(whole) < bottom):
                bundle = tuple((first + n).at_most(columns[1] - 1) for n in range(bundled))  # the last may repeat
                visit(origin.moved(row=code.constant(whole), bundle=bundle))
    elif rows is None and is_light and share * UNROLLING_SAVES >= least_saving:
        with code.loop(*columns) as column:
            start = scope.column(nodes, origin, column)
            for row in range(0, length, origin.lanes):
                visit(start.moved(row=code.constant(row)))
    else:
        down(*columns, bottom)


def _is_slow(node: Node) -> bool:
    return node.op == "divide" or (node.operation.floats_only and node.op != "floor")


def _columns_in_a_bundle(scope: Scope, computed: list[Node]) -> int:
    lanes, (rows, columns) = scope.lanes(scope.kernel.nodes), scope.kernel.nodes[0].shape
    whole, rest = divmod(rows, lanes)
    is_worthwhile = rest and whole <= MOST_WHOLE_VECTORS and scope.most(columns) >= MOST_COLUMNS
    # These are computed from the position, which in a bundle is several. An iota is a leaf, so it counts as read.
    uses_position = any(node.is_lookup for node in computed) or any(node.op == "iota" for node in scope.kernel.reads)
    if not is_worthwhile or uses_position:
        return 1
    return min(MOST_COLUMNS, lanes >> (rest - 1).bit_length())
