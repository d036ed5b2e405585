"""Judges the network as it predicts."""

import math

import numpy as np

from xpnn.backend import Arrays
from xpnn.data.sources import Source
from xpnn.engines.mixing import Mixing
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.protocol import TraceScope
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
        self._mixing = {name: Mixing(Evaluate(term), state.parameters()) for name, term in terms.by_name.items()}

    def announce(self, examples: int, times: int) -> None:
        """So many examples are likely to be evaluated so many times."""
        self.policy.announce({}, times * examples, min(examples, self._state.net._predictor.batch_size))

    def logs(self, loader: Loader, training: Loader | None = None) -> Logs:
        """The losses and the metrics on all of the loader's data, in a fit on the data of `training`."""
        totals = loader.totals(self.terms)
        batch_sizes = (training if training and loader.batch_size else loader).batch_sizes()
        for term, source in loader.sources.items():
            size, predicts = batch_sizes[term], bool(loader.metrics[term])
            if self.needs_batches_of_training(source, size, term):
                # Always the first epoch's shuffle, so that the values can be compared.
                reading, length = source.parts(size, loader.rng(term, size, epoch=0)), size
            else:
                reading, length, size = source.parts(), 1, self._state.net._predictor.batch_size
            with reading as parts:
                for part in loader.cut(term, parts, length * max(1, loader.rows_at_once(term) // length)):
                    totals[term].add(part, self.outputs(*part, size, predicts, term, loader.scope))
        return logs_of(self.terms, totals)

    def needs_batches_of_training(self, source: Source, batch_size: int, term: str = DEFAULT_TERM) -> bool:
        """Whether the term may mix the examples, and would otherwise get other batches than these."""
        is_one_batch = (source.examples or math.inf) <= min(batch_size, self._state.net._predictor.batch_size)
        return not is_one_batch and self._mixing[term].on_source(source) is not False

    def outputs(
        self,
        data: Arrays,
        order: np.ndarray | None,
        batch_size: int,
        predicts: bool = False,
        term: str = DEFAULT_TERM,
        scope: TraceScope | None = None,
    ) -> Arrays:
        """A term's outputs for the rows in `order`."""
        net = self._state.net
        if (term, predicts) not in self.built_runners:
            function, groups = Evaluate(self.terms.by_name[term], predicts), self._state.parameters()
            self.built_runners[term, predicts] = Runner(
                function, groups, net.options, policy=self.policy, interprets=function.term.needs_graph
            )
        outputs, finite = self.built_runners[term, predicts].run(data, batch_size, order, scope)
        if not finite:
            raise FloatingPointError("The loss on this data is not finite. Scale it as the training data was scaled.")
        return outputs
