"""Takes a large batch through a phase a strip of examples at a time, so that its temporaries stay in the cache.

That works where the sums over examples are done in parts, since then nothing in the phase needs the whole batch.
Strips are counted from the start of each part, so their sums do not depend on the number of workers.
"""

import math
from typing import NamedTuple

from xpnn.compiler.graph import BATCH, Graph, Node
from xpnn.compiler.schedule import Kernel, Schedule, Split
from xpnn.engines.cpu.target import Target
from xpnn.engines.variables import leading_dimension

# Each strip passes over the weights and their gradients again, so its own bytes should be this many times theirs.
TIMES_THE_WEIGHTS = 3
UNIT = 48  # whole tiles and whole vectors


class Strips(NamedTuple):
    """The kernels that run strip by strip."""

    lengths: dict[Kernel, int]
    """The most examples that each is given at once."""
    temporaries: dict[Node, int]
    """The same for the nodes that are used only within a strip. All strips keep them in the same memory."""


def _bytes(node: Node) -> int:
    """Of a matrix, or of its column if it has one for each example."""
    return (
        leading_dimension(node.rows, node.itemsize)
        * node.itemsize
        * (1 if node.columns == BATCH else int(node.columns))
    )


def plan_strips(graph: Graph, schedule: Schedule, part_length: int, target: Target) -> Strips:
    """The strips of each phase that has a sum over examples in parts of up to `part_length`."""
    strips = Strips({}, {})
    for phase in schedule.phases:
        if not any(kernel.split == Split.EXAMPLES for kernel in phase):
            continue
        # Within a phase, no other kernel reads their results or overwrites their operands. So the others can go first.
        kernels = {
            k for k in phase if k.split == Split.EXAMPLES or (k.split == Split.COLUMNS and k.nodes[0].columns == BATCH)
        }
        touched = {node for kernel in kernels for node in (*kernel.reads, *kernel.stores) if node.op != "sparse"}
        example_bytes = sum(_bytes(node) for node in touched if node.columns == BATCH)
        weight_bytes = sum(_bytes(node) for node in touched if node.columns != BATCH)
        fitting = max(target.l2_bytes / 2, TIMES_THE_WEIGHTS * weight_bytes) / max(1, example_bytes)
        length = target.tuning.strip_length or UNIT * math.ceil(fitting / UNIT)
        length = part_length if part_length < 2 * length else length

        needed_later = {node for kernel in schedule.kernels if kernel not in kernels for node in kernel.reads}
        stored = {node for kernel in kernels if kernel.split == Split.COLUMNS for node in kernel.stores}
        strips.lengths.update(dict.fromkeys(kernels, length))
        strips.temporaries.update(dict.fromkeys(stored - needed_later - set(graph.outputs.values()), length))
    return strips
