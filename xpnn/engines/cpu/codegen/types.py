"""The types of LLVM's intermediate language, by the names of NumPy's dtypes, and how their constants are spelled."""

import functools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LLVM_TYPES = {
    "bool": "i1", "uint8": "i8", "uint16": "i16", "int32": "i32", "uint32": "i32", "int64": "i64", "uint64": "i64",
    "float32": "float", "float64": "double", "bfloat16": "bfloat", "pointer": "ptr",
}  # fmt: skip
BITS = {
    "bool": 1, "uint8": 8, "uint16": 16, "int32": 32, "uint32": 32, "int64": 64, "uint64": 64,
    "float32": 32, "float64": 64, "bfloat16": 16, "pointer": 64,
}  # fmt: skip


class Type(NamedTuple):
    """A scalar, or with `lanes` a vector."""

    dtype: str
    lanes: int = 0

    @functools.cache  # noqa: B019  # there are some dozen types
    def __str__(self) -> str:
        return f"<{self.lanes} x {LLVM_TYPES[self.dtype]}>" if self.lanes else LLVM_TYPES[self.dtype]

    @property
    def kind(self) -> str:
        """One of "f" for floats, "i" for signed integers, and "u" for the rest."""
        return self.dtype[0] if self.dtype[0] in "fi" else "u"

    @property
    def suffix(self) -> str:
        """What an intrinsic's name ends in."""
        return f"{f'v{self.lanes}' if self.lanes else ''}{'f' if self.kind == 'f' else 'i'}{BITS[self.dtype]}"

    def of(self, dtype: str) -> "Type":
        return Type(dtype, self.lanes)

    def spell(self, number: float | Sequence[float]) -> str:
        """A constant of this type: one number for every lane, or a number for each."""
        if isinstance(number, Sequence):
            return _spelled_lanes(Type(self.dtype), tuple(number))
        if self.lanes:
            scalar = Type(self.dtype)
            return f"splat ({scalar} {scalar.spell(number)})"
        if self.kind == "f":
            return "0x" + struct.pack(">d", np.dtype(self.dtype).type(number)).hex().upper()
        return str(int(number))


@functools.lru_cache(maxsize=1024)
def _spelled_lanes(scalar: Type, numbers: tuple[float, ...]) -> str:
    return f"<{', '.join([f'{scalar} {scalar.spell(number)}' for number in numbers])}>"


INDEX = Type("int64")
POINTER = Type("pointer")
