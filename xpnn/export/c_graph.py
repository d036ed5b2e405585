"""From a traced graph to the loops of a C function for one example.

What does not depend on the inputs is computed now, and becomes a constant. The other values are arrays on the stack,
column after column, unless their one user can compute them as it goes.
"""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from array_api_compat import array_namespace

from xpnn.compiler.graph import BATCH, Graph, Node
from xpnn.compiler.interpreter import Interpreter
from xpnn.export.c_operations import TYPES, Operations, bare, number, operand
from xpnn.export.c_stack import Statement, Temporary, allocate
from xpnn.export.traced import Traced

LONGEST_INLINED = 70  # characters of an expression, beyond which it gets an array and a line of its own
VIEWS = ("slice", "transpose", "copy")  # these only change an index

Element: TypeAlias = Callable[[str, str], str]
"""From the expressions for a row and a column to that for the element of a matrix there."""


class Constants:
    """The constant arrays of a file, each stored once, under names that start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.arrays: dict[str, np.ndarray] = {}
        self._names: dict[tuple[str, bytes], str] = {}

    def element(self, label: str, matrix: np.ndarray) -> Element:
        if matrix.size == 1:
            return lambda i, j: operand(matrix[0, 0], matrix.dtype.name)
        key = matrix.dtype.name, matrix.tobytes("F")
        if key not in self._names:
            name = f"{self.prefix}_{re.sub('[^A-Za-z0-9]+', '_', label)[:40]}"
            while name in self.arrays:
                name += f"_{len(self.arrays)}"
            self._names[key], self.arrays[name] = name, matrix.ravel("F")
        return _array(self._names[key], *matrix.shape)

    def definition(self, name: str) -> str:
        array, dtype = self.arrays[name], self.arrays[name].dtype.name
        numbers, per_line = [number(value, dtype) for value in array], 4 if array.itemsize == 8 else 6
        lines = (", ".join(numbers[start : start + per_line]) for start in range(0, len(numbers), per_line))
        return f"static const {TYPES[dtype]} {name}[{array.size}] = {{\n    " + ",\n    ".join(lines) + "\n};"


class CFunction:
    """The `body` of a function from x to y and perhaps J, and the bytes that its arrays take on the `stack`."""

    def __init__(self, traced: Traced, operations: Operations, constants: Constants) -> None:
        self._operations, self._constants, self._known = operations, constants, _known_values(traced)
        self._per_direction = traced.depending_on("direction")
        self._users: dict[Node, list[Node | None]] = defaultdict(list)
        for node in traced.graph.nodes:
            for arg in node.args:
                self._users[arg].append(node)
        for node in traced.graph.outputs.values():
            self._users[node].append(None)
        self._elements: dict[Node, Element] = {}

        once, repeated, changing = list[Statement](), list[Statement](), traced.depending_on("X", "direction")
        for node in filter(changing.__contains__, traced.graph.nodes):
            (repeated if node in self._per_direction else once).extend(self._define(node))
        once.append(self._result(traced.graph.outputs["output"], "y[{i}]"))
        if J := traced.jacobian:
            place = f"J[{{i}} * {J.inputs} + d]" if J.is_forward else f"J[d * {J.inputs} + {{i}}]"
            repeated.append(self._result(traced.graph.outputs["jacobian"], place))

        frame = allocate(once, repeated)
        lines = frame.lines(once)
        if J:
            meaning = "of all outputs for the input d" if J.is_forward else "of the output d for all inputs"
            lines += ["", f"/* The derivatives {meaning}. */", f"for (int d = 0; d < {J.directions}; d++) {{"]
            lines += [*(f"    {line}" for line in frame.lines(repeated)), "}"]
        unused = [] if any(re.search(r"\bx\[", line) for line in lines) else ["(void)x;"]
        self.body = textwrap.indent("\n".join([*frame.declarations(), *unused, "", *lines]).strip(), "    ")
        self.stack = frame.size

    def _element(self, node: Node) -> Element:
        if node not in self._elements:
            self._elements[node] = self._constants.element(_label(node), self._known[node])
        return self._elements[node]

    def _result(self, node: Node, place: str) -> Statement:
        return Statement(None, _fill(node, lambda i, j: place.format(i=i), self._element(node)))

    def _define(self, node: Node) -> list[Statement]:
        """Make the node's elements known, and give the statement that this takes, if any."""
        if node.op == "data":
            self._elements[node] = _array("x", node.rows, 1) if node.name == "X" else lambda i, j: "d"
            return []
        if not node.is_loop and self._is_inlined(node, formula := self._formula(node)):
            self._elements[node] = formula if node.rows > 1 else lambda i, j: formula("0", j)  # a lone row broadcasts
            return []
        target = Temporary(f"@{len(self._elements)}", node.dtype, math.prod(_shape(node)))
        place = _array(target.name, *_shape(node)) if target.size > 1 else lambda i, j: target.name
        self._elements[node] = place
        return [Statement(target, self._loop(node, place) if node.is_loop else _fill(node, place, formula))]

    def _is_inlined(self, node: Node, formula: Element) -> bool:
        user, *others = users = self._users[node]
        if any(each and each.op in VIEWS for each in users):
            return False
        if node.op in VIEWS:
            return True
        if others or user is None:
            return not others
        is_read_once = (user.is_elementwise and _shape(user) == _shape(node)) or user.op in ("reduce", "concat")
        runs_as_often = (user in self._per_direction) == (node in self._per_direction)
        return is_read_once and runs_as_often and len(formula("i", "j")) <= LONGEST_INLINED

    def _formula(self, node: Node) -> Element:
        x, *others = args = [self._element(arg) for arg in node.args]
        (rows, columns), clamped = _shape(node.args[0]), self._operations.clamped
        match node.op:
            case "transpose":
                return _flipped(x, flip=True)
            case "slice":
                return _shifted(x, node.start)
            case "take_rows":
                return lambda i, j: x(clamped(others[0](i, j), rows), j)
            case "take_columns":
                return lambda i, j: x(i, clamped(others[0]("0", j), columns))
        return lambda i, j: self._operations.elementwise(node, *(arg(i, j) for arg in args))

    def _loop(self, node: Node, place: Element) -> list[str]:
        """The lines for a node that is a loop of its own."""
        if node.op == "matmul":
            return self._product(node, place)
        first, apply = node.args[0], self._operations.apply
        if node.op == "concat":
            lines, start = [], 0
            for piece in node.args:
                lines += _fill(piece, _shifted(place, start), self._element(piece))
                start += piece.rows
            return lines
        op, neutral = (node.reduction, node.neutral) if node.op == "reduce" else ("add", 0)

        def total(i: str, j: str) -> str:  # along the axis of a reduction, `place` ignores the index
            if node.op == "scatter":
                j = self._operations.clamped(self._element(node.args[1])("0", j), _shape(node)[1])
            return place(i, j)

        start_values = _fill(node, place, lambda i, j: operand(neutral, node.dtype))
        x = self._element(first)
        return start_values + _fill(first, total, lambda i, j: apply(op, node.dtype, total(i, j), x(i, j)))

    def _product(self, node: Node, place: Element) -> list[str]:
        """It adds whole columns, which a compiler can do in vectors without changing the order of any sum."""
        (left, right), (flip_left, flip_right) = node.args, node.flips
        terms, apply = _shape(left)[not flip_left], self._operations.apply
        if flip_left and left in self._known:
            L = self._constants.element(f"{_label(left)}_transposed", self._known[left].T)
        else:
            L = _flipped(self._element(left), flip=flip_left)
        R = _flipped(self._element(right), flip=flip_right)
        step = _fill(
            node,
            place,
            lambda i, j: apply("add", node.dtype, place(i, j), apply("multiply", node.dtype, L(i, "k"), R("k", j))),
        )
        return _fill(node, place, lambda i, j: "0") + _for("k", terms, step)


