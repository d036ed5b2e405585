"""Writes functions of LLVM's intermediate language, so that a generator reads like the loops it emits."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from xpnn.engines.cpu.codegen.types import INDEX, POINTER, Type
from xpnn.engines.cpu.codegen.values import IRBuilder, Pointer, Value
from xpnn.engines.cpu.target import Target

Argument = Value | Pointer | int


@dataclass(frozen=True)
class Definition:
    """A function in a module of its own, so that it is compiled once for all programs that have it."""

    name: str
    declaration: str = field(compare=False)
    module: str = field(compare=False)
    callees: tuple["Definition", ...] = field(compare=False)

    def with_callees(self) -> Iterator["Definition"]:
        """All that it has to be linked with, and then itself."""
        for callee in self.callees:
            yield from callee.with_callees()
        yield self


class Variable:
    """A value that changes in a loop. LLVM turns it into registers."""

    def __init__(self, start: Value) -> None:
        self._type = start.type
        self._slot = start.code.stack_slot(start.type)
        self.value = start

    @property
    def value(self) -> Value:
        return self._slot.code.emit(self._type, f"load {self._type}, {self._slot}")

    @value.setter
    def value(self, value: Value) -> None:
        self._slot.code.line(f"store {value}, {self._slot}")


class Function(IRBuilder):
    """The body of a function, written from the top down."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.result: Value | None = None
        self._parameters: list[Value] = []
        self._callees: dict[Definition, None] = {}

    def parameter(self, type: Type = INDEX) -> Value:
        """Add a parameter. That can be done at any point of the body."""
        self._parameters.append(Value(self, type, f"%{self._name()}"))
        return self._parameters[-1]

    def pointer(self, dtype: str) -> Pointer:
        """Add a parameter that points to elements of `dtype`."""
        return Pointer(self.parameter(POINTER), dtype)

    def routine(self, write: Callable[..., None], *settings: Hashable) -> Value:
        """The address of the function that `write(code, *settings)` writes."""
        callee = routine(self.target, write, *settings)
        self._callees[callee] = self._declarations[callee.declaration] = None
        return Value(self, POINTER, f"@{callee.name}")

    @contextlib.contextmanager
    def at_the_top(self) -> Iterator[None]:
        """What is emitted in here runs once, before the body."""
        body, self._lines = self._lines, self._prologue
        yield
        self._lines = body

    def null(self) -> Value:
        return Value(self, POINTER, "null")

    def lane_numbers(self, lanes: int) -> Value:
        return self.constant(range(lanes), Type("int32", lanes))

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask of the first `count` lanes, or of all if there are fewer."""
        return self.lane_numbers(lanes) < count.at_most(lanes).cast("int32")

    def call(self, function: Value, *arguments: Argument) -> None:
        """Call the function at an address. It returns nothing."""
        given = (
            a.address if isinstance(a, Pointer) else self.constant(a) if isinstance(a, int) else a for a in arguments
        )
        name = function.as_pointer("uint8").address.name
        self.line(f"call void {name}({', '.join(map(str, given))})")

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """`while condition():`, with the test at the bottom where it costs one jump."""
        body, end = self._name(), self._name()
        self.line(f"br {condition()}, label %{body}, label %{end}\n{body}:")
        yield
        self.line(f"br {condition()}, label %{body}, label %{end}\n{end}:")

    @contextlib.contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """`for i in range(start, stop, step):`."""
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and 0 < stop - start <= step:
            yield self.constant(start)
            return
        position = Variable(self.index(start))
        with self.repeat(lambda: position.value < stop):
            i = position.value
            yield i
            # Rewriting loops around their counters would take LLVM an eighth of its time, and gain nothing.
            position.value = (i + step).opaque()

    def define(self, label: str) -> Definition:
        """The finished function. Its name ends in a hash of its text, so functions with the same text are one."""
        result_type, result = ("void", "void") if self.result is None else (self.result.type, self.result)
        parameters = ", ".join(map(str, self._parameters))
        body = "\n".join([*self._prologue, *self._lines, f"ret {result}"])
        name = f"{label}.{hashlib.sha256(f'{parameters} {body}'.encode()).hexdigest()[:32]}"
        head = f"{result_type} @{name}({parameters}) nounwind"
        lines = [f'target triple = "{self.target.triple}"', *self._declarations, f"define {head} {{", body, "}"]
        return Definition(name, f"declare {head}", "\n".join(lines), tuple(self._callees))


@functools.lru_cache(maxsize=1024)
def routine(target: Target, write: Callable[..., None], *settings: Hashable) -> Definition:
    """The function that `write(code, *settings)` writes. It knows nothing of a program, so it is written only once."""
    code = Function(target)
    write(code, *settings)
    return code.define(write.__name__.strip("_"))
