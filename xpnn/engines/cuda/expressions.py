"""Writes the C++ that computes one element of a node."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from xpnn.compiler.graph import BATCH, Node
from xpnn.compiler.operations import OPERATIONS
from xpnn.engines.cuda.costs import PARTS_AT_ONCE, evenly
from xpnn.engines.cuda.plan import Chain, LaunchPlan, Place
from xpnn.engines.cuda.stages import BFLOAT16, Distribution, Task

FORMULAS = {
    **{name: f"{name}({{0}})" for name, operation in OPERATIONS.items() if operation.floats_only},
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


class CodeWriter:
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


class Body(CodeWriter):
    """The lines of a routine. They leave $offset0, $offset1, ... in main memory open, so that chains can share them."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[Place, int] = {}

    def address(self, place: Place) -> str:
        if place.base == "shared":
            return f"shared + {place.offset}"
        return f"{place.base} + $offset{self.places.setdefault(place, len(self.places))}"


def literal(value: float, dtype: str) -> str:
    kind = np.dtype(dtype).kind
    if kind == "f":
        bits = np.float64(value).view(np.uint64)
        return f"{dtype}({value!r})" if np.isfinite(value) else f"{dtype}(__longlong_as_double({bits:#x}))"
    return f"{dtype}({int(value) % 2**64}ull)" if not 0 <= value < 2**31 else f"{dtype}({int(value)})"


def extent(columns: int | str) -> str:
    """The kernels call the number of examples in the batch `n`."""
    return "n" if columns == BATCH else str(columns)


def origin(place: Place, chain: Chain) -> str:
    """The element of the whole matrix at which its memory starts."""
    if place.base != "shared":
        return "0"
    return "top" if chain.grid.rows else f"(int64)left * {place.ld}"


def matrix(out: Body, node: Node, place: Place, chain: Chain) -> str:
    """Of a sum in parts, it is the one that the variable `part` names."""
    address = out.address(place) + (f" + (int64)part * {place.part_bytes}" if place.part_bytes else "")
    return f"Matrix<{node.dtype}, {place.ld}>{{({node.dtype}*)({address}), {origin(place, chain)}}}"


def combination(node: Node) -> str:
    """The neutral value of a sum or other reduction, and the function that combines two of its terms."""
    dtype, (op, neutral) = node.dtype, (node.reduction, node.neutral) if node.op == "reduce" else ("add", 0)
    return (
        f"{literal(neutral, dtype)}, []({dtype} a, {dtype} b) -> {dtype} {{ return {FORMULAS[op].format('a', 'b')}; }}"
    )


class ElementScope:
    """The elements that have a name in one C++ function body, such as that of a task's loop."""

    def __init__(self, out: Body, plan: LaunchPlan, chain: Chain, task: Task) -> None:
        self.out, self.plan, self.chain, self.task = out, plan, chain, task
        self.names: dict[Element, str] = {}
        self._numbers = itertools.count()

    def value(self, node: Node, i: str, j: str) -> str:
        """The name of the element (i, j), after any lines that compute it. Chains are too long to recurse along."""
        wanted = _element(node, i, j)
        pending = [wanted]
        while pending:
            node, i, j = element = pending[-1]
            operands = [_element(arg, i, j) for arg in node.args] if node.is_elementwise else []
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
            if not node.is_elementwise or self._is_loaded(node):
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
            return node.is_leaf and node.operation.in_memory
        if home is self.task:
            return home.loop == "scatter"
        return not (home.distribution == Distribution.RECOMPUTED and home.stage == self.task.stage)

    def _load(self, node: Node, i: str, j: str) -> str:
        return f"{matrix(self.out, node, self.chain.local.get(node) or self.plan.places[node], self.chain)}({i}, {j})"

    def _formula(self, node: Node, i: str, j: str) -> str:
        if self.task.partial and node is self.task.nodes[0]:
            return self._finish(self.task.partial, i, j)
        if node.dtype == BFLOAT16:
            return f"bfloat16({self.value(node.args[0], i, j)})"
        if node.op in FORMULAS:
            special = {"f": {}, "b": BOOL_FORMULAS}.get(np.dtype(node.dtype).kind, INTEGER_FORMULAS)
            return special.get(node.op, FORMULAS[node.op]).format(*(self.value(arg, i, j) for arg in node.args))
        match node.op:
            case "literal":
                return literal(node.value, node.dtype)
            case "count":
                return "n"
            case "iota":
                return f"{i} + {j}"
            case "data":
                return f"run.input{self.plan.inputs.index(node)}({i}, start + {j})"
            case "concat":
                return self._concat(node, i, j)
        x, *others = node.args
        match node.op:
            case "transpose":
                return self.value(x, j, i)
            case "slice":
                return self.value(x, f"({node.start} + {i})", j)
            case "take_rows":
                return self.value(x, f"clamp({self.value(others[0], i, j)}, {x.rows})", j)
        return self.value(x, i, f"clamp({self.value(others[0], '0', j)}, {x.columns})")

    def _finish(self, partial: Node, i: str, j: str) -> str:
        """What cuBLAS has left, or else the total of the parts, which one thread takes in their order."""
        term = self._load(partial, i, j)
        parts = self.plan.parts.get(partial)
        if parts is None:
            return term
        loop = f"fold<1, {evenly(parts, PARTS_AT_ONCE)}>"
        return f"{loop}(0, {parts}, {combination(partial)}, [&](int part) {{ return {term}; }})"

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
