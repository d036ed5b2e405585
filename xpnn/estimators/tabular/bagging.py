"""A bag is the members of one recipe, each on its own fold. They are judged together after each round."""

import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xpnn.backend import Arrays, Backend, to_numpy
from xpnn.engines.compiling import why_no_compiler
from xpnn.estimators.tabular.blending import HeldOut
from xpnn.estimators.tabular.member import Member
from xpnn.estimators.tabular.placement import gpu_predicts_sooner
from xpnn.estimators.tabular.recipes import MemberConfig
from xpnn.estimators.tabular.tasks import Task
from xpnn.network.network import Network

PATIENCE = 6  # rounds without a new best


class Fold(NamedTuple):
    """The rows that a member learns from, those that it holds out, and those of the latter that judge each round."""

    rows: np.ndarray
    held_out: np.ndarray
    judged: np.ndarray


@dataclass(frozen=True)
class SharedData:
    """What all bags share. Their folds are the same, so that their predictions can be blended."""

    task: Task
    data: Arrays
    held_out_inputs: np.ndarray
    judged: HeldOut
    options: dict[str, Any]


@dataclass(frozen=True, eq=False)
class BagCheckpoint:
    """Each member's weights after a round, and their outputs for the judged rows, or NaN where none held one out."""

    bag: "Bag"
    weights: list[Arrays]
    outputs: np.ndarray


class Bag:
    """They stop together, since all their held-out rows say more than those of each."""

    def __init__(
        self, name: str, config: MemberConfig, folds: list[Fold], seeds: list[int], shared: SharedData
    ) -> None:
        self.name, self.config, self.folds, self._seeds, self._shared = name, config, folds, seeds, shared
        self.errors: list[float] = []
        self.served = slice(None)
        """The members that become part of the model."""
        self._members: dict[int, Member] = {}
        self._judges: dict[int, Network] = {}
        self._results: list[list[tuple[Arrays, np.ndarray]]] = [[] for _ in folds]
        self._places = [np.searchsorted(shared.judged.rows, fold.judged) for fold in folds]
        self._repeats = np.bincount(np.concatenate(self._places), minlength=len(shared.judged.rows))

    @property
    def is_done(self) -> bool:
        rounds = len(self.errors)
        # Of equal errors the last counts, as accuracy may stand still while a rare class is being learned.
        is_stale = rounds > 0 and int(np.argmin(self.errors[::-1])) >= PATIENCE
        # An error that falls again was raised by the high learning rate, and not by overfitting.
        return rounds == self.config.rounds or (is_stale and not self.errors[-1] < self.errors[-2] < self.errors[-3])

    @property
    def checkpoints(self) -> list[BagCheckpoint]:
        """The best, and the last if that is another. One that is overfitted is often a good addition to a blend."""
        return list(dict.fromkeys([self._best, self._last]))

    def train(self, index: int, round: int, seconds: float, stop: threading.Event) -> tuple[Arrays, np.ndarray]:
        """A round of one member, on any thread: its weights afterwards, and its outputs for its judged rows."""
        shared, fold, config, data = self._shared, self.folds[index], self._config_of(index), self._data_of(index)
        if not round:
            self._members[index] = Member(config, fold.rows, shared.task.start, self._seeds[index], shared.options)
            self._members[index].announce(data, len(self.folds))
        member = self._members[index]
        weights = member.train(data, round, seconds, stop)
        if not round:
            self._judges[index] = Network._with_weights(self.config.layers, weights, **self._judge_options(member))
        return weights, self.predict(index, weights, fold.judged)

    def _config_of(self, index: int) -> MemberConfig:
        return self.config

    def _data_of(self, index: int) -> Arrays:
        return self._shared.data

    def _judge_options(self, member: Member) -> dict[str, Any]:
        """Those of the member, unless the CPU would be done with all its predictions before NVRTC was."""
        options, compiled = self._shared.options, member.learner.stepper.compiled
        # Each round is judged, and two checkpoints may go into the blend.
        rows = sum(self.config.rounds * len(fold.judged) + 2 * len(fold.held_out) for fold in self.folds)
        if options["backend"] == "cupy" and not gpu_predicts_sooner(self.config, rows):
            return {"backend": "numpy", "compile": compiled and not why_no_compiler(Backend())}
        return options | {"compile": compiled}

    def predict(self, index: int, weights: Arrays, rows: np.ndarray) -> np.ndarray:
        """A member's outputs for some held-out rows."""
        if not len(rows):
            return np.empty((0, len(self._shared.task.start)), np.float32)
        self._judges[index].set_weights(weights)
        return to_numpy(self._judges[index].predict(self._shared.held_out_inputs[rows]))

    def record(self, index: int, result: tuple[Arrays, np.ndarray]) -> None:
        """Take a member's next result, and judge a round once all have theirs. So the threads' timing has no say."""
        self._results[index].append(result)
        if self.is_done or not all(self._results):
            return
        weights, own_outputs = zip(*(results.pop(0) for results in self._results), strict=True)
        outputs = np.zeros((len(self._repeats), own_outputs[0].shape[1]), np.float32)
        for places, own in zip(self._places, own_outputs, strict=True):
            outputs[places] += own
        outputs /= np.where(self._repeats, self._repeats, np.nan)[:, None]
        self.errors.append(self._error(outputs))
        self._last = BagCheckpoint(self, list(weights), outputs)
        if self.errors[-1] == min(self.errors):
            self._best = self._last

    def finish(self) -> None:
        """Free all that only training needs."""
        self._members, self._results = {}, []
        self._judges = dict.fromkeys(self._judges, self._judges[0])  # each has its own memory for a batch

    def _error(self, outputs: np.ndarray) -> float:
        _, y, weights = self._shared.judged
        own = slice(None) if self._repeats.all() else self._repeats > 0
        return self._shared.task.error(outputs[own].__getitem__, y[own], weights[own])
