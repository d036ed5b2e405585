"""Trains the members side by side, stops each recipe at its best round, and joins them into one network."""

import contextlib
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xpnn import migration
from xpnn.backend import Arrays
from xpnn.estimators.tabular.blending import HeldOut, best_blend, with_doubt
from xpnn.estimators.tabular.encoding import Encoding
from xpnn.estimators.tabular.joining import joined
from xpnn.estimators.tabular.member import Member
from xpnn.estimators.tabular.metrics import NUMBERS_PER_CHUNK, SCORES
from xpnn.estimators.tabular.parts import Part
from xpnn.estimators.tabular.reading import Feature
from xpnn.estimators.tabular.recipes import RECIPES
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.target_means import TargetEncoder
from xpnn.estimators.tabular.tasks import Classification, Task
from xpnn.system import limit_this_thread, thread_limit
from xpnn.training.data import prepare
from xpnn.training.progress import progress_bar

PATIENCE = 10  # rounds without a new best
# Of rounds this close to the best, the last is kept: averaging members takes back some of what each has overfitted.
# It is a share of the error, but at most a share of what has been gained over a constant, which may be little.
TOLERANCE, TOLERANCE_OF_GAIN = 0.005, 0.02


class Trained(NamedTuple):
    """The layers of a fitted model, and what it answers for the held-out rows when only their members are asked."""

    parts: list[Part]
    rows: np.ndarray
    answers: np.ndarray
    errors: dict[str, list[float]]


class Team:
    """The members of one recipe. They stop together, since all their held-out rows say more than those of each."""

    def __init__(self, name: str, members: list[Member], task: Task, y: np.ndarray, weights: np.ndarray) -> None:
        self.name, self.members, self.task = name, members, task
        rows, self._repeats = np.unique(np.concatenate([member.held_out for member in members]), return_counts=True)
        self.held_out = HeldOut(rows, y[rows], weights[rows])
        self.errors: list[float] = []
        self.best_outputs = np.broadcast_to(task.start.astype(np.float32), (len(rows), len(task.start)))
        self._error_of_start = self._error(self.best_outputs)

    def _error(self, outputs: np.ndarray) -> float:
        return self.task.error(outputs.__getitem__, self.held_out.y, self.held_out.weights)

    @property
    def is_done(self) -> bool:
        rounds, planned = len(self.errors), self.members[0].config.rounds
        # Of equal errors the last counts, as accuracy may stand still while a rare class is being learned.
        return rounds == planned or (rounds > 0 and int(np.argmin(self.errors[::-1])) >= PATIENCE)

    def end_round(self, jobs: list[Future[np.ndarray]]) -> None:
        """Judge what each member has predicted. A row that several hold out gets their mean."""
        outputs = np.zeros(self.best_outputs.shape, np.float32)
        for member in self.members:
            outputs[np.searchsorted(self.held_out.rows, member.held_out)] += jobs.pop(0).result()
        outputs /= self._repeats[:, None]
        self.errors.append(self._error(outputs))
        best = min(self.errors)
        if self.errors[-1] <= best + min(TOLERANCE * best, TOLERANCE_OF_GAIN * max(0, self._error_of_start - best)):
            self.best_outputs = outputs
            for member in self.members:
                member.best = member.average


@dataclass(frozen=True)
class Settings:
    """The checked parameters of a fit. `options` are a network's."""

    members: int
    max_epochs: int | None
    deadline: float
    blends_by_metric: bool
    progress: bool | None
    options: dict[str, Any]


