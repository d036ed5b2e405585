"""From the checkpoints' predictions for held-out rows to each one's share, and to the calibration of their blend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import stdtrit

from xpnn.estimators.tabular.metrics import Outputs, by_chunks
from xpnn.estimators.tabular.target_encoding import weighted_means
from xpnn.estimators.tabular.tasks import Classification, Task

# Until the held-out rows say otherwise, the blend is even and needs no calibration.
VOTES_FOR_EVEN = 1.5
LOG_GAIN_DEVIATION = 0.3
GREEDY_STEPS, CALIBRATED_STEPS = 14, (0, 4)
CONFIDENCE = 0.99  # high, since the best of many rounds has been picked
LEAST_TRUST = 0.05  # a little, which keeps the rows in their order


class HeldOut(NamedTuple):
    """Rows that some members do not learn from: their positions in a sample, their targets and their weights."""

    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray


class Blend(NamedTuple):
    """offset + gain · Σ share · A, with a share for each checkpoint, and a gain and an offset for each output."""

    shares: np.ndarray
    gain: np.ndarray
    offset: np.ndarray

    def of(self, outputs: Sequence[np.ndarray]) -> Outputs:
        """The blend of these."""
        pairs = [(share, A) for share, A in zip(self.shares, outputs, strict=True) if share]
        return lambda rows: self.offset + self.gain * sum(share * A[rows] for share, A in pairs)


def best_blend(
    task: Task, outputs: Sequence[np.ndarray], bests: list[int], members: int, held_out: HeldOut, by_metric: bool
) -> Blend:
    """Greedy selection with replacement (Caruana and others, 2004), from an even blend of each recipe's best outputs.

    It aims at the likelihood, or `by_metric` at the metric. Only the largest shares are kept, so that prediction stays
    quick: two, and one more for every ten `members`.
    """
    error, votes = task.error if by_metric else task.log_loss, np.zeros(len(outputs))
    votes[bests] = VOTES_FOR_EVEN / len(bests)
    total = _plain(votes).of(outputs)(slice(None))

    def error_with(index: int) -> float:
        both = blend._replace(shares=np.ones(2) / (votes.sum() + 1))
        return error(both.of([total, outputs[index]]), held_out.y, held_out.weights)

    for step in range(max(GREEDY_STEPS, len(bests)) if len(outputs) > 1 else 0):
        if step in CALIBRATED_STEPS:
            blend = _calibrated(task, total / votes.sum(), held_out)
        chosen = min(range(len(outputs)), key=error_with)
        votes[chosen] += 1
        total = total + outputs[chosen]
    # A few of the recipes that no step has chosen stay in, for variety's sake.
    kept = min(2 + members // 10, np.sum(votes >= 1) + max(2, members // 20))
    votes[np.argsort(-votes, kind="stable")[kept:]] = 0
    shares = votes / votes.sum()
    return _calibrated(task, _plain(shares).of(outputs)(slice(None)), held_out)._replace(shares=shares)


def _plain(shares: np.ndarray) -> Blend:
    return Blend(shares, np.ones(1), np.zeros(1))


def _calibrated(task: Task, outputs: np.ndarray, held_out: HeldOut) -> Blend:
    """The most probable factors on how far the outputs depart from those that ignore the inputs, and on the latter."""
    weights = held_out.weights / held_out.weights.max()
    rows = weights.sum() ** 2 / (weights @ weights)  # their effective number
    start, is_judged = task.start, np.arange(len(task.start)) < task.predicted

    def blend(logs: np.ndarray) -> Blend:
        gain = np.where(is_judged, np.exp(logs[0]), 1.0)
        of_start = np.exp(logs[1]) if isinstance(task, Classification) else 1.0
        offset = (of_start - gain) * start
        shift = task.shift(lambda rows: offset + gain * outputs[rows], held_out.y, weights)
        return Blend(np.ones(1), gain, offset + shift)

    def objective(logs: np.ndarray) -> float:
        prior = np.sum((logs / LOG_GAIN_DEVIATION) ** 2) / 2 / rows
        return float(task.log_loss(blend(logs).of([outputs]), held_out.y, weights) + prior)

    return blend(minimize(objective, np.zeros(2), method="L-BFGS-B", bounds=[(-5, 5)] * 2).x)


def shrunk(blend: Blend, task: Task, outputs: np.ndarray, held_out: HeldOut, groups: np.ndarray) -> Blend:
    """The blend, moved towards a constant if its success on the held-out groups may be luck.

    Members soon know their own groups by heart, and a few other groups can agree with that by chance, however many
    rows they have. The factor is James and Stein's, from the t statistic of how well each group agrees. But the
    order of the rows within a new group cannot be known by heart, so the share of the success that lies there is kept.
    """
    judged, start, loss = slice(task.predicted), task.start, task.loss(0.0)

    def agreement(A: np.ndarray, y: np.ndarray) -> np.ndarray:
        descent = -loss.backward(np, np.broadcast_to(start[:, None], A.T.shape), y.T).T
        return np.asarray(np.sum((descent * (A - start))[:, judged], axis=1))

    groups, weights = np.unique(groups, return_inverse=True)[1], held_out.weights
    count = groups.max() + 1
    if count < 2:
        return blend
    by_row, trust = weights * by_chunks(agreement, blend.of([outputs]), held_out.y), LEAST_TRUST
    total = by_row.sum()
    if total > 0:
        means = blend.of([weighted_means(outputs, groups, count, weights)])(slice(None))
        within = by_row - weights * by_chunks(agreement, lambda rows: means[groups[rows]], held_out.y)
        sums = np.bincount(groups, within)
        unanimity = sums.sum() / (np.abs(sums).sum() or 1.0)  # a group's rows may all be lucky together
        of_rows = _beyond_luck(within, weights) * unanimity * min(sums.sum() / total, 1.0)
        trust = max(trust, of_rows, _beyond_luck(np.bincount(groups, by_row), np.bincount(groups, weights)))
    factors = np.where(np.arange(len(start)) < task.predicted, trust, 1.0)
    blend = Blend(blend.shares, factors * blend.gain, factors * blend.offset + (1 - factors) * start)
    return blend._replace(offset=blend.offset + task.shift(blend.of([outputs]), held_out.y, weights))


def _beyond_luck(sums: np.ndarray, weights: np.ndarray) -> float:
    """The share of the total of some independent sums that chance does not explain."""
    total = sums.sum()
    if total <= 0:
        return 0.0
    count, deviations = len(sums), sums / total - weights / weights.sum()
    return float(max(0, 1 - stdtrit(count - 1, CONFIDENCE) ** 2 * (deviations @ deviations) * count / (count - 1)))
