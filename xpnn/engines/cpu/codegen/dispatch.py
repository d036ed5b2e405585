"""The functions that run any program. They follow the lists of phases and calls in its frame."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from xpnn.engines.cpu.codegen import mailboxes
from xpnn.engines.cpu.codegen.ir import Function, Variable
from xpnn.engines.cpu.codegen.values import Pointer, Value
from xpnn.engines.cpu.layout import (
    ADDRESS,
    ARGUMENTS,
    ARRAY_FIELDS,
    ARRAYS,
    BATCH_SIZE,
    COLUMN_STRIDE,
    CONTINUES,
    COUNT,
    END,
    FIRST_ARRAY,
    FIRST_PHASE,
    FRAME_LENGTH,
    INSPECTION,
    NEXT_BATCH,
    NOT_FINITE,
    ORDER,
    PART,
    ROW_STRIDE,
    START,
)

# Where the C interfaces have a tuple's items, and an array's address, shape and strides. Reading them natively saves
# microseconds.
TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA, ARRAY_AXES, ARRAY_SHAPE, ARRAY_STRIDES = (object.__basicsize__ + offset for offset in (0, 8, 16, 24))
LEADING_ITEMS = 4  # of the tuple, before the user's arrays


# Python appends each of these records to the frame. In native code their fields are the addresses of those slots. A
# record that begins with `next` is in a list: that is the slot of the next record, or 0.
class Phase(NamedTuple):
    """The calls between two barriers."""

    next: Any
    calls: Any
    count: Any = 0
    shares: Any = 0
    """The examples and the workers for which the calls were last divided."""


class Call(NamedTuple):
    """A call of a kernel. Its arguments follow it."""

    next: Any
    function: Any
    extent: Any
    """What the workers divide: so many rows, columns or parts, or with 0 the examples."""
    unit: Any
    """A worker takes whole ones. With 0, nothing is divided."""
    first: Any = 0
    last: Any = 0


class Strips(NamedTuple):
    """The arguments of `in_strips`."""

    frame: Any
    parts: Any
    length: Any
    calls: Any
    shifts: Any


class Shift(NamedTuple):
    """The argument in `slot` is a matrix of which a strip is kept. The strip's first column must be where that lies."""

    next: Any
    slot: Any
    buffer: Any
    column_bytes: Any


def _record(kind: Any, start: Pointer) -> Any:
    return kind(*(start + field for field in range(len(kind._fields))))


@contextmanager
def _each_slot(code: Function, frame: Pointer, first: Value) -> Iterator[Value]:
    """Loop over the slots at which a list's records begin."""
    following = Variable(first)
    with code.repeat(lambda: following.value.differs(0)):
        slot = following.value
        following.value = (frame + slot).load()
        yield slot


@contextmanager
def _each(code: Function, kind: Any, frame: Pointer, first: Value) -> Iterator[Any]:
    """Loop over a list of records."""
    with _each_slot(code, frame, first) as slot:
        yield _record(kind, frame + slot)


def _call(code: Function, call: Call, first: Value, last: Value) -> None:
    code.call(call.function.load(), call.next + len(Call._fields), first, last)


def _task_parameters(code: Function) -> tuple[Pointer, Value, Value, Value, Value, Value]:
    frame = code.pointer("int64")
    phase, start, count, share, shares = (code.parameter() for _ in range(5))
    return frame, phase, start, count, share, shares


