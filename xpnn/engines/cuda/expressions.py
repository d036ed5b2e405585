"""Writes the C++ that computes one element of a node."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from xpnn.compiler.graph import BATCH, ELEMENTWISE, FLOAT_FUNCTIONS, Node
from xpnn.engines.cuda.plan import Place, Plan, Strand
from xpnn.engines.cuda.stages import Share, Task

FORMULAS = {
    **{name: f"{name}({{0}})" for name in FLOAT_FUNCTIONS},
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "remainder": "modulo({0}, {1})",
    "negative": "-{0}",
    "abs": "fabs({0})",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "bitwise_invert": "~{0}",
    "bitwise_left_shift": "shift_left({0}, {1})",
    "bitwise_right_shift": "shift_right({0}, {1})",
    "where": "{0} ? {1} : {2}",
    "cast": "{0}",
    "copy": "{0}",
    "bfloat16": "bfloat16({0})",
}
# In C++ only unsigned integers wrap around.
INTEGER_FORMULAS = {
    "add": "(uint64){0} + {1}",
    "subtract": "(uint64){0} - {1}",
    "multiply": "(uint64){0} * {1}",
    "negative": "0 - (uint64){0}",
    "abs": "{0} < 0 ? 0 - (uint64){0} : {0}",
}
BOOL_FORMULAS = {"bitwise_invert": "!{0}", "abs": "{0}"}

Element = tuple[Node, str, str]


class Writer:
    """Lines of C++, indented."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, opening: str, closing: str = "}") -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line(closing)


def literal(value: float, dtype: str) -> str:
    kind = np.dtype(dtype).kind
    if kind == "f":
        bits = np.float64(value).view(np.uint64)
        return f"{dtype}({value!r})" if np.isfinite(value) else f"{dtype}(__longlong_as_double({bits:#x}))"
    return f"{dtype}({int(value) % 2**64}ull)" if not 0 <= value < 2**31 else f"{dtype}({int(value)})"


def extent(columns: int | str) -> str:
    """The kernels call the number of examples in the batch `n`."""
    return "n" if columns == BATCH else str(columns)


def origin(place: Place, strand: Strand) -> str:
    """The element of the whole matrix at which its memory starts."""
    if place.base != "shared":
        return "0"
    return "top" if strand.cut.rows else f"(int64)left * {place.ld}"


def matrix(node: Node, place: Place, strand: Strand) -> str:
    dtype = node.dtype
    return f"Matrix<{dtype}, {place.ld}>{{({dtype}*)({place.base} + {place.offset}), {origin(place, strand)}}}"


class Scope:
    """The elements that have a name in one C++ function body, such as that of a task's loop."""

    def __init__(self, out: Writer, plan: Plan, strand: Strand, task: Task) -> None:
        self.out, self.plan, self.strand, self.task = out, plan, strand, task
        self.names: dict[Element, str] = {}
        self._numbers = itertools.count()

    def value(self, node: Node, i: str, j: str) -> str:
        """The name of the element (i, j), after any lines that compute it. Chains are too long to recurse along."""
        pending = [wanted := _element(node, i, j)]
        while pending:
            node, i, j = element = pending[-1]
            operands = [_element(arg, i, j) for arg in node.args] if node.op in ELEMENTWISE else []
            if element in self.names:
                pending.pop()
            elif self._is_loaded(node):
                self._define(element, self._load(node, i, j))
            elif missing := [operand for operand in operands if operand not in self.names]:
                pending += reversed(missing)
            else:
                self._define(element, self._formula(node, i, j))
        return self.names[wanted]

    def load_for(self, results: Iterable[Node]) -> None:
        """Read all that the element (i, j) of some nodes needs, and leave the arithmetic for later."""
        pending, seen = [_element(node, "i", "j") for node in results], set()
        while pending:
            node, i, j = element = pending.pop()
            if node.op not in ELEMENTWISE or self._is_loaded(node):
                self.value(node, i, j)
            elif element not in seen:
                seen.add(element)
                pending += [_element(arg, i, j) for arg in node.args]

    def know(self, node: Node, name: str) -> None:
        """Say that the element (i, j) is at hand."""
        self.names[_element(node, "i", "j")] = name

    def _define(self, element: Element, formula: str) -> None:
        name = self.names[element] = f"v{next(self._numbers)}"
        self.out.line(f"const {element[0].dtype} {name} = {formula};")

    def _is_loaded(self, node: Node) -> bool:
        home = self.plan.homes.get(node)
        if home is None or node.op == "iota":  # as an output it has a home
            return node.op in ("state", "constant")
        if home is self.task:
            return node.op == "scatter"
        return not (home.share == Share.RECOMPUTED and home.stage == self.task.stage)

    def _load(self, node: Node, i: str, j: str) -> str:
        return f"{matrix(node, self.strand.local.get(node) or self.plan.places[node], self.strand)}({i}, {j})"

    def _formula(self, node: Node, i: str, j: str) -> str:
        if node.op in FORMULAS:
            special = {"f": {}, "b": BOOL_FORMULAS}.get(np.dtype(node.dtype).kind, INTEGER_FORMULAS)
            return special.get(node.op, FORMULAS[node.op]).format(*(self.value(arg, i, j) for arg in node.args))
        match node.op:
            case "literal":
                return literal(node.attr, node.dtype)
            case "count":
                return "n"
            case "iota":
                return f"{i} + {j}"
            case "data":
                return f"run.input{self.plan.inputs.index(node)}({i}, start + {j})"
            case "matmul":
                assert self.task.bare
                return self._load(self.task.bare, i, j)
            case "concat":
                return self._concat(node, i, j)
        x, *others = node.args
        match node.op:
            case "transpose":
                return self.value(x, j, i)
            case "slice":
                return self.value(x, f"({node.attr} + {i})", j)
            case "take_rows":
                return self.value(x, f"clamp({self.value(others[0], i, j)}, {x.rows})", j)
        return self.value(x, i, f"clamp({self.value(others[0], '0', j)}, {x.columns})")

    def _concat(self, node: Node, i: str, j: str) -> str:
        name, outer, top = f"v{next(self._numbers)}", self.names, 0
        self.out.line(f"{node.dtype} {name}{{}};")
        for piece in node.args:
            self.names = dict(outer)
            with self.out.block(f"if ({i} >= {top} && {i} < {top + piece.rows})"):
                self.out.line(f"{name} = {self.value(piece, f'({i} - {top})', j)};")
            top += piece.rows
        self.names = outer
        return name


def _element(node: Node, i: str, j: str) -> Element:
    """An axis of length 1 broadcasts."""
    return node, "0" if node.rows == 1 else i, "0" if node.columns == 1 else j
