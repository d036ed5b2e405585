"""Turns a W x + b W y into W (a x + b y), before reverse mode triples the cost of each product.

Every derivative of a network passes through the same weights and the same slopes. So a sum of derivatives, such as a
Laplacian or u_t − ν u_xx, can pass through them as one. A factor can move inside if it is the same down each column.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from xpnn.compiler.builder import GraphBuilder
from xpnn.compiler.graph import BATCH, Node

ARITHMETIC = ("add", "subtract", "negative", "multiply")
MOST_LEVELS = 128  # of arithmetic above a product that are looked through, which bounds the recursion


class Addend(NamedTuple):
    """± `core` times some factors."""

    core: Node
    factors: tuple[Node, ...] = ()
    is_negative: bool = False


def factored(builder: GraphBuilder, inputs: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
    """Nodes that equal the outputs but for rounding. Only what was made after the inputs is looked at."""
    nodes = builder.between(inputs, outputs)
    uses = Counter([*outputs, *outputs, *(arg for node in nodes for arg in node.args)])  # outputs must stay whole
    factoring = _Factoring(builder, nodes, uses)
    return [factoring.new(node) for node in outputs]


def _is_product(node: Node) -> bool:
    """Whether it applies one linear map to each column of its last operand."""
    if node.op == "reduce":
        return node.columns == BATCH and node.reduction == "add"
    return node.columns == BATCH and node.is_dense_product


class _Factoring:
    def __init__(self, builder: GraphBuilder, nodes: list[Node], uses: Counter[Node]) -> None:
        self.builder = builder
        self.levels: dict[Node, int] = {}
        """How far a node lies above a product, if nothing else needs either of them or what lies between."""
        for node in nodes:
            below = [self.levels[arg] for arg in node.args if arg in self.levels and node.op in ARITHMETIC]
            if uses[node] == 1 and (_is_product(node) or (len(below) > 0 and max(below) < MOST_LEVELS)):
                self.levels[node] = 1 + max(below, default=-1)
        inner = {arg for node in nodes if node.op in ARITHMETIC for arg in self._leading(node)}
        self._new: dict[Node, Node] = {}
        for node in nodes:
            args = tuple(map(self.new, node.args))
            self._new[node] = node if args == node.args else builder.like(node, *args)
            if node not in inner and node.op in ARITHMETIC:
                self._new[node] = self._sum([Addend(node)], is_whole=True)

    def new(self, node: Node) -> Node:
        return self._new.get(node, node)

    def _leading(self, node: Node) -> list[Node]:
        """The operands through which arithmetic leads to products. Of two factors, only one can."""
        leading = [arg for arg in node.args if arg in self.levels]
        return leading[:1] if node.op == "multiply" else leading

    def _products(self, addend: Addend, is_whole: bool = False) -> Iterator[Addend]:
        """The addend multiplied out, as far as that gives products."""
        node, factors, is_negative = addend
        if node.op in ARITHMETIC and (is_whole or node in self.levels):
            for arg in self._leading(node):
                others = [self.new(each) for each in node.args if each is not arg and node.op == "multiply"]
                flips_sign = node.op == "negative" or (node.op == "subtract" and arg is node.args[1])
                yield from self._products(Addend(arg, (*factors, *others), is_negative != flips_sign))
        elif node in self.levels:
            yield addend

    def _sum(self, addends: list[Addend], is_whole: bool = False) -> Node:
        """`is_whole` says that the only addend is being replaced, so that it may have several uses."""
        alike: dict[Hashable, list[Addend]] = defaultdict(list)
        for product in (product for addend in addends for product in self._products(addend, is_whole)):
            core, outside = product.core, sorted(id(factor) for factor in product.factors if factor.rows > 1)
            alike[core.attr, core.args[:-1], core.args[-1].shape, *outside].append(product)
        groups = [group for group in alike.values() if len(group) > 1]
        taken = {product.core for group in groups for product in group}
        rests = [(self._without(addend.core, taken), addend) for addend in addends]
        terms = [self._scaled(addend._replace(core=rest)) for rest, addend in rests if rest is not None]
        for group in groups:
            core, factors, _ = group[0]
            inside = self._sum([Addend(each.core.args[-1], self._coefficient(each)) for each in group])
            merged = self.builder.like(core, *map(self.new, core.args[:-1]), inside)
            terms.append(self._scaled(Addend(merged, tuple(factor for factor in factors if factor.rows > 1))))
        return functools.reduce(functools.partial(self.builder.elementwise, "add"), terms)

    def _without(self, node: Node, taken: set[Node]) -> Node | None:
        """The node with those products as zeros, or None if nothing is left."""
        if node in taken:
            return None
        leading = self._leading(node) if node.op in ARITHMETIC and taken else []
        args = [self._without(arg, taken) if arg in leading else self.new(arg) for arg in node.args]
        left = [arg for arg in args if arg is not None]
        if len(left) == len(args):
            return self.new(node) if left == [*map(self.new, node.args)] else self.builder.like(node, *left)
        if not left or node.op == "multiply":
            return None
        return self.builder.elementwise("negative", *left) if node.op == "subtract" and args[0] is None else left[0]

    def _coefficient(self, product: Addend) -> tuple[Node, ...]:
        """The sign and the factors that move inside, as one factor at most."""
        factors = [factor for factor in product.factors if factor.rows == 1]
        if product.is_negative:
            factors.append(self.builder.number(-1, product.core.dtype))
        return (self._scaled(Addend(factors[0], tuple(factors[1:]))),) if factors else ()

    def _scaled(self, addend: Addend) -> Node:
        return functools.reduce(functools.partial(self.builder.elementwise, "multiply"), addend.factors, addend.core)
