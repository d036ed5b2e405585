"""Makes nodes. It simplifies as it goes, and merges equal nodes once no derivative can tell them apart."""

import contextlib
import functools
import itertools
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from xpnn.compiler import CompileError
from xpnn.compiler.graph import BATCH, DTYPES, SCALAR, Columns, Graph, Node, Shape
from xpnn.compiler.operations import OPERATIONS, Kind

# About 400 dense layers under Adam. Compiling takes time in proportion, and some 10 s at this size.
MAX_NODES = 20_000
REFUSAL = "The math cannot be compiled: "
PICKS_EXAMPLES = "it picks examples out of the batch. Arrays have a column per example, so X[0:1, :] is the first input"
ALIASES = ("alias", "derivative")  # the marks that only tell one array from another
TWO_BATCH_AXES = "it makes a matrix with a row per example, and compiled code keeps examples in columns"


def refuse(reason: str) -> CompileError:
    """The error for math that cannot be traced."""
    return CompileError(f"{REFUSAL}{reason}.")


@functools.lru_cache(maxsize=1024)
def broadcast(*shapes: Shape) -> Shape:
    """The shape that some shapes broadcast to."""
    larger = set(shapes) - {SCALAR}
    if len(larger) <= 1:
        return larger.pop() if larger else SCALAR
    rows, columns = ({shape[axis] for shape in shapes} - {1} or {1} for axis in (0, 1))
    if len(rows) > 1 or len(columns) > 1:
        if BATCH in columns:
            raise refuse(f"it pairs the examples with a fixed number of columns, in the shapes {shapes}")
        raise ValueError(f"The shapes {shapes} do not broadcast together.")
    return int(rows.pop()), columns.pop()


