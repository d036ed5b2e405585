"""The loop that takes elementwise work down the columns of a block.

A short column's last vector is mostly padding: ten rows fill two vectors of eight. Where the work is slow, as roots and
exponentials are, the ends of several columns are bundled into one vector.
"""

from collections.abc import Callable

from xpnn.compiler.graph import FLOAT_FUNCTIONS, LOOKUPS
from xpnn.engines.cpu.scope import Position, Scope
from xpnn.engines.cpu.values import Value

SLOW = {*FLOAT_FUNCTIONS, "divide"} - {"floor"}
MOST_COLUMNS = 4  # in a bundle. Each has its own loads and stores.
MOST_WHOLE_VECTORS = 3  # a longer column would gain too little


def walk(
    scope: Scope, rows: tuple[Value | int, Value | int], columns: tuple[Value, Value], visit: Callable[[Position], None]
) -> None:
    """Call `visit` with positions that cover some rows and columns of the kernel's nodes."""
    code, nodes = scope.code, scope.kernel.nodes
    lanes = scope.lanes(nodes)
    bundled, whole = _columns_in_a_bundle(scope, lanes), nodes[0].rows // lanes * lanes
    origin = scope.origin(nodes, lanes if bundled > 1 else scope.lanes(nodes, nodes[0].rows))

    def down(first: Value, last: Value, bottom: Value | int) -> None:
        with code.loop(first, last) as column, scope.down(scope.column(nodes, origin, column), rows[0], bottom) as at:
            visit(at)

    if bundled == 1:
        down(*columns, rows[1])
        return
    with code.loop(*columns, bundled) as first:
        if whole:
            down(
                first,
                columns[1].at_most(first + bundled),
                whole if isinstance(rows[1], int) else rows[1].at_most(whole),
            )
        with code.when(code.index(rows[1]) > code.index(rows[0]).at_least(whole)):
            bundle = tuple((first + n).at_most(columns[1] - 1) for n in range(bundled))  # the last may repeat
            visit(origin.moved(row=code.constant(whole), bundle=bundle))


def _columns_in_a_bundle(scope: Scope, lanes: int) -> int:
    whole, rest = divmod(scope.kernel.nodes[0].rows, lanes)
    operations = {node.op for node in scope.expressions(scope.kernel.nodes) if node not in scope.kernel.reads}
    if not rest or whole > MOST_WHOLE_VECTORS or not operations & SLOW or operations & {*LOOKUPS, "iota"}:
        return 1
    if scope.most(scope.kernel.nodes[0].columns) < MOST_COLUMNS:
        return 1
    return min(MOST_COLUMNS, lanes >> (rest - 1).bit_length())
