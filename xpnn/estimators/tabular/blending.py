"""From the recipes' predictions for held-out rows to each one's share, and to the calibration of their blend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax, stdtrit

from xpnn.estimators.tabular.metrics import Outputs, by_chunks
from xpnn.estimators.tabular.tasks import Classification, Task

# Until the held-out rows say otherwise, the blend is even and needs no calibration. These are the priors' deviations.
LOG_SHARE_DEVIATION = 0.7
LOG_GAIN_DEVIATION = 0.3
GREEDY_STEPS = 8
CONFIDENCE = 0.99  # high, since the best of many rounds has been picked
LEAST_TRUST = 0.05  # a little, which keeps the rows in their order
MOST_NUMBERS = 1 << 21  # more outputs than this say no more about a handful of factors


class HeldOut(NamedTuple):
    """Rows that some members do not learn from: their positions in a sample, their targets and their weights."""

    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray


class Blend(NamedTuple):
    """offset + gain · Σ share · A, with a share for each recipe, and a gain and an offset for each output."""

    shares: np.ndarray
    gain: np.ndarray
    offset: np.ndarray

    def of(self, outputs: Sequence[np.ndarray]) -> Outputs:
        """The blend of these."""
        pairs = list(zip(self.shares, outputs, strict=True))
        return lambda rows: self.offset + self.gain * sum(share * A[rows] for share, A in pairs)


def best_blend(task: Task, outputs: Sequence[np.ndarray], held_out: HeldOut, by_metric: bool) -> Blend:
    """The most probable blend, or `by_metric` the most probable calibration of the shares that the metric likes best.

    Calibration scales how far the outputs depart from the ones that ignore the inputs, and for classes those too.
    """
    every = slice(None, None, outputs[0].size // MOST_NUMBERS + 1)
    outputs, y, weights = [A[every] for A in outputs], held_out.y[every], held_out.weights[every]
    weights = weights / weights.max()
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


def with_doubt(blend: Blend, task: Task, outputs: Sequence[np.ndarray], held_out: HeldOut, groups: np.ndarray) -> Blend:
    """The blend, moved towards a constant if its success on the held-out groups may be luck.

    Members soon know their own groups by heart, and a few other groups can agree with that by chance, however many
    rows they have. The factor is James and Stein's, from the t statistic of how well each group agrees.
    """
    judged, start, loss = slice(task.predicted), task.start, task.loss(0.0)

    def agreement(A: np.ndarray, y: np.ndarray) -> np.ndarray:
        descent = -loss.backward(np, np.broadcast_to(start[:, None], A.T.shape), y.T).T
        return np.asarray(np.sum((descent * (A - start))[:, judged], axis=1))

    groups, weights = np.unique(groups, return_inverse=True)[1], held_out.weights
    sums = np.bincount(groups, weights * by_chunks(agreement, blend.of(outputs), held_out.y))
    if (count := len(sums)) < 2:
        return blend
    total, trust = sums.sum(), LEAST_TRUST
    if total > 0:
        deviations = sums / total - np.bincount(groups, weights) / weights.sum()
        trust = max(trust, 1 - stdtrit(count - 1, CONFIDENCE) ** 2 * (deviations @ deviations) * count / (count - 1))
    factors = np.where(np.arange(len(start)) < task.predicted, trust, 1.0)
    return Blend(blend.shares, factors * blend.gain, factors * blend.offset + (1 - factors) * start)
