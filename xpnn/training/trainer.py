"""The trainer: what users call to train a network and to judge it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.data.sources import Source
from xpnn.network.network import Network
from xpnn.nn.losses import Loss, as_loss
from xpnn.nn.optimizers import Optimizer, as_optimizer
from xpnn.storage import FilePath
from xpnn.training.callbacks import CallbackLike, as_callbacks, settings_of
from xpnn.training.fit import Fit
from xpnn.training.learner import Learner
from xpnn.training.metrics import Metrics, as_metrics
from xpnn.training.opening import open_batch, open_data, unpacked
from xpnn.training.ranks import MpiRanks
from xpnn.training.step import Objective
from xpnn.training.tally import evaluate


class Trainer:
    """Trains a network by minibatch gradient descent.

    `seed` fixes the shuffles and the dropout masks, and defaults to the network's. `metrics` lists "accuracy", "r2" or
    functions of (y, predictions). `loss`, `optimizer`, `batch_size`, `shuffle` and `metrics` may be assigned between
    calls.

    With an mpi4py communicator as `comm`, its ranks train one network together. Each makes the same calls with its own
    rows, of which `batch_size` go into each step.
    """

    def __init__(
        self,
        net: Network,
        loss: str | Loss,
        optimizer: str | Optimizer = "adam",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
        *,
        metrics: Metrics = (),
        comm: Any = None,
    ) -> None:
        if not isinstance(net, Network):
            raise TypeError(f"net must be a Network or an MLP, but it is {net!r}.")
        if not isinstance(shuffle, bool | np.bool_):
            raise TypeError(f"shuffle must be True or False, but it is {shuffle!r}.")
        self.net, self.shuffle, self.metrics = net, shuffle, metrics
        self.batch_size = checks.integer("batch_size", batch_size)
        self.given_seed = net.seed if seed is None else checks.integer("seed", seed, at_least=0)
        seed = int(np.random.default_rng().integers(2**63)) if self.given_seed is None else self.given_seed
        self.epoch = 0
        """How many epochs have been completed, over all calls of `fit`."""
        self.history: dict[str, list[float]] = {}
        """The history of the latest `fit`, as far as it has come."""
        objective = Objective.of(net.model, as_loss(loss))
        as_metrics(metrics, objective)  # to refuse a wrong one now
        if comm is None:
            self.seed, self.learner = seed, Learner(net, objective, as_optimizer(optimizer), seed)
        else:
            from xpnn.training.mpi.learner import ParallelLearner

            ranks = MpiRanks(comm)
            self.seed = ranks.from_first(seed)
            self.learner = ParallelLearner(net, objective, as_optimizer(optimizer), self.seed, ranks)

    @property
    def loss(self) -> Loss:
        return self.learner.objective.loss

    @loss.setter
    def loss(self, loss: str | Loss) -> None:
        self.learner.configure(Objective.of(self.net.model, as_loss(loss)), self.optimizer)

    @property
    def optimizer(self) -> Optimizer:
        """Assigning one of the same kind, say with another learning rate, keeps its memory."""
        return self.learner.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: str | Optimizer) -> None:
        self.learner.configure(self.learner.objective, as_optimizer(optimizer))

    @property
    def lr_factor(self) -> float:
        """A factor on the optimizer's learning rate, and part of its state. It starts at 1."""
        return float(self.learner.state["optimizer"]["lr_factor"][0, 0])

    @lr_factor.setter
    def lr_factor(self, factor: float) -> None:
        self.learner.state["optimizer"].assign({"lr_factor": np.full((1, 1), checks.number("lr_factor", factor))})
        self.learner.keep()

    @property
    def compiled(self) -> bool:
        """Whether the latest steps ran as compiled code."""
        return self.learner.compiled

    def fit(
        self,
        X: Any,
        y: Any = None,
        epochs: int = 1,
        *,
        validation: Any = None,
        sample_weight: Any = None,
        callbacks: CallbackLike | Iterable[CallbackLike] = (),
        checkpoint: FilePath | None = None,
        progress: bool | None = None,
    ) -> dict[str, list[float]]:
        """Train for `epochs` more epochs, and return the mean "loss" and the metrics of each.

        X and y may be memory maps or arrays that are read by slices. Without y, X is a series of (X, y) chunks.
        `validation` is (X, y), (X, y, sample_weight) or such a series, and adds figures such as "val_loss".
        If `checkpoint` names a file, the same call after a crash goes on from it, to `epochs` epochs in all.
        By default a progress bar shows if a person is watching.
        """
        epochs, callbacks = checks.integer("epochs", epochs, at_least=0), as_callbacks(callbacks)
        metrics = as_metrics(self.metrics, self.learner.objective)
        plan: dict[str, Any] = {"epochs": (self.epoch, epochs), "metrics": list(metrics)}
        plan |= {"callbacks": settings_of(callbacks)}
        plan |= {"validation": validation is not None, "checkpoint": checkpoint is not None}
        passes = epochs + (checkpoint is not None)
        with self.net.custody.exclusive(may_nest=False), self.learner.ranks.deferring_interrupts():
            self.learner.begin(plan)
            data = self._open((X, y, sample_weight), passes)
            with self.learner.ranks.together():
                given = None if validation is None else unpacked(validation)
            held_out = None if given is None else self._open(given, passes, suffix="_val")
            Fit(self, data, held_out, metrics, callbacks).run(epochs, checkpoint, progress)
        return self.history

    def evaluate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, metrics: Metrics | None = None
    ) -> dict[str, float]:
        """The mean "loss" and the metrics, which default to the trainer's, of the network as it predicts."""
        chosen = as_metrics(self.metrics if metrics is None else metrics, self.learner.objective)
        self.learner.align()
        return evaluate(self.learner, self._open((X, y, sample_weight), passes=1), chosen)

    def _open(self, given: tuple[Any, ...], passes: int, suffix: str = "") -> Source:
        return open_data(self.net, self.loss, self.learner.ranks, given, passes, suffix)

    def step(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Make one update with all of X as the batch, and return the batch's loss before it."""
        data = open_batch(self.net, self.loss, self.learner.ranks, X, y, sample_weight)
        with self.net.custody.exclusive():
            loss = self.learner.step(data)
            self.net.custody.note_training()
        return loss

    def gradients(self, X: Any, y: Any, sample_weight: Any = None) -> Arrays:
        """The gradients that `step` would hand to the optimizer, named as the weights are. Nothing changes."""
        _, grads = self.learner.gradients(open_batch(self.net, self.loss, self.learner.ranks, X, y, sample_weight))
        return grads.copies()
