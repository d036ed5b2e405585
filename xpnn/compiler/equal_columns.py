"""Computes only once what is the same for all examples of a batch."""

from xpnn.backend import Array, Namespace
from xpnn.compiler.graph import BATCH, Node
from xpnn.compiler.namespace import TracingNamespace
from xpnn.compiler.tracer import Tracer


def given_equal_columns(xp: Namespace, result: Array, X: Array) -> Array:
    """`result`, for a batch in which all columns of X are equal. What depends on no other data takes one column."""
    if not isinstance(xp, TracingNamespace):
        return result
    builder, last = xp.builder, result.laid()
    new = {X.laid(): builder.reduce("maximum", X.laid(), axis=1)}
    for node in builder.ancestors(last):
        if node in new:
            continue
        if node.is_mark:
            new[node] = new[node.args[0]]
            continue
        args, shape = [new[arg] for arg in node.args], node.shape
        if _is_by_column(node) and all(arg.columns != BATCH for arg in args):
            shape = (node.rows, 1)
        elif not node.is_elementwise:  # which would broadcast by itself
            args = [builder.expand(arg, old.shape) for arg, old in zip(args, node.args, strict=True)]
        new[node] = builder.node(node.op, tuple(args), shape, node.dtype, node.attr)
    return Tracer(xp, builder.expand(new[last], last.shape))


def _is_by_column(node: Node) -> bool:
    """Whether each example's column is made of that example's columns of the operands."""
    is_plain = node.is_elementwise or node.op in ("matmul", "reduce", "slice", "concat", "take_rows", "take_columns")
    return is_plain and node.columns == BATCH and any(arg.columns == BATCH for arg in node.args)
