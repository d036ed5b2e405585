"""Steps of a single term. One graph finds the gradients and applies them, so an engine takes many steps in a run."""

import math
from functools import cached_property

import numpy as np

from xpnn.backend import Arrays, to_numpy
from xpnn.data.sources import shuffled
from xpnn.engines.protocol import TraceScope
from xpnn.engines.running import Runner
from xpnn.nn.optimizers import Optimizer
from xpnn.training.inputs.loader import Loader, epochs_per_run
from xpnn.training.step import TrainStep
from xpnn.training.steppers.base import Stepper
from xpnn.training.steppers.summed import SummedStepper
from xpnn.training.terms import DEFAULT_TERM, Terms
from xpnn.training.totals import Logs, logs_of, total

MOST_STEPS, MOST_EAGER_STEPS = 1 << 13, 32  # of the short epochs that go together


class FusedStepper(Stepper):
    """Besides a stepper's methods, it has `train` and `train_epochs` for estimators that order their own rows."""

    @staticmethod
    def suits(terms: Terms, optimizer: Optimizer) -> bool:
        return terms.is_single

    def epoch(self, loader: Loader) -> Logs:
        if batches := loader.single_batch():  # to set up readers and totals takes longer than a small step
            return self.step(batches, loader.scope)
        totals, predicts = loader.totals(self.terms), bool(loader.metrics[DEFAULT_TERM])
        with loader.parts(DEFAULT_TERM, loader.rows_per_step) as parts:
            for part in parts:
                outputs = self.train(part.data, loader.rows_per_step, part.order, predicts, loader.scope)
                totals[DEFAULT_TERM].add(part, outputs)
        return logs_of(self.terms, totals)

    def step(self, batches: dict[str, Arrays], scope: TraceScope | None = None) -> Logs:
        data = batches[DEFAULT_TERM]
        examples = int(data["X"].shape[0])
        return {"loss": total(self.train(data, examples, scope=scope)["loss"]) / examples}

    def train(
        self,
        data: Arrays,
        batch_size: int,
        order: np.ndarray | None = None,
        predicts: bool = False,
        scope: TraceScope | None = None,
    ) -> Arrays:
        """Take a step for each batch of the rows in `order`, and give the term's outputs for them."""
        runner = self._runner(predicts)

        def run() -> tuple[Arrays, int]:
            outputs, finite = runner.run(data, batch_size, order, scope)
            if not finite:
                raise self.state.diverged(at_once=not np.isfinite(to_numpy(outputs["loss"])[:batch_size]).all())
            return outputs, outputs["loss"].shape[0]

        outputs = self.state.update(run)
        self.compiled = runner.compiled
        return outputs

    def epochs_at_once(self, loader: Loader) -> int:
        return self.most_epochs(loader.examples or 0, loader.rows_per_step) if loader.plain_data() else 1

    def most_epochs(self, examples: int, batch_size: int) -> int:
        """The most that `train_epochs` should be given."""
        runner, steps = self._runner(False), math.ceil(examples / batch_size)
        # Eagerly it pays only for a lone step. And where the user's code raises, the steps before that must stay.
        if not (runner.compiled or (steps == 1 and runner.is_pure)):
            return 1
        return epochs_per_run(self.state.net, examples, steps, MOST_STEPS if runner.compiled else MOST_EAGER_STEPS)

    def short_epochs(self, loader: Loader, count: int) -> list[Logs]:
        rows, first = loader.examples or 0, self.state.epoch
        rngs = [loader.rng(DEFAULT_TERM, loader.rows_per_step, epoch) for epoch in range(first, first + count)]
        orders = [np.arange(rows) if rng is None else shuffled(rows, rng) for rng in rngs]
        losses = self.train_epochs(loader.plain_data()[DEFAULT_TERM], loader.rows_per_step, orders, loader.scope)
        return [{"loss": loss} for loss in losses]

    def train_epochs(
        self, data: Arrays, batch_size: int, orders: list[np.ndarray], scope: TraceScope | None = None
    ) -> list[float]:
        """Take an epoch in each order of the rows, and give their mean losses."""
        examples = len(orders[0])
        batch_size = min(batch_size, examples)
        runs = orders if examples % batch_size else [np.concatenate(orders)]  # no batch may span two epochs
        losses = [to_numpy(self.train(data, batch_size, order, scope=scope)["loss"]) for order in runs]
        return [total(epoch) / examples for of_run in losses for epoch in of_run.reshape(-1, examples)]

    def gradients(self, batches: dict[str, Arrays]) -> tuple[float, Arrays]:
        return self._in_halves.gradients(batches)

    @cached_property
    def _in_halves(self) -> SummedStepper:
        """The fused graph never stores its gradients."""
        stepper = SummedStepper(self.state, self.terms, self.optimizer, self.policy, self.ranks)
        stepper.built_runners = self.built_runners
        return stepper

    def runners(self, predicts: dict[str, bool]) -> dict[str, Runner]:
        return {DEFAULT_TERM: self._runner(predicts[DEFAULT_TERM])}

    def _runner(self, predicts: bool) -> Runner:
        if predicts not in self.built_runners:
            state, term = self.state, self.terms.by_name[DEFAULT_TERM]
            self.built_runners[predicts] = Runner(
                TrainStep(term, self.optimizer, predicts),
                state.groups,
                state.net.options,
                policy=self.policy,
                interprets=term.needs_graph,
                steps_taken=lambda: state.steps,
            )
        return self.built_runners[predicts]
