"""The sums of each term's gradients over all ranks. A rank whose rows have run out adds zeros."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xpnn.backend import Array, Arrays, to_numpy
from xpnn.compiler.graph import Graph
from xpnn.compiler.stages import split_into_stages
from xpnn.engines.compiling import compiled_engine
from xpnn.engines.eager import EagerEngine
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.protocol import Engine, Result
from xpnn.engines.running import Runner
from xpnn.training.mpi.exchange import Exchange
from xpnn.training.mpi.ranks import MpiRanks
from xpnn.training.mpi.stages import StagedEngine
from xpnn.training.mpi.step import SumWithOthers, blank_messages
from xpnn.training.state import TrainingState
from xpnn.training.step import HEADER, SumGradients
from xpnn.training.sums import Batches, Summed, group_of
from xpnn.training.terms import Terms


class AllReducedSums:
    """What `LocalSums` is for one process. `fair_threads` makes the context in which the ranks share their cores."""

    def __init__(
        self,
        state: TrainingState,
        terms: Terms,
        ranks: MpiRanks,
        all_reduce: Callable[[Array], None],
        fair_threads: Callable[[], contextlib.AbstractContextManager[Any]],
    ) -> None:
        self._state, self._ranks, self._fair_threads = state, ranks, fair_threads
        blank: dict[str, Arrays] = {}
        self._positions: dict[str, range] = {}
        """Where the messages of each term's group stand among all."""
        for name, term in terms.by_name.items():
            messages = blank_messages(state, term, group_of(name))
            if len(messages) > 1 and term.needs_graph:
                raise ValueError(
                    "Under MPI, an Objective cannot train layers that take means over the batch, as BatchNorm does. "
                    "Use LayerNorm."
                )
            self._positions[group_of(name)] = range(len(blank), len(blank) + len(messages))
            blank |= messages
        self._exchange = Exchange(state.net.options.backend, blank, all_reduce)
        self.groups = {group: self._exchange.messages[group] for group in self._positions}

    def runner(self, function: SumGradients, policy: CompilePolicy) -> Runner:
        exchange, options, positions = self._exchange, self._state.net.options, self._positions[function.group]
        shared, state = SumWithOthers(function), self._state.groups | exchange.messages
        if len(positions) == 1:
            return Runner(shared, state, options, policy=policy, interprets=function.term.needs_graph)

        def build(graph: Graph, data: Arrays, capacity: int) -> Engine:
            # A stage has no eager twin to be tried against, and the whole eager step would send messages.
            stages = split_into_stages(graph, list(exchange.messages)[positions.start : positions.stop])
            engines = {
                positions.start + number: compiled_engine(
                    stage, data, capacity, state=state, options=options, reference=None
                )
                for number, stage in stages.items()
            }
            return StagedEngine(engines, list(graph.outputs), exchange)

        eager = EagerEngine(functools.partial(shared, send=exchange.send), state, options.backend)
        return Runner(shared, state, options, policy=policy, eager=eager, build=build)

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        self._exchange.restart()
        with self._ranks.together(), self._fair_threads():
            try:
                yield
            except BaseException:
                self._exchange.abandon()
                raise

    def add_up(self, batches: Batches) -> Summed:
        self._ranks.heed_interrupt()
        exchange, outputs, all_finite = self._exchange, {}, True
        for term, (engine, data, size, rows) in batches.items():
            positions, exchange.own_examples = self._positions[group_of(term)], size
            exchange.send_until(min(positions.start + 1, positions[-1]))  # the count, where there is one
            if size:
                outputs[term], finite = self._run(engine(), data, size, rows)
                all_finite &= finite
            exchange.send_until(positions[-1])
            exchange.send(diverged=not all_finite)
        *others, last = batches
        examples = {term: int(to_numpy(self.groups[group_of(term)][HEADER])[0, 0]) for term in others}
        return Summed(outputs, examples | {last: exchange.examples}, not exchange.has_diverged)

    def run(self, runner: Runner, data: Arrays) -> Result:
        return self._run(runner, data, 1, None)

    def _run(self, engine: Engine, data: Arrays, size: int, rows: np.ndarray | None) -> Result:
        if isinstance(engine, Runner) and self._exchange.backend.name == "cupy":  # whose engines can be queued
            engine = engine.engine(data, size, rows)
        return self._exchange.run(engine, data, size, rows)

    def is_finite(self) -> bool:
        return self._exchange.is_finite()

    def stop(self) -> None:
        self._exchange.has_stopped = True
