"""Runs batches of checked data: the one way in which the trainer and the estimators train a network."""

import functools
from typing import Any

import numpy as np

from xpnn.backend import Arrays
from xpnn.data.sources import InMemory, Source
from xpnn.engines.running import Runner
from xpnn.network.network import Network
from xpnn.nn.optimizers import Optimizer
from xpnn.nn.quasi_newton import QuasiNewton
from xpnn.training.line_search import Point
from xpnn.training.reduction import total
from xpnn.training.searching import SearchingStepper, check_searchable, warn_of_stall
from xpnn.training.state import TrainingState
from xpnn.training.step import Evaluate, TrainStep
from xpnn.training.strategy import Strategy
from xpnn.training.summing import Stream, SummingStepper
from xpnn.training.sums import Summed
from xpnn.training.terms import SOLE, Terms

ALONE = Strategy()
# An epoch is made of runs of about this many weights times examples, between which the progress bar moves.
WORK_PER_RUN = {"cupy": 1e12}
WORK_PER_CPU_RUN = 1e10


class Learner:
    """A training state, with the runners that change it and judge it. Epochs and history are the caller's."""

    def __init__(self, net: Network, terms: Terms, optimizer: Optimizer, seed: int, strategy: Strategy = ALONE) -> None:
        self.terms, self.optimizer, self.strategy, self.ranks = terms, optimizer, strategy, strategy.ranks
        check_searchable(net, optimizer, self.ranks)
        with self.ranks.together():
            self.state = TrainingState(net, optimizer, terms.unknowns(), seed, self.ranks.rank)
        self.compiled = False
        """Whether the latest steps were."""
        self._groups: object = None
        self._scaling: object = None
        self._runners: dict[tuple[Any, ...], Runner] = {}
        self._summing: SummingStepper | None = None
        self._searcher: SearchingStepper | None = None
        self.synchronize({})

    @property
    def net(self) -> Network:
        return self.state.net

    @property
    def examples_per_run(self) -> float:
        """How many the network goes through in some tenths of a second."""
        weights = self.net.variables.nbytes / np.dtype(self.net.dtype).itemsize
        return WORK_PER_RUN.get(self.net.backend, WORK_PER_CPU_RUN) / weights

    def configure(self, terms: Terms, optimizer: Optimizer) -> None:
        """Go on with other settings. Code is compiled again only if a graph differs in more than its numbers."""
        self._bind()
        if optimizer is not self.optimizer:
            check_searchable(self.net, optimizer, self.ranks)
        self.state.reconfigure(self.optimizer, optimizer, terms.unknowns())
        steppers, has_same_terms = (self._summing, self._searcher), terms.by_name is self.terms.by_name
        evaluating = {key: runner for key, runner in self._runners.items() if key[0] is Evaluate}
        self.terms, self.optimizer = terms, optimizer
        self._forget_runners()
        if has_same_terms and self._groups is self.state.groups:  # loss weights may change in every epoch
            self._runners, (self._summing, self._searcher) = evaluating, steppers
            for stepper in steppers:
                if stepper is not None:
                    stepper.set_update(terms.factors, optimizer)

    def _forget_runners(self) -> None:
        self._runners = {}
        self._summing = self._searcher = None
        self.searches = isinstance(self.optimizer, QuasiNewton)
        """Whether each step is a line search on all rows."""
        self.is_fused = SOLE in self.terms.by_name and not (self.strategy.always_sums or self.searches)

    def _bind(self) -> None:
        """Runners hold the state's addresses, so they are made anew once it has moved."""
        self.state.follow_network()
        if self._groups is not (groups := self.state.groups):
            self._groups, options = groups, self.net.options
            self._policies = {
                "training": self.strategy.policy(options, groups, trains=True),
                "evaluation": self.strategy.policy(options, {"weights": groups["weights"]}),
            }
            self._forget_runners()
        if self._scaling is not self.state.net.scaling:
            self._scaling, self.terms = self.net.scaling, self.terms.on(self.net)
            self._forget_runners()

    def policy_counts(self) -> dict[str, tuple[float, int]]:
        """The work counted so far. It decides which engine runs next, and so how results are rounded."""
        self._bind()
        return {kind: (policy.seconds_saved, policy.announced) for kind, policy in self._policies.items()}

    def resume_policies(self, counts: dict[str, tuple[float, int]]) -> None:
        """Choose engines as the learner did whose `policy_counts` these are."""
        self._bind()
        self._forget_runners()
        for kind, policy in self._policies.items():
            policy.seconds_saved, policy.announced = counts[kind]

    def synchronize(self, plan: dict[str, Any]) -> None:
        """A call begins, which under MPI all ranks make with the same `plan`."""
        self._bind()
        self.strategy.synchronize(self.state, self.terms, self.optimizer, plan)

    def announce(self, data: Arrays, examples: int, batch_size: int) -> None:
        """At least so many examples will be trained on. See `CompilePolicy.announce`."""
        self._bind()
        self._policies["training"].announce(data, examples, batch_size)

    def announce_evaluations(self, examples: int, times: int) -> None:
        """So many examples are likely to be evaluated so many times."""
        self._bind()
        self._policies["evaluation"].announce({}, times * examples, min(examples, self.net.predictor.batch_size))

    def step_runners(self, predicts: dict[str, bool]) -> dict[str, Runner]:
        """That of each term, and under "" that of the update if it has one of its own."""
        self._bind()
        if self.searches:
            return self.searcher().problem.runners
        return {SOLE: self._fused(predicts[SOLE])} if self.is_fused else self._summing_stepper().runners(predicts)

    def _fused(self, predicts: bool) -> Runner:
        if (TrainStep, predicts) not in self._runners:
            state, term = self.state, self.terms.by_name[SOLE]
            self._runners[TrainStep, predicts] = Runner(
                TrainStep(term, self.optimizer, predicts),
                state.groups,
                self.net.options,
                policy=self._policies["training"],
                interprets=term.needs_graph,
                steps_taken=lambda: state.steps,
            )
        return self._runners[TrainStep, predicts]

    def _summing_stepper(self) -> SummingStepper:
        self._bind()
        if self._summing is None:
            sums = self.strategy.sums(self.state, self.terms)
            self._summing = SummingStepper(self.state, self.terms, self.optimizer, sums, self._policies["training"])
        return self._summing

    def searcher(self) -> SearchingStepper:
        self._bind()
        self._searcher = self._searcher or SearchingStepper(self.state, self.terms, self.optimizer)
        return self._searcher

    def search(self, sources: dict[str, Source]) -> tuple[Point, Point]:
        """The points before and after a quasi-Newton optimizer's step, which are one if it finds no lower loss."""
        with self.net.lock.held():
            before, after = (searcher := self.searcher()).step(sources)
        self.compiled = searcher.compiled
        return before, after

    def train(self, data: Arrays, batch_size: int, order: np.ndarray | None = None, predicts: bool = False) -> Arrays:
        """Take a step of the sole term for each batch of the rows in `order`, and give the term's outputs for them."""
        with self.net.lock.held():
            self._bind()
            runner, examples = self._fused(predicts), data["X"].shape[0] if order is None else len(order)
            outputs = self.state.update(functools.partial(runner.run, data, batch_size, order), examples, batch_size)
        self.compiled = runner.compiled
        return outputs

    def epoch(self, streams: dict[str, Stream]) -> None:
        """Train on all of each term's examples."""
        self.synchronize({})
        if self.is_fused:
            runs, batch_size, predicts, record, _ = streams[SOLE]
            for run in runs:
                record(run, self.train(run.data, batch_size, run.order, predicts))
            return
        stepper = self._summing_stepper()
        with self.net.lock.held():
            stepper.epoch(streams)
        self.compiled = stepper.compiled

    def step(self, batches: dict[str, Arrays]) -> float:
        """Take one step with all of each term's data as its batch, and give the loss before it."""
        if self.searches:
            before, after = self.search({term: InMemory(data) for term, data in batches.items()})
            if after is before:
                warn_of_stall(self.state, self.optimizer)
            return before.loss
        shares = self.step_by_term(batches)
        return shares[SOLE] if self.is_fused else self._mean_loss(shares)

    def step_by_term(self, batches: dict[str, Arrays]) -> dict[str, float]:
        """`step` for an optimizer that does not search. It gives this rank's share of each term's mean loss."""
        if self.is_fused:
            examples = int(batches[SOLE]["X"].shape[0])
            return {SOLE: self.total(self.train(batches[SOLE], examples)) / examples}
        self.synchronize({})
        stepper = self._summing_stepper()
        with self.net.lock.held():
            summed = stepper.step(batches)
        self.compiled = stepper.compiled
        return self._shares(summed)

    def loss_and_gradients(self, batches: dict[str, Arrays]) -> tuple[float, Arrays]:
        """The loss that `step` would give, and the gradients that it would apply."""
        if self.searches:
            return self.searcher().loss_and_gradients({term: InMemory(data) for term, data in batches.items()})
        self.synchronize({})
        summed, grads = self._summing_stepper().gradients(batches)
        return self._mean_loss(self._shares(summed)), grads

    def _shares(self, summed: Summed) -> dict[str, float]:
        return {term: self.total(outputs) / summed.examples[term] for term, outputs in summed.outputs.items()}

    def _mean_loss(self, shares: dict[str, float]) -> float:
        return sum(self.ranks.gather(self.terms.total(shares)))

    def evaluate(
        self, data: Arrays, order: np.ndarray | None = None, predicts: bool = False, term: str = SOLE
    ) -> Arrays:
        """A term's outputs, with the network as it predicts."""
        self._bind()
        if (key := (Evaluate, term, predicts)) not in self._runners:
            function, policy = Evaluate(self.terms.by_name[term], predicts), self._policies["evaluation"]
            self._runners[key] = Runner(
                function, self.state.parameters(), self.net.options, policy=policy, interprets=function.term.needs_graph
            )
        outputs, finite = self._runners[key].run(data, self.net.predictor.batch_size, order)
        if not finite:
            raise FloatingPointError("The loss on this data is not finite. Scale it as the training data was scaled.")
        return outputs

    def total(self, outputs: Arrays) -> float:
        """The sum of the examples' losses."""
        return total(outputs["loss"], self.net.options.backend)
