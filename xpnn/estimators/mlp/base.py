"""How `MLPClassifier` and `MLPRegressor` train: from a user's call to a `Learner` with scikit-learn's equations."""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import Any, Self, cast

import numpy as np
from sklearn.utils import check_random_state

from xpnn import checks
from xpnn.backend import Array, Arrays, choose_backend
from xpnn.estimators.mlp.data import Data, checked_examples, checked_weights, hold_out, with_mean_one, with_some_weight
from xpnn.estimators.mlp.model import MLPModel
from xpnn.estimators.mlp.rules import FoldedAdam, PenalizedTerm, VelocitySGD
from xpnn.estimators.mlp.solvers import Solver
from xpnn.estimators.mlp.weights import SharedWeights, draw_weights
from xpnn.network.network import Network
from xpnn.nn.losses import Loss, SquaredError
from xpnn.nn.optimizers import Optimizer
from xpnn.nn.quasi_newton import LBFGS
from xpnn.training.inputs.by_term import Examples
from xpnn.training.inputs.data import prepare
from xpnn.training.learning import Learner
from xpnn.training.terms import Term, Terms

CURVES = ("loss_curve_", "validation_scores_", "validation_loss_curve_")
RECORDS = (*CURVES, "n_iter_", "t_", "loss_", "best_loss_", "best_validation_score_", "_no_improvement_count")
NOT_FINITE = (
    "Solver produced non-finite parameter weights. The input data may contain large values and need to be preprocessed."
    " Scale X and y, or lower learning_rate_init. The model is as it was before this call."
)


