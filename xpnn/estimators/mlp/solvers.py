"""One call of `fit` or `partial_fit`: scikit-learn's rules for holding out, shuffling, slowing down and stopping."""

import functools
import math
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from xpnn import checks
from xpnn.backend import Array, Arrays
from xpnn.data.sources import InMemory
from xpnn.engines.variables import uninterrupted
from xpnn.estimators.mlp.lbfgs import ScipyLBFGS
from xpnn.training.learning import Learner
from xpnn.training.state import Snapshot
from xpnn.training.terms import DEFAULT_TERM
from xpnn.training.totals import total

AUTO_BATCH_SIZE = 200
ADAPTIVE_DIVISOR, LOWEST_ADAPTIVE_RATE = 5.0, 1e-6
# A fit can blow up and stay finite. It takes both signs to say so, since large targets explain large weights, and
# large inputs a large loss. The loss is measured against that of a network that always answers zero.
DIVERGED_WEIGHT, DIVERGED_LOSS_RATIO = 1e4, 100.0
SAMPLED_TARGETS = 4096  # for that loss
CALLER = 6  # the stack level of whoever called `fit`


class Solver:
    """Runs the estimator's solver on `rows` of `data`, and keeps the estimator's curves. The caller holds the net."""

    def __init__(self, mlp: Any, learner: Learner, data: Arrays, rows: np.ndarray, held_out: Arrays | None):
        self.mlp, self.learner, self.data, self.rows, self.held_out = mlp, learner, data, rows, held_out
        self._rows_per_step = sys.maxsize
        self._best: Snapshot | None = None
        self._worst_loss, self._has_stopped = 0.0, False

    def lbfgs(self) -> None:
        """Minimize over all of the data at once."""
        mlp = self.mlp
        search = ScipyLBFGS(self.learner.state, self.learner.terms.by_name[DEFAULT_TERM], self.data, float(mlp.alpha))
        try:
            result = search.run(
                mlp.max_iter, mlp.max_fun, mlp.tol, lambda: self._report(search.iterations, search.loss)
            )
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=CALLER)
        else:
            if result.status != 0:
                warnings.warn(
                    f"lbfgs failed to converge after {search.iterations} iteration(s) (status={result.status}):\n"
                    f"{result.message}\n\nRaise max_iter ({mlp.max_iter}) or max_fun ({mlp.max_fun}), or scale X.",
                    ConvergenceWarning,
                    stacklevel=CALLER,
                )
        mlp.n_iter_, mlp.loss_ = search.iterations, search.loss

    def epochs(self, random: np.random.RandomState, incremental: bool) -> None:
        """Train by minibatches until a rule says to stop, or for one epoch if `incremental`."""
        mlp, examples = self.mlp, len(self.rows)
        batch_size = self._rows_per_step = self._batch_size()
        limit = 1 if incremental else mlp.max_iter
        self.learner.fused.policy.announce(
            self.data, limit * examples, batch_size, may_repeat=incremental or mlp._is_clone
        )
        if self.held_out is not None:
            self.learner.evaluator.announce(self.held_out["X"].shape[0], int(min(limit, mlp.n_iter_no_change + 1)))
        mlp.n_iter_ = 0
        try:
            while not self._has_stopped and mlp.n_iter_ < limit:
                count = self._epochs_at_once(batch_size, limit - mlp.n_iter_)
                orders = [self._next_order(random) for _ in range(count)]
                losses = iter(self._train(batch_size, orders))
                uninterrupted(functools.partial(self._end_epochs, losses))  # the weights have had them all
        except KeyboardInterrupt:
            self._has_stopped = True
            warnings.warn("Training interrupted by user.", stacklevel=CALLER)
        if self._best is not None:
            self._best.restore()
        self._refuse_blow_up()
        if not (self._has_stopped or incremental):
            warnings.warn(
                f"Stochastic Optimizer: Maximum iterations ({limit}) reached "
                "and the optimization hasn't converged yet.",
                ConvergenceWarning,
                stacklevel=CALLER,
            )

    def _train(self, batch_size: int, orders: list[np.ndarray]) -> list[float]:
        """An exception loses the losses. So several epochs are then all taken back, as if it had come before them."""
        before = self.learner.state.snapshot() if len(orders) > 1 else None
        try:
            return self.learner.fused.train_epochs(self.data, batch_size, orders)
        except BaseException:
            if before is not None:
                before.restore()
            raise

    def _next_order(self, random: np.random.RandomState) -> np.ndarray:
        if self.mlp.shuffle:
            self.rows = random.permutation(self.rows)
        return self.rows

    def _epochs_at_once(self, batch_size: int, left: int) -> int:
        """Short epochs go together, as long as no rule could come between them."""
        mlp = self.mlp
        if self.held_out is not None or mlp.verbose or self._decays():
            return 1
        until_plateau = mlp.n_iter_no_change + 1 - mlp._no_improvement_count
        return max(1, int(min(left, until_plateau, self.learner.fused.most_epochs(len(self.rows), batch_size))))

    def _decays(self) -> bool:
        return (self.mlp.solver, self.mlp.learning_rate) == ("sgd", "invscaling")

    def _batch_size(self) -> int:
        examples = len(self.rows)
        if self.mlp.batch_size == "auto":
            return min(AUTO_BATCH_SIZE, examples)
        if int(self.mlp.batch_size) > examples:
            warnings.warn(
                "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped",
                stacklevel=CALLER + 1,
            )
        return min(int(self.mlp.batch_size), examples)

    def _report(self, iteration: int, loss: float, predicts: bool = False) -> Array | None:
        """Tell of an iteration and validate it. If it `predicts`, that gives the outputs for the validation data."""
        self._say(f"Iteration {iteration}, loss = {loss:.8f}")
        if self.held_out is None:
            return None
        evaluator, batch_size = self.learner.evaluator, self._rows_per_step
        if not evaluator.needs_batches_of_training(InMemory(self.held_out), batch_size):
            batch_size = self.learner.state.net._predictor.batch_size
        outputs = evaluator.outputs(self.held_out, None, batch_size, predicts)
        self.mlp.validation_loss_curve_.append(total(outputs["loss"]) / outputs["loss"].shape[0])
        return outputs.get("prediction")

    def _end_epochs(self, losses: Iterator[float]) -> None:
        for loss in losses:
            self._worst_loss, self._has_stopped = max(self._worst_loss, loss), self._end_epoch(loss)

    def _end_epoch(self, loss: float) -> bool:
        """Record the epoch and set the next one's rate. True means stop."""
        mlp = self.mlp
        mlp.n_iter_, mlp.t_, mlp.loss_ = mlp.n_iter_ + 1, mlp.t_ + len(self.rows), loss
        mlp.loss_curve_.append(loss)
        A = self._report(mlp.n_iter_, loss, predicts=bool(mlp.early_stopping))
        improved = self._score_improved(A) if mlp.early_stopping else self._loss_improved()
        mlp._no_improvement_count = 0 if improved else mlp._no_improvement_count + 1
        if self._decays():
            self.learner.state.lr_factor = (mlp.t_ + 1.0) ** -mlp.power_t
        return mlp._no_improvement_count > mlp.n_iter_no_change and not self._slow_down()

    def _loss_improved(self) -> bool:
        mlp = self.mlp
        best, mlp.best_loss_ = mlp.best_loss_, min(mlp.best_loss_, mlp.loss_)
        return bool(mlp.loss_ <= best - mlp.tol)

    def _score_improved(self, A: Array) -> bool:
        assert self.held_out is not None
        mlp, best = self.mlp, self.mlp.best_validation_score_
        score = mlp._score(A, self.held_out)
        mlp.validation_scores_.append(score)
        self._say(f"Validation score: {score:f}")
        if score > best:
            mlp.best_validation_score_ = score
            self._best = self.learner.state.snapshot(weights_only=True)
        return bool(score >= best + mlp.tol)

    def _slow_down(self) -> bool:
        """On a plateau, lower an adaptive rate. False if there is none to lower."""
        mlp = self.mlp
        measure = "Validation score" if mlp.early_stopping else "Training loss"
        plateau = f"{measure} did not improve more than tol={mlp.tol:f} for {mlp.n_iter_no_change} consecutive epochs."
        if mlp.solver != "sgd" or mlp.learning_rate != "adaptive":
            self._say(f"{plateau} Stopping.")
            return False
        factor = self.learner.state.lr_factor
        if mlp.learning_rate_init * factor <= LOWEST_ADAPTIVE_RATE:
            self._say(f"{plateau} Learning rate too small. Stopping.")
            return False
        self.learner.state.lr_factor = factor / ADAPTIVE_DIVISOR
        self._say(f"{plateau} Setting learning rate to {mlp.learning_rate_init * factor / ADAPTIVE_DIVISOR:f}")
        mlp._no_improvement_count = 0
        return True

    def _refuse_blow_up(self) -> None:
        net, y, worst_loss = self.learner.state.net, self.data["y"], self._worst_loss
        xp, Y = checks.namespace(y), y[:: math.ceil(y.shape[0] / SAMPLED_TARGETS), :].mT
        zeros = xp.zeros((net.widths[-1], Y.shape[1]), dtype=getattr(xp, net.dtype), device=Y.device)
        loss = self.learner.terms.by_name[DEFAULT_TERM].loss
        if worst_loss <= DIVERGED_LOSS_RATIO * float(xp.mean(loss.forward(xp, zeros, Y))):
            return
        xp = net.options.backend.xp
        largest = max(float(xp.max(xp.abs(W))) for W in net.variables.values())
        if largest > DIVERGED_WEIGHT:
            self.learner.state.roll_back()
            raise ValueError(
                f"Training diverged: the loss rose to {worst_loss:.3g}, and a weight to {largest:.3g}. "
                "Scale X and y, or lower learning_rate_init. The model is as it was before this call."
            )

    def _say(self, line: str) -> None:
        if self.mlp.verbose:
            print(line)  # noqa: T201 (verbose asks for it)
