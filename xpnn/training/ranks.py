"""The processes that train one network together. Without MPI there is just one."""

import contextlib
import pickle
from collections.abc import Iterator
from typing import Any, TypeVar

T = TypeVar("T")


class StoppedByAnotherRank(Exception):  # noqa: N818 (the error is the other rank's)
    """Takes a healthy rank to the end of its `together` block, where it learns what went wrong."""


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


class MpiRanks(Ranks):
    """The processes of an mpi4py communicator. Each must make the same calls in the same order."""

    def __init__(self, comm: Any) -> None:
        if not hasattr(comm, "Allreduce"):
            raise TypeError(f"comm must be a communicator of mpi4py, such as MPI.COMM_WORLD, but it is {comm!r}.")
        self.comm, self.rank, self.size = comm, comm.Get_rank(), comm.Get_size()

    def gather(self, value: T) -> list[T]:
        return list(self.comm.allgather(value))

    def from_first(self, value: T) -> T:
        first: T = self.comm.bcast(value)
        return first

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
        except StoppedByAnotherRank:
            pass
        except BaseException as error:
            self.gather(_for_other_ranks(error, self.rank))
            raise
        for failure in self.gather(None):
            if failure is not None:
                raise failure


def _for_other_ranks(error: BaseException, rank: int) -> BaseException:
    """An error of the same class, so that all ranks take the same `except`, if that class can make the journey."""
    try:
        copy: BaseException = pickle.loads(pickle.dumps(type(error)(f"On rank {rank}: {error}")))
    except Exception:
        return RuntimeError(f"On rank {rank}: {type(error).__name__}: {error}")
    return copy
