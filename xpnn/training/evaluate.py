"""Judges the network as it predicts."""

import numpy as np

from xpnn.backend import Arrays
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.protocol import Scope
from xpnn.engines.running import Runner
from xpnn.training.inputs.loader import Loader
from xpnn.training.state import TrainingState
from xpnn.training.step import Evaluate
from xpnn.training.terms import DEFAULT_TERM, Terms
from xpnn.training.totals import Logs, logs_of


class Evaluator:
    """Runs each term forward. It is built anew together with the stepper, and `terms` is assigned as that one's is."""

    def __init__(self, state: TrainingState, terms: Terms, policy: CompilePolicy) -> None:
        self._state, self.terms, self.policy = state, terms, policy
        self.built_runners: dict[tuple[str, bool], Runner] = {}

    def announce(self, examples: int, times: int) -> None:
        """So many examples are likely to be evaluated so many times."""
        self.policy.announce({}, times * examples, min(examples, self._state.net.predictor.batch_size))

    def logs(self, loader: Loader) -> Logs:
        """The losses and the metrics on all of the loader's data."""
        totals = loader.totals(self.terms)
        for term, source in loader.sources.items():
            with source.parts() as parts:
                for part in loader.cut(term, parts, loader.rows_at_once(term)):
                    totals[term].add(part, self.outputs(*part, bool(loader.metrics[term]), term, loader.scope))
        return logs_of(self.terms, totals)

    def outputs(
        self,
        data: Arrays,
        order: np.ndarray | None = None,
        predicts: bool = False,
        term: str = DEFAULT_TERM,
        scope: Scope | None = None,
    ) -> Arrays:
        """A term's outputs for the rows in `order`."""
        net = self._state.net
        if (term, predicts) not in self.built_runners:
            function, groups = Evaluate(self.terms.by_name[term], predicts), self._state.parameters()
            self.built_runners[term, predicts] = Runner(
                function, groups, net.options, policy=self.policy, interprets=function.term.needs_graph
            )
        outputs, finite = self.built_runners[term, predicts].run(data, net.predictor.batch_size, order, scope)
        if not finite:
            raise FloatingPointError("The loss on this data is not finite. Scale it as the training data was scaled.")
        return outputs
