"""Elementwise operations and reductions with NumPy's meaning, from the operators that ONNX Runtime 1.20 has.

Each is one operator where that will do, and otherwise a few that are as exact.
"""

import math

import numpy as np

from xpnn.export.onnx_writer import OnnxWriter

OPERATORS = {
    "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "tanh": "Tanh", "sin": "Sin", "cos": "Cos", "floor": "Floor",
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "abs": "Abs",
    "maximum": "Max", "minimum": "Min", "equal": "Equal", "less": "Less", "less_equal": "LessOrEqual",
    "bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor", "bitwise_invert": "BitwiseNot",
    "where": "Where",
}  # fmt: skip
LOGICAL_OPERATORS = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "bitwise_invert": "Not"}
REDUCTIONS = {"add": "ReduceSum", "maximum": "ReduceMax", "minimum": "ReduceMin"}
# Many operators take only signed numbers, so these dtypes borrow one that holds the same bits.
SIGNED = {"bool": "int32", "uint32": "int32", "uint64": "int64"}


def elementwise(writer: OnnxWriter, operation: str, dtype: str, *args: str) -> str:
    """`operation` on operands of `dtype`."""
    op, x = writer.op, args[0]

    def number(value: float) -> str:
        return writer.constant([[value]], dtype)

    def is_number(name: str, value: float) -> bool:
        return name in writer.constants and writer.constants[name].tolist() == [[value]]

    match operation:
        case "maximum" if dtype == "float32" and is_number(args[1], 0):
            return op("Relu", x)  # which runtimes fuse into the product before it
        case "maximum" | "minimum" if dtype == "int64":  # Max and Min compare them wrongly in 1.22 to 1.28
            return op("Where", op("Greater" if operation == "maximum" else "Less", *args), *args)
        case "divide" if is_number(x, 1):  # old runtimes can crash as they fuse 1 / y into a product
            return op("Reciprocal", args[1])
        case "not_equal":
            return op("Not", elementwise(writer, "equal", dtype, *args))
        case "sqrt" if dtype == "float32":  # old runtimes make NaN of infinity
            return op("Where", op("Equal", x, number(math.inf)), x, op("Sqrt", x))
        case "cos" if dtype == "float64":  # 1 − 2 sin²(x / 2), since adding π / 2 to a large x would round it
            sine = op("Sin", op("Mul", x, number(0.5)))
            return op("Sub", number(1), op("Mul", op("Add", sine, sine), sine))
        case "expm1":  # eˣ − 1 = tanh(x / 2) (eˣ + 1), where nothing cancels
            half_tanh = op("Tanh", op("Mul", x, number(0.5)))
            return op("Mul", half_tanh, op("Add", op("Exp", x), number(1)))
        case "log1p":  # log u, where u = 1 + x, less what the rounding of u added to it
            u = op("Add", x, number(1))
            excess = op("Div", op("Sub", op("Sub", u, number(1)), x), u)
            return op("Sub", op("Log", u), op("Where", op("IsNaN", excess), number(0), excess))
        case "remainder":
            return _remainder(writer, dtype, *args)
        case "bitwise_left_shift":
            return _shift(writer, "LEFT", dtype, *args)
        case "bitwise_right_shift":
            return _shift(writer, "RIGHT", dtype, *args)
        case _ if dtype == "bool" and operation in LOGICAL_OPERATORS:
            return op(LOGICAL_OPERATORS[operation], *args)
        case "abs" if dtype in SIGNED:
            return x
        case "equal" | "less" | "less_equal" if dtype in SIGNED:
            return op(OPERATORS[operation], *(_signed_in_order(writer, arg, dtype) for arg in args))
        case "add" | "subtract" | "multiply" | "negative" if dtype in SIGNED:
            signed = [writer.cast(arg, SIGNED[dtype]) for arg in args]
            return writer.cast(op(OPERATORS[operation], *signed), dtype)
        case "where" if dtype in SIGNED:
            signed = [writer.cast(arg, SIGNED[dtype]) for arg in args[1:]]
            return writer.cast(op("Where", x, *signed), dtype)
    return op(OPERATORS[operation], *args)


def reduce(writer: OnnxWriter, reduction: str, dtype: str, x: str, axis: int) -> str:
    """The `reduction` along `axis`, which is kept."""
    op, axes = writer.op, writer.constant([axis])
    if dtype.startswith("float"):
        result = op(REDUCTIONS[reduction], x, axes)
        if reduction == "add":
            return result
        size = op("ReduceSum", op("Abs", x), axes)  # ReduceMax and ReduceMin pass over a NaN
        return op("Where", op("IsNaN", size), size, result)
    if reduction == "add":  # newer runtimes round a ReduceSum of integers, and do not let it wrap around
        sums = op("CumSum", writer.cast(x, SIGNED.get(dtype, dtype)), writer.constant(axis))
        return writer.cast(op("Gather", sums, writer.constant([-1]), axis=axis), dtype)
    if dtype == "int32":
        return op(REDUCTIONS[reduction], x, axes)
    # ReduceMax and ReduceMin take no unsigned integers, and some runtimes compare int64 wrongly in them.
    keys = _signed_in_order(writer, x, dtype) if dtype in SIGNED else x
    return op("GatherElements", x, op("ArgMax" if reduction == "maximum" else "ArgMin", keys, axis=axis), axis=axis)


def _signed_in_order(writer: OnnxWriter, x: str, dtype: str) -> str:
    """Signed integers that compare as the unsigned ones do."""
    top_bit = writer.constant(np.iinfo(SIGNED[dtype]).min, SIGNED[dtype])
    return writer.op("BitwiseXor", writer.cast(x, SIGNED[dtype]), top_bit)


def _remainder(writer: OnnxWriter, dtype: str, x: str, divisor: str) -> str:
    op, zero, one = writer.op, writer.constant(0, dtype), writer.constant(1, dtype)
    if dtype.startswith("float"):  # fmod has the sign of the dividend, not of the divisor
        rest = op("Mod", x, divisor, fmod=1)
        is_opposite = op("Less", op("Mul", rest, op("Sign", divisor)), zero)
        return op("Where", is_opposite, op("Add", rest, divisor), rest)
    # Dividing by 0 ends the process, and so can dividing by −1. Both leave 0 in NumPy, as dividing by 1 does.
    if dtype in SIGNED:
        return op("Mod", x, op("Max", divisor, one))
    traps = op("Or", op("Equal", divisor, zero), op("Equal", divisor, writer.constant(-1, dtype)))
    return op("Mod", x, op("Where", traps, one, divisor))


def _shift(writer: OnnxWriter, direction: str, dtype: str, x: str, places: str) -> str:
    """ONNX shifts unsigned integers alone. A negative one goes right by way of its complement."""
    op = writer.op
    if dtype not in SIGNED:
        flip, unsigned = writer.constant(0, dtype), f"u{dtype}"
        if direction == "RIGHT":
            flip = op("Neg", writer.cast(op("Less", x, flip), dtype))
        operands = [writer.cast(value, unsigned) for value in (op("BitwiseXor", x, flip), places)]
        return op("BitwiseXor", writer.cast(_shift(writer, direction, unsigned, *operands), dtype), flip)
    # Old runtimes leave a shift by the whole width undefined, so the last place is a shift of its own.
    most = op("Min", places, writer.constant(np.iinfo(dtype).bits - 1, dtype))
    last = op("Min", op("BitwiseXor", places, most), writer.constant(1, dtype))
    return op("BitShift", op("BitShift", x, most, direction=direction), last, direction=direction)
