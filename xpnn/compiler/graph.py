"""The graph that tracing yields: a flat list of operations on matrices.

Every value is a matrix. The number of examples is the symbol `BATCH`, and it only ever counts columns.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal, TypeAlias, cast

import numpy as np

from xpnn.compiler.operations import OPERATIONS, Kind, Operation

BATCH: Final = "B"
Columns: TypeAlias = int | Literal["B"]
Shape: TypeAlias = tuple[int, Columns]
SCALAR: Shape = (1, 1)
DTYPES = ("bool", "int32", "uint32", "int64", "uint64", "float32", "float64")
OUT_OF_RANGE: Final = "index out of range"
"""The output of a graph that checks its indices: 0, or the length of an axis that an index has missed."""


@dataclass(slots=True, eq=False, repr=False)  # a frozen one takes four times as long to make
class Node:
    """One operation, and so one matrix. Nodes are compared by identity, and never change their values."""

    op: str
    args: tuple["Node", ...]
    shape: Shape
    dtype: str
    attr: Any = None
    """What else the operation needs. Read it through the properties below, which give it a name and a type."""

    @property
    def operation(self) -> Operation:
        return OPERATIONS[self.op]

    @property
    def is_leaf(self) -> bool:
        return OPERATIONS[self.op].kind is Kind.LEAF

    @property
    def is_elementwise(self) -> bool:
        return OPERATIONS[self.op].kind is Kind.ELEMENTWISE

    @property
    def is_lookup(self) -> bool:
        return OPERATIONS[self.op].kind is Kind.LOOKUP

    @property
    def is_loop(self) -> bool:
        return OPERATIONS[self.op].kind is Kind.LOOP

    @property
    def is_mark(self) -> bool:
        return OPERATIONS[self.op].kind is Kind.MARK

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
        left, (flip_left, _) = self.args[0], self.flips
        return left.rows if flip_left else left.columns

    @property
    def variable(self) -> tuple[str, str]:
        """The group and the name of a "state" node."""
        return cast(tuple[str, str], self._attribute("state"))

    @property
    def name(self) -> str:
        """The array that a "data" or "sparse" node takes its batch from."""
        return cast(str, self._attribute("data", "sparse"))

    @property
    def number(self) -> int:
        """The position of a "constant" in `Graph.constants`, or of a "callback" among the interpreter's."""
        return cast(int, self._attribute("constant", "callback"))

    @property
    def value(self) -> float:
        """The value of a "literal"."""
        return cast(float, self._attribute("literal"))

    @property
    def start(self) -> int:
        """The first row that a "slice" takes."""
        return cast(int, self._attribute("slice"))

    @property
    def flips(self) -> tuple[bool, bool]:
        """Whether a "matmul" transposes its left operand, and its right."""
        return cast(tuple[bool, bool], self._attribute("matmul"))

    @property
    def reduction(self) -> str:
        """What a "reduce" combines its terms with: "add", "maximum" or "minimum"."""
        return cast(str, self._attribute("reduce")[0])

    @property
    def axis(self) -> int:
        """The axis that a "reduce" runs along."""
        return cast(int, self._attribute("reduce")[1])

    @property
    def neutral(self) -> float:
        """The term that changes no result of a "reduce"."""
        limits = None if self.dtype.startswith("float") else np.iinfo(self.dtype)
        lowest, highest = (limits.min, limits.max) if limits else (-math.inf, math.inf)
        return {"add": 0, "maximum": lowest, "minimum": highest}[self.reduction]

    @property
    def pullback(self) -> Any:
        """The `autodiff.Pullback` of a "custom_vjp"."""
        return self._attribute("custom_vjp")

    @property
    def input_row(self) -> tuple["Node", int]:
        """The variable that a "derivative" is taken for, and which of its rows."""
        return cast(tuple["Node", int], self._attribute("derivative"))

    def _attribute(self, *ops: str) -> Any:
        assert self.op in ops, f"{self!r} is no {' or '.join(ops)}"
        return self.attr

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

    @property
    def mixes_examples(self) -> bool:
        """Whether an example's results depend on the others: on their values, their number or its place among them."""
        return any(
            node.op == "count"
            or (node.op == "iota" and node.columns == BATCH)
            or (node.columns != BATCH and any(arg.columns == BATCH for arg in node.args))
            for node in self.nodes
        )

    @cached_property
    def structure(self) -> Hashable:
        """All that code depends on: neither the names nor the values of constants. Equal structures share code."""
        number = {node: position for position, node in enumerate(self.nodes)}
        return (
            tuple(
                (n.op, tuple(number[arg] for arg in n.args), n.shape, n.dtype, None if n.operation.is_input else n.attr)
                for n in self.nodes
            ),
            tuple((number[old], number[new]) for old, new in self.updates.items()),
            tuple(number[node] for node in self.outputs.values()),
        )

    def same_as(self, other: "Graph") -> bool:
        """Whether the two compute the same from the same inputs."""
        inputs = [[node.attr for node in graph.nodes if node.operation.is_input] for graph in (self, other)]
        return (
            self.structure == other.structure
            and inputs[0] == inputs[1]
            and list(self.outputs) == list(other.outputs)
            and all(a.tobytes() == b.tobytes() for a, b in zip(self.constants, other.constants, strict=True))
        )
