"""One pass over the data of every term, to train or to evaluate, and the logs that it leaves."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from xpnn.backend import Arrays
from xpnn.data.sources import Part, Source
from xpnn.training.data import placed
from xpnn.training.learner import Learner
from xpnn.training.metrics import Metric
from xpnn.training.state import EXAMPLES_BETWEEN_SNAPSHOTS
from xpnn.training.summing import Stream
from xpnn.training.terms import SOLE
from xpnn.training.totals import Totals

Logs: TypeAlias = dict[str, float]
"""The loss and the metrics of one pass, named as in the history."""

# An epoch is made of runs of about this many weights times examples, between which the progress bar moves.
WORK_PER_RUN = {"cupy": 1e12}
WORK_PER_CPU_RUN = 1e10


def train_epoch(
    learner: Learner,
    sources: dict[str, Source],
    metrics: dict[str, dict[str, Metric]],
    batch_size: int,
    shuffle: bool,
    on_progress: Callable[[int], None],
) -> Logs:
    """Train on every example once. `metrics` are by term, and `on_progress` is told of examples as they are done."""
    net, state = learner.net, learner.state
    weights = net.variables.nbytes / np.dtype(net.dtype).itemsize
    wanted = max(EXAMPLES_BETWEEN_SNAPSHOTS, WORK_PER_RUN.get(net.backend, WORK_PER_CPU_RUN) / weights)
    totals = {term: Totals(net, metrics[term]) for term in sources}

    def record(term: str, run: Part, outputs: Arrays) -> None:
        totals[term].add(run, outputs)
        on_progress(outputs["loss"].shape[0])

    with contextlib.ExitStack() as readers:
        streams = {}
        for term, source in sources.items():
            shuffles = shuffle and (source.examples is None or source.examples > batch_size)
            rng = np.random.default_rng([state.seed, state.epoch, learner.ranks.rank]) if shuffles else None
            length = batch_size * math.ceil(min(wanted, totals[term].rows_at_once) / batch_size)
            runs = _runs(learner, readers.enter_context(source.parts(batch_size, rng)), length)
            streams[term] = Stream(runs, batch_size, bool(metrics[term]), functools.partial(record, term))
        learner.epoch(streams)
    state.epoch += 1
    return _logs(learner, totals)


def evaluate(learner: Learner, sources: dict[str, Source], metrics: dict[str, dict[str, Metric]]) -> Logs:
    """The logs of the network as it predicts."""
    totals = {term: Totals(learner.net, metrics[term]) for term in sources}
    for term, source in sources.items():
        with learner.ranks.together(), source.parts() as parts:
            for run in _runs(learner, parts, totals[term].rows_at_once):
                totals[term].add(run, learner.evaluate(*run, predicts=bool(metrics[term]), term=term))
    return _logs(learner, totals)


def _runs(learner: Learner, parts: Iterable[Part], length: int) -> Iterator[Part]:
    return itertools.chain.from_iterable(Part(placed(learner.net, data), order).runs(length) for data, order in parts)


def log_names(metrics: dict[str, dict[str, Metric]]) -> list[str]:
    """The names in the logs of a pass over these terms."""
    names = (_log_name(term, name) for term, own in metrics.items() for name in ("loss", *own))
    return list(dict.fromkeys(["loss", *names]))


def _log_name(term: str, name: str) -> str:
    return name if term == SOLE else term if name == "loss" else f"{term}_{name}"


def _logs(learner: Learner, totals: dict[str, Totals]) -> Logs:
    means = {term: each.means(learner.ranks) for term, each in totals.items()}
    logs = {"loss": learner.terms.total({term: own["loss"] for term, own in means.items()})}
    return logs | {_log_name(term, name): value for term, own in means.items() for name, value in own.items()}
