"""Proves that a node and its derivatives are finite for all finite inputs, so that autodiff need not guard against NaN.

Sums and products of finite numbers are taken not to overflow.
"""

import array
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from xpnn.compiler.builder import unaliased, values_of
from xpnn.compiler.graph import Node
from xpnn.compiler.rules import as_function

LARGEST_EXPONENT = 80  # whose exp is still finite in float32


class Range(NamedTuple):
    """Bounds on finite values. An infinite bound says that none is known."""

    low: float = -math.inf
    high: float = math.inf


UNBOUNDED = Range()


class Ranges:
    """The ranges of nodes, worked out on demand. `inputs` count as finite, however they were computed."""

    def __init__(self, inputs: Collection[Node] = ()) -> None:
        self._known: dict[Node, Range | None] = dict.fromkeys(inputs, UNBOUNDED)

    def is_finite(self, node: Node) -> bool:
        known, waiting = self._known, [node]
        while waiting:  # a graph is too deep for recursion
            last = waiting[-1]
            unknown = [arg for arg in last.args if arg not in known] if last not in known else []
            if unknown:
                waiting += unknown
            elif waiting.pop() not in known:
                known[last] = _rounded(self._range(last), last.dtype)
        return known[node] is not None

    def _range(self, node: Node) -> Range | None:
        """None if the node or one of its derivatives may be infinite or NaN."""
        if node.op in ("constant", "literal"):
            values = values_of(node) if node.op == "constant" else np.array(node.value)
            bounds = Range(float(values.min()), float(values.max()))
            return bounds if all(map(math.isfinite, bounds)) else None
        if node.op == "count":
            return Range(low=1)
        if not node.dtype.startswith("float"):
            return Range(0, 1) if node.dtype == "bool" else UNBOUNDED
        if node.op == "erf":  # whatever can be proved of the steps to its value
            return Range(-1, 1) if self._known[node.args[1]] else None
        if node.op == "divide":
            name, args = as_function(node, set())
            if name == "logistic":  # a / (c + eᵘ), where eᵘ may overflow
                a, u, c, _ = map(self._known.get, args)
                return _times(a, Range(0, 1 / c.low)) if a and u and c and c.low > 0 else None
        operands = list(filter(None, map(self._known.get, node.args)))
        if len(operands) < len(node.args):
            return None
        return _image(node, *operands) if operands else UNBOUNDED


def _image(node: Node, a: Range, *others: Range) -> Range | None:
    """The range of an operation on finite operands."""
    b = others[0] if others else a
    match node.op:
        case "add":
            return Range(a.low + b.low, a.high + b.high)
        case "subtract":
            return Range(a.low - b.high, 0 if _subtracts_maximum(node) else a.high - b.low)
        case "negative":
            return Range(-a.high, -a.low)
        case "multiply":
            return Range(low=0) if node.args[0] is node.args[1] else _times(a, b)
        case "divide" | "remainder" if b.low <= 0 <= b.high:
            return None
        case "divide":
            return _times(a, Range(1 / b.high, 1 / b.low))
        case "abs":
            return Range(0, max(-a.low, a.high))
        case "maximum":
            return Range(max(a.low, b.low), max(a.high, b.high))
        case "minimum":
            return Range(min(a.low, b.low), min(a.high, b.high))
        case "tanh" | "sin" | "cos":
            return Range(-1, 1)
        case "exp" | "expm1":
            return _rising(node, a) if a.high <= LARGEST_EXPONENT else None
        case "sqrt" | "log":
            return _rising(node, a) if a.low > 0 else None
        case "log1p":
            return _rising(node, a) if a.low > -1 else None
        case "reduce" if node.reduction == "add":
            low = 1 if _is_shifted_exp(node.args[0], node.axis) else a.low
            return Range(low if low >= 0 else -math.inf, a.high if a.high <= 0 else math.inf)
        case "atan2":
            return None  # at the origin
    keeps_values = node.is_mark or node.is_lookup or node.op in ("reduce", "cast", "copy")
    return a if keeps_values else UNBOUNDED


def _rounded(bounds: Range | None, dtype: str) -> Range | None:
    """As the values are, so that a margin which float32 swallows proves nothing."""
    if bounds is None or dtype != "float32" or bounds == UNBOUNDED:
        return bounds
    return Range(*array.array("f", bounds))


def _rising(node: Node, a: Range) -> Range:
    return Range(*map(getattr(math, node.op), a))


def _times(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return Range(min(corners), max(corners))


def _subtracts_maximum(node: Node) -> bool:
    """Whether it is x − max(x, ...), which is how math keeps exp from overflowing."""
    x, largest = node.args
    while largest.is_mark:
        largest = largest.args[0]
    is_maximum = largest.op == "maximum" or (largest.op == "reduce" and largest.reduction == "maximum")
    return is_maximum and x in largest.args


def _is_shifted_exp(node: Node, axis: int) -> bool:
    """Whether it is exp(x − max x), as in softmax, which holds a 1 along the axis."""
    if node.op != "exp" or node.args[0].op != "subtract":
        return False
    x, largest = map(unaliased, node.args[0].args)
    return largest.op == "reduce" and largest.args == (x,) and largest.attr == ("maximum", axis)
