"""Full-batch training by SciPy's L-BFGS, over our loss and gradient."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

from xpnn.backend import Arrays
from xpnn.data.sources import InMemory
from xpnn.engines.blas import ONE_BLAS_THREAD
from xpnn.engines.policy import CompilePolicy
from xpnn.estimators.mlp.rules import PenalizedTerm
from xpnn.training.state import EXAMPLES_BETWEEN_SNAPSHOTS, TrainingState
from xpnn.training.steppers.full_batch import FullBatch
from xpnn.training.terms import DEFAULT_TERM, Term
from xpnn.training.totals import total

ONE_BLAS_THREAD.rescan()  # SciPy brings its own


class ScipyLBFGS:
    """Minimizes (Σ wᵢ lossᵢ + ½ α Σ ‖W‖²) / Σ wᵢ."""

    def __init__(self, state: TrainingState, term: Term, data: Arrays, alpha: float) -> None:
        examples = float(data["X"].shape[0])
        penalized = PenalizedTerm(term.model, term.loss, alpha, examples=examples, absorbed=term.absorbed)
        self._state, self._sources = state, {DEFAULT_TERM: InMemory(data)}
        self._problem = FullBatch(state, {DEFAULT_TERM: penalized}, CompilePolicy)
        self._total_weight = total(data["weight"]) if "weight" in data else examples
        self._accepted, self._first_step = self._problem.weights(), state.steps
        self.iterations = 0
        self.loss = math.nan
        """The loss at the weights of the last iteration."""

    def run(self, max_iter: int, max_fun: int, tol: float, after_iteration: Callable[[], Any]) -> Any:
        """SciPy's result. However this ends, the network holds the last iteration's weights."""

        def accept(intermediate_result: Any) -> None:
            self._accepted, self.loss = intermediate_result.x.copy(), float(intermediate_result.fun)
            self.iterations += 1
            after_iteration()  # the accepted point is the one tried last, so the network holds it

        def minimize() -> tuple[Any, int]:
            options = {"maxiter": max_iter, "maxfun": max_fun, "gtol": tol}
            try:
                result = scipy.optimize.minimize(
                    self._evaluate, self._accepted, method="L-BFGS-B", jac=True, callback=accept, options=options
                )
            finally:
                self._problem.set_weights(self._accepted, self._first_step + self.iterations)
            return result, EXAMPLES_BETWEEN_SNAPSHOTS

        # SciPy's BLAS threads go on spinning after each of its short calls, on the cores that the gradient needs.
        return ONE_BLAS_THREAD.run(self._state.update, minimize)

    def _evaluate(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        self._problem.set_weights(vector, self._first_step + self.iterations)
        sums = self._problem.sums(self._sources)
        if sums is None:
            if math.isnan(self.loss):
                raise FloatingPointError("The loss or a gradient is not finite at the starting weights.")
            # A trial step went too far. The line search shortens it on a higher loss, but is lost on an infinite one.
            return self.loss + abs(self.loss) + 1.0, np.zeros_like(vector)
        own = sums[DEFAULT_TERM]
        loss, gradient = own.loss / self._total_weight, own.gradient / self._total_weight
        if math.isnan(self.loss):
            self.loss = loss
        return loss, gradient
