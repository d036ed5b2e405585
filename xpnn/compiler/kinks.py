"""Forward mode that is right at a kink, such as that of |x| at 0, if the function as a whole is smooth there.

No slope at the kink will do: with 0, the second derivative of |x|² would be 0. So all kinks take the sides that they
have a little way off in one direction. Those pieces make up the function in a region that touches the point, and so
have all of its derivatives. Where that gives no answer, the derivative is NaN.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xpnn.compiler.autodiff import Change, Differentiation
from xpnn.compiler.graph import BATCH, Node
from xpnn.compiler.namespace import TracingNamespace
from xpnn.compiler.rules import terms_under_root
from xpnn.compiler.tracer import Tracer

# They have no derivative as far as other modes are concerned. Here their second operand must be watched.
WATCHED = ("sign", "must_stay_zero")


class PowerOfRoot(NamedTuple):
    """`factor` · `root` ** `exponent`, where the root is a norm and the factor is the same for all examples."""

    factor: Node
    root: Node
    exponent: int


class OneSided(Differentiation):
    """Derivatives for one of `xp.variables`. Those move in turn, each by far less than the one before."""

    def __init__(self, xp: TracingNamespace, variable: Node, outputs: Sequence[Node]) -> None:
        super().__init__(xp, [variable], outputs, xp.ranges)
        self._powers: dict[Node, PowerOfRoot] = {}

    def _operands(self, node: Node) -> list[tuple[int, Node]]:
        return [(1, node.args[1])] if node.op in WATCHED else super()._operands(node)

    def _pushed_forward(self, node: Node, tangents: Mapping[Node, Change]) -> list[Change]:
        if node in self.xp.harmless_ties or node.columns != BATCH:
            return super()._pushed_forward(node, tangents)
        if power := self._as_power_of_root(node):
            self._powers[node] = power
            if node.op == "multiply" and all(arg in self._powers for arg in node.args):
                return self._smooth_power(node, power, tangents)
        match node.op:
            case "abs" | "maximum" | "minimum":
                return self._piecewise(node, tangents)
            case "reduce" if node.reduction != "add":
                return self._extreme(node, tangents)
            case "sqrt" if terms := terms_under_root(node, self.variables):
                self._powers[node] = PowerOfRoot(self.builder.number(1, node.dtype), node, 1)
                return super()._pushed_forward(node, tangents) + self._root_of_zero(node, terms, tangents)
            case "multiply" if sign := _sign_factor(node):
                return self._signed(node, sign, tangents)
            case "must_stay_zero":
                return self._undefined(node, node.args[1:], tangents)
            case "sign":
                return self._undefined(node, node.args[1:], tangents, self._array(node) == 0)
            case "vector_norm":
                undefined = self._undefined(node, node.args[1:], tangents, self._array(node) == 0)
                return super()._pushed_forward(node, tangents) + undefined
            case "atan2" if not any(arg.op == "literal" and arg.value for arg in node.args[1:]):
                y, x = map(self._array, node.args[1:])
                undefined = self._undefined(node, node.args[1:], tangents, (y == 0) & (x == 0))
                return super()._pushed_forward(node, tangents) + undefined
        return super()._pushed_forward(node, tangents)

    def _piecewise(self, node: Node, tangents: Mapping[Node, Change]) -> list[Change]:
        """For abs, maximum and minimum. Pieces that stay tied must have the same derivatives."""
        nudged = self._nudged(node.args)
        self.xp.sides[node] = self.builder.like(node, *(each.node for each in nudged))
        gap = _gap([self._tangent(arg, tangents) for arg in node.args])
        return [*super()._pushed_forward(node, tangents), self._must_stay_zero(gap, node, _is_tie(nudged))]

    def _extreme(self, node: Node, tangents: Mapping[Node, Change]) -> list[Change]:
        """The same for the largest or the smallest of each column."""
        xp, (x,) = self.xp, node.args
        nudged, extreme = self._array(x), self._array(node)
        loser = -math.inf if node.reduction == "maximum" else math.inf
        for (slope,) in self._slopes([x]):
            nudged = xp.where(nudged == extreme, slope, loser)
            extreme = self._array(self.builder.like(node, nudged.node))
        xp.sides[node] = extreme.node
        is_extreme, t = nudged == extreme, self._tangent(x, tangents)
        is_first = xp.arange(x.rows)[:, None] == xp.argmax(is_extreme, axis=0, keepdims=True)
        first = xp.sum(xp.where(is_first, t, 0), axis=0, keepdims=True)
        gaps = xp.where(is_extreme & ~is_first, t - first, 0)
        return [*super()._pushed_forward(node, tangents), self._must_stay_zero(gaps, node)]

    def _root_of_zero(self, node: Node, terms: list[Node], tangents: Mapping[Node, Change]) -> list[Change]:
        """A norm has the slope of its cone in the one direction. Its curvature at the tip has no bound."""
        xp, (total,) = self.xp, node.args
        is_open = self._array(node) == 0
        if any(term.op == "abs" for term in terms):
            return self._undefined(node, terms, tangents, is_open)

        def summed(values: list[Tracer]) -> Tracer:
            """What is under the root, with these in place of the squares."""
            (result,) = Differentiation(xp, terms, [total], xp.ranges).forward([each.node for each in values])
            return self._array(result or self.builder.number(0, node.dtype))

        factors = [arg for term in terms for arg in term.args]
        t = [self._tangent(factor, tangents) for factor in factors]
        pairs = [(n, n + 1) for n in range(0, len(factors), 2)]  # a square's two factors may be equal arrays
        parts = []
        for v in self._slopes(factors):
            squared_length = summed([v[i] * v[j] for i, j in pairs])
            projection = summed([(v[i] * t[j] + v[j] * t[i]) / 2 for i, j in pairs])
            slope = self.builder.expand((projection / xp.sqrt(squared_length)).node, node.shape)
            is_moving = squared_length != 0
            parts.append(Change(self.builder.mark("singular", slope, total), ((is_open & is_moving).node,)))
            is_open = is_open & ~is_moving
        return parts + self._undefined(node, list(dict.fromkeys(factors)), tangents, is_open)

    def _as_power_of_root(self, node: Node) -> PowerOfRoot | None:
        """For r², (r / σ)², −r · r / 2 and the like."""
        powers = [self._powers.get(arg) for arg in node.args]
        first = next((power for power in powers if power), None)
        if first is None or node.op not in ("alias", "negative", "multiply", "divide"):
            return None
        if node.op == "alias":
            return powers[1]
        if node.op == "divide" and powers[1]:
            return None
        factors, exponent = [], 0
        for arg, power in zip(node.args, powers, strict=True):
            if power and power.root is first.root:
                factors.append(power.factor)
                exponent += power.exponent
            elif arg.columns != BATCH:
                factors.append(arg)
            else:
                return None
        return PowerOfRoot(self.builder.like(node, *factors), first.root, exponent)

    def _smooth_power(self, node: Node, power: PowerOfRoot, tangents: Mapping[Node, Change]) -> list[Change]:
        """At 0, the power rᵏ of r = √s changes by k/2 rᵏ⁻² ds, which is free of the root's kink for k = 2."""
        r, ds = self._array(power.root), self._tangent(power.root.args[0], tangents)
        slope = self._array(power.factor) * (power.exponent / 2) * r ** (power.exponent - 2)
        elsewhere = [part.only_where((r != 0).node) for part in super()._pushed_forward(node, tangents)]
        return [*elsewhere, Change((slope * ds).node, ((r == 0).node,))]

    def _signed(self, node: Node, sign: Node, tangents: Mapping[Node, Change]) -> list[Change]:
        """sign(x) · y is y on one side and −y on the other. It jumps only where y is not 0."""
        (x,) = self._nudged(sign.args[1:])
        self.xp.sides[node] = _with_sign(self.xp, node, self.xp.sign(x).node)
        y = node.args[1] if node.args[0] is sign else node.args[0]
        jumps = self._undefined(node, [sign], tangents, self._array(y) != 0)
        return super()._pushed_forward(node, {y: tangents[y]} if y in tangents else {}) + jumps

    def _undefined(
        self, node: Node, operands: Sequence[Node], tangents: Mapping[Node, Change], *where: Tracer
    ) -> list[Change]:
        """NaN wherever one of the operands moves."""
        return [self._must_stay_zero(self._tangent(x, tangents), node, *where) for x in operands if x in tangents]

    def _must_stay_zero(self, t: Tracer, node: Node, *where: Tracer) -> Change:
        """A part of the node's tangent that is 0 if t is, and else NaN. The same goes for all their derivatives."""
        xp = self.xp
        flags = xp._marked("must_stay_zero", xp.where(t == 0, xp.asarray(0, node.dtype), math.nan), t)
        flags = flags if flags.node.rows in (1, node.rows) else xp.sum(flags, axis=0, keepdims=True)
        return Change(flags.node, tuple(each.node for each in where))

    def _nudged(self, operands: Sequence[Node]) -> list[Tracer]:
        """Constants that compare as the operands do, with ties broken. A lone operand is compared with 0."""
        nudged = [self._constant(operand) for operand in operands]
        for slopes in self._slopes(operands):
            is_tie = _is_tie(nudged)
            nudged = [self.xp.where(is_tie, slope, each) for slope, each in zip(slopes, nudged, strict=True)]
        return nudged

    def _slopes(self, nodes: Sequence[Node]) -> list[list[Tracer]]:
        """For each variable that moves any of the nodes, how fast it moves each. A slope of NaN counts as 0."""
        xp, found = self.xp, []
        for variable in xp.variables:
            if (variable, *nodes) not in xp.slopes:
                direction = self.builder.constant(_direction(variable))
                xp.slopes[variable, *nodes] = OneSided(xp, variable, nodes).forward([direction])
            slopes = xp.slopes[variable, *nodes]
            if any(slopes):
                arrays = [self._constant(each or self.builder.number(0, nodes[0].dtype)) for each in slopes]
                found.append([xp.where(xp.isnan(each), 0, each) for each in arrays])
        return found

    def _tangent(self, node: Node, tangents: Mapping[Node, Change]) -> Tracer:
        return self._array(self._applied(tangents[node]) if node in tangents else self.builder.number(0, node.dtype))

    def _constant(self, node: Node) -> Tracer:
        return self._array(self.builder.mark("stop_gradient", node))

    def _array(self, node: Node) -> Tracer:
        return Tracer(self.xp, node)


