"""Refuses to train on a derivative for the inputs that a kink inside the network makes wrong.

Where a slope jumps, the second derivative is a spike of no width. Differentiating the pieces misses it, so to an
equation a piecewise linear network has no curvature at all. The graph tells how often each kink is differentiated.
Whether that leaves a jump is for `jumps` to find, since a kink may cancel, or be as mild as that of max(x, 0)³.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from xpnn.backend import Array
from xpnn.compiler.builder import GraphBuilder, values_of
from xpnn.compiler.graph import Node
from xpnn.compiler.jumps import Stretch, has_pieces, is_cut, lowest_order_that_jumps, operands
from xpnn.compiler.namespace import TracingNamespace, Watched

WHAT_JUMPS = {0: "value", 1: "slope"}
Rows: TypeAlias = Mapping[Node, np.ndarray]
"""For some nodes, a vector with an entry for each row."""


def watch_kinks(xp: TracingNamespace, name: str, X: Array, Y: Array) -> None:
    """Have `check_smoothness` look at the kinks on the way from X to Y. It passes over all others."""
    xp.watched.append(Watched(name, xp.asarray(X).node, xp.asarray(Y).node))


def check_smoothness(xp: TracingNamespace, trained: Array) -> None:
    """Raise if what is `trained` on needs a derivative of a higher order than a watched function has."""
    if not xp.variables:
        return
    builder = xp.builder
    owners = {
        node: watched
        for watched in xp.watched
        for node in builder.between([watched.X], [watched.Y])
        if node is not watched.X
    }
    for u, needed, derivatives in _differentiated(builder, trained.node, np.ones(trained.node.rows, bool)):
        kinks = [node for node in needed if has_pieces(node) and node in owners and node not in xp.harmless_ties]
        if len(derivatives) < 2 or not kinks:
            continue
        orders = _orders(builder, u, derivatives)
        for kink in kinks:
            order = int(np.max(orders[kink] * needed[kink]))
            if order < 2:
                continue
            sources = {source: orders[source] > 0 for source in _sources(kink, owners, orders)}
            jump = lowest_order_that_jumps(Stretch(sources, kink, list(needed)), order)
            if jump is not None:
                raise ValueError(_explanation(owners[kink].name, order, jump))


def _explanation(name: str, order: int, jump: int) -> str:
    return (
        f"Training takes a derivative of order {order} for the inputs through {name}, whose "
        f"{WHAT_JUMPS.get(jump, f'derivative of order {jump}')} jumps from one piece to the next. The derivative "
        "misses all that happens at those kinks, so the loss could be low for a wrong solution. Use a smooth "
        'activation, such as "tanh", "silu" or "sine" in place of "relu", which is the default of MLP, and no '
        "piecewise layer on these inputs. Or write the loss in derivatives of a lower order, as in a weak form."
    )


def _differentiated(
    builder: GraphBuilder, u: Node, rows: np.ndarray, derivatives: tuple[Node, ...] = ()
) -> Iterator[tuple[Node, Rows, tuple[Node, ...]]]:
    """Each array whose derivative goes into those rows of u, and u: with the rows it needs, and its `derivatives`."""
    needed, nodes = {u: rows}, builder.up_to(u)
    for node in filter(needed.__contains__, reversed(nodes)):
        if node.op == "derivative":
            yield from _differentiated(builder, node.args[1], needed[node], (*derivatives, node))
            continue
        # What is a constant to the gradient for the weights is still trained on, as a target is.
        args = node.args if node.op == "stop_gradient" and not derivatives else operands(node)
        for position, arg in enumerate(args):
            mask = _needed_rows(node, needed[node], position, arg)
            if mask.any():
                needed[arg] = mask | needed.get(arg, False)
    yield u, {node: needed[node] for node in nodes if node in needed}, derivatives


def _needed_rows(node: Node, rows: np.ndarray, position: int, arg: Node) -> np.ndarray:
    """Which rows of an operand go into some rows of the node."""
    if node.op == "slice":
        return np.pad(rows, (node.start, arg.rows - node.start - node.rows))
    if node.op == "concat":
        start = sum(each.rows for each in node.args[:position])
        return rows[start : start + arg.rows]
    if node.op == "take_rows" and position == 0 and node.args[1].op == "constant":
        return np.isin(np.arange(arg.rows), values_of(node.args[1])[rows])
    return rows if _keeps_rows(node, arg) else np.ones(arg.rows, bool)


def _keeps_rows(node: Node, arg: Node) -> bool:
    """Whether each row of the node is made of the same row of the operand."""
    return (node.is_elementwise or node.is_mark) and arg.rows == node.rows


def _orders(builder: GraphBuilder, u: Node, derivatives: Iterable[Node]) -> Rows:
    """For each row of each node before u, how many of the derivatives are for an input that moves it."""
    orders: dict[Node, np.ndarray] = defaultdict(lambda: np.zeros(1, int))
    for derivative in derivatives:
        variable, row = derivative.input_row
        moving = {variable: np.arange(variable.rows) == row}
        for node in builder.between([variable], [u]):
            if node is not variable and any(arg in moving for arg in operands(node)):
                moving[node] = _moving_rows(node, moving)
        for node, rows in moving.items():
            orders[node] = orders[node] + rows
    return orders


def _moving_rows(node: Node, moving: Rows) -> np.ndarray:
    """Which rows may change, from those of the operands."""
    args = operands(node)
    rows = [moving.get(arg, np.zeros(arg.rows, bool)) for arg in args]
    known = [values_of(arg) for arg in args if arg.op == "constant"]
    match node.op:
        case "slice":
            return rows[0][node.start : node.start + node.rows]
        case "concat":
            return np.concatenate(rows)
        case "take_rows" if known and args[0] in moving:
            return np.asarray(np.any(rows[0][known[0]], axis=1))
        case "matmul" if known and args[1] in moving:
            matrix = known[0].T if node.flips[0] else known[0]
            return np.asarray(np.any(matrix[:, rows[1]], axis=1))
    moves = np.zeros(node.rows, bool)
    for arg, each in zip(args, rows, strict=True):
        moves |= each if _keeps_rows(node, arg) else each.any()
    return moves & np.any(known[0], axis=1) if node.op == "multiply" and known else moves


def _sources(kink: Node, owners: Mapping[Node, Watched], orders: Rows) -> list[Node]:
    """What moves the kink: the input of its function, or the last products with weights inside that."""
    seen, sources, waiting = set(), [], [kink]
    while waiting:
        node = waiting.pop()
        if node in seen or not orders[node].any():
            continue
        seen.add(node)
        if is_cut(node) or owners.get(node) is not owners[kink]:
            sources.append(node)
        else:
            waiting += operands(node)
    return sources