def _known_values(traced: Traced) -> dict[Node, np.ndarray]:
    """The values that do not depend on the inputs, as far as the others or the caller need them."""
    graph, changing = traced.graph, traced.depending_on("X", "direction")
    used = {*graph.outputs.values(), *(arg for node in changing for arg in node.args)}
    nodes = tuple(node for node in graph.nodes if node not in changing)
    wanted = {str(position): node for position, node in enumerate(nodes) if node in used}
    one_example = np.zeros((1, 1))
    interpreter = Interpreter(Graph(nodes, {}, wanted, graph.constants))
    _, values = interpreter(array_namespace(one_example), traced.state, {"X": one_example})
    return {node: values[name] for name, node in wanted.items()}


def _label(node: Node) -> str:
    """A weight's name starts with a digit, so it is none of the file's other names."""
    if node.op == "transpose" and node.args[0].op == "state":
        return f"{_label(node.args[0])}_transposed"
    return node.variable[1] if node.op == "state" else "constant"


def _shape(node: Node) -> tuple[int, int]:
    return node.rows, 1 if node.columns == BATCH else node.columns


def _array(name: str, rows: int, columns: int) -> Element:
    """An axis of length 1 ignores its index, and so it broadcasts."""

    def element(i: str, j: str) -> str:
        if rows == 1:
            return f"{name}[{j if columns > 1 else 0}]"
        return f"{name}[{j} * {rows} + {i}]" if columns > 1 else f"{name}[{i}]"

    return element


def _flipped(x: Element, *, flip: bool) -> Element:
    return (lambda i, j: x(j, i)) if flip else x


def _shifted(x: Element, rows: int) -> Element:
    return lambda i, j: x(f"{rows}" if i == "0" else f"{i} + {rows}" if rows else i, j)


def _fill(node: Node, place: Element, value: Element) -> list[str]:
    """Loops over the shape of the node, which assign each value to its place."""
    rows, columns = _shape(node)
    i, j = "i" if rows > 1 else "0", "j" if columns > 1 else "0"
    target, expression = place(i, j), bare(value(i, j))
    term = expression.removeprefix(f"{target} + ")
    lines = [f"{target} = {expression};" if term == expression else f"{target} += {bare(term)};"]
    lines = _for("i", rows, lines) if rows > 1 else lines
    return _for("j", columns, lines) if columns > 1 else lines


def _for(index: str, count: int, statement: list[str]) -> list[str]:
    return [f"for (int {index} = 0; {index} < {count}; {index}++)", *(f"    {line}" for line in statement)]