class Training:
    """The making of an ensemble. Every recipe gets the same folds, so that their predictions can be blended."""

    def __init__(
        self,
        task: Task,
        features: Sequence[Feature],
        sample: Sample,
        validation: Sample | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.task, self.settings = task, settings
        y, has_classes = task.targets(sample.y), isinstance(task, Classification)
        means = TargetEncoder(sample, task.summary(y, rng), rng)
        self.encoding, inputs = Encoding.learn(features, sample, means, has_classes)
        self._training = inputs, y, None if np.ptp(sample.weights) == 0 else sample.weights
        recipes = list(RECIPES.items())[: settings.members]
        count = math.ceil(settings.members / len(recipes))
        self._groups = sample.groups if validation is None and sample.groups.max() + 1 < len(sample) else None
        if validation is None:
            self._judged_inputs, judged = inputs, (y, sample.weights)
            folds = sample.folds(count, rng, has_classes)
        else:
            self._judged_inputs = self.encoding.apply(validation.X)
            judged = task.targets(validation.y), validation.weights
            folds = [(np.arange(len(sample)), np.arange(len(validation)))] * count
        self.teams = []
        for index, (name, recipe) in enumerate(recipes):
            config = recipe.configure(task, inputs, len(self.encoding.numbers), len(folds[0][0]), settings.max_epochs)
            own = folds[: len(range(index, settings.members, len(recipes)))]
            members = [Member(config, *fold, task.start, int(rng.integers(2**63)), settings.options) for fold in own]
            self.teams.append(Team(name, members, task, *judged))

    def run(self) -> Trained:
        """Train until every recipe has stopped. As the deadline nears, rounds get shorter so that all still happen."""
        first, stop = self.teams[0].members[0], threading.Event()
        data = prepare(first.net, first.config.loss, *self._training)
        for team in self.teams:
            for member in team.members:
                member.announce(data, len(team.members))
        cores = thread_limit() if first.net.backend == "numpy" else 1
        threads, rounds = min(cores, self.settings.members), max(team.members[0].config.rounds for team in self.teams)
        with contextlib.ExitStack() as endings:
            bar = endings.enter_context(progress_bar(self.settings.progress, total=rounds, unit=" rounds"))
            pool = ThreadPoolExecutor(threads, initializer=limit_this_thread, initargs=(cores // threads,))
            endings.callback(pool.shutdown, cancel_futures=True)
            endings.callback(stop.set)
            for round in range(rounds):
                teams = [team for team in self.teams if not team.is_done]
                seconds = (self.settings.deadline - time.monotonic()) / (rounds - round)
                if not teams or (round and seconds <= 0):
                    break
                seconds /= math.ceil(sum(len(team.members) for team in teams) / threads)
                jobs = [[pool.submit(self._round, m, data, round, seconds, stop) for m in t.members] for t in teams]
                for team, own in zip(teams, jobs, strict=True):
                    team.end_round(own)
                best, metric = min(min(team.errors) for team in self.teams), self.task.metric
                bar.set_postfix({f"held-out {metric}": 1 - best if metric in SCORES else best}, refresh=False)
                bar.update()
            bar.total = bar.n  # stopping early is finishing
        return self._blended()

    def _round(self, member: Member, data: Arrays, round: int, seconds: float, stop: threading.Event) -> np.ndarray:
        member.train(data, round, seconds, stop)
        return member.predict(self._judged_inputs)

    def _blended(self) -> Trained:
        first, *others = self.teams
        outputs, held_out = [first.best_outputs, *(_filled(team, first) for team in others)], first.held_out
        blend = best_blend(self.task, outputs, held_out, self.settings.blends_by_metric)
        if self._groups is not None:
            blend = with_doubt(blend, self.task, outputs, held_out, self._groups[held_out.rows])
        members = [
            (member.config.layers, member.best, share / len(team.members))
            for team, share in zip(self.teams, blend.shares, strict=True)
            for member in team.members
        ]
        bodies, W, b = joined(members)
        ending = self.task.ending(blend.gain[:, None] * W, blend.gain * b + blend.offset)
        answers, step = np.empty(outputs[0].shape), NUMBERS_PER_CHUNK // len(b) + 1
        for rows in (slice(start, start + step) for start in range(0, len(answers), step)):
            answers[rows] = self.task.answers(blend.of(outputs)(rows))
        errors = {team.name: team.errors for team in self.teams}
        return Trained([self.encoding.part(), bodies, *ending], held_out.rows, answers, errors)


def _filled(team: Team, first: Team) -> np.ndarray:
    """The team's best outputs. If it has one member fewer than the first team, that one's stand in for the fold."""
    if len(team.held_out.rows) == len(first.held_out.rows):
        return team.best_outputs
    outputs = first.best_outputs.copy()
    outputs[np.searchsorted(first.held_out.rows, team.held_out.rows)] = team.best_outputs
    return outputs


migration.serve_old_names(__name__)
