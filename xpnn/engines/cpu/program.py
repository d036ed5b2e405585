"""Writes a whole program: a function for each kind of kernel, and a frame that lists the calls of each phase."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xpnn.compiler.graph import BATCH, Graph, Node
from xpnn.compiler.schedule import Kernel, Reach, Split, schedule
from xpnn.engines.cpu.codegen import dispatch, loops, reductions, transfer
from xpnn.engines.cpu.codegen.frame import AddressOf, Entry, Frame
from xpnn.engines.cpu.codegen.ir import Definition, routine
from xpnn.engines.cpu.codegen.memory import Memory
from xpnn.engines.cpu.codegen.scope import Scope
from xpnn.engines.cpu.layout import FIRST_PHASE, INSPECTION, Layout
from xpnn.engines.cpu.matmul import bfloat16
from xpnn.engines.cpu.matmul.kernel import matmul
from xpnn.engines.cpu.partition import partition
from xpnn.engines.cpu.target import Target

Writer = Callable[[Scope], None]

WRITERS: dict[str, Writer] = {
    "data": transfer.fetch,
    "matmul": matmul,
    "reduce": reductions.reduce,
    "scatter": loops.scatter,
}


class Call(NamedTuple):
    """A function with its arguments, and how workers divide it. See `dispatch.Call`."""

    function: Definition
    arguments: Sequence[Entry]
    extent: int | str
    unit: int = 1


def write_program(
    graph: Graph, capacity: int, target: Target, precision: str = "full"
) -> tuple[list[Definition], Layout]:
    """A program's functions, each after those that it calls, and what its frames must hold. The last is `run`."""
    if precision == "bf16":
        bfloat16.require(target)
    divided = partition(graph, capacity, target)
    scheduled = schedule(divided.graph, divided.splits)
    memory = Memory(graph, divided, scheduled, capacity, precision, target)
    phases = [_calls_of_phase(memory, kernels) for kernels in scheduled.phases]
    for name, node in divided.graph.outputs.items():
        home = scheduled.homes[node]
        phase = home.phase + (home.split == Split.BANDS)  # outputs are delivered by columns
        if phase == len(phases):
            phases.append([])
        phases[phase].append(_pass_over(memory, node, functools.partial(transfer.deliver, name=name)))
    floats = [variable for variable in graph.updates if variable.dtype.startswith("float")]
    inspection = [_pass_over(memory, variable, transfer.inspect) for variable in floats]

    frame = memory.frame
    frame.numbers[FIRST_PHASE] = _append_phases(frame, phases)
    frame.numbers[INSPECTION] = _append_phases(frame, [inspection]) if inspection else 0
    called = dict.fromkeys([*frame.functions.values(), routine(target, dispatch.run)])
    functions = dict.fromkeys(each for function in called for each in function.with_callees())
    return list(functions), memory.layout()


def _calls_of_phase(memory: Memory, kernels: list[Kernel]) -> list[Call]:
    calls = [call for kernel in kernels if kernel not in memory.strips.lengths for call in _calls(memory, kernel)]
    if in_strips := [kernel for kernel in kernels if kernel in memory.strips.lengths]:
        calls.append(_in_strips(memory, in_strips))
    return calls


def _writers(node: Node) -> list[Writer]:
    if node.op == "concat":
        first_rows = itertools.accumulate((piece.rows for piece in node.args), initial=0)
        pieces = zip(node.args, first_rows, strict=False)
        return [functools.partial(loops.stack, piece=piece, first_row=row) for piece, row in pieces]
    return [transfer.sparse_product if node.is_sparse_product else WRITERS.get(node.op, loops.elementwise)]


def _calls(memory: Memory, kernel: Kernel) -> Iterator[Call]:
    node = kernel.nodes[0]
    for write in _writers(node):
        scope = Scope(memory, kernel)
        write(scope)
        call = functools.partial(Call, scope.code.define(node.op), scope.arguments)
        match kernel.split:
            case Split.PRIVATE:
                yield call(node.rows, unit=0)
            case Split.COLUMNS:
                yield call(node.columns)
            case Split.OWN_TERMS:
                yield call(node.rows)
            case Split.ROWS | Split.BANDS:
                yield call(node.rows, scope.rows_per_unit)
            case _:
                yield call(memory.parts)


def _in_strips(memory: Memory, kernels: list[Kernel]) -> Call:
    frame, earlier = memory.frame, len(memory.frame.copies)
    calls = _append_calls(frame, [call for kernel in kernels for call in _calls(memory, kernel)])
    shifts = 0
    for slot, buffer in frame.copies[earlier:]:
        if column_bytes := memory.strip_stride(buffer):
            shifts = frame.append(dispatch.Shift(shifts, slot, buffer, column_bytes))
    strips = dispatch.Strips(AddressOf(0), memory.parts, memory.strips.lengths[kernels[0]], calls, shifts)
    return Call(routine(memory.target, dispatch.in_strips), strips, memory.parts)


def _pass_over(memory: Memory, node: Node, write: Callable[..., None]) -> Call:
    """A call that only reads a node."""
    scope = Scope(memory, Kernel(0, Split.COLUMNS, reads={node: Reach.ELEMENT}))
    write(scope, node=node)
    return Call(scope.code.define("watch"), scope.arguments, node.columns)


def _append_calls(frame: Frame, calls: list[Call]) -> int:
    """Give the slot of the first. The last goes in first, since each names the next."""
    following = 0
    for function, arguments, extent, unit in reversed(calls):
        length = 0 if extent == BATCH else extent
        following = frame.append([*dispatch.Call(following, function, length, unit, last=length), *arguments])
    return following


def _append_phases(frame: Frame, phases: list[list[Call]]) -> int:
    following = 0
    for calls in reversed(phases):
        following = frame.append(dispatch.Phase(following, _append_calls(frame, calls)))
    return following
