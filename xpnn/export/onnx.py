"""Export to ONNX. It starts from the traced graph, so it knows no layer and works for a user's own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from xpnn import optional
from xpnn.export.traced import traced
from xpnn.network.network import Network, require_network
from xpnn.network.options import FloatType
from xpnn.serialization import storage

if TYPE_CHECKING:
    import onnx

LARGEST_FILE = 2**31 - 1  # Protocol Buffers' limit, in bytes


@runtime_checkable
class Exportable(Protocol):
    """An estimator, which builds its model around that of its network."""

    def __xpnn_onnx__(self) -> onnx.ModelProto: ...


def to_onnx(
    net: Network | Exportable, path: storage.FilePath, *, jacobian: bool = False, dtype: FloatType | None = None
) -> None:
    """Write a network's prediction as an ONNX model. This needs `xpnn[onnx]`.

    The model is `predict`, with dropout off, batch norm frozen and the scaling included. Its input `X` has the shape
    (batch, inputs), and its output `output` has the shape (batch, outputs), for any batch. See :doc:`/files`.

    Parameters
    ----------
    net : Network, TabularClassifier or TabularRegressor
        The model, with up to 2 GiB of weights. For an MLP estimator, pass its `network_`. A tabular estimator takes
        neither of the options below, and :doc:`/tabular` describes its inputs and outputs.
    path : str or os.PathLike
        The file to write.
    jacobian : bool, default False
        Whether to add a second output, `jacobian`, which is `Network.jacobian` and has the shape
        (batch, outputs, inputs).
    dtype : {"float32", "float64"} or dtype, optional
        The type of the input and the outputs. It defaults to the network's, or to float64 if the network was
        standardized on float64 data. If you choose float32 then, an input with a large offset loses digits.

    Raises
    ------
    CompileError
        If a layer cannot be traced. The model is made from the traced graph, so any layer that compiles is exported.

    Notes
    -----
    The files have opset 18 and IR version 8, or IR version 9 for a table with categories. ONNX Runtime 1.20 and later
    load them. The tests run each operation in each dtype in 1.20 and in the newest release. They hold the results to
    `predict` within 1e-5, relative and absolute, for every layer and activation.

    The categories of an `Embedding` are passed as floats in `X`. One that is too large makes ONNX Runtime raise an
    error, and a negative or fractional one makes that row NaN. `X` is not checked for NaN or infinity.

    Examples
    --------
    >>> import onnxruntime
    >>> xpnn.to_onnx(xpnn.MLP([3, 8, 2]), "net.onnx", jacobian=True)
    >>> session = onnxruntime.InferenceSession("net.onnx")
    >>> output, jacobian = session.run(["output", "jacobian"], {"X": np.ones((5, 3), np.float32)})
    >>> output.shape, jacobian.shape
    ((5, 2), (5, 2, 3))
    """
    optional.require("to_onnx", "onnx")
    if not isinstance(net, Exportable):
        model = onnx_model(net, dtype, jacobian=jacobian)
    elif jacobian or dtype is not None:
        raise ValueError(f"jacobian and dtype are options for a Network, but net is a {type(net).__name__}.")
    else:
        model = net.__xpnn_onnx__()
    for node in model.graph.node:  # ONNX Runtime 1.20 cannot optimize nodes without names
        node.name = node.name or node.output[0]
    storage.replace_file(path, model.SerializeToString())


def onnx_model(net: Network, dtype: FloatType | None = None, *, jacobian: bool = False) -> onnx.ModelProto:
    """What `to_onnx` writes."""
    from xpnn.export.onnx_graph import translate

    require_network(net)
    if net.variables.nbytes > LARGEST_FILE:
        raise ValueError(f"The weights take {net.variables.nbytes / 1e9:.1f} GB, but an ONNX file holds 2.1 at most.")
    dtype = np.result_type(net.dtype, *net.scaling.arrays().values()) if dtype is None else dtype
    return translate(traced(net, dtype, jacobian=jacobian))
