"""Divides sums into parts where that keeps data in the cache of the worker that wrote it.

Passing a number from one core to another costs as much as dozens of multiply-adds. If workers simply own columns, each
step passes around every weight and every activation. Either can be the larger by far, and either can stay put:

- Few weights, many examples: each worker sums the gradient over its own examples, and only those sums travel.
- Many weights, few examples: each worker multiplies by its own columns of the weights, and only the products travel.

The number of parts follows from the shapes and the machine, and parts are added in order. So results still do not
depend on how many workers there are, as long as that number divides the number of parts.
"""

import math
from dataclasses import dataclass, replace

from xpnn.compiler.graph import BATCH, Graph, Node
from xpnn.compiler.schedule import Split
from xpnn.engines.cpu.target import Target, Thresholds

# Work is counted in multiply-adds.
WORK_PER_ELEMENT = 2  # of any other operation
WORK_PER_STEP = 2e4  # what a step costs before it has done anything
WORK_PER_NUMBER_PASSED = 48


def work(graph: Graph) -> tuple[float, float]:
    """The work of a step: what it takes at any batch size, and what each example adds."""
    fixed, per_example = WORK_PER_STEP, 0.0
    for node in graph.nodes:
        if node.is_leaf and node.op != "data":
            continue
        shape = node.args[0].shape if node.op == "reduce" else node.shape
        factors = (*shape, node.terms if node.is_dense_product else WORK_PER_ELEMENT)
        amount = math.prod(factor for factor in factors if factor != BATCH)
        if BATCH in factors:
            per_example += amount
        else:
            fixed += amount
    return fixed, per_example


def likely_workers(work: float, most: int, tuning: Thresholds) -> int:
    """How many workers can share this much work between two barriers, and on most machines be faster for it."""
    if work < tuning.work_for_two_workers:
        return 1
    return min(most, max(2, math.isqrt(int(work / tuning.work_per_worker_squared))))


def most_workers(work: float, most: int, tuning: Thresholds) -> int:
    """How many may be faster where the cores are near one another, so that it is worth timing them."""
    return likely_workers(work * tuning.nearest_cores, most, tuning)


def floor_power_of_two(n: int) -> int:
    """The largest power of two that is at most n."""
    return 1 << (n.bit_length() - 1)


@dataclass(frozen=True)
class Partition:
    """How workers divide a graph, where they do not simply own columns."""

    graph: Graph
    """The graph, in which a "sum_of_parts" follows each sum that is done in parts."""
    splits: dict[Node, Split]
    parts: int | None
    """A power of two, or None if every sum is done whole."""
    workers: int
    """How many are likely to share a batch."""
    work: float
    """Of a whole step."""


def partition(graph: Graph, batch_size: int, target: Target) -> Partition:
    """The partition that passes the fewest numbers between workers, for batches of about `batch_size`."""
    fixed, per_example = work(graph)
    step_work = fixed + batch_size * per_example
    parts = floor_power_of_two(likely_workers(step_work, target.cores, target.tuning))
    may_be_shared = parts == 1 < most_workers(step_work, target.cores, target.tuning)
    partial = _partial_sums(graph, batch_size, max(2, parts), step_work, target.tuning) if graph.updates else {}
    # Only timing will tell. A sum over terms can be cut all the same, since that costs a lone worker next to nothing.
    if may_be_shared and Split.TERMS in partial.values():
        parts = 2
    if parts == 1:
        return Partition(graph, {}, None, 1, step_work)
    products = (node for node in graph.nodes if node.is_dense_product)
    splits = {node: Split.BANDS for node in products if _is_mostly_weights(node, batch_size, target.tuning)}
    # Where a worker multiplies by its own columns of W, it also fetches those rows of X and computes those of dX.
    by_own_columns = {arg for node, split in partial.items() if split == Split.TERMS for arg in node.args}
    for node in graph.nodes:
        if node.op == "data" and node in by_own_columns:
            splits[node] = Split.OWN_TERMS if _is_used_by_terms(node, graph, partial) else Split.BANDS
        elif node.op == "matmul" and node.flips == (True, False) and node.args[0] in by_own_columns:
            splits[node] = Split.BANDS
    return Partition(*_with_sums_of_parts(graph, splits | partial), parts if partial else None, parts, step_work)


