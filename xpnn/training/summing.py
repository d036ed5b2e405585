"""Steps whose gradients are summed before the update: over the terms of the loss, and over the ranks of an MPI job."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from xpnn.backend import Arrays, Backend
from xpnn.data.sources import Part
from xpnn.engines.compiling import tracing_once
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.protocol import Engine, Result
from xpnn.engines.running import Runner
from xpnn.nn.optimizers import Optimizer
from xpnn.training.state import TrainingState
from xpnn.training.step import FACTORS, Apply, SumGradients
from xpnn.training.sums import Batch, Summed, Sums, factor_group, group_of
from xpnn.training.terms import Terms

NO_ROWS = Part({}, np.empty(0, np.int64))


class Stream(NamedTuple):
    """One term's examples in an epoch."""

    runs: Iterable[Part]
    batch_size: int
    """The most that a step takes."""
    predicts: bool
    record: Callable[[Part, Arrays], None]
    """Is given each run and its outputs, once all of it has been trained on."""
    spread: tuple[int, int] | None = None
    """So many examples are to be spread evenly over so many steps."""


class SummingStepper:
    """Runs each term's graph on its batch, and then the optimizer's."""

    def __init__(
        self, state: TrainingState, terms: Terms, optimizer: Optimizer, sums: Sums, policy: CompilePolicy
    ) -> None:
        self._state, self._terms, self._sums, self._policy, net = state, terms, sums, policy, state.net
        self._no_batch = {"X": net.options.backend.asarray(np.zeros((1, 1), net.dtype))}
        self._runners: dict[tuple[str, bool], Runner] = {}
        self._groups = sums.groups | factor_group(state, terms)
        self._use(optimizer)
        self.set_update(terms.factors, optimizer)

    def set_update(self, factors: dict[str, float], optimizer: Optimizer) -> None:
        """Change how the sums are applied. The terms' own runners stay."""
        dtype = self._state.net.dtype
        self._groups[FACTORS].assign({group_of(term): np.full((1, 1), each, dtype) for term, each in factors.items()})
        if optimizer is not self._apply.optimizer:
            self._use(optimizer)

    def _use(self, optimizer: Optimizer) -> None:
        net = self._state.net
        self._apply = Apply(optimizer, tuple(self._sums.groups), net.model.statistics())
        self._applying = Runner(self._apply, self._state.groups | self._groups, net.options, policy=self._policy)

    @property
    def compiled(self) -> bool:
        """Whether the gradients come from compiled code."""
        return any(runner.compiled for runner in self._runners.values())

    def runners(self, predicts: dict[str, bool]) -> dict[str, Runner]:
        """That of each term, and under "" that of the update."""
        return {term: self._runner(term, predicts[term]) for term in self._terms.by_name} | {"": self._applying}

    def _runner(self, term: str, predicts: bool) -> Runner:
        if (term, predicts) not in self._runners:
            function = SumGradients(self._terms.by_name[term], group_of(term), predicts)
            self._runners[term, predicts] = self._sums.runner(function, self._policy)
        return self._runners[term, predicts]

    def epoch(self, streams: dict[str, Stream]) -> None:
        """Take steps until the examples of every term have run out, on every rank."""
        backend = self._state.net.options.backend
        cursors = {term: _Cursor(stream, self._runner(term, stream.predicts)) for term, stream in streams.items()}
        with self._updating(), tracing_once():
            while self._update(summed := self._sums.add_up({term: each.next() for term, each in cursors.items()})):
                for term, outputs in summed.outputs.items():
                    cursors[term].collect(outputs, backend)

    def step(self, data: dict[str, Arrays]) -> Summed:
        """Take one step, with all of each term's data as its batch."""
        with self._updating():
            self._update(summed := self._add_up(data))
        return summed

    def gradients(self, data: dict[str, Arrays]) -> tuple[Summed, Arrays]:
        """What `step` gives, and the gradients that it would apply. Nothing changes."""
        with self._sums.block():
            summed = self._add_up(data)
        if not summed.finite:
            raise FloatingPointError("The loss or a gradient is not finite. Scale the inputs and targets.")
        backend = self._state.net.options.backend
        with backend.active():
            return summed, self._apply.gradients(backend.xp, {name: dict(g) for name, g in self._groups.items()})

    def _add_up(self, data: dict[str, Arrays]) -> Summed:
        batches = {term: _whole(self._runner(term, False), own) for term, own in data.items()}
        if not all((summed := self._sums.add_up(batches)).examples.values()):
            self._sums.stop()
            raise ValueError("X is empty on every rank. Pass at least one example.")
        return summed

    @contextlib.contextmanager
    def _updating(self) -> Iterator[None]:
        """A block of steps, which leaves the state finite."""
        try:
            with self._sums.block():
                yield
                self._require(self._sums.is_finite())
        except BaseException:
            if not self._state.is_finite():
                self._state.roll_back()
            raise

    def _update(self, summed: Summed) -> bool:
        """Apply the sums, and say whether any examples were behind them."""

        def run() -> Result:
            if not (result := self._sums.run(self._applying, self._no_batch)).finite:
                self._sums.stop()
            return result

        self._require(summed.finite)
        if examples := sum(summed.examples.values()):  # of all ranks, so that all would go back to the same step
            self._state.update(run, examples)
        return examples > 0

    def _require(self, is_finite: bool) -> None:
        if not is_finite:
            self._sums.stop()
            raise self._state.diverged(at_once=self._state.steps == 0)


def _whole(runner: Runner, data: Arrays) -> Batch:
    return Batch(lambda: runner, data, data["X"].shape[0] if data else 0)


class _Cursor:
    """Cuts a stream's runs into batches, and puts their outputs together again."""

    def __init__(self, stream: Stream, runner: Runner) -> None:
        self._runner, self._stream, self._runs = runner, stream, iter(stream.runs)
        self._run, self._position, self._length = NO_ROWS, 0, 0
        self._examples_left, self._steps_left = stream.spread or (0, 0)
        self._outputs: list[Arrays] = []
        self._engine: Engine | None = None

    def next(self) -> Batch:
        """The next batch, which is empty once the stream has ended."""
        if self._position == self._length:
            self._run, self._position, self._engine = next(self._runs, NO_ROWS), 0, None
            self._length = self._run.data["X"].shape[0] if self._run.order is None else len(self._run.order)
        (data, order), largest, start = self._run, self._stream.batch_size, self._position
        size = min(largest, -(-self._examples_left // self._steps_left)) if self._steps_left > 0 else largest
        self._position = stop = min(start + size, self._length)
        self._examples_left, self._steps_left = self._examples_left - (stop - start), self._steps_left - 1
        if stop - start == self._length:
            return Batch(lambda: self._runner, data, self._length, order)
        rows = np.arange(start, stop, dtype=np.int64) if order is None else order[start:stop]
        return Batch(self._engine_of_run, data, len(rows), rows)

    def _engine_of_run(self) -> Engine:
        """One engine serves the whole run, so that a shorter batch needs no code of its own."""
        self._engine = self._engine or self._runner.engine(self._run.data, self._stream.batch_size, self._run.order)
        return self._engine

    def collect(self, outputs: Arrays, backend: Backend) -> None:
        """Keep the batch's outputs, and report those of the run if this was its last."""
        self._outputs.append(outputs)
        if self._position == self._length:
            pieces, self._outputs = self._outputs, []
            if len(pieces) > 1:
                with backend.active():
                    outputs = {name: backend.xp.concat([piece[name] for piece in pieces]) for name in outputs}
            self._stream.record(self._run, outputs)
