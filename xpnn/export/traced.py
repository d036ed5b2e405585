"""The graph that every export starts from: `predict` with its scaling, and perhaps one direction of `jacobian`."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays
from xpnn.compiler.graph import Graph, Node
from xpnn.compiler.namespace import TracingNamespace
from xpnn.compiler.trace import trace_twice
from xpnn.compiler.tracer import Tracer
from xpnn.engines.protocol import Groups
from xpnn.network.forward import Predict
from xpnn.network.jacobian import Jacobian
from xpnn.network.network import Network


class Traced(NamedTuple):
    """A graph from "X" to "output", and perhaps from "X" and "direction" to "jacobian"."""

    graph: Graph
    state: dict[str, dict[str, np.ndarray]]
    jacobian: Jacobian | None

    def depending_on(self, *names: str) -> set[Node]:
        """The nodes whose values depend on some of the data. Those that do not on "direction" serve all directions."""
        found: set[Node] = set()
        for node in self.graph.nodes:
            if (node.op == "data" and node.name in names) or not found.isdisjoint(node.args):
                found.add(node)
        return found


def traced(net: Network, dtype: Any, *, jacobian: bool, is_strict: bool = False) -> Traced:
    """The graph for data of `dtype`. If it `is_strict`, an index out of range or an input not finite gives NaN."""
    checks.choice("dtype", np.dtype(dtype).name, dict.fromkeys(("float32", "float64")))
    state, data = {"weights": net.variables.to_numpy()}, {"X": np.empty((1, net.widths[0]), dtype)}
    derivatives = Jacobian(net.model, net.scaling, net.dtype, net.widths[0], net.widths[-1]) if jacobian else None
    if jacobian:
        data["direction"] = np.empty((1, 1), np.int32)
    function = Exported(Predict(net.model, net.scaling, net.dtype), derivatives, is_strict)
    return Traced(trace_twice(function, state, data), state, derivatives)


@dataclass(frozen=True)
class Exported:
    """Exported code cannot raise, so where `predict` would refuse an input, the example's results are NaN."""

    predict: Predict
    jacobian: Jacobian | None
    is_strict: bool

    def __call__(self, xp: TracingNamespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        outputs = {}
        for function in (self.predict, self.jacobian) if self.jacobian else (self.predict,):
            ((name, A),) = function(xp, state, batch)[1].items()
            outputs[name] = self._checked(xp, batch["X"], xp.astype(A, batch["X"].dtype))
        return {}, outputs

    def _checked(self, xp: TracingNamespace, X: Array, A: Array) -> Array:
        if columns := self.predict.model.index_columns():  # a lookup would take −1 for the last, and 1.5 for 1
            indices = xp.take(X, np.array(columns), axis=0)
            A = xp.where(xp.any(indices != xp.floor(xp.abs(indices)), axis=0, keepdims=True), math.nan, A)
        if not self.is_strict:
            return A
        A = A + xp.sum(X - X, axis=0, keepdims=True)  # a tanh hides an infinity, and a ReLU's slope even a NaN
        if flags := xp.builder.out_of_range():
            A = xp.where(Tracer(xp, flags) != 0, math.nan, A)
        return A
