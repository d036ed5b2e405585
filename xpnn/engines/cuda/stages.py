"""From the compiler's kernels to stages: the work between two barriers across the whole GPU.

The compiler's rule holds, with blocks as the workers: a block goes through a chain of tasks on its own columns, and
reading another's needs a barrier. But a GPU has so many blocks that columns alone may not feed them. So a large
product is cut into tiles, or left to cuBLAS, and then takes a stage of its own. A sum over a long batch may have too
few elements even for that. Blocks then sum a part of the batch each, and a later stage adds the parts in their order.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum

from xpnn.compiler.graph import Graph, Node
from xpnn.compiler.schedule import Kernel, Reach, Split, schedule

BFLOAT16 = "uint16"  # its bits, since NumPy has no such dtype


class Distribution(Enum):
    """How blocks share a task."""

    COLUMNS = "each takes some columns"
    ROWS = "there is one column, and each takes some of its rows"
    TILES = "each takes a tile of a product"
    PARTS = "it is a sum over the batch, and each takes a tile of it for a part of the batch"
    CUBLAS = "it is a product, and cuBLAS takes all of it"
    RECOMPUTED = "as ROWS, but it is so cheap that readers in the same stage compute it again"

    @property
    def can_chain(self) -> bool:
        """Whether a block can go on to the next such task with the same tile."""
        return self in (Distribution.COLUMNS, Distribution.ROWS)


@dataclass(eq=False)
class Task:
    """One loop, as in the compiler's `Kernel`."""

    distribution: Distribution
    nodes: list[Node]
    reads: dict[Node, Reach]
    stores: dict[Node, Node]
    factors: tuple[Node, ...] = ()
    """The two sides of a product, which it reads straight from memory."""
    partial: Node | None = None
    """Where cuBLAS left the product, or other blocks the parts of the sum, if this task only finishes it."""
    stage: int = 0
    depth: int = 0
    """How many times its block synchronizes before it, within the stage."""

    @property
    def loop(self) -> str:
        """The operation whose loop it runs. To finish what others have begun is a loop over elements, as a copy is."""
        return "copy" if self.partial else self.nodes[0].op


@dataclass
class Stage:
    """Calls of cuBLAS, and then chains of tasks that are independent of each other."""

    calls: list[Task] = field(default_factory=list)
    chains: list[list[Task]] = field(default_factory=list)


Choice = Callable[[Node], Distribution | None]
"""How blocks share the loop that starts with a node. It is None where the compiler's split serves."""


def stages(graph: Graph, choose: Choice, rounds_to_bfloat16: bool, ahead: bool) -> list[Stage]:
    """Put each task in the earliest stage that it can run in.

    With `ahead` the first stage only gathers the batch, so that it can be run for many steps at once.
    """
    tasks = list(_tasks(graph, choose, rounds_to_bfloat16))
    homes: dict[Node, Task] = {}
    readers: dict[Node, list[Task]] = defaultdict(list)
    chain_of: dict[Task, list[Task]] = {}
    for task in tasks:
        # It follows those that write what it reads, and those that read the state that it overwrites.
        sources = [(homes[x], reach, x not in task.factors) for x, reach in task.reads.items() if x in homes]
        sources += [(other, other.reads[old], False) for old in task.stores.values() for other in readers[old]]
        earliest = int(ahead and task.nodes[0].op not in ("data", "sparse"))
        task.stage = max([earliest, *(source[0].stage + _needs_barrier(task, *source) for source in sources)])
        chain = chain_of[task] = [task]
        for other, *_ in sources:
            if other.stage == task.stage and other.distribution == task.distribution and task.distribution.can_chain:
                task.depth = max(task.depth, other.depth + 1)
                joined = chain_of[other]
                if joined is not chain:
                    chain[:0] = joined
                    chain_of.update(dict.fromkeys(joined, chain))
        homes.update(dict.fromkeys(task.nodes, task))
        for node in task.reads:
            readers[node].append(task)

    result = [Stage() for _ in range(1 + max((task.stage for task in tasks), default=0))]
    for task in tasks:
        if task.distribution == Distribution.CUBLAS:
            result[task.stage].calls.append(task)
        elif chain_of[task][0] is task:
            result[task.stage].chains.append(sorted(chain_of[task], key=lambda member: member.depth))
    return result


def _needs_barrier(second: Task, first: Task, reach: Reach, can_recompute: bool) -> bool:
    if first.distribution == Distribution.CUBLAS or (first.distribution == Distribution.RECOMPUTED and can_recompute):
        return False
    return not (first.distribution == second.distribution and first.distribution.can_chain and reach < Reach.ANY)


def _tasks(graph: Graph, choose: Choice, rounds_to_bfloat16: bool) -> Iterator[Task]:
    """The compiler's kernels in their order, and what their products and long sums need besides."""
    rounded: dict[Node, Node] = {}
    outputs = set(graph.outputs.values())
    for sparse in graph.leaves("sparse"):  # made dense, a batch at a time
        yield Task(Distribution.COLUMNS, [sparse], {}, {sparse: sparse})
    for kernel in schedule(graph).kernels:
        first = kernel.nodes[0]
        distribution = choose(first) or _distribution(kernel)
        factors = first.args if first.op == "matmul" else ()
        if distribution == Distribution.CUBLAS and rounds_to_bfloat16:
            for arg in factors:
                if arg not in rounded:
                    copy = rounded[arg] = Node("cast", (arg,), arg.shape, BFLOAT16)
                    yield Task(_by_shape(copy), [copy], {arg: Reach.ELEMENT}, {copy: copy})
            factors = tuple(rounded[arg] for arg in factors)
        reads = dict.fromkeys(factors, Reach.ANY)
        if distribution not in (Distribution.CUBLAS, Distribution.PARTS):
            yield Task(distribution, kernel.nodes, reads | kernel.reads, kernel.stores, factors)
        elif distribution == Distribution.CUBLAS and kernel.stores == {first: first} and first not in outputs:
            yield Task(distribution, [first], reads, kernel.stores, factors)
        else:
            # Only a product has further nodes in its kernel, so all that another sum reads goes into its terms.
            partial, rest = replace(first), kernel.reads if factors else {}
            yield Task(distribution, [partial], reads or kernel.reads, {partial: partial}, factors)
            finish = Distribution.TILES if factors and distribution == Distribution.PARTS else _by_shape(first)
            yield Task(finish, kernel.nodes, rest | {partial: Reach.ELEMENT}, kernel.stores, partial=partial)


def _by_shape(node: Node) -> Distribution:
    return Distribution.ROWS if node.columns == 1 else Distribution.COLUMNS


def _distribution(kernel: Kernel) -> Distribution:
    first = kernel.nodes[0]
    if kernel.split == Split.COLUMNS or first.op == "scatter":
        return Distribution.COLUMNS
    return Distribution.RECOMPUTED if kernel.split == Split.PRIVATE and not first.is_loop else Distribution.ROWS
