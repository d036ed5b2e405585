"""The kernels that add up, or take the largest or smallest of, each column or each row of a matrix."""

import functools
import math

from xpnn.compiler.graph import Node
from xpnn.engines.cpu.codegen.elementwise import OPERATIONS
from xpnn.engines.cpu.codegen.ir import Variable
from xpnn.engines.cpu.codegen.scope import Position, Scope
from xpnn.engines.cpu.codegen.types import Type
from xpnn.engines.cpu.codegen.values import Value

INDEPENDENT_SUMS = 4  # enough to hide the latency of an addition


def reduce(scope: Scope) -> None:
    (node,) = scope.kernel.nodes
    (x,) = node.args
    if node.axis == 1 and x.rows > 1:
        _reduce_rows(scope, node)
    elif node.axis == 1:
        origin = scope.origin([x], scope.lanes([x], x.columns), across=True)
        is_ours = (scope.first < scope.last) | int(scope.kernel.split.is_cut)
        with scope.code.when(is_ours), scope.each_part(x.columns) as (offset, begin, end):
            mask = scope.code.first_lanes((end - begin) % origin.lanes, origin.lanes)
            vector = _reduce_to_vector(scope, node, origin.moved(column=begin), end - begin, mask)
            scope.store_sum(scope.matrix(node) + offset, _folded([vector], node.reduction).lane(0))
    else:
        _reduce_columns(scope, node)


def _reduce_columns(scope: Scope, node: Node) -> None:
    """Reduce each column to a vector, and then a group of those together, which takes fewer shuffles."""
    code, (x,) = scope.code, node.args
    origin = scope.origin([x], scope.lanes([x], x.rows))
    lanes = origin.lanes
    group = min(lanes, scope.lanes([x], x.columns))
    waiting = code.stack_slot(Type("uint8", group * lanes * x.itemsize)).as_pointer(x.dtype)
    # LLVM would load through a mask that it knows with `vexpand`, which on a Zen waits for the last column's result.
    mask = code.first_lanes(scope.argument(x.rows % lanes), lanes)
    with code.loop(scope.first, scope.last, group) as first:
        count = (scope.last - first).at_most(group)
        with code.loop(0, count) as n:
            top = scope.column([x], origin, first + n)
            (waiting + n * lanes).store(_reduce_to_vector(scope, node, top, x.rows, mask))
        totals = _folded([(waiting + n * lanes).load(lanes) for n in range(group)], node.reduction)
        with code.when(count.equals(group)):
            scope.matrix(node, first).store(totals)
        with code.when(count < group):  # what follows our last column is another worker's
            scope.matrix(node, first).store(totals, code.first_lanes(count, group))


def _reduce_to_vector(scope: Scope, node: Node, start: Position, length: Value | int, last_mask: Value) -> Value:
    """Reduce one column of the operand, or its only row, lane by lane. `last_mask` has the lanes of a short vector."""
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

    group = INDEPENDENT_SUMS * lanes
    done: Value | int = 0
    if isinstance(length, int) and length <= lanes:
        add(code.constant(0), mask=last_mask if length < lanes else None)
    else:
        terms = scope.size(length) if isinstance(length, int) else length
        # Short columns overlap with their neighbours.
        if isinstance(length, int) and length >= INDEPENDENT_SUMS * group:
            done = terms // group * group
            with code.loop(0, done, group) as offset:
                add(offset, INDEPENDENT_SUMS)
        whole = terms // lanes * lanes
        with code.loop(done, whole, lanes) as offset:
            add(offset)
        with code.when(whole < terms):
            add(whole, mask=last_mask)
    # A lane whose bits are all set is NaN.
    return (total.value.bits_as(has_nan.value.type) | has_nan.value).bits_as(neutral.type) if minds_nan else total.value


def _folded(vectors: list[Value], op: str) -> Value:
    """A lane for each of a power of two of vectors, in which its lanes are combined, half against half."""
    length = vectors[0].type.lanes
    while length > 1:
        length //= 2
        lanes = vectors[0].type.lanes * min(2, len(vectors))
        low, high = ([lane for lane in range(lanes) if lane // length % 2 == half] for half in (0, 1))
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors = [OPERATIONS[op](a.shuffle(low, b), a.shuffle(high, b)) for a, b in pairs]
    return vectors[0]


def _reduce_rows(scope: Scope, node: Node) -> None:
    """Reduce each row over the columns, as a bias's gradient does. A few vectors of rows go side by side."""
    code, (x,), op = scope.code, node.args, node.reduction
    origin = scope.origin([x], scope.lanes([x], x.rows))
    lanes = origin.lanes
    together = min(INDEPENDENT_SUMS, math.ceil(x.rows / lanes))
    first, last = (0, scope.size(x.rows)) if scope.kernel.split.is_cut else (scope.first, scope.last)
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
