"""The trainer: what users call to train a network and to judge it."""

import functools
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.data.columns import Columns
from xpnn.data.sources import Source
from xpnn.network.network import Network
from xpnn.nn.losses import Loss
from xpnn.nn.muon import Muon
from xpnn.nn.optimizers import SGD, Adam, AdamW, Optimizer, RMSprop
from xpnn.nn.quasi_newton import BFGS, LBFGS
from xpnn.serialization.pickles import Picklable
from xpnn.serialization.storage import FilePath
from xpnn.training.by_term import Examples, as_terms, examples_by_term, metrics_by_term, reweighted, validation_by_term
from xpnn.training.callbacks import Callback, CallbackLike, as_callbacks, settings_of
from xpnn.training.checkpoint import Checkpoint, checked_path
from xpnn.training.data import columns_after, open_batch, open_data, prepare
from xpnn.training.describe import describe
from xpnn.training.epochs import Epochs, evaluate
from xpnn.training.fit import Fit, checked_batch_size
from xpnn.training.learner import ALONE, Learner
from xpnn.training.logs import log_names
from xpnn.training.metrics import Metric, Metrics
from xpnn.training.searching import require_rate
from xpnn.training.terms import SOLE

OPTIMIZERS = {kind.__name__.lower(): kind() for kind in (SGD, Adam, AdamW, RMSprop, Muon, BFGS, LBFGS)}


