"""The loss and its gradient over all of the data, as a function of one vector of weights."""

import itertools
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.data.sources import Source
from xpnn.engines import transfer
from xpnn.engines.mixing import Mixing
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.protocol import Groups, TraceScope
from xpnn.engines.queue import RunQueue
from xpnn.engines.running import Runner
from xpnn.engines.variables import Variables, uninterrupted
from xpnn.nn.context import Context
from xpnn.training.inputs.data import on_device
from xpnn.training.state import TrainingState
from xpnn.training.step import Evaluate, SumGradients
from xpnn.training.steppers.base import RowsRunner
from xpnn.training.terms import Term
from xpnn.training.totals import NO_EXAMPLES, total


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
    """The terms' sums over all rows, with the network as it predicts. A GPU is waited for once for them all.

    A vector has the weights and the unknowns, but not the layers' statistics. It is float64, on the host.
    """

    def __init__(self, state: TrainingState, terms: dict[str, Term], policy: type[CompilePolicy]) -> None:
        self._state, self._net = state, state.net
        self._parameters, options, statistics = state.parameters(), state.net.options, state.net.model.statistics()
        self._matrices = {
            name: W for group in self._parameters.values() for name, W in group.items() if name not in statistics
        }
        ends = itertools.accumulate((math.prod(W.shape) for W in self._matrices.values()), initial=0)
        self._places = {name: slice(*span) for name, span in zip(self._matrices, itertools.pairwise(ends), strict=True)}
        self._queue = RunQueue(options.backend)
        self._mixing = {name: Mixing(Evaluate(term), self._parameters) for name, term in terms.items()}
        zeros = {name: np.zeros(W.shape, state.net.dtype) for name, W in self._matrices.items()}
        self._sums = {name: Variables(options.backend, zeros) for name in terms}
        groups = {name: self._parameters | {"sums": sums} for name, sums in self._sums.items()}
        shared = policy(options, next(iter(groups.values())), trains=True)
        self.runners = {
            name: Runner(AddGradients(term), groups[name], options, policy=shared, interprets=term.needs_graph)
            for name, term in terms.items()
        }

    def sums(self, sources: Mapping[str, Source], scope: TraceScope | None = None) -> dict[str, Sum] | None:
        """Each term's sums at the present weights, or None if they are not finite."""
        queue, outputs = self._queue, {term: list[Arrays]() for term in sources}
        queue.reset()
        for term, source in sources.items():
            self._clear(term)
            cached = self._net._predictor.batch_size
            takes_all = (source.examples or math.inf) > cached and self._mixing[term].on_source(source) is not False
            with source.parts(source.examples or sys.maxsize) if takes_all else source.parts() as parts:
                for data, order in parts:
                    # Dense batches stay in the cache. Each sparse one would add to every weight, which costs more.
                    rows = data["X"].shape[0]
                    size = rows if takes_all or checks.is_sparse(data["X"]) else min(rows, cached)
                    outputs[term].append(queue.run(self.runners[term], on_device(self._net, data), size, order, scope))
                    if not queue.finite:
                        return None
            if not outputs[term]:
                raise ValueError(NO_EXAMPLES)
        gradients = {term: dict(self._sums[term]) for term in sources}
        queue.download(itertools.chain(gradients.values(), *outputs.values()))
        if not queue.finite:
            return None
        losses = {term: [part["loss"] for part in parts] for term, parts in outputs.items()}
        return {
            term: Sum(sum(map(total, losses[term])), _flat(gradients[term].values()), sum(map(len, losses[term])))
            for term in sources
        }

    def _clear(self, term: str) -> None:
        with self._net.options.backend.active():
            for block in self._sums[term].blocks:
                block[...] = 0

    def rows_runner(self, term: str, data: Arrays, scope: TraceScope | None) -> RowsRunner:
        """See `Stepper.rows_runner`."""
        size = min(data["X"].shape[0], self._net._predictor.batch_size)
        engine = self.runners[term].engine(data, size, None, scope)

        def run(rows: np.ndarray) -> tuple[Array, Variables]:
            self._clear(term)
            return engine.run(data, size, rows).outputs["loss"], self._sums[term]

        return run

    def weights(self) -> np.ndarray:
        return _flat(transfer.download(self._net.options.backend, list(self._matrices.values())))

    def set_weights(self, vector: np.ndarray, steps: int) -> None:
        """Put the state at these weights, as reached after so many steps."""
        matrices, groups = self.matrices(vector), self._parameters.values()
        values = [(group, {name: matrices[name] for name in group if name in matrices}) for group in groups]
        values.append((self._state.groups["optimizer"], {"step": np.full((1, 1), steps)}))
        uninterrupted(lambda: Variables.assign_together(values))

    def matrices(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """A vector in the shapes and the dtype of the weights, by their names."""
        with np.errstate(over="ignore"):
            vector = vector.astype(self._net.dtype, copy=False)
        return {name: vector[self._places[name]].reshape(W.shape, order="F") for name, W in self._matrices.items()}


def _flat(matrices: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([W.ravel("F") for W in matrices], dtype=np.float64)
