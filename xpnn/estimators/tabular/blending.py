"""From the checkpoints' predictions for held-out rows to each one's share, and to the calibration of their blend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax, stdtrit, xlogy

from xpnn.estimators.tabular.metrics import Outputs, by_chunks
from xpnn.estimators.tabular.target_encoding import weighted_means
from xpnn.estimators.tabular.tasks import Classification, Task

# Until the held-out rows say otherwise, the blend is even and needs no calibration.
NATS_FOR_EVEN, VOTES_FOR_EVEN = 2.5, 1.5
PRIOR_OF_A_LAST_ROUND = 0.3  # beside that of its recipe's best one
LEAST_SHARE = 0.01
MOST_EVALUATIONS, DIFFERENCE = 20, 1e-5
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
    """The blend that is likeliest, or best `by_metric`. `bests` are the places of each recipe's best outputs.

    Only the largest shares are kept, so that prediction stays quick: two, and one more for every ten `members`.
    """
    shares = np.ones(1)
    if len(outputs) > 1:
        shares = (_greedy_shares if by_metric else _likeliest_shares)(task, outputs, bests, held_out)
    shares[np.argsort(-shares, kind="stable")[2 + members // 10 :]] = 0
    shares[shares < LEAST_SHARE * shares.max()] = 0
    shares /= shares.sum()
    return calibrated(task, _plain(shares).of(outputs)(slice(None)), held_out)._replace(shares=shares)


def _likeliest_shares(task: Task, outputs: Sequence[np.ndarray], bests: list[int], held_out: HeldOut) -> np.ndarray:
    """They depart from an even blend as far as the likelihood pays for their relative entropy.

    So a few noisy rows leave the blend nearly even, while clear evidence can give one recipe all of it.
    """
    weights, rows = _relative(held_out.weights)
    prior = np.where(np.isin(np.arange(len(outputs)), bests), 1.0, PRIOR_OF_A_LAST_ROUND)
    prior /= prior.sum()

    def nats(A: Outputs) -> float:
        return rows * task.log_loss(A, held_out.y, weights)

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        """With its gradient, for the logarithms of a gain and of the shares."""
        gain, shares = np.exp(logs[0]), softmax(logs[1:])
        A = Blend(shares, np.array([gain]), (1 - gain) * task.start).of(outputs)(slice(None))
        loss = nats(A.__getitem__)
        nudged = Blend(np.array([1, DIFFERENCE]), np.ones(1), -DIFFERENCE * task.start)
        slopes = gain * np.array([nats(nudged.of([A, each])) - loss for each in outputs]) / DIFFERENCE
        entropies = NATS_FOR_EVEN * xlogy(shares, shares / prior)
        by_share = shares * slopes + entropies
        gradient = np.r_[shares @ slopes + logs[0] / LOG_GAIN_DEVIATION**2, by_share - shares * by_share.sum()]
        return loss + entropies.sum() + (logs[0] / LOG_GAIN_DEVIATION) ** 2 / 2, gradient

    bounds, options = [(-5, 5)] + [(None, None)] * len(outputs), {"maxfun": MOST_EVALUATIONS, "ftol": 1e-7}
    found = minimize(objective, np.r_[0, np.log(prior)], jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return np.asarray(softmax(found.x[1:]))


def _greedy_shares(task: Task, outputs: Sequence[np.ndarray], bests: list[int], held_out: HeldOut) -> np.ndarray:
    """Selection with replacement (Caruana and others, 2004) from an even blend, for a metric that may have no slope."""
    votes = np.zeros(len(outputs))
    votes[bests] = VOTES_FOR_EVEN / len(bests)
    total = _plain(votes).of(outputs)(slice(None))

    def error_with(index: int) -> float:
        both = blend._replace(shares=np.ones(2) / (votes.sum() + 1))
        return task.error(both.of([total, outputs[index]]), held_out.y, held_out.weights)

    for step in range(max(GREEDY_STEPS, len(bests))):
        if step in CALIBRATED_STEPS:
            blend = calibrated(task, total / votes.sum(), held_out)
        chosen = min(range(len(outputs)), key=error_with)
        votes[chosen] += 1
        total = total + outputs[chosen]
    return votes


def _plain(shares: np.ndarray) -> Blend:
    return Blend(shares, np.ones(1), np.zeros(1))


def _relative(weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights over the largest, and the effective number of rows."""
    weights = weights / weights.max()
    return weights, weights.sum() ** 2 / (weights @ weights)


