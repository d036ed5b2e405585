"""The trainer: what users call to train a network and to judge it."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.data.columns import Columns
from xpnn.data.sources import Source
from xpnn.network.network import Network
from xpnn.network.pickling import Picklable
from xpnn.nn.losses import Loss, as_loss
from xpnn.nn.optimizers import Optimizer, as_optimizer
from xpnn.storage import FilePath
from xpnn.training.callbacks import Callback, CallbackLike, as_callbacks, settings_of
from xpnn.training.checkpoint import Checkpoint, checked_path
from xpnn.training.data import columns_after, open_batch, open_data, prepare, unpacked
from xpnn.training.describe import describe
from xpnn.training.epochs import evaluate, log_names
from xpnn.training.fit import Fit
from xpnn.training.learner import ALONE, Learner
from xpnn.training.metrics import Metric, Metrics, as_metrics
from xpnn.training.terms import SOLE, Term, Terms


class Trainer(Picklable):
    """Trains a network by minibatch gradient descent.

    `seed` fixes the shuffles and the dropout masks, and defaults to the network's. `metrics` lists "accuracy", "r2" or
    functions of (y, predictions). `loss`, `optimizer`, `batch_size`, `shuffle` and `metrics` may be assigned between
    calls.

    With an mpi4py communicator as `comm`, its ranks train one network together. Each makes the same calls with its own
    rows, of which `batch_size` go into each step.
    """

    _internal_attributes = ("net", "learner", "batch_size", "shuffle", "given_seed", "history")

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
        self.history: dict[str, list[float]] = {}
        """The history of the latest `fit`, as far as it has come."""
        terms, optimizer, strategy = Terms.sole(Term.of(net.model, as_loss(loss))), as_optimizer(optimizer), ALONE
        as_metrics(metrics, terms.by_name[SOLE])  # to refuse a wrong one now
        if comm is not None:
            from xpnn.training.mpi.strategy import DataParallel

            strategy = DataParallel(net, comm)
        seed = int(np.random.default_rng().integers(2**63)) if self.given_seed is None else self.given_seed
        self.learner = Learner(net, terms, optimizer, strategy.ranks.from_first(seed), strategy)

    def _portable_contents(self) -> dict[str, Any]:
        if self.learner.strategy is not ALONE:
            raise TypeError("A trainer on MPI cannot be pickled or copied. Save its network, or give fit a checkpoint.")
        names = ("net", "loss", "optimizer", "batch_size", "shuffle", "seed", "given_seed", "epoch", "history")
        groups = self.learner.state.groups.items()  # the network has the weights, and the seed gives the random state
        state = {group: variables.to_numpy() for group, variables in groups if group not in ("weights", "random")}
        return {name: getattr(self, name) for name in names} | {"state": state}

    def _restore_contents(self, contents: dict[str, Any]) -> None:
        Trainer.__init__(self, contents["net"], contents["loss"], contents["optimizer"], seed=contents["seed"])
        self.batch_size, self.shuffle = contents["batch_size"], contents["shuffle"]
        self.given_seed, self.history = contents["given_seed"], contents["history"]
        self.learner.state.epoch = contents["epoch"]
        for group, arrays in contents["state"].items():
            self.learner.state.groups[group].assign(arrays)

    def __repr__(self) -> str:
        net, state = self.net, self.learner.state
        settings = [f"loss={self.loss!r}", f"optimizer={self.optimizer!r}", f"batch_size={self.batch_size}"]
        settings += [f"lr_factor={self.lr_factor:g}"] * (self.lr_factor != 1)
        network = f"{type(net).__name__} {'-'.join(map(str, net.widths))}, {net.dtype} on {net.backend}"
        title = f"{type(self).__name__} of {network}, after {state.epoch:,} epochs and {state.steps:,} steps"
        return "\n  ".join([title, *settings])

    @property
    def loss(self) -> Loss:
        return self.learner.terms.by_name[SOLE].loss

    @loss.setter
    def loss(self, loss: str | Loss) -> None:
        self.learner.configure(Terms.sole(Term.of(self.net.model, as_loss(loss))), self.optimizer)

    @property
    def optimizer(self) -> Optimizer:
        """Assigning one of the same kind keeps its memory. Another rate or schedule starts with `lr_factor` at 1."""
        return self.learner.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: str | Optimizer) -> None:
        old, new = self.optimizer, as_optimizer(optimizer)
        self.learner.configure(self.learner.terms, new)
        if not new.continues_schedule_of(old):
            self.learner.state.restart_schedule()

    @property
    def lr_factor(self) -> float:
        """A factor on the optimizer's learning rate, and part of its state. It starts at 1."""
        return self.learner.state.lr_factor

    @lr_factor.setter
    def lr_factor(self, factor: float) -> None:
        self.learner.state.lr_factor = checks.number("lr_factor", factor)

    @property
    def epoch(self) -> int:
        """How many epochs have been completed, over all calls of `fit`."""
        return self.learner.state.epoch

    @property
    def seed(self) -> int:
        """The seed that was given, or else the one that was drawn."""
        return self.learner.state.seed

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
        `validation` is (X, y), (X, y, sample_weight) or such a series, and adds entries such as "val_loss".
        If `checkpoint` names a file, the same call after a crash goes on from it, to `epochs` epochs in all.
        By default a progress bar shows if a person is watching.
        """
        path = None if checkpoint is None else checked_path(checkpoint)
        epochs, callbacks = checks.integer("epochs", epochs, at_least=0), as_callbacks(callbacks)
        net, learner, metrics, columns = self.net, self.learner, self._metrics(self.metrics), Columns(self.net.columns)
        plan = {"epochs": (self.epoch, epochs), "metrics": log_names(metrics), "callbacks": settings_of(callbacks)}
        passes = epochs + (path is not None)
        with net.lock.held(may_nest=False), learner.ranks.deferring_interrupts():
            learner.synchronize(plan | {"validation": validation is not None, "checkpoint": path is not None})
            learner.state.accept_edits()
            data = self._open((X, y, sample_weight), passes, columns=columns)
            with learner.ranks.together():
                given = None if validation is None else unpacked(validation, self.loss)
            held_out = {} if given is None else self._open(given, passes, "_val", columns=columns, trains=False)
            names = log_names(metrics) + [f"val_{name}" for name in log_names(metrics) if held_out]
            history = self.history = {name: list[float]() for name in names}
            settings = functools.partial(self._settings, metrics, callbacks)
            file = None if path is None else Checkpoint(path, learner, settings, (data, held_out), callbacks, history)
            Fit(self, learner, data, held_out, metrics, callbacks, history, columns).run(epochs, file, progress)
        return history

    def _settings(self, metrics: dict[str, dict[str, Metric]], callbacks: list[Callback]) -> dict[str, Any]:
        """What a checkpoint's fit must share with this one."""
        return {
            "layers": self.net.layers,
            "dtype": self.net.dtype,
            "precision": self.net.options.precision,
            "scaling": self.net.scaling.arrays(),
            "loss": self.loss,
            "optimizer": self.optimizer,
            "batch_size": self.batch_size,
            "shuffle": bool(self.shuffle),
            "seed": [self.net.seed, self.given_seed],
            "metrics": log_names(metrics)[1:],
            "callbacks": settings_of(callbacks),
        }

    def evaluate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, metrics: Metrics | None = None
    ) -> dict[str, float]:
        """The mean "loss" and the metrics, which default to the trainer's, of the network as it predicts."""
        chosen = self._metrics(self.metrics if metrics is None else metrics)
        self.learner.synchronize({})
        return evaluate(self.learner, self._open((X, y, sample_weight), passes=1), chosen)

    def _metrics(self, metrics: Metrics) -> dict[str, dict[str, Metric]]:
        return {name: as_metrics(metrics, term) for name, term in self.learner.terms.by_name.items()}

    def _open(self, given: tuple[Any, ...], passes: int, suffix: str = "", **options: Any) -> dict[str, Source]:
        return {SOLE: open_data(self.net, self.loss, self.learner.ranks, given, passes, suffix, **options)}

    def step(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Make one update with all of X as the batch, and return the batch's loss before it."""
        net, learner, loss = self.net, self.learner, self.loss
        value = learner.step({SOLE: open_batch(net, loss, learner.ranks, X, y, sample_weight)})
        net.columns = columns_after(net, loss, X, y)
        return value

    def loss_and_gradients(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[float, Arrays]:
        """The loss that `step` would return, and the gradients that it would hand to the optimizer. Nothing changes."""
        batch = open_batch(self.net, self.loss, self.learner.ranks, X, y, sample_weight)
        return self.learner.loss_and_gradients({SOLE: batch})

    def gradients(self, X: Any, y: Any, sample_weight: Any = None) -> Arrays:
        """Those of `loss_and_gradients`, named as the weights are."""
        return self.loss_and_gradients(X, y, sample_weight)[1]

    def describe(self, X: Any, y: Any, sample_weight: Any = None) -> str:
        """A step on such data as text: its traced graph, its kernels and phases, and why it is compiled or not."""
        data = prepare(self.net, self.loss, X, y, sample_weight)
        runners = self.learner.step_runners({term: bool(own) for term, own in self._metrics(self.metrics).items()})
        batch_size = min(self.batch_size, data["X"].shape[0])
        return "\n\n".join(describe(term, runner, data, batch_size) for term, runner in runners.items())
