"""Steps whose sums of gradients cover all ranks. A rank whose rows have run out adds zeros."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpnn.backend import Arrays, to_numpy
from xpnn.compiler.graph import Graph
from xpnn.compiler.stages import split_into_stages
from xpnn.engines.compiling import compiled_engine
from xpnn.engines.eager import EagerEngine
from xpnn.engines.protocol import Engine, Result, TraceScope
from xpnn.engines.running import Runner
from xpnn.engines.variables import Variables
from xpnn.network.network import Network
from xpnn.nn.optimizers import Optimizer
from xpnn.training.inputs.loader import Loader
from xpnn.training.mpi.exchange import Exchange, StoppedByAnotherRank
from xpnn.training.mpi.step import SumWithOthers, blank_messages, means_over_the_batch
from xpnn.training.step import HEADER, SumGradients, group_of
from xpnn.training.steppers.summed import Batches, StepResult, SummedStepper
from xpnn.training.terms import Terms
from xpnn.training.totals import Logs


class DataParallelStepper(SummedStepper):
    """Each rank finds the gradients of its own rows, and all apply their sum."""

    ranks: Any
    """`MpiRanks`, whose module imports this one."""

    @staticmethod
    def check(net: Network, terms: Terms, optimizer: Optimizer) -> None:
        if any(term.needs_graph and means_over_the_batch(net, term) for term in terms.by_name.values()):
            raise ValueError(
                "Under MPI, an Objective or a composed network cannot train layers that take means over the batch, as "
                "BatchNorm does. Use LayerNorm."
            )

    def _allocate_sums(self) -> dict[str, Variables]:
        blank: dict[str, Arrays] = {}
        self._positions: dict[str, range] = {}
        """Where the messages of each term's group stand among all."""
        for name, term in self.terms.by_name.items():
            messages = blank_messages(self.state, term, group_of(name))
            self._positions[group_of(name)] = range(len(blank), len(blank) + len(messages))
            blank |= messages
        self._exchange = Exchange(self.state.net.options.backend, blank, self.queue)
        return {group: self._exchange.messages[group] for group in self._positions}

    def _new_summing_runner(self, function: SumGradients) -> Runner:
        exchange, options, positions = self._exchange, self.state.net.options, self._positions[function.group]
        shared, state = SumWithOthers(function), self.state.groups | exchange.messages
        if len(positions) == 1:
            return Runner(shared, state, options, policy=self.policy, interprets=function.term.needs_graph)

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
        return Runner(shared, state, options, policy=self.policy, eager=eager, build=build)

    def _whole(self, data: dict[str, Arrays], scope: TraceScope | None) -> Batches:
        if set().union(*self.ranks.gather(set(data))) != set(self.terms.by_name):
            raise ValueError("X is empty on every rank. Pass at least one example.")
        self.ranks.synchronize(self, {})
        return super()._whole(data, scope)

    def epoch(self, loader: Loader) -> Logs:
        self.ranks.synchronize(self, {})
        return super().epoch(loader)

    def _losses(self, step: StepResult) -> Logs:
        shares = self.ranks.gather(super()._losses(step))
        return {name: sum(own.get(name, 0.0) for own in shares) for name in ("loss", *self.terms.by_name)}

    @contextlib.contextmanager
    def _summing(self) -> Iterator[None]:
        with super()._summing(), self.ranks.fair_threads():
            self._exchange.restart(self.ranks.all_reduce)
            self.ranks.gather(None)  # to hear of any error so far
            try:
                yield
            except StoppedByAnotherRank:
                self.ranks.gather(None)  # which raises that rank's error
                raise
            except BaseException:
                self._exchange.abandon()
                raise

    def _add_up(self, batches: Batches) -> StepResult:
        self.ranks.heed_interrupt()
        exchange, outputs = self._exchange, {}
        for term in self.terms.by_name:
            positions = self._positions[group_of(term)]
            exchange.own_examples = batches[term].size if term in batches else 0
            exchange.send_until(min(positions.start + 1, positions[-1]))  # the count, where there is one
            if term in batches:
                outputs[term] = batches[term].run()
            exchange.send_until(positions[-1])
            exchange.send()
        *others, last = self.terms.by_name
        examples = {term: int(to_numpy(self._sums[group_of(term)][HEADER])[0, 0]) for term in others}
        return StepResult.of(batches, outputs, examples | {last: exchange.examples})


class StagedEngine:
    """Compiled code that waits for sums over all ranks. It takes one batch a run.

    Each stage of its graph is filed under the number of messages that must be sent before it.
    """

    def __init__(self, stages: dict[int, Engine], outputs: list[str], exchange: Exchange) -> None:
        self._stages, self._outputs, self._exchange = stages, outputs, exchange

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None) -> Result:
        with self._exchange.backend.active():
            known = {name: array if order is None else array[order] for name, array in data.items()}
        for number, stage in self._stages.items():
            self._exchange.send_until(number)
            known |= self._exchange.queue.run_on(stage, known, batch_size, None)
        return Result({name: known[name] for name in self._outputs}, finite=True)  # the queue knows better
