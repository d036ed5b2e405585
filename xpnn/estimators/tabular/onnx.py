"""A whole tabular model as ONNX: its schema, its network, and the outputs that the estimator gives."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from xpnn.estimators.tabular.reading import Schema
from xpnn.estimators.tabular.reading.onnx import prepend_schema
from xpnn.export.onnx import onnx_model
from xpnn.network.network import Network


def classifier_model(schema: Schema, net: Network, classes: np.ndarray) -> onnx.ModelProto:
    """Its outputs are "label" and "probabilities". Labels that are not numbers or booleans become text."""
    labels = classes if classes.dtype.kind in "biuf" else np.array([str(label) for label in classes], object)
    nodes = [
        helper.make_node("ArgMax", ["output"], ["class"], axis=1, keepdims=0),
        helper.make_node("Gather", ["classes", "class"], ["label"]),
        helper.make_node("Identity", ["output"], ["probabilities"]),
    ]
    outputs = [
        helper.make_tensor_value_info("label", helper.np_dtype_to_tensor_dtype(labels.dtype), ["batch"]),
        helper.make_tensor_value_info("probabilities", TensorProto.DOUBLE, ["batch", len(classes)]),
    ]
    return _model(schema, net, nodes, {"classes": labels}, outputs)


def regressor_model(schema: Schema, net: Network, targets: int) -> onnx.ModelProto:
    """Its output is "prediction", with a column for each target."""
    node = helper.make_node("Gather", ["output", "targets"], ["prediction"], axis=1)
    output = helper.make_tensor_value_info("prediction", TensorProto.DOUBLE, ["batch", targets])
    return _model(schema, net, [node], {"targets": np.arange(targets)}, [output])


def _model(
    schema: Schema,
    net: Network,
    last_nodes: list[onnx.NodeProto],
    constants: dict[str, np.ndarray],
    outputs: list[onnx.ValueInfoProto],
) -> onnx.ModelProto:
    model = onnx_model(net, "float64")
    matrix = helper.make_tensor_value_info("matrix", TensorProto.FLOAT, ["batch", net.widths[0]])
    nodes = [helper.make_node("Cast", ["matrix"], ["X"], to=TensorProto.DOUBLE), *model.graph.node, *last_nodes]
    arrays = [*model.graph.initializer, *(numpy_helper.from_array(array, name) for name, array in constants.items())]
    model.graph.CopyFrom(helper.make_graph(nodes, model.graph.name, [matrix], outputs, arrays))
    return prepend_schema(schema, model)
