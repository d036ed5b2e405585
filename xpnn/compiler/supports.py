"""Follows where a tangent or a cotangent is zero by construction, as it is for what `where` or a slice has dropped.

Such a zero times NaN must be zero. A zero that was computed, such as the slope of x² at 0, gets no such favour.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from xpnn.compiler.builder import GraphBuilder, broadcast, values_of
from xpnn.compiler.graph import BATCH, Node
from xpnn.compiler.ranges import Ranges
from xpnn.compiler.rules import LINEAR, Band, cut_into_pieces

Support: TypeAlias = tuple[Node, ...]
"""Conditions that broadcast to a matrix, which is zero unless they all hold."""

RESULT = 2  # the position of a product's result, after its operands


def within(b: GraphBuilder, value: Node, support: Sequence[Node]) -> Node:
    """The value, and 0 outside the support."""
    for condition in support:
        value = b.elementwise("where", condition, value, b.number(0, value.dtype))
    return value


def of_seed(b: GraphBuilder, seed: Node) -> Support:
    return _needed(b.constant(values_of(seed) != 0)) if seed.op == "constant" else ()


def of_sum(b: GraphBuilder, supports: Sequence[Support]) -> Support:
    common = tuple(each for each in supports[0] if all(each in support for support in supports))
    rests = [[each for each in support if each not in common] for support in supports]
    if not all(rests):
        return common
    return common + _needed(_joined(b, "bitwise_or", [_joined(b, "bitwise_and", rest) for rest in rests]))


def summed(b: GraphBuilder, support: Support, axis: int) -> Support:
    """That of the sums along an axis."""
    support = _without_clipping(support) if axis == 1 else support
    kept = tuple(each for each in support if each.shape[axis] == 1)
    if len(kept) == len(support):
        return kept
    mask = _joined(b, "bitwise_and", [each for each in support if each not in kept])
    if mask.op == "constant":
        return kept + _needed(b.constant(np.asarray(values_of(mask).any(axis, keepdims=True))))
    any_holds = b.cast(b.reduce("maximum", b.cast(mask, "int32"), axis), "bool")
    return (_joined(b, "bitwise_and", [*kept, any_holds]),)  # as one, or they would pile up from layer to layer


def stacked(b: GraphBuilder, bands: Sequence[tuple[Band, Support]], rows: int) -> Support:
    """That of a sum of bands, in a matrix with that many rows."""
    common = tuple(each for each in bands[0][1] if each.rows == 1 and all(each in support for _, support in bands))
    masks = []
    for band, support in bands:
        mask = _joined(b, "bitwise_and", [each for each in support if each not in common])
        masks.append(Band(band.start, _tall(b, mask, band.rows.rows)))
    pieces = [(_joined(b, "bitwise_or", parts), height) for height, parts in cut_into_pieces(b, masks, rows)]
    _, columns = broadcast(*((1, mask.columns) for mask, _ in pieces))
    if all(mask.op == "constant" for mask, _ in pieces):
        arrays = [np.broadcast_to(values_of(mask), (height, int(columns))) for mask, height in pieces]
        return common + _needed(b.constant(np.concatenate(arrays)))
    return (*common, b.concat([b.expand(mask, (height, columns)) for mask, height in pieces]))


def carried(b: GraphBuilder, y: Node, position: int, support: Support, *, is_forward: bool) -> Support:
    """That of a change after the rule of a linear operation y. For a `Band`, it is that of its rows."""
    rule = LINEAR[y.op].forward if is_forward else LINEAR[y.op].transpose
    match y.op, is_forward:
        case "matmul", _:
            return _shared(b, y, support, *((position, RESULT) if is_forward else (RESULT, position)))
        case "reduce", True:
            return summed(b, support, y.axis)
        case ("reduce", False) | ("concat", True) | ("slice", False):
            return support
        case "slice" | "concat" | "transpose", _:
            return _needed(*(_node(rule(b, y, position, each)) for each in support))
    only_looks_up = is_forward != (y.op == "scatter")
    if only_looks_up and not support:
        return ()
    ones = b.cast(_joined(b, "bitwise_and", support), y.dtype)  # the rule counts those that reach each element
    return (b.cast(_node(rule(b, y, position, ones)), "bool"),)


def guarded_product(
    b: GraphBuilder, ranges: Ranges, y: Node, position: int, support: Support, *, is_forward: bool
) -> Node:
    """A stand-in for y, whose other operand is 0 wherever it would meet nothing but the zeros of the change."""
    other = 1 - position
    if y.op != "matmul" or not support or ranges.is_finite(y.args[other]):
        return y
    args = list(y.args)
    args[other] = within(b, args[other], _shared(b, y, support, position if is_forward else RESULT, other))
    return Node(y.op, tuple(args), y.shape, y.dtype, y.attr)


def guarded(
    b: GraphBuilder, ranges: Ranges, nodes: Sequence[Node], supports: dict[Node, Support]
) -> Callable[[Node], tuple[Node, Support]]:
    """Follows supports through nodes that exist already, as those of a written backward pass do, and guards them.

    The result gives a node's replacement and its support.
    """
    new: dict[Node, Node] = {}
    for node in nodes:
        if node in supports or supports.keys().isdisjoint(node.args):
            continue
        given = [_everywhere_zero(b, arg) or supports.get(arg, ()) for arg in node.args]
        args = tuple(map(new.get, node.args, node.args))
        new[node], supports[node] = _guarded(b, ranges, node if args == node.args else b.like(node, *args), given)
    return lambda node: (new.get(node, node), supports.get(node, ()))


def _guarded(b: GraphBuilder, ranges: Ranges, y: Node, given: list[Support]) -> tuple[Node, Support]:
    """One node, from the supports of its operands."""
    position = next((n for n, support in enumerate(given) if support), 0)
    support = given[position]
    if y.op == "multiply" or (y.op == "divide" and position == 0):
        is_safe = ranges.is_finite(y.args[1 - position] if y.op == "multiply" else y)
        return y if is_safe else within(b, y, support), support
    if y.op in ("add", "subtract", "where"):
        return y, of_sum(b, given[-2:])
    if y.op == "concat":
        starts = itertools.accumulate((arg.rows for arg in y.args), initial=0)
        return y, stacked(b, list(zip(map(Band, starts, y.args), given, strict=True)), y.rows)
    if y.op in LINEAR and support and (position == 0 or y.op == "matmul"):
        product = guarded_product(b, ranges, y, position, support, is_forward=True)
        return y if product is y else b.like(y, *product.args), carried(b, y, position, support, is_forward=True)
    keeps_zeros = y.op in ("negative", "cast", "copy") or y.is_mark
    return y, given[0] if keeps_zeros else ()


def _shared(b: GraphBuilder, y: Node, support: Support, source: int, target: int) -> Support:
    """From one of a product's three matrices to another, along the axis that they have in common."""
    flip_left, flip_right = y.flips
    axes = ("ki" if flip_left else "ik", "jk" if flip_right else "kj", "ij")
    (common,) = set(axes[source]) & set(axes[target])
    support = support if source == RESULT else _without_clipping(support)
    support = summed(b, support, 1 - axes[source].index(common))
    return support if axes[source].index(common) == axes[target].index(common) else tuple(map(b.transpose, support))


