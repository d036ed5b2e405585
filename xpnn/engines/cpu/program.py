"""Writes a whole program: a function for each kernel and each phase, and the loop over minibatches that calls them."""

import functools
from collections.abc import Callable

from xpnn.compiler.graph import BATCH, Graph, Node
from xpnn.compiler.schedule import Kernel, Reach, Split, schedule
from xpnn.engines.cpu.codegen import loops, mailboxes, reductions, transfer
from xpnn.engines.cpu.codegen.ir import Function, Module, Variable
from xpnn.engines.cpu.codegen.memory import Memory
from xpnn.engines.cpu.codegen.scope import Scope
from xpnn.engines.cpu.codegen.types import POINTER
from xpnn.engines.cpu.codegen.values import Pointer, Value
from xpnn.engines.cpu.layout import (
    ADDRESS,
    ARGUMENTS,
    ARRAY_FIELDS,
    BATCH_SIZE,
    COLUMN_STRIDE,
    END,
    FIRST_ARRAY,
    NEXT_BATCH,
    NOT_FINITE,
    ORDER,
    ROW_STRIDE,
    Layout,
)
from xpnn.engines.cpu.matmul import bfloat16
from xpnn.engines.cpu.matmul.kernel import matmul
from xpnn.engines.cpu.partition import partition
from xpnn.engines.cpu.target import Target

WRITERS: dict[str, Callable[[Scope], None]] = {
    "data": transfer.fetch,
    "matmul": matmul,
    "reduce": reductions.reduce,
    "concat": loops.concat,
    "scatter": loops.scatter,
}

WORK_THAT_HIDES_CALLS = 5e6  # multiply-adds in a step

# Where the C interfaces have a tuple's items, and an array's address, shape and strides. Reading them natively saves
# microseconds.
TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA, ARRAY_AXES, ARRAY_SHAPE, ARRAY_STRIDES = (object.__basicsize__ + offset for offset in (0, 8, 16, 24))


def write_program(graph: Graph, capacity: int, target: Target, precision: str = "full") -> tuple[list[str], Layout]:
    """The modules of `run(arrays)`, which says whether all stayed finite, and what its frames must hold."""
    if precision == "bf16":
        bfloat16.require(target)
    divided = partition(graph, capacity, target)
    scheduled = schedule(divided.graph, divided.splits)
    module, memory = Module(target, precision), Memory(graph, divided, scheduled, capacity, precision, target)
    phases = [_Task(module, memory) for _ in scheduled.phases]
    for task, kernels in zip(phases, scheduled.phases, strict=True):
        for kernel in kernels:
            if kernel not in memory.strips.lengths:
                task.run(kernel)
        if in_strips := [kernel for kernel in kernels if kernel in memory.strips.lengths]:
            task.run_in_strips(in_strips)
    for name, node in divided.graph.outputs.items():
        home = scheduled.homes[node]
        phase = home.phase + (home.split == Split.BANDS)  # outputs are delivered by columns
        if phase == len(phases):
            phases.append(_Task(module, memory))
        phases[phase].watch(node, BATCH, functools.partial(transfer.deliver, name=name))
    inspection = _Task(module, memory)
    for variable in graph.updates:
        if variable.dtype.startswith("float"):
            inspection.watch(variable, variable.columns, transfer.inspect)

    tasks = [task.finish() for task in phases]
    layout = memory.layout()
    _write_run(module, layout, tasks, inspection.finish() if graph.updates else None, inspection.code.is_optimized)
    return module.texts(), layout


def _writer(node: Node) -> Callable[[Scope], None]:
    if node.is_sparse_product:
        return transfer.sparse_product
    return WRITERS.get(node.op, loops.elementwise)


