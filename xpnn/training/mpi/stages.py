"""Runs a rank's half of a step. Where it waits for a sum over all ranks, compiled code is cut in two."""

import functools
import math

import numpy as np

from xpnn.backend import Arrays
from xpnn.compiler.cut import cut
from xpnn.compiler.graph import Graph
from xpnn.engines.protocol import Engine, Function, Result, State
from xpnn.engines.runner import Options, Runner
from xpnn.training.mpi.exchange import Exchange


class ReadyRunner(Runner):
    """Takes compile="auto" to mean from the first step. All ranks then choose alike, whatever their shards."""

    def _saving(self, data: Arrays, examples: int, batch_size: int) -> float:
        return math.inf


class StagedRunner(ReadyRunner):
    """Its engines take one batch a run, and send the messages that they have to wait for."""

    def __init__(self, function: Function, state: State, options: Options, exchange: Exchange) -> None:
        self._exchange = exchange
        super().__init__(function, {**state, **exchange.messages}, options)

    def _bind(self, function: Function) -> None:
        super()._bind(function)
        self.eager.function = functools.partial(function, send=self._exchange.send)  # type: ignore[call-arg]

    def _compiled_engine(self, graph: Graph, data: Arrays, capacity: int) -> Engine:
        if len(self._exchange.messages) == 1:
            return super()._compiled_engine(graph, data, capacity)
        stages = cut(graph, list(self._exchange.messages))
        engines = {number: self._stage_engine(stage, data, capacity) for number, stage in stages.items()}
        return StagedEngine(engines, list(graph.outputs), self._exchange)

    def _stage_engine(self, stage: Graph, data: Arrays, capacity: int) -> Engine:
        if self.options.backend.name != "cupy":
            return super()._compiled_engine(stage, data, capacity)
        from xpnn.engines.cuda.engine import CudaEngine

        # A stage has no eager twin to be tried against, and the whole eager step would send messages.
        return CudaEngine(stage, self.state, self.options.backend, capacity, self.options.precision)


class StagedEngine:
    """The compiled stages of one graph, with a message or several between each two."""

    def __init__(self, stages: dict[int, Engine], outputs: list[str], exchange: Exchange) -> None:
        self._stages, self._outputs, self._exchange = stages, outputs, exchange

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None) -> Result:
        with self._exchange.backend.active():
            known = {name: array if order is None else array[order] for name, array in data.items()}
        all_finite = True
        for number, stage in self._stages.items():
            self._exchange.send_until(number)
            outputs, finite = stage.run(known, batch_size, None)
            known |= outputs
            all_finite &= finite
        return Result({name: known[name] for name in self._outputs}, all_finite)
