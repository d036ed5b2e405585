"""Full-batch training by SciPy's L-BFGS, over a learner's loss and gradient."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.optimize

from xpnn.backend import Array, Arrays, to_numpy
from xpnn.training.learner import DivergenceError, Learner


class LBFGS:
    """Minimizes the learner's objective on all of `data`. SciPy sees the weights as one float64 vector on the host."""

    def __init__(self, learner: Learner, data: Arrays) -> None:
        self.learner, self.data = learner, data
        self.iterations = 0
        self.loss = math.nan
        """The loss at the weights of the last iteration."""
        self._shapes = {name: tuple(W.shape) for name, W in learner.net.variables.items()}
        self._accepted = self._pack(learner.net.variables)

    def run(self, max_iter: int, max_fun: int, tol: float, after_iteration: Callable[[], None]) -> Any:
        """SciPy's result. However this ends, the network holds the last iteration's weights. The caller holds it."""

        def accept(intermediate_result: Any) -> None:
            self._accepted, self.loss = intermediate_result.x.copy(), float(intermediate_result.fun)
            self.iterations += 1
            after_iteration()  # the accepted point is the one tried last, so the network holds it

        examples = self.data["X"].shape[0]
        self.learner.runner("gradients").expect(self.data, min(max_iter, max_fun) * examples, examples)
        options = {"maxiter": max_iter, "maxfun": max_fun, "gtol": tol}
        try:
            return scipy.optimize.minimize(
                self._loss_and_gradient, self._accepted, method="L-BFGS-B", jac=True, callback=accept, options=options
            )
        finally:
            self._unpack(self._accepted)

    def _loss_and_gradient(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        self._unpack(vector)
        try:
            loss, grads = self.learner.gradients(self.data)
        except FloatingPointError as error:
            if math.isnan(self.loss):
                raise DivergenceError(str(error)) from error
            # A trial step went too far. The line search shortens it on a higher loss, but is lost on an infinite one.
            return self.loss + abs(self.loss) + 1.0, np.zeros_like(vector)
        if math.isnan(self.loss):
            self.loss = loss
        return loss, self._pack(grads)

    def _pack(self, matrices: Mapping[str, Array]) -> np.ndarray:
        return np.concatenate([to_numpy(matrices[name]).ravel("F") for name in self._shapes], dtype=np.float64)

    def _unpack(self, vector: np.ndarray) -> None:
        net, start, matrices = self.learner.net, 0, {}
        with np.errstate(over="ignore"):
            vector = vector.astype(net.dtype, copy=False)
        for name, shape in self._shapes.items():
            matrices[name] = vector[start : start + math.prod(shape)].reshape(shape, order="F")
            start += math.prod(shape)
        net.variables.assign(matrices)
