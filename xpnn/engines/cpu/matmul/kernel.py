"""The kernel of a dense matrix product, with the elementwise work that follows it.

Finished sums go through the rest of the kernel while they are in the cache, and need not be stored. Where an operand
may be full of zeros, the kernel looks at a sample of it each time, and skips them if that is quicker.
"""

import math
from typing import NamedTuple

from xpnn.compiler.graph import BATCH, SCALAR, Node
from xpnn.compiler.schedule import Split
from xpnn.engines.cpu.codegen import loops, transfer
from xpnn.engines.cpu.codegen.frame import AddressOf
from xpnn.engines.cpu.codegen.memory import ld
from xpnn.engines.cpu.codegen.scope import Position, Scope
from xpnn.engines.cpu.codegen.types import INDEX, POINTER, Type
from xpnn.engines.cpu.codegen.values import Pointer, Value
from xpnn.engines.cpu.codegen.walk import walk
from xpnn.engines.cpu.matmul import bfloat16, blocks, skipping
from xpnn.engines.cpu.matmul.planner import Factor, Method, Planner
from xpnn.engines.variables import leading_dimension

COLUMNS_AHEAD = 3  # of an optimizer's state. The processor does not foresee a few lines of each column.


class Lines(NamedTuple):
    """The lines of a factor that this worker needs."""

    factor: Factor
    start: Pointer
    """The first term of the first line."""
    line_stride: Value
    first: Value
    lines: Value


