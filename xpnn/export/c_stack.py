"""Gives the temporaries of a C function their arrays, and reuses each array once its value is no longer needed."""

import re
import textwrap
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from xpnn.export.c_operations import TYPES

PLACEHOLDER = re.compile(r"@\d+")


class Temporary(NamedTuple):
    """A value on the stack. Statements call it by a placeholder, such as @7, until it has an array."""

    name: str
    dtype: str
    size: int


class Statement(NamedTuple):
    """Lines that fill one temporary, or else a result."""

    target: Temporary | None
    lines: list[str]


class Frame(NamedTuple):
    """A function's arrays."""

    names: dict[str, str]
    """The array of each temporary that is needed."""
    arrays: dict[str, Temporary]
    """Each with one of the temporaries that it holds, which all have the same dtype and size."""

    @property
    def size(self) -> int:
        """In bytes. A boolean takes an int."""
        return sum(each.size * max(4, np.dtype(each.dtype).itemsize) for each in self.arrays.values())

    def declarations(self) -> list[str]:
        by_type: dict[str, list[str]] = defaultdict(list)
        for name, (_, dtype, size) in self.arrays.items():
            by_type[TYPES[dtype]].append(f"{name}[{size}]" if size > 1 else name)
        return [line for T, names in by_type.items() for line in textwrap.wrap(f"{T} {', '.join(names)};", 100)]

    def lines(self, statements: list[Statement]) -> list[str]:
        """Those of the statements that are needed, with the arrays' names."""
        needed = (line for target, lines in statements if not target or target.name in self.names for line in lines)
        return [PLACEHOLDER.sub(lambda found: self.names[found[0]], line) for line in needed]


def allocate(once: list[Statement], repeated: list[Statement]) -> Frame:
    """The frame for statements that run once, and then a loop over others."""
    statements, before_the_loop = list(enumerate(once + repeated)), {target.name for target, _ in once if target}
    last_use: dict[str, int] = {}
    for position, (target, lines) in reversed(statements):
        if target is None or target.name in last_use:
            for name in PLACEHOLDER.findall(" ".join(lines)):
                is_read_again = position >= len(once) and name in before_the_loop
                last_use.setdefault(name, len(statements) if is_read_again else position)

    frame, busy_until = Frame({}, {}), defaultdict[tuple[str, int], dict[str, int]](dict)
    for position, (target, _) in statements:
        if target and target.name in last_use:
            alike = busy_until[target.dtype, target.size]
            array = next((name for name, end in alike.items() if end < position), f"t{len(frame.arrays)}")
            frame.names[target.name], frame.arrays[array], alike[array] = array, target, last_use[target.name]
    return frame
