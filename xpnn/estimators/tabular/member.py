"""One network of the ensemble, while it trains on its fold."""

import math
import threading
import time
from typing import Any

import numpy as np

from xpnn.backend import Arrays
from xpnn.estimators.tabular.recipes import MemberConfig
from xpnn.network.network import Network
from xpnn.training.learning import Learner
from xpnn.training.terms import Term, Terms

# The average of the weights keeps this share of itself each round. It predicts better than the weights ever do.
AVERAGE_MEMORY = 0.5
# Between stretches of about this many weights times examples, a time limit or Ctrl-C is heard.
WORK_PER_STRETCH = {"cupy": 2e10}
WORK_PER_CPU_STRETCH = 2e8


class Member:
    """Trains a round at a time, and keeps a running average of its weights."""

    def __init__(
        self, config: MemberConfig, rows: np.ndarray, start: np.ndarray, seed: int, options: dict[str, Any]
    ) -> None:
        self.config, self.rows = config, rows
        self.net = Network(config.layers, seed=seed, **options)
        # A category that is seldom seen keeps its first vector, which must not be noise.
        vectors = {name: np.zeros(W.shape) for name, W in self.net.variables.items() if ".E" in name}
        self.net.set_weights(vectors | {f"{len(config.layers) - 1}.b": start})
        self.learner = Learner(self.net, Terms.single(Term.of(self.net.model, config.loss)), config.optimizer, seed)
        self.learner.refresh()
        self._average = self.net.variables.to_numpy()
        self._rng, self._queue = np.random.default_rng([seed, 1]), rows[:0]

    def announce(self, data: Arrays, members: int) -> None:
        """Count the work to come. The members of a recipe share their compiled code, so the work of all repays it."""
        batch_size = self.config.batch_size
        self.learner.fused.policy.announce(data, members * self.config.steps * batch_size, batch_size)

    def _next_rows(self, count: int) -> np.ndarray:
        """The next rows of an endless series of shuffled epochs, so that every batch is full."""
        if len(self._queue) < count:
            epochs = np.tile(self.rows, (-(-count // len(self.rows)), 1))
            self._queue = np.concatenate([self._queue, self._rng.permuted(epochs, axis=1).ravel()])
        rows, self._queue = self._queue[:count], self._queue[count:]
        return rows

    def train(self, data: Arrays, round: int, seconds: float, stop: threading.Event) -> Arrays:
        """The average after a round's steps, or as many as `seconds` allow after a first stretch, which may compile."""
        batch_size, steps = self.config.batch_size, self.config.steps_per_round
        work = batch_size * sum(W.size for W in self._average.values())
        stretch = max(1, int(WORK_PER_STRETCH.get(self.net.backend, WORK_PER_CPU_STRETCH) / work))
        self.learner.state.lr_factor = self.config.lr_factor(round)
        deadline = math.inf
        for start in range(0, steps, stretch):
            self.learner.fused.train(data, batch_size, self._next_rows(min(stretch, steps - start) * batch_size))
            deadline = min(deadline, time.monotonic() + seconds)
            if stop.is_set() or time.monotonic() >= deadline:
                break
        memory = min(AVERAGE_MEMORY, round / (round + 3))  # the first rounds are soon out of date
        weights = self.net.variables.to_numpy()
        self._average = {name: memory * self._average[name] + (1 - memory) * W for name, W in weights.items()}
        return self._average
