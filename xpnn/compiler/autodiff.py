"""Forward and reverse mode. Each walks the nodes between its inputs and outputs, and adds nodes by the rules.

A change that is zero is left out. Since the builder merges what they add, nested derivatives share their work.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xpnn.compiler.builder import broadcast, values_of
from xpnn.compiler.graph import BATCH, Node
from xpnn.compiler.namespace import TracingNamespace
from xpnn.compiler.rules import LINEAR, PARTIALS, Band, Only, as_function
from xpnn.compiler.tracer import Tracer


class Term(NamedTuple):
    """A part of a tangent or a cotangent: `value` where all of the conditions hold, and 0 elsewhere.

    The conditions are applied as late as they can be. So what `where` drops may be multiplied by NaN, and is still 0.
    """

    value: Node
    conditions: tuple[Node, ...] = ()


@dataclass(eq=False)
class Pullback:
    """The attribute of a "custom_vjp" node: from its cotangent to those of its inputs, of which None are zero."""

    function: Callable[[Node], Sequence[Node | None]]
    is_bypassed: bool = False
    """Forward mode has gone through the nodes behind it. Reverse mode must visit those anyway, and does all there."""


def path(xp: TracingNamespace, inputs: Collection[Node], outputs: Collection[Node]) -> list[Node]:
    """The nodes through which a change of the inputs reaches the outputs, in order."""
    variables, changing = set(inputs), dict[Node, list[Node]]()
    for node in xp.builder.between(inputs, outputs):
        if node.dtype.startswith("float") and node not in variables:
            sources = [arg for _, arg in _operands(node, variables) if arg in changing or arg in variables]
            if sources:
                changing[node] = sources
    needed = set(outputs)
    for node in reversed(changing):
        if node in needed:
            needed.update(changing[node])
    return [node for node in changing if node in needed]


def _operands(node: Node, variables: set[Node]) -> list[tuple[int, Node]]:
    """Those for which the node has a derivative, with their positions in its rule."""
    if node.op in PARTIALS:
        name, operands = as_function(node, variables)
        return [(position, arg) for position, arg in enumerate(operands) if PARTIALS[name][position] is not None]
    return list(enumerate(node.args))


def forward(xp: TracingNamespace, seeds: Mapping[Node, Node], outputs: Sequence[Node]) -> list[Node | None]:
    """The tangents of the outputs, from those of the inputs. Each broadcasts to its node's shape, or is None for 0."""
    tangents, variables = {node: Term(seed) for node, seed in seeds.items()}, set(seeds)
    for node in path(xp, seeds, outputs):
        terms: list[Term | Band] = []
        for position, arg in _operands(node, variables):
            if (tangent := tangents.get(arg)) is None:
                continue
            if node.op == "custom_vjp":
                node.pullback.is_bypassed = True
                terms += [] if position else [tangent]
            elif node.op in PARTIALS:
                terms.append(_times_partial(xp, tangent, node, position, variables, node.dtype))
            else:
                change = _applied(xp, _share_of_extreme(xp, tangent, node))
                terms.append(_as_term(LINEAR[node.op].forward(xp.builder, node, position, change)))
        if terms and not _is_zero(total := _sum(xp, terms, node)):
            tangents[node] = total
    return [_applied(xp, tangents[node]) if node in tangents else None for node in outputs]


def reverse(xp: TracingNamespace, seeds: Sequence[tuple[Node, Node]], inputs: Sequence[Node]) -> list[Node | None]:
    """The cotangents of the inputs, from pairs of an output and its cotangent. They are shaped as in `forward`."""
    variables, nodes = set(inputs), path(xp, inputs, [output for output, _ in seeds])
    changing = variables.union(nodes)
    terms: dict[Node, list[Term | Band]] = defaultdict(list)
    for output, seed in seeds:
        terms[output].append(Term(seed))
    for node in reversed(nodes):
        if node not in terms:
            continue
        cotangent = _sum(xp, terms.pop(node), node)
        if node.op == "custom_vjp" and node.pullback.is_bypassed:
            terms[node.args[0]].append(cotangent)
        elif node.op == "custom_vjp":
            whole = xp.builder.expand(_applied(xp, cotangent), node.shape)
            with xp.builder.merging(False):
                changes = node.pullback.function(whole)
            for arg, change in zip(node.args[1:], changes, strict=True):
                if change is not None:
                    terms[arg].append(Term(change))
        else:
            for position, arg in _operands(node, variables):
                if arg in changing:
                    terms[arg].append(_pulled_back(xp, cotangent, node, position, arg, variables))
    return [_applied(xp, _sum(xp, terms[node], node)) if node in terms else None for node in inputs]


