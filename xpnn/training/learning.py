"""Keeps a stepper and an evaluator that fit the present loss, optimizer and network."""

from typing import TypeAlias, cast

from xpnn.compiler.interpreted import forget_outdated_graphs
from xpnn.network.network import Network
from xpnn.nn.optimizers import Optimizer
from xpnn.training.evaluate import Evaluator
from xpnn.training.ranks import ONE_PROCESS, Ranks
from xpnn.training.state import TrainingState
from xpnn.training.steppers import stepper_class
from xpnn.training.steppers.base import Stepper
from xpnn.training.steppers.fused import FusedStepper
from xpnn.training.terms import Terms

PolicyCounts: TypeAlias = dict[str, tuple[float, int]]
"""The work counted so far in training and in evaluation. It decides which engine runs next, and so the rounding."""

NO_WORK: PolicyCounts = {"training": (0.0, 0), "evaluation": (0.0, 0)}


class Learner:
    """A training state, with what changes it and what judges it. The trainer and the estimators each hold one."""

    def __init__(self, net: Network, terms: Terms, optimizer: Optimizer, seed: int, ranks: Ranks = ONE_PROCESS) -> None:
        self.ranks = ranks
        self._kind = self._checked_kind(net, terms, optimizer)
        self.terms, self.optimizer = terms, optimizer
        self.state = TrainingState(net, optimizer, terms.unknowns(), seed, ranks.rank)
        self.build(NO_WORK)

    def _checked_kind(self, net: Network, terms: Terms, optimizer: Optimizer) -> type[Stepper]:
        kind: type[Stepper] = self.ranks.stepper_class(stepper_class(terms, optimizer), optimizer)
        kind.check(net, terms, optimizer)
        return kind

    def configure(self, terms: Terms, optimizer: Optimizer) -> None:
        """Go on with other settings. Code is compiled again only if a graph differs in more than its numbers."""
        self._kind = self._checked_kind(self.state.net, terms, optimizer)
        self.state.follow_network()
        self.state.reconfigure(self.optimizer, optimizer, terms.unknowns())
        self.terms, self.optimizer = terms, optimizer
        self._rebuild()

    def reweight(self, terms: Terms) -> None:
        """Go on with other loss weights, as may happen in every epoch."""
        self.terms = self._stepper.terms = self._evaluator.terms = terms

    def refresh(self) -> None:
        """Let pure pieces see the present values of what they read, and the network predict with those too."""
        forget_outdated_graphs()
        for runners in (self.stepper.built_runners, self._evaluator.built_runners, self.state.net._predictor.runners):
            for runner in list(runners.values()):
                runner.refresh()

    @property
    def stepper(self) -> Stepper:
        self._follow_network()
        return self._stepper

    @property
    def fused(self) -> FusedStepper:
        """The stepper, for an estimator with a single term that orders its own rows."""
        return cast(FusedStepper, self.stepper)

    @property
    def evaluator(self) -> Evaluator:
        self._follow_network()
        return self._evaluator

    def _follow_network(self) -> None:
        """A network that moves or gets another scaling also gets another predictor."""
        if self._predictor is not self.state.net._predictor:
            self.state.follow_network()
            self._rebuild()

    def _rebuild(self) -> None:
        was_compiled = self._stepper.compiled
        self.build(self.policy_counts() if self._groups is self.state.groups else NO_WORK)
        self._stepper.compiled = was_compiled

    def build(self, counts: PolicyCounts) -> None:
        """Make a stepper and an evaluator that have nothing compiled, and whose policies start from these counts."""
        state, net = self.state, self.state.net
        training = self.ranks.policy(net.options, state.groups, trains=True)
        evaluation = self.ranks.policy(net.options, {"weights": net.variables})
        training.seconds_saved, training.announced = counts["training"]
        evaluation.seconds_saved, evaluation.announced = counts["evaluation"]
        self.terms = self.terms.on(net)
        self._stepper = self._kind(state, self.terms, self.optimizer, training, self.ranks)
        self._evaluator = Evaluator(state, self.terms, evaluation)
        self._groups = state.groups
        self._predictor = net._predictor

    def policy_counts(self) -> PolicyCounts:
        policies = {"training": self._stepper.policy, "evaluation": self._evaluator.policy}
        return {kind: (policy.seconds_saved, policy.announced) for kind, policy in policies.items()}