def _direction(variable: Node) -> np.ndarray:
    """A column with irrational ratios, so that no plausible kink runs along it. For one input it is the seed."""
    return (1 / np.sqrt(1 + np.pi * np.arange(variable.rows)))[:, None].astype(variable.dtype)


def _is_tie(operands: list[Tracer]) -> Tracer:
    return operands[0] == (operands[1] if len(operands) > 1 else 0)  # type: ignore[no-any-return]


def _gap(tangents: list[Tracer]) -> Tracer:
    return tangents[0] - tangents[1] if len(tangents) > 1 else tangents[0]


def _sign_factor(node: Node) -> Node | None:
    """The sign in sign(x) · y. That is y on one side and −y on the other, so it is smooth for some y."""
    if node.op != "multiply" or node.args[0] is node.args[1]:
        return None
    return next((arg for arg in node.args if arg.op == "sign"), None)


def _with_sign(xp: TracingNamespace, product: Node, sign: Node) -> Node:
    old = _sign_factor(product)
    return xp.builder.like(product, *(sign if arg is old else arg for arg in product.args))


def choose_sides_of_signs(differentiation: Differentiation) -> None:
    """For first derivatives in any mode: in sign(x) · f(|x|), both factors take the side of the positive x."""
    xp, path = differentiation.xp, differentiation.path
    products = {node: sign.args[1] for node in path if node not in xp.sides and (sign := _sign_factor(node))}
    sizes = {node: node.args[0] for node in path if node.op == "abs" and node not in xp.sides}
    both = set(products.values()) & set(sizes.values())
    for node, x in (products | sizes).items():
        if x in both:
            positive = xp.where(Tracer(xp, x) == 0, 1, Tracer(xp, x))
            is_size = node in sizes
            xp.sides[node] = xp.abs(positive).node if is_size else _with_sign(xp, node, xp.sign(positive).node)
