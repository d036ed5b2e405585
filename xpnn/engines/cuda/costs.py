"""A rough model of the cycles that a block takes for a tile.

The model has constants and no timings, so that a program gets the same sums in the same order whenever it runs.
"""

import functools
import itertools
import math
from typing import NamedTuple

from xpnn.compiler.graph import Node
from xpnn.compiler.schedule import Reach
from xpnn.engines.cuda.machine import Machine
from xpnn.engines.cuda.stages import Task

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
CUBLAS_FMAS_PER_LANE = {"full": 95 / 128, "tf32": 500 / 128, "bf16": 900 / 128}

SUM_BYTES = 128  # of registers in which a thread holds its part of a product
FACTOR_BYTES, COMPACT_FACTOR_BYTES = 384, 256  # and in which it holds what it is about to multiply
MOST_SLICES = 32
PARTS_AT_ONCE = 32  # the loads that a thread waits for together when it finishes a sum
FEW_CATEGORIES = 256  # up to here a scatter gives each column a block, and beyond it a warp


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


def power_of_two(at_least: float) -> int:
    return 1 << max(math.ceil(at_least) - 1, 0).bit_length()


def evenly(count: int, most: int) -> int:
    """The size of the fewest equal portions of `count` that hold `most` each at most."""
    return math.ceil(count / math.ceil(count / most))


def powers_of_two(to_cover: int) -> list[int]:
    return [1 << exponent for exponent in range(power_of_two(to_cover).bit_length())]


def elements_at_once(machine: Machine) -> int:
    """Those whose loads a thread waits for together, in `each` of loops.cuh."""
    return 2 if machine.is_compact else 4


def cublas_cycles(product: Node, machine: Machine) -> float:
    """They include writing the product to memory and reading it back, which our own tiles are spared."""
    rows, columns, terms = machine.extents(product)
    # The cards that are only twice as slow in float64 make up for that with their tensor cores.
    slowdown = machine.slowdown(product) if machine.float64_slowdown > 2 else 1
    arithmetic = rows * columns * terms * slowdown / (machine.lanes * CUBLAS_FMAS_PER_LANE[machine.precision])
    reading, round_trip = (
        n * product.itemsize / MAIN_BYTES_PER_CYCLE for n in ((rows + columns) * terms, 2 * rows * columns)
    )
    return CUBLAS_LATENCY + (max(arithmetic, reading) + round_trip) / machine.processors


def loop_cycles(task: Task, rows: int, columns: int, parts: int, machine: Machine) -> float:
    """For a tile of a task, apart from any product. The sum that it begins or finishes has so many `parts`."""
    first = task.nodes[0]
    elements = max(rows, min(first.rows, SECTOR_BYTES // first.itemsize)) * columns
    if task.loop == "scatter":
        terms = math.ceil(machine.columns(first.args[0]) / parts)
        elements += elements * terms if machine.columns(first) <= FEW_CATEGORIES else THREADS * terms // WARP
    elif task.loop == "reduce":
        elements *= math.ceil(machine.columns(first.args[0]) / parts) if first.axis else first.args[0].rows
    matrices = len(task.stores) + sum(reach == Reach.ELEMENT for reach in task.reads.values())
    waits = math.ceil(elements / (elements_at_once(machine) * THREADS))
    if task.partial and parts > 1:
        matrices += parts - 1
        waits += math.ceil(elements / THREADS) * math.ceil(parts / PARTS_AT_ONCE)
    arithmetic = len(task.nodes) / machine.fmas_per_cycle(first)
    return (
        TASK_LATENCY + waits * MEMORY_LATENCY + elements * max(matrices * first.itemsize / BYTES_PER_CYCLE, arithmetic)
    )


def product_tiles(product: Node, parts: int, machine: Machine) -> dict[tuple[int, int], tuple[float, Registers]]:
    """For each size of tile, the cycles of the best way to share one of `parts` of it among threads, and that way."""
    rows, columns, terms = machine.extents(product)
    factor_bytes = COMPACT_FACTOR_BYTES if machine.is_compact else FACTOR_BYTES
    speed = machine.fmas_per_cycle(product)
    return _product_tiles(rows, columns, math.ceil(terms / parts), product.itemsize, speed, factor_bytes)


@functools.lru_cache(maxsize=1024)
def _product_tiles(
    rows: int, columns: int, terms: int, itemsize: int, fmas_per_cycle: float, factor_bytes: int
) -> dict[tuple[int, int], tuple[float, Registers]]:
    best: dict[tuple[int, int], tuple[float, Registers]] = {}
    for high, wide in itertools.product(powers_of_two(min(rows, 1024)), powers_of_two(min(columns, 1024))):
        for height, width in itertools.product(powers_of_two(min(high, 8)), powers_of_two(min(wide, 8))):
            threads = high // height * wide // width
            if threads > THREADS or height * width * itemsize > SUM_BYTES:
                continue
            slices = min(THREADS // threads, MOST_SLICES, power_of_two(terms / 4))
            at_once = evenly(math.ceil(terms / (4 * slices)), max(factor_bytes // (4 * (height + width) * itemsize), 1))
            registers = Registers(high, wide, height, width, slices, at_once)
            option = _product_cycles(registers, terms, itemsize, fmas_per_cycle), registers
            best[high, wide] = min(best.get((high, wide), option), option)
    return best


def _product_cycles(r: Registers, terms: int, itemsize: int, fmas_per_cycle: float) -> float:
    warps = math.ceil(r.rows // r.height * r.columns // r.width * r.slices / WARP)
    rounds = math.ceil(terms / (4 * r.slices))
    own_terms = min(4 * rounds, terms)
    arithmetic = own_terms * r.height * r.width * max(warps, 4) * WARP / fmas_per_cycle
    loads = own_terms * (r.height + r.width) * warps * WARP * itemsize / FIRST_LEVEL_BYTES_PER_CYCLE
    fetching = terms * (max(r.rows, SECTOR_BYTES // itemsize) + r.columns) * itemsize / BYTES_PER_CYCLE
    waiting = math.ceil(rounds / r.at_once) * MEMORY_LATENCY
    summing = r.slices * max(6, 2 * r.rows * r.columns * itemsize / FIRST_LEVEL_BYTES_PER_CYCLE)
    return TASK_LATENCY + max(arithmetic, loads, fetching) + 0.25 * (arithmetic + loads) + waiting + summing
