"""Where everything lies while a program runs: the frame of addresses, and the buffers for temporaries."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from xpnn.compiler.graph import BATCH, Graph, Node
from xpnn.compiler.schedule import Schedule, Split
from xpnn.engines.variables import ALIGNMENT, aligned, leading_dimension

# Each worker has a frame, an array of int64. It holds these slots, then the address and the row stride of each of the
# user's arrays, and then the address of each buffer.
NOT_FINITE, ORDER, END, BATCH_SIZE, NEXT_BATCH = range(5)
FIRST_ARRAY = 8


def ld(node: Node) -> int:
    """The elements from one column of the node's matrix to the next."""
    return leading_dimension(node.rows, node.itemsize)


@dataclass
class Layout:
    """The slots of a program's frame. It holds positions in the graph, not nodes, so that equal graphs can share it."""

    arrays: int = 0
    """How many of the user's arrays each call is given: the data, three for a sparse matrix, and the outputs."""
    inputs: dict[int, int] = field(default_factory=dict)
    """From a slot to the position of the variable or constant whose address it holds."""
    shared: dict[int, int] = field(default_factory=dict)
    """From a slot to the bytes of a buffer that all workers on a batch use together."""
    private: dict[int, int] = field(default_factory=dict)
    """From a slot to the bytes of a buffer that each worker has for itself."""

    @property
    def slots(self) -> int:
        return FIRST_ARRAY + 2 * self.arrays + len(self.inputs) + len(self.shared) + len(self.private)

    @property
    def frame_length(self) -> int:
        """The slots from one worker's frame to the next, which keeps them in separate cache lines."""
        return aligned(8 * self.slots) // 8


class Memory:
    """Hands out the slots as kernels ask for them."""

    def __init__(self, graph: Graph, schedule: Schedule, capacity: int) -> None:
        self.capacity = capacity
        self._homes = schedule.homes
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._slots: dict[Hashable, int] = {}
        arrays = [
            (node, part) for node in graph.leaves("data", "sparse") for part in range(3 if node.op == "sparse" else 1)
        ]
        self._arrays = {key: FIRST_ARRAY + 2 * index for index, key in enumerate([*arrays, *graph.outputs])}
        self.layout = Layout(arrays=len(self._arrays))

    def most(self, extent: int | str) -> int:
        """The largest that a number of rows or columns can be."""
        return self.capacity if extent == BATCH else int(extent)

    def array(self, key: Hashable) -> int:
        """The slot of an output's array, by its name, or of a (node, part) of the data."""
        return self._arrays[key]

    def buffer(self, node: Node) -> int:
        """The slot of a node's matrix."""
        home = self._homes.get(node)
        place = node if home is None else home.stores[node]
        if place not in self._slots:
            slot = self._slots[place] = self.layout.slots
            if home is None or place is not node:
                self.layout.inputs[slot] = self._positions[place]
            else:
                buffers = self.layout.private if home.split == Split.PRIVATE else self.layout.shared
                buffers[slot] = self.most(node.columns) * ld(node) * node.itemsize
        return self._slots[place]

    def scratch(self, purpose: str, size: int) -> int:
        """The slot of a worker's own bytes that last for one kernel. Kernels take turns with them."""
        slot = self._slots.setdefault(purpose, self.layout.slots)
        self.layout.private[slot] = max(self.layout.private.get(slot, 0), aligned(size) + ALIGNMENT)
        return slot
