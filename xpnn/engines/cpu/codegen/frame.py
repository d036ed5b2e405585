"""Fills a program's frame: numbers, and notes on the addresses that only a running process knows."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from xpnn.engines.cpu.codegen.ir import Definition
from xpnn.engines.cpu.layout import ARRAY_FIELDS, ARRAYS, FIRST_ARRAY, FRAME_LENGTH, Layout, Slots
from xpnn.engines.variables import aligned


class AddressOf(NamedTuple):
    """Where a slot of the worker's frame lies."""

    slot: int


class CopyOf(NamedTuple):
    """The address that a buffer's slot holds."""

    slot: int


Entry: TypeAlias = int | Definition | AddressOf | CopyOf


class Frame:
    """It begins with the fields that every frame has, and those of so many of the user's arrays."""

    def __init__(self, arrays: int) -> None:
        self.numbers = [0] * (FIRST_ARRAY + len(ARRAY_FIELDS) * arrays)
        self.numbers[ARRAYS] = arrays
        self.functions: dict[int, Definition] = {}
        self.copies: Slots = []
        self._pointers: list[int] = []

    def append(self, entries: Iterable[Entry]) -> int:
        """Put the entries in the next slots, and give the first of those."""
        first = len(self.numbers)
        for slot, entry in enumerate(entries, first):
            number = 0
            if isinstance(entry, CopyOf):
                self.copies.append((slot, entry.slot))
            elif isinstance(entry, AddressOf):
                self._pointers.append(slot)
                number = entry.slot
            elif isinstance(entry, Definition):
                self.functions[slot] = entry
            else:
                number = int(entry)
            self.numbers.append(number)
        return first

    def layout(self, parts: int | None) -> Layout:
        """That of the finished frame, without its buffers. Padding keeps workers' frames in separate cache lines."""
        length = aligned(8 * len(self.numbers)) // 8
        self.numbers[FRAME_LENGTH] = length
        padding = [0] * (length - len(self.numbers))
        functions = [(slot, function.name) for slot, function in self.functions.items()]
        return Layout(parts, self.numbers + padding, functions, self._pointers, self.copies)
