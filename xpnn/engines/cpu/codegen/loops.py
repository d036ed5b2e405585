"""The kernels that pass once over a matrix: elementwise work, reductions, stacking and scattering."""

import functools
import math

from xpnn.compiler.graph import Node
from xpnn.compiler.schedule import Split
from xpnn.engines.cpu.codegen.elementwise import OPERATIONS
from xpnn.engines.cpu.codegen.ir import Variable
from xpnn.engines.cpu.codegen.scope import Position, Scope
from xpnn.engines.cpu.codegen.types import Type
from xpnn.engines.cpu.codegen.values import Value
from xpnn.engines.cpu.codegen.walk import walk

INDEPENDENT_SUMS = 4  # enough to hide the latency of an addition


def elementwise(scope: Scope) -> None:
    """Every node of the kernel, a vector at a time."""
    code, nodes = scope.code, scope.kernel.nodes
    rows, columns = nodes[0].shape
    if columns == 1:
        with scope.down(scope.origin(nodes, scope.lanes(nodes, rows)), scope.first, scope.last) as at:
            scope.store(at)
    elif rows == 1:
        origin = scope.origin(nodes, scope.lanes(nodes, columns), across=True)
        with code.loop(scope.first, scope.last, origin.lanes) as column:
            at, remaining = origin.moved(column=column), scope.last - column
            for node in nodes:
                scope.value(node, at)
            # A lone row has no padding: what follows our last column is another worker's.
            with code.when(remaining >= origin.lanes):
                scope.store(at)
            with code.when(remaining < origin.lanes):
                scope.store(at, code.first_lanes(remaining, origin.lanes))
    else:
        walk(scope, None, (scope.first, scope.last), scope.store)


def reduce(scope: Scope) -> None:
    (node,) = scope.kernel.nodes
    (x,) = node.args
    if node.axis == 1 and x.rows > 1:
        _reduce_rows(scope, node)
    elif node.axis == 1:
        origin = scope.origin([x], scope.lanes([x], x.columns), across=True)
        is_ours = (scope.first < scope.last) | int(scope.kernel.split.is_cut)
        with scope.code.when(is_ours), scope.each_part(x.columns) as (offset, begin, end):
            total = _reduce_vector(scope, node, origin.moved(column=begin), end - begin)
            scope.store_sum(scope.matrix(node) + offset, total)
    else:
        origin = scope.origin([x], scope.lanes([x], x.rows))
        with scope.code.loop(scope.first, scope.last) as column:
            scope.matrix(node, column).store(_reduce_vector(scope, node, scope.column([x], origin, column), x.rows))


def _reduce_vector(scope: Scope, node: Node, start: Position, length: Value | int) -> Value:
    """Reduce one column of the operand, or its only row, to a scalar."""
    code, lanes, (x,), op = scope.code, start.lanes, node.args, node.reduction
    neutral = code.constant(node.neutral, Type(x.dtype, lanes))
    # Looking for NaN on the side leaves one instruction for each step of a maximum.
    minds_nan = op != "add" and neutral.type.kind == "f"
    combine = {"add": Value.__add__, "maximum": Value.at_least, "minimum": Value.at_most}[op]
    total, has_nan = Variable(neutral), Variable(code.constant(0, Type(f"int{8 * x.itemsize}", lanes)))

    def add(offset: Value, vectors: int = 1, mask: Value | None = None) -> None:
        terms = []
        for position in (offset + vector * lanes for vector in range(vectors)):
            term = scope.value(
                x, start.moved(column=start.column + position) if start.across else start.moved(row=position)
            )
            terms.append(term if mask is None else mask.select(term, neutral))
            if minds_nan:
                has_nan.value |= terms[-1].differs(terms[-1]).select(has_nan.value.like(-1), 0)
        total.value = combine(total.value, functools.reduce(combine, terms))

    done, whole, group = 0, length // lanes * lanes, INDEPENDENT_SUMS * lanes
    if isinstance(length, int) and length >= INDEPENDENT_SUMS * group:  # short columns overlap with their neighbours
        done = length // group * group
        with code.loop(0, done, group) as offset:
            add(offset, INDEPENDENT_SUMS)
    if not isinstance(whole, int) or done < whole:
        with code.loop(done, whole, lanes) as offset:
            add(offset)
    if not isinstance(length, int) or length % lanes:
        with code.when(code.index(whole) < length):
            add(code.index(whole), mask=code.first_lanes(code.index(length - whole), lanes))
    result = total.value.fold(combine)
    return (has_nan.value < 0).any().select(math.nan, result) if minds_nan else result


