"""From a graph to kernels in phases, for any number of workers.

The one rule: workers own columns, and reading what another worker wrote needs a barrier first. A phase is the work
between two barriers, and one more barrier ends the step. Who computes an element never changes how it is computed,
so the result is the same for any number of workers.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum

from xpnn.compiler.graph import BATCH, SCALAR, Graph, Node

MAX_INLINE_DEPTH = 24  # bounds the recursion of whoever emits an expression
# Operations in a kernel. Compiling time grows faster than they do, and what repeats is then cut into equal kernels.
MOST_FUSED = 128
ARITHMETIC = ("add", "subtract", "multiply", "negative")
MOST_REPEATED = 2  # operations that each user of a value does again, which beats storing and loading it


class Split(Enum):
    """How workers divide a kernel."""

    COLUMNS = "each takes its own columns"
    ROWS = "there is one column, and each takes some of its rows"
    PRIVATE = "there is one column, and each computes all of it for itself, which spares a barrier"
    # These are used only where `partition` asks for them.
    EXAMPLES = "each takes the parts of a sum over examples that lie in its own columns"
    TERMS = "each takes some parts of a sum over the columns of the left operand"
    BANDS = "each takes some rows of every column"
    OWN_TERMS = "each fetches, for itself, the rows of the data that its parts of a sum take"

    @property
    def is_private(self) -> bool:
        """Whether each worker has the result in its own memory, as far as it needs it."""
        return self in (Split.PRIVATE, Split.OWN_TERMS)

    @property
    def is_cut(self) -> bool:
        """Whether the kernel leaves the parts of a sum, for a "sum_of_parts" to add up."""
        return self in (Split.EXAMPLES, Split.TERMS)


class Reach(IntEnum):
    """How much of an operand goes into one element of a result."""

    ELEMENT = 0
    COLUMN = 1
    ANY = 2


@dataclass(eq=False)
class Kernel:
    """One loop over nodes of one shape. Only the first can be a loop of its own, or "data"."""

    phase: int
    split: Split
    nodes: list[Node] = field(default_factory=list)
    reads: dict[Node, Reach] = field(default_factory=dict)
    """What it reads of leaves and of other kernels' nodes."""
    stores: dict[Node, Node] = field(default_factory=dict)
    """The nodes that it writes to memory, and where: to a "state" node, or to a buffer that is the node's own."""


@dataclass(frozen=True)
class Schedule:
    """Kernels in the order that each worker runs them. A node that no kernel holds is computed where it is used."""

    phases: list[list[Kernel]]
    homes: dict[Node, Kernel]

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for phase in self.phases for kernel in phase]

    def passed_between_workers(self) -> set[Node]:
        """The nodes of which some worker reads a part that another has written."""
        return {
            node
            for kernel in self.kernels
            for node, reach in kernel.reads.items()
            if node in self.homes and _needs_barrier(kernel.split, reach, self.homes[node].split)
        }


def schedule(graph: Graph, splits: Mapping[Node, Split] | None = None) -> Schedule:
    """Group the nodes into kernels, put each in the earliest phase that it can run in, and say where results go."""
    users: dict[Node, dict[Node, None]] = defaultdict(dict)
    for node in graph.nodes:
        for arg in node.args:
            users[arg][node] = None
    results = {*graph.updates.values(), *graph.outputs.values()}
    inlined, private = _inlined(graph, users, results), _private(graph, users)

    kernels: dict[Kernel, int] = {}  # and the order in which they were opened
    homes: dict[Node, Kernel] = {}
    reads: dict[Node, dict[Node, Reach]] = {}
    operations: Counter[Node | Kernel] = Counter()  # of a node with all that is inlined in it, or of a kernel
    for node in _inputs_first(graph):
        operations[node] = 1 + sum(operations[arg] for arg in set(node.args) if arg in inlined)
        split = (splits or {}).get(node) or (Split.PRIVATE if node in private else _shared_split(node))
        reads[node] = {}
        for position, arg in enumerate(node.args):
            _merge(reads[node], reads[arg] if arg in inlined else {arg: Reach.ELEMENT}, _reach(node, position, split))
        if node in inlined or (node.is_leaf and node.op != "data" and node not in graph.outputs.values()):
            continue
        phase = _earliest_phase(split, reads[node], homes)
        sources = [homes[arg] for arg in reads[node] if arg in homes]
        # It can run no earlier than its latest source. That kernel, or the newest, may have room for it.
        candidates = [max(sources, key=lambda k: (k.phase, kernels[k])), next(reversed(kernels))] if sources else []
        candidates = [k for k in candidates if k.phase <= phase and operations[k] < MOST_FUSED]
        fitting = (k for k in candidates if _can_join(node, split, reads[node], k, homes))
        kernel = next(fitting, None)
        if kernel is None:
            kernel = Kernel(phase, split)
            kernels[kernel] = len(kernels)
        _merge(kernel.reads, {arg: reach for arg, reach in reads[node].items() if homes.get(arg) is not kernel})
        kernel.nodes.append(node)
        operations[kernel] += operations[node]
        homes[node] = kernel

    _postpone_updates(graph, list(kernels), homes)
    ordered = sorted(kernels, key=lambda kernel: kernel.phase)
    _place_results(graph, ordered, homes)
    phases: list[list[Kernel]] = [[] for _ in range(1 + max((kernel.phase for kernel in ordered), default=0))]
    for kernel in ordered:
        phases[kernel.phase].append(kernel)
    return Schedule(phases, homes)


