"""The table of derivatives. Its rows are written in operations that have rows themselves, so they nest to any order.

An elementwise operation has a diagonal Jacobian, so its partial derivatives serve both modes. The others are linear in
each operand that is not an index: forward mode applies them to the tangent, and reverse mode applies their transposes.
"""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpnn.backend import Array, Namespace
from xpnn.compiler.builder import GraphBuilder, are_equal, values_of
from xpnn.compiler.composites import other_leg
from xpnn.compiler.graph import SCALAR, Node
from xpnn.compiler.tracer import Tracer


class Only(NamedTuple):
    """A partial derivative that is `factor` where `condition` holds, and elsewhere a 0 that even NaN cannot spoil."""

    condition: Array
    factor: Array = 1


def _winner(xp: Namespace, wins: Array, a: Array, b: Array) -> Only:
    """A tie is shared, as in JAX and PyTorch. With abs′(0) = 0, that is right for smooth functions made of the two."""
    return _clipping(xp, wins, xp.where(a == b, xp.asarray(0.5, a.dtype), 1))


def _clipping(xp: Namespace, wins: Array, factor: Array = 1) -> Only:
    return Only(Tracer(xp, xp.builder.mark("clipping", wins.node)), factor)


def _power_rule(a: Array, b: Array) -> Only:
    """0⁰ has the slope 0. Elsewhere the exponent 0 needs no care, and its own derivative must not be dropped."""
    is_fixed = b.node.op in ("constant", "literal")
    return Only(b != 0 if is_fixed else (b != 0) | (a != 0), b * a ** (b - 1))


def _over_radius_squared(numerator: Array, a: Array, b: Array) -> Only:
    return Only(a * a + b * b != 0, numerator / (a * a + b * b))


Partial: TypeAlias = Callable[..., Any] | int | None

