"""One pass over the data of every term, to train or to evaluate."""

import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from xpnn.backend import Arrays
from xpnn.data.sources import InMemory, Part, Source, shuffled
from xpnn.training import short_epochs
from xpnn.training.data import placed
from xpnn.training.learner import Learner
from xpnn.training.logs import Logs, log_name
from xpnn.training.metrics import Metric
from xpnn.training.state import EXAMPLES_BETWEEN_SNAPSHOTS
from xpnn.training.summing import Stream
from xpnn.training.terms import SOLE
from xpnn.training.totals import Totals


class Epochs:
    """The passes of one fit over its training data. `metrics` are by term."""

    def __init__(self, learner: Learner, sources: dict[str, Source], metrics: dict[str, dict[str, Metric]]) -> None:
        self._learner, self._sources, self._metrics = learner, sources, metrics
        if len(sources) > 1 and (chunked := [term for term, source in sources.items() if source.examples is None]):
            raise TypeError(
                f"The data of the term {chunked[0]!r} is a series of chunks, but each step takes a share of every "
                "term's rows, so their number must be known. Pass arrays, which may be memory maps."
            )
        self._largest = max(sources, key=lambda term: sources[term].examples or 0)
        self.examples = sources[self._largest].examples
        """Those of the largest term, unless only reading can tell."""
        self.stalled = False
        """Whether the latest epoch was a line search that found no lower loss."""
        self._examples_per_run = learner.examples_per_run

    def batch_size(self, asked: int | None) -> int:
        """How many rows of the largest term a step takes. None asks for all."""
        if asked is None and self.examples is None and not self._learner.searches:
            raise ValueError("batch_size=None takes all rows at once, which a series of chunks cannot give. Set one.")
        return asked or self.examples or 1

    def announce(self, epochs: int, batch_size: int) -> None:
        """Tell the learner of the work to come."""
        if self.examples and not self._learner.searches:
            source, examples = self._sources[self._largest], sum(s.examples or 0 for s in self._sources.values())
            rows_per_step = math.ceil(min(batch_size, self.examples) * examples / self.examples)
            self._learner.announce(
                source.data if isinstance(source, InMemory) else {}, epochs * examples, rows_per_step
            )

    def train(self, batch_size: int, shuffle: bool, on_progress: Callable[[int], None]) -> Logs:
        """Train on every example once. `on_progress` is told of the largest term's examples as they are done."""
        learner, state = self._learner, self._learner.state
        if learner.searches:
            return self._search(on_progress)
        if batches := self._one_batch(batch_size):  # to set up streams and totals takes longer than a small step
            losses = learner.step_by_term(batches)
            state.epoch += 1
            on_progress(self.examples or 0)
            return {"loss": learner.terms.total(losses)} | losses
        totals = {term: Totals(learner, term, self._metrics[term]) for term in self._sources}
        steps = math.ceil((self.examples or 0) / batch_size)
        steps = max(1, *learner.ranks.gather(steps)) if len(totals) > 1 else steps

        def record(term: str, run: Part, outputs: Arrays) -> None:
            totals[term].add(run, outputs)
            if term == self._largest:
                on_progress(outputs["loss"].shape[0])

        with contextlib.ExitStack() as readers:
            streams = {}
            for number, (term, source) in enumerate(self._sources.items()):
                rows, leads = source.examples, term == self._largest
                repeats = 1 if leads or not rows or rows >= steps else steps
                size = batch_size if leads or not rows else math.ceil(rows * repeats / steps)
                rng = self._rng(state.epoch, number, size, shuffle)
                longest = min(max(EXAMPLES_BETWEEN_SNAPSHOTS, self._examples_per_run), totals[term].rows_at_once)
                length = size * math.ceil(longest / size) if leads else sys.maxsize
                runs = _runs(learner, readers.enter_context(source.parts(size, rng)), length)
                spread = None if leads or not rows else (rows * repeats, steps)
                streams[term] = Stream(
                    [*runs] * repeats if repeats > 1 else runs,
                    size,
                    bool(self._metrics[term]),
                    functools.partial(record, term),
                    spread,
                )
            learner.epoch(streams)
        state.epoch += 1
        return _logs(learner, totals)

    def _search(self, on_progress: Callable[[int], None]) -> Logs:
        """One iteration of a quasi-Newton optimizer. Its logs are those of the weights that it ends with."""
        learner = self._learner
        before, point = learner.search(self._sources)
        self.stalled = point is before
        learner.state.epoch += 1
        on_progress(self.examples or 0)
        measured = {term: source for term, source in self._sources.items() if self._metrics[term]}
        logs = evaluate(learner, measured, self._metrics) if measured else {}
        return logs | point.by_term | {"loss": point.loss}

    def _one_batch(self, batch_size: int) -> dict[str, Arrays]:
        """Each term's data, if an epoch is one step of one process that logs only its losses. Otherwise nothing."""
        learner, sources = self._learner, self._sources
        if learner.ranks.size > 1 or (self.examples or 0) > batch_size or any(self._metrics.values()):
            return {}
        data = {term: placed(learner.net, each.data) for term, each in sources.items() if isinstance(each, InMemory)}
        return data if len(data) == len(sources) else {}

    def at_once(self, batch_size: int) -> int:
        """How many epochs `train_several` may take."""
        source = self._sources[self._largest]
        if not isinstance(source, InMemory) or self._metrics[self._largest] or self._learner.ranks.size > 1:
            return 1
        return short_epochs.how_many(self._learner, source.examples, batch_size)

    def train_several(self, epochs: int, batch_size: int, shuffle: bool) -> list[float]:
        """The mean losses of so many calls of `train`, with the same steps."""
        learner, source = self._learner, self._sources[SOLE]
        assert isinstance(source, InMemory)
        rows, first = source.examples, learner.state.epoch
        rngs = [self._rng(first + n, 0, batch_size, shuffle) for n in range(epochs)]
        orders = [np.arange(rows, dtype=np.int64) if rng is None else shuffled(rows, rng) for rng in rngs]
        losses = short_epochs.train(learner, placed(learner.net, source.data), batch_size, orders)
        learner.state.epoch += epochs
        return losses

    def _rng(self, epoch: int, number: int, batch_size: int, shuffle: bool) -> np.random.Generator | None:
        """What shuffles the term of that number, unless its rows stay in turn, as those of a lone batch do."""
        learner, rows = self._learner, [*self._sources.values()][number].examples
        if not shuffle or (rows is not None and rows <= batch_size):
            return None
        return np.random.default_rng([learner.state.seed, epoch, learner.ranks.rank, *[number] * (number > 0)])


def evaluate(learner: Learner, sources: dict[str, Source], metrics: dict[str, dict[str, Metric]]) -> Logs:
    """The logs of the network as it predicts."""
    totals = {term: Totals(learner, term, metrics[term]) for term in sources}
    for term, source in sources.items():
        with learner.ranks.together(), source.parts() as parts:
            for run in _runs(learner, parts, totals[term].rows_at_once):
                totals[term].add(run, learner.evaluate(*run, predicts=bool(metrics[term]), term=term))
    return _logs(learner, totals)


def _runs(learner: Learner, parts: Iterable[Part], length: int) -> Iterator[Part]:
    return itertools.chain.from_iterable(Part(placed(learner.net, data), order).runs(length) for data, order in parts)


def _logs(learner: Learner, totals: dict[str, Totals]) -> Logs:
    means = {}
    for term, each in totals.items():
        with learner.ranks.together():  # a user's metric may fail on one rank alone
            means[term] = each.means()
    logs = {"loss": learner.terms.total({term: own["loss"] for term, own in means.items()})}
    return logs | {log_name(term, name): value for term, own in means.items() for name, value in own.items()}
