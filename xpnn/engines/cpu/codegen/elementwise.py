"""The instructions for each elementwise operation of the graph, with NumPy's meaning."""

import operator
from collections.abc import Callable

from xpnn.compiler.graph import SCALAR, Node
from xpnn.engines.cpu.codegen import transcendental
from xpnn.engines.cpu.codegen.types import BITS
from xpnn.engines.cpu.codegen.values import Value


def maximum(a: Value, b: Value) -> Value:
    """NaN if either is. The processor's own instruction would let a divergence pass as a number."""
    return b.differs(b).select(b, a.at_least(b))


def minimum(a: Value, b: Value) -> Value:
    return b.differs(b).select(b, a.at_most(b))


def _abs(x: Value) -> Value:
    return x.apply("fabs") if x.type.kind == "f" else (x < 0).select(-x, x)


def _remainder(a: Value, b: Value) -> Value:
    if a.type.kind != "f":  # dividing by 0 traps, and so can dividing by −1. Both leave 0, as dividing by 1 does.
        traps = b.equals(0) | b.equals(-1) if a.type.kind == "i" else b.equals(0)
        b = traps.select(1, b)
    rest = a % b
    return (rest.differs(0) & ((rest < 0) ^ (b < 0))).select(rest + b, rest)


def _shift(shift: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """LLVM leaves a shift by the whole width undefined, and NumPy shifts everything out."""

    def shifted(x: Value, places: Value) -> Value:
        width = BITS[x.type.dtype]
        everything = shift(shift(x, x.like(width - 1)), x.like(1))
        return (places.cast(f"uint{width}") < width).select(shift(x, places), everything)

    return shifted


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "remainder": _remainder,
    "negative": operator.neg,
    "abs": _abs,
    "maximum": maximum,
    "minimum": minimum,
    "sqrt": lambda x: x.apply("sqrt"),
    "floor": lambda x: x.apply("floor"),
    "exp": transcendental.exp,
    "expm1": transcendental.expm1,
    "log": transcendental.log,
    "log1p": transcendental.log1p,
    "tanh": transcendental.tanh,
    "sin": transcendental.sin,
    "cos": transcendental.cos,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
    "bitwise_left_shift": _shift(operator.lshift),
    "bitwise_right_shift": _shift(operator.rshift),
    "where": Value.select,
    "copy": lambda x: x,
}


def compute(node: Node, operands: list[Value]) -> Value:
    """The value of an elementwise node, from the values of its operands."""
    if node.op == "cast":
        return operands[0].cast(node.dtype)
    if node.op in ("maximum", "minimum") and node.args[1].op == "constant" and node.args[1].shape == SCALAR:
        x, limit = operands  # the tracer has made sure that the limit is a number, so one instruction does it
        return x.at_least(limit) if node.op == "maximum" else x.at_most(limit)
    return OPERATIONS[node.op](*operands)
