"""Cuts strands into tiles, a block's portion each, by a rough model of the cycles that a block will take.

The model has constants and no timings, so that a program gets the same sums in the same order whenever it runs.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpnn.compiler.graph import BATCH, Node
from xpnn.engines.cuda.stages import Share, Task

THREADS = 256
WARP = 32
SECTOR_BYTES = 32  # the least that memory delivers

# In cycles of one multiprocessor. They are estimates for an H100, and have not been fitted to timings.
MEMORY_LATENCY = 300  # of the second-level cache
TASK_LATENCY = 150
BARRIER = 2200
CUBLAS_LATENCY = 12_000  # with the launch of the kernel that follows it
BYTES_PER_CYCLE = 32  # from the second-level cache
MAIN_BYTES_PER_CYCLE = 12
FIRST_LEVEL_BYTES_PER_CYCLE = 128
FLOAT32_FMAS_PER_CYCLE = 128
CUBLAS_FMAS_PER_CYCLE = {"full": 95, "tf32": 500, "bf16": 900}

SUM_BYTES = 128  # of registers in which a thread holds its part of a product
FACTOR_BYTES = 384  # and in which it holds what it is about to multiply
MOST_SLICES = 32
LIMITS_TRIED = 48
LARGEST_TILE = 1 << 14  # elements: several blocks to a multiprocessor keep more loads on their way than one
FEW_CATEGORIES = 256  # up to here a scatter gives each column a block, and beyond it a warp


@dataclass(frozen=True)
class Machine:
    """What tiling needs to know of the GPU and of the run."""

    processors: int
    shared_bytes: int
    capacity: int
    precision: str = "full"

    def columns(self, node: Node) -> int:
        return self.capacity if node.columns == BATCH else node.columns

    def extents(self, product: Node) -> tuple[int, int, int]:
        """The rows, the columns and the terms of a product."""
        left = product.args[0]
        return product.rows, self.columns(product), left.rows if product.attr[0] else self.columns(left)


class Registers(NamedTuple):
    """The arguments of `Product` in product.cuh."""

    rows: int
    columns: int
    height: int
    width: int
    slices: int
    at_once: int

    @property
    def scratch(self) -> int:
        """The elements of shared memory that it needs."""
        return self.slices * (self.rows * self.columns + 4)


@dataclass(frozen=True)
class Cut:
    """A strand in `down` × `across` tiles. A tile of 0 rows has all the rows of each task."""

    tasks: list[Task]
    rows: int
    columns: int
    down: int
    across: int
    cycles: float
    registers: dict[Task, Registers]

    @property
    def tiles(self) -> int:
        return self.down * self.across


def power_of_two(at_least: float) -> int:
    return 1 << max(math.ceil(at_least) - 1, 0).bit_length()


def evenly(count: int, most: int) -> int:
    """The size of the fewest equal portions of `count` that hold `most` each at most."""
    return math.ceil(count / math.ceil(count / most))


def _powers_of_two(to_cover: int) -> list[int]:
    return [1 << exponent for exponent in range(power_of_two(to_cover).bit_length())]


def share_of(product: Node, machine: Machine) -> Share:
    """The fastest way to do a product, counting the barriers that it would add."""
    rows, columns, _ = extents = machine.extents(product)
    tiles = _product_tiles(*extents, product.itemsize)
    waves = {size: math.ceil(-(-rows // size[0]) * -(-columns // size[1]) / machine.processors) for size in tiles}
    cycles = {
        Share.TILES: 1.5 * BARRIER + min(waves[size] * tiles[size][0] for size in tiles),
        Share.CUBLAS: cublas_cycles(product, machine),
    }
    if product.columns == BATCH:
        cycles[Share.COLUMNS] = _whole_columns(product, power_of_two(columns / machine.processors), machine)[0]
    return min(cycles, key=lambda share: cycles[share])


def cublas_cycles(product: Node, machine: Machine) -> float:
    """They include writing the product to memory and reading it back, which our own tiles are spared."""
    rows, columns, terms = machine.extents(product)
    arithmetic = rows * columns * terms / CUBLAS_FMAS_PER_CYCLE[machine.precision]
    reading, round_trip = (
        n * product.itemsize / MAIN_BYTES_PER_CYCLE for n in ((rows + columns) * terms, 2 * rows * columns)
    )
    return CUBLAS_LATENCY + (max(arithmetic, reading) + round_trip) / machine.processors


def cut(strands: list[list[Task]], machine: Machine) -> list[Cut]:
    """Tiles for the strands of a stage, the slowest first, so that blocks that take them in turn finish soonest."""
    options = [list(_cuts(strand, machine)) for strand in strands]
    if not options:
        return []
    # Large tiles do the least work in all, and small ones spread it. Try each limit on the cycles of a tile.
    least, most = (max(extreme(c.cycles for c in cuts) for cuts in options) for extreme in (min, max))
    candidates = []
    for limit in np.geomspace(least + 1, most + 1, LIMITS_TRIED):
        chosen = [min((c for c in cuts if c.cycles <= limit), key=lambda c: c.tiles * c.cycles) for cuts in options]
        candidates.append(sorted(chosen, key=lambda c: -c.cycles))
    return min(candidates, key=lambda cuts: makespan(cuts, machine.processors))


def makespan(cuts: list[Cut], blocks: int) -> float:
    """The cycles until the last block is done."""
    loads, first = np.zeros(blocks), 0
    for c in cuts:
        loads += c.tiles // blocks * c.cycles
        loads[np.arange(first, first + c.tiles % blocks) % blocks] += c.cycles
        first += c.tiles
    return float(loads.max())


def _cuts(tasks: list[Task], machine: Machine) -> Iterator[Cut]:
    first = tasks[0].nodes[0]
    rows, columns = first.rows, machine.columns(first)
    if tasks[0].share == Share.TILES:
        for (high, wide), (cycles, registers) in _product_tiles(*machine.extents(first), first.itemsize).items():
            cycles += _loop_cycles(tasks[0], high, wide, machine)
            yield Cut(tasks, high, wide, -(-rows // high), -(-columns // wide), cycles, {tasks[0]: registers})
    elif tasks[0].share == Share.COLUMNS:
        tallest = max(node.rows for task in tasks for node in (task.nodes[0], *task.nodes[0].args))
        for wide in _powers_of_two(min(columns, max(WARP, LARGEST_TILE // tallest))):
            products = {task: _whole_columns(task.nodes[0], wide, machine) for task in tasks if task.factors}
            cycles = sum(_loop_cycles(task, task.nodes[0].rows, wide, machine) for task in tasks)
            cycles += sum(product[0] for product in products.values())
            yield Cut(tasks, 0, wide, 1, -(-columns // wide), cycles, {task: p[1] for task, p in products.items()})
    else:
        reduces = any(task.nodes[0].op == "reduce" for task in tasks)
        for high in _powers_of_two(min(rows, WARP if reduces else LARGEST_TILE)):
            cycles = sum(_loop_cycles(task, high, 1, machine) for task in tasks)
            yield Cut(tasks, high, 1, -(-rows // high), 1, cycles, {})


def _loop_cycles(task: Task, rows: int, columns: int, machine: Machine) -> float:
    """For a tile of a task, apart from any product."""
    first = task.nodes[0]
    elements = max(rows, min(first.rows, SECTOR_BYTES // first.itemsize)) * columns
    if first.op == "scatter":
        terms = machine.columns(first.args[0])
        elements += elements * terms if machine.columns(first) <= FEW_CATEGORIES else THREADS * terms // WARP
    elif first.op == "reduce":
        elements *= machine.columns(first.args[0]) if first.attr[1] else first.args[0].rows
    matrices = len(task.stores) + sum(reach == 0 for reach in task.reads.values())
    waits = math.ceil(elements / (4 * THREADS))
    return TASK_LATENCY + waits * MEMORY_LATENCY + elements * matrices * first.itemsize / BYTES_PER_CYCLE


def _whole_columns(product: Node, wide: int, machine: Machine) -> tuple[float, Registers]:
    """The best way for one block to compute some columns of a product."""
    rows, columns, terms = machine.extents(product)
    return min(
        (-(-rows // high) * (wide // part) * cycles, registers)
        for (high, part), (cycles, registers) in _product_tiles(rows, columns, terms, product.itemsize).items()
        if part <= wide
    )


@functools.lru_cache(maxsize=256)
def _product_tiles(
    rows: int, columns: int, terms: int, itemsize: int
) -> dict[tuple[int, int], tuple[float, Registers]]:
    """For each size of tile, the cycles of the best way to share it among threads, and that way."""
    best: dict[tuple[int, int], tuple[float, Registers]] = {}
    for high, wide in itertools.product(_powers_of_two(min(rows, 1024)), _powers_of_two(min(columns, 1024))):
        for height, width in itertools.product(_powers_of_two(min(high, 8)), _powers_of_two(min(wide, 8))):
            threads = high // height * wide // width
            if threads > THREADS or height * width * itemsize > SUM_BYTES:
                continue
            slices = min(THREADS // threads, MOST_SLICES, power_of_two(terms / 4))
            at_once = evenly(math.ceil(terms / (4 * slices)), max(FACTOR_BYTES // (4 * (height + width) * itemsize), 1))
            registers = Registers(high, wide, height, width, slices, at_once)
            option = _product_cycles(registers, terms, itemsize), registers
            best[high, wide] = min(best.get((high, wide), option), option)
    return best


def _product_cycles(r: Registers, terms: int, itemsize: int) -> float:
    warps = math.ceil(r.rows // r.height * r.columns // r.width * r.slices / WARP)
    rounds = math.ceil(terms / (4 * r.slices))
    own_terms = min(4 * rounds, terms)
    arithmetic = own_terms * r.height * r.width * max(warps, 4) * WARP * itemsize / 4 / FLOAT32_FMAS_PER_CYCLE
    loads = own_terms * (r.height + r.width) * warps * WARP * itemsize / FIRST_LEVEL_BYTES_PER_CYCLE
    fetching = terms * (max(r.rows, SECTOR_BYTES // itemsize) + r.columns) * itemsize / BYTES_PER_CYCLE
    waiting = math.ceil(rounds / r.at_once) * MEMORY_LATENCY
    summing = r.slices * max(6, 2 * r.rows * r.columns * itemsize / FIRST_LEVEL_BYTES_PER_CYCLE)
    return TASK_LATENCY + max(arithmetic, loads, fetching) + 0.25 * (arithmetic + loads) + waiting + summing
