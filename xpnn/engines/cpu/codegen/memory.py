"""Gives each matrix of a program its place in the frame, as the kernels ask for it."""

import math
from collections.abc import Hashable

from xpnn.compiler.graph import BATCH, Graph, Node
from xpnn.compiler.schedule import Schedule, Split
from xpnn.engines.cpu.codegen.frame import Frame
from xpnn.engines.cpu.codegen.strips import plan_strips
from xpnn.engines.cpu.layout import ARRAY_FIELDS, FIRST_ARRAY, Layout, may_be_column_major
from xpnn.engines.cpu.partition import Partition
from xpnn.engines.cpu.target import Target
from xpnn.engines.variables import ALIGNMENT, aligned, leading_dimension

MOST_LANES = 16


def ld(node: Node) -> int:
    """The elements from one column of the node's matrix to the next."""
    return leading_dimension(node.rows, node.itemsize)


def _only_multiplied(graph: Graph) -> set[Node]:
    data = set(graph.leaves("data")) - set(graph.outputs.values())
    for node in graph.nodes:
        data -= set(node.args[:1] if node.is_dense_product and not node.flips[1] else node.args)
    return data


class Memory:
    """The slots of one program."""

    def __init__(
        self, graph: Graph, partition: Partition, schedule: Schedule, capacity: int, precision: str, target: Target
    ) -> None:
        self.capacity, self.parts, self.workers = capacity, partition.parts or 1, partition.workers
        self.target, self.precision, self.step_work = target, precision, partition.work
        self.state_bytes = sum(ld(node) * int(node.columns) * node.itemsize for node in graph.leaves("state"))
        self._graph, self._schedule, self._has_parts = graph, schedule, partition.parts is not None
        leaves = graph.leaves("data", "sparse")
        arrays = [(node, part) for node in leaves for part in range(3 if node.op == "sparse" else 1)]
        self._arrays: dict[Hashable, int] = {
            key: FIRST_ARRAY + len(ARRAY_FIELDS) * index for index, key in enumerate([*arrays, *graph.outputs])
        }
        self.frame = Frame(len(self._arrays))
        self.only_multiplied = _only_multiplied(partition.graph) if precision == "full" else set()
        """The data that nothing reads but the tiles of products, which stay inside each row."""
        self.may_be_column_major = may_be_column_major(graph)
        self.part_length = math.ceil(capacity / self.parts)
        self.strips = plan_strips(partition.graph, schedule, self.part_length, target)
        self._slots: dict[Node | str, int] = {}
        self._strip_strides: dict[int, int] = {}
        self._scratch_sizes: dict[str, int] = {}

    def most(self, extent: int | str) -> int:
        """The largest that a number of rows or columns can be."""
        return self.capacity if extent == BATCH else int(extent)

    def array(self, key: Hashable) -> int:
        """The slot of an output's array, by its name, or of a (node, part) of the data."""
        return self._arrays[key]

    def buffer(self, node: Node) -> int:
        """The slot of a node's matrix."""
        home = self._schedule.homes.get(node)
        slot = self._slot(node if home is None else home.stores[node])
        if node in self.strips.temporaries:
            self._strip_strides[slot] = ld(node) * node.itemsize
        return slot

    def strip_stride(self, slot: int) -> int:
        """The bytes in a column, if the slot is that of a matrix of which only a strip is kept. Otherwise 0."""
        return self._strip_strides.get(slot, 0)

    def scratch(self, purpose: str, size: int) -> int:
        """The slot of a worker's own bytes that last for one kernel. Kernels take turns with them."""
        self._scratch_sizes[purpose] = max(self._scratch_sizes.get(purpose, 0), aligned(size) + ALIGNMENT)
        return self._slot(purpose)

    def _slot(self, place: Node | str) -> int:
        if place not in self._slots:
            self._slots[place] = self.frame.append([0])
        return self._slots[place]

    def part_stride(self, node: Node) -> int:
        """The elements from one part of a sum to the next."""
        return aligned(self.most(node.columns) * ld(node) * node.itemsize) // node.itemsize

    def layout(self) -> Layout:
        """The layout, once all kernels are written."""
        layout = self.frame.layout(self.parts if self._has_parts else None)
        positions = {node: position for position, node in enumerate(self._graph.nodes)}
        passed = self._schedule.passed_between_workers()
        for place, slot in self._slots.items():
            if isinstance(place, str):
                layout.private.append((slot, self._scratch_sizes[place]))
            elif (home := self._schedule.homes.get(place)) is None:
                layout.inputs.append((slot, positions[place]))
            elif place in self.strips.temporaries:  # a vector across the columns may look past the last
                layout.private.append(
                    (slot, (self.strips.temporaries[place] + MOST_LANES) * ld(place) * place.itemsize)
                )
            elif home.split.is_cut:
                layout.shared.append((slot, self.parts * self.part_stride(place) * place.itemsize))
            else:
                is_divided = home.split == Split.COLUMNS and place not in passed
                kind = layout.private if home.split.is_private else layout.divided if is_divided else layout.shared
                kind.append((slot, self.most(place.columns) * ld(place) * place.itemsize))
        return layout
