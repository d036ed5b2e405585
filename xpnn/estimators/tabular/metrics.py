"""What stopping and blending aim at. Each is an error: a score such as the AUC counts by how far it is below 1."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax, xlogy
from sklearn.metrics import average_precision_score, roc_auc_score

from xpnn.nn.losses import Gamma, Huber, Quantile, Tweedie

HUBER = Huber(0.25)  # in robust deviations of y, of which the noise is usually a fraction
NUMBERS_PER_CHUNK = 1 << 17

Outputs: TypeAlias = Callable[[slice], np.ndarray]
"""Gives the network's outputs for some of the rows. With many classes, copies of them all would fill the memory."""
Metric: TypeAlias = Callable[[Outputs, np.ndarray, np.ndarray], float]
"""From outputs, a matrix of targets and the rows' weights to an error."""


def by_chunks(function: Callable[..., np.ndarray], outputs: Outputs, y: np.ndarray) -> np.ndarray:
    """`function(A, y)` for all rows."""
    step = NUMBERS_PER_CHUNK // outputs(slice(1)).shape[1] + 1
    chunks = (slice(start, start + step) for start in range(0, len(y), step))
    return np.concatenate([function(outputs(rows), y[rows]) for rows in chunks])


def _mean(error: Callable[..., np.ndarray], outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> float:
    sums = by_chunks(lambda A, y: error(A.astype(np.float64), y).sum(axis=1), outputs, y)
    return float(np.average(sums, weights=weights))


def _is_wrong(A: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.asarray(A.argmax(axis=1, keepdims=True) != y)


def _balanced_error(outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> float:
    return _mean(_is_wrong, outputs, y, weights / np.bincount(y[:, 0], weights)[y[:, 0]])


def _ranking(score: Callable[..., float], outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> float:
    """The mean over each class against the rest. Of two classes, the second is the positive one."""
    A, present = outputs(slice(None)), np.unique(y)
    if len(present) < 2:
        return 0.5
    total = by_chunks(lambda A, y: logsumexp(A, axis=1), A.__getitem__, y)
    ranked = {1: A[:, 1] - A[:, 0]}.items() if A.shape[1] == 2 else ((k, A[:, k] - total) for k in present)
    return 1 - float(np.mean([score(y[:, 0] == k, ranks, sample_weight=weights) for k, ranks in ranked]))


OF_CLASSES: dict[str, Metric] = {
    "brier": partial(_mean, lambda A, y: np.square(softmax(A, axis=1) - (y == np.arange(A.shape[1])))),
    "log_loss": partial(_mean, lambda A, y: -np.take_along_axis(log_softmax(A, axis=1), y, axis=1)),
    "accuracy": partial(_mean, _is_wrong),
    "balanced_accuracy": _balanced_error,
    "roc_auc": partial(_ranking, roc_auc_score),
    "average_precision": partial(_ranking, average_precision_score),
}
"""These take logits."""


def of_quantities(name: str, power: float, quantile: float) -> Metric:
    """The metric that goes by the name of a loss. It takes predictions, in the units that the members learn in."""
    errors: dict[str, Callable[..., np.ndarray]] = {
        "squared_error": lambda A, y: np.square(A - y),
        "absolute_error": lambda A, y: np.abs(A - y),
        "huber": lambda A, y: HUBER.forward(np, A.T, y.T).T,
        "quantile": lambda A, y: Quantile(quantile).forward(np, A.T, y.T).T,
        "poisson": lambda A, y: 2 * (xlogy(y, y / A) - y + A),
        "tweedie": lambda A, y: 2 * Tweedie(power).forward(np, np.log(A.T), y.T).T,
        "gamma": lambda A, y: 2 * Gamma().forward(np, np.log(A.T), y.T).T,
    }
    return partial(_mean, errors[name])


SCORES = ("accuracy", "balanced_accuracy", "roc_auc", "average_precision")
