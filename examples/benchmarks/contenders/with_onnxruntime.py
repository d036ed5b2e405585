"""ONNX Runtime, on the plainest graph of the network, so that no exporter can hold it back."""

from collections.abc import Callable

import numpy as np
import onnxruntime
from cases import Case, first_weights
from onnx import TensorProto, helper, numpy_helper
from report import cores

from contenders import Ways, in_pieces, piece_sizes


def model(case: Case) -> bytes:
    nodes, weights, A = [], {}, "X"
    for index, W in enumerate(first_weights(case), start=1):
        weights |= {f"W{index}": W, f"b{index}": np.zeros(len(W), W.dtype)}
        nodes.append(helper.make_node("Gemm", [A, f"W{index}", f"b{index}"], [f"Z{index}"], transB=1))
        activation, A = ("Softmax", "P") if index == len(case.matrices) else ("Relu", f"A{index}")
        nodes.append(helper.make_node(activation, [f"Z{index}"], [A]))
    X = helper.make_tensor_value_info("X", TensorProto.FLOAT, ["rows", case.widths[0]])
    P = helper.make_tensor_value_info("P", TensorProto.FLOAT, ["rows", case.widths[-1]])
    graph = helper.make_graph(nodes, case.name, [X], [P], [numpy_helper.from_array(W, n) for n, W in weights.items()])
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def plain(session: onnxruntime.InferenceSession, X: np.ndarray, rows: int) -> Callable[[], np.ndarray]:
    if rows == len(X):
        return lambda: session.run(["P"], {"X": X})[0]
    return lambda: np.concatenate([session.run(["P"], {"X": piece})[0] for piece in in_pieces(X, rows)])


def bound(session: onnxruntime.InferenceSession, X: np.ndarray, outputs: int) -> Callable[[], np.ndarray]:
    """Through buffers that are bound once. Each call brings its rows and takes its answer away, as a server's would."""
    inputs, P, binding = X.copy(), np.empty((len(X), outputs), X.dtype), session.io_binding()
    binding.bind_input("X", "cpu", 0, X.dtype, X.shape, inputs.ctypes.data)
    binding.bind_output("P", "cpu", 0, P.dtype, P.shape, P.ctypes.data)

    def predict() -> np.ndarray:
        inputs[...] = X
        session.run_with_iobinding(binding)
        return P.copy()

    return predict


def predictors(case: Case, X: np.ndarray) -> Ways:
    ways: Ways = {}
    for threads in sorted({1, cores()}):
        options = onnxruntime.SessionOptions()  # all of its graph optimizations are on by default
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model(case), options, providers=["CPUExecutionProvider"])
        ways |= {f"{rows} rows, {threads} threads": plain(session, X, rows) for rows in piece_sizes(X)}
        if len(X) == 1:
            ways[f"bound buffers, {threads} threads"] = bound(session, X, case.widths[-1])
    return ways
