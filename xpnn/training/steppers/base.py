"""What every way of taking a step offers."""

from collections.abc import Callable, Hashable, Mapping
from typing import ClassVar, TypeAlias

import numpy as np

from xpnn.backend import Array, Arrays
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.running import Runner
from xpnn.network.network import Network
from xpnn.nn.optimizers import Optimizer
from xpnn.training.inputs.loader import Loader
from xpnn.training.ranks import Ranks
from xpnn.training.state import TrainingState
from xpnn.training.terms import Terms
from xpnn.training.totals import Logs

RowsRunner: TypeAlias = Callable[[np.ndarray], tuple[Array, Mapping[str, Array]]]
"""From the numbers of some rows to their losses and, for a single row, its gradients."""


class Stepper:
    """Changes a training state, through its `update`. A subclass defines the five methods that raise here.

    It is built anew when anything changes but the loss weights. For those, `terms` is assigned.
    """

    takes_all_rows: ClassVar[bool] = False
    """Whether a step takes all rows whatever the batch size, and may read them several times."""

    def __init__(
        self, state: TrainingState, terms: Terms, optimizer: Optimizer, policy: CompilePolicy, ranks: Ranks
    ) -> None:
        self.state, self.terms, self.optimizer, self.policy, self.ranks = state, terms, optimizer, policy, ranks
        self.compiled = False
        """Whether the latest steps ran as compiled code. A subclass sets it after them."""
        self.stall: str | None = None
        """Why the latest step could not move, if it could not. That ends a fit."""
        self.built_runners: dict[Hashable, Runner] = {}
        """All that it has made. Each `fit` and `evaluate` has these look for changes in what their pieces read."""

    @staticmethod
    def suits(terms: Terms, optimizer: Optimizer) -> bool:
        """Whether this is the stepper for them."""
        raise NotImplementedError

    def epoch(self, loader: Loader) -> Logs:
        """Train on every example once. Metrics that the logs leave out are evaluated afterwards."""
        raise NotImplementedError

    def step(self, batches: dict[str, Arrays]) -> Logs:
        """Take one step with all of each term's data as its batch, and give the losses before it."""
        raise NotImplementedError

    def gradients(self, batches: dict[str, Arrays]) -> tuple[float, Arrays]:
        """The loss that `step` would give, and the gradients that it would apply. Nothing changes."""
        raise NotImplementedError

    def runners(self, predicts: dict[str, bool]) -> dict[str, Runner]:
        """What a step runs, for `describe` and checkpoints: each term's runner, and under "" any for the update.

        `predicts` says which terms must also give their predictions, for metrics.
        """
        raise NotImplementedError

    @staticmethod
    def check(net: Network, terms: Terms, optimizer: Optimizer) -> None:
        """Refuse what this stepper cannot train, before anything changes."""

    def rows_runner(self, loader: Loader, term: str, data: Arrays, batch_size: int) -> RowsRunner:
        """What runs a term on chosen rows of `data`, to balance the loss weights. It should need no code of its own."""
        raise ValueError(f"{type(self.optimizer).__name__} cannot balance the terms. Give loss_weights a dict.")

    def run_fit(self, loop: Callable[[], None]) -> None:
        """Run the loop over a fit's epochs, in any setting that would be costly to make for each."""
        loop()

    def epochs_at_once(self, loader: Loader) -> int:
        """How many epochs `short_epochs` may take, if nothing is to happen between them."""
        return 1

    def short_epochs(self, loader: Loader, count: int) -> list[Logs]:
        """The steps and the logs of so many calls of `epoch`, with less Python between them."""
        raise NotImplementedError
