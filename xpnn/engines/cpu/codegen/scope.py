"""The function that one kernel is written into: its parameters, and the value of any node at any position."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from xpnn.compiler.graph import BATCH, SCALAR, Node
from xpnn.compiler.schedule import Kernel, Split
from xpnn.engines.cpu.codegen import elementwise
from xpnn.engines.cpu.codegen.ir import Closure, Function, Module
from xpnn.engines.cpu.codegen.memory import MOST_LANES, Memory, ld
from xpnn.engines.cpu.codegen.types import POINTER, Type
from xpnn.engines.cpu.codegen.values import Pointer, Value, joined


@dataclass(frozen=True)
class Position:
    """A vector of elements that starts at (row, column). It runs down the column, or `across` a lone row."""

    row: Value
    column: Value
    lanes: int
    across: bool
    known: dict[Node, Value]
    """The values that have been emitted for this position already."""
    bundle: tuple[Value, ...] = ()
    """Columns that share the vector in equal pieces, in place of `column`."""

    def moved(
        self, row: Value | None = None, column: Value | None = None, bundle: tuple[Value, ...] = ()
    ) -> "Position":
        row, column = self.row if row is None else row, self.column if column is None else column
        return replace(self, row=row, column=column, known=dict(self.known), bundle=bundle)

    def load(self, place: Callable[[Value], Pointer], runs_along: bool = True) -> Value:
        """The vector that lies at `place(column)`, or if it does not run along the lanes, that element in all."""
        columns = self.bundle or (self.column,)
        lanes = self.lanes // len(columns)
        return joined([place(j).load(lanes) if runs_along else place(j).load().splat(lanes) for j in columns])


class Scope:
    """Writes `kernel(first, last, count, start, ...)`, which does the columns or rows from `first` up to `last`.

    The batch has `count` examples, from position `start` of the run. Whatever else the body needs from the frame
    becomes a further parameter, so kernels that differ only in their buffers are the same function. A sum over examples
    is given a strip of them, and then the number of their part and whether they continue it.
    """

    def __init__(self, module: Module, memory: Memory, kernel: Kernel) -> None:
        self.code, self.memory, self.kernel = Function(module), memory, kernel
        self.first, self.last, self.count, self.start = (self.code.parameter() for _ in range(4))
        if kernel.split == Split.EXAMPLES:
            self._part, self._continues = self.code.parameter(), self.code.parameter()
        self.slots: dict[int, Value] = {}
        """The slots of the frame that the caller must pass, in order."""
        self.rows_per_unit = 16
        """Where workers divide rows, they do it in these units: whole vectors, or a product's panels."""

    def slot(self, slot: int, type: Type = POINTER) -> Value:
        if slot not in self.slots:
            self.slots[slot] = self.code.parameter(type)
        return self.slots[slot]

    def matrix(self, node: Node, column: Value | int = 0) -> Pointer:
        """Where a column of a node lies."""
        return self.slot(self.memory.buffer(node)).as_pointer(node.dtype) + column * ld(node)

    def scratch(self, purpose: str, elements: int, like: Node) -> Pointer:
        return self.slot(self.memory.scratch(purpose, elements * like.itemsize)).as_pointer(like.dtype)

    def extent(self, extent: int | str) -> Value | int:
        return self.count if extent == BATCH else int(extent)

    def most(self, extent: int | str) -> int:
        """The most that one call is given of an extent."""
        whole = self.memory.most(extent)
        return self.memory.strips.lengths.get(self.kernel, whole) if extent == BATCH else whole

    def lanes(self, nodes: Iterable[Node], length: int | str = MOST_LANES) -> int:
        """The lanes of a loop over `length` elements that computes `nodes`. Its widest type fills a register."""
        widest = max([4, *(node.itemsize for node in self.expressions(nodes) if node.shape != SCALAR)])
        return min(self.code.target.vector_bytes // widest, 1 << (self.memory.most(length) - 1).bit_length())

    def expressions(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes, and all that is computed or loaded at the same position for them."""
        found: dict[Node, None] = {}
        waiting = list(nodes)
        while waiting:
            node = waiting.pop()
            if node not in found:
                found[node] = None
                if node not in self.kernel.reads:
                    waiting += node.args if node.is_elementwise else node.args[1:] if node.is_lookup else ()
        return list(found)

    def origin(self, nodes: Iterable[Node], lanes: int, across: bool = False) -> Position:
        """The position (0, 0) of a loop that computes `nodes`. Single numbers are loaded here, once."""
        zero = self.code.constant(0)
        origin = Position(zero, zero, lanes, across, {})
        self._load_ahead(nodes, origin, lambda node: node.shape == SCALAR)
        return origin

    def column(self, nodes: Iterable[Node], origin: Position, column: Value) -> Position:
        """The top of a column. What is the same all the way down is loaded here, once."""
        top = origin.moved(column=column)
        self._load_ahead(nodes, top, lambda node: node.rows == 1)
        return top

    def _load_ahead(self, nodes: Iterable[Node], at: Position, is_wanted: Callable[[Node], bool]) -> None:
        for node in self.expressions(nodes):
            if node in self.kernel.reads and is_wanted(node):
                self.value(node, at)

    @contextmanager
    def each_part(self, terms: int | str) -> Iterator[tuple[Value, Value, Value]]:
        """Loop over this worker's parts of the kernel's sum: the offset of its result, and the range of terms.

        A sum that is done whole has one part.
        """
        node, length = self.kernel.nodes[0], self.code.index(self.extent(terms))
        if not self.kernel.split.is_cut:
            yield self.code.constant(0), self.code.constant(0), length
            return
        if self.kernel.split == Split.EXAMPLES:
            yield self._part * self.memory.part_stride(node), self.first, self.last
            return
        with self.code.loop(self.first, self.last) as part:
            begin, end = (length * (part + n) // self.memory.parts for n in (0, 1))
            yield part * self.memory.part_stride(node), begin, end

    @property
    def has_several_strips(self) -> bool:
        """Whether a part of the batch may come in more than one call."""
        return self.memory.strips.lengths.get(self.kernel, math.inf) < self.memory.part_length

    @property
    def adds_to_earlier_strips(self) -> bool:
        return self.kernel.split == Split.EXAMPLES and self.has_several_strips

    def store_sum(self, place: Pointer, total: Value) -> None:
        """Store a part of a sum. That of a strip is added to those of the part's earlier strips."""
        if self.adds_to_earlier_strips:
            total += self.continues().differs(0).select(place.load(total.type.lanes), 0)
        place.store(total)

    def continues(self) -> Value:
        """Not 0 if this strip is not the first of its part."""
        return self._continues

    @contextmanager
    def down(self, top: Position, first: Value | int, last: Value | int) -> Iterator[Position]:
        """Loop over the vectors of a column. The last may run into the padding."""
        with self.code.loop(first, last, top.lanes) as row:
            yield top.moved(row=row)

    def value(self, node: Node, at: Position) -> Value:
        if node not in at.known:
            at.known[node] = self._emit(node, at)
        return at.known[node]

    def _emit(self, node: Node, at: Position) -> Value:
        if node.op == "literal":
            return self.code.constant(node.value, Type(node.dtype, at.lanes))
        if node.op == "count":
            return self.count.splat(at.lanes)
        if node.op == "iota":
            start = at.row if node.rows != 1 else at.column if node.columns != 1 else self.code.constant(0)
            steps = self.code.lane_numbers(at.lanes) * int(self._runs_along(node, at))
            return (steps + start.cast("int32")).cast(node.dtype)
        if node in self.kernel.reads or node.op in ("state", "constant"):
            return at.load(lambda column: self.address(node, at.row, column), self._runs_along(node, at))
        if node.op == "sum_of_parts":
            parts = [self._part_of(node.args[0], part, at) for part in range(self.memory.parts)]
            return sum(parts[1:], parts[0])
        if node.is_lookup:
            return self._look_up(node, at)
        return elementwise.compute(node, [self.value(arg, at) for arg in node.args])

    def _part_of(self, node: Node, part: int, at: Position) -> Value:
        return at.load(lambda column: self.address(node, at.row, column) + part * self.memory.part_stride(node))

    def _runs_along(self, node: Node, at: Position) -> bool:
        """Whether the lanes are different elements of the node, and not one that is broadcast."""
        return (node.columns if at.across else node.rows) != 1

    def address(self, node: Node, row: Value, column: Value) -> Pointer:
        return self.matrix(node, 0 if node.columns == 1 else column) + (0 if node.rows == 1 else row)

    def _look_up(self, node: Node, at: Position) -> Value:
        x, *index = node.args
        base, stride = self.matrix(x), ld(x)
        if node.op == "transpose" and 1 in x.shape:  # a vector lies the same way as its transpose
            return (base + (at.column if node.rows == 1 else at.row)).load(at.lanes)
        picked = self.value(index[0], at).at_least(0) if index else None
        if node.op == "slice" and not at.across:
            return (self.matrix(x, at.column) + node.start + at.row).load(at.lanes)
        if node.op == "take_columns":
            assert picked is not None
            picked = picked.at_most(int(x.columns) - 1)
            if not at.across:
                return (self.matrix(x, picked.lane(0).cast("int64")) + at.row).load(at.lanes)
            return base.gather(picked)
        if picked is not None and x.columns == 1:  # a table for all examples, whose offsets need no 64 bits
            return base.gather(picked.at_most(x.rows - 1))

        # The rest go lane by lane. Lanes past the end repeat the last element, so that they stay inside x.
        lanes = self.code.lane_numbers(at.lanes).cast("int64")
        if node.op == "transpose":
            return (base + at.column).gather((lanes + at.row).at_most(node.rows - 1) * stride)
        columns = (lanes * int(at.across) + at.column).at_most(self.extent(x.columns) - 1)
        rows = node.start if picked is None else picked.at_most(x.rows - 1).cast("int64")
        return base.gather(columns * stride + rows)

    def store(self, at: Position, mask: Value | None = None) -> None:
        """Compute and store all that the kernel stores. State is read before any of it is overwritten."""
        for node in self.kernel.nodes:
            self.value(node, at)
        for node in self.kernel.stores:
            for n, column in enumerate(at.bundle):
                lanes = at.lanes // len(at.bundle)
                self.address(node, at.row, column).store(at.known[node].shuffle(range(n * lanes, (n + 1) * lanes)))
            if not at.bundle:
                self.address(node, at.row, at.column).store(at.known[node], mask)


class InnerScope(Scope):
    """Writes a part of a kernel as a closure, for a routine to call back. Its range comes as its own parameters."""

    code: Closure

    def __init__(self, outer: Scope) -> None:
        self.code, self.memory, self.kernel, self._outer = Closure(outer.code), outer.memory, outer.kernel, outer
        self.count = self.code.capture(outer.count)

    def slot(self, slot: int, type: Type = POINTER) -> Value:
        return self.code.capture(self._outer.slot(slot, type))

    def continues(self) -> Value:
        return self.code.capture(self._outer.continues())