def _reduce_rows(scope: Scope, node: Node) -> None:
    """Reduce each row over the columns, as a bias's gradient does. A few vectors of rows go side by side."""
    code, (x,), op = scope.code, node.args, node.reduction
    origin = scope.origin([x], scope.lanes([x], x.rows))
    lanes = origin.lanes
    together = min(INDEPENDENT_SUMS, math.ceil(x.rows / lanes))
    first, last = (0, code.constant(x.rows)) if scope.kernel.split.is_cut else (scope.first, scope.last)
    with scope.each_part(x.columns) as (offset, begin, end), code.loop(first, last, together * lanes) as top:
        final = (last - 1) // lanes * lanes  # a group that runs past the end repeats its last vector
        rows = [(top + vector * lanes).at_most(final) for vector in range(together)]
        totals = [Variable(code.constant(node.neutral, Type(x.dtype, lanes))) for _ in rows]
        with code.loop(begin, end) as column:
            at = scope.column([x], origin, column)
            for row, total in zip(rows, totals, strict=True):
                total.value = OPERATIONS[op](total.value, scope.value(x, at.moved(row=row)))
        for vector, total in enumerate(totals):
            with code.when(top + vector * lanes < last):
                scope.store_sum(scope.matrix(node) + (offset + rows[vector]), total.value)


def concat(scope: Scope) -> None:
    code, (node,) = scope.code, scope.kernel.nodes
    offset = 0
    for piece in node.args:
        origin = scope.origin([piece], scope.lanes([piece], piece.rows))
        whole, rest = divmod(piece.rows, origin.lanes)
        with code.loop(*own_columns(scope)) as column:
            top, place = scope.column([piece], origin, column), scope.matrix(node, column) + offset
            if whole:
                with scope.down(top, 0, whole * origin.lanes) as at:
                    (place + at.row).store(scope.value(piece, at))
            if rest:
                at = top.moved(row=code.constant(whole * origin.lanes))
                (place + at.row).store(scope.value(piece, at).shuffle(range(rest)))
        offset += piece.rows


def own_columns(scope: Scope) -> tuple[Value, Value]:
    """The range of columns that this worker writes. A private kernel has the only one."""
    if scope.kernel.split == Split.PRIVATE:
        return scope.code.constant(0), scope.code.constant(1)
    return scope.first, scope.last


def scatter(scope: Scope) -> None:
    """Each worker goes through all indices and adds up its own columns, so the order of a sum never varies."""
    code, (node,) = scope.code, scope.kernel.nodes
    values, index = node.args
    clear(scope, node)
    origin = scope.origin([index], lanes=1)
    with code.loop(0, scope.extent(values.columns)) as source:
        column = scope.value(index, origin.moved(column=source)).lane(0).cast("int64")
        add_if_own(scope, node, column.at_least(0).at_most(int(node.columns) - 1), values, source)


def clear(scope: Scope, node: Node) -> None:
    """Zero this worker's columns of a node."""
    lanes = scope.lanes([node], node.rows)
    with scope.code.loop(*own_columns(scope)) as column, scope.code.loop(0, node.rows, lanes) as row:
        (scope.matrix(node, column) + row).store(scope.code.constant(0, Type(node.dtype, lanes)))


def add_column(scope: Scope, node: Node, column: Value, x: Node, source: Value, factor: Value | None = None) -> None:
    """node[:, column] += factor · x[:, source]."""
    top = scope.column([x], scope.origin([x], scope.lanes([node], node.rows)), source)
    with scope.down(top, 0, node.rows) as at:
        place, term = scope.matrix(node, column) + at.row, scope.value(x, at)
        place.store(place.load(at.lanes) + (term if factor is None else term * factor))


def add_if_own(scope: Scope, node: Node, column: Value, x: Node, source: Value, factor: Value | None = None) -> None:
    first, last = own_columns(scope)
    with scope.code.when((column >= first) & (column < last)):
        add_column(scope, node, column, x, source, factor)
