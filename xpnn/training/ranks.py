"""The one interface to MPI: the processes that train a network together. Here it is one, and `mpi/` has several."""

import contextlib
from typing import Any, TypeVar

from xpnn.engines.policy import CompilePolicy
from xpnn.network.network import Network
from xpnn.nn.optimizers import Optimizer

T = TypeVar("T")


class Ranks:
    """One process, which has nobody to agree with."""

    rank, size = 0, 1
    policy: type[CompilePolicy] = CompilePolicy

    def together(self, call: str) -> contextlib.AbstractContextManager[None]:
        """The block around a call that all ranks make. If one raises in it, all do, with its message."""
        return _ALONE

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        return [value]

    def adopt(self, net: Network) -> None:
        """Prepare a network for a new trainer."""

    def stepper_class(self, kind: T, optimizer: Optimizer) -> T:
        """The stepper that takes the place of a single process's."""
        return kind

    def agree(self, settings: dict[str, Any]) -> None:
        """Raise unless all ranks have the same."""

    def synchronize(self, stepper: Any, plan: dict[str, Any]) -> None:
        """See that all ranks have the same settings and `plan`, and go on from the state of the first."""

    def has_no_rows(self, X: Any) -> bool:
        """Whether X is an empty shard, which is no error."""
        return False


_ALONE = contextlib.nullcontext()
ONE_PROCESS = Ranks()
