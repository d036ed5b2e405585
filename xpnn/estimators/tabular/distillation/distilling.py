"""Teaches a student on made-up rows, which are made as it goes."""

import math
import threading
import time
from dataclasses import replace

import numpy as np

from xpnn.backend import Arrays
from xpnn.estimators.tabular.distillation.made_up import Draw
from xpnn.estimators.tabular.distillation.monotonic import Signs
from xpnn.estimators.tabular.distillation.student import Size, Stage
from xpnn.estimators.tabular.distillation.teachers import Teacher
from xpnn.estimators.tabular.ensembling import Settings
from xpnn.estimators.tabular.joining import Ensemble
from xpnn.estimators.tabular.member import Member
from xpnn.estimators.tabular.preprocessing import Encoding
from xpnn.estimators.tabular.tasks import Classification, Task
from xpnn.nn.losses import CrossEntropy, Huber
from xpnn.training.progress import progress_bar

# The sizes suit the default settings, and tables up to these. Effort goes up with the rows, and down with the inputs.
USUAL_MEMBERS, USUAL_EPOCHS, USUAL_ROWS, USUAL_INPUTS = 40, 24, 10_000, 250
MOST_NUMBERS_KEPT = 1 << 25  # beyond this, new rows replace the oldest
FIRST_CHUNK, LARGEST_CHUNK = 256, 4096  # a slow teacher must show its pace before it overruns a time limit
NUMBERS_PER_CHUNK = 1 << 21
ROUNDS_OF_ASKING = 4
SHARE_FOR_ASKING = 0.7  # of the time that a limit leaves
WEIGHT_OF_SIDES = 0.2  # an error in the logarithm of an interval's side, beside one in units of that side


class Distillation:
    """Students of one teacher. A later one also learns from the rows that were made for the earlier ones."""

    def __init__(
        self,
        teacher: Teacher,
        task: Task,
        encoding: Encoding,
        inputs: np.ndarray,
        weights: np.ndarray,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self._teacher, self._task, self._settings, self._rng = teacher, task, settings, rng
        # A student's vectors come from the teacher, and none from a row's target.
        self._encoding = replace(encoding, codes={key: np.ones_like(kept) for key, kept in encoding.codes.items()})
        self._inputs, self._weights, self._places = inputs, weights, _places(encoding, inputs)
        self.effort = effort(settings, *inputs.shape)
        self._data = {"X": inputs[:0], "y": np.empty((0, len(task.start)), np.float32)}
        self._made = 0
        self._seconds_per_row = 0.0
        """What the teacher's last answer took."""
        self._students: dict[Size, Member] = {}
        self._factors = np.ones(0)
        """On the teacher's outputs, so that the loss weighs them rightly. The first rows decide them."""

    def draw(self, count: int) -> Draw:
        """What so many new rows are made from."""
        return Draw.of(count, self._weights, self._places, self._rng)

    def teach(self, stage: Stage, signs: Signs | None, deadline: float) -> Ensemble:
        """The student after that stage, as an ensemble of one."""
        task, settings, size = self._task, self._settings, stage.size
        rows, examples = math.ceil(self.effort * stage.rows), math.ceil(self.effort * stage.examples)
        self._make_room(min(rows, MOST_NUMBERS_KEPT // (self._inputs.shape[1] + len(task.start)) + 1))
        loss = CrossEntropy() if isinstance(task, Classification) else Huber()
        config = size.configure(self._encoding, self._inputs, len(task.start), loss, examples, signs)
        now = time.monotonic()
        end_of_asking = now + SHARE_FOR_ASKING * (deadline - now)
        self._ask(min(rows, FIRST_CHUNK), math.inf)
        if size not in self._students:
            seed, options = int(self._rng.integers(2**63)), {"compile": settings.options["compile"]}
            self._students[size] = Member(config, np.arange(1), self._factors * task.start, seed, options)
        student = self._students[size]
        student.config = config
        student.announce(self._data, 1)
        per_round = min(len(self._data["X"]), math.ceil(rows / min(ROUNDS_OF_ASKING, config.rounds)))
        with progress_bar(settings.progress, total=config.rounds, unit=" rounds", desc="Distilling") as bar:
            for round in range(config.rounds):
                self._ask(min(rows, self._made + per_round), end_of_asking)
                student.rows = np.arange(min(self._made, len(self._data["X"])))
                seconds = (deadline - time.monotonic()) / (config.rounds - round)
                weights = student.train(self._data, round, seconds, threading.Event())
                bar.update()
        return Ensemble(self._encoding, [(config.layers, weights, 1.0)], 1 / self._factors, 0 * self._factors)

    def _make_room(self, rows: int) -> None:
        self._made = min(self._made, len(self._data["X"]))
        for name, kept in self._data.items():
            self._data[name] = np.pad(kept, ((0, max(0, rows - len(kept))), (0, 0)))

    def _ask(self, total: int, deadline: float) -> None:
        """Have the teacher answer for new rows, until there have been so many in all."""
        most = min(LARGEST_CHUNK, NUMBERS_PER_CHUNK // self._inputs.shape[1] + 1)
        while self._made < total and (start := time.monotonic()) < deadline:
            affordable = (deadline - start) / self._seconds_per_row if self._seconds_per_row else math.inf
            count = int(min(total - self._made, max(FIRST_CHUNK, min(self._made, affordable)), most))
            places = np.arange(self._made, self._made + count) % len(self._data["X"])
            for name, rows in self._as_data(*self._teacher.examples(self.draw(count), self._rng)).items():
                self._data[name][places] = rows
            self._made += count
            self._seconds_per_row = (time.monotonic() - start) / count

    def _as_data(self, inputs: np.ndarray, outputs: np.ndarray) -> Arrays:
        task = self._task
        if not len(self._factors):
            self._factors = np.ones(len(task.start))
            sides = np.exp(np.median(outputs[:, task.predicted :], axis=0))
            self._factors[task.predicted :] = WEIGHT_OF_SIDES * np.clip(sides, 0.01, 1.0)
        return {
            "X": inputs,
            "y": task.answers(outputs) if isinstance(task, Classification) else self._factors * outputs,
        }


def effort(settings: Settings, rows: int, inputs: int) -> float:
    """A factor on the work of a student, which follows that of the members."""
    members = math.sqrt(settings.members / USUAL_MEMBERS)
    epochs = min(1.0, (settings.max_epochs or USUAL_EPOCHS) / USUAL_EPOCHS)
    return members * epochs * math.sqrt(max(1.0, rows / USUAL_ROWS)) * min(1.0, USUAL_INPUTS / inputs)


def _places(encoding: Encoding, inputs: np.ndarray) -> np.ndarray:
    """The inputs by which rows are near or far. Each number counts once, and a code has no distance."""
    columns = encoding.columns()
    places = np.delete(inputs, columns["codes"] + columns["numbers"] + columns["tails"], axis=1)
    return np.asarray(np.round(8 * places))  # sums of whole numbers are the same on any number of threads
