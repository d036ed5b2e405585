"""From the recipes' predictions for held-out rows to each one's share, and to the calibration of their blend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from xpnn.estimators.tabular.metrics import Outputs
from xpnn.estimators.tabular.tasks import Classification, Task

# Until the held-out rows say otherwise, the blend is even and needs no calibration. These are the priors' deviations.
LOG_SHARE_DEVIATION = 0.7
LOG_GAIN_DEVIATION = 0.3
GREEDY_STEPS = 8
MOST_NUMBERS = 1 << 21  # more outputs than this say no more about a handful of factors


class Blend(NamedTuple):
    """offset + gain · Σ share · A, with a share for each recipe, and a gain and an offset for each output."""

    shares: np.ndarray
    gain: np.ndarray
    offset: np.ndarray

    def of(self, outputs: Sequence[np.ndarray]) -> Outputs:
        """The blend of these."""
        pairs = list(zip(self.shares, outputs, strict=True))
        return lambda rows: self.offset + self.gain * sum(share * A[rows] for share, A in pairs)


def best_blend(task: Task, outputs: Sequence[np.ndarray], y: np.ndarray, weights: np.ndarray, by_metric: bool) -> Blend:
    """The most probable blend, or `by_metric` the most probable calibration of the shares that the metric likes best.

    Calibration scales how far the outputs depart from the ones that ignore the inputs, and for classes those too.
    """
    every = slice(None, None, outputs[0].size // MOST_NUMBERS + 1)
    outputs, y, weights = [A[every] for A in outputs], y[every], weights[every] / weights.max()
    rows = weights.sum() ** 2 / (weights @ weights)  # their effective number
    start, is_judged = task.start, np.arange(len(task.start)) < task.predicted

    def blend(logs: np.ndarray, shares: np.ndarray | None = None) -> Blend:
        gain = np.where(is_judged, np.exp(logs[0]), 1.0)
        of_start = np.exp(logs[1]) if isinstance(task, Classification) else 1.0
        return Blend(softmax(logs[2:]) if shares is None else shares, gain, (of_start - gain) * start)

    def most_probable(shares: np.ndarray | None) -> Blend:
        def surprise(logs: np.ndarray) -> float:
            prior = np.sum((logs[:2] / LOG_GAIN_DEVIATION) ** 2) + np.sum((logs[2:] / LOG_SHARE_DEVIATION) ** 2)
            return float(task.surprise(blend(logs, shares).of(outputs), y, weights) + prior / 2 / rows)

        logs = np.zeros(2 + len(outputs))
        return blend(minimize(surprise, logs, method="L-BFGS-B", bounds=[(-5, 5)] * len(logs)).x, shares)

    best = most_probable(None)
    if not by_metric:
        return best
    # Greedy selection with replacement (Caruana and others, 2004), which needs no smooth metric.
    votes = best.shares * len(outputs)
    for _ in range(GREEDY_STEPS):
        candidates = [votes, *(votes + np.eye(len(outputs)))]
        votes = min(candidates, key=lambda v: task.error(best._replace(shares=v / v.sum()).of(outputs), y, weights))
    return most_probable(votes / votes.sum())