class GraphBuilder:
    """The nodes of one trace, in the order that they were made.

    `derivative` may be asked for any array of floats with a column per example, long after that was computed. So unless
    the builder `merges`, each such array gets a node of its own, and `merge` joins the equal ones later.
    """

    def __init__(self, *, merges: bool = True) -> None:
        self.merges = merges
        self._shared: dict[Any, Node] = {}
        """The nodes that are handed out again, by what they compute."""
        self._positions: dict[Node, int] = {}
        self._misses: dict[Node, int] = {}
        """Where a computed index lies outside its axis, and the length of that axis."""

    def between(self, inputs: Collection[Node], outputs: Collection[Node]) -> list[Node]:
        """What the outputs are made of, in order, but for the nodes that are older than all inputs."""
        first = min(map(self._positions.__getitem__, inputs), default=len(self._positions))
        found, waiting = set(), list(outputs)
        while waiting:
            node = waiting.pop()
            if node not in found and self._positions[node] >= first:
                found.add(node)
                waiting += node.args
        return sorted(found, key=self._positions.__getitem__)

    def up_to(self, last: Node) -> list[Node]:
        """All nodes that are no younger than it, in order."""
        return list(itertools.islice(self._positions, self._positions[last] + 1))

    def node(self, op: str, args: tuple[Node, ...], shape: Shape, dtype: str, attr: Any = None) -> Node:
        if op == "matmul" or OPERATIONS[op].kind is Kind.LOOKUP:  # these reach into their operands' memory
            args = tuple(map(self._in_memory, args))
        key = (op, args, shape, dtype, attr)
        is_shared = not self._keeps_apart(shape, dtype) or not args or op == "slice"  # a slice is a view, and no copy
        node = self._shared.get(key) if is_shared else None
        if node is not None:
            return node
        if dtype not in DTYPES:
            raise refuse(f"it uses the dtype {dtype}")
        if shape[0] < 1 or (shape[1] != BATCH and shape[1] < 1):
            raise refuse("it makes an empty array")
        if op != "matmul" and "sparse" in [arg.op for arg in args]:
            raise refuse(f"it applies {op} to sparse data, which can only stand on the right of @")
        if len(self._positions) >= MAX_NODES:
            raise refuse(f"it has more than {MAX_NODES:,} operations")
        node = Node(*key)
        self._positions[node] = len(self._positions)
        if is_shared:
            self._shared[key] = node
        return node

    def _keeps_apart(self, shape: Shape, dtype: str) -> bool:
        return not self.merges and shape[1] == BATCH and dtype.startswith("float")

    @contextlib.contextmanager
    def merging(self, merges: bool = True) -> Iterator[None]:
        """For making nodes that the math never holds as arrays, and so cannot differentiate for."""
        before, self.merges = self.merges, merges
        try:
            yield
        finally:
            self.merges = before

    def alias(self, x: Node, definition: Node | None = None) -> Node:
        """A new array with the values of x, which `derivative` takes to be computed as `definition`, or else from x."""
        if not self._keeps_apart(x.shape, x.dtype) or x.op == "sparse":
            return x
        return self.mark("alias", x, definition or x)

    def merge(self, inputs: Collection[Node] = ()) -> dict[Node, Node]:
        """Redirect the nodes from the inputs on to the first of equal operands. Gives what replaces the others."""
        start = min(map(self._positions.__getitem__, inputs), default=0)
        firsts: dict[Any, Node] = {}
        replaced: dict[Node, Node] = {}
        for node in itertools.islice(self._positions, start, None):
            node.args = tuple(map(replaced.get, node.args, node.args))
            if node.op in ALIASES:
                first = node.args[0]
            else:
                first = firsts.setdefault((node.op, node.args, node.shape, node.dtype, node.attr), node)
            if first is not node:
                replaced[node] = first
        self._shared |= firsts
        return replaced

    def _in_memory(self, x: Node) -> Node:
        """A copy of a leaf that is otherwise computed wherever it is used."""
        return x if x.operation.in_memory else self.node("copy", (x,), x.shape, x.dtype)

    def constant(self, value: np.ndarray) -> Node:
        """Until `finish` numbers them, constants hold their own bytes."""
        return self.node("constant", (), (value.shape[0], value.shape[1]), value.dtype.name, value.tobytes())

    def number(self, value: float, dtype: str) -> Node:
        """Integers are part of the math, and are compiled in. Floats are settings, and can change at no cost."""
        if isinstance(value, float) and dtype.startswith("float"):
            with np.errstate(over="ignore"):
                return self.node("constant", (), SCALAR, dtype, np.array(value, dtype).tobytes())
        return self.node("literal", (), SCALAR, dtype, np.array(value, dtype).item())

    def elementwise(self, op: str, *args: Node) -> Node:
        shape = broadcast(*[arg.shape for arg in args])
        if op == "divide" and args[1].shape != shape and args[1].op not in ("constant", "literal"):
            # One slow division for each column, or each row, in place of one for each element.
            reciprocal = self.elementwise("divide", self.number(1, args[1].dtype), args[1])
            return self.elementwise("multiply", args[0], reciprocal)
        if op in ("maximum", "minimum") and args[1].op == "constant" and np.isnan(values_of(args[1])).any():
            raise refuse(f"it takes the {op} of an array and NaN")  # engines count on this to keep NaN cheaply
        return self.node(op, args, shape, "bool" if OPERATIONS[op].compares else args[-1].dtype)

    def cast(self, x: Node, dtype: str) -> Node:
        return x if x.dtype == dtype else self.node("cast", (x,), x.shape, dtype)

    def expand(self, x: Node, shape: Shape) -> Node:
        if broadcast(x.shape, shape) != shape:
            raise ValueError(f"The shape {x.shape} does not broadcast to {shape}.")
        return x if x.shape == shape else self.node("copy", (x,), shape, x.dtype)

    def transpose(self, x: Node) -> Node:
        if x.columns == BATCH:
            raise refuse(TWO_BATCH_AXES)
        shape = (x.columns, x.rows)
        if x.shape == SCALAR:
            return x
        if x.op == "transpose":
            return x.args[0]
        if x.op == "iota":
            return self.node("iota", (), shape, x.dtype)
        if x.op == "constant":
            return self.constant(values_of(x).T)
        if x.op == "copy":
            return self.expand(self.transpose(x.args[0]), shape)
        return self.node("transpose", (x,), shape, x.dtype)

    def reduce(self, op: str, x: Node, axis: int) -> Node:
        if x.shape[axis] == 1:
            return self.alias(x)
        return self.node("reduce", (x,), (1, x.columns) if axis == 0 else (x.rows, 1), x.dtype, (op, axis))

    def matmul(self, left: Node, right: Node, flip_left: bool, flip_right: bool) -> Node:
        """The product, where a flipped operand is transposed first."""
        rows, inner = left.shape[::-1] if flip_left else left.shape
        right_inner, columns = right.shape[::-1] if flip_right else right.shape
        if inner != right_inner:
            if BATCH in (inner, right_inner):
                raise refuse("it multiplies the examples by a matrix of a fixed size")
            raise ValueError(f"A ({rows}, {inner}) matrix cannot multiply a ({right_inner}, {columns}) one.")
        if rows == BATCH:
            raise refuse(TWO_BATCH_AXES)
        if left.op == "sparse":
            raise refuse("sparse data can only stand on the right of @, in W @ X and dZ @ X.mT")
        if right.op == "sparse" and flip_left:  # each entry picks a column of the left operand, as it lies
            return self.matmul(self.transpose(left), right, False, flip_right)
        shortcut = None if flip_right else self._shortcut(left, unaliased(right), flip_left, (rows, columns))
        if shortcut is not None:
            product = self.node("matmul", (left, right), (rows, columns), left.dtype, (flip_left, False))
            return self.alias(shortcut, product)  # the shortcut does not read `right`, but changes with it
        if right.op != "sparse" and 1 in (rows, inner):
            # With a single row or a single term there is no tile to fill, and broadcasting does it better.
            if inner == 1:
                column = self.transpose(left) if flip_left else left
                return self.elementwise("multiply", column, self.transpose(right) if flip_right else right)
            weights = left if flip_left != flip_right else self.transpose(left)
            sums = self.reduce("add", self.elementwise("multiply", right, weights), int(flip_right))
            return self.transpose(sums) if flip_right else sums
        return self.node("matmul", (left, right), (rows, columns), left.dtype, (flip_left, flip_right))

    def _shortcut(self, left: Node, right: Node, flip_left: bool, shape: Shape) -> Node | None:
        """A product with less work, if the columns of `right` are all equal, or one-hot."""
        if right.op == "copy" and right.args[0].columns == 1 != right.columns:
            column = self.expand(right.args[0], (right.rows, 1))
            return self.expand(self.matmul(left, column, flip_left, False), shape)
        index = _one_hot_index(right)
        if index is None:
            return None
        table, zero = self.transpose(left) if flip_left else left, self.number(0, "int32")
        is_inside = self.elementwise(
            "bitwise_and",
            self.elementwise("less_equal", zero, index),
            self.elementwise("less", index, self.number(right.rows, "int32")),
        )
        inside = self.elementwise("where", is_inside, index, zero)
        picked = self.node("take_columns", (table, inside), shape, left.dtype)
        return self.elementwise("where", is_inside, picked, self.number(0, left.dtype))

    def slice(self, x: Node, start: int, stop: int) -> Node:
        if stop - start == x.rows:
            return x
        if x.op == "slice":
            return self.slice(x.args[0], x.start + start, x.start + stop)
        if x.op == "constant":
            return self.constant(values_of(x)[start:stop])
        return self.node("slice", (x,), (stop - start, x.columns), x.dtype, start)

    def take_rows(self, x: Node, index: Node) -> Node:
        _, columns = broadcast((1, x.columns), index.shape)
        return self.node("take_rows", (x, self._index(index, x.rows)), (index.rows, columns), x.dtype)

    def take_columns(self, x: Node, index: Node) -> Node:
        if x.columns == BATCH:
            raise refuse(PICKS_EXAMPLES)
        return self.node("take_columns", (x, self._index(index, x.columns)), (x.rows, index.columns), x.dtype)

    def scatter(self, values: Node, index: Node, columns: Columns) -> Node:
        if columns == BATCH or index.shape != (1, values.columns):
            raise refuse("scatter_add needs an index for each column of its values, and a fixed number of columns")
        if values.dtype == "bool":  # their sum is true if any of them is
            return self.cast(self.scatter(self.cast(values, "int32"), index, columns), "bool")
        return self.node("scatter", (values, self._index(index, columns)), (values.rows, columns), values.dtype)

    def _index(self, index: Node, size: int) -> Node:
        """An int32 index, where a negative one counts from the end as it does in NumPy."""
        if np.dtype(index.dtype).kind not in "iu":
            raise refuse(f"it indexes with an array of {index.dtype}")
        if index.op == "constant":
            values = values_of(index)
            if not -size <= values.min() <= values.max() < size:
                raise IndexError(f"The indices {values.ravel()} do not all lie within an axis of length {size}.")
            return self.constant(values.astype(np.int32) % size)
        length = self.number(size, index.dtype)
        if not index.dtype.startswith("u"):
            is_negative = self.elementwise("less", index, self.number(0, index.dtype))
            index = self.elementwise("where", is_negative, self.elementwise("add", index, length), index)
        unsigned = f"u{index.dtype.removeprefix('u')}"  # as which an index that is still negative is too large
        self._misses[self.elementwise("less_equal", self.number(size, unsigned), self.cast(index, unsigned))] = size
        return self.cast(index, "int32")

    def out_of_range(self) -> Node | None:
        """A row that holds the length of an axis that an index has missed, and else 0. None if no index can."""
        flags = zero = self.number(0, "int32")
        for is_miss, size in self._misses.items():
            if is_miss.rows > 1 or is_miss.columns != BATCH:
                counts = self.reduce("maximum", self.cast(is_miss, "int32"), 0)
                is_miss = self.cast(counts if counts.columns == BATCH else self.reduce("maximum", counts, 1), "bool")
            flags = self.elementwise("where", is_miss, self.number(size, "int32"), flags)
        return None if flags is zero else flags

    def concat(self, pieces: list[Node]) -> Node:
        if len({piece.columns for piece in pieces}) > 1:
            raise ValueError(f"The shapes {[piece.shape for piece in pieces]} cannot be stacked.")
        shape = (sum(piece.rows for piece in pieces), pieces[0].columns)
        if len(pieces) == 1:
            return self.alias(pieces[0])
        return self.node("concat", tuple(pieces), shape, pieces[0].dtype)

    def mark(self, op: str, x: Node, *others: Node, attr: Any = None) -> Node:
        """x, with a note on how to differentiate it."""
        return self.node(op, (x, *others), x.shape, x.dtype, attr)

    def like(self, node: Node, *args: Node) -> Node:
        """The same operation on other operands of the same shapes."""
        if node.op == "slice":
            return self.slice(args[0], node.start, node.start + node.rows)
        if node.op == "transpose":
            return self.transpose(args[0])
        if node.is_elementwise and node.op not in ("cast", "copy"):
            return self.elementwise(node.op, *args)
        return self.node(node.op, args, node.shape, node.dtype, node.attr)

    def ancestors(self, *results: Node) -> list[Node]:
        """The results and all that their values need, with each node after its operands."""
        needed = set(results)
        for node in reversed(self._positions):
            if node in needed:
                needed.update(node.args[:1] if node.is_mark else node.args)
        return [node for node in self._positions if node in needed]

    def finish(self, updates: dict[Node, Node], outputs: dict[str, Node]) -> Graph:
        """The graph of what the updates and outputs need."""
        if not self.merges:
            replaced = self.merge()
            updates = {old: replaced.get(new, new) for old, new in updates.items()}
            outputs = {name: replaced.get(node, node) for name, node in outputs.items()}
        needed = set(self.ancestors(*updates, *updates.values(), *outputs.values()))
        if any(node.is_mark for node in needed):  # what only marks have kept apart is made once in a new builder
            builder, bare = GraphBuilder(), dict[Node, Node]()
            for node in filter(needed.__contains__, self._positions):
                bare[node] = (
                    bare[node.args[0]] if node.is_mark else builder.like(node, *map(bare.__getitem__, node.args))
                )
            updates = {bare[old]: bare[new] for old, new in updates.items() if bare[old] is not bare[new]}
            return builder.finish(updates, {name: bare[node] for name, node in outputs.items()})

        nodes: list[Node] = []
        constants: list[np.ndarray] = []
        final: dict[Node, Node] = {}

        def use(node: Node) -> Node:
            # Each use of a number gets its own constant. Otherwise two settings that happen to be equal, such as a
            # learning rate and a slope, would make a different graph.
            if node.op == "constant" and (node.shape == SCALAR or node not in final):
                final[node] = Node("constant", (), node.shape, node.dtype, len(constants))
                constants.append(values_of(node))
                nodes.append(final[node])
            return final[node]

        for node in self._positions:
            if node in needed and node.op != "constant":
                final[node] = Node(node.op, tuple(map(use, node.args)), node.shape, node.dtype, node.attr)
                nodes.append(final[node])
        new_values = {use(old): use(new) for old, new in updates.items()}
        results = {name: use(node) for name, node in outputs.items()}
        return Graph(tuple(nodes), new_values, results, tuple(constants))


