"""The trainer: what users call to train a network and to judge it."""

import contextvars
import dataclasses
import functools
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from xpnn import checks
from xpnn.backend import Array, Arrays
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
from xpnn.training.terms import DEFAULT_TERM, LossName
from xpnn.training.totals import log_names

if TYPE_CHECKING:
    from mpi4py import MPI

OPTIMIZERS = {kind.__name__.lower(): kind() for kind in (SGD, Adam, AdamW, RMSprop, Muon, BFGS, LBFGS)}
OptimizerName: TypeAlias = Literal["sgd", "adam", "adamw", "rmsprop", "muon", "bfgs", "lbfgs"]
Losses: TypeAlias = LossName | Loss | Mapping[str, LossName | Loss]
Data: TypeAlias = ArrayLike | Array | Iterable[Any] | Mapping[str, Any]
"""An array of any library, a series of chunks, or a dict by term."""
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

    A trainer holds a network, a loss, and an optimizer with its state. It keeps all of them when it is pickled or
    deep-copied. `loss`, `optimizer`, `batch_size`, `shuffle`, `metrics` and `loss_weights` may be assigned between
    calls. See :doc:`/training` for a guide.

    Parameters
    ----------
    net : Network
        The network, whose weights are changed in place.
    loss : str, Loss, Objective or dict of those
        What to minimize. The names are "squared_error", "absolute_error", "huber", "quantile", "gaussian", "poisson",
        "tweedie", "gamma", "cross_entropy" and "binary_cross_entropy". A dict names several terms, whose means are
        summed, each times its weight. The data then comes in dicts by term too. See :doc:`/equations`.
    optimizer : str or Optimizer, default="adam"
        An optimizer, or for its defaults one of "sgd", "adam", "adamw", "rmsprop", "muon", "bfgs" and "lbfgs".
    batch_size : int or None, default=32
        The rows in each step, or None for all. With several terms, it counts the rows of the largest. `BFGS` and
        `LBFGS` always take all rows.
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new random order.
    seed : int, optional
        Fixes the shuffles and the dropout masks. It defaults to the network's seed.
    metrics : str, function or Metric, or a list or dict of those, default=()
        What to report beside the loss: "accuracy", "r2", a function of `(y, predictions)` or a `Metric`. The keys of a
        dict are the names in the history. `Metric` describes each kind.
    loss_weights : dict or "auto", optional
        The factor on each term of a dict of losses, with 1 for a term that is left out. By default, the terms are
        balanced automatically if all are plain sums of squares, and otherwise all have the weight 1. "auto" asks for
        balancing in either case.
    comm : mpi4py.MPI.Comm, optional
        A communicator whose ranks train one network together. Each makes the same calls with its own rows, of which
        `batch_size` go into each step. See the notes below, and :doc:`/scaling`.

    Attributes
    ----------
    net : Network
        The network that is trained.
    history : dict of str to list of float
        The history of the latest `fit`, as far as it has come. It is there after an error or Ctrl-C too.
    batch_size, shuffle, metrics
        As they were given or assigned.
    given_seed : int or None
        The seed that the trainer or its network was given. Unlike `seed`, it is None if one had to be drawn.

    Notes
    -----
    With `comm`, these rules hold:

    - The network's back end must be NumPy or CuPy. Several ranks cannot use `BFGS` or `LBFGS`, and the trainer cannot
      be pickled.
    - All ranks call `fit`, `evaluate`, `step` and `gradients` together, and get the same results, which cover the rows
      of all ranks. A call on one rank alone waits for the others.
    - The ranks may have different numbers of rows, or none. A rank that has run out adds nothing, so the last batches
      of an epoch are smaller.
    - A new trainer takes the seed and the scaling of rank 0, though the ranks draw different dropout masks. Every
      `fit` starts from the weights and the optimizer's state of rank 0. If a rank changes its own, all take those of
      rank 0 at the next call or epoch.
    - Callbacks run on the ranks that pass them, and one that stops the fit stops all ranks. Those with state, such as
      `EarlyStopping`, must be on every rank.
    - Only rank 0 shows progress, and reads and writes the checkpoint. To resume, each rank needs the same rows again.
    - A wrong argument, bad data, a failed read or a divergence on one rank raises on all, with that rank's message.
      So do settings or the columns of tables that differ between ranks.
    - Ctrl-C stops `fit` on all ranks at the same step. During validation, it waits for the end of the pass.
    - Ranks on one machine divide its cores among them, and one rank per machine needs the least communication. If
      several ranks would use the same GPU, each moves to the GPU whose number is its rank within the machine.
    - Batch norm takes its statistics over all ranks. A layer of your own gets such a mean from `Context.batch_mean`.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> net = xpnn.MLP([2, 16, 2], seed=0)
    >>> trainer = xpnn.Trainer(net, "cross_entropy", xpnn.Adam(0.05), metrics=["accuracy"])
    >>> history = trainer.fit(X, y, epochs=50)
    >>> history["accuracy"][-1]
    1.0
    >>> net.predict(X).argmax(axis=1).tolist()
    [0, 1, 1, 0]
    """

    _internal_attributes = ("net", "_learner", "_balancer", "batch_size", "shuffle", "given_seed", "history")

    def __init__(
        self,
        net: Network,
        loss: Losses,
        optimizer: OptimizerName | Optimizer = "adam",
        batch_size: int | None = 32,
        shuffle: bool = True,
        seed: int | None = None,
        *,
        metrics: Metrics = (),
        loss_weights: LossWeights = None,
        comm: "MPI.Comm | None" = None,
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
    def loss(self) -> Loss | Mapping[str, Loss]:
        """The `Loss`, or a read-only dict of them by term.

        It may be assigned whatever the constructor takes. Terms that stay keep any `loss_weights` that were given.
        """
        losses: dict[str, Loss] = {name: term.loss for name, term in self._learner.terms.by_name.items()}
        return losses[DEFAULT_TERM] if DEFAULT_TERM in losses else MappingProxyType(losses)

    @loss.setter
    def loss(self, loss: Losses) -> None:
        names = loss.keys() if isinstance(loss, Mapping) else ()
        kept = {name: factor for name, factor in self.loss_weights.items() if name in names and not self._balancer}
        self._learner.configure(as_terms(self.net, loss, kept), self.optimizer)
        self._balancer = self._balancer and Balancer(self._learner, Balance(self._balancer.balance.is_forced))

    @property
    def loss_weights(self) -> Mapping[str, float]:
        """The factor in use on each term, as a read-only dict. It is empty for a single loss.

        Assigning a dict fixes the factors, with 1 for a term that is left out. Assigning None or "auto" lets them be
        balanced, as in the constructor.
        """
        terms = self._learner.terms
        return MappingProxyType({} if terms.is_single else dict(terms.factors))

    @loss_weights.setter
    def loss_weights(self, loss_weights: LossWeights) -> None:
        self._learner.reweight(reweighted(self._learner.terms, loss_weights))
        self._balancer = _balancer_for(self._learner, loss_weights)

    @property
    def learned(self) -> Mapping[str, float | np.ndarray]:
        """The present values of the objectives' unknowns, read-only: floats, or arrays for those with several."""
        values = self._learner.state.learned().items()
        return MappingProxyType({name: a[:, 0] if a.size > 1 else a.item() for name, a in values})

    @property
    def optimizer(self) -> Optimizer:
        """The `Optimizer`, for which another or a name may be assigned.

        One of the same kind keeps the state of the one that it replaces, such as Adam's running means. If it has
        another rate or schedule, that starts at its beginning, and `lr_factor` goes back to 1.
        """
        return self._learner.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: OptimizerName | Optimizer) -> None:
        old, new = self.optimizer, _as_optimizer(optimizer)
        self._learner.configure(self._learner.terms, new)
        if not new.continues_schedule_of(old):
            self._learner.state.restart_schedule()

    @property
    def lr_factor(self) -> float:
        """A factor on the optimizer's learning rate or schedule. It starts at 1, and may be assigned.

        `ReduceOnPlateau` lowers it. It is part of the optimizer's state, so it carries over to the next `fit`. `BFGS`
        and `LBFGS` have no learning rate, and refuse it.
        """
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
        X: Data,
        y: Data | None = None,
        epochs: int | None = None,
        *,
        validation: Data | None = None,
        sample_weight: Data | None = None,
        callbacks: CallbackLike | Iterable[CallbackLike] = (),
        checkpoint: FilePath | None = None,
        progress: bool | None = None,
        time_limit: float | None = None,
    ) -> dict[str, list[float]]:
        """Train for some more epochs, and return the loss and the metrics of each.

        Parameters
        ----------
        X : array-like, sparse matrix, iterable or dict
            The inputs, with a row per example. They may be a memory map, or an array that is read by slices of rows,
            such as h5py's and Zarr's. Without `y`, X is a series of (X, y) chunks, or the points of an `Objective`.
            With several terms, it is a dict of each term's data, as in `{"a": X, "b": (X, y)}`.
        y : array-like or dict, optional
            The targets, with a row per example. For an `Objective` that takes several arrays, a dict of them by name.
        epochs : int, optional
            How many more epochs to train, or with `checkpoint` how many in all. The default is 1, or no limit if there
            is a `time_limit`.
        validation : tuple, iterable or dict, optional
            Data to evaluate after each epoch: (X, y), (X, y, sample_weight) or a series of chunks. With several terms,
            a dict for some or all of them. Its arrays may lie in files too.
        sample_weight : array-like or dict, optional
            A weight for each row, or with several terms a dict of such arrays. The weights are scaled to a mean of 1,
            so they must not all be zero. They may lie in a file too. Chunks take none.
        callbacks : Callback or function, or a list of those, default=()
            Called after each epoch, in the order of the list. See `Callback`.
        checkpoint : str or os.PathLike, optional
            A file in which the fit keeps its progress. After a crash, the same call goes on from it.
        progress : bool, optional
            Whether to show a progress bar. By default one shows in a terminal or a notebook.
        time_limit : float, optional
            Ends the fit after the epoch in which so many seconds have passed, compiling included.

        Returns
        -------
        dict of str to list of float
            A value for each epoch under "loss" and each metric's name, and with `validation` under "val_loss" and so
            on. The training values come from the epoch's own batches. With several terms, each has an entry too. With
            `checkpoint`, the epochs of earlier calls are included.

        Raises
        ------
        DivergenceError
            If the loss, a weight or the optimizer's state stops being finite.
        CheckpointError
            If `checkpoint` is the file of another fit.
        OSError
            If the checkpoint cannot be written. The previous file stays whole.

        Notes
        -----
        **Interrupting.** Ctrl-C, or any other exception from a signal handler, stops the fit between two steps. Where
        epochs are short, the last few tenths of a second of training may be taken back.

        **Checkpoints.** The file holds the weights, the optimizer's state, the seed, the history, balanced loss weights
        and the callbacks' state. It is written after the first epoch, after the last, and in between whenever training
        has gone on for 50 times as long as the last write took. A crash loses at most that much training, plus one
        epoch. Recognizing the data takes one pass over it in each call, so chunks must be the same in each pass, and
        cannot come from a generator.

        **Files.** Data of up to 8 million values is loaded, and trains exactly as an array does. Larger data is read in
        windows of that size. A memory map in the network's dtype is not copied at all, unless there are sample weights
        or the network is standardized. An error names a bad value by its row in the file, and may come in the middle of
        the first epoch. HDF5 and Zarr are fastest if each of their chunks holds whole rows and at most about 100,000
        values, or fewer if there are more than 64 classes. If they are much larger, a warning names a better size.

        **Chunks.** Each chunk is loaded whole, and tables are matched by their column names. A thread reads ahead, and
        `fit` raises any error that this thread meets. Ctrl-C waits for the chunk that is being read. Sorted chunks are
        shuffled through a temporary file, which is removed when the epoch ends, even if the process is killed. A
        generator cannot be read twice, so `fit` raises as soon as its chunks turn out to be sorted, and keeps the steps
        so far. See :doc:`/scaling`.

        **PyTorch's devices.** A host array of up to 1 GiB is sent to the device once, and a larger one batch by batch.
        The steps of dense layers, dropout and the built-in optimizers are queued without waiting for the device. The
        gradient of an `Embedding` is added up on the CPU, which repeats bit for bit but takes a wait in each step.

        Examples
        --------
        >>> X = np.linspace(-1, 1, 64)[:, None]
        >>> y = 2 * X + 1
        >>> trainer = xpnn.Trainer(xpnn.MLP([1, 1], seed=0), "squared_error", xpnn.SGD(0.5), metrics=["r2"])
        >>> history = trainer.fit(X[::2], y[::2], epochs=30, validation=(X[1::2], y[1::2]))
        >>> list(history)
        ['loss', 'r2', 'val_loss', 'val_r2']
        >>> round(history["val_r2"][-1], 3)
        1.0

        A further call goes on from there:

        >>> len(trainer.fit(X, y, epochs=5)["loss"]), trainer.epoch
        (5, 35)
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
        self, X: Data, y: Data | None = None, sample_weight: Data | None = None, *, metrics: Metrics | None = None
    ) -> dict[str, float]:
        """Compute the loss and the metrics of the network as it predicts, with dropout off and batch norm frozen.

        Parameters
        ----------
        X : array-like, sparse matrix, iterable or dict
            The inputs, in any form that `fit` takes. A dict may leave out some terms.
        y : array-like or dict, optional
            The targets, as for `fit`.
        sample_weight : array-like or dict, optional
            A weight for each row. The weights are scaled to a mean of 1, so they must not all be zero.
        metrics : str, function or Metric, or a list or dict of those, optional
            Metrics for this call, in place of the trainer's.

        Returns
        -------
        dict of str to float
            The mean "loss", and each metric under its name.

        Raises
        ------
        FloatingPointError
            If the loss on this data is not finite.

        Notes
        -----
        A loss or a layer may mix the examples, as a mean over them does. It is then evaluated on batches like those of
        training: `batch_size` rows of the largest term that is given, in the first epoch's shuffle. Under `BFGS` and
        `LBFGS`, it gets all rows at once.

        Examples
        --------
        >>> net = xpnn.MLP([1, 1])
        >>> net.set_weights({"0.W": [[1.0]], "0.b": [0.0]})
        >>> xpnn.Trainer(net, "squared_error").evaluate([[0.0], [2.0]], [0.0, 4.0], metrics="r2")
        {'loss': 1.0, 'r2': 0.5}
        """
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
    def step(self, X: Data, y: Data | None = None, sample_weight: Data | None = None) -> float:
        """Make one update, with all of X as the batch.

        Parameters
        ----------
        X : array-like, sparse matrix or dict
            The batch's inputs, with a row per example. With several terms, a dict of each term's data.
        y : array-like or dict, optional
            The batch's targets, as for `fit`.
        sample_weight : array-like or dict, optional
            A weight for each row, scaled to a mean of 1 over this batch. If all are zero, so is the gradient.

        Returns
        -------
        float
            The batch's loss before the update.

        Raises
        ------
        DivergenceError
            If the loss, a weight or the optimizer's state stops being finite.

        Examples
        --------
        >>> net = xpnn.MLP([1, 1])
        >>> net.set_weights({"0.W": [[1.0]], "0.b": [0.0]})
        >>> trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(0.25))
        >>> [trainer.step([[1.0]], [3.0]) for _ in range(3)]
        [2.0, 0.5, 0.125]
        """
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
    def loss_and_gradients(
        self, X: Data, y: Data | None = None, sample_weight: Data | None = None
    ) -> tuple[float, Arrays]:
        """Compute the loss and the gradients of a step, without taking it.

        Nothing changes, except that loss weights which are yet to be balanced are set. Further calls keep those, so
        that another library's optimizer sees one function.

        Parameters
        ----------
        X : array-like, sparse matrix or dict
            The batch's inputs, with a row per example. With several terms, a dict of each term's data.
        y : array-like or dict, optional
            The batch's targets, as for `fit`.
        sample_weight : array-like or dict, optional
            A weight for each row, scaled to a mean of 1 over this batch. If all are zero, so is the gradient.

        Returns
        -------
        loss : float
            The loss that `step` would return.
        gradients : dict of str to array
            What `step` would hand to the optimizer, named as the weights and the objectives' unknowns are.

        Examples
        --------
        >>> net = xpnn.MLP([1, 1])
        >>> net.set_weights({"0.W": [[1.0]], "0.b": [0.0]})
        >>> loss, gradients = xpnn.Trainer(net, "squared_error").loss_and_gradients([[2.0]], [5.0])
        >>> loss, gradients["0.W"].item(), gradients["0.b"].item()
        (4.5, -6.0, -3.0)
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

    def gradients(self, X: Data, y: Data | None = None, sample_weight: Data | None = None) -> Arrays:
        """Compute the gradients of `loss_and_gradients` alone.

        Parameters
        ----------
        X : array-like, sparse matrix or dict
            The batch's inputs, with a row per example. With several terms, a dict of each term's data.
        y : array-like or dict, optional
            The batch's targets, as for `fit`.
        sample_weight : array-like or dict, optional
            A weight for each row, scaled to a mean of 1 over this batch. If all are zero, so is the gradient.

        Returns
        -------
        dict of str to array
            The gradients, named as the weights and the objectives' unknowns are.

        Examples
        --------
        >>> trainer = xpnn.Trainer(xpnn.MLP([2, 3, 1]), "squared_error")
        >>> {name: dW.shape for name, dW in sorted(trainer.gradients([[1.0, 2.0]], [0.0]).items())}
        {'0.W': (3, 2), '0.b': (3, 1), '1.W': (1, 3), '1.b': (1, 1)}
        """
        return self.loss_and_gradients(X, y, sample_weight)[1]

    def describe(self, X: Data, y: Data | None = None, sample_weight: Data | None = None) -> str:
        """Show how a step on such data would run. Nothing is compiled, and nothing changes.

        Parameters
        ----------
        X : array-like, sparse matrix or dict
            The inputs of a fit, in memory. With several terms, a dict of each term's data.
        y : array-like or dict, optional
            The targets, as for `fit`.
        sample_weight : array-like or dict, optional
            A weight for each row, as for `fit`.

        Returns
        -------
        str
            Why the step is compiled or not, its traced graph, and its kernels and phases. :doc:`/architecture`
            explains how to read them.

        Examples
        --------
        >>> trainer = xpnn.Trainer(xpnn.MLP([2, 3, 1], compile=False), "squared_error")
        >>> print(trainer.describe([[1.0, 2.0]], [0.0]))
        A step, on numpy
        It runs eagerly, because of compile=False.
        <BLANKLINE>
        Graph, for B examples:
        input weights[0.W]                 float32[3, 2]
        ...
        """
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