def _run_phase(code: Function) -> None:
    """One worker's share of each call of a phase."""
    frame, slot, start, count, share, shares = _task_parameters(code)
    phase = _record(Phase, frame + slot)
    (frame + START).store(start)
    (frame + COUNT).store(count)
    with code.when(phase.count.load().differs(count) | phase.shares.load().differs(shares)):
        phase.count.store(count)
        phase.shares.store(shares)
        with _each(code, Call, frame, phase.calls.load()) as call, code.when(call.unit.load() > 0):
            extent, unit = call.extent.load(), call.unit.load()
            length = extent.equals(0).select(count, extent)
            units = (length + unit - 1) // unit
            call.first.store((units * share // shares * unit).at_most(length))
            call.last.store((units * (share + 1) // shares * unit).at_most(length))
    with _each(code, Call, frame, phase.calls.load()) as call:
        _call(code, call, call.first.load(), call.last.load())


def in_strips(code: Function) -> None:
    """A kernel that takes some parts of the batch through a list of calls, a strip of examples at a time."""
    strips = _record(Strips, code.pointer("int64"))
    first_part, last_part = code.parameter(), code.parameter()
    frame = strips.frame.load().as_pointer("int64")
    count, length = (frame + COUNT).load(), strips.length.load()
    with code.loop(first_part, last_part) as part:
        begin, end = (count * (part + n) // strips.parts.load() for n in (0, 1))
        (frame + PART).store(part)
        with code.loop(begin, end.at_least(begin + 1), length) as first:  # an empty part has sums too
            (frame + CONTINUES).store(first - begin)
            with _each(code, Shift, frame, strips.shifts.load()) as shift:
                address = (frame + shift.buffer.load()).load() - first * shift.column_bytes.load()
                (frame + shift.slot.load()).store(address)
            with _each(code, Call, frame, strips.calls.load()) as call:
                _call(code, call, first, end.at_most(first + length))


def _each_phase(code: Function, frame: Pointer) -> AbstractContextManager[Value]:
    return _each_slot(code, frame, (frame + FIRST_PHASE).load())


def _run_apart(code: Function) -> None:
    """Take whole batches until none is left. Without state to write, batches are independent."""
    frame, _, _, _, share, _ = _task_parameters(code)
    counter = frame + (NEXT_BATCH - share * (frame + FRAME_LENGTH).load())  # in the first worker's frame
    end, batch_size = (frame + END).load(), (frame + BATCH_SIZE).load()
    start = Variable(mailboxes.claim(counter, batch_size))
    with code.repeat(lambda: start.value < end):
        with _each_phase(code, frame) as phase:
            code.call(
                code.routine(_run_phase), frame, phase, start.value, (end - start.value).at_most(batch_size), 0, 1
            )
        start.value = mailboxes.claim(counter, batch_size)


def run(code: Function) -> None:
    """`run(arrays)`, which takes a program through its batches and says whether all stayed finite."""
    items = (code.pointer("uint8") + TUPLE_ITEMS).to("pointer")

    def member(item: Value | int, offset: int) -> Pointer:
        return (items + item).load().as_pointer("uint8") + offset

    def field(item: Value | int, offset: int) -> Pointer:
        return member(item, offset).to("pointer").load().as_pointer("int64")

    frames, pool, arguments, rows = (field(item, ARRAY_DATA) for item in range(LEADING_ITEMS))
    shares, apart, begin, end, batch_size, inspect = ((arguments + position).load() for position in ARGUMENTS)
    order = field(3, ARRAY_SHAPE).load().equals(0).select(code.null(), rows.address)
    frame_length, inspection = (frames + FRAME_LENGTH).load(), (frames + INSPECTION).load()
    header = {ORDER: order, END: end, BATCH_SIZE: batch_size, NOT_FINITE: code.constant(0), NEXT_BATCH: begin}
    with code.loop(0, shares) as share:
        frame = frames + share * frame_length
        for slot, value in header.items():
            (frame + slot).store(value)
        with code.loop(0, (frames + ARRAYS).load()) as index:
            item, fields = index + LEADING_ITEMS, frame + (index * len(ARRAY_FIELDS) + FIRST_ARRAY)
            strides, axes = field(item, ARRAY_STRIDES), member(item, ARRAY_AXES).to("int32").load().cast("int64")
            (fields + ADDRESS).store(field(item, ARRAY_DATA).address)
            (fields + ROW_STRIDE).store(strides.load())
            (fields + COLUMN_STRIDE).store((strides + (axes - 1)).load())

    def together(task: Value, phase: Value | int = 0, start: Value | int = 0, count: Value | int = 0) -> None:
        code.call(code.routine(mailboxes.share_out), pool, task, frames, frame_length, phase, start, count, shares)

    with mailboxes.flushing_subnormals(code):
        with code.when(apart.equals(0)), code.loop(begin, end, batch_size) as start, _each_phase(code, frames) as phase:
            together(code.routine(_run_phase), phase, start, (end - start).at_most(batch_size))
        with code.when(apart.differs(0)):
            together(code.routine(_run_apart))
        with code.when(inspect.differs(0) & inspection.differs(0)):
            together(code.routine(_run_phase), inspection)
    flag = frames + NOT_FINITE
    with code.loop(1, shares) as share:
        flag.store(flag.load() | (flag + share * frame_length).load())
    code.result = flag.load().equals(0).cast("uint8")
