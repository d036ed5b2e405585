"""Steps in two halves: each term's graph writes the sums of its gradients, and the optimizer's applies their total."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpnn.backend import Arrays
from xpnn.data.sources import Part
from xpnn.engines.protocol import TraceScope
from xpnn.engines.queue import RunQueue
from xpnn.engines.running import Runner
from xpnn.engines.variables import Variables
from xpnn.nn.optimizers import Optimizer
from xpnn.training.inputs.loader import Loader, epochs_per_run
from xpnn.training.step import FACTORS, HEADER, Apply, SumGradients, blank_sums, group_of, no_batch
from xpnn.training.steppers.base import RowsRunner, Stepper
from xpnn.training.terms import Terms
from xpnn.training.totals import Logs, logs_of, total

# A run's outputs are kept until it ends, and each of its steps is some calls from Python.
MOST_EXAMPLES_PER_RUN, MOST_STEPS_PER_RUN = 1 << 20, 1 << 11


class Batch(NamedTuple):
    """One term's examples in one step."""

    size: int
    run: Callable[[], Arrays]
    """Writes their sums, and gives their outputs."""
    completes: Part | None = None
    """The targets of the part of an epoch whose last batch this is."""


Batches: TypeAlias = dict[str, Batch]
"""By term. A term whose rows have run out is left out."""


class StepResult(NamedTuple):
    """What came of summing the gradients of some batches, by term."""

    outputs: dict[str, Arrays]
    examples: dict[str, int]
    completed: dict[str, Part]

    @classmethod
    def of(cls, batches: Batches, outputs: dict[str, Arrays], examples: dict[str, int]) -> "StepResult":
        return cls(outputs, examples, {term: each.completes for term, each in batches.items() if each.completes})


