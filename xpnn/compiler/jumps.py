"""Finds out whether a derivative jumps at a kink, by evaluating the graph around that kink on both sides of it.

A trace has no values, so inputs and weights are drawn at random, from a generator of its own with a fixed seed. Only
the stretch between two products with weights is evaluated, since no kink can cancel beyond one for all weights.
"""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xpnn.backend import Arrays
from xpnn.compiler.autodiff import Differentiation
from xpnn.compiler.builder import values_of
from xpnn.compiler.graph import BATCH, Graph, Node
from xpnn.compiler.interpreter import Interpreter
from xpnn.compiler.namespace import TracingNamespace
from xpnn.compiler.ranges import Ranges
from xpnn.compiler.tracer import Tracer

PIECEWISE = ("abs", "sign", "maximum", "minimum", "one_sided_maximum", "less", "less_equal", "floor", "remainder")
LINES = 64  # on each of which one crossing of the kink is sought
REACH = 8.0  # of a line's ends. A kink further out, such as a guard against overflow, is one that training avoids.
BISECTIONS = 32
SMALLEST_JUMP = 1e-3  # as a share of the derivative's mean size. Pieces with rounded coefficients meet more closely.


class Stretch(NamedTuple):
    """The part of a function that follows some `sources`, each with a mask of its rows that move."""

    sources: Mapping[Node, np.ndarray]
    kink: Node
    nodes: list[Node]
    """All of the function, in order."""

    def ends(self) -> list[Node]:
        """Where what follows the sources goes into a product with weights, or is the function's result."""
        inside, ends = set(self.sources), []
        for node in self.nodes:
            reached = [arg for arg in operands(node) if arg in inside and node not in self.sources]
            if is_cut(node):
                ends += reached
            elif reached:
                inside.add(node)
        return list(dict.fromkeys(end for end in (*ends, self.nodes[-1]) if end in inside))


def has_pieces(node: Node) -> bool:
    """Whether it chooses between formulas by value."""
    return node.op in PIECEWISE or (node.op == "reduce" and node.reduction != "add")


def is_cut(node: Node) -> bool:
    """Whether a stretch ends before it, so that its values are drawn and not computed."""
    if node.op == "matmul":
        return node.args[0].op != "constant" or node.is_sparse_product
    if node.op == "reduce" and node.attr == ("add", 0) and node.args[0].op == "multiply":  # a product with one row
        return any(arg.shape == (node.args[0].rows, 1) and arg.op != "constant" for arg in node.args[0].args)
    return node.operation.is_input or node.op in ("derivative", "callback")


def operands(node: Node) -> tuple[Node, ...]:
    """Those that it changes with. A marked function counts as a whole, whatever pieces its value is computed from."""
    if node.op in ("stop_gradient", "argument", "custom_vjp", "vector_norm"):
        return () if node.op == "stop_gradient" else node.args[:1]
    return node.args[1:] if node.is_mark else node.args


def lowest_order_that_jumps(stretch: Stretch, below: int) -> int | None:
    """That of a derivative, where 0 is the value itself. None if all up to the order `below` − 1 are continuous."""
    copy = _Copy(stretch)
    sources = [copy.of(source) for source in stretch.sources]
    pieces = copy.xp.builder.finish({}, {"piece": _piece(copy.xp, copy.of(stretch.kink))})
    directions = [copy.leaf(f"direction {source.name}", source) for source in sources]
    results, outputs = [copy.of(end) for end in stretch.ends()], dict[str, Node]()
    for order in range(below):
        if order:
            tangents = Differentiation(copy.xp, sources, results, Ranges(sources)).forward(directions)
            results = [tangent for tangent in tangents if tangent is not None]
        outputs |= {f"{order} {position}": result for position, result in enumerate(results)}
    masks = {source.name: mask for source, mask in zip(sources, stretch.sources.values(), strict=True)}
    graphs = pieces, copy.xp.builder.finish({}, outputs)
    constants = (array.tobytes() for graph in graphs for array in (*graph.constants, *masks.values()))
    return _search(_Problem((*(graph.structure for graph in graphs), *outputs, *constants), *graphs, masks))


