"""The trainer: what users call to train a network and to judge it."""

import contextvars
import dataclasses
import functools
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Literal, TypeAlias, TypeVar, cast

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.data.columns import Columns
from xpnn.data.sources import InMemory, Source
from xpnn.network.network import Network
from xpnn.nn.losses import Loss
from xpnn.nn.muon import Muon
from xpnn.nn.optimizers import SGD, Adam, AdamW, Optimizer, RMSprop
from xpnn.nn.quasi_newton import BFGS, LBFGS
from xpnn.serialization.pickles import Picklable
from xpnn.serialization.storage import FilePath
from xpnn.training.balancing.balancer import Balance, Balancer
from xpnn.training.callbacks import CallbackLike, as_callbacks, require_rate
from xpnn.training.checkpoint import checked_path
from xpnn.training.describe import describe
from xpnn.training.fit import ENDLESS, Fit, checked_batch_size
from xpnn.training.inputs.by_term import as_terms, examples_by_term, metrics_by_term, reweighted, validation_by_term
from xpnn.training.inputs.data import columns_after, open_batches, open_sources
from xpnn.training.inputs.loader import Loader
from xpnn.training.learning import Learner
from xpnn.training.metrics import Metrics
from xpnn.training.mpi.ranks import MpiRanks
from xpnn.training.ranks import ONE_PROCESS
from xpnn.training.terms import DEFAULT_TERM
from xpnn.training.totals import log_names

OPTIMIZERS = {kind.__name__.lower(): kind() for kind in (SGD, Adam, AdamW, RMSprop, Muon, BFGS, LBFGS)}
LossWeights: TypeAlias = Mapping[str, float] | Literal["auto"] | None
Method = TypeVar("Method", bound=Callable[..., Any])


def _as_one_call(method: Method) -> Method:
    """Makes all ranks leave a method in the same way, and Ctrl-C leave NumPy's handling of errors as it was."""

    @functools.wraps(method)
    def call(self: "Trainer", *args: Any, **options: Any) -> Any:
        before = contextvars.copy_context()
        try:
            with self._learner.ranks.together(method.__name__):
                return method(self, *args, **options)
        except BaseException:
            np.seterr(**before.run(np.geterr))
            raise

    return cast(Method, call)