def matmul(scope: Scope) -> None:
    code, node, split, memory = scope.code, scope.kernel.nodes[0], scope.kernel.split, scope.memory
    most_terms = math.ceil(scope.most(node.terms) / (memory.parts if split == Split.TERMS else 1))
    if most_terms == 1 and split == Split.COLUMNS:
        _outer_product(scope)
        return
    vector = Type(node.dtype, code.target.vector_bytes // node.itemsize)
    # Converting an operand that is used for one column would take longer than the product.
    is_paired = memory.precision == "bf16" and node.dtype == "float32" and memory.most(node.columns) > 1
    planner = Planner(code.target, vector, most_terms, 1 + is_paired, is_exact=node.terms != BATCH and not split.is_cut)
    own_rows = (scope.first, scope.last) if split == Split.BANDS else None
    own_columns = None if split.is_cut or own_rows else loops.own_columns(scope)
    flip_left, flip_right = node.flips

    with scope.each_part(node.terms) as (part, begin, end):
        left = _operand(scope, node.args[0], flip_left, node.rows, own_rows, begin)
        right = _operand(scope, node.args[1], not flip_right, node.columns, own_columns, begin)
        if is_paired:
            right = _paired(scope, right, planner, end - begin)
        methods = _methods(scope, planner, left, right)
        (dense, *_), may_skip = methods[0], len(methods) > 1
        scope.rows_per_unit = dense.blocking.panel_rows
        # A method that skips adds up each strip on its own. The dense one must then too, or the bits would differ.
        may_sum_in_place = not dense.is_turned and not (may_skip and scope.adds_to_earlier_strips)
        holder = _holder(scope) if may_sum_in_place else None
        if holder:
            methods[0] = dense.in_place(ld(node)), left, right
        scratch = scope.scratch("product", max(method.scratch_elements for method, _, _ in methods), node)
        chosen = _quickest(scope, vector, methods, end - begin)
        result = scratch
        if holder:
            result = scope.matrix(holder) + (right.first * scope.argument(ld(holder)) + part + left.first)
        is_finished_by_tiles = holder and len(scope.kernel.nodes) == 1 and not may_skip
        continues = scope.continues() if is_finished_by_tiles and scope.adds_to_earlier_strips else 0
        has_all_rows = not own_rows and all(method.blocking.finished_rows >= node.rows for method, _, _ in methods)
        finish, context = code.null(), code.null()
        if not is_finished_by_tiles:
            epilogue = Scope(memory, scope.kernel)
            _finish(epilogue, has_all_rows)
            finish = scope.argument(epilogue.code.define("finish"), POINTER)
            context = scope.argument(AddressOf(memory.frame.append(epilogue.arguments)), POINTER)
        multiply = code.routine(blocks.multiply, vector, planner.terms_per_step)
        code.call(multiply, *chosen, end - begin, scratch, result, continues, finish, context)


def _holder(scope: Scope) -> Node | None:
    """A node in whose memory the sums can wait. Tiles then store to it, which hides the time to fetch its lines."""
    dtype, stores = scope.kernel.nodes[0].dtype, scope.kernel.stores
    return next((node for node, place in stores.items() if place is node and node.dtype == dtype), None)


def _operand(
    scope: Scope, node: Node, terms_run_down: bool, extent: int | str, own: tuple[Value, Value] | None, term: Value
) -> Lines:
    first, last = own or (scope.code.constant(0), scope.count if extent == BATCH else scope.argument(int(extent)))
    term_stride, line_stride = (1, ld(node)) if terms_run_down else (ld(node), 1)
    most, is_divided = scope.most(extent), own is not None and scope.kernel not in scope.memory.strips.lengths
    usual = math.ceil(most / scope.memory.workers) if is_divided else most
    factor = Factor(
        term_stride, line_stride, terms_run_down, most, usual, is_divided, node in scope.memory.only_multiplied
    )
    start, stride = transfer.columns_of(scope, node) if terms_run_down else (scope.matrix(node), scope.code.constant(1))
    return Lines(factor, start + (term * scope.argument(term_stride) + first * stride), stride, first, last - first)


def _paired(scope: Scope, right: Lines, planner: Planner, terms: Value) -> Lines:
    """The right operand, converted to pairs of bfloat16."""
    node, factor = scope.kernel.nodes[0], right.factor
    shape = (math.ceil(planner.terms / 2), factor.most_lines)
    along, across = shape if factor.terms_run_down else shape[::-1]
    stride = leading_dimension(along + 1, node.itemsize)
    pairs = scope.scratch("pairs", stride * across, node)
    convert = bfloat16.pair_down_columns if factor.terms_run_down else bfloat16.pair_across_columns
    routine = scope.code.routine(convert, planner.vector)
    scope.code.call(routine, right.start, pairs, scope.ld(node.args[1]), scope.size(stride), terms, right.lines)
    term_stride, line_stride = (1, stride) if factor.terms_run_down else (stride, 1)
    paired = factor._replace(term_stride=term_stride, line_stride=line_stride)
    return Lines(paired, pairs, scope.size(line_stride), right.first, right.lines)


def _methods(scope: Scope, planner: Planner, left: Lines, right: Lines) -> list[tuple[Method, Lines, Lines]]:
    """The dense method and those that skip zeros, each with its left and right operand.

    In a gradient, dZ @ X.mT, the zeros of dZ are skipped by computing X @ dZ.mT.
    """
    node, forced = scope.kernel.nodes[0], planner.target.tuning.skips_zeros
    dense, others = planner.dense(left.factor, right.factor), []
    if forced is not False and planner.can_skip(left.factor, right.factor):
        if forced or _may_be_sparse(node.args[1]):
            others.append(planner.skipping(left.factor, right.factor, dense))
        if (forced or _may_be_sparse(node.args[0])) and not right.factor.terms_run_down:
            others.append(planner.skipping(right.factor, left.factor, dense, is_turned=True))
    methods = [dense, *filter(None, others)]
    return [(method, right, left) if method.is_turned else (method, left, right) for method in methods]


def _may_be_sparse(node: Node, depth: int = 4) -> bool:
    """Whether a matrix is made in a way that often leaves zeros in it."""
    if node.op in ("multiply", "divide", "cast", "copy", "concat") and node.dtype != "bool":
        return depth > 0 and any(_may_be_sparse(arg, depth - 1) for arg in node.args)
    is_clipped = node.op == "maximum" and any(arg.shape == SCALAR for arg in node.args)
    return is_clipped or node.op in ("data", "where") or node.dtype == "bool"


def _quickest(scope: Scope, vector: Type, methods: list[tuple[Method, Lines, Lines]], terms: Value) -> list[Value]:
    """The blocking and the operands of the method that a sample of the zeros favours. The first skips none."""
    code, sampled = scope.code, skipping.SAMPLES * vector.lanes
    chosen: list[Value] = []
    for method, left, right in methods:
        table = scope.argument(AddressOf(scope.memory.frame.append(method.blocking)), POINTER)
        arguments = [table, left.start.address, right.start.address, right.line_stride]
        arguments += [left.first, left.lines, right.first, right.lines]
        cycles = scope.argument(round(method.cycles * sampled))
        if not chosen:
            chosen, least = arguments, cycles
            continue
        found, factor = code.stack_slot(INDEX).as_pointer("int64"), right.factor
        shape = (terms, right.lines) if factor.terms_run_down else (right.lines, terms)
        stride = right.line_stride.at_least(scope.argument(factor.term_stride))
        code.call(code.routine(skipping.sample, vector), right.start, found, stride, *shape)
        cycles += found.load() * scope.argument(round(method.cycles_if_dense))
        is_quicker, least = cycles < least, least.at_most(cycles)
        chosen = [is_quicker.select(new, old) for new, old in zip(arguments, chosen, strict=True)]
    return chosen


def _finish(scope: Scope, has_all_rows: bool) -> None:
    """Take some finished sums through the rest of the kernel, or if they are partial, store them as a part."""
    code, node = scope.code, scope.kernel.nodes[0]
    C = code.pointer(node.dtype)
    stride, top, height = (code.parameter() for _ in range(3))
    is_far = node.columns != BATCH and scope.memory.state_bytes > code.target.l2_bytes * scope.memory.workers
    far = [
        operand for operand in scope.kernel.reads if is_far and operand.op == "state" and operand.shape == node.shape
    ]
    if not has_all_rows:
        C += -top

    def visit(at: Position) -> None:
        for operand in far:
            scope.address(operand, at.row, at.column + COLUMNS_AHEAD).prefetch()
        at.known[node] = at.load(lambda column: C + (column - scope.first) * stride + at.row)
        at.known[node] += 0.0  # A sum that underflows to −0 is made +0 by a term of zero, unless that is skipped.
        if scope.kernel.split.is_cut:
            scope.store_sum(scope.address(node, at.row, at.column) + scope.offset_of_part(), at.known[node])
        else:
            scope.store(at)

    walk(scope, None if has_all_rows else (top, top + height), (scope.first, scope.last), visit)


def _outer_product(scope: Scope) -> None:
    """With a batch of one example, dZ @ X.mT has nothing to sum."""
    node = scope.kernel.nodes[0]
    left, right = map(scope.matrix, node.args)

    def visit(at: Position) -> None:
        at.known[node] = at.load(lambda _: left + at.row) * at.load(lambda column: right + column, runs_along=False)
        scope.store(at)

    walk(scope, None, (scope.first, scope.last), visit)
