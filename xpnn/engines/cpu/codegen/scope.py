"""The function that one kernel is written into: its parameters, and the value of any node at any position."""

import ctypes
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from xpnn.compiler.graph import BATCH, SCALAR, Node
from xpnn.compiler.schedule import Kernel, Split
from xpnn.engines.cpu.codegen import elementwise
from xpnn.engines.cpu.codegen.frame import AddressOf, CopyOf, Entry
from xpnn.engines.cpu.codegen.ir import Function
from xpnn.engines.cpu.codegen.memory import MOST_LANES, Memory, ld
from xpnn.engines.cpu.codegen.types import INDEX, POINTER, Type
from xpnn.engines.cpu.codegen.values import Pointer, Value, joined
from xpnn.engines.cpu.layout import CONTINUES, COUNT, PART, START

NEED_CONSTANTS = ("bitwise_left_shift", "bitwise_right_shift", "remainder")  # to take an instruction or two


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
        return Position(row, column, self.lanes, self.across, dict(self.known), bundle)

    def load(self, place: Callable[[Value], Pointer], runs_along: bool = True) -> Value:
        """The vector that lies at `place(column)`, or if it does not run along the lanes, that element in all."""
        columns = self.bundle or (self.column,)
        lanes = self.lanes // len(columns)
        return joined([place(j).load(lanes) if runs_along else place(j).load().splat(lanes) for j in columns])


