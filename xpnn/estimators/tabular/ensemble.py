"""Trains the members side by side, stops each recipe at its best round, and blends what they predict."""

import contextlib
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xpnn.backend import Arrays
from xpnn.estimators.tabular import recipes
from xpnn.estimators.tabular.encoding import Encoder
from xpnn.estimators.tabular.member import Member
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.tasks import Task
from xpnn.network.network import Network
from xpnn.system import limit_this_thread, thread_limit
from xpnn.training.data import prepare
from xpnn.training.progress import progress_bar

PATIENCE = 10  # rounds without a new best
# Of rounds this close to the best, the last is kept: averaging members takes back some of what each has overfitted.
TOLERANCE = 0.005
NUMBERS_PER_CHUNK = 1 << 22  # prediction encodes this many at a time


@dataclass(frozen=True)
class Ensemble:
    """A fitted model: the sum of its networks' outputs, each times a factor."""

    encoder: Encoder
    networks: list[Network]
    factors: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Logits or standardized quantities, for the rows of a schema's matrix."""
        inputs, *_, outputs = self.networks[0].widths
        total, step = np.zeros((len(X), outputs)), max(1, NUMBERS_PER_CHUNK // max(inputs, outputs))
        for start in range(0, len(X), step):
            chunk = self.encoder.transform(X[start : start + step]).astype(np.float64)
            for factor, net in zip(self.factors, self.networks, strict=True):
                total[start : start + step] += factor * net.predict(chunk)
        return total


@dataclass
class Group:
    """The members of one recipe. They stop together, since all their held-out rows say more than those of each."""

    name: str
    members: list[Member]
    errors: list[float] = field(default_factory=list)
    best_outputs: list[np.ndarray] = field(default_factory=list)

    @property
    def is_done(self) -> bool:
        rounds = len(self.errors)
        return rounds == self.members[0].config.rounds or (
            rounds > 0 and rounds - int(np.argmin(self.errors)) > PATIENCE
        )

    def end_round(self, outputs: list[np.ndarray], task: Task, sample: Sample) -> None:
        rows = np.concatenate([member.held_out for member in self.members])
        error = task.error(np.concatenate(outputs), sample.y[rows], sample.weights[rows])
        if error < (1 + TOLERANCE) * min(self.errors, default=math.inf):
            self.best_outputs = outputs
            for member in self.members:
                member.best = member.average
        self.errors.append(error)


class Training:
    """The making of an ensemble. Every recipe gets the same folds, so that their predictions can be blended."""

    def __init__(
        self,
        task: Task,
        sample: Sample,
        encoder: Encoder,
        members: int,
        max_epochs: int | None,
        rng: np.random.Generator,
        options: dict[str, Any],
    ) -> None:
        self.task, self.sample, self.encoder = task, sample, encoder
        self.inputs = encoder.fit_transform(sample, task.targets(sample), rng)
        chosen = list(recipes.RECIPES.items())[:members]
        folds = sample.folds(math.ceil(members / len(chosen)), rng, task.has_classes)
        self.groups = []
        for index, (name, recipe) in enumerate(chosen):
            own = folds[: len(range(index, members, len(chosen)))]
            config = recipe.configure(task, encoder, self.inputs, len(folds[0][0]), max_epochs)
            group = [Member(config, *fold, task.baseline(sample), int(rng.integers(2**63)), options) for fold in own]
            self.groups.append(Group(name, group))

    def run(self, deadline: float, show: bool | None) -> Ensemble:
        """Train until every recipe has stopped. As `deadline` nears, rounds get shorter so that all still happen."""
        first = self.groups[0].members[0]
        weights = None if np.ptp(self.sample.weights) == 0 else self.sample.weights
        data = prepare(first.net, first.config.loss, self.inputs, self.sample.y, weights)
        for group in self.groups:
            for member in group.members:
                member.announce(data, len(group.members))
        members, stop = sum(len(group.members) for group in self.groups), threading.Event()
        cores = thread_limit() if first.net.backend == "numpy" else 1
        threads, rounds = min(cores, members), max(group.members[0].config.rounds for group in self.groups)
        with contextlib.ExitStack() as endings:
            bar = endings.enter_context(progress_bar(show, total=rounds, unit=" rounds"))
            pool = ThreadPoolExecutor(threads, initializer=limit_this_thread, initargs=(cores // threads,))
            endings.callback(pool.shutdown, cancel_futures=True)
            endings.callback(stop.set)
            for round in range(rounds):
                groups = [group for group in self.groups if not group.is_done]
                seconds = (deadline - time.monotonic()) / (rounds - round)
                if not groups or (round and seconds <= 0):
                    break
                seconds /= math.ceil(sum(len(group.members) for group in groups) / threads)
                jobs = [[pool.submit(self._round, m, data, round, seconds, stop) for m in g.members] for g in groups]
                for group, own in zip(groups, jobs, strict=True):
                    group.end_round([job.result() for job in own], self.task, self.sample)
                bar.set_postfix({group.name: min(group.errors) for group in self.groups}, refresh=False)
                bar.update()
            bar.total = bar.n  # stopping early is finishing
        return self._blended(self.groups)

    def _round(self, member: Member, data: Arrays, round: int, seconds: float, stop: threading.Event) -> np.ndarray:
        member.train(data, round, seconds, stop)
        return member.predict(self.inputs)

    def _blended(self, groups: Sequence[Group]) -> Ensemble:
        shared = groups[-1].members  # the folds that every recipe has
        rows = np.concatenate([member.held_out for member in shared])
        outputs = np.stack([np.concatenate(group.best_outputs[: len(shared)]) for group in groups])
        shares = self.task.blend(outputs, self.sample.y[rows], self.sample.weights[rows])
        sizes = [len(group.members) for group in groups]
        networks = [member.finished() for group in groups for member in group.members]
        return Ensemble(self.encoder, networks, np.repeat(shares / sizes, sizes))
