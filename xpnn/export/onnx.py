"""Export to ONNX. It starts from the traced graph, so it knows no layer and works for a user's own."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnn import checks, optional, storage
from xpnn.backend import Arrays, Namespace
from xpnn.compiler.trace import trace_twice
from xpnn.data.scaling import Scaling
from xpnn.network.forward import Predict
from xpnn.network.network import Network
from xpnn.nn.sequential import Sequential

LARGEST_FILE = 2**31 - 1  # Protocol Buffers' limit, in bytes


def to_onnx(net: Network, path: storage.FilePath, *, dtype: Any = None) -> None:
    """Write `net.predict`, with its scaling, as an ONNX model from "X" to "output" for any number of rows.

    `dtype` is that of both. By default it is the network's, or float64 if it was standardized on float64 data.
    """
    optional.require("to_onnx", "onnx")
    from xpnn.export.onnx_graph import translate

    if not isinstance(net, Network):
        raise TypeError(f"net must be a Network or an MLP, but it is {type(net).__name__}.")
    if net.variables.nbytes > LARGEST_FILE:
        raise ValueError(f"The weights take {net.variables.nbytes / 1e9:.1f} GB, but an ONNX file holds 2.1 at most.")
    dtype = np.result_type(net.dtype, *net.scaling.arrays().values()) if dtype is None else np.dtype(dtype)
    checks.choice("dtype", dtype.name, dict.fromkeys(("float32", "float64")))

    state = {"weights": net.variables.to_numpy()}
    graph = trace_twice(Exported(net.model, net.scaling, net.dtype), state, {"X": np.empty((1, net.widths[0]), dtype)})
    storage.replace_file(path, translate(graph, state).SerializeToString())


@dataclass(frozen=True)
class Exported:
    """`predict`, with the checks of its indices that ONNX would not make."""

    model: Sequential
    scaling: Scaling
    dtype: str

    def __call__(self, xp: Namespace, state: dict[str, Arrays], batch: Arrays) -> tuple[dict[str, Arrays], Arrays]:
        given = batch["X"]
        _, outputs = Predict(self.model, self.scaling, self.dtype)(xp, state, batch)
        A = xp.astype(outputs["output"], given.dtype)
        if columns := self.model.index_columns():
            # ONNX refuses an index that is too large, but would take −1 for the last and 1.5 for 1.
            indices = xp.take(given, np.array(columns), axis=0)
            A = xp.where(xp.any(indices != xp.floor(xp.abs(indices)), axis=0, keepdims=True), math.nan, A)
        return {}, {"output": A}
