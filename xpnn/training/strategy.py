"""Where training happens. This is the strategy of a single process, and `mpi.strategy` has that of several."""

from typing import Any

from xpnn.engines.policy import CompilePolicy
from xpnn.nn.optimizers import Optimizer
from xpnn.training.ranks import Ranks
from xpnn.training.state import TrainingState
from xpnn.training.sums import LocalSums, Sums
from xpnn.training.terms import Terms


class Strategy:
    """One process, which has nobody to agree with."""

    ranks = Ranks()
    policy: type[CompilePolicy] = CompilePolicy
    always_sums = False
    """Whether even a single term's gradients are summed with others before the update."""

    def sums(self, state: TrainingState, terms: Terms) -> Sums:
        """Where gradients are summed."""
        return LocalSums(state, terms)

    def synchronize(self, state: TrainingState, terms: Terms, optimizer: Optimizer, plan: dict[str, Any]) -> None:
        """A call begins. All ranks must have the same settings and `plan`, and go on from the state of the first."""