class Scope:
    """Writes `kernel(arguments, first, last)`, which does the columns or rows from `first` up to `last`.

    Addresses and sizes are among the `arguments`, which lie in the frame. So kernels that differ only in those are the
    same function, in this program and in any other. A sum over examples is given a strip of them.
    """

    def __init__(self, memory: Memory, kernel: Kernel) -> None:
        self.code, self.memory, self.kernel = Function(memory.target), memory, kernel
        self._address_of_arguments = self.code.pointer("int64")
        self.first, self.last = self.code.parameter(), self.code.parameter()
        self.arguments: list[Entry] = []
        self._loaded: dict[Hashable, Value] = {}
        self.rows_per_unit = 16
        """Where workers divide rows, they do it in these units: whole vectors, or a product's panels."""

    def argument(self, entry: Entry, type: Type = INDEX) -> Value:
        """A further argument of this call."""
        with self.code.at_the_top():
            value = (self._address_of_arguments + len(self.arguments)).to(type.dtype).load()
        self.arguments.append(entry)
        return value

    def _shared_argument(self, key: Hashable, entry: Entry, type: Type = INDEX) -> Value:
        if key not in self._loaded:
            self._loaded[key] = self.argument(entry, type)
        return self._loaded[key]

    def slot(self, slot: int) -> Pointer:
        """Where a slot of the frame lies."""
        return self._shared_argument(("slot", slot), AddressOf(slot), POINTER).as_pointer("int64")

    def field(self, slot: int, type: Type = INDEX) -> Value:
        """What a slot of the frame holds when the call begins."""
        if ("field", slot) not in self._loaded:
            place = self.slot(slot)
            with self.code.at_the_top():
                self._loaded["field", slot] = place.to(type.dtype).load()
        return self._loaded["field", slot]

    @property
    def count(self) -> Value:
        return self.field(COUNT)

    @property
    def start(self) -> Value:
        return self.field(START)

    def size(self, size: int) -> Value:
        """A number of rows or columns."""
        return self.code.constant(1) if size == 1 else self._shared_argument(("size", size), size)

    def extent(self, extent: int | str) -> Value:
        return self.count if extent == BATCH else self.size(int(extent))

    def end_of_column(self, rows: int, lanes: int) -> Value | int:
        """Where a loop over its vectors ends. A short column is better off without the loop."""
        return math.ceil(rows / lanes) * lanes if rows <= MOST_LANES else self.size(rows)

    def ld(self, node: Node) -> Value | int:
        """The elements from one column of a node to the next."""
        if node.rows <= MOST_LANES:
            return ld(node)
        return self._shared_argument(("ld", node.rows, node.itemsize), ld(node))

    def part_stride(self, node: Node) -> Value:
        return self._shared_argument(("part stride", node), self.memory.part_stride(node))

    def _buffer(self, slot: int, dtype: str) -> Pointer:
        return self._shared_argument(("buffer", slot), CopyOf(slot), POINTER).as_pointer(dtype)

    def matrix(self, node: Node, column: Value | None = None) -> Pointer:
        """Where a node lies, or one of its columns."""
        start = self._buffer(self.memory.buffer(node), node.dtype)
        return start if column is None else start + column * self.ld(node)

    def scratch(self, purpose: str, elements: int, like: Node) -> Pointer:
        return self._buffer(self.memory.scratch(purpose, elements * like.itemsize), like.dtype)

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
        node = self.kernel.nodes[0]
        if self.kernel.split == Split.EXAMPLES:
            yield self.offset_of_part(), self.first, self.last
            return
        length = self.extent(terms)
        if not self.kernel.split.is_cut:
            yield self.code.constant(0), self.code.constant(0), length
            return
        with self.code.loop(self.first, self.last) as part:
            begin, end = (length * (part + n) // self.memory.parts for n in (0, 1))
            self.slot(PART).store(part)  # for the function that finishes a product
            yield part * self.part_stride(node), begin, end

    def offset_of_part(self) -> Value:
        """From the first part of the kernel's sum to the one that the caller is at."""
        return self.field(PART) * self.part_stride(self.kernel.nodes[0])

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
        return self.field(CONTINUES)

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
        return elementwise.compute(node, [self._operand(node, position, at) for position in range(len(node.args))])

    def _operand(self, node: Node, position: int, at: Position) -> Value:
        """An integer in the math is often a size or a layer's seed, so it is an argument too."""
        arg = node.args[position]
        if arg.op != "literal" or arg.dtype.startswith("float") or arg.value in (0, 1) or node.op in NEED_CONSTANTS:
            return self.value(arg, at)
        with self.code.at_the_top():
            number = self._shared_argument((node, position), ctypes.c_int64(int(arg.value)).value)
            return number.cast(arg.dtype).splat(at.lanes)

    def _part_of(self, node: Node, part: int, at: Position) -> Value:
        offset = self.part_stride(node) * part if part else 0
        return at.load(lambda column: self.address(node, at.row, column) + offset)

    def _runs_along(self, node: Node, at: Position) -> bool:
        """Whether the lanes are different elements of the node, and not one that is broadcast."""
        return (node.columns if at.across else node.rows) != 1

    def address(self, node: Node, row: Value, column: Value) -> Pointer:
        return self.matrix(node, None if node.columns == 1 else column) + (0 if node.rows == 1 else row)

    def _look_up(self, node: Node, at: Position) -> Value:
        x, *index = node.args
        base = self.matrix(x)
        if node.op == "transpose" and 1 in x.shape:  # a vector lies the same way as its transpose
            return (base + (at.column if node.rows == 1 else at.row)).load(at.lanes)
        picked = self.value(index[0], at).at_least(0) if index else None
        if node.op == "slice" and not at.across:
            return (self.matrix(x, at.column) + self._first_row(node) + at.row).load(at.lanes)
        if node.op == "take_columns":
            assert picked is not None
            picked = picked.at_most(self._last_index(node, int(x.columns)))
            if not at.across:
                return (self.matrix(x, picked.lane(0).cast("int64")) + at.row).load(at.lanes)
            return base.gather(picked)
        if picked is not None and x.columns == 1:  # a table for all examples, whose offsets need no 64 bits
            return base.gather(picked.at_most(self._last_index(node, x.rows)))

        # The rest go lane by lane. Lanes past the end repeat the last element, so that they stay inside x.
        lanes = self.code.lane_numbers(at.lanes).cast("int64")
        if node.op == "transpose":
            return (base + at.column).gather((lanes + at.row).at_most(self.size(node.rows) - 1) * self.ld(x))
        columns = (lanes * int(at.across) + at.column).at_most(self.extent(x.columns) - 1)
        rows = self._first_row(node) if picked is None else picked.at_most(self._last_index(node, x.rows)).cast("int64")
        return base.gather(columns * self.ld(x) + rows)

    def _first_row(self, lookup: Node) -> Value:
        return self._shared_argument(lookup, lookup.start)

    def _last_index(self, lookup: Node, length: int) -> Value:
        return self._shared_argument(lookup, length - 1).cast("int32")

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