def _without_clipping(support: Support) -> Support:
    """A maximum drops no NaN, and to search a layer or a batch for units that are off would slow down ReLU networks."""
    return tuple(each for each in support if each.op != "clipping" or each.columns != BATCH)


def _joined(b: GraphBuilder, op: str, masks: Sequence[Node]) -> Node:
    """The "bitwise_and" or the "bitwise_or" of any number of masks. That of constants is a constant."""
    if all(mask.op == "constant" for mask in masks):
        neutral = np.full((1, 1), op == "bitwise_and")
        return b.constant(functools.reduce(getattr(np, op), map(values_of, masks), neutral))
    return functools.reduce(functools.partial(b.elementwise, op), masks)


def _tall(b: GraphBuilder, mask: Node, rows: int) -> Node:
    """With that many rows. A constant stays one."""
    if mask.op == "constant":
        return b.constant(np.broadcast_to(values_of(mask), (rows, int(mask.columns))))
    return b.expand(mask, (rows, mask.columns))


def _needed(*conditions: Node) -> Support:
    """Those that may fail."""
    return tuple(each for each in conditions if each.op != "constant" or not values_of(each).all())


def _everywhere_zero(b: GraphBuilder, node: Node) -> Support:
    """A support that never holds, for the zeros that a rule or the math has filled in."""
    while node.op in ("copy", "argument"):
        node = node.args[0]
    return (_joined(b, "bitwise_or", []),) if node.op == "literal" and node.value == 0 else ()


def _node(change: Node | Band) -> Node:
    assert isinstance(change, Node)
    return change
