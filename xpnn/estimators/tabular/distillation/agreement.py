"""Whether a student answers as the ensemble does."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import entr, rel_entr

from xpnn.estimators.tabular.tasks import Classification, Task

TINY = 1e-12
LOOSER_FOR_UNUSUAL = 15  # the ensemble's answers for such rows are guesses too
MOST_FOR_SIDES = 0.1  # the mean size of the logarithm of their ratio


class Yardstick(NamedTuple):
    """The ensemble's errors on held-out rows, beside which a difference between two answers is large or small."""

    task: Task
    errors: np.ndarray
    """The log loss. Or for each target, the root of the mean square and the mean size."""

    @classmethod
    def of(cls, task: Task, answers: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        if isinstance(task, Classification):
            return cls(task, np.average(-np.log(np.take_along_axis(answers, y, axis=1) + TINY), 0, weights))
        return cls(task, _sizes(answers[:, : task.predicted] / task.units - y / task.units, weights))

    def excess(self, student: np.ndarray, ensemble: np.ndarray) -> float:
        """By what share the student's error would be higher, if the ensemble's answers were the true expectations."""
        task = self.task
        if isinstance(task, Classification):
            # Made-up rows fall between classes that are well apart, where the ensemble expects a higher loss.
            loss = max(self.errors[0], entr(ensemble).sum(axis=1).mean())
            return float(rel_entr(ensemble, student + TINY).sum(axis=1).mean() / (loss + TINY))
        differences = (student[:, : task.predicted] - ensemble[:, : task.predicted]) / task.units
        # A few outliers in y would excuse any difference in the mean square.
        return float(np.max(np.square(_sizes(differences, None) / (self.errors + TINY))) / 2)

    def of_sides(self, student: np.ndarray, ensemble: np.ndarray) -> float:
        """How far the sides of their intervals differ, as a share of what is allowed."""
        logs = [np.log(answers[:, self.task.predicted :] + np.finfo(float).tiny) for answers in (student, ensemble)]
        return float(np.abs(logs[0] - logs[1]).mean(axis=0).max(initial=0) / MOST_FOR_SIDES)


def _sizes(errors: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    errors = np.minimum(np.abs(errors), 1e100)
    return np.stack([np.sqrt(np.average(np.square(errors), 0, weights)), np.average(errors, 0, weights)])
