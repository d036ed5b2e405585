"""Prediction intervals: the learned quantiles, moved until the right share of held-out rows lies beyond each."""

import math
from typing import NamedTuple, Self

import numpy as np

from xpnn import checks
from xpnn.estimators.tabular.losses import LEVEL
from xpnn.estimators.tabular.quantiles import weighted_quantiles

MOST_SCORES = 2000  # as many are kept, evenly spaced in rank
ROWS_PER_BAND, MOST_BANDS = 200, 8  # fewer rows would leave a band's coverage to chance
LARGE_GROUP = 0.9  # no group counts for more than the one at this quantile of their weights
SMALLEST, LARGEST = float(np.finfo(float).tiny), float(np.finfo(float).max)


class Intervals(NamedTuple):
    """Conformalized quantile regression (Romano, Patterson and Candès, 2019), with a factor for each end.

    A network's answers are three blocks: the predictions, and the distances from those down to the lower quantile and
    up to the upper one. Each block, and each array here, has a column for each target.
    """

    log_widths: np.ndarray
    """The middles of some bands, into which the held-out rows fall by the width of their intervals."""
    factors: np.ndarray
    """What the intervals of each band are first multiplied by. Narrow ones are too wide by the noise of dropout."""
    scores: np.ndarray
    """How many such sides y lay above the prediction of a held-out row, or as a negative number below, in rising order.

    There is at most one for each group, since a further row of a known group says little about a new group.
    """
    low: np.ndarray
    """No interval goes below this, which is 0 for a target that is never negative."""

    @classmethod
    def of(
        cls,
        answers: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        training_y: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> Self:
        """From the network's answers for held-out rows."""
        (prediction, below, above), widths = _blocks(answers), _log_widths(answers)
        with np.errstate(all="ignore"):
            scores = np.nan_to_num((y - prediction) / np.where(y < prediction, below, above))
        count = len(y)
        if groups is not None:
            groups = np.unique(groups, return_inverse=True)[1]
            sizes = np.bincount(groups, weights)
            count, weights = len(sizes), weights * np.minimum(np.quantile(sizes, LARGE_GROUP) / sizes, 1)[groups]
        bands, count = int(np.clip(count // ROWS_PER_BAND, 1, MOST_BANDS)), min(count, MOST_SCORES)
        middles, factors = np.empty((2, bands, y.shape[1]))
        for target, order in enumerate(np.argsort(widths, axis=0).T):
            for band, rows in enumerate(np.array_split(order, bands)):
                middles[band, target] = np.median(widths[rows, target])
                factors[band, target] = weighted_quantiles(np.abs(scores[rows, target]), weights[rows], 2 * LEVEL - 1)
        factors = np.clip(factors, 1e-3, 1e3)
        levels = (np.arange(count) + 0.5) / count
        with np.errstate(over="ignore"):
            scores = weighted_quantiles(scores / _interpolated(widths, middles, factors), weights, levels)
        low = np.where(np.minimum(y.min(axis=0), training_y.min(axis=0)) < 0, -LARGEST, 0.0)
        return cls(middles, factors, np.nan_to_num(scores), low)

    def around(self, answers: np.ndarray, coverage: float) -> np.ndarray:
        """The lower and upper ends, in the shape (rows, 2, targets). As many rows lie below them as above."""
        count = len(self.scores)
        rank = math.floor((1 - coverage) / 2 * (count + 1) + 1e-9)
        if rank < 1:
            needed = math.ceil(2 / (1 - coverage + 1e-15)) - 1
            raise ValueError(
                f"coverage is {coverage}, which takes {needed} held-out rows, or groups "
                f"if fit had groups, but there were {count}. Fit on more of them, or ask for less."
            )
        prediction, below, above = (block[:, None] for block in _blocks(answers))
        scores, factors = (
            self.scores[[rank - 1, -rank]],
            _interpolated(_log_widths(answers), self.log_widths, self.factors),
        )
        with np.errstate(over="ignore"):
            return np.asarray(
                np.maximum(prediction + scores * factors[:, None] * np.where(scores < 0, below, above), self.low)
            )

    def check(self, targets: int, outputs: int) -> None:
        """Refuse what a file claims, unless it suits a network with these."""
        shapes = {self.log_widths.shape[1:], self.scores.shape[1:], self.low.shape}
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
