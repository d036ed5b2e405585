"""From the compiler's kernels to stages: the work between two barriers across the whole GPU.

The compiler's rule holds, with blocks as the workers: a block goes through a strand of tasks on its own columns, and
reading another's needs a barrier. But a GPU has so many blocks that columns alone may not feed them. So a large
product is cut into tiles, or left to cuBLAS, and then takes a stage of its own.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum

from xpnn.compiler.graph import LOOPS, Graph, Node
from xpnn.compiler.schedule import Kernel, Reach, Split, schedule


class Share(Enum):
    """How blocks share a task."""

    COLUMNS = "each takes some columns"
    ROWS = "there is one column, and each takes some of its rows"
    TILES = "it is a product, and each takes a tile"
    CUBLAS = "it is a product, and cuBLAS takes all of it"
    RECOMPUTED = "as ROWS, but it is so cheap that readers in the same stage compute it again"


@dataclass(eq=False)
class Task:
    """One loop, as in the compiler's `Kernel`."""

    share: Share
    nodes: list[Node]
    reads: dict[Node, Reach]
    stores: dict[Node, Node]
    factors: tuple[Node, ...] = ()
    """The two sides of a product, which it reads straight from memory."""
    bare: Node | None = None
    """Where cuBLAS left the product, if this task only finishes it."""
    stage: int = 0
    depth: int = 0
    """How many times its block synchronizes before it, within the stage."""


@dataclass
class Stage:
    """Calls of cuBLAS, and then strands of tasks that are independent of each other."""

    calls: list[Task] = field(default_factory=list)
    strands: list[list[Task]] = field(default_factory=list)


def stages(graph: Graph, share_of: Callable[[Node], Share], rounds_to_bfloat16: bool, ahead: bool) -> list[Stage]:
    """Put each task in the earliest stage that it can run in. `share_of` says how to share a product.

    With `ahead` the first stage only gathers the batch, so that it can be run for many steps at once.
    """
    tasks = list(_tasks(graph, share_of, rounds_to_bfloat16))
    homes: dict[Node, Task] = {}
    readers: dict[Node, list[Task]] = defaultdict(list)
    strand_of: dict[Task, list[Task]] = {}
    for task in tasks:
        # It follows those that write what it reads, and those that read the state that it overwrites.
        sources = [(homes[x], reach, x not in task.factors) for x, reach in task.reads.items() if x in homes]
        sources += [(other, other.reads[old], False) for old in task.stores.values() for other in readers[old]]
        earliest = int(ahead and task.nodes[0].op not in ("data", "sparse"))
        task.stage = max([earliest, *(source[0].stage + _needs_barrier(task, *source) for source in sources)])
        strand = strand_of[task] = [task]
        for other, *_ in sources:
            if other.stage == task.stage and other.share == task.share and task.share in (Share.COLUMNS, Share.ROWS):
                task.depth = max(task.depth, other.depth + 1)
                if (joined := strand_of[other]) is not strand:
                    strand[:0] = joined
                    strand_of.update(dict.fromkeys(joined, strand))
        homes.update(dict.fromkeys(task.nodes, task))
        for node in task.reads:
            readers[node].append(task)

    result = [Stage() for _ in range(1 + max((task.stage for task in tasks), default=0))]
    for task in tasks:
        if task.share == Share.CUBLAS:
            result[task.stage].calls.append(task)
        elif strand_of[task][0] is task:
            result[task.stage].strands.append(sorted(strand_of[task], key=lambda member: member.depth))
    return result


def _needs_barrier(second: Task, first: Task, reach: Reach, can_recompute: bool) -> bool:
    if first.share == Share.CUBLAS or (first.share == Share.RECOMPUTED and can_recompute):
        return False
    return not (first.share == second.share and first.share in (Share.COLUMNS, Share.ROWS) and reach < Reach.ANY)


def _tasks(graph: Graph, share_of: Callable[[Node], Share], rounds_to_bfloat16: bool) -> Iterator[Task]:
    """The compiler's kernels in their order, and what their products need besides."""
    rounded: dict[Node, Node] = {}
    for sparse in graph.leaves("sparse"):  # made dense, a batch at a time
        yield Task(Share.COLUMNS, [sparse], {}, {sparse: sparse})
    for kernel in schedule(graph).kernels:
        first = kernel.nodes[0]
        if first.op != "matmul":
            yield Task(_share(kernel), kernel.nodes, kernel.reads, kernel.stores)
            continue

        share, factors = share_of(first), first.args
        if share == Share.CUBLAS and rounds_to_bfloat16:
            for arg in factors:
                if arg not in rounded:
                    copy = rounded[arg] = Node("bfloat16", (arg,), arg.shape, "uint16")
                    yield Task(_by_shape(copy), [copy], {arg: Reach.ELEMENT}, {copy: copy})
            factors = tuple(rounded[arg] for arg in factors)
        reads = dict.fromkeys(factors, Reach.ANY)
        if share != Share.CUBLAS:
            yield Task(share, kernel.nodes, reads | kernel.reads, kernel.stores, factors)
        elif kernel.stores == {first: first} and first not in graph.outputs.values():
            yield Task(share, [first], reads, kernel.stores, factors)
        else:
            bare = Node("matmul", first.args, first.shape, first.dtype, first.attr)
            yield Task(share, [bare], reads, {bare: bare}, factors)
            yield Task(_by_shape(first), kernel.nodes, kernel.reads | {bare: Reach.ELEMENT}, kernel.stores, bare=bare)


def _by_shape(node: Node) -> Share:
    return Share.ROWS if node.columns == 1 else Share.COLUMNS


def _share(kernel: Kernel) -> Share:
    first = kernel.nodes[0]
    if kernel.split == Split.COLUMNS or first.op == "scatter":
        return Share.COLUMNS
    return Share.RECOMPUTED if kernel.split == Split.PRIVATE and first.op not in LOOPS else Share.ROWS