def unaliased(x: Node) -> Node:
    """The node that computes the values of x."""
    while x.op in ALIASES:
        x = x.args[0]
    return x


def are_equal(a: Node, b: Node) -> bool:
    """Whether `GraphBuilder.merge` would make them one."""
    waiting, seen = [(a, b)], set()
    while waiting:
        a, b = map(unaliased, waiting.pop())
        if a is b or (a, b) in seen:
            continue
        if (a.op, len(a.args), a.shape, a.dtype, a.attr) != (b.op, len(b.args), b.shape, b.dtype, b.attr):
            return False
        seen.add((a, b))
        waiting += zip(a.args, b.args, strict=True)
    return True


def _one_hot_index(x: Node) -> Node | None:
    """The row `index`, if x is `arange(n)[:, None] == index` as numbers. A product with that only picks columns."""
    if x.op != "cast" or x.args[0].op != "equal":
        return None
    numbers, index = x.args[0].args
    is_range = numbers.op == "iota" and numbers.columns == 1
    return index if is_range and index.shape == (1, BATCH) and index.dtype == "int32" else None


def values_of(constant: Node) -> np.ndarray:
    """The matrix of a constant in a trace that is not finished."""
    return np.frombuffer(constant.attr, constant.dtype).reshape(constant.rows, -1)
