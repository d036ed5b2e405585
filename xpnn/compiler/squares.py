"""Recognizes a plain sum of squares in a graph."""

import math

from xpnn.compiler.graph import SCALAR, Graph, Node


def is_sum_of_squares(graph: Graph, output: str) -> bool:
    """Whether an output adds up squares, each with the factor 1 or ½. A mean over some rows counts as their sum."""
    waiting, seen = [(graph.outputs[output], 1.0)], set()
    while waiting:
        node, factor = waiting.pop()
        if (node, factor) in seen:
            continue
        seen.add((node, factor))
        parts = _parts(graph, node, factor)
        if parts is not None:
            waiting += parts
        elif factor * _factor_on_square(graph, node) not in (1.0, 0.5):
            return False
    return True


def _factor_on_square(graph: Graph, node: Node) -> float:
    """The c of c · x · x, in whichever order that was multiplied. It is 0 for anything else, x⁴ included."""
    if node.op != "multiply":
        return 0.0
    for x, other in (node.args, node.args[::-1]):
        if x is other:
            return 0.0 if x.op == "multiply" and x.args[0] is x.args[1] else 1.0
        scaled = _parts(graph, other, 1.0) if other.op in ("multiply", "divide") else None
        if scaled and scaled[0][0] is x:
            return scaled[0][1]
    return 0.0


def _parts(graph: Graph, node: Node, factor: float) -> list[tuple[Node, float]] | None:
    """What `factor` times the node is the sum of, each with its own factor. None if it is no sum."""
    numbers = [_number(graph, arg) for arg in node.args]
    if _number(graph, node) == 0:  # as Python's `sum` starts
        return []
    if node.op in ("add", "concat", "slice", "copy", "cast") or _is_sum_over_rows(node):
        return [(arg, factor) for arg in node.args]
    if node.op == "divide" and numbers[1]:
        is_mean = _is_sum_over_rows(node.args[0]) and numbers[1] == node.args[0].args[0].rows
        return [(node.args[0], factor if is_mean else factor / numbers[1])]
    if node.op == "multiply":
        for arg, number in zip(node.args, reversed(numbers), strict=True):
            if number is not None:
                return [(arg, factor * number)]
    return None


def _is_sum_over_rows(node: Node) -> bool:
    return node.op == "reduce" and (node.reduction, node.axis) == ("add", 0)


def _number(graph: Graph, node: Node) -> float | None:
    """The value of a node that is one known number."""
    while node.op in ("cast", "copy"):
        node = node.args[0]
    if node.op == "constant" and node.shape == SCALAR:
        number = float(graph.constants[node.number].item())
        return number if math.isfinite(number) else None
    return node.value if node.op == "literal" else None