def _pulled_back(
    xp: TracingNamespace, g: Term, node: Node, position: int, arg: Node, variables: set[Node]
) -> Term | Band:
    if node.op in PARTIALS:
        return _unbroadcast(xp, _times_partial(xp, g, node, position, variables, arg.dtype), node, arg)
    if node.op == "reduce":  # its transpose only broadcasts, so the conditions can wait
        return _share_of_extreme(xp, g, node)
    return _as_term(LINEAR[node.op].transpose(xp.builder, node, position, _applied(xp, g)))


def _times_partial(
    xp: TracingNamespace, term: Term, node: Node, position: int, variables: set[Node], dtype: str
) -> Term:
    name, operands = as_function(node, variables)
    rule, value, conditions = PARTIALS[name][position], Tracer(xp, term.value), term.conditions
    factor = rule(xp, *(Tracer(xp, each) for each in (node, *operands))) if callable(rule) else rule
    if isinstance(factor, Only):
        conditions, factor = tuple(dict.fromkeys((*conditions, factor.condition.node))), factor.factor
    if not isinstance(factor, Tracer):
        product = value if factor == 1 else -value
    else:
        product = factor if _is_one(term.value) else value * factor
    return Term(xp.builder.cast(product.node, dtype), conditions)


def _share_of_extreme(xp: TracingNamespace, term: Term, node: Node) -> Term:
    """The largest or the smallest term changes as the mean of those that equal it. Other nodes leave the term alone."""
    if node.op != "reduce" or node.reduction == "add":
        return term
    is_extreme = Tracer(xp, node.args[0]) == Tracer(xp, node)
    ties = xp.sum(xp.astype(is_extreme, node.dtype), axis=node.axis, keepdims=True)
    return Term((Tracer(xp, term.value) / ties).node, (*term.conditions, is_extreme.node))


def _unbroadcast(xp: TracingNamespace, term: Term, node: Node, arg: Node) -> Term:
    """Sum along the axes in which the node has repeated its operand."""
    kept = tuple(condition for condition in term.conditions if broadcast(condition.shape, arg.shape) == arg.shape)
    total = Tracer(xp, _applied(xp, term, but_for=kept))
    for axis in (0, 1):
        if arg.shape[axis] != node.shape[axis]:
            is_repeated = total.node.shape[axis] == 1
            total = total * Tracer(xp, node).shape[axis] if is_repeated else xp.sum(total, axis=axis, keepdims=True)
    return Term(total.node, kept)


def _applied(xp: TracingNamespace, term: Term, but_for: Collection[Node] = ()) -> Node:
    value = term.value
    for condition in term.conditions:
        if condition not in but_for:
            value = xp.builder.elementwise("where", condition, value, xp.builder.number(0, value.dtype))
    return value


def _as_term(change: Node | Band) -> Term | Band:
    return change if isinstance(change, Band) else Term(change)


def _is_one(node: Node) -> bool:
    return node.op == "literal" and node.value == 1


def _is_zero(term: Term) -> bool:
    """A slice of a seed may be."""
    return term.value.op == "constant" and not values_of(term.value).any()


def _sum(xp: TracingNamespace, parts: list[Term | Band], node: Node) -> Term:
    terms = [part for part in parts if isinstance(part, Term)]
    if bands := [part for part in parts if isinstance(part, Band)]:
        terms.append(Term(_stacked(xp, bands, node)))
    common = tuple(each for each in terms[0].conditions if all(each in term.conditions for term in terms))
    return Term(_add(xp, [_applied(xp, term, but_for=common) for term in terms]), common)


def _add(xp: TracingNamespace, values: list[Node]) -> Node:
    return sum((Tracer(xp, value) for value in values[1:]), Tracer(xp, values[0])).node


def _stacked(xp: TracingNamespace, bands: list[Band], node: Node) -> Node:
    """The sum of the bands as one concat, so that many slices of a matrix do not each cost a whole one."""
    b, (_, columns) = xp.builder, broadcast(*((1, rows.columns) for _, rows in bands))
    cuts = sorted({0, node.rows, *(edge for start, rows in bands for edge in (start, start + rows.rows))})
    addends: dict[int, list[Node]] = defaultdict(list)
    for start, rows in bands:
        inside = cuts[bisect.bisect_left(cuts, start) : bisect.bisect_right(cuts, start + rows.rows)]
        for top, bottom in itertools.pairwise(inside):
            addends[top].append(b.slice(rows, top - start, bottom - start))
    zero = [b.number(0, node.dtype)]
    return b.concat(
        [b.expand(_add(xp, addends[top] or zero), (bottom - top, columns)) for top, bottom in itertools.pairwise(cuts)]
    )


def mixes_examples(node: Node, changing: Collection[Node]) -> bool:
    """Whether the node makes one value of the changes of several examples."""
    return node.columns != BATCH and any(arg.columns == BATCH and arg in changing for arg in node.args)
