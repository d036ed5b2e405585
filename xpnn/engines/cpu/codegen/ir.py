"""Writes functions and modules of LLVM's intermediate language, so that a generator reads like the loops it emits."""

import contextlib
import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from xpnn.engines.cpu.codegen.types import INDEX, POINTER, Type
from xpnn.engines.cpu.codegen.values import IRBuilder, Pointer, Value
from xpnn.engines.cpu.target import Target

Argument = Value | Pointer | int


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

    def __init__(self, module: "Module") -> None:
        super().__init__(module.declarations)
        self.module, self.target = module, module.target
        self._parameters: list[Value] = []
        self.is_optimized = True
        """False for a function that only passes arguments on, which then compiles in a third of the time."""
        self.result: Value | None = None
        """What an exported function returns."""

    def parameter(self, type: Type = INDEX) -> Value:
        """Add a parameter. That can be done at any point of the body."""
        self._parameters.append(Value(self, type, f"%{self._name()}"))
        return self._parameters[-1]

    def pointer(self, dtype: str) -> Pointer:
        """Add a parameter that points to elements of `dtype`."""
        return Pointer(self.parameter(POINTER), dtype)

    def table(self, entries: Sequence[int | str]) -> Value:
        """The address of constant int64, each a number or a function's name."""
        spelled = (
            f"i64 ptrtoint (ptr {entry} to i64)" if isinstance(entry, str) else f"i64 {entry}" for entry in entries
        )
        return Value(self, POINTER, self.module.add_constant(f"[{len(entries)} x i64] [{', '.join(spelled)}]"))

    def null(self) -> Value:
        return Value(self, POINTER, "null")

    def lane_numbers(self, lanes: int) -> Value:
        return self.constant(range(lanes), Type("int32", lanes))

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask of the first `count` lanes, or of all if there are fewer."""
        return self.lane_numbers(lanes) < count.at_most(lanes).cast("int32")

    def call(self, function: str | Value, *arguments: Argument) -> None:
        """Call a function that returns nothing, by its name or its address."""
        given = (
            a.address if isinstance(a, Pointer) else self.constant(a) if isinstance(a, int) else a for a in arguments
        )
        name = function.as_pointer("uint8").address.name if isinstance(function, Value) else function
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

    def signature(self) -> str:
        """With @ in place of the name."""
        return f"{'void' if self.result is None else self.result.type} @({', '.join(map(str, self._parameters))})"

    def text(self) -> str:
        """The definition, with @ in place of the name."""
        body = "\n".join([*self._prologue, *self._lines])
        attributes = "nounwind" if self.is_optimized else "nounwind noinline optnone"
        return f"{self.signature()} {attributes} {{\n{body}\nret {'void' if self.result is None else self.result}\n}}"


class Closure(Function):
    """A function that uses values of an outer one. Its first parameter is the address of a copy of those."""

    def __init__(self, outer: Function) -> None:
        super().__init__(outer.module)
        self._outer, self._context = outer, self.pointer("int64")
        self._captured: dict[str, tuple[Value, Value]] = {}

    def capture(self, value: Value) -> Value:
        """An index or a pointer of the outer function. It is loaded once, at the top."""
        if value.name not in self._captured:
            body, self._lines = self._lines, self._prologue
            self._captured[value.name] = value, (self._context + len(self._captured)).to(value.type.dtype).load()
            self._lines = body
        return self._captured[value.name][1]

    def close(self, label: str) -> tuple[Value, Value]:
        """In the outer function: the address of this one, and its first argument."""
        context = self._outer.stack_slot(Type("int64", len(self._captured))).as_pointer("int64")
        for position, (value, _) in enumerate(self._captured.values()):
            (context + position).store(value)
        return Value(self._outer, POINTER, self.module.add(self, label)), context.address


class Routine(NamedTuple):
    """A function that many programs have, in a module of its own. So it is compiled once for all of them."""

    name: str
    declaration: str
    module: str


class Module:
    """Functions that are compiled together. Those with the same body are one, so equal layers cost one compile."""

    def __init__(self, target: Target, precision: str = "full") -> None:
        self.target, self.precision = target, precision
        self.declarations: dict[str, None] = {}
        self._constants: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._routines: dict[Hashable, Routine] = {}
        self._exported: set[str] = set()

    def add(self, function: Function, label: str) -> str:
        """The name to call a finished function by."""
        return self._definitions.setdefault(function.text(), f"@{label}.{len(self._definitions)}")

    def add_constant(self, contents: str) -> str:
        return self._constants.setdefault(contents, f"@table.{len(self._constants)}")

    def export(self, function: Function, name: str) -> None:
        self._definitions[function.text()] = f"@{name}"
        self._exported.add(f"@{name}")

    def routine(self, write: Callable[..., None], *settings: Hashable) -> str:
        """The name of the function that `write(code, *settings)` writes. It is written only once."""
        if (write, settings) not in self._routines:
            own = Module(self.target)
            own._routines = self._routines
            code = Function(own)
            write(code, *settings)
            name = f"{write.__name__.strip('_')}.{hashlib.sha256(code.text().encode()).hexdigest()[:16]}"
            own.export(code, name)
            declaration = f"declare {code.signature().replace('@', f'@{name}')} nounwind"
            self._routines[write, settings] = Routine(f"@{name}", declaration, own.text())
        routine = self._routines[write, settings]
        self.declarations[routine.declaration] = None
        return routine.name

    def texts(self) -> list[str]:
        """This module, and then those of the routines that it has to be linked with."""
        return [self.text(), *dict.fromkeys(routine.module for routine in self._routines.values())]

    def text(self) -> str:
        definitions = (
            f"define {'' if name in self._exported else 'internal '}{body.replace('@', name, 1)}"
            for body, name in self._definitions.items()
        )
        constants = (f"{name} = internal constant {contents}" for contents, name in self._constants.items())
        return "\n".join([f'target triple = "{self.target.triple}"', *self.declarations, *constants, *definitions])
