"""From a traced graph to an ONNX model.

The graph has a column per example and ONNX a row, so each ONNX value is the transpose of its node's matrix.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from xpnn.compiler.graph import BATCH, Graph, Node, Shape
from xpnn.export import onnx_operations
from xpnn.export.onnx_writer import OnnxWriter, tensor_type
from xpnn.export.traced import Traced
from xpnn.network.jacobian import Jacobian

# The oldest that have all the operators used here, since runtimes lag behind the onnx package.
OPSET, IR_VERSION = 18, 8


def translate(traced: Traced) -> onnx.ModelProto:
    """The model of a graph that updates nothing. Its state becomes constants, under their own names."""
    graph, output = traced.graph, traced.graph.outputs["output"]
    if output not in traced.depending_on("X"):
        raise ValueError("The network's output does not depend on its inputs, so there is nothing to export.")
    (X,) = (node for node in graph.leaves("data") if node.name == "X")
    writer, per_direction = GraphWriter(graph, traced.state, "X"), traced.depending_on("direction")
    names: dict[Node, str] = {}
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


def _write_jacobian(writer: "GraphWriter", jacobian: Jacobian, shared: dict[Node, str]) -> None:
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
    return helper.make_tensor_value_info(name, tensor_type(dtype), ["batch", *extents])


class GraphWriter(OnnxWriter):
    """Writes the nodes of a traced graph. The value named `data` has a row for each of the graph's columns."""

    def __init__(self, graph: Graph, state: Mapping[str, Mapping[str, np.ndarray]], data: str) -> None:
        super().__init__()
        self.graph, self.state, self.data = graph, state, data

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
            case "transpose":
                return self.op("Transpose", args[0])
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
                return onnx_operations.reduce(self, node.reduction, node.dtype, args[0], 1 - node.axis)
            case "matmul":
                return self.product(node, *args)
            case "add" | "subtract" | "multiply" | "divide" if node.columns == BATCH:
                args = tuple(map(self.kept, args))
        return onnx_operations.elementwise(self, node.op, node.args[-1].dtype, *args)

    def product(self, node: Node, left: str, right: str) -> str:
        """(L R)ᵀ = Rᵀ Lᵀ."""
        flip_left, flip_right = node.flips
        if node.dtype == "float64":  # old runtimes fuse a MatMul with its neighbours into what only float32 has
            return self.op("Gemm", right, left, transA=int(flip_right), transB=int(flip_left))
        left = self.op("Transpose", left) if flip_left else left
        right = self.op("Transpose", right) if flip_right else right
        return self.op("MatMul", right, left)

    def kept(self, x: str) -> str:
        """ONNX Runtime drops arithmetic with a lone constant that rounds to 0 or 1 in float32, but not a column."""
        value = self.constants.get(x)
        if value is None or value.size > 1 or value.item() in (0, 1):
            return x
        with np.errstate(all="ignore"):
            return self.expand(x, (1, BATCH)) if value.astype(np.float32).item() in (0, 1) else x

    def index(self, index: str) -> str:
        """One that is still negative was out of range, but ONNX would count it from the end once more."""
        if index in self.constants:
            return index
        is_negative = self.op("Less", index, self.constant(0, "int32"))
        return self.op("Where", is_negative, self.constant(np.iinfo(np.int32).max, "int32"), index)

    def examples(self) -> str:
        return self.op("Shape", self.data, start=0, end=1)

    def expand(self, x: str, shape: Shape) -> str:
        rows, columns = shape
        first = self.examples() if columns == BATCH else self.constant([columns])
        return self.op("Expand", x, self.op("Concat", first, self.constant([rows]), axis=0))
