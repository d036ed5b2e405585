"""Collects the nodes and constants of an ONNX graph."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


def tensor_type(dtype: Any) -> int:
    """ONNX's number for a dtype."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class OnnxWriter:
    """Values are known by their names. Those that it makes up start with `prefix`."""

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}

    def op(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.prefix}{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def rename(self, x: str, name: str) -> None:
        self.nodes.append(helper.make_node("Identity", [x], [name]))

    def constant(self, value: Any, dtype: Any = "int64", name: str | None = None) -> str:
        name = name or f"{self.prefix}constant_{len(self.constants)}"
        self.constants[name] = np.asarray(value, dtype)
        return name

    def used_constants(self) -> list[onnx.TensorProto]:
        used = {name for node in self.nodes for name in node.input}
        return [numpy_helper.from_array(value, name) for name, value in self.constants.items() if name in used]

    def cast(self, x: str, dtype: str) -> str:
        return self.op("Cast", x, to=tensor_type(dtype))

    def reshape(self, x: str, *extents: int) -> str:
        return self.op("Reshape", x, self.constant(extents))
