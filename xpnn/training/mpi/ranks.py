"""The processes of an MPI job, which share their values, their errors and Ctrl-C."""

import contextlib
import pickle
import signal
import threading
from collections.abc import Iterator
from typing import Any, TypeVar

from xpnn import optional
from xpnn.training.ranks import Ranks

T = TypeVar("T")


class StoppedByAnotherRank(Exception):  # noqa: N818 (the error is the other rank's)
    """Takes a healthy rank to the end of its `together` block, where it learns what went wrong."""


class OutOfStepError(RuntimeError):
    """The ranks are in different calls. All find that out at once."""


class MpiRanks(Ranks):
    """The processes of an mpi4py communicator. Each must make the same calls in the same order."""

    def __init__(self, comm: Any) -> None:
        if not hasattr(comm, "Allreduce"):
            raise TypeError(f"comm must be a communicator of mpi4py, such as MPI.COMM_WORLD, but it is {comm!r}.")
        optional.require("Training on MPI", "mpi4py")
        self.comm, self.rank, self.size = comm, comm.Get_rank(), comm.Get_size()
        self._interrupted = False

    def gather(self, value: T, *, ends_block: bool = False) -> list[T]:
        values, ends = zip(*self.comm.allgather((value, ends_block)), strict=True)
        if len(set(ends)) > 1:
            raise OutOfStepError(
                "The ranks are in different calls. All must call fit, evaluate, step and gradients together, also in "
                "a callback. One that has no rows passes empty arrays."
            )
        return list(values)

    def from_first(self, value: T) -> T:
        first: T = self.comm.bcast(value)
        return first

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
            self.heed_interrupt()
        except StoppedByAnotherRank:
            pass
        except OutOfStepError:
            raise
        except BaseException as error:
            self.gather(_for_other_ranks(error, self.rank), ends_block=True)
            raise
        for failure in self.gather(None, ends_block=True):
            if failure is not None:
                raise failure

    @contextlib.contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "_interrupted", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            interrupted, self._interrupted = self._interrupted, False
        if interrupted:
            raise KeyboardInterrupt

    def heed_interrupt(self) -> None:
        """Raise a Ctrl-C that has been deferred."""
        if self._interrupted:
            raise KeyboardInterrupt


def _for_other_ranks(error: BaseException, rank: int) -> BaseException:
    """An error of the same class, so that all ranks take the same `except`, if that class can make the journey."""
    try:
        copy: BaseException = pickle.loads(pickle.dumps(type(error)(f"On rank {rank}: {error}")))
    except Exception:
        return RuntimeError(f"On rank {rank}: {type(error).__name__}: {error}")
    return copy
