"""From a traced graph to an ONNX model.

The graph has a column per example and ONNX a row, so each ONNX value is the transpose of its node's matrix.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from xpnn.compiler.graph import BATCH, Graph, Node, Shape
from xpnn.export.traced import Traced
from xpnn.network.jacobian import Jacobian

# The oldest that have all the operators used here, since runtimes lag behind the onnx package.
OPSET, IR_VERSION = 18, 8

OPERATORS = {
    "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "tanh": "Tanh", "sin": "Sin", "cos": "Cos", "floor": "Floor",
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "abs": "Abs",
    "maximum": "Max", "minimum": "Min", "equal": "Equal", "less": "Less", "less_equal": "LessOrEqual",
    "bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor", "bitwise_invert": "BitwiseNot",
    "where": "Where", "transpose": "Transpose",
}  # fmt: skip
LOGICAL_OPERATORS = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "bitwise_invert": "Not"}
REDUCTIONS = {"add": "ReduceSum", "maximum": "ReduceMax", "minimum": "ReduceMin"}


def translate(traced: Traced) -> onnx.ModelProto:
    """The model of a graph that updates nothing. Its state becomes constants, under their own names."""
    graph, output = traced.graph, traced.graph.outputs["output"]
    if output not in traced.depending_on("X"):
        raise ValueError("The network's output does not depend on its inputs, so there is nothing to export.")
    (X,) = (node for node in graph.leaves("data") if node.name == "X")
    writer, names, per_direction = Writer(graph, traced.state, "X"), dict[Node, str](), traced.depending_on("direction")
    for node in graph.nodes:
        if node not in per_direction:
            names[node] = writer.write(node, *(names[arg] for arg in node.args))
    writer.rename(names[output], "output")
    outputs = [_declaration("output", X.dtype, output.rows)]
    if traced.jacobian:
        _write_jacobian(writer, traced.jacobian, names)
        outputs.append(_declaration("jacobian", X.dtype, output.rows, X.rows))
    inputs = [_declaration("X", X.dtype, X.rows)]
    body = helper.make_graph(writer.nodes, "network", inputs, outputs, writer.used_constants())
    return helper.make_model(
        body,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="xpnn",
    )


def _write_jacobian(writer: "Writer", jacobian: Jacobian, shared: dict[Node, str]) -> None:
    """The rest of the graph has a row for each pair of an example and a direction, and repeats what is `shared`."""
    directions = writer.constant(jacobian.directions)
    count = writer.op("Mul", writer.op("Squeeze", writer.examples()), directions)
    pairs = writer.op("Range", writer.constant(0), count, writer.constant(1))
    examples = writer.op("Div", pairs, directions)
    writer.rename(writer.cast(writer.reshape(writer.op("Mod", pairs, directions), -1, 1), "int32"), "direction")
    writer.data = "direction"
    names = {node: name for node, name in shared.items() if node.columns != BATCH}

    def name_of(node: Node) -> str:
        if node not in names:
            names[node] = writer.op("Gather", shared[node], examples, axis=0)
        return names[node]

    for node in writer.graph.nodes:
        if node in shared:
            continue
        if node.columns != BATCH:
            raise ValueError("A layer mixes the examples of a batch, so they have no Jacobians of their own.")
        names[node] = writer.write(node, *map(name_of, node.args))
    result = writer.graph.outputs["jacobian"]
    J = writer.reshape(name_of(result), -1, jacobian.directions, result.rows)
    writer.rename(writer.op("Transpose", J, perm=[0, 2, 1]) if jacobian.is_forward else J, "jacobian")


def _declaration(name: str, dtype: str, *extents: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _type(dtype), ["batch", *extents])


def _type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Writer:
    """Collects ONNX nodes. Values are known by their names."""

    def __init__(self, graph: Graph, state: Mapping[str, Mapping[str, np.ndarray]], data: str) -> None:
        self.graph, self.state, self.data = graph, state, data
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}

    def op(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def rename(self, x: str, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [x], [name]))

    def constant(self, value: Any, dtype: Any = "int64", name: str | None = None) -> str:
        name = name or f"constant_{len(self.constants)}"
        self.constants[name] = np.asarray(value, dtype)
        return name

    def used_constants(self) -> list[onnx.TensorProto]:
        used = {name for node in self.nodes for name in node.input}
        return [numpy_helper.from_array(value, name) for name, value in self.constants.items() if name in used]

    def write(self, node: Node, *args: str) -> str:
        """Add the operators that compute `node` from the values of its operands."""
        match node.op:
            case "data":
                return node.name
            case "state":
                group, name = node.variable
                return self.constant(self.state[group][name].T, node.dtype, name)
            case "constant":
                return self.constant(self.graph.constants[node.number].T, node.dtype)
            case "literal":
                return self.constant([[node.value]], node.dtype)
            case "count":
                return self.reshape(self.examples(), 1, 1)
            case "iota" if node.columns == BATCH:
                positions = self.op("Range", self.constant(0), self.op("Squeeze", self.examples()), self.constant(1))
                return self.cast(self.reshape(positions, -1, 1), node.dtype)
            case "iota":
                return self.constant(np.arange(node.rows * int(node.columns)).reshape(-1, node.rows), node.dtype)
            case "cast":
                return self.cast(args[0], node.dtype)
            case "copy":
                return self.expand(args[0], node.shape)
            case "slice":
                start, stop, axis = (self.constant([number]) for number in (node.start, node.start + node.rows, 1))
                return self.op("Slice", args[0], start, stop, axis)
            case "take_columns":
                return self.op("Gather", args[0], self.reshape(self.index(args[1]), -1), axis=0)
            case "take_rows" if node.args[1].columns == 1:
                return self.op("Gather", args[0], self.reshape(self.index(args[1]), -1), axis=1)
            case "take_rows" if node.args[0].columns == 1:  # a table that all examples look into, which may be long
                return self.op("Gather", self.reshape(args[0], -1), self.index(args[1]), axis=0)
            case "take_rows":
                return self.op("GatherElements", self.expand(args[0], (1, node.columns)), self.index(args[1]), axis=1)
            case "scatter":
                zeros = self.expand(self.constant(0, node.dtype), node.shape)
                return self.op("ScatterND", zeros, self.cast(self.index(args[1]), "int64"), args[0], reduction="add")
            case "concat":
                return self.op("Concat", *args, axis=1)
            case "reduce":
                return self.op(REDUCTIONS[node.reduction], args[0], self.constant([1 - node.axis]), keepdims=1)
            case "matmul":  # (L R)ᵀ = Rᵀ Lᵀ
                flipped = zip(args, node.flips, strict=True)
                left, right = (self.op("Transpose", x) if flip else x for x, flip in flipped)
                return self.op("MatMul", right, left)
        return self.elementwise(node, *args)

    def elementwise(self, node: Node, *args: str) -> str:
        """One operator where ONNX has it, and otherwise a few that are as exact."""
        if node.op in ("add", "subtract", "multiply", "divide") and node.columns == BATCH:
            args = tuple(map(self.kept, args))
        x, dtype = args[0], node.args[-1].dtype

        def number(value: float) -> str:
            return self.constant(value, dtype)

        match node.op:
            case "maximum" if dtype == "float32" and self.constants.get(args[1], np.ones(1)).tolist() == [[0]]:
                return self.op("Relu", x)  # which runtimes fuse into the product before it
            case "not_equal":
                return self.op("Not", self.op("Equal", *args))
            case "expm1":  # eˣ − 1 = tanh(x / 2) (eˣ + 1), where nothing cancels
                half_tanh = self.op("Tanh", self.op("Mul", x, number(0.5)))
                return self.op("Mul", half_tanh, self.op("Add", self.op("Exp", x), number(1)))
            case "log1p":  # log u, where u = 1 + x, less what the rounding of u added to it
                u = self.op("Add", x, number(1))
                excess = self.op("Div", self.op("Sub", self.op("Sub", u, number(1)), x), u)
                return self.op("Sub", self.op("Log", u), self.op("Where", self.op("IsNaN", excess), number(0), excess))
            case "remainder" if dtype.startswith("float"):  # fmod has the sign of the dividend, not of the divisor
                rest = self.op("Mod", *args, fmod=1)
                is_opposite = self.op("Less", self.op("Mul", rest, self.op("Sign", args[1])), number(0))
                return self.op("Where", is_opposite, self.op("Add", rest, args[1]), rest)
            case "remainder":
                return self.op("Mod", *args)
            case "bitwise_left_shift" | "bitwise_right_shift":
                return self.shift(node, *args)
            case "where" if dtype == "bool":
                return self.op("Or", self.op("And", x, args[1]), self.op("And", self.op("Not", x), args[2]))
            case operation if dtype == "bool" and operation in LOGICAL_OPERATORS:
                return self.op(LOGICAL_OPERATORS[operation], *args)
        return self.op(OPERATORS[node.op], *args)

    def kept(self, x: str) -> str:
        """ONNX Runtime drops arithmetic with a lone constant that rounds to 0 or 1 in float32, but not a column."""
        value = self.constants.get(x)
        if value is None or value.size > 1 or value.item() in (0, 1):
            return x
        with np.errstate(all="ignore"):
            return self.expand(x, (1, BATCH)) if value.astype(np.float32).item() in (0, 1) else x

    def shift(self, node: Node, x: str, bits: str) -> str:
        """ONNX shifts unsigned integers alone. A negative one goes right by way of its complement."""
        is_right = node.op == "bitwise_right_shift"
        if node.dtype.startswith("u"):
            return self.op("BitShift", x, bits, direction="RIGHT" if is_right else "LEFT")
        flip = self.constant(0, node.dtype)
        if is_right:
            flip = self.op("Neg", self.cast(self.op("Less", x, flip), node.dtype))
        x, bits = (self.cast(value, f"u{node.dtype}") for value in (self.op("BitwiseXor", x, flip), bits))
        shifted = self.op("BitShift", x, bits, direction="RIGHT" if is_right else "LEFT")
        return self.op("BitwiseXor", self.cast(shifted, node.dtype), flip)

    def index(self, index: str) -> str:
        """One that is still negative was out of range, but ONNX would count it from the end once more."""
        if index in self.constants:
            return index
        is_negative = self.op("Less", index, self.constant(0, "int32"))
        return self.op("Where", is_negative, self.constant(np.iinfo(np.int32).max, "int32"), index)

    def examples(self) -> str:
        return self.op("Shape", self.data, start=0, end=1)

    def cast(self, x: str, dtype: str) -> str:
        return self.op("Cast", x, to=_type(dtype))

    def reshape(self, x: str, *extents: int) -> str:
        return self.op("Reshape", x, self.constant(extents))

    def expand(self, x: str, shape: Shape) -> str:
        rows, columns = shape
        first = self.examples() if columns == BATCH else self.constant([columns])
        return self.op("Expand", x, self.op("Concat", first, self.constant([rows]), axis=0))
