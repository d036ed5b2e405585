"""All that is decided before any code is written: the stages, their tiles, and where each matrix lies."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from xpnn.compiler.graph import SCALAR, Graph, Node
from xpnn.engines.cuda import costs, tiling
from xpnn.engines.cuda.machine import Machine
from xpnn.engines.cuda.stages import Distribution, Stage, Task, stages
from xpnn.engines.cuda.tiling import Grid
from xpnn.engines.variables import ALIGNMENT, aligned, leading_dimension

VECTOR_BYTES = 16
SHARED_BYTES_WANTED = 96 << 10  # what is not taken for shared memory serves as cache
GATHERED_BYTES = 8 << 20  # they should still be in the second-level cache when their step comes
MOST_SLOTS = 256


class Place(NamedTuple):
    """Where a matrix starts, in bytes from the address that the kernels call `base`, and its leading dimension."""

    base: str
    offset: int
    ld: int
    part_bytes: int = 0
    """For the parts of a long sum, the distance from one to the next."""


@dataclass(frozen=True, eq=False)
class Chain:
    """Tasks that a block runs on a tile, one after the other."""

    grid: Grid
    local: dict[Node, Place]
    """The results that the chain keeps in shared memory for itself."""
    shared_bytes: int


@dataclass(frozen=True)
class Launch:
    """One stage: calls of cuBLAS, and then a kernel if there are any chains."""

    calls: list[Task]
    chains: list[Chain]

    @property
    def tiles(self) -> int:
        return sum(chain.grid.tiles for chain in self.chains)

    @property
    def shared_bytes(self) -> int:
        return max((chain.shared_bytes for chain in self.chains), default=0)


def make_plan(graph: Graph, machine: Machine, variables: Mapping[Node, Place]) -> "LaunchPlan":
    """The plan for a resident kernel if that suits the graph. `variables` says where its "state" nodes lie."""
    if all(tiling.distribution_of(product, machine) != Distribution.CUBLAS for product in graph.leaves("matmul")):
        plan = LaunchPlan(graph, machine, variables, is_resident=True)
        if plan.cycles < machine.tuning.resident_cycles:
            return plan
    return LaunchPlan(graph, machine, variables, is_resident=False)


class LaunchPlan:
    """A graph laid out for one machine.

    A resident kernel stays on the GPU for many steps, where otherwise each stage of each step is a launch. It gathers
    batches for many steps at once, each into a slot of its own.
    """

    def __init__(self, graph: Graph, machine: Machine, variables: Mapping[Node, Place], is_resident: bool) -> None:
        self.graph, self.machine, self.is_resident = graph, machine, is_resident
        self.inputs = graph.leaves("data", "sparse")
        self.bases = list(dict.fromkeys(place.base for place in variables.values()))
        self.places = dict(variables)
        """The nodes that lie in the GPU's main memory."""
        self.parts: dict[Node, int] = {}
        """For each long sum that blocks share, the number of its parts."""
        self.sizes = {"work": ALIGNMENT, "slot": 0}  # first comes the flag that says that something was not finite
        for constant in sorted(graph.leaves("constant"), key=lambda node: node.shape != SCALAR):
            self._reserve(constant)
        self.constant_bytes = self.sizes["work"]

        distribution_of = functools.partial(tiling.distribution_of, machine=machine)
        ordered = stages(graph, distribution_of, machine.precision == "bf16", ahead=is_resident)
        tasks = [task for stage in ordered for chain in (stage.calls, *stage.chains) for task in chain]
        kinds = {tuple((node.op, node.shape) for node in task.nodes) for task in tasks}
        self.machine = machine = replace(machine, is_compact=len(kinds) > machine.tuning.most_unrolled_kinds)
        self.inlines = len(tasks) <= machine.tuning.most_inlined_tasks and not machine.is_compact
        """Whether routines are inlined, which lets them do their arithmetic on indices once for all steps."""
        self.homes = {node: task for task in tasks for node in task.nodes}
        self._readers: dict[Node, list[Task]] = defaultdict(list)
        for task in tasks:
            for node in task.reads:
                self._readers[node].append(task)

        batch_bytes = sum(node.rows * node.itemsize for node in self.inputs) * machine.capacity
        self.slots = min(max(GATHERED_BYTES // max(batch_bytes, 1), 1), MOST_SLOTS) if is_resident else 1
        for_each_slot = replace(machine, processors=-(-machine.processors // self.slots))
        self.launches = [self._launch(stage, machine if n else for_each_slot) for n, stage in enumerate(ordered)]
        self.first_slot = aligned(self.sizes["work"])
        self.work_bytes = self.first_slot + self.slots * self.sizes["slot"]

        self.cycles = sum(map(self._cycles, self.launches[is_resident:])) + costs.BARRIER
        """Roughly how long a step takes."""
        self.blocks = min(max(1, *(launch.tiles for launch in self.launches)), machine.processors)
        """Those of the resident kernel."""

    def _launch(self, stage: Stage, machine: Machine) -> Launch:
        for call in stage.calls:
            self._reserve(call.nodes[0])
        needed = [chain for chain in stage.chains if not self._is_only_recomputed(chain[0])]
        return Launch(stage.calls, [self._chain(grid) for grid in tiling.choose_grids(needed, self.parts, machine)])

    def _cycles(self, launch: Launch) -> float:
        grids = [chain.grid for chain in launch.chains]
        calls = sum(costs.cublas_cycles(call.nodes[0], self.machine) for call in launch.calls)
        return calls + tiling.makespan(grids, self.machine.processors) + costs.BARRIER

    def _reserve(self, node: Node) -> None:
        base = "slot" if self.is_resident and node in self.inputs else "work"
        # Numbers are packed, so that one line of the cache holds many.
        unit = node.itemsize if node.shape == SCALAR and node.op == "constant" else ALIGNMENT
        offset, ld = -(-self.sizes[base] // unit) * unit, leading_dimension(node.rows, node.itemsize)
        size = ld * self.machine.columns(node) * node.itemsize
        self.places[node] = Place(base, offset, ld, size if node in self.parts else 0)
        self.sizes[base] = offset + -(-size * self.parts.get(node, 1) // unit) * unit

    def _is_only_recomputed(self, task: Task) -> bool:
        readers = (reader for node in task.stores for reader in self._readers[node])
        return task.distribution == Distribution.RECOMPUTED and all(reader.stage == task.stage for reader in readers)

    def _chain(self, grid: Grid) -> Chain:
        """Give each result a place: in shared memory while there is room, and in main memory if others need it."""
        if grid.tasks[0].distribution == Distribution.PARTS:
            self.parts[grid.tasks[0].nodes[0]] = grid.parts
        scratch = [r.scratch * task.nodes[0].itemsize for task, r in grid.registers.items()]
        used = aligned(max([costs.THREADS * 8, *scratch]))  # loops.cuh takes a number for each thread
        local: dict[Node, Place] = {}
        members = set(grid.tasks)
        stores = [(node, place) for task in grid.tasks for node, place in task.stores.items()]
        for node, place in sorted(stores, key=lambda store: store[0].rows):
            readers = self._readers[node]
            ld = _local_leading_dimension(grid.rows or node.rows, node.itemsize)
            size = aligned(ld * grid.columns * node.itemsize)
            fits = used + size <= min(self.machine.shared_bytes, SHARED_BYTES_WANTED)
            is_accumulated = self.homes[node].loop in ("scatter", "sparse")
            if fits and not is_accumulated and not members.isdisjoint(readers):
                local[node], used = Place("shared", used, ld), used + size
            if place is not node:
                self.places[node] = self.places[place]
            elif is_accumulated or (readers and not (node in local and members.issuperset(readers))):
                self._reserve(node)
        return Chain(grid, local, used)


def _local_leading_dimension(rows: int, itemsize: int) -> int:
    """A product reads rows in fours. An odd number of vectors makes neighbouring columns start in different banks."""
    vectors = -(-(rows + -rows % 4) * itemsize // VECTOR_BYTES)
    return 1 if rows == 1 else (vectors | 1) * VECTOR_BYTES // itemsize