class _Task:
    """Writes `task(frame, start, count, share, shares)`: one worker's part of some kernels."""

    def __init__(self, module: Module, memory: Memory) -> None:
        self.module, self.memory = module, memory
        self.code = Function(module)
        self.code.is_optimized = memory.step_work < WORK_THAT_HIDES_CALLS
        self.frame = self.code.pointer("int64")
        self.start, self.count, self.share, self.shares = (self.code.parameter() for _ in range(4))
        self._ranges: dict[tuple[int | str, int], list[Value]] = {}

    def _own(self, extent: int | str, unit: int = 1) -> list[Value]:
        """Where this worker's part of an extent begins and ends."""
        if (extent, unit) not in self._ranges:
            length = self.count if extent == BATCH else self.code.constant(int(extent))
            units = (length + (unit - 1)) // unit
            ends = [(units * (self.share + n) // self.shares * unit).at_most(length) for n in (0, 1)]
            self._ranges[extent, unit] = ends
        return self._ranges[extent, unit]

    def _call(self, scope: Scope, label: str, span: list[Value], *more: Value | Pointer) -> None:
        wanted = [(self.frame + slot).to(value.type.dtype).load() for slot, value in scope.slots.items()]
        for position, slot in enumerate(scope.slots):
            if stride := self.memory.strip_stride(slot):  # so that the strip's first column is where the memory starts
                wanted[position] = (wanted[position].as_pointer("uint8") + span[0] * -stride).address
        self.code.call(self.module.add(scope.code, label), *span, self.count, self.start, *more, *wanted)

    def _write(self, kernel: Kernel) -> Scope:
        scope = Scope(self.module, self.memory, kernel)
        _writer(kernel.nodes[0])(scope)
        return scope

    def run_in_strips(self, kernels: list[Kernel]) -> None:
        code, parts, length = self.code, self.memory.parts, self.memory.strips.lengths[kernels[0]]
        with code.loop(*self._own(parts)) as part:
            begin, end = (self.count * (part + n) // parts for n in (0, 1))
            with code.loop(begin, end.at_least(begin + 1), length) as first:  # an empty part has sums too
                span = [first, end.at_most(first + length)]
                for kernel in kernels:
                    more = (part, first - begin) if kernel.split == Split.EXAMPLES else ()
                    self._call(self._write(kernel), kernel.nodes[0].op, span, *more)

    def run(self, kernel: Kernel) -> None:
        scope, first = self._write(kernel), kernel.nodes[0]
        match kernel.split:
            case Split.PRIVATE:
                span = [self.code.constant(0), self.code.constant(first.rows)]
            case Split.COLUMNS:
                span = self._own(first.columns)
            case Split.OWN_TERMS:
                span = self._own(first.rows)
            case Split.ROWS | Split.BANDS:
                span = self._own(first.rows, scope.rows_per_unit)
            case _:
                span = self._own(self.memory.parts)
        self._call(scope, first.op, span)

    def watch(self, node: Node, columns: int | str, write: Callable[..., None]) -> None:
        """Pass over this worker's columns of a node, with the flag for what is not finite at hand."""
        scope = Scope(self.module, self.memory, Kernel(0, Split.COLUMNS, reads={node: Reach.ELEMENT}))
        write(scope, node=node, not_finite=scope.code.pointer("int64"))
        self._call(scope, "watch", self._own(columns), self.frame + NOT_FINITE)

    def finish(self) -> str:
        return self.module.add(self.code, "task")


def _write_batches_apart(module: Module, layout: Layout, phases: list[str]) -> str:
    """A task that takes whole batches until none is left. Without state to write, batches are independent."""
    code = Function(module)
    frame, _, _, share, _ = code.pointer("int64"), *(code.parameter() for _ in range(4))
    counter = frame + (NEXT_BATCH - share * layout.frame_length)  # in the first worker's frame
    end, batch_size = (frame + END).load(), (frame + BATCH_SIZE).load()
    start = Variable(mailboxes.claim(counter, batch_size))
    with code.repeat(lambda: start.value < end):
        for phase in phases:
            code.call(phase, frame, start.value, (end - start.value).at_most(batch_size), 0, 1)
        start.value = mailboxes.claim(counter, batch_size)
    return module.add(code, "apart")


def _write_run(module: Module, layout: Layout, phases: list[str], inspection: str | None, is_optimized: bool) -> None:
    code = Function(module)
    code.is_optimized = is_optimized
    items = (code.pointer("uint8") + TUPLE_ITEMS).to("pointer")

    def member(item: int, offset: int) -> Pointer:
        return (items + item).load().as_pointer("uint8") + offset

    def field(item: int, offset: int) -> Pointer:
        return member(item, offset).to("pointer").load().as_pointer("int64")

    frames, pool, arguments, rows = (field(item, ARRAY_DATA) for item in range(4))
    shares, apart, begin, end, batch_size, inspect = ((arguments + position).load() for position in ARGUMENTS)
    order = field(3, ARRAY_SHAPE).load().equals(0).select(code.null(), rows.address)
    header = {ORDER: order, END: end, BATCH_SIZE: batch_size, NOT_FINITE: code.constant(0), NEXT_BATCH: begin}
    for index in range(layout.arrays):
        first, strides = FIRST_ARRAY + len(ARRAY_FIELDS) * index, field(4 + index, ARRAY_STRIDES)
        axes = member(4 + index, ARRAY_AXES).to("int32").load().cast("int64")
        header[first + ADDRESS] = field(4 + index, ARRAY_DATA).address
        header[first + ROW_STRIDE], header[first + COLUMN_STRIDE] = strides.load(), (strides + (axes - 1)).load()
    with code.loop(0, shares) as share:
        for slot, value in header.items():
            (frames + (share * layout.frame_length + slot)).store(value)

    def together(task: str, start: Value | int = 0, count: Value | int = 0) -> None:
        share_out, address = module.routine(mailboxes.share_out), Value(code, POINTER, task)
        code.call(share_out, pool, address, frames, layout.frame_length, start, count, shares)

    with mailboxes.flushing_subnormals(code):
        with code.when(apart.equals(0)), code.loop(begin, end, batch_size) as start:
            for phase in phases:
                together(phase, start, (end - start).at_most(batch_size))
        if inspection is None:
            with code.when(apart.differs(0)):
                together(_write_batches_apart(module, layout, phases))
        else:
            with code.when(inspect.differs(0)):
                together(inspection)
    flag = frames + NOT_FINITE
    with code.loop(1, shares) as share:
        flag.store(flag.load() | (flag + share * layout.frame_length).load())
    code.result = flag.load().equals(0).cast("uint8")
    module.export(code, "run")
