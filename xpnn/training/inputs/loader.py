"""How the data of each term is divided into an epoch's steps and runs, and shuffled."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpnn.backend import Arrays
from xpnn.data import windows
from xpnn.data.sources import InMemory, Part, Source
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.protocol import TraceScope
from xpnn.network.network import Network
from xpnn.training.inputs.data import on_device
from xpnn.training.metrics import Metric
from xpnn.training.ranks import Ranks
from xpnn.training.state import EXAMPLES_BETWEEN_SNAPSHOTS, TrainingState
from xpnn.training.terms import Terms
from xpnn.training.totals import Totals

# An epoch is made of runs of about this many weights times examples, between which the progress bar moves.
WORK_PER_CPU_RUN, WORK_PER_GPU_RUN = 1e10, 1e12
# Ctrl-C takes back all short epochs that go together, so they are to take some tenths of a second at most.
SHARE_OF_A_RUN, MOST_EXAMPLES = 0.5, 1 << 18
LARGEST_NETWORK = 1 << 22  # in bytes. A larger one's step outlasts the Python between epochs.
EXAMPLES_PER_UPDATE = 32  # which take about as long as the optimizer does


class Share(NamedTuple):
    """A term's part in the steps of an epoch."""

    batch_size: int
    repeats: int = 1
    """A term with fewer rows than the epoch has steps gives all of them to each."""
    examples: int = 0
    """How many are to be spread evenly over the steps. With 0, each batch is as large as it can be."""


@dataclass
class Loader:
    """The data of one call, with the metrics that it is judged by. Both are by term."""

    state: TrainingState
    ranks: Ranks
    sources: dict[str, Source]
    metrics: dict[str, dict[str, Metric]]
    batch_size: int | None
    """How many rows of the largest term a step takes. None asks for all."""
    shuffle: bool
    scope: TraceScope | None = None
    """That of all runs on this data, if none of the user's code comes between them."""
    on_progress: Callable[[int], None] | None = None
    """Is told of the largest term's examples as they are done."""

    def __post_init__(self) -> None:
        self.largest = max(self.sources, key=lambda term: self.sources[term].examples or 0)
        self.examples = self.sources[self.largest].examples
        """Those of the largest term, unless only reading can tell."""

    @property
    def rows_per_step(self) -> int:
        """The batch size, with a number in place of None."""
        if self.batch_size is None and self.examples is None:
            raise ValueError("batch_size=None takes all rows at once, which a series of chunks cannot give. Set one.")
        return self.batch_size or self.examples or 1

    def announce(self, policy: CompilePolicy, epochs: int) -> None:
        """Tell of the work to come."""
        if self.examples:
            source, examples = self.sources[self.largest], sum(each.examples or 0 for each in self.sources.values())
            rows_per_step = math.ceil(min(self.rows_per_step, self.examples) * examples / self.examples)
            policy.announce(source.data if isinstance(source, InMemory) else {}, epochs * examples, rows_per_step)

    def steps(self) -> int:
        """Those of an epoch, as far as the terms have to share them."""
        steps = 1 if self.batch_size is None else math.ceil((self.examples or 0) / self.batch_size)
        return max(1, *self.ranks.gather(steps)) if len(self.sources) > 1 else steps

    def share(self, term: str, steps: int) -> Share:
        """A term's part in so many steps."""
        rows = self.sources[term].examples
        if term == self.largest or not rows:
            return Share(self.rows_per_step)
        repeats = 1 if rows >= steps else steps
        return Share(math.ceil(rows * repeats / steps), repeats, rows * repeats)

    def batch_sizes(self) -> dict[str, int]:
        """The most rows that each term would give a step."""
        steps = self.steps()  # in which all ranks take part, whatever their batch sizes
        if self.batch_size is None and steps == 1:
            return {term: source.examples or sys.maxsize for term, source in self.sources.items()}
        return {term: self.share(term, steps).batch_size for term in self.sources}

    def rng(self, term: str, batch_size: int, epoch: int) -> np.random.Generator | None:
        """What shuffles a term, unless its rows stay in turn, as those of a lone batch do."""
        rows, number = self.sources[term].examples, list(self.sources).index(term)
        if not self.shuffle or (rows is not None and rows <= batch_size):
            return None
        seeds = [self.state.seed, epoch, self.ranks.rank]
        return np.random.default_rng([*seeds, number] if number else seeds)

    @contextlib.contextmanager
    def parts(self, term: str, batch_size: int) -> Iterator[Iterator[Part]]:
        """A term's rows for the coming epoch, in parts of whole batches that each make a run."""
        length = batch_size * math.ceil(self.run_length(term) / batch_size)
        with self.sources[term].parts(batch_size, self.rng(term, batch_size, self.state.epoch)) as parts:
            yield self.cut(term, parts, length if term == self.largest else sys.maxsize)

    def cut(self, term: str, parts: Iterable[Part], length: int) -> Iterator[Part]:
        """The same rows where the engines read them best, in parts of at most `length`."""
        for data, order in parts:
            for part in Part(on_device(self.state.net, data), order).runs(length):
                yield part
                if self.on_progress and term == self.largest:
                    self.on_progress(part.examples)

    def run_length(self, term: str) -> float:
        """The most rows that a run of training should take."""
        return min(max(EXAMPLES_BETWEEN_SNAPSHOTS, _examples_per_run(self.state.net)), self.rows_at_once(term))

    def rows_at_once(self, term: str) -> int:
        """The most that metrics allow. With many outputs, a run's predictions would be far larger than its X."""
        return max(1, windows.VALUES_PER_WINDOW // self.state.net.widths[-1]) if self.metrics[term] else sys.maxsize

    def plain_data(self) -> dict[str, Arrays]:
        """Each term's data, if all is in this process's memory and only losses are logged. Otherwise nothing."""
        if self.ranks.size > 1 or any(self.metrics.values()):
            return {}
        sources, net = self.sources.items(), self.state.net
        data = {term: on_device(net, source.data) for term, source in sources if isinstance(source, InMemory)}
        return data if len(data) == len(sources) else {}

    def single_batch(self) -> dict[str, Arrays]:
        """`plain_data`, if an epoch is one step."""
        return self.plain_data() if (self.examples or 0) <= self.rows_per_step else {}

    def totals(self, terms: Terms) -> dict[str, Totals]:
        """What adds up one pass."""
        net = self.state.net
        return {term: Totals(net, terms.by_name[term], self.metrics[term], self.ranks) for term in self.sources}


def _examples_per_run(net: Network) -> float:
    """How many the network goes through in some tenths of a second."""
    weights = net.variables.nbytes / np.dtype(net.dtype).itemsize
    return (WORK_PER_CPU_RUN if net.options.backend.is_cpu else WORK_PER_GPU_RUN) / weights


def epochs_per_run(net: Network, examples: int, steps: int, most_steps: int) -> int:
    """How many short epochs may go together, if each has so many examples and steps."""
    if net.variables.nbytes > LARGEST_NETWORK:
        return 1
    by_work = SHARE_OF_A_RUN * _examples_per_run(net) / (examples + EXAMPLES_PER_UPDATE * steps)
    return max(1, int(min(by_work, MOST_EXAMPLES / examples, most_steps / steps)))
