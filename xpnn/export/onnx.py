"""Export to ONNX. It starts from the traced graph, so it knows no layer and works for a user's own."""

from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from xpnn import optional
from xpnn.export.traced import require_network, traced
from xpnn.network.network import Network
from xpnn.serialization import storage

if TYPE_CHECKING:
    import onnx

LARGEST_FILE = 2**31 - 1  # Protocol Buffers' limit, in bytes


@runtime_checkable
class Exportable(Protocol):
    """An estimator, which builds its model around that of its network."""

    def __xpnn_onnx__(self) -> "onnx.ModelProto": ...


def to_onnx(net: Network | Exportable, path: storage.FilePath, *, jacobian: bool = False, dtype: Any = None) -> None:
    """Write `net.predict`, with its scaling, as an ONNX model from "X" to "output" for any number of rows.

    With `jacobian`, a second output of that name is `net.jacobian`. `dtype` is that of them all. By default it is the
    network's, or float64 if it was standardized on float64 data.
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


def onnx_model(net: Network, dtype: Any = None, *, jacobian: bool = False) -> "onnx.ModelProto":
    """What `to_onnx` writes."""
    from xpnn.export.onnx_graph import translate

    require_network(net)
    if net.variables.nbytes > LARGEST_FILE:
        raise ValueError(f"The weights take {net.variables.nbytes / 1e9:.1f} GB, but an ONNX file holds 2.1 at most.")
    dtype = np.result_type(net.dtype, *net.scaling.arrays().values()) if dtype is None else dtype
    return translate(traced(net, dtype, jacobian=jacobian))