def calibrated(task: Task, outputs: np.ndarray, held_out: HeldOut, periods: np.ndarray | None = None) -> Blend:
    """The most probable factors on how far the outputs depart from those that ignore the inputs, and on the latter.

    The level may have jumped in one of the rows' `periods`, which the members that learn from all rows already know.
    So the outputs are flattened only as far as they would be with any one period left out.
    """
    _, y, weights = held_out
    logs = _likeliest_factors(task, outputs, y, weights)
    if logs[0] < 0 and periods is not None and np.ptp(periods):
        others = (periods != period for period in np.unique(periods))
        each = [_likeliest_factors(task, outputs[rows], y[rows], weights[rows]) for rows in others]
        logs = np.clip(0, np.min(each, axis=0), np.max(each, axis=0))
    return _with_factors(logs, task, outputs, y, _relative(weights)[0])


def _likeliest_factors(task: Task, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Their logarithms."""
    weights, rows = _relative(weights)

    def objective(logs: np.ndarray) -> float:
        prior = np.sum((logs / LOG_GAIN_DEVIATION) ** 2) / 2 / rows
        return float(task.log_loss(_with_factors(logs, task, outputs, y, weights).of([outputs]), y, weights) + prior)

    return np.asarray(minimize(objective, np.zeros(2), method="L-BFGS-B", bounds=[(-5, 5)] * 2).x)


def _with_factors(logs: np.ndarray, task: Task, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Blend:
    gain = np.where(np.arange(len(task.start)) < task.predicted, np.exp(logs[0]), 1.0)
    of_start = np.exp(logs[1]) if isinstance(task, Classification) else 1.0
    offset = (of_start - gain) * task.start
    return Blend(np.ones(1), gain, offset + task.shift(lambda rows: offset + gain * outputs[rows], y, weights))


def shrunk(
    blend: Blend,
    task: Task,
    outputs: np.ndarray,
    held_out: HeldOut,
    groups: np.ndarray,
    periods: np.ndarray | None = None,
) -> Blend:
    """The blend, moved towards a constant if its success on the held-out groups may be luck.

    Members soon know their own groups by heart, and a few other groups can agree with that by chance, however many
    rows they have. The factor is James and Stein's, from the t statistic of how well each group agrees. But the
    order of the rows within a new group cannot be known by heart, so the share of the success that lies there is kept.
    So is the share that lies in the level of the rows' `periods`, which a trend gives to all groups.
    """
    judged, start, loss = slice(task.predicted), task.start, task.loss(0.0)

    def agreement(A: np.ndarray, y: np.ndarray) -> np.ndarray:
        descent = -loss.backward(np, np.broadcast_to(start[:, None], A.T.shape), y.T).T
        return np.asarray(np.sum((descent * (A - start))[:, judged], axis=1))

    def of_means(codes: np.ndarray) -> np.ndarray:
        means = blend.of([weighted_means(outputs, codes, codes.max() + 1, weights)])(slice(None))
        return np.asarray(weights * by_chunks(agreement, lambda rows: means[codes[rows]], held_out.y))

    def share_of(part: np.ndarray) -> float:
        sums = np.bincount(groups, part)
        unanimity = max(sums.sum(), 0) / (np.abs(sums).sum() or 1.0)  # a group's rows may all be lucky together
        return float(unanimity * min(sums.sum() / total, 1.0))

    groups, weights = np.unique(groups, return_inverse=True)[1], held_out.weights
    if not groups.any():
        return blend
    by_row, trust = weights * by_chunks(agreement, blend.of([outputs]), held_out.y), LEAST_TRUST
    total = by_row.sum()
    if total > 0:
        within = by_row - of_means(groups)
        kept = _beyond_luck(within, weights) * share_of(within)
        if periods is not None:
            kept = min(kept + share_of(of_means(periods)), 1.0)
        trust = max(trust, kept, _beyond_luck(np.bincount(groups, by_row), np.bincount(groups, weights)))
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
