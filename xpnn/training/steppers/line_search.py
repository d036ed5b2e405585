"""The length of a step along a direction in which the loss falls."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

# Wolfe's conditions: the loss falls by this share of what its slope promises, and the slope flattens to this share.
DECREASE, FLATTENING = 1e-4, 0.9
MOST_TRIALS = 30
GROWTH = 4.0  # of a step that is too short
MARGIN = 0.1  # of a bracket, within which of its ends no trial lies, so that each one narrows it


class Point(NamedTuple):
    """A vector of weights, with the loss and its gradient there."""

    weights: np.ndarray
    loss: float
    gradient: np.ndarray
    by_term: dict[str, float]
    """Each term's mean loss."""


LossAt: TypeAlias = Callable[[np.ndarray], Point | None]
"""From weights to their point, or to None where the loss or the gradient is not finite."""


class _Trial(NamedTuple):
    length: float
    loss: float
    slope: float


def line_search(at: LossAt, start: Point, direction: np.ndarray, length: float = 1.0) -> tuple[float, Point] | None:
    """A length that meets the strong Wolfe conditions, or else the best one tried, and the point that it leads to.

    It tries `length` first, and gives None if no length lowers the loss.
    """
    first = low = _Trial(0.0, start.loss, float(start.gradient @ direction))
    if not -math.inf < first.slope < 0:
        return None
    best = high = None
    for _ in range(MOST_TRIALS):
        point = at(start.weights + length * direction)
        trial = _Trial(length, *((point.loss, float(point.gradient @ direction)) if point else (math.inf, math.nan)))
        if point is None or trial.loss >= low.loss or trial.loss > first.loss + DECREASE * length * first.slope:
            high = trial
        else:
            best = length, point
            if abs(trial.slope) <= -FLATTENING * first.slope:
                break
            if trial.slope * (length - low.length) > 0:  # it has passed a minimum
                high = low
            low = trial
        length = GROWTH * length if high is None else _between(low, high)
        if low.loss + (length - low.length) * low.slope == low.loss:  # what is left to gain would not show
            break
    return best


def _between(low: _Trial, high: _Trial) -> float:
    """Where the cubic through two trials is lowest. Without one, as after an overflow, that is close to `low`."""
    width = high.length - low.length
    near, far = low.slope * width, high.slope * width
    bend = near + far - 3 * (high.loss - low.loss)
    square = bend * bend - near * far
    root = math.sqrt(square) if square >= 0 else math.nan
    share = (root + bend - near) / ((far - near + 2 * root) or math.nan)
    return low.length + width * (min(max(share, MARGIN), 1 - MARGIN) if math.isfinite(share) else MARGIN)
