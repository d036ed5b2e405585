"""Numbers and elementwise operations in C99, with NumPy's meaning and no undefined behaviour.

Every expression made here can stand as an operand, so one with an operator has parentheses around it.
"""

import itertools
import math
from typing import Any

import numpy as np

from xpnn.compiler.graph import Node

TYPES = {
    "bool": "int", "int32": "int", "uint32": "unsigned", "int64": "long long", "uint64": "unsigned long long",
    "float32": "float", "float64": "double",
}  # fmt: skip
SUFFIXES = {"uint32": "u", "int64": "LL", "uint64": "ULL", "float32": "f"}

OPERATORS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/",
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
}  # fmt: skip
LOGICAL = {"bitwise_and": "({} && {})", "bitwise_or": "({} || {})", "bitwise_invert": "(!{})", "abs": "{}"}
LIBM = {"abs": "fabs"} | {name: name for name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "floor")}

# The bodies of functions of a and b, which are of the type T. U is T without a sign, and f is the suffix for math.h.
OF_FLOATS = {
    "maximum": "return b != b ? b : a < b ? b : a; /* NaN if either is */",
    "minimum": "return b != b ? b : a > b ? b : a; /* NaN if either is */",
    "remainder": "{T} rest = fmod{f}(a, b);\nreturn rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;",
    "tanh": "/* C libraries are far quicker at exp than at tanh, but near 0 this formula would lose digits. */\n"
    "double size = fabs(a), e = exp(-2 * size);\n"
    "return size < {small} ? tanh{f}(a) : ({T})copysign((1 - e) / (1 + e), a);",
}
SMALL_FOR_TANH = {"float32": 1e-6, "float64": 0.125}
# Integers always go through functions, where a compiler cannot warn that a comparison with a number is always true.
OF_UNSIGNED = {name: f"return a {operator} b;" for name, operator in OPERATORS.items()} | {
    "negative": "return 0 - a;",
    "abs": "return a;",
    "maximum": "return a < b ? b : a;",
    "minimum": "return a > b ? b : a;",
    "remainder": "return b == 0 ? 0 : a % b;",
    "bitwise_invert": "return ~a;",
    "bitwise_left_shift": "return ({U})b < {bits} ? ({T})(({U})a << b) : 0;",
    "bitwise_right_shift": "return b < {bits} ? a >> b : 0;",
}
OF_SIGNED = OF_UNSIGNED | {
    **{name: f"return ({{T}})(({{U}})a {OPERATORS[name]} ({{U}})b);" for name in ("add", "subtract", "multiply")},
    "negative": "return ({T})(0 - ({U})a);",
    "abs": "return a < 0 ? ({T})(0 - ({U})a) : a;",
    "remainder": "{T} rest = b == 0 || b == -1 ? 0 : a % b;\n"
    "return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;",
    "bitwise_right_shift": "{T} places = ({U})b < {bits} ? b : {bits} - 1;\n"
    "return a < 0 ? ~(~a >> places) : a >> places;",
}


def number(value: Any, dtype: str) -> str:
    """The shortest literal that gives this very value."""
    suffix = SUFFIXES.get(dtype, "")
    if not dtype.startswith("float"):
        is_lowest = dtype.startswith("int") and value == np.iinfo(dtype).min  # whose size alone does not fit
        return f"{int(value) + 1}{suffix} - 1" if is_lowest else f"{int(value)}{suffix}"
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return f"{float(np.format_float_scientific(value) if dtype == 'float32' else value)!r}{suffix}"


def operand(value: Any, dtype: str) -> str:
    """`number`, fit to follow an operator."""
    text = number(np.dtype(dtype).type(value), dtype)
    return f"({text})" if text.startswith("-") else text


def bare(expression: str) -> str:
    """Without the parentheses around the whole of it."""
    depths = itertools.accumulate((each == "(") - (each == ")") for each in expression[:-1])
    return expression[1:-1] if expression.startswith("(") and all(depths) else expression


class Operations:
    """Writes expressions, and collects the functions that they call under names that start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.definitions: dict[str, str] = {}

    def elementwise(self, node: Node, *args: str) -> str:
        if node.op == "cast":
            return self._cast(args[0], node.args[0].dtype, node.dtype)
        if node.op == "where":
            return "({} ? {} : {})".format(*args)
        return args[0] if node.op == "copy" else self.apply(node.op, node.args[0].dtype, *args)

    def apply(self, op: str, dtype: str, *args: str) -> str:
        """An operation on operands of `dtype`."""
        kind, T = np.dtype(dtype).kind, TYPES[dtype]
        f = "f" if dtype == "float32" else ""
        if kind == "b" and op in LOGICAL:
            return LOGICAL[op].format(*args)
        if kind == "f" and op in OPERATORS:
            return f"({args[0]} {OPERATORS[op]} {args[1]})"
        if kind == "f" and op in LIBM:
            return f"{LIBM[op]}{f}({bare(args[0])})"
        if kind == "f" and op == "negative":
            return f"(-{args[0]})"
        body = {"f": OF_FLOATS, "i": OF_SIGNED}.get(kind, OF_UNSIGNED)[op].format(
            T=T, U=TYPES.get(f"u{dtype}", T), f=f, bits=8 * np.dtype(dtype).itemsize, small=SMALL_FOR_TANH.get(dtype)
        )
        parameters = ", ".join(f"{T} {name}" for name in "ab"[: len(args)])
        return self._call(T, f"{op}_{dtype}", parameters, body, *args)

    def clamped(self, index: str, length: int) -> str:
        """An index that stays inside an axis, whatever it was."""
        return self._call(
            "int", "clamp", "int a, int last", "return a < 0 ? 0 : a > last ? last : a;", index, f"{length - 1}"
        )

    def _cast(self, x: str, source: str, dtype: str) -> str:
        if dtype == "bool":
            return self.apply("not_equal", source, x, "0")
        if dtype.startswith("float") or not source.startswith("float"):
            return f"({TYPES[dtype]}){x}"
        # C leaves it undefined for NaN and for what does not fit. Here that is out of range for every axis.
        limits = np.iinfo(dtype)
        fits = f"a {f'>= {limits.min:.1f}' if limits.min else '> -1.0'} && a < {limits.max + 1:.1f}"
        body = f"return {fits} ? ({TYPES[dtype]})a : {operand(limits.min or limits.max, dtype)};"
        return self._call(TYPES[dtype], f"to_{dtype}", "double a", body, x)

    def _call(self, result: str, name: str, parameters: str, body: str, *args: str) -> str:
        name, lines = f"{self.prefix}_{name}", body.replace("\n", "\n    ")
        self.definitions[name] = f"static inline {result} {name}({parameters})\n{{\n    {lines}\n}}"
        return f"{name}({', '.join(map(bare, args))})"
