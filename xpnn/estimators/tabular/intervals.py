"""Prediction intervals: the learned quantiles, stretched about the prediction until they cover enough held-out rows."""

import math
from typing import NamedTuple, Self

import numpy as np

from xpnn import checks
from xpnn.estimators.tabular.losses import LEVEL
from xpnn.estimators.tabular.tasks import weighted_quantiles

MOST_STRETCHES = 2000  # as many are kept, evenly spaced in rank
ROWS_PER_BAND, MOST_BANDS = 200, 8  # fewer rows would leave a band's coverage to chance
SMALLEST, LARGEST = float(np.finfo(float).tiny), float(np.finfo(float).max)


class Intervals(NamedTuple):
    """Conformalized quantile regression (Romano, Patterson and Candès, 2019), with a factor in place of a margin.

    A network's answers are three blocks: the predictions, and the distances from those down to the lower quantile and
    up to the upper one. Each block, and each array here, has a column for each target.
    """

    log_widths: np.ndarray
    """The middles of some bands, into which the held-out rows fall by the width of their intervals."""
    factors: np.ndarray
    """What the intervals of each band are first multiplied by. Narrow ones are too wide by the noise of dropout."""
    stretches: np.ndarray
    """By what further factor the intervals of held-out rows had to grow to reach y, in rising order."""
    low: np.ndarray
    """No interval goes below this, which is 0 for a target that is never negative."""

    @classmethod
    def of(cls, answers: np.ndarray, y: np.ndarray, weights: np.ndarray, training_y: np.ndarray) -> Self:
        """From the network's answers for held-out rows."""
        (prediction, below, above), widths = _blocks(answers), _log_widths(answers)
        with np.errstate(all="ignore"):
            needed = np.nan_to_num(np.maximum((prediction - y) / below, (y - prediction) / above))
        bands, count = int(np.clip(len(y) // ROWS_PER_BAND, 1, MOST_BANDS)), min(len(y), MOST_STRETCHES)
        middles, factors = np.empty((2, bands, y.shape[1]))
        for target, order in enumerate(np.argsort(widths, axis=0).T):
            for band, rows in enumerate(np.array_split(order, bands)):
                middles[band, target] = np.median(widths[rows, target])
                factors[band, target] = weighted_quantiles(needed[rows, target], weights[rows], 2 * LEVEL - 1)
        factors = np.clip(factors, 1e-3, 1e3)
        levels = (np.arange(count) + 0.5) / count
        stretches = weighted_quantiles(needed / _interpolated(widths, middles, factors), weights, levels)
        low = np.where(np.minimum(y.min(axis=0), training_y.min(axis=0)) < 0, -LARGEST, 0.0)
        return cls(middles, factors, np.nan_to_num(stretches), low)

    def around(self, answers: np.ndarray, coverage: float) -> np.ndarray:
        """The lower and upper ends, in the shape (rows, 2, targets)."""
        count = len(self.stretches)
        rank = max(1, math.ceil(coverage * (count + 1) - 1e-9))
        if rank > count:
            raise ValueError(
                f"coverage is {coverage}, but {count} held-out rows can vouch for "
                f"{math.floor(1e4 * count / (count + 1)) / 1e4} at most. Ask for less."
            )
        prediction, below, above = _blocks(answers)
        with np.errstate(over="ignore"):
            stretch = self.stretches[rank - 1] * _interpolated(_log_widths(answers), self.log_widths, self.factors)
            return np.stack([np.maximum(prediction - stretch * below, self.low), prediction + stretch * above], axis=1)

    def check(self, targets: int, outputs: int) -> None:
        """Refuse what a file claims, unless it suits a network with these."""
        shapes = {self.log_widths.shape[1:], self.stretches.shape[1:], self.low.shape}
        if shapes != {(targets,)} or self.factors.shape != self.log_widths.shape or outputs != 3 * targets:
            raise ValueError(f"Its intervals do not suit {targets} targets and a network with {outputs} outputs.")
        checks.finite("The calibration of its intervals", np.vstack(self))


def _blocks(answers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`np.split` would take as long as to predict a record."""
    targets = answers.shape[1] // 3
    return answers[:, :targets], answers[:, targets : 2 * targets], answers[:, 2 * targets :]


def _log_widths(answers: np.ndarray) -> np.ndarray:
    _, below, above = _blocks(answers)
    return np.asarray(np.log(np.maximum(below / 2 + above / 2, SMALLEST)))


def _interpolated(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(*columns) for columns in zip(x.T, knots.T, values.T, strict=True)])