class _Copy:
    """A stretch in a trace of its own and in float64, with a leaf in place of each source and each cut."""

    def __init__(self, stretch: Stretch) -> None:
        self.xp, self._sources, self._copies = TracingNamespace(), stretch.sources, dict[Node, Node]()
        self.xp.builder.merges = True

    def leaf(self, name: str, like: Node) -> Node:
        return self.xp.builder.node("data", (), like.shape, _widened(like.dtype), name)

    def of(self, node: Node) -> Node:
        waiting = [node]
        while waiting:  # a graph is too deep for recursion
            last = waiting[-1]
            is_leaf = last in self._sources or is_cut(last)
            args = () if is_leaf else operands(last) if last.op in ("alias", "custom_vjp") else last.args
            missing = [arg for arg in args if arg not in self._copies]
            if missing:
                waiting += missing
            elif waiting.pop() not in self._copies:
                self._copies[last] = self.leaf(str(len(self._copies)), last) if is_leaf else self._like(last, args)
        return self._copies[node]

    def _like(self, node: Node, args: tuple[Node, ...]) -> Node:
        builder, copies = self.xp.builder, tuple(self._copies[arg] for arg in args)
        if node.op == "constant":
            return builder.constant(values_of(node).astype(_widened(node.dtype)))
        if node.op in ("alias", "custom_vjp"):
            return copies[0]
        return builder.node(node.op, copies, node.shape, _widened(node.dtype), node.attr)


def _widened(dtype: str) -> str:
    return "float64" if dtype == "float32" else dtype


def _piece(xp: TracingNamespace, kink: Node) -> Node:
    """A matrix that changes where the kink is crossed, and nowhere else."""
    y, *args = (Tracer(xp, node) for node in (kink, *operands(kink)))
    match kink.op:
        case "abs" | "sign":
            y = args[0] > 0
        case "maximum" | "minimum" | "one_sided_maximum":
            y = args[0] > args[1]
        case "remainder":
            y = args[0] // args[1]
        case "reduce":
            y = args[0] == y
    return y.node


@dataclass(frozen=True)
class _Problem:
    """Two with the same `key` have the same answer. A function that is not pure poses its problems in every call."""

    key: Hashable
    pieces: Graph = field(compare=False)
    derivatives: Graph = field(compare=False)
    """The name of each output starts with its order."""
    masks: Mapping[str, np.ndarray] = field(compare=False)


@functools.lru_cache(maxsize=256)
def _search(problem: _Problem) -> int | None:
    rng = np.random.default_rng(0)
    leaves = {node.name: node for graph in (problem.pieces, problem.derivatives) for node in graph.leaves("data")}
    drawn = {name: _draw(rng, node) for name, node in leaves.items()}
    starts = {name: rng.uniform(-REACH, REACH, (len(mask), LINES)) for name, mask in problem.masks.items()}
    directions = {
        name: problem.masks[name][:, None] * (rng.uniform(-REACH, REACH, start.shape) - start)
        for name, start in starts.items()
    }
    orders = []
    # Weights may have to be in order, as two bounds or a row of knots do, or to be positive, as a variance does.
    for change in (np.positive, np.negative, np.abs):
        values = {name: A if leaves[name].columns == BATCH else _rising(change(A)) for name, A in drawn.items()}
        with np.errstate(all="ignore"):
            orders += _orders_that_jump(problem, values, starts, directions)
    return min(orders, default=None)


def _draw(rng: np.random.Generator, node: Node) -> np.ndarray:
    shape = (node.rows, LINES if node.columns == BATCH else node.columns)
    return rng.normal(size=shape) if node.dtype == "float64" else rng.integers(2, size=shape).astype(node.dtype)


def _rising(A: np.ndarray) -> np.ndarray:
    return np.sort(A, axis=None).reshape(A.shape)


def _orders_that_jump(problem: _Problem, values: Arrays, starts: Arrays, directions: Arrays) -> list[int]:
    """Along the lines `start + t · direction`, for t from 0 to 1."""
    pieces, derivatives = Interpreter(problem.pieces), Interpreter(problem.derivatives)
    values = values | {f"direction {name}": direction for name, direction in directions.items()}

    def at(interpreter: Interpreter, t: np.ndarray) -> Arrays:
        points = {name: start + t * directions[name] for name, start in starts.items()}
        others = {name: array for name, array in values.items() if name not in points}
        return interpreter(np, {}, points | others)[1]

    def has_crossed(t: np.ndarray) -> np.ndarray:
        return np.asarray(np.any(at(pieces, t)["piece"] != first, axis=0))

    low, high = np.zeros(LINES), np.ones(LINES)
    first, sizes = at(pieces, low)["piece"], at(derivatives, low)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        is_beyond = has_crossed(middle)
        low, high = np.where(is_beyond, low, middle), np.where(is_beyond, middle, high)
    before, after, is_kink = at(derivatives, low), at(derivatives, high), has_crossed(high)
    return [int(name.split()[0]) for name in sizes if np.any(is_kink & _jumps(before[name], after[name], sizes[name]))]


def _jumps(before: np.ndarray, after: np.ndarray, elsewhere: np.ndarray) -> np.ndarray:
    sizes = np.abs([before, after, elsewhere])
    is_finite = np.isfinite(sizes)
    mean = np.sum(sizes[is_finite]) / np.sum(is_finite)
    return np.asarray(np.abs(after - before) > SMALLEST_JUMP * mean)