class Trainer(Picklable):
    """Trains a network by minibatch gradient descent, or on all rows at once by `BFGS` or `LBFGS`.

    `loss` is a name, a `Loss`, an `Objective`, or a dict of those. The terms of a dict are summed, each times its entry
    in `loss_weights`, and the data then comes in dicts by term too. `batch_size` counts the rows of the largest term,
    and None means all. `seed` fixes the shuffles and the dropout masks, and defaults to the network's. `metrics` lists
    "accuracy", "r2" or functions of (y, predictions). All but `net`, `seed` and `comm` may be assigned between calls.

    With an mpi4py communicator as `comm`, its ranks train one network together. Each makes the same calls with its own
    rows, of which `batch_size` go into each step.
    """

    _internal_attributes = ("net", "learner", "batch_size", "shuffle", "given_seed", "history")

    def __init__(
        self,
        net: Network,
        loss: str | Loss | Mapping[str, str | Loss],
        optimizer: str | Optimizer = "adam",
        batch_size: int | None = 32,
        shuffle: bool = True,
        seed: int | None = None,
        *,
        metrics: Metrics = (),
        loss_weights: Mapping[str, float] | None = None,
        comm: Any = None,
    ) -> None:
        if not isinstance(net, Network):
            raise TypeError(f"net must be a Network or an MLP, but it is {net!r}.")
        if not isinstance(shuffle, bool | np.bool_):
            raise TypeError(f"shuffle must be True or False, but it is {shuffle!r}.")
        self.net, self.shuffle, self.metrics = net, shuffle, metrics
        self.batch_size = checked_batch_size(batch_size)
        self.given_seed = net.seed if seed is None else checks.integer("seed", seed, at_least=0)
        self.history: dict[str, list[float]] = {}
        """The history of the latest `fit`, as far as it has come."""
        terms, optimizer, strategy = as_terms(net, loss, loss_weights), _as_optimizer(optimizer), ALONE
        metrics_by_term(terms, metrics)  # to refuse a wrong one now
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
        contents = {name: getattr(self, name) for name in (*names, "loss_weights")} | {"state": state}
        contents["curvature"] = self.learner.state.curvature
        return {name: dict(value) if isinstance(value, MappingProxyType) else value for name, value in contents.items()}

    def _restore_contents(self, contents: dict[str, Any]) -> None:
        Trainer.__init__(self, contents["net"], contents["loss"], contents["optimizer"], seed=contents["seed"])
        if loss_weights := contents.get("loss_weights"):
            self.loss_weights = loss_weights
        self.batch_size, self.shuffle = contents["batch_size"], contents["shuffle"]
        self.given_seed, self.history = contents["given_seed"], contents["history"]
        self.learner.state.epoch, self.learner.state.curvature = contents["epoch"], contents.get("curvature", {})
        for group, arrays in contents["state"].items():
            self.learner.state.groups[group].assign(arrays)

    def __repr__(self) -> str:
        net, state = self.net, self.learner.state
        settings = [f"loss={self.loss}", f"optimizer={self.optimizer!r}", f"batch_size={self.batch_size}"]
        settings += [f"{name}={value}" for name in ("loss_weights", "learned") if (value := getattr(self, name))]
        settings += [f"lr_factor={self.lr_factor:g}"] * (self.lr_factor != 1)
        network = f"{type(net).__name__} {'-'.join(map(str, net.widths))}, {net.dtype} on {net.backend}"
        title = f"{type(self).__name__} of {network}, after {state.epoch:,} epochs and {state.steps:,} steps"
        return "\n  ".join([title, *settings])

    @property
    def loss(self) -> Any:
        """The `Loss`, or a read-only dict of them by term. Terms that stay keep their `loss_weights`."""
        terms = self.learner.terms.by_name
        return terms[SOLE].loss if SOLE in terms else MappingProxyType({name: t.loss for name, t in terms.items()})

    @loss.setter
    def loss(self, loss: str | Loss | Mapping[str, str | Loss]) -> None:
        names = loss.keys() if isinstance(loss, Mapping) else ()
        kept = {name: factor for name, factor in self.loss_weights.items() if name in names}
        self.learner.configure(as_terms(self.net, loss, kept), self.optimizer)

    @property
    def loss_weights(self) -> Mapping[str, float]:
        """The factor on each term, read-only. To change one, assign a dict, in which a term that is left out gets 1."""
        return MappingProxyType({name: factor for name, factor in self.learner.terms.factors.items() if name != SOLE})

    @loss_weights.setter
    def loss_weights(self, loss_weights: Mapping[str, float] | None) -> None:
        self.learner.configure(reweighted(self.learner.terms, loss_weights), self.optimizer)

    @property
    def learned(self) -> Mapping[str, Any]:
        """The present values of the objectives' unknowns, read-only: floats, or arrays for those with several."""
        values = self.learner.state.learned().items()
        return MappingProxyType({name: a[:, 0] if a.size > 1 else a.item() for name, a in values})

    @property
    def optimizer(self) -> Optimizer:
        """Assigning one of the same kind keeps its memory. Another rate or schedule starts with `lr_factor` at 1."""
        return self.learner.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: str | Optimizer) -> None:
        old, new = self.optimizer, _as_optimizer(optimizer)
        self.learner.configure(self.learner.terms, new)
        if not new.continues_schedule_of(old):
            self.learner.state.restart_schedule()

    @property
    def lr_factor(self) -> float:
        """A factor on the optimizer's learning rate, and part of its state. It starts at 1."""
        return self.learner.state.lr_factor

    @lr_factor.setter
    def lr_factor(self, factor: float) -> None:
        require_rate("lr_factor", self.optimizer)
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

        X and y may be memory maps or arrays that are read by slices. Without y, X is a series of (X, y) chunks, unless
        the loss is an `Objective` of X alone. For one that takes several arrays, y is a dict of them by name.
        `validation` is (X, y), (X, y, sample_weight) or such a series, and adds entries such as "val_loss".
        With several terms, X, `validation` and `sample_weight` are dicts by term: {"a": X, "b": (X, y)}.
        If `checkpoint` names a file, the same call after a crash goes on from it, to `epochs` epochs in all.
        By default a progress bar shows if a person is watching.
        """
        path = None if checkpoint is None else checked_path(checkpoint)
        epochs, callbacks = checks.integer("epochs", epochs, at_least=0), as_callbacks(callbacks)
        net, learner, columns = self.net, self.learner, Columns(self.net.columns)
        metrics, passes = metrics_by_term(learner.terms, self.metrics), epochs + (path is not None)
        watching = settings_of(callbacks, self.optimizer)
        plan = {"epochs": (self.epoch, epochs), "metrics": log_names(metrics), "callbacks": watching}
        with net.lock.held(may_nest=False), learner.ranks.deferring_interrupts():
            training = self._by_term(X, y, sample_weight)
            with learner.ranks.together():
                validating = validation_by_term(learner.terms, validation)
            learner.synchronize(plan | {"validation": list(validating), "checkpoint": path is not None})
            learner.state.accept_edits()
            data = self._open(training, passes + learner.searches, columns=columns)  # a line search reads it twice
            held_out = self._open(validating, passes, "_val", columns=columns, trains=False)
            names = [f"val_{name}" for name in log_names({term: metrics[term] for term in held_out}) if held_out]
            history = self.history = {name: list[float]() for name in log_names(metrics) + names}
            settings = functools.partial(self._settings, metrics, callbacks)
            file = None if path is None else Checkpoint(path, learner, settings, (data, held_out), callbacks, history)
            with learner.ranks.together():
                fit = Fit(self, learner, Epochs(learner, data, metrics), held_out, metrics, callbacks, history, columns)
            fit.run(epochs, file, progress)
        return history

    def _settings(self, metrics: dict[str, dict[str, Metric]], callbacks: list[Callback]) -> dict[str, Any]:
        """What a checkpoint's fit must share with this one."""
        return {
            "layers": self.net.layers,
            "dtype": self.net.dtype,
            "precision": self.net.options.precision,
            "scaling": self.net.scaling.arrays(),
            "loss": [self.loss, self.loss_weights] if self.loss_weights else self.loss,
            "optimizer": self.optimizer,
            "batch_size": self.batch_size,
            "shuffle": bool(self.shuffle),
            "seed": [self.net.seed, self.given_seed],
            "metrics": log_names(metrics)[1:],
            "callbacks": settings_of(callbacks, self.optimizer),
        }

    def evaluate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, metrics: Metrics | None = None
    ) -> dict[str, float]:
        """The mean "loss" and the metrics, which default to the trainer's, of the network as it predicts."""
        learner = self.learner
        chosen = metrics_by_term(learner.terms, self.metrics if metrics is None else metrics)
        learner.synchronize({})
        given = self._by_term(X, y, sample_weight, needs_all=False)
        return evaluate(learner, self._open(given, passes=1, columns=Columns(self.net.columns), trains=False), chosen)

    def _by_term(self, X: Any, y: Any, sample_weight: Any, needs_all: bool = True) -> dict[str, Examples]:
        if SOLE in (terms := self.learner.terms).by_name:
            return {SOLE: (X, y, sample_weight)}
        with self.learner.ranks.together():
            return examples_by_term(terms, X, y, sample_weight, needs_all=needs_all)

    def _open(self, given: dict[str, Examples], passes: int, suffix: str = "", **options: Any) -> dict[str, Source]:
        terms, ranks = self.learner.terms.by_name, self.learner.ranks
        return {
            term: open_data(self.net, terms[term].loss, ranks, examples, passes, suffix + _suffix(term), **options)
            for term, examples in given.items()
        }

    def _batches(self, given: dict[str, Examples]) -> dict[str, Arrays]:
        net, terms, ranks = self.net, self.learner.terms.by_name, self.learner.ranks
        columns = Columns(net.columns) if len(given) > 1 else None
        return {
            term: open_batch(net, terms[term].loss, ranks, *each, _suffix(term), columns)
            for term, each in given.items()
        }

    def step(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Make one update with all of X as the batch, and return the batch's loss before it."""
        net, learner = self.net, self.learner
        given = self._by_term(X, y, sample_weight)
        loss = learner.step(self._batches(given))
        for term, (inputs, targets, _) in given.items():
            net.columns = columns_after(net, learner.terms.by_name[term].loss, inputs, targets)
        return loss

    def loss_and_gradients(self, X: Any, y: Any = None, sample_weight: Any = None) -> tuple[float, Arrays]:
        """The loss that `step` would return, and the gradients that it would hand to the optimizer. Nothing changes."""
        return self.learner.loss_and_gradients(self._batches(self._by_term(X, y, sample_weight)))

    def gradients(self, X: Any, y: Any = None, sample_weight: Any = None) -> Arrays:
        """Those of `loss_and_gradients`, named as the weights and the unknowns are."""
        return self.loss_and_gradients(X, y, sample_weight)[1]

    def describe(self, X: Any, y: Any = None, sample_weight: Any = None) -> str:
        """A step on such data as text: its traced graph, its kernels and phases, and why it is compiled or not."""
        terms, given = self.learner.terms, self._by_term(X, y, sample_weight)
        data = {term: prepare(self.net, terms.by_name[term].loss, *each, _suffix(term)) for term, each in given.items()}
        predicts = {term: bool(own) for term, own in metrics_by_term(terms, self.metrics).items()}
        batch_size = self.net.predictor.batch_size if self.learner.searches else checked_batch_size(self.batch_size)
        return describe(self.learner.step_runners(predicts), data, batch_size)


def _as_optimizer(optimizer: str | Optimizer) -> Optimizer:
    return checks.named_or_own("optimizer", optimizer, Optimizer, OPTIMIZERS)


def _suffix(term: str) -> str:
    """What follows the name of an array in messages."""
    return "" if term == SOLE else f"[{term!r}]"