class BaseMLP(MLPModel):
    """A subclass says what its targets, outputs and loss are."""

    def _meet_targets(self, y: Array, is_new: bool, incremental: bool) -> None:
        """Set `n_outputs_` and `out_activation_` for a new model, or see that y suits the one there is."""
        raise NotImplementedError

    def _encode(self, name: str, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        """The network's targets for y, and the examples' final weights."""
        raise NotImplementedError

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _score(self, A: Array, data: Arrays) -> float:
        """What `score` would say of the network's outputs A."""
        raise NotImplementedError

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        *,
        X_val: Data | None = None,
        y_val: Data | None = None,
        sample_weight_val: Data | None = None,
    ) -> Self:
        """Train a new model, or go on with this one under `warm_start`. If that fails, the model stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The inputs. A new model is float32 if they are, or if the device has no float64. Otherwise it is float64.
        y : array-like of shape (rows,) or (rows, outputs)
            For a classifier, the class of each row, or a 0 or 1 for each of several labels. For a regressor, the
            targets.
        sample_weight : array-like of shape (rows,), optional
            How much each row counts. No weight may be negative, and not all may be zero.
        X_val : array-like or sparse matrix, optional
            The inputs of validation data, whose losses go into `validation_loss_curve_`. `early_stopping` uses this
            data in place of a part of X.
        y_val : array-like, optional
            The classes or targets of `X_val`.
        sample_weight_val : array-like, optional
            The weights of `X_val`.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter or the data is wrong, or if training diverges.
        """
        self._validate_params()
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val go together, and sample_weight_val needs both.")
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        with self._undone_on_error():
            if not self.warm_start:
                for name in ("coefs_", "intercepts_", "class_weight_", "_shared", "_learner", *RECORDS):
                    self.__dict__.pop(name, None)
            self._fit((X, y, sample_weight), validation, incremental=False)
        return self

    def _has_partial_fit(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError("partial_fit is only available for stochastic optimizers. lbfgs is not stochastic.")
        return True

    def _check_partial_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            self._validate_params()
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")

    @contextlib.contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        before = dict(vars(self))
        lengths = {name: len(before[name]) for name in CURVES if before.get(name) is not None}
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            for name, length in lengths.items():
                del before[name][length:]
            raise

    def _fit(self, training: Examples, validation: Examples | None, incremental: bool) -> None:
        is_new, random = not self.__sklearn_is_fitted__(), self._random_numbers()
        backend = choose_backend(self.backend, self.device) if is_new else self._present_weights().net.options.backend
        with backend.active():
            X, y = checked_examples(self, *training[:2], backend, reset=is_new)
            self._meet_targets(y, is_new, incremental)
            self._adopt(self._new_weights(X, random) if is_new else self._present_weights())
            net = self._shared.net
            self.n_layers_, self.n_outputs_ = len(net.variables) // 2 + 1, net.widths[-1]
            data = self._prepare(net, X, y, training[2], "")
            rows, held_out = self._split(net, data, validation, random)
            self._start_records(validates=held_out is not None)
            context = contextvars.copy_context()  # Ctrl-C can leave `np.errstate` half open, and then only in this copy
            context.run(net._lock.run, self._solve, data, rows, held_out, random, is_new, incremental)

    def _solve(
        self, data: Arrays, rows: np.ndarray, held_out: Arrays | None, random: Any, is_new: bool, incremental: bool
    ) -> None:
        """After an error, the weights and the optimizer are as the call found them."""
        net = self._shared.net
        learner, before = self._configured_learner(net, random), None
        learner.refresh()
        if incremental:
            learner.state.accept_edits()
        elif not is_new:
            before = learner.state.snapshot()
            learner.state.groups["optimizer"].assign(learner.optimizer.initial_state(net.variables.to_numpy()))
        try:
            solver = Solver(self, learner, data, rows, held_out)
            if self.solver == "lbfgs":
                solver.lbfgs()
            else:
                solver.epochs(random, incremental)
        except BaseException as error:
            if before is not None:
                before.restore()
            if isinstance(error, FloatingPointError):
                raise ValueError(NOT_FINITE) from error
            raise
        finally:
            self._shared.update_copies()
        self._learner = learner

    def _random_numbers(self) -> np.random.RandomState:
        """An integer seed starts afresh on every call. Seeding a generator takes a twentieth as long as making one."""
        if not isinstance(self.random_state, int):
            return cast(np.random.RandomState, check_random_state(self.random_state))
        self._random_state: np.random.RandomState = vars(self).get("_random_state") or np.random.RandomState(0)
        self._random_state.seed(self.random_state)
        return self._random_state

    def _new_weights(self, X: Array, random: np.random.RandomState) -> SharedWeights:
        widths = [X.shape[1], *self._hidden_widths(), self.n_outputs_]
        dtype = "float32" if str(X.dtype).endswith("float32") else "float64"
        return SharedWeights.of(self._design(), *draw_weights(random, widths, self.activation, dtype))

    def _prepare(self, net: Network, X: Array, y: Array, sample_weight: Any, suffix: str) -> Arrays:
        backend, name = net.options.backend, f"sample_weight{suffix}"
        y, weights = self._encode(f"y{suffix}", y, checked_weights(name, sample_weight, backend, y.shape[0]))
        data = prepare(net, self._loss(), X, y, suffix=suffix)
        if weights is not None:  # at their own scale, which decides how much the penalty counts
            data["weight"] = backend.place(checks.cast(weights, net.dtype))
            checks.finite(name, data["weight"])
        return with_some_weight(f"X{suffix}", data)

    def _split(
        self, net: Network, data: Arrays, validation: Examples | None, random: np.random.RandomState
    ) -> tuple[np.ndarray, Arrays | None]:
        """The rows to train on, and the data to validate on."""
        rows = np.arange(data["X"].shape[0], dtype=np.int64)
        if validation is not None:
            X, y = checked_examples(self, *validation[:2], net.options.backend, reset=False)
            return rows, with_mean_one(self._prepare(net, X, y, validation[2], "_val"))
        if not self.early_stopping or self.solver == "lbfgs":
            return rows, None
        is_binary = self.out_activation_ == "logistic" and self.n_outputs_ == 1
        rows, held_out = hold_out(data, self.validation_fraction, random, stratify=is_binary)
        return rows, with_mean_one(with_some_weight("the validation set", held_out))

    def _start_records(self, validates: bool) -> None:
        """Start the records that this fit will keep, unless an earlier one has. Those that it will not are None."""
        records: dict[str, Any] = {"t_": 0, "validation_loss_curve_": [] if validates else None}
        if self.solver != "lbfgs":
            records |= {
                "loss_curve_": [],
                "best_loss_": None if self.early_stopping else math.inf,
                "validation_scores_": [] if self.early_stopping else None,
                "best_validation_score_": -math.inf if self.early_stopping else None,
                "_no_improvement_count": 0,
            }
        self.__dict__.update({name: start for name, start in records.items() if vars(self).get(name) is None})

    def _configured_learner(self, net: Network, random: np.random.RandomState) -> Learner:
        """The last call's learner, which has the optimizer's memory and compiled code, for as long as it fits."""
        terms, optimizer = Terms.single(self._term(net)), self._optimizer()
        learner: Learner | None = self.__dict__.pop("_learner", None)
        if learner is None or (learner.state.net is not net and _layout(learner.state.net) != _layout(net)):
            # Without dropout nothing is drawn, so the shuffles that follow are scikit-learn's.
            return Learner(net, terms, optimizer, int(random.randint(2**31)) if self.dropout else 0)
        learner.state.net = net
        learner.state.follow_network()
        if (terms, optimizer) != (learner.terms, learner.optimizer):
            self._validate_params()
            learner.configure(terms, optimizer)
        return learner

    def _term(self, net: Network) -> Term:
        loss = self._loss()
        plain = Term.of(net.model, loss)
        if self.solver == "lbfgs":  # which adds the penalty once for all batches, and needs the true loss
            return plain
        # scikit-learn reports the mean over outputs, and descends their sum.
        scale = 1 / net.widths[-1] if type(loss) is SquaredError else 1.0
        return PenalizedTerm(plain.model, loss, float(self.alpha), scale, absorbed=plain.absorbed)

    def _optimizer(self) -> Optimizer:
        rate = float(self.learning_rate_init)
        if self.solver == "adam":
            return FoldedAdam(rate, float(self.beta_1), float(self.beta_2), float(self.epsilon))
        if self.solver == "sgd":
            return VelocitySGD(rate, float(self.momentum), bool(self.nesterovs_momentum))
        return LBFGS(history=10)  # as SciPy keeps, which takes the steps


def _layout(net: Network) -> list[tuple[Any, ...]]:
    return [(name, tuple(W.shape), net.dtype) for name, W in net.variables.items()]
