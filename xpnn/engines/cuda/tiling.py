"""Divides chains of tasks into tiles, a block's portion each, in the way that the model of costs finds fastest."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from xpnn.compiler.graph import BATCH, Node
from xpnn.engines.cuda import costs
from xpnn.engines.cuda.costs import BARRIER, WARP, Registers, power_of_two, powers_of_two
from xpnn.engines.cuda.machine import Machine
from xpnn.engines.cuda.stages import Distribution, Task

LIMITS_TRIED = 48
LARGEST_TILE = 1 << 14  # elements: several blocks to a multiprocessor keep more loads on their way than one


@dataclass(frozen=True)
class Grid:
    """A chain in `down` × `across` tiles for each of `parts` of the batch. A tile of 0 rows has all of each task's."""

    tasks: list[Task]
    rows: int
    columns: int
    down: int
    across: int
    parts: int
    cycles: float
    registers: dict[Task, Registers]

    @property
    def tiles(self) -> int:
        return self.down * self.across * self.parts


def distribution_of(node: Node, machine: Machine) -> Distribution | None:
    """The fastest way to do a product or a long sum, counting the barriers that it would add."""
    is_long = machine.is_long_sum(node)
    if node.op != "matmul":
        return Distribution.PARTS if is_long else None
    if machine.tuning.products:
        return machine.tuning.products
    rows, columns, _ = machine.extents(node)
    own = min(
        math.ceil(-(-rows // high) * -(-columns // wide) * parts / machine.processors) * cycles
        for parts in _part_counts(is_long, machine)
        for (high, wide), (cycles, _) in costs.product_tiles(node, parts, machine).items()
    )
    cycles = {
        Distribution.PARTS if is_long else Distribution.TILES: (1.5 + is_long) * BARRIER + own,
        Distribution.CUBLAS: costs.cublas_cycles(node, machine),
    }
    if node.columns == BATCH:
        cycles[Distribution.COLUMNS] = _whole_columns(node, power_of_two(columns / machine.processors), machine)[0]
    return min(cycles, key=lambda distribution: cycles[distribution])


def choose_grids(chains: list[list[Task]], parts_of: Mapping[Node, int], machine: Machine) -> list[Grid]:
    """Tiles for the chains of a stage, the slowest first, so that blocks that take them in turn finish soonest.

    `parts_of` says in how many parts the earlier stages have left their long sums.
    """
    options = [list(_grids(chain, parts_of, machine)) for chain in chains]
    if not options:
        return []
    # Large tiles do the least work in all, and small ones spread it. Try each limit on the cycles of a tile.
    least, most = (max(extreme(c.cycles for c in grids) for grids in options) for extreme in (min, max))
    candidates = []
    for limit in np.geomspace(least + 1, most + 1, LIMITS_TRIED):
        chosen = [min((c for c in grids if c.cycles <= limit), key=lambda c: c.tiles * c.cycles) for grids in options]
        candidates.append(sorted(chosen, key=lambda c: -c.cycles))
    return min(candidates, key=lambda grids: makespan(grids, machine.processors))


def makespan(grids: list[Grid], blocks: int) -> float:
    """The cycles until the last block is done."""
    loads, first = np.zeros(blocks), 0
    for c in grids:
        loads += c.tiles // blocks * c.cycles
        loads[np.arange(first, first + c.tiles % blocks) % blocks] += c.cycles
        first += c.tiles
    return float(loads.max())


def _part_counts(is_long: bool, machine: Machine) -> list[int]:
    """For each number of tiles, as many parts as then fill the GPU."""
    return sorted({machine.processors // tiles for tiles in range(1, machine.processors + 1)}) if is_long else [1]


def _grids(tasks: list[Task], parts_of: Mapping[Node, int], machine: Machine) -> Iterator[Grid]:
    """Every way to tile a chain that is worth weighing."""
    first, distribution = tasks[0].nodes[0], tasks[0].distribution
    rows, columns = first.rows, machine.columns(first)

    def grid(high: int, wide: int, parts: int, products: dict[Task, tuple[float, Registers]]) -> Grid:
        cycles = sum(product[0] for product in products.values())
        for task in tasks:
            task_parts = parts_of.get(task.partial, 1) if task.partial else parts
            cycles += costs.loop_cycles(task, high or task.nodes[0].rows, wide, task_parts, machine)
        registers = {task: product[1] for task, product in products.items()}
        return Grid(tasks, high, wide, -(-rows // (high or rows)), -(-columns // wide), parts, cycles, registers)

    for parts in _part_counts(distribution == Distribution.PARTS, machine):
        if distribution == Distribution.COLUMNS or tasks[0].loop == "scatter":
            tallest = max(node.rows for task in tasks for node in (task.nodes[0], *task.nodes[0].args))
            for wide in powers_of_two(min(columns, max(WARP, LARGEST_TILE // tallest))):
                yield grid(0, wide, parts, {t: _whole_columns(t.nodes[0], wide, machine) for t in tasks if t.factors})
        elif tasks[0].factors:
            for (high, wide), product in costs.product_tiles(first, parts, machine).items():
                yield grid(high, wide, parts, {tasks[0]: product})
        else:
            most = WARP if any(task.loop == "reduce" for task in tasks) else LARGEST_TILE
            widths = powers_of_two(columns) if distribution == Distribution.TILES else [1]
            for high, wide in itertools.product(powers_of_two(rows), widths):
                if high * wide <= most:
                    yield grid(high, wide, parts, {})


def _whole_columns(product: Node, wide: int, machine: Machine) -> tuple[float, Registers]:
    """The best way for one block to compute some columns of a product."""
    return min(
        (-(-product.rows // high) * (wide // width) * cycles, registers)
        for (high, width), (cycles, registers) in costs.product_tiles(product, 1, machine).items()
        if width <= wide
    )