# For y = f(a, b, ...), the partial derivative for each operand as a function of (xp, y, a, b, ...). None is zero.
PARTIALS: dict[str, tuple[Partial, ...]] = {
    "add":       (1, 1),
    "subtract":  (1, -1),
    "negative":  (-1,),
    "multiply":  (lambda xp, y, a, b: b, lambda xp, y, a, b: a),
    "divide":    (lambda xp, y, a, b: 1 / b, lambda xp, y, a, b: -y * (1 / b)),
    "remainder": (1, lambda xp, y, a, b: -(a // b)),
    "abs":       (lambda xp, y, x: xp.sign(x),),
    "maximum":   (lambda xp, y, a, b: _winner(xp, a >= b, a, b), lambda xp, y, a, b: _winner(xp, b >= a, a, b)),
    "minimum":   (lambda xp, y, a, b: _winner(xp, a <= b, a, b), lambda xp, y, a, b: _winner(xp, b <= a, a, b)),
    "where":     (None, lambda xp, y, c, a, b: Only(c), lambda xp, y, c, a, b: Only(~c)),
    "sqrt":      (lambda xp, y, x: 1 / (2 * y),),
    "exp":       (lambda xp, y, x: y,),
    "expm1":     (lambda xp, y, x: y + 1,),
    "log":       (lambda xp, y, x: 1 / x,),
    "log1p":     (lambda xp, y, x: 1 / (1 + x),),
    "tanh":      (lambda xp, y, x: 1 - y * y,),
    "sin":       (lambda xp, y, x: xp.cos(x),),
    "cos":       (lambda xp, y, x: -xp.sin(x),),
    "floor":     (None,),
    "cast":      (1,),
    "copy":      (1,),
    # The first operand of a mark is its value.
    "stop_gradient": (None,),
    "sign":      (None, None),
    "must_stay_zero": (None, None),
    "singular":  (None, lambda xp, y, _, x: xp.asarray(math.nan, y.dtype)),
    "vector_norm": (1, None),
    "argument":  (1,),
    "alias":     (None, 1),
    "derivative": (1, None),
    "pow":       (None, lambda xp, y, _, a, b: _power_rule(a, b),
                        lambda xp, y, _, a, b: Only(a != 0, y * xp.log(a))),
    "logaddexp": (None, lambda xp, y, _, a, b: 1 / (1 + xp.exp(b - a)), lambda xp, y, _, a, b: 1 / (1 + xp.exp(a - b))),
    "asin":      (None, lambda xp, y, _, x: 1 / other_leg(xp, x)),
    "acos":      (None, lambda xp, y, _, x: -1 / other_leg(xp, x)),
    "atan2":     (None, lambda xp, y, _, a, b: _over_radius_squared(b, a, b),
                        lambda xp, y, _, a, b: _over_radius_squared(-a, a, b)),
    "asinh":     (None, lambda xp, y, _, x: 1 / xp.sqrt(1 + x * x)),
    "erf":       (None, lambda xp, y, _, x: 2 / math.sqrt(math.pi) * xp.exp(-(x * x))),
    "one_sided_maximum": (None, lambda xp, y, _, a, b: _clipping(xp, y > b),
                                lambda xp, y, _, a, b: _clipping(xp, y <= b)),
    # Compositions that `as_function` recognizes.
    "square":    (lambda xp, y, x: 2 * x,),
    "norm":      (lambda xp, y, x: Only(y != 0, 1 / (2 * y)),),
    "logistic":  (lambda xp, y, a, u, c, b: 1 / b, lambda xp, y, a, u, c, b: y * (c / b - 1), None, None),
}  # fmt: skip


def as_function(node: Node, variables: set[Node]) -> tuple[str, tuple[Node, ...]]:
    """The row of `PARTIALS` for a node, and its operands.

    In y = a / (c + eᵘ), and in the root of a sum of squares, the chain rule would multiply 0 by ∞ where the derivative
    is 0. So these have rows of their own, unless that would skip one of the `variables` to differentiate for.
    """
    if node.op == "multiply" and node.args[0] is node.args[1]:
        return "square", node.args[:1]
    if node.op == "sqrt" and terms_under_root(node, variables):
        return "norm", node.args
    if node.op == "divide" and node.args[1].op == "add":
        b = node.args[1]
        for c, power in (b.args, b.args[::-1]):
            if c.op in ("constant", "literal") and power.op == "exp" and variables.isdisjoint((b, power)):
                return "logistic", (node.args[0], power.args[0], c, b)
    return node.op, node.args


def terms_under_root(root: Node, variables: set[Node]) -> list[Node]:
    """The squares and absolute values whose sum or mean it is the root of. Empty if anything else is under it."""
    waiting, seen, terms = list(root.args), set(), []
    while waiting:
        node = waiting.pop()
        if node in variables:
            return []
        if node in seen:
            continue
        seen.add(node)
        larger = [arg for arg in node.args if arg.shape != SCALAR] or node.args[:1]
        is_scaled = len(larger) == 1 and (node.op == "multiply" or (node.op == "divide" and larger[0] is node.args[0]))
        if node.op == "abs" or (node.op == "multiply" and are_equal(*node.args)):
            terms.append(node)
        elif is_scaled:
            waiting += larger
        elif node.op in ("add", "transpose", "alias") or (node.op == "reduce" and node.reduction == "add"):
            waiting += node.args
        else:
            return []
    return terms


# Tangents and cotangents need only broadcast to the shape of their node, so that a seed costs nothing per example.


class Band(NamedTuple):
    """A matrix of zeros, but for `rows` from the row `start` on."""

    start: int
    rows: Node

    @property
    def stop(self) -> int:
        return self.start + self.rows.rows


def cut_into_pieces(b: GraphBuilder, bands: Sequence[Band], rows: int) -> list[tuple[int, list[Node]]]:
    """A matrix of that many rows, cut at every edge of a band: each piece's height, and the bands' parts in it."""
    cuts = sorted({0, rows, *(edge for band in bands for edge in (band.start, band.stop))})
    parts: dict[int, list[Node]] = defaultdict(list)
    for band in bands:
        inside = cuts[bisect.bisect_left(cuts, band.start) : bisect.bisect_right(cuts, band.stop)]
        for top, bottom in itertools.pairwise(inside):
            parts[top].append(b.slice(band.rows, top - band.start, bottom - band.start))
    return [(bottom - top, parts[top]) for top, bottom in itertools.pairwise(cuts)]


class Linear(NamedTuple):
    """An operation y that is linear in its operand x. Both functions take (builder, y, x's position, a change)."""

    forward: Callable[[GraphBuilder, Node, int, Node], Node | Band]
    transpose: Callable[[GraphBuilder, Node, int, Node], Node | Band]


def _tall(b: GraphBuilder, change: Node, like: Node) -> Node:
    """With all its rows, and perhaps still one column for all."""
    return b.expand(change, (like.rows, change.columns))


def _product(b: GraphBuilder, y: Node, position: int, t: Node) -> Node:
    left, right = y.args
    if position == 0:
        return b.matmul(b.expand(t, left.shape), right, *y.flips)
    return b.matmul(left, b.expand(t, right.shape) if y.flips[1] else _tall(b, t, right), *y.flips)


def _product_transposed(b: GraphBuilder, y: Node, position: int, g: Node) -> Node:
    """For Y = L R, dL = dY Rᵀ and dR = Lᵀ dY. An operand that was flipped gets the transpose of that."""
    (left, right), (flip_left, flip_right) = y.args, y.flips
    if position == 1 and not flip_right:
        return b.matmul(left, _tall(b, g, y), not flip_left, False)
    g = b.expand(g, y.shape)
    if position == 1:
        return b.matmul(g, left, True, flip_left)
    return b.matmul(right, g, flip_right, True) if flip_left else b.matmul(g, right, False, not flip_right)


def _same(b: GraphBuilder, y: Node, position: int, t: Node) -> Node:
    x, *indices = y.args
    return b.node(y.op, (b.expand(t, x.shape), *indices), y.shape, y.dtype)


def _take_rows_transposed(b: GraphBuilder, y: Node, position: int, g: Node) -> Node:
    """Row r sums the rows i of g whose index is r."""
    (x, index), g = y.args, b.expand(g, y.shape)
    taken = values_of(index)[:, 0].tolist() if index.op == "constant" and index.columns == 1 else []
    if len(set(taken)) == index.rows:
        sources = np.full((x.rows, 1), index.rows, np.int32)  # a row that was not taken points to one of zeros
        sources[taken, 0] = range(index.rows)
        zeros = [b.expand(b.number(0, g.dtype), (1, g.columns))] if x.rows > index.rows else []
        return b.take_rows(b.concat([g, *zeros]), b.constant(sources))
    rows = b.node("iota", (), (x.rows, 1), "int32")
    if index.columns == 1:
        return b.matmul(b.cast(b.elementwise("equal", rows, b.transpose(index)), g.dtype), g, False, False)
    total = None
    for i in range(index.rows):
        g_i, index_i = b.slice(g, i, i + 1), b.slice(index, i, i + 1)
        if x.columns == 1:  # a table that all examples look into, which may be long
            term = b.transpose(b.node("scatter", (g_i, index_i), (1, x.rows), g.dtype))
        else:
            term = b.elementwise("where", b.elementwise("equal", rows, index_i), g_i, b.number(0, g.dtype))
        total = term if total is None else b.elementwise("add", total, term)
    assert total is not None
    return total


def _offset(y: Node, position: int) -> int:
    """The row of a concat at which one of its operands starts."""
    return sum(arg.rows for arg in y.args[:position])


LINEAR: dict[str, Linear] = {
    "matmul": Linear(_product, _product_transposed),
    "transpose": Linear(lambda b, y, _, t: b.transpose(t), lambda b, y, _, g: b.transpose(g)),
    "reduce": Linear(
        lambda b, y, _, t: b.reduce("add", b.expand(t, y.args[0].shape) if y.axis else _tall(b, t, y.args[0]), y.axis),
        lambda b, y, _, g: g,
    ),
    "slice": Linear(
        lambda b, y, _, t: t if t.rows == 1 else b.slice(t, y.start, y.start + y.rows),
        lambda b, y, _, g: Band(y.start, _tall(b, g, y)),
    ),
    "concat": Linear(
        lambda b, y, n, t: Band(_offset(y, n), _tall(b, t, y.args[n])),
        lambda b, y, n, g: g if g.rows == 1 else b.slice(g, _offset(y, n), _offset(y, n + 1)),
    ),
    "take_rows": Linear(_same, _take_rows_transposed),
    "take_columns": Linear(
        _same, lambda b, y, _, g: b.node("scatter", (b.expand(g, y.shape), y.args[1]), y.args[0].shape, y.dtype)
    ),
    "scatter": Linear(
        _same, lambda b, y, _, g: b.node("take_columns", (b.expand(g, y.shape), y.args[1]), y.args[0].shape, y.dtype)
    ),
}