def _shared_split(node: Node) -> Split:
    return Split.ROWS if node.columns == 1 else Split.COLUMNS


def _reach(node: Node, position: int, split: Split) -> Reach:
    """How far the node reaches into its operand at `position`."""
    arg = node.args[position]
    if split == Split.EXAMPLES and arg.columns == BATCH:
        return Reach.COLUMN
    whole = position == 0 and node.op in ("matmul", "take_columns", "transpose", "sum_of_parts")
    if whole or node.op == "scatter" or (node.op == "matmul" and node.flips[1]) or arg.columns != node.columns:
        return Reach.ANY
    if node.is_elementwise and arg.shape == node.shape:
        return Reach.ELEMENT
    return Reach.ANY if node.columns == 1 else Reach.COLUMN  # a lone column may be split by rows


def _merge(reads: dict[Node, Reach], more: dict[Node, Reach], at_least: Reach = Reach.ELEMENT) -> None:
    for node, reach in more.items():
        reads[node] = max(reach, at_least, reads.get(node, Reach.ELEMENT))


def _inlined(graph: Graph, users: dict[Node, dict[Node, None]], results: set[Node]) -> set[Node]:
    """The nodes that need no memory, because their one user can compute each element as it needs it."""
    depth: dict[Node, int] = {}
    for node in graph.nodes:
        if node.is_leaf or node.is_loop or node in results:
            continue
        if len(users[node]) == 1:
            (user,) = users[node]
            fits = (user.is_elementwise and user.shape == node.shape) or user.op in ("reduce", "concat")
        else:
            fits = _is_cheap(node, depth) and all(u.op in ARITHMETIC and u.shape == node.shape for u in users[node])
        level = 1 + max(depth.get(arg, 0) for arg in node.args)
        if fits and level <= MAX_INLINE_DEPTH:
            depth[node] = level
    return set(depth)


def _is_cheap(node: Node, inlined: Collection[Node]) -> bool:
    """Whether it is a little arithmetic on one batch of values in memory, such as 1 − y²."""
    sources, waiting, operations = set(), [node], 0
    while waiting and operations <= MOST_REPEATED:
        each = waiting.pop()
        if each is node or each in inlined:
            operations += 1 if each.op in ARITHMETIC else MOST_REPEATED + 1
            waiting += each.args
        elif each.shape != SCALAR:
            sources.add(each)
    return node.columns == BATCH and node.rows > 1 and operations <= MOST_REPEATED and len(sources) == 1


def _private(graph: Graph, users: dict[Node, dict[Node, None]]) -> set[Node]:
    """The one-column nodes that every worker needs whole. The others lead straight to one-column state."""
    private: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.columns == 1 and (
            node.op in ("matmul", "scatter", "concat")
            or any(user in private or user.shape != node.shape or not user.is_elementwise for user in users[node])
        ):
            private.add(node)
    return private


def _inputs_first(graph: Graph) -> list[Node]:
    """The nodes, with those that wait for no product or sum in front, where they cannot split an epilogue."""
    early: dict[Node, None] = {}
    for node in graph.nodes:
        if not node.is_loop and all(arg in early for arg in node.args):
            early[node] = None
    return [*early, *(node for node in graph.nodes if node not in early)]


