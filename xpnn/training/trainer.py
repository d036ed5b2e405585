"""The trainer: epochs of shuffled minibatches, and the history that they leave."""

import math
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.network import Network
from xpnn.nn.losses import Loss, as_loss
from xpnn.nn.optimizers import Optimizer, as_optimizer
from xpnn.training.data import prepare
from xpnn.training.learner import EXAMPLES_BETWEEN_SNAPSHOTS, Learner
from xpnn.training.progress import Progress
from xpnn.training.step import Objective

# An epoch is cut into runs of about this many weights times examples, between which the progress bar moves.
WORK_PER_RUN = {"cupy": 1e12}
WORK_PER_CPU_RUN = 1e10


class Trainer:
    """Trains a network by minibatch gradient descent.

    `seed` fixes the shuffles and the dropout masks, and defaults to the network's. `loss`, `optimizer`, `batch_size`
    and `shuffle` may be assigned between calls.
    """

    def __init__(
        self,
        net: Network,
        loss: str | Loss,
        optimizer: str | Optimizer = "adam",
        batch_size: int = 32,
        shuffle: bool = True,
        seed: int | None = None,
    ) -> None:
        if not isinstance(net, Network):
            raise TypeError(f"net must be a Network or an MLP, but it is {net!r}.")
        self.net = net
        self.batch_size = checks.integer("batch_size", batch_size)
        self.shuffle = shuffle
        seed = net.seed if seed is None else checks.integer("seed", seed, at_least=0)
        self.seed = int(np.random.default_rng().integers(2**63)) if seed is None else seed
        self.epoch = 0
        """How many epochs have been completed, over all calls of `fit`."""
        self.learner = Learner(net, Objective.of(net.model, as_loss(loss)), as_optimizer(optimizer), self.seed)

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
    def compiled(self) -> bool:
        """Whether the latest steps ran as compiled code."""
        return self.learner.runner("step").compiled

    def fit(
        self,
        X: Any,
        y: Any,
        epochs: int = 1,
        *,
        validation: tuple[Any, ...] | None = None,
        sample_weight: Any = None,
        progress: bool | None = None,
    ) -> dict[str, list[float]]:
        """Train for `epochs` more epochs, and return the mean "loss", and any "val_loss", of each.

        `validation` is (X, y) or (X, y, sample_weight). By default a progress bar shows if a person is watching.
        """
        epochs = checks.integer("epochs", epochs, at_least=0)
        batch_size = checks.integer("batch_size", self.batch_size)
        data = prepare(self.net, self.loss, X, y, sample_weight)
        held_out = None if validation is None else self._prepare_validation(validation)
        examples = data["X"].shape[0]
        history: dict[str, list[float]] = {"loss": []} if held_out is None else {"loss": [], "val_loss": []}

        with self.net.exclusive(), Progress(epochs, examples, progress) as bar:
            self.learner.keep()
            self.learner.runner("step").expect(data, epochs * examples, min(batch_size, examples))
            for _ in range(epochs):
                history["loss"].append(self._train_epoch(data, batch_size, bar))
                self.epoch += 1
                if held_out is not None:
                    history["val_loss"].append(self.learner.evaluate(held_out))
                bar.end_epoch({name: values[-1] for name, values in history.items()})
        return history

    def _prepare_validation(self, validation: tuple[Any, ...]) -> Arrays:
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            raise TypeError("validation must be (X, y) or (X, y, sample_weight).")
        X, y, sample_weight = (*validation, None)[:3]
        return prepare(self.net, self.loss, X, y, sample_weight, suffix="_val")

    def _train_epoch(self, data: Arrays, batch_size: int, bar: Progress) -> float:
        examples = int(data["X"].shape[0])
        order = np.arange(examples, dtype=np.int64)
        if self.shuffle:
            np.random.default_rng([self.seed, self.epoch]).shuffle(order)
        weights = sum(math.prod(W.shape) for W in self.net.variables.values())
        wanted = max(EXAMPLES_BETWEEN_SNAPSHOTS, WORK_PER_RUN.get(self.net.backend, WORK_PER_CPU_RUN) / weights)
        run_length = batch_size * math.ceil(wanted / batch_size)

        total = 0.0
        for start in range(0, examples, run_length):
            rows = order[start : start + run_length]
            total += self.learner.train(data, min(batch_size, examples), rows, expected=True)
            bar.advance(len(rows))
        return total / examples

    def step(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Make one update with all of X as the batch, and return the batch's loss before it."""
        data = prepare(self.net, self.loss, X, y, sample_weight)
        examples = int(data["X"].shape[0])
        with self.net.exclusive():
            return self.learner.train(data, examples) / examples

    def gradients(self, X: Any, y: Any, sample_weight: Any = None) -> Arrays:
        """The gradients that `step` would hand to the optimizer, named as the weights are. Nothing changes."""
        _, grads = self.learner.gradients(prepare(self.net, self.loss, X, y, sample_weight))
        return grads.copies()