def _partial_sums(graph: Graph, examples: int, parts: int, step_work: float, tuning: Thresholds) -> dict[Node, Split]:
    """The sums to do in parts, or none if that would save too little."""
    products = [node for node in graph.nodes if node.is_dense_product]
    savings = {node: _saving(node, graph, examples, parts, tuning) for node in products}
    savings = {node: saving for node, saving in savings.items() if saving > 0}
    # Data that is fetched by rows is with the worker that sums those columns of its gradient, so that stays whole.
    by_rows = {node.args[1] for node in savings if node.terms != BATCH and node.args[1].op == "data"}
    savings = {node: saving for node, saving in savings.items() if node.terms != BATCH or node.args[1] not in by_rows}
    reductions = (node for node in graph.leaves("reduce") if node.axis == 1)
    sums = [node for node in reductions if node.reduction == "add" and node.args[0].columns == BATCH]
    saved = sum(savings.values())
    if not products:  # the gradient of a lone layer with one output is a sum, for which the examples would travel
        saved = sum(node.rows for node in sums) * examples / 4 * WORK_PER_NUMBER_PASSED
    splits = {node: Split.EXAMPLES if node.terms == BATCH else Split.TERMS for node in savings}
    is_worthwhile = saved >= tuning.least_saving_of_parts * step_work / 2
    return splits | dict.fromkeys(sums, Split.EXAMPLES) if is_worthwhile else {}


def _is_used_by_terms(X: Node, graph: Graph, partial: dict[Node, Split]) -> bool:
    """Whether a worker needs only some rows of X: those for its parts of W @ X, and for the same columns of dW."""
    users = [node for node in graph.nodes if X in node.args]
    return X not in graph.outputs.values() and all(
        user.is_dense_product
        and user.args[0] is not X
        and partial.get(user) == (None if user.flips[1] else Split.TERMS)
        for user in users
    )


def _is_mostly_weights(product: Node, examples: int, tuning: Thresholds) -> bool:
    """Whether it is better for every worker to read all of the examples than all of the left operand."""
    left, right = product.args
    if product.columns != BATCH:
        return False
    passed = examples * (right.rows / 2 + product.rows / 4)
    return (left.rows * int(left.columns) / 2 - passed) * WORK_PER_NUMBER_PASSED > 4 * tuning.work_per_barrier


def _saving(product: Node, graph: Graph, examples: int, parts: int, tuning: Thresholds) -> float:
    """The work that one of two workers saves in a step if the product's sum is done in parts."""
    left, right = product.args
    flip_left, flip_right = product.flips
    if right.columns != BATCH or flip_left:
        return 0
    m, n = left.rows, right.rows
    if flip_right:  # dZ @ X.mT takes the other's half of dZ and a quarter of X, or else half of each of its parts
        return (examples * (m / 2 + n / 4) - m * n * parts / 4) * WORK_PER_NUMBER_PASSED
    if left in graph.updates:  # W @ X takes the other's half of W, or else half of each of its parts and some of dX
        passed = examples * (m * parts + n * (right.op != "data")) / 4
        return (m * n / 2 - passed) * WORK_PER_NUMBER_PASSED - 3 * tuning.work_per_barrier
    return 0


def _with_sums_of_parts(graph: Graph, splits: dict[Node, Split]) -> tuple[Graph, dict[Node, Split]]:
    nodes: list[Node] = []
    new: dict[Node, Node] = {}
    new_splits: dict[Node, Split] = {}
    for node in graph.nodes:
        nodes.append(replace(node, args=tuple(new[arg] for arg in node.args)) if node.args else node)
        if node in splits:
            new_splits[nodes[-1]] = splits[node]
            if splits[node].is_cut:
                nodes.append(Node("sum_of_parts", (nodes[-1],), node.shape, node.dtype))
        new[node] = nodes[-1]
    updates = {old: new[value] for old, value in graph.updates.items()}
    outputs = {name: new[node] for name, node in graph.outputs.items()}
    return Graph(tuple(nodes), updates, outputs, graph.constants), new_splits
