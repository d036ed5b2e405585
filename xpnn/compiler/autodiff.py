"""Forward and reverse mode. Each walks the nodes between its inputs and outputs, and adds nodes by the rules.

A change that is zero is left out. Since the builder merges what they add, nested derivatives share their work.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xpnn.compiler import supports
from xpnn.compiler.builder import are_equal, broadcast, values_of
from xpnn.compiler.graph import BATCH, Node
from xpnn.compiler.namespace import TracingNamespace
from xpnn.compiler.ranges import Ranges
from xpnn.compiler.rules import LINEAR, PARTIALS, Band, Only, as_function, cut_into_pieces
from xpnn.compiler.supports import Support, within
from xpnn.compiler.tracer import Tracer


class Change(NamedTuple):
    """A part of a tangent or a cotangent: `value` where all of the conditions hold, and 0 elsewhere.

    The conditions are applied as late as they can be. So what `where` drops may be multiplied by NaN, and is still 0.
    """

    value: Node
    conditions: tuple[Node, ...] = ()
    support: Support = ()
    """Conditions that have been applied. They must be applied again after a factor that may not be finite."""
    start: int | None = None
    """If `value` is only a `Band` of the whole, its first row."""

    @property
    def all_conditions(self) -> Support:
        return tuple(dict.fromkeys(self.conditions + self.support))

    def only_where(self, condition: Node) -> "Change":
        return self._replace(conditions=(*self.conditions, condition))


@dataclass(eq=False)
class Pullback:
    """The attribute of a "custom_vjp" node: from its cotangent to those of its inputs, of which None are zero."""

    function: Callable[[Node], Sequence[Node | None]]
    is_bypassed: bool = False
    """Forward mode has gone through the nodes behind it. Reverse mode must visit those anyway, and does all there."""


class Differentiation:
    """The derivatives of some outputs for some inputs."""

    def __init__(self, xp: TracingNamespace, inputs: Sequence[Node], outputs: Sequence[Node], ranges: Ranges) -> None:
        self.xp, self.builder, self.ranges = xp, xp.builder, ranges
        self.inputs, self.outputs, self.variables = inputs, outputs, set(inputs)
        self.equals_change_alike = all(x.op in ("data", "argument") for x in inputs)
        """Whether equal nodes change alike, as they do if no other node can equal an input."""
        self.path = self._path()
        """The nodes through which a change of the inputs reaches the outputs, in order."""
        self.follows_supports = not all(map(ranges.is_finite, outputs))

    def _path(self) -> list[Node]:
        changing = dict[Node, list[Node]]()
        for node in self.builder.between(self.inputs, self.outputs):
            if node.dtype.startswith("float") and node not in self.variables:
                sources = [arg for _, arg in self._operands(node) if arg in changing or arg in self.variables]
                if sources:
                    changing[node] = sources
        needed = set(self.outputs)
        for node in reversed(changing):
            if node in needed:
                needed.update(changing[node])
        return [node for node in changing if node in needed]

    def _operands(self, node: Node) -> list[tuple[int, Node]]:
        """Those for which the node has a derivative, with their positions in its rule."""
        if node.op in PARTIALS:
            name, operands = as_function(node, self.variables)
            if name == "alias" and self.equals_change_alike:
                return list(enumerate(operands))
            return [(position, arg) for position, arg in enumerate(operands) if PARTIALS[name][position] is not None]
        return list(enumerate(node.args))

    def forward(self, seeds: Sequence[Node]) -> list[Node | None]:
        """The tangents of the outputs, from those of the inputs. Each broadcasts to its node, or is None for 0."""
        tangents = {x: self._seed(seed) for x, seed in zip(self.inputs, seeds, strict=True)}
        for node in self.path:
            parts = self._pushed_forward(node, tangents)
            if not parts:
                continue
            total = self._sum(parts, node)
            if not _is_zero(total):
                tangents[node] = total
        return [self._applied(tangents[node]) if node in tangents else None for node in self.outputs]

    def reverse(self, seeds: Sequence[Node]) -> list[Node | None]:
        """The cotangents of the inputs, from those of the outputs. They are shaped as in `forward`."""
        changing = self.variables.union(self.path)
        parts: dict[Node, list[Change]] = defaultdict(list)
        for output, seed in zip(self.outputs, seeds, strict=True):
            parts[output].append(self._seed(seed))
        for node in reversed(self.path):
            if node not in parts:
                continue
            cotangent = self._sum(parts.pop(node), node)
            if node.op == "custom_vjp" and node.pullback.is_bypassed:
                parts[node.args[0]].append(cotangent)
            elif node.op == "custom_vjp":
                for arg, change in self._by_pullback(cotangent, node):
                    parts[arg].append(change)
            else:
                for position, arg in self._operands(node):
                    if arg in changing:
                        parts[arg].append(self._pulled_back(cotangent, node, position, arg))
        return [self._applied(self._sum(parts[node], node)) if node in parts else None for node in self.inputs]

    def _seed(self, seed: Node) -> Change:
        return Change(seed, support=supports.of_seed(self.builder, seed) if self.follows_supports else ())

    def _pushed_forward(self, node: Node, tangents: Mapping[Node, Change]) -> list[Change]:
        """The parts of a node's tangent."""
        moving = [(position, tangents[arg]) for position, arg in self._operands(node) if arg in tangents]
        if node.op == "custom_vjp":
            node.pullback.is_bypassed |= bool(moving)
            return [t for position, t in moving if position == 0]
        if node.op == "alias" and self.equals_change_alike:
            return [self._aliased(moving[0][1], moving[-1][1])] if node.args[1] in tangents else []
        if node.op == "multiply" and self.equals_change_alike and len(moving) == 2 and are_equal(*node.args):
            square = self.builder.like(node, node.args[0], node.args[0])
            cheaper = self._times_partial(moving[0][1], square, 0, node.dtype)
            by_parts = self._sum([self._times_partial(t, node, n, node.dtype) for n, t in moving], node)
            return [self._aliased(cheaper, by_parts)]
        if node.op in PARTIALS:
            return [self._times_partial(t, node, position, node.dtype) for position, t in moving]
        return [self._linear(self._share_of_extreme(t, node), node, n, is_forward=True) for n, t in moving]

    def _aliased(self, cheaper: Change, definition: Change) -> Change:
        """One of two equal tangents. A later derivative for one of two equal arrays needs the other."""
        if cheaper is definition or cheaper.conditions != definition.conditions:
            return definition
        return cheaper._replace(value=self.builder.mark("alias", cheaper.value, definition.value))

    def _pulled_back(self, g: Change, node: Node, position: int, arg: Node) -> Change:
        if node.op in PARTIALS:
            return self._unbroadcast(self._times_partial(g, node, position, arg.dtype), node, arg)
        if node.op == "reduce":  # its transpose only broadcasts, so the conditions can wait
            return self._share_of_extreme(g, node)
        return self._linear(g, node, position, is_forward=False)

    def _by_pullback(self, g: Change, node: Node) -> list[tuple[Node, Change]]:
        """The operands of a "custom_vjp" that get a cotangent, each with that."""
        b, support = self.builder, self._support(g)
        whole = b.expand(self._applied(g), node.shape)
        with b.merging(False):
            whole = b.mark("alias", whole, whole) if support else whole  # so that only the pullback has used it
            results = node.pullback.function(whole)
        pairs = [(arg, result) for arg, result in zip(node.args[1:], results, strict=True) if result is not None]
        if not support:
            return [(arg, Change(result)) for arg, result in pairs]
        guarded = supports.guarded(b, self.ranges, b.between([whole], [each for _, each in pairs]), {whole: support})
        results_and_supports = ((arg, *guarded(result)) for arg, result in pairs)
        return [(arg, Change(result, support=support)) for arg, result, support in results_and_supports]

    def _linear(self, change: Change, node: Node, position: int, *, is_forward: bool) -> Change:
        b, support = self.builder, self._support(change)
        rule = LINEAR[node.op].forward if is_forward else LINEAR[node.op].transpose
        guarded = supports.guarded_product(b, self.ranges, node, position, support, is_forward=is_forward)
        result = rule(b, guarded, position, self._applied(change))
        if self.follows_supports:
            support = supports.carried(b, node, position, support, is_forward=is_forward)
        if isinstance(result, Band):
            return Change(result.rows, support=support, start=result.start)
        return Change(result, support=support)

    def _times_partial(self, change: Change, node: Node, position: int, dtype: str) -> Change:
        xp, (name, operands) = self.xp, as_function(self.xp.sides.get(node, node), self.variables)
        rule, value, conditions = PARTIALS[name][position], Tracer(xp, change.value), change.conditions
        factor = rule(xp, *(Tracer(xp, each) for each in (node, *operands))) if callable(rule) else rule
        if isinstance(factor, Only):
            conditions, factor = (*conditions, factor.condition.node), factor.factor
        if not isinstance(factor, Tracer):
            product = value if factor == 1 else -value
        else:
            product = factor if _is_one(change.value) else value * factor
            if change.support and not self.ranges.is_finite(factor.node):
                conditions += change.support
        return Change(self.builder.cast(product.node, dtype), tuple(dict.fromkeys(conditions)), change.support)

    def _share_of_extreme(self, change: Change, node: Node) -> Change:
        """The largest or the smallest term changes as the mean of those that equal it. Other nodes change nothing."""
        if node.op != "reduce" or node.reduction == "add":
            return change
        xp, node = self.xp, self.xp.sides.get(node, node)
        is_extreme = Tracer(xp, node.args[0]) == Tracer(xp, node)
        ties = xp.sum(xp.astype(is_extreme, node.dtype), axis=node.axis, keepdims=True)
        return Change((Tracer(xp, change.value) / ties).node, (*change.conditions, is_extreme.node), change.support)

    def _unbroadcast(self, change: Change, node: Node, arg: Node) -> Change:
        """Sum along the axes in which the node has repeated its operand."""
        if arg.shape == node.shape:
            return change
        xp, support = self.xp, self._support(change)
        kept = tuple(each for each in change.conditions if broadcast(each.shape, arg.shape) == arg.shape)
        total = Tracer(xp, self._applied(change, but_for=kept))
        for axis in (0, 1):
            if arg.shape[axis] != node.shape[axis]:
                is_repeated = total.node.shape[axis] == 1
                total = total * Tracer(xp, node).shape[axis] if is_repeated else xp.sum(total, axis, keepdims=True)
                support = supports.summed(self.builder, support, axis)
        return Change(total.node, kept, support)

    def _support(self, change: Change) -> Support:
        """That of the change once it is applied, if anything needs it."""
        return change.all_conditions if self.follows_supports else ()

    def _applied(self, change: Change, but_for: Collection[Node] = ()) -> Node:
        return within(self.builder, change.value, [each for each in change.conditions if each not in but_for])

    def _sum(self, parts: list[Change], node: Node) -> Change:
        wholes = [part for part in parts if part.start is None]
        bands = [(Band(part.start, part.value), part.support) for part in parts if part.start is not None]
        if bands:
            support = supports.stacked(self.builder, bands, node.rows) if self.follows_supports else ()
            wholes.append(Change(self._stacked([band for band, _ in bands], node), support=support))
        if len(wholes) == 1:
            return wholes[0]
        common = tuple(each for each in wholes[0].conditions if all(each in part.conditions for part in wholes))
        total = self._add([self._applied(part, but_for=common) for part in wholes])
        return Change(total, common, supports.of_sum(self.builder, [self._support(part) for part in wholes]))

    def _add(self, values: list[Node]) -> Node:
        return sum((Tracer(self.xp, value) for value in values[1:]), Tracer(self.xp, values[0])).node

    def _stacked(self, bands: list[Band], node: Node) -> Node:
        """The sum of the bands as one concat, so that many slices of a matrix do not each cost a whole one."""
        b, (_, columns) = self.builder, broadcast(*((1, band.rows.columns) for band in bands))
        pieces = cut_into_pieces(b, bands, node.rows)
        zero = [b.number(0, node.dtype)]
        return b.concat([b.expand(self._add(addends or zero), (height, columns)) for height, addends in pieces])


def _is_one(node: Node) -> bool:
    return node.op == "literal" and node.value == 1


def _is_zero(change: Change) -> bool:
    """A slice of a seed may be."""
    return change.value.op == "constant" and not values_of(change.value).any()


def mixes_examples(node: Node, changing: Collection[Node]) -> bool:
    """Whether the node makes one value of the changes of several examples."""
    return node.columns != BATCH and any(arg.columns == BATCH and arg in changing for arg in node.args)
