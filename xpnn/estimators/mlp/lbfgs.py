"""Full-batch training by SciPy's L-BFGS, over our loss and gradient."""

import functools
import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize
from threadpoolctl import ThreadpoolController

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace, to_numpy
from xpnn.compiler.purity import pure
from xpnn.engines.protocol import Groups
from xpnn.engines.runner import Runner
from xpnn.engines.variables import Variables
from xpnn.network.network import Network
from xpnn.nn.context import Context
from xpnn.training.step import Objective


@pure
@dataclass(frozen=True)
class AddGradients:
    """Add the gradients of a batch's losses to the sums so far."""

    objective: Objective

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        A, grads = self.objective.propagate(xp, state["weights"], batch, Context(needs_dX=False), of_mean=False)
        sums = {name: state["sums"][name] + dW for name, dW in grads.items()}
        return {"sums": sums}, {"loss": self.objective.losses(xp, A, batch)}


class OneBlasThread:
    """Holds BLAS to one thread while any search runs. Searches in several threads may end in any order.

    SciPy's BLAS threads go on spinning after each of its short calls, on the cores that the gradient needs.
    """

    def __init__(self) -> None:
        self._lock, self._searches = threading.Lock(), 0

    @functools.cached_property
    def _libraries(self) -> Any:
        # Our own engine answers to user_api="blas" too, and has to keep its threads.
        return ThreadpoolController().select(internal_api=["openblas", "flexiblas", "blis", "mkl"])

    def __enter__(self) -> None:
        with self._lock:
            if not self._searches:
                self._limiter = self._libraries.limit(limits=1)
            self._searches += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._searches -= 1
            if not self._searches:
                self._limiter.restore_original_limits()


ONE_BLAS_THREAD = OneBlasThread()


class LBFGS:
    """Minimizes (Σ wᵢ lossᵢ + ½ α Σ ‖W‖²) / Σ wᵢ. SciPy sees the weights as one float64 vector on the host."""

    def __init__(self, net: Network, objective: Objective, data: Arrays, alpha: float) -> None:
        self.net, self.data = net, data
        self.iterations = 0
        self.loss = math.nan
        """The loss at the weights of the last iteration."""
        self._shapes = {name: tuple(W.shape) for name, W in net.variables.items()}
        self._accepted = self._pack(net.variables)
        self._alpha = self._pack(
            {name: np.full(shape, alpha * name.endswith(".W")) for name, shape in self._shapes.items()}
        )
        self._sums = Variables(net.options.backend, dict(net.variables))
        self._runner = Runner(AddGradients(objective), {"weights": net.variables, "sums": self._sums}, net.options)
        self._examples = data["X"].shape[0]
        self._total_weight = _total(data["weight"]) if "weight" in data else self._examples
        # Dense batches stay in the cache. Sparse ones would each add to every weight, which costs more than it saves.
        self._batch_size = self._examples
        if not checks.is_sparse(data["X"]):
            self._batch_size = min(net.inference_batch_size, self._examples)

    def run(self, max_iter: int, max_fun: int, tol: float, after_iteration: Callable[[], Any]) -> Any:
        """SciPy's result. However this ends, the network holds the last iteration's weights. The caller holds it."""

        def accept(intermediate_result: Any) -> None:
            self._accepted, self.loss = intermediate_result.x.copy(), float(intermediate_result.fun)
            self.iterations += 1
            after_iteration()  # the accepted point is the one tried last, so the network holds it

        options = {"maxiter": max_iter, "maxfun": max_fun, "gtol": tol}
        try:
            with ONE_BLAS_THREAD:
                return scipy.optimize.minimize(
                    self._evaluate, self._accepted, method="L-BFGS-B", jac=True, callback=accept, options=options
                )
        finally:
            self._unpack(self._accepted)

    def _evaluate(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        self._unpack(vector)
        for block in self._sums.blocks:
            block[...] = 0
        outputs, finite = self._runner.run(self.data, self._batch_size)
        if not finite:
            if math.isnan(self.loss):
                raise FloatingPointError("The loss or a gradient is not finite at the starting weights.")
            # A trial step went too far. The line search shortens it on a higher loss, but is lost on an infinite one.
            return self.loss + abs(self.loss) + 1.0, np.zeros_like(vector)
        decay = self._alpha * vector
        loss = (_total(outputs["loss"]) + 0.5 * float(np.sum(decay * vector))) / self._total_weight
        if math.isnan(self.loss):
            self.loss = loss
        return loss, (self._pack(self._sums) + decay) / self._total_weight

    def _pack(self, matrices: Mapping[str, Array]) -> np.ndarray:
        return np.concatenate([to_numpy(matrices[name]).ravel("F") for name in self._shapes], dtype=np.float64)

    def _unpack(self, vector: np.ndarray) -> None:
        start, matrices = 0, {}
        with np.errstate(over="ignore"):
            vector = vector.astype(self.net.dtype, copy=False)
        for name, shape in self._shapes.items():
            matrices[name] = vector[start : start + math.prod(shape)].reshape(shape, order="F")
            start += math.prod(shape)
        self.net.variables.assign(matrices)


def _total(column: Array) -> float:
    xp = checks.namespace(column)
    return float(xp.sum(column, dtype=xp.float64))
