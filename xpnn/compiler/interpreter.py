"""Runs a graph on any Array API back end, one operation after another."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xpnn.backend import Array, Arrays, Namespace, namespace, scatter_add
from xpnn.compiler.graph import BATCH, Graph, Node

REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min"}
UNSIGNED = ("uint32", "uint64")
# What these do to the bits of a 64-bit integer does not depend on whether it has a sign.
SIGN_BLIND = (
    *("add", "subtract", "multiply", "negative", "equal", "not_equal", "where", "copy", "iota", "cast"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert", "bitwise_left_shift"),
    *("transpose", "slice", "concat", "take_rows", "take_columns"),
)


class Interpreter:
    """A graph as a function `(xp, state, batch) -> (updates, outputs)`, like the one that was traced."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        results = {*graph.updates.values(), *graph.outputs.values()}
        last_user = {arg: node for node in graph.nodes for arg in node.args if arg not in results}
        self._steps = [
            (node, {arg for arg in node.args if last_user.get(arg) is node})
            for node in graph.nodes
            if node.op not in ("constant", "literal")
        ]
        """Each node, and the values that can be freed after it."""
        self._constants: dict[tuple[str, str], dict[Node, Array]] = {}
        """By back end and device."""

    def __call__(
        self,
        xp: Namespace,
        state: Mapping[str, Mapping[str, Array]],
        batch: Arrays,
        callbacks: Sequence[Callable[[Array], Array]] = (),
    ) -> tuple[dict[str, Arrays], Arrays]:
        arrays = (array for group in (batch, *state.values()) for array in group.values())
        device = next((array.device for array in arrays if hasattr(array, "device")), None)
        examples = next((array.shape[1] for array in batch.values()), 0)
        values = dict(self._constants_on(xp, device))
        evaluate = _evaluate_signed if getattr(xp, "lacks_unsigned", False) else _evaluate
        with np.errstate(all="ignore"):  # `where` computes the branch that it drops
            for node, finished in self._steps:
                args = [values[arg] for arg in node.args]
                if node.op == "state":
                    values[node] = state[node.variable[0]][node.variable[1]]
                elif node.op in ("data", "sparse"):
                    values[node] = batch[node.name]
                elif node.op == "callback":
                    values[node] = callbacks[node.number](*args)
                else:
                    values[node] = evaluate(xp, node, args, examples, device)
                for arg in finished:
                    del values[arg]

        def result(node: Node) -> Array:
            """The caller may write to it, so it is no broadcast view and none of our constants."""
            return xp.asarray(values[node], copy=True) if node.op in ("copy", "constant", "literal") else values[node]

        updates: dict[str, Arrays] = {}
        for old, new in self.graph.updates.items():
            updates.setdefault(old.variable[0], {})[old.variable[1]] = result(new)
        return updates, {name: result(node) for name, node in self.graph.outputs.items()}

    def _constants_on(self, xp: Namespace, device: Any) -> dict[Node, Array]:
        key = (xp.__name__, repr(device))
        if key not in self._constants:
            host = {node: self.graph.constants[node.number].copy() for node in self.graph.leaves("constant")}
            host |= {node: np.full((1, 1), node.value, node.dtype) for node in self.graph.leaves("literal")}
            self._constants[key] = {node: xp.asarray(value, device=device) for node, value in host.items()}
        return self._constants[key]


def _evaluate_signed(xp: Namespace, node: Node, args: list[Array], examples: int, device: Any) -> Array:
    """`_evaluate` for a library that cannot compute with unsigned integers. Their bits are kept in int64."""
    if node.args and node.args[-1].dtype == "uint64":
        if node.op in ("less", "less_equal"):
            args = [arg ^ -(1 << 63) for arg in args]  # which turns the unsigned order into the signed one
        elif node.op not in SIGN_BLIND or node.dtype.startswith("float"):
            raise TypeError(f"The back end cannot compute {node.op} of uint64. Cast to int64 first.")
    result = _evaluate(xp, node, args, examples, device, "int64" if node.dtype in UNSIGNED else None)
    return result & 0xFFFFFFFF if node.dtype == "uint32" else result


def _evaluate(
    xp: Namespace, node: Node, args: list[Array], examples: int, device: Any, dtype: str | None = None
) -> Array:
    shape = (node.rows, examples if node.columns == BATCH else node.columns)
    match node.op, args:
        case "count", []:
            return xp.full(shape, examples, dtype=xp.int64, device=device)
        case "iota", []:
            return xp.reshape(xp.arange(max(shape), dtype=getattr(xp, dtype or node.dtype), device=device), shape)
        case "cast", [x]:
            return xp.astype(x, getattr(xp, dtype or node.dtype))
        case "copy", [x]:
            return xp.broadcast_to(x, shape)
        case "transpose", [x]:
            return x.mT
        case "slice", [x]:
            return x[node.start : node.start + node.rows, :]
        case "take_rows", [x, index] if index.shape[1] == 1:
            return xp.take(x, xp.clip(index[:, 0], 0, x.shape[0] - 1), axis=0)
        case "take_rows", [x, index]:
            return xp.take_along_axis(
                xp.broadcast_to(x, (x.shape[0], shape[1])), xp.clip(index, 0, x.shape[0] - 1), axis=0
            )
        case "take_columns", [x, index]:
            return xp.take(x, xp.clip(index[0, :], 0, x.shape[1] - 1), axis=1)
        case "scatter", [x, index]:
            return scatter_add(xp, x, xp.clip(index[0, :], 0, shape[1] - 1), shape[1])
        case "matmul", [left, right]:
            return (left.mT if node.flips[0] else left) @ (right.mT if node.flips[1] else right)
        case "reduce", [x]:
            options = {"dtype": x.dtype} if node.reduction == "add" else {}
            return getattr(xp, REDUCTIONS[node.reduction])(x, axis=node.axis, keepdims=True, **options)
        case "concat", pieces:
            return xp.concat(pieces)
    return getattr(xp, node.op)(*args)


def check_indices(flags: Array) -> None:
    """Raise if a graph's output `OUT_OF_RANGE` says that an index was."""
    if isinstance(flags, np.ndarray) and not np.count_nonzero(flags):  # a fifth of the time of `max` on one example
        return
    if length := int(namespace(flags).max(flags)):
        raise IndexError(
            f"An index is out of range for an axis of length {length}, in xp.take, xp.take_along_axis or scatter_add. "
            f"It must lie from {-length} to {length - 1}."
        )
