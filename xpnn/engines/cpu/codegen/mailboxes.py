"""How native threads share a phase.

The thread that called the program leads. It posts a share of the work in each helper's mailbox, does its own, and then
does every share that no helper has taken. So it never waits for a thread that is asleep or has lost its core, and
helpers can come and go.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from xpnn.engines.cpu.codegen.ir import Function, Variable
from xpnn.engines.cpu.codegen.types import Type
from xpnn.engines.cpu.codegen.values import Pointer, Value
from xpnn.engines.cpu.layout import MAILBOX_LENGTH, WANTED, YIELD

STATUS, TASK, FRAME, PHASE, START, COUNT, SHARES = range(7)
IDLE, POSTED, TAKEN = range(3)

SPINS_PER_YIELD = 256  # some microseconds: after that, whoever we wait for may need this core
SPINS_BEFORE_SLEEP = 8192  # long enough to bridge the Python between two calls


def share_out(code: Function) -> None:
    """Run `task(frame, phase, start, count, share, shares)` once for each share, and return when all are done."""
    pool, task, frames = code.pointer("int64"), code.parameter(Type("pointer")), code.pointer("int64")
    frame_length, phase, start, count, shares = (code.parameter() for _ in range(5))
    with code.loop(1, shares) as share:
        mailbox = pool + share * MAILBOX_LENGTH
        letter = {
            TASK: task,
            FRAME: (frames + share * frame_length).address,
            PHASE: phase,
            START: start,
            COUNT: count,
            SHARES: shares,
        }
        for slot, value in letter.items():
            (mailbox + slot).store(value)
        _publish(mailbox + STATUS, POSTED)
    code.call(task, frames, phase, start, count, 0, shares)
    with code.loop(1, shares) as share:
        _take_and_run(code, pool, share)
    with code.loop(1, shares) as share:
        spins = Variable(code.constant(0))
        with code.repeat(lambda: _peek(pool + share * MAILBOX_LENGTH + STATUS).differs(IDLE)):
            _spin(code, pool, spins)


def serve(code: Function) -> None:
    """A helper's loop, `serve(pool, share)`. It returns once no program has wanted that share for a while."""
    pool, share = code.pointer("int64"), code.parameter()
    spins = Variable(code.constant(0))

    def is_wanted() -> Value:
        return (spins.value < SPINS_BEFORE_SLEEP) | (share < _peek(pool + WANTED))

    with flushing_subnormals(code), code.repeat(is_wanted):
        _take_and_run(code, pool, share, spins)
        _spin(code, pool, spins)


def _take_and_run(code: Function, pool: Pointer, share: Value, spins: Variable | None = None) -> None:
    mailbox = pool + share * MAILBOX_LENGTH
    with code.when(_peek(mailbox + STATUS).equals(POSTED)):
        swap = f"cmpxchg {(mailbox + STATUS).address}, i64 {POSTED}, i64 {TAKEN} acquire monotonic"
        outcome = code.emit(Type("int64"), swap).name
        with code.when(code.emit(Type("bool"), f"extractvalue {{i64, i1}} {outcome}, 1")):
            task, frame = ((mailbox + slot).to("pointer").load() for slot in (TASK, FRAME))
            phase, start, count, shares = ((mailbox + slot).load() for slot in (PHASE, START, COUNT, SHARES))
            code.call(task, frame, phase, start, count, share, shares)
            _publish(mailbox + STATUS, IDLE)
            if spins is not None:
                spins.value = code.constant(0)


def _peek(slot: Pointer) -> Value:
    return slot.code.emit(Type("int64"), f"load atomic i64, {slot.address} acquire, align 8")


def _publish(slot: Pointer, value: int) -> None:
    slot.code.line(f"store atomic i64 {value}, {slot.address} release, align 8")


def claim(counter: Pointer, amount: Value) -> Value:
    """Add to a counter that threads share, and give what it held before."""
    return counter.code.emit(Type("int64"), f"atomicrmw add {counter.address}, {amount} monotonic")


def _spin(code: Function, pool: Pointer, spins: Variable) -> None:
    if code.target.is_x86:
        code.intrinsic("x86.sse2.pause", None)
    elif code.target.is_arm:
        code.intrinsic("aarch64.isb", None, code.constant(15, Type("int32")))  # Arm's "yield" does not wait at all
    spins.value += 1
    with code.when((spins.value % SPINS_PER_YIELD).equals(0)):
        code.call((pool + YIELD).to("pointer").load())


@contextmanager
def flushing_subnormals(code: Function) -> Iterator[None]:
    """Treat subnormal numbers as zero, since they are many times slower. The thread gets its flags back after."""
    if code.target.is_x86:
        saved, changed = (code.stack_slot(Type("int32")).as_pointer("int32") for _ in range(2))
        code.intrinsic("x86.sse.stmxcsr", None, saved.address)
        changed.store(saved.load() | 0x9FC0)  # flush results and operands, and mask all traps
        code.intrinsic("x86.sse.ldmxcsr", None, changed.address)
        yield
        code.intrinsic("x86.sse.ldmxcsr", None, saved.address)
    elif code.target.is_arm:
        control = code.intrinsic("aarch64.get.fpcr", Type("int64"))
        code.intrinsic("aarch64.set.fpcr", None, control | 1 << 24)
        yield
        code.intrinsic("aarch64.set.fpcr", None, control)
    else:
        yield
