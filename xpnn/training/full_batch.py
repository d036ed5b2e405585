"""The loss and its gradient over all of the data, as a function of one vector of weights."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace, to_numpy
from xpnn.compiler import CompileError
from xpnn.compiler.purity import pure
from xpnn.data.sources import Source
from xpnn.engines.compiling import graph_of
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.protocol import Groups
from xpnn.engines.running import Runner
from xpnn.engines.variables import Variables, uninterrupted
from xpnn.network.network import Network
from xpnn.nn.context import Context
from xpnn.training.data import placed
from xpnn.training.reduction import total
from xpnn.training.step import Evaluate, SumGradients
from xpnn.training.terms import Term


@pure
@dataclass(frozen=True)
class AddGradients:
    """Add a batch's sums of gradients to those so far."""

    term: Term

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        sums, outputs = SumGradients(self.term, "sums").in_context(xp, state, batch, Context(needs_dX=False))
        return {"sums": {name: state["sums"][name] + dW for name, dW in sums["sums"].items()}}, outputs


class Sum(NamedTuple):
    """The losses and the gradients of so many examples, added up."""

    loss: float
    gradient: np.ndarray
    examples: int


class FullBatch:
    """The terms' sums over all rows, with the network as it predicts. The caller holds the network.

    A vector has all of `parameters` but the layers' statistics. It is float64, on the host.
    """

    def __init__(
        self,
        net: Network,
        terms: dict[str, Term],
        parameters: dict[str, Variables],
        policy: type[CompilePolicy] = CompilePolicy,
    ) -> None:
        self._net, self._parameters, statistics = net, parameters, net.model.statistics()
        self._matrices = {
            name: W for group in parameters.values() for name, W in group.items() if name not in statistics
        }
        ends = itertools.accumulate((math.prod(W.shape) for W in self._matrices.values()), initial=0)
        self._places = {name: slice(*span) for name, span in zip(self._matrices, itertools.pairwise(ends), strict=True)}
        self._terms, self._are_separable = terms, dict[str, bool]()
        self._sums = Variables(net.options.backend, self._matrices)
        state = parameters | {"sums": self._sums}
        shared = policy(net.options, state, trains=True)
        self.runners = {
            name: Runner(AddGradients(term), state, net.options, policy=shared, interprets=term.needs_graph)
            for name, term in terms.items()
        }

    def sum(self, term: str, source: Source) -> Sum | None:
        """A term's sums at the present weights, or None if they are not finite."""
        net, loss, examples = self._net, 0.0, 0
        with net.options.backend.active():
            for block in self._sums.blocks:
                block[...] = 0
        with source.parts() as parts:
            for data, order in parts:
                outputs, finite = self.runners[term].run(placed(net, data), self._batch_size(term, data), order)
                if not finite:
                    return None
                loss += total(outputs["loss"], net.options.backend)
                examples += outputs["loss"].shape[0]
        return Sum(loss, self._flat(self._sums), examples)

    def _batch_size(self, term: str, data: Arrays) -> int:
        # Dense batches stay in the cache. Sparse ones would each add to every weight, which costs more than it saves.
        rows: int = data["X"].shape[0]
        if rows <= (cached := self._net.predictor.batch_size) or checks.is_sparse(data["X"]):
            return rows
        if term not in self._are_separable:
            self._are_separable[term] = _is_separable(self._terms[term], self._parameters, data)
        return cached if self._are_separable[term] else rows

    def weights(self) -> np.ndarray:
        return self._flat(self._matrices)

    def set_weights(self, vector: np.ndarray) -> None:
        matrices = self.matrices(vector)

        def assign() -> None:
            for group in self._parameters.values():
                group.assign({name: matrices[name] for name in group if name in matrices})

        uninterrupted(assign)

    def matrices(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """A vector in the shapes and the dtype of the weights, by their names."""
        with np.errstate(over="ignore"):
            vector = vector.astype(self._net.dtype, copy=False)
        return {name: vector[self._places[name]].reshape(W.shape, order="F") for name, W in self._matrices.items()}

    def _flat(self, matrices: Mapping[str, Array]) -> np.ndarray:
        return np.concatenate([to_numpy(W).ravel("F") for W in matrices.values()], dtype=np.float64)


def _is_separable(term: Term, parameters: dict[str, Variables], data: Arrays) -> bool:
    """Whether each example's loss is its own. One that takes a mean over the examples needs them all in one batch."""
    try:
        return not graph_of(Evaluate(term), parameters, data).mixes_examples
    except CompileError:
        return False