def _is_own(split: Split, reach: Reach, other: Split) -> bool:
    """Whether a worker that reads this far touches only what it is also responsible for in the other kernel."""
    by_columns = split in (Split.COLUMNS, Split.EXAMPLES) and other == Split.COLUMNS
    return reach < Reach.ANY and (by_columns or split == other == Split.ROWS)


def _needs_barrier(split: Split, reach: Reach, source: Split) -> bool:
    return not source.is_private and not _is_own(split, reach, source)


def _earliest_phase(split: Split, reads: dict[Node, Reach], homes: dict[Node, Kernel]) -> int:
    sources = ((homes[node], reach) for node, reach in reads.items() if node in homes)
    return max((k.phase + _needs_barrier(split, reach, k.split) for k, reach in sources), default=0)


def _can_join(node: Node, split: Split, reads: dict[Node, Reach], kernel: Kernel, homes: dict[Node, Kernel]) -> bool:
    """Elementwise work joins a loop of its own shape: another elementwise one, or the tiles of a dense product."""
    first = kernel.nodes[0]
    outside = {arg: reach for arg, reach in reads.items() if homes.get(arg) is not kernel}
    return (
        node.is_elementwise
        and node.shape == first.shape
        and (first.is_dense_product or (not first.is_loop and first.op != "data"))
        and kernel.split in (split, Split.BANDS)
        and all(reach == Reach.ELEMENT for arg, reach in reads.items() if arg not in outside)
        and _earliest_phase(kernel.split, outside, homes) <= kernel.phase
    )


def _postpone_updates(graph: Graph, kernels: list[Kernel], homes: dict[Node, Kernel]) -> None:
    """A kernel that only updates state waits for the others that still read it, which spares a copy of that state."""
    last_phase = max((kernel.phase for kernel in kernels), default=0)
    readers = _readers(kernels)
    for old, new in graph.updates.items():
        writer = homes.get(new)
        if writer and not any(readers[node] for node in writer.nodes):
            wanted = max((reader.phase + 1 for reader in readers[old] if reader is not writer), default=0)
            if writer.phase < wanted <= last_phase:
                writer.phase = wanted


def _readers(kernels: list[Kernel]) -> dict[Node, list[Kernel]]:
    readers: dict[Node, list[Kernel]] = defaultdict(list)
    for kernel in kernels:
        for node in kernel.reads:
            readers[node].append(kernel)
    return readers


def _place_results(graph: Graph, kernels: list[Kernel], homes: dict[Node, Kernel]) -> None:
    """Decide what each kernel stores. State is overwritten in place where that is safe, and else by a later copy."""
    position = {kernel: index for index, kernel in enumerate(kernels)}
    readers = _readers(kernels)

    def may_overwrite(old: Node, writer: Kernel) -> bool:
        """Whether each reader is done: before a barrier, in the writer's own loop, or earlier on the same worker."""
        return all(
            reader.phase < writer.phase
            or (reader is writer and reader.reads[old] == Reach.ELEMENT)
            or (
                reader.phase == writer.phase
                and position[reader] < position[writer]
                and _is_own(reader.split, reader.reads[old], writer.split)
            )
            for reader in readers[old]
        )

    def add_copy(source: Node, phase: int, place: Node | None = None) -> Node:
        copy = Node("copy", (source,), source.shape, source.dtype)
        split = _shared_split(source)
        reads = {source: Reach.ELEMENT}
        kernel = homes[copy] = Kernel(max(phase, _earliest_phase(split, reads, homes)), split, [copy], reads)
        position[kernel] = len(position)
        if place is not None and not may_overwrite(place, kernel):
            kernel.phase += 1
        kernel.stores[copy] = place or copy
        kernels.append(kernel)
        readers[source].append(kernel)
        return copy

    # State that becomes other state is saved first, since it may be overwritten itself.
    updates = {old: add_copy(new, 0) if new.op == "state" else new for old, new in graph.updates.items()}
    last_phase = max((kernel.phase for kernel in kernels), default=0)
    places: dict[Node, Node] = {}
    for old, new in updates.items():
        home = homes.get(new)
        if home and not home.split.is_private and new not in places and may_overwrite(old, home):
            places[new] = old
        else:
            add_copy(new, last_phase, old)
    for node, home in homes.items():
        if node in places or readers[node] or node in graph.outputs.values():
            home.stores[node] = places.get(node) or home.stores.get(node, node)