class Trainer(Picklable):
    """Trains a network by minibatch gradient descent, or on all rows at once by `BFGS` or `LBFGS`.

    `loss` is a name, a `Loss`, an `Objective`, or a dict of those. The terms of a dict are summed, each times its entry
    in `loss_weights`, and the data then comes in dicts by term too. Without `loss_weights`, terms that are all plain
    sums of squares are balanced, and otherwise all have the weight 1. "auto" asks for balancing in either case.

    `batch_size` counts the rows of the largest term, and None means all. `seed` fixes the shuffles and the dropout
    masks, and defaults to the network's. `metrics` lists "accuracy", "r2" or functions of (y, predictions). All but
    `net`, `seed` and `comm` may be assigned between calls.

    With an mpi4py communicator as `comm`, its ranks train one network together. Each makes the same calls with its own
    rows, of which `batch_size` go into each step.
    """

    _internal_attributes = ("net", "_learner", "_balancer", "batch_size", "shuffle", "given_seed", "history")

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
        loss_weights: LossWeights = None,
        comm: Any = None,
    ) -> None:
        ranks = ONE_PROCESS if comm is None else MpiRanks(comm)
        with ranks.together("Trainer"):
            if not isinstance(net, Network):
                raise TypeError(f"net must be a Network or an MLP, but it is {net!r}.")
            if not isinstance(shuffle, bool | np.bool_):
                raise TypeError(f"shuffle must be True or False, but it is {shuffle!r}.")
            self.net, self.shuffle, self.metrics = net, shuffle, metrics
            self.batch_size = checked_batch_size(batch_size)
            self.given_seed = net.seed if seed is None else checks.integer("seed", seed, at_least=0)
            self.history: dict[str, list[float]] = {}
            """The history of the latest `fit`, as far as it has come."""
            terms, optimizer = as_terms(net, loss, loss_weights), _as_optimizer(optimizer)
            metrics_by_term(terms, metrics)  # to refuse a wrong one now
            seed = int(np.random.default_rng().integers(2**63)) if self.given_seed is None else self.given_seed
            ranks.adopt(net)
            self._learner = Learner(net, terms, optimizer, ranks.gather(seed)[0], ranks)
            self._balancer = _balancer_for(self._learner, loss_weights)
            ranks.synchronize(self._learner.stepper, {})

    def _portable_contents(self) -> dict[str, Any]:
        if self._learner.ranks is not ONE_PROCESS:
            raise TypeError("A trainer on MPI cannot be pickled or copied. Save its network, or give fit a checkpoint.")
        names = ("net", "loss", "optimizer", "batch_size", "shuffle", "seed", "given_seed", "epoch", "history")
        groups = self._learner.state.groups.items()  # the network has the weights, and the seed gives the random state
        state = {group: variables.to_numpy() for group, variables in groups if group not in ("weights", "random")}
        contents = {name: getattr(self, name) for name in (*names, "loss_weights")} | {"state": state}
        contents["curvature"] = self._learner.state.curvature
        contents["balance"] = self._balancer and dataclasses.asdict(self._balancer.balance)
        return {name: dict(value) if isinstance(value, MappingProxyType) else value for name, value in contents.items()}

    def _restore_contents(self, contents: dict[str, Any]) -> None:
        Trainer.__init__(self, contents["net"], contents["loss"], contents["optimizer"], seed=contents["seed"])
        self.loss_weights = contents.get("loss_weights") or {}
        if contents.get("balance"):
            self._balancer = Balancer(self._learner, Balance(**contents["balance"]))
        self.batch_size, self.shuffle = contents["batch_size"], contents["shuffle"]
        self.given_seed, self.history = contents["given_seed"], contents["history"]
        self._learner.state.epoch, self._learner.state.curvature = contents["epoch"], contents.get("curvature", {})
        for group, arrays in contents["state"].items():
            self._learner.state.groups[group].assign(arrays)

    def __repr__(self) -> str:
        net, state = self.net, self._learner.state
        settings = [f"loss={self.loss}", f"optimizer={self.optimizer!r}", f"batch_size={self.batch_size}"]
        settings += [f"{name}={getattr(self, name)}" for name in ("loss_weights", "learned") if getattr(self, name)]
        if self.lr_factor != 1:
            settings.append(f"lr_factor={self.lr_factor:g}")
        network = f"{type(net).__name__} {'-'.join(map(str, net.widths))}, {net.dtype} on {net.backend}"
        title = f"{type(self).__name__} of {network}, after {state.epoch:,} epochs and {state.steps:,} steps"
        return "\n  ".join([title, *settings])

    @property
    def loss(self) -> Any:
        """The `Loss`, or a read-only dict of them by term. Terms that stay keep any `loss_weights` that were given."""
        losses = {name: term.loss for name, term in self._learner.terms.by_name.items()}
        return losses[DEFAULT_TERM] if DEFAULT_TERM in losses else MappingProxyType(losses)

    @loss.setter
    def loss(self, loss: str | Loss | Mapping[str, str | Loss]) -> None:
        names = loss.keys() if isinstance(loss, Mapping) else ()
        kept = {name: factor for name, factor in self.loss_weights.items() if name in names and not self._balancer}
        self._learner.configure(as_terms(self.net, loss, kept), self.optimizer)
        self._balancer = self._balancer and Balancer(self._learner, Balance(self._balancer.balance.is_forced))

    @property
    def loss_weights(self) -> Mapping[str, float]:
        """The factor in use on each term, read-only. Assigning a dict fixes them, with 1 for a term left out."""
        terms = self._learner.terms
        return MappingProxyType({} if terms.is_single else dict(terms.factors))

    @loss_weights.setter
    def loss_weights(self, loss_weights: LossWeights) -> None:
        self._learner.reweight(reweighted(self._learner.terms, loss_weights))
        self._balancer = _balancer_for(self._learner, loss_weights)

    @property
    def learned(self) -> Mapping[str, Any]:
        """The present values of the objectives' unknowns, read-only: floats, or arrays for those with several."""
        values = self._learner.state.learned().items()
        return MappingProxyType({name: a[:, 0] if a.size > 1 else a.item() for name, a in values})

    @property
    def optimizer(self) -> Optimizer:
        """Assigning one of the same kind keeps its memory. Another rate or schedule starts with `lr_factor` at 1."""
        return self._learner.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: str | Optimizer) -> None:
        old, new = self.optimizer, _as_optimizer(optimizer)
        self._learner.configure(self._learner.terms, new)
        if not new.continues_schedule_of(old):
            self._learner.state.restart_schedule()

    @property
    def lr_factor(self) -> float:
        """A factor on the optimizer's learning rate, and part of its state. It starts at 1."""
        return self._learner.state.lr_factor

    @lr_factor.setter
    def lr_factor(self, factor: float) -> None:
        require_rate("lr_factor", self.optimizer)
        self._learner.state.lr_factor = checks.number("lr_factor", factor)

    @property
    def epoch(self) -> int:
        """How many epochs have been completed, over all calls of `fit`."""
        return self._learner.state.epoch

    @property
    def seed(self) -> int:
        """The seed that was given, or else the one that was drawn."""
        return self._learner.state.seed

    @property
    def compiled(self) -> bool:
        """Whether the latest steps ran as compiled code."""
        return self._learner.stepper.compiled

    @_as_one_call
    def fit(
        self,
        X: Any,
        y: Any = None,
        epochs: int | None = None,
        *,
        validation: Any = None,
        sample_weight: Any = None,
        callbacks: CallbackLike | Iterable[CallbackLike] = (),
        checkpoint: FilePath | None = None,
        progress: bool | None = None,
        time_limit: float | None = None,
    ) -> dict[str, list[float]]:
        """Train for `epochs` more epochs, and return the mean "loss" and the metrics of each.

        X and y may be memory maps or arrays that are read by slices. Without y, X is a series of (X, y) chunks, unless
        the loss is an `Objective` of X alone. For one that takes several arrays, y is a dict of them by name.
        `validation` is (X, y), (X, y, sample_weight) or such a series, and adds entries such as "val_loss".
        With several terms, X, `validation` and `sample_weight` are dicts by term: {"a": X, "b": (X, y)}.
        If `checkpoint` names a file, the same call after a crash goes on from it, to `epochs` epochs in all.
        `time_limit` ends the fit after the epoch in which so many seconds have passed. With it, `epochs` defaults to
        no limit, and otherwise to 1. By default a progress bar shows if a person is watching.
        """
        learner = self._learner
        path = None if checkpoint is None else checked_path(checkpoint)
        deadline = (
            None if time_limit is None else time.monotonic() + checks.number("time_limit", time_limit, "(0, inf)")
        )
        if epochs is None:
            epochs = 1 if deadline is None else ENDLESS
        epochs, callbacks = checks.integer("epochs", epochs, at_least=0), as_callbacks(callbacks)
        training = examples_by_term(learner.terms, X, y, sample_weight)
        fit = Fit(self, learner, training, validation_by_term(learner.terms, validation), epochs, callbacks, deadline)
        self.net._lock.run(fit.run, path, progress, may_nest=False)
        _warn_of(fit.stall)
        return fit.history

    @_as_one_call
    def evaluate(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, metrics: Metrics | None = None
    ) -> dict[str, float]:
        """The mean "loss" and the metrics, which default to the trainer's, of the network as it predicts."""
        learner, ranks = self._learner, self._learner.ranks
        chosen = metrics_by_term(learner.terms, self.metrics if metrics is None else metrics)
        ranks.synchronize(learner.stepper, {})
        given = examples_by_term(learner.terms, X, y, sample_weight, needs_all=False)
        ranks.agree({"terms and metrics": log_names({term: chosen[term] for term in given})})
        sources = open_sources(self.net, learner.terms, ranks, Columns(self.net.columns), given, passes=1)
        batch_size = None if learner.stepper.takes_all_rows else checked_batch_size(self.batch_size)
        learner.refresh()
        return learner.evaluator.logs(Loader(learner.state, ranks, sources, chosen, batch_size, self.shuffle))

    @_as_one_call
    def step(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Make one update with all of X as the batch, and return the batch's loss before it."""
        net, stepper = self.net, self._learner.stepper
        terms, ranks = stepper.terms, stepper.ranks
        given = examples_by_term(terms, X, y, sample_weight)
        batches = open_batches(net, terms, ranks, given)
        balancer = self._balanced_on(batches)
        logs = stepper.step(batches)
        if balancer:
            balancer.count(1, logs)
        for term, (inputs, targets, _) in given.items():
            net.columns = columns_after(net, terms.by_name[term].loss, inputs, targets)
        _warn_of(stepper.stall)
        return logs["loss"]

    @_as_one_call
    def loss_and_gradients(self, X: Any, y: Any = None, sample_weight: Any = None) -> tuple[float, Arrays]:
        """The loss that `step` would return, and the gradients that it would hand to the optimizer.

        Nothing changes, except that loss weights which are yet to be balanced are set. Further calls keep those, so
        that another library's optimizer sees one function.
        """
        stepper = self._learner.stepper
        given = examples_by_term(stepper.terms, X, y, sample_weight)
        batches = open_batches(self.net, stepper.terms, stepper.ranks, given)
        if self._balancer and not self._balancer.balance.steps:
            self._balanced_on(batches)
        return stepper.gradients(batches)

    def _balanced_on(self, batches: dict[str, Arrays]) -> Balancer | None:
        """The balancer that is at work, after any update that is due before a step on these batches."""
        learner, balancer = self._learner, self._balancer
        if balancer is None or len(learner.terms.by_name) == 1:
            return None
        if not balancer.steps_to_update:
            sources = {term: InMemory(batches[term]) if term in batches else Source() for term in learner.terms.by_name}
            learner.ranks.synchronize(learner.stepper, {})
            balancer.update(Loader(learner.state, learner.ranks, sources, {term: {} for term in sources}, None, False))
        return balancer

    def gradients(self, X: Any, y: Any = None, sample_weight: Any = None) -> Arrays:
        """Those of `loss_and_gradients`, named as the weights and the unknowns are."""
        return self.loss_and_gradients(X, y, sample_weight)[1]

    def describe(self, X: Any, y: Any = None, sample_weight: Any = None) -> str:
        """A step on such data as text: its traced graph, its kernels and phases, and why it is compiled or not."""
        stepper = self._learner.stepper
        data = open_batches(self.net, stepper.terms, ONE_PROCESS, examples_by_term(stepper.terms, X, y, sample_weight))
        predicts = {term: bool(own) for term, own in metrics_by_term(stepper.terms, self.metrics).items()}
        batch_size = self.net._predictor.batch_size if stepper.takes_all_rows else checked_batch_size(self.batch_size)
        return describe(stepper.runners(predicts), data, batch_size)


def _as_optimizer(optimizer: str | Optimizer) -> Optimizer:
    return checks.named_or_own("optimizer", optimizer, Optimizer, OPTIMIZERS)


def _balancer_for(learner: Learner, loss_weights: LossWeights) -> Balancer | None:
    return None if isinstance(loss_weights, Mapping) else Balancer(learner, Balance(is_forced=loss_weights == "auto"))


def _warn_of(stall: str | None) -> None:
    if stall is not None:
        warnings.warn(stall, RuntimeWarning, stacklevel=4)
