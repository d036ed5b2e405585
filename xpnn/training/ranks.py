"""The processes that train one network together. Here there is just one, and `mpi.ranks` has several."""

import contextlib
from typing import TypeVar

T = TypeVar("T")


class Ranks:
    """One process, alone."""

    rank, size = 0, 1

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        return [value]

    def from_first(self, value: T) -> T:
        """The value of rank 0."""
        return value

    def together(self) -> contextlib.AbstractContextManager[None]:
        """A block that all ranks leave in the same way: if one raises, all do, with its message."""
        return contextlib.nullcontext()

    def deferring_interrupts(self) -> contextlib.AbstractContextManager[None]:
        """A block in which Ctrl-C waits for a point at which the other ranks can be told."""
        return contextlib.nullcontext()
