"""The loss and its gradient over all of the data, as a function of one vector of weights."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace, to_numpy
from xpnn.compiler.purity import pure
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.protocol import Groups
from xpnn.engines.runner import Runner
from xpnn.engines.variables import Variables, uninterrupted
from xpnn.network.network import Network
from xpnn.nn.context import Context
from xpnn.training.reduction import total
from xpnn.training.step import SumGradients
from xpnn.training.terms import Term


@pure
@dataclass(frozen=True)
class AddGradients:
    """Add a batch's sums of gradients to those so far."""

    term: Term

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        sums, outputs = SumGradients(self.term, "sums").in_context(xp, state, batch, Context(needs_dX=False))
        return {"sums": {name: state["sums"][name] + dW for name, dW in sums["sums"].items()}}, outputs


class FullBatch:
    """A term's sums over all rows of `data`. Its vectors are float64, on the host. The caller holds the network."""

    def __init__(self, net: Network, term: Term, data: Arrays) -> None:
        self._net, self._data = net, data
        self._shapes = {name: tuple(W.shape) for name, W in net.variables.items()}
        self._sums = Variables(net.options.backend, dict(net.variables))
        state = {"weights": net.variables, "sums": self._sums}
        policy = CompilePolicy(net.options, state, trains=True)
        self._runner = Runner(AddGradients(term), state, net.options, policy=policy)
        # Dense batches stay in the cache. Sparse ones would each add to every weight, which costs more than it saves.
        examples = data["X"].shape[0]
        self._batch_size = examples if checks.is_sparse(data["X"]) else min(net.predictor.batch_size, examples)

    def sums_at(self, vector: np.ndarray) -> tuple[float, np.ndarray] | None:
        """Set the weights, and give the sums of the examples' losses and gradients, or None if they are not finite."""
        self.set_weights(vector)
        for block in self._sums.blocks:
            block[...] = 0
        outputs, finite = self._runner.run(self._data, self._batch_size)
        return (total(outputs["loss"], self._net.options.backend), self._flat(self._sums)) if finite else None

    def weights(self) -> np.ndarray:
        return self._flat(self._net.variables)

    def set_weights(self, vector: np.ndarray) -> None:
        start, matrices = 0, {}
        with np.errstate(over="ignore"):
            vector = vector.astype(self._net.dtype, copy=False)
        for name, shape in self._shapes.items():
            matrices[name] = vector[start : start + math.prod(shape)].reshape(shape, order="F")
            start += math.prod(shape)
        uninterrupted(lambda: self._net.variables.assign(matrices))

    def _flat(self, matrices: Mapping[str, Array]) -> np.ndarray:
        return np.concatenate([to_numpy(matrices[name]).ravel("F") for name in self._shapes], dtype=np.float64)
