"""Values of LLVM's intermediate language. Python's operators on them emit the instructions that they stand for."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, overload

from xpnn.engines.cpu.codegen.types import BITS, INDEX, LLVM_TYPES, POINTER, Type

Operand: TypeAlias = "Value | float"
Binary: TypeAlias = Callable[["Value", Operand], "Value"]
NEUTRAL = {"add": "0", "sub": "0", "mul": "1", "udiv": "1"}


def _binary(signed: str, unsigned: str = "", floating: str = "") -> tuple[Binary, Binary]:
    """The plain and the reflected method of an operator, which has an instruction for each kind of type."""
    opcodes = {"i": signed, "u": unsigned or signed, "f": floating}

    def plain(self: "Value", other: Operand) -> "Value":
        opcode, other = opcodes[self.type.kind], self.like(other)
        if NEUTRAL.get(opcode) == other.name:  # LLVM would take longer to find that out
            return self
        result = self.type.of("bool") if "cmp" in opcode else self.type
        return self.code.emit(result, f"{opcode} {self}, {other.name}")

    return plain, lambda self, other: plain(self.like(other), self)


class Value:
    """A register or a constant. A plain number beside it takes its type, and a scalar beside a vector fills it."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: "IRBuilder", type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: "Operand | Sequence[float]") -> "Value":
        if not isinstance(other, Value):
            return Value(self.code, self.type, self.type.spell(other))
        return other.splat(self.type.lanes) if self.type.lanes and not other.type.lanes else other

    # "contract" lets a product and a sum become one fused instruction, where the processor has it.
    __add__, __radd__ = _binary("add", floating="fadd contract")
    __sub__, __rsub__ = _binary("sub", floating="fsub contract")
    __mul__, __rmul__ = _binary("mul", floating="fmul contract")
    __truediv__, __rtruediv__ = _binary("", floating="fdiv")
    __floordiv__, __rfloordiv__ = _binary("udiv")  # of sizes and positions, which are never negative
    __mod__, __rmod__ = _binary("srem", "urem", "frem")  # as in C: it has the sign of the dividend
    __and__, __rand__ = _binary("and")
    __or__, __ror__ = _binary("or")
    __xor__, __rxor__ = _binary("xor")
    __lshift__, __rlshift__ = _binary("shl")
    __rshift__, __rrshift__ = _binary("ashr", "lshr")
    __lt__, __gt__ = _binary("icmp slt", "icmp ult", "fcmp olt")
    __le__, __ge__ = _binary("icmp sle", "icmp ule", "fcmp ole")
    equals, _ = _binary("icmp eq", floating="fcmp oeq")
    differs, _ = _binary("icmp ne", floating="fcmp une")

    def __neg__(self) -> "Value":
        return self.code.emit(self.type, f"fneg {self}") if self.type.kind == "f" else 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("A value is not known until the code runs. Use Function.when.")

    def select(self, if_true: Operand, if_false: Operand) -> "Value":
        """`if_true` where this is true. If both are plain numbers, the result is an index."""
        model = next((x for x in (if_true, if_false) if isinstance(x, Value)), None)
        model = self.code.constant(0) if model is None else model
        return self.code.emit(model.type, f"select {self}, {model.like(if_true)}, {model.like(if_false)}")

    def at_most(self, limit: Operand) -> "Value":
        """The smaller of the two. A NaN in this value stays."""
        limit = self.like(limit)
        return (limit < self).select(limit, self)

    def at_least(self, limit: Operand) -> "Value":
        """The larger of the two. A NaN in this value stays."""
        limit = self.like(limit)
        return (self < limit).select(limit, self)

    def apply(self, intrinsic: str, *others: Operand) -> "Value":
        """One of LLVM's functions whose operands and result all have this type, such as "sqrt"."""
        return self.code.intrinsic(f"{intrinsic}.{self.type.suffix}", self.type, self, *map(self.like, others))

    def cast(self, dtype: str) -> "Value":
        """Convert, as NumPy's `astype` does. A float that the integer cannot hold gives some integer."""
        if dtype == self.type.dtype:
            return self
        source, goal = self.type, self.type.of(dtype)
        if dtype == "bool":
            return self.differs(0)
        if source.kind == "f" and goal.kind != "f":
            converted = self.code.emit(goal, f"{'fptosi' if goal.kind == 'i' else 'fptoui'} {self} to {goal}")
            return self.code.emit(goal, f"freeze {converted}")
        if goal.kind == "f" and source.kind != "f":
            opcode = "sitofp" if source.kind == "i" else "uitofp"
        elif BITS[dtype] == BITS[source.dtype]:
            return Value(self.code, goal, self.name)
        elif BITS[dtype] < BITS[source.dtype]:
            opcode = "fptrunc" if goal.kind == "f" else "trunc"
        else:
            opcode = {"f": "fpext", "i": "sext", "u": "zext"}[source.kind]
        return self.code.emit(goal, f"{opcode} {self} to {goal}")

    def bits_as(self, type: Type) -> "Value":
        return self.code.emit(type, f"bitcast {self} to {type}")

    def splat(self, lanes: int) -> "Value":
        """A vector with this scalar in every lane."""
        single, result = Type(self.type.dtype, 1), Type(self.type.dtype, lanes)
        vector = self.code.emit(single, f"insertelement {single} poison, {self}, i32 0")
        return self.code.emit(result, f"shufflevector {vector}, {single} poison, {result.of('int32')} zeroinitializer")

    def lane(self, index: int) -> "Value":
        return self.code.emit(Type(self.type.dtype), f"extractelement {self}, i32 {index}")

    def with_lane(self, index: int, scalar: "Value") -> "Value":
        return self.code.emit(self.type, f"insertelement {self}, {scalar}, i32 {index}")

    def shuffle(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """The given lanes of this vector followed by `other`."""
        mask = Type("int32", len(lanes))
        second = f"{self.type} poison" if other is None else other
        instruction = f"shufflevector {self}, {second}, {mask} {mask.spell(lanes)}"
        return self.code.emit(Type(self.type.dtype, len(lanes)), instruction)

    def opaque(self) -> "Value":
        """The same index or address, but LLVM can no longer see how it was made, nor rewrite a loop around that."""
        return self.code.emit(self.type, f'call {self.type} asm "", "=r,0"({self}) memory(none) nounwind')

    def bits(self) -> "Value":
        """A vector of bools as the low bits of an index."""
        bits = f"i{self.type.lanes} {self.code.emit(self.type, f'bitcast {self} to i{self.type.lanes}').name}"
        return self.code.emit(INDEX, f"zext {bits} to i64")

    def any(self) -> "Value":
        return self.code.intrinsic(f"vector.reduce.or.{self.type.suffix}", Type("bool"), self)

    def as_pointer(self, dtype: str) -> "Pointer":
        """The elements at this address, which is a pointer or an integer."""
        address = self if self.type == POINTER else self.code.emit(POINTER, f"inttoptr {self} to ptr")
        return Pointer(address, dtype)


class IRBuilder:
    """A list of instructions, to which values add their own."""

    def __init__(self) -> None:
        self._declarations: dict[str, None] = {}
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def _name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def line(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, type: Type, instruction: str) -> Value:
        name = f"%{self._name()}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def stack_slot(self, type: Type) -> Value:
        slot = Value(self, POINTER, f"%{self._name()}")
        self._prologue.append(f"{slot.name} = alloca {type}")
        return slot

    def constant(self, number: float | Sequence[float], type: Type = INDEX) -> Value:
        return Value(self, type, type.spell(number))

    def index(self, value: Value | int) -> Value:
        return value.cast("int64") if isinstance(value, Value) else self.constant(value)

    @overload
    def intrinsic(self, name: str, result: Type, *arguments: Value) -> Value: ...
    @overload
    def intrinsic(self, name: str, result: None, *arguments: Value) -> None: ...
    def intrinsic(self, name: str, result: Type | None, *arguments: Value) -> Value | None:
        """Call one of the functions that LLVM has built in."""
        returns = result or "void"
        self._declarations[f"declare {returns} @llvm.{name}({', '.join(str(a.type) for a in arguments)})"] = None
        call = f"call {returns} @llvm.{name}({', '.join(map(str, arguments))})"
        if result is not None:
            return self.emit(result, call)
        self.line(call)
        return None

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """`if condition:`."""
        body, end = self._name(), self._name()
        self.line(f"br {condition}, label %{body}, label %{end}\n{body}:")
        yield
        self.line(f"br label %{end}\n{end}:")


def joined(pieces: list[Value]) -> Value:
    """One vector from a power of two of equally long ones."""
    while len(pieces) > 1:
        pieces = [a.shuffle(range(2 * a.type.lanes), b) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


class Pointer:
    """The address of some elements. Adding counts in elements, and a bool takes a byte."""

    def __init__(self, address: Value, dtype: str) -> None:
        self.address, self.dtype, self.code = address, dtype, address.code
        self._stored = "uint8" if dtype == "bool" else dtype

    def __add__(self, elements: "Value | int") -> "Pointer":
        offset = self.code.index(elements).name if isinstance(elements, Value) else str(elements)
        if offset == "0":
            return self
        instruction = f"getelementptr {LLVM_TYPES[self._stored]}, ptr {self.address.name}, i64 {offset}"
        return Pointer(self.code.emit(POINTER, instruction), self.dtype)

    def to(self, dtype: str) -> "Pointer":
        return Pointer(self.address, dtype)

    def load(self, lanes: int = 0) -> Value:
        type = Type(self._stored, lanes)
        value = self.code.emit(type, f"load {type}, ptr {self.address.name}, align 1")
        return value.cast("bool") if self.dtype == "bool" else value

    def store(self, value: Value, mask: Value | None = None) -> None:
        """Write all of `value`, or only the lanes that `mask` picks."""
        value = value.cast("uint8") if self.dtype == "bool" else value
        if mask is None:
            self.code.line(f"store {value}, {self.address}, align 1")
        else:
            alignment = self.code.constant(1, Type("int32"))
            self.code.intrinsic(f"masked.store.{value.type.suffix}.p0", None, value, self.address, alignment, mask)

    def gather(self, offsets: Value) -> Value:
        """A vector of the elements at a vector of offsets."""
        result = self.code.constant(0, offsets.type.of(self.dtype))
        for lane in range(offsets.type.lanes):
            result = result.with_lane(lane, (self + offsets.lane(lane)).load())
        return result

    def prefetch(self) -> None:
        """Ask for this cache line ahead of time. Any address is safe."""
        read, nearest, data = (self.code.constant(n, Type("int32")) for n in (0, 3, 1))
        self.code.intrinsic("prefetch.p0", None, self.address, read, nearest, data)
