"""The graph that tracing yields: a flat list of operations on matrices.

Every value is a matrix. The number of examples is the symbol `BATCH`, and it only ever counts columns.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal, TypeAlias

import numpy as np

BATCH: Final = "B"
Columns: TypeAlias = int | Literal["B"]
Shape: TypeAlias = tuple[int, Columns]
SCALAR: Shape = (1, 1)
DTYPES = ("bool", "int32", "uint32", "int64", "uint64", "float32", "float64")

LEAVES = {
    "state": "a variable; attr is its (group, name)",
    "data": "the batch's rows of an array, as columns; attr is its name",
    "sparse": "the same for a CSR matrix, which can only be the right operand of a matmul",
    "constant": "a matrix whose values are given at run time; attr is its index in `Graph.constants`",
    "literal": "a (1, 1) value that is compiled in; attr is the value",
    "count": "the number of examples in this batch, as a (1, 1) int64",
    "iota": "0, 1, 2, ... along its one row or column",
}

# Operands broadcast to the node's shape and have one dtype, but for the condition of `where`. The names are the
# standard's. `copy` only broadcasts, `cast` converts, and the bitwise operations also serve as the logical ones.
FLOAT_FUNCTIONS = ("sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "floor")
COMPARISONS = ("equal", "not_equal", "less", "less_equal")
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert", "bitwise_left_shift", "bitwise_right_shift")
ARITHMETIC = ("add", "subtract", "multiply", "divide", "remainder", "negative", "abs", "maximum", "minimum")
ELEMENTWISE = frozenset((*FLOAT_FUNCTIONS, *COMPARISONS, *BITWISE, *ARITHMETIC, "where", "cast", "copy"))

# Element (i, j) is one element of the first operand x. An index out of range is clamped.
LOOKUPS = {
    "transpose": "x[j, i]",
    "slice": "x[attr + i, j]",
    "take_rows": "x[index[i, j], j], where the second operand is the index and broadcasts",
    "take_columns": "x[i, index[0, j]]",
}

# Each of these is a loop of its own.
LOOPS = {
    "matmul": "attr says whether to transpose (the left, the right) operand; a dense one has 2+ rows and 2+ terms",
    "reduce": 'attr is ("add", "maximum" or "minimum", the axis), and the axis is kept',
    "scatter": "column c sums the columns j of the first operand for which index[0, j] = c, with clamped indices",
    "concat": "the operands one below the other",
}


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operation, and so one matrix. Nodes are compared by identity."""

    op: str
    args: tuple["Node", ...]
    shape: Shape
    dtype: str
    attr: Any = None

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def columns(self) -> Columns:
        return self.shape[1]

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def is_dense_product(self) -> bool:
        return self.op == "matmul" and self.args[1].op != "sparse"

    @property
    def is_sparse_product(self) -> bool:
        return self.op == "matmul" and self.args[1].op == "sparse"

    @property
    def terms(self) -> Columns:
        """The length of a product's sums."""
        left, (flip_left, _) = self.args[0], self.attr
        return left.rows if flip_left else left.columns

    def __repr__(self) -> str:
        return f"{self.op}{'' if self.attr is None else [self.attr]} {self.dtype}({self.rows}, {self.columns})"


@dataclass(frozen=True, eq=False)
class Graph:
    """A traced function. Each node comes after its operands, and each is needed for an update or an output."""

    nodes: tuple[Node, ...]
    updates: dict[Node, Node]
    """From a "state" node to its next value, which has the same shape and dtype."""
    outputs: dict[str, Node]
    """Each has a column per example."""
    constants: tuple[np.ndarray, ...]

    def leaves(self, *ops: str) -> list[Node]:
        """The nodes of some kinds, in order."""
        return [node for node in self.nodes if node.op in ops]

    @cached_property
    def structure(self) -> Hashable:
        """All that code depends on: neither the names nor the values of constants. Equal structures share code."""
        number = {node: position for position, node in enumerate(self.nodes)}
        nameless = ("state", "data", "sparse")
        return (
            tuple(
                (n.op, tuple(number[arg] for arg in n.args), n.shape, n.dtype, None if n.op in nameless else n.attr)
                for n in self.nodes
            ),
            tuple((number[old], number[new]) for old, new in self.updates.items()),
            tuple(number[node] for node in self.outputs.values()),
        )

    def same_as(self, other: "Graph") -> bool:
        """Whether the two compute the same from the same inputs."""
        inputs = [[node.attr for node in graph.leaves("state", "data", "sparse")] for graph in (self, other)]
        return (
            self.structure == other.structure
            and inputs[0] == inputs[1]
            and list(self.outputs) == list(other.outputs)
            and all(a.tobytes() == b.tobytes() for a, b in zip(self.constants, other.constants, strict=True))
        )

    def __str__(self) -> str:
        name = {node: f"%{position}" for position, node in enumerate(self.nodes)}
        lines = [f"{name[node]} = {node!r} {' '.join(name[arg] for arg in node.args)}".strip() for node in self.nodes]
        lines += [f"{name[old]} <- {name[new]}" for old, new in self.updates.items()]
        return "\n".join(lines + [f"{output} <- {name[node]}" for output, node in self.outputs.items()])