class SummedStepper(Stepper):
    """Takes any number of terms. As an engine does, it takes many steps in a run, and then waits for a GPU once."""

    def __init__(self, *setup: Any) -> None:
        super().__init__(*setup)
        net, backend = self.state.net, self.state.net.options.backend
        self.queue = RunQueue(backend)
        self._sums = self._allocate_sums()
        self._sizes_in_headers: dict[str, int] = {}
        self._factors = Variables(backend, {group: np.ones((1, 1), net.dtype) for group in self._sums})
        self._weighted_as: Terms | None = None
        """The terms whose loss weights `_factors` holds."""
        self._apply = Apply(self.optimizer, tuple(self._sums), net.model.statistics())
        groups = self.state.groups | self._sums | {FACTORS: self._factors}
        self._applying = self.built_runners[Apply] = Runner(self._apply, groups, net.options, policy=self.policy)
        self._no_batch = {name: backend.asarray(array) for name, array in no_batch(self.state).items()}

    def _allocate_sums(self) -> dict[str, Variables]:
        backend = self.state.net.options.backend
        return {group_of(term): Variables(backend, blank_sums(self.state)) for term in self.terms.by_name}

    @staticmethod
    def suits(terms: Terms, optimizer: Optimizer) -> bool:
        return True

    def epoch(self, loader: Loader) -> Logs:
        if batches := loader.single_batch():  # to set up readers and totals takes longer than a small step
            return self.step(batches, loader.scope)
        totals, steps, scope = loader.totals(self.terms), loader.steps(), loader.scope or TraceScope()
        most_examples = min(loader.run_length(loader.largest), MOST_EXAMPLES_PER_RUN)
        pieces: dict[str, list[Arrays]] = {term: [] for term in totals}
        with contextlib.ExitStack() as readers:
            by_term = [self._cut(loader, term, steps, readers, scope) for term in totals]
            by_step = (dict(filter(None, batches)) for batches in itertools.zip_longest(*by_term))
            while True:
                for step in self._run(by_step, scope, MOST_STEPS_PER_RUN, most_examples):
                    if not any(step.examples.values()):
                        return logs_of(self.terms, totals)
                    for term, outputs in step.outputs.items():
                        pieces[term].append(outputs)
                    for term, part in step.completed.items():
                        totals[term].add(part, _joined(pieces[term]))
                        pieces[term].clear()

    def _cut(
        self, loader: Loader, term: str, steps: int, readers: contextlib.ExitStack, scope: TraceScope
    ) -> Iterator[tuple[str, Batch]]:
        """A term's batches in an epoch of so many steps."""
        runner = self._summing_runner(term, predicts=bool(loader.metrics[term]))
        batch_size, repeats, examples_left = loader.share(term, steps)
        parts = readers.enter_context(loader.parts(term, batch_size))
        for part in list(parts) * repeats if repeats > 1 else parts:
            data, order = part
            targets = Part({name: data[name] for name in data if name != "X"}, order)  # X may be a file's window
            # One engine serves the whole part, so that a shorter batch needs no code of its own.
            engine, start, examples = None, 0, part.examples
            while start < examples:
                even_share = math.ceil(examples_left / steps) if examples_left > 0 and steps > 0 else batch_size
                size = min(batch_size, even_share, examples - start)
                if size == examples:
                    run = partial(self.queue.run, runner, data, size, order, scope)
                else:
                    rows = np.arange(start, start + size) if order is None else order[start : start + size]
                    engine = engine or runner.engine(data, batch_size, order, scope)
                    run = partial(self.queue.run_on, engine, data, size, rows)
                start, examples_left, steps = start + size, examples_left - size, steps - 1
                yield term, Batch(size, run, targets if start == examples else None)

    def step(self, batches: dict[str, Arrays], scope: TraceScope | None = None) -> Logs:
        return self._repeat(batches, scope, 1)[0]

    def epochs_at_once(self, loader: Loader) -> int:
        runners = self.runners(dict.fromkeys(loader.sources, False)).values()
        if not (all(runner.compiled for runner in runners) and loader.single_batch()):
            return 1
        examples = sum(source.examples or 0 for source in loader.sources.values())
        return epochs_per_run(self.state.net, examples, 1, MOST_STEPS_PER_RUN)

    def short_epochs(self, loader: Loader, count: int) -> list[Logs]:
        return self._repeat(loader.single_batch(), loader.scope, count)

    def _repeat(self, data: dict[str, Arrays], scope: TraceScope | None, steps: int) -> list[Logs]:
        return [self._losses(step) for step in self._run(itertools.repeat(self._whole(data, scope)), scope, steps)]

    def gradients(self, batches: dict[str, Arrays]) -> tuple[float, Arrays]:
        whole = self._whole(batches, None)
        with self._summing():
            step = self._add_up(whole)
        self.queue.download(step.outputs.values())
        if not self.queue.finite:
            raise FloatingPointError("The loss or a gradient is not finite. Scale the inputs and targets.")
        backend, groups = self.state.net.options.backend, self._sums | {FACTORS: self._factors}
        with backend.active():
            grads = self._apply.gradients(backend.xp, {name: dict(group) for name, group in groups.items()})
        return self._losses(step)["loss"], grads

    def _whole(self, data: dict[str, Arrays], scope: TraceScope | None) -> Batches:
        batches = {}
        for term, own in data.items():
            size = own["X"].shape[0]
            batches[term] = Batch(size, partial(self.queue.run, self._summing_runner(term), own, size, None, scope))
        return batches

    def _losses(self, step: StepResult) -> Logs:
        means = {term: total(outputs["loss"]) / step.examples[term] for term, outputs in step.outputs.items()}
        return {"loss": self.terms.total(means)} | means

    def _run(
        self, by_step: Iterator[Batches], scope: TraceScope | None, most_steps: int, most_examples: float = math.inf
    ) -> list[StepResult]:
        """Take steps, and give them with their outputs on the host. If the batches run out, the last has none."""
        queue, applying = self.queue, self._applying
        apply = partial(queue.run, applying, self._no_batch, 1, None, scope)

        def run() -> tuple[list[StepResult], int]:
            steps, examples = list[StepResult](), 0
            with self._summing():
                while True:
                    steps.append(self._add_up(next(by_step, {})))
                    count = sum(steps[-1].examples.values())
                    examples += count
                    if not (count and queue.finite) or len(steps) == most_steps or examples >= most_examples:
                        break
                    apply()
            fails_at_once = len(steps) == 1 and not queue.finite
            if count and queue.finite:  # outside the block, since no more sums follow
                apply()
            queue.download(outputs for step in steps for outputs in step.outputs.values())
            if not queue.finite:  # a GPU does not tell at which step
                first_loss = sum(total(outputs["loss"]) for outputs in steps[0].outputs.values())
                raise self.state.diverged(at_once=fails_at_once or not math.isfinite(first_loss))
            return steps, examples

        steps = self.state.update(run)
        self.compiled = any(runner.compiled for runner in self.built_runners.values() if runner is not applying)
        return steps

    def _summing(self) -> contextlib.AbstractContextManager[None]:
        """The block around the calls of `_add_up` in one run."""
        self.queue.reset()
        if self._weighted_as is not self.terms:
            factors, dtype = self.terms.factors.items(), self.state.net.dtype
            self._factors.assign({group_of(term): np.full((1, 1), factor, dtype) for term, factor in factors})
            self._weighted_as = self.terms
        return contextlib.nullcontext()

    def _add_up(self, batches: Batches) -> StepResult:
        """Fill each term's sums from its batch, or with zeros if it has none."""
        sizes = {term: batches[term].size if term in batches else 0 for term in self.terms.by_name}
        if batches and sizes != self._sizes_in_headers:
            written, self._sizes_in_headers = self._sizes_in_headers, {}  # until all are written
            for term, size in sizes.items() - written.items():
                header = {HEADER: np.array([[size], [0], [0]], self.state.net.dtype)}
                self._sums[group_of(term)].assign(header if size else blank_sums(self.state))
            self._sizes_in_headers = sizes
        return StepResult.of(batches, {term: batch.run() for term, batch in batches.items()}, sizes)

    def runners(self, predicts: dict[str, bool]) -> dict[str, Runner]:
        return {term: self._summing_runner(term, predicts[term]) for term in predicts} | {"": self._applying}

    def rows_runner(self, loader: Loader, term: str, data: Arrays, batch_size: int) -> RowsRunner:
        engine = self._summing_runner(term, bool(loader.metrics[term])).engine(data, batch_size, None, loader.scope)
        size = min(batch_size, data["X"].shape[0])
        return lambda rows: (engine.run(data, size, rows).outputs["loss"], self._sums[group_of(term)])

    def _summing_runner(self, term: str, predicts: bool = False) -> Runner:
        if (term, predicts) not in self.built_runners:
            function = SumGradients(self.terms.by_name[term], group_of(term), predicts)
            self.built_runners[term, predicts] = self._new_summing_runner(function)
        return self.built_runners[term, predicts]

    def _new_summing_runner(self, function: SumGradients) -> Runner:
        groups, options = self.state.groups | self._sums, self.state.net.options
        return Runner(function, groups, options, policy=self.policy, interprets=function.term.needs_graph)


def _joined(pieces: list[Arrays]) -> Arrays:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
