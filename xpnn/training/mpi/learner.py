"""A learner whose every step is shared among the ranks of an MPI job."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpnn.backend import Arrays, to_numpy
from xpnn.engines.protocol import Engine, Function, Result
from xpnn.engines.runner import Runner
from xpnn.engines.variables import Variables
from xpnn.network.network import Network
from xpnn.nn.optimizers import Optimizer
from xpnn.training.fingerprint import fingerprint
from xpnn.training.learner import AND_PREDICT, GRADIENTS_NOT_FINITE, Learner
from xpnn.training.mpi import hardware
from xpnn.training.mpi.exchange import Exchange
from xpnn.training.mpi.stages import ReadyRunner, StagedRunner
from xpnn.training.mpi.step import GRADIENTS, Apply, Contribute, blank_messages, means_of
from xpnn.training.ranks import MpiRanks
from xpnn.training.step import Objective

NO_ROWS = np.empty(0, np.int64)


class ParallelLearner(Learner):
    """All ranks hold the same weights and make the same updates. One whose rows have run out adds zeros to the sums."""

    ranks: MpiRanks

    def __init__(self, net: Network, objective: Objective, optimizer: Optimizer, seed: int, ranks: MpiRanks) -> None:
        self.ranks = ranks
        self._agree({"back end": net.backend})
        if net.backend == "cupy":
            hardware.claim_gpu(net, ranks)
        net.scaling = ranks.from_first(net.scaling)
        with ranks.together():
            super().__init__(net, objective, optimizer, seed)
        self._fair_threads = hardware.fair_threads(ranks)
        self._exchange: Exchange | None = None
        self._edits_when_alike: int | None = None
        """The network's count of edits when all ranks last had the same state. None after any other change."""
        self.begin({})

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("A trainer on MPI cannot be pickled or copied. Save its network, or give fit a checkpoint.")

    def _agree(self, settings: dict[str, Any]) -> None:
        first, *others = self.ranks.gather(fingerprint(settings))
        for rank, theirs in enumerate(others, start=1):
            if different := [name for name in first if first[name] != theirs.get(name)]:
                raise ValueError(f"Ranks 0 and {rank} differ in their {', '.join(different)}. Give all ranks the same.")

    def begin(self, settings: dict[str, Any]) -> None:
        net = self.net
        own = {"layers": net.layers, "dtype": net.dtype, "scaling": net.scaling, "loss": self.objective.loss}
        self._agree(own | {"back end": net.backend, "optimizer": self.optimizer} | settings)
        self.follow_network()
        backend = self._connected().backend
        with net.custody.exclusive(), backend.active():
            for block in (*self.state["weights"].blocks, *self.state["optimizer"].blocks):
                self.ranks.comm.Bcast(on_host := to_numpy(block))
                block[...] = backend.asarray(on_host)
        self.keep()
        self._edits_when_alike = net.custody.edits

    def align(self, own_edits: int = 0) -> None:
        if any(self.ranks.gather(self.net.custody.edits - own_edits != self._edits_when_alike)):
            self.begin({})

    def keep(self) -> None:
        super().keep()
        self._edits_when_alike = None

    def configure(self, objective: Objective, optimizer: Optimizer) -> None:
        super().configure(objective, optimizer)
        self._edits_when_alike = None

    def _connected(self) -> Exchange:
        backend = self.net.options.backend
        if self._exchange is None or self._exchange.backend is not backend:
            all_reduce = hardware.choose_all_reduce(backend, self.ranks)
            self._exchange = Exchange(backend, blank_messages(self.net, self.objective), all_reduce)
            self._no_batch = {"X": backend.asarray(np.zeros((1, 1), self.net.dtype))}
        return self._exchange

    def _function(self, task: str) -> Function:
        if task.startswith("step"):
            return Contribute(self.objective, task.endswith(AND_PREDICT))
        return Apply(self.optimizer, self.net.model.statistics()) if task == "apply" else super()._function(task)

    def _new_runner(self, task: str) -> Runner:
        function, options = self._function(task), self.net.options
        if task.startswith("step"):
            return StagedRunner(function, self.state, options, self._connected())
        if task == "apply":
            return ReadyRunner(function, {**self.state, GRADIENTS: self._connected().messages[GRADIENTS]}, options)
        return ReadyRunner(function, {"weights": self.net.variables}, options)

    @contextlib.contextmanager
    def _talking(self, *, updates: bool) -> Iterator[None]:
        """A block in which messages are sent. An error in it on one rank is an error on all."""
        self.align(own_edits=int(updates))  # a caller that updates holds the network, which counts as an edit
        self._edits_when_alike = self.net.custody.edits
        exchange = self._connected()
        exchange.restart()
        with self.ranks.together(), self._fair_threads():
            try:
                self._applying = self.runner("apply").engine(self._no_batch, 1)
                yield
            except BaseException:
                exchange.abandon()
                raise

    def _engine(self, data: Arrays, batch_size: int, predicts: bool = False) -> Engine:
        runner = self.runner("step" + AND_PREDICT * predicts)
        engine = runner.engine(data, batch_size)
        self.compiled = runner.compiled
        return engine

    def _sum_gradients(self, engine: Engine | None, data: Arrays, rows: np.ndarray) -> Arrays:
        """Send all messages of one step, and give the outputs for this rank's rows. Without rows there is no engine."""
        self.ranks.heed_interrupt()
        exchange = self._connected()
        exchange.own_examples, last = len(rows), len(exchange.messages) - 1
        exchange.send_until(min(1, last))  # the count, where there is one
        outputs, finite = Result({}, True) if engine is None else engine.run(data, len(rows), rows)
        exchange.send_until(last)
        exchange.send(diverged=not finite)
        return outputs

    def _apply_gradients(self) -> None:
        exchange = self._connected()
        self._renew_snapshot()  # by the count of all ranks, so that all go back to the same step
        if exchange.has_diverged or not self._applying.run(self._no_batch, 1, None).finite:
            exchange.has_stopped = True
            raise self._diverged()
        self._unsaved_examples += math.ceil(exchange.examples / self.ranks.size)

    @contextlib.contextmanager
    def in_step_with_others(self) -> Iterator[None]:
        with self._talking(updates=True):
            yield
            while True:
                self._sum_gradients(None, {}, NO_ROWS)
                if not self._connected().examples:
                    break
                self._apply_gradients()

    def advance(
        self, data: Arrays, batch_size: int, order: np.ndarray | None, *, expected: bool = False, predicts: bool = False
    ) -> Arrays:
        order = _all_rows(data) if order is None else order
        engine, steps = self._engine(data, batch_size, predicts), []
        for start in range(0, len(order), batch_size):
            steps.append(self._sum_gradients(engine, data, order[start : start + batch_size]))
            self._apply_gradients()
        backend = self.net.options.backend
        with backend.active():
            return {name: backend.xp.concat([outputs[name] for outputs in steps]) for name in steps[0]}

    def _one_batch(self, data: Arrays, *, updates: bool) -> float:
        """Sum the gradients of the batch that all ranks' `data` make together, and give its mean loss."""
        rows = _all_rows(data)
        with self._talking(updates=updates):
            exchange = self._connected()
            outputs = self._sum_gradients(self._engine(data, len(rows)) if data else None, data, rows)
            if updates and exchange.examples:
                self._apply_gradients()
        if not exchange.examples:
            raise ValueError("X is empty on every rank. Pass at least one example.")
        return sum(self.ranks.gather(self.total(outputs["loss"]) if data else 0.0)) / exchange.examples

    def step(self, data: Arrays) -> float:
        return self._one_batch(data, updates=True)

    def gradients(self, data: Arrays) -> tuple[float, Variables]:
        loss, exchange = self._one_batch(data, updates=False), self._connected()
        if exchange.has_diverged:
            raise FloatingPointError(GRADIENTS_NOT_FINITE)
        means, statistics = means_of(exchange.messages[GRADIENTS].to_numpy()), self.net.model.statistics()
        return loss, Variables(exchange.backend, {name: dW for name, dW in means.items() if name not in statistics})


def _all_rows(data: Arrays) -> np.ndarray:
    return np.arange(data["X"].shape[0], dtype=np.int64) if data else NO_ROWS
