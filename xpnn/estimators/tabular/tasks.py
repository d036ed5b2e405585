"""What differs between classes and quantities: the loss, how predictions are judged, and how they are blended."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from xpnn.estimators.tabular.sample import Sample

MOST_TARGET_MEANS = 8  # a column's mean is found for this many classes or targets, the first or the most common
# Until the held-out rows say otherwise, the blend is even and the temperature 1. These are the priors' deviations.
LOG_SHARE_DEVIATION = 0.7
LOG_SHARPNESS_DEVIATION = 0.3


@dataclass(frozen=True)
class Task:
    """Networks give a logit for each of `outputs` classes, or else `outputs` standardized quantities."""

    outputs: int
    has_classes: bool

    def targets(self, sample: Sample) -> np.ndarray:
        """Standardized columns that stand for y, for a column's values to be compared by."""
        if not self.has_classes:
            return sample.y[:, :MOST_TARGET_MEANS]
        shares = np.bincount(sample.y[:, 0], sample.weights) / len(sample)
        common = np.argsort(-shares, kind="stable")[: 1 if self.outputs == 2 else MOST_TARGET_MEANS]
        shares = shares[common]
        standardized: np.ndarray = ((sample.y == common) - shares) / np.sqrt(np.abs(shares * (1 - shares)) + 1e-12)
        return standardized

    def baseline(self, sample: Sample) -> np.ndarray:
        """The best outputs that ignore the inputs, from which training starts."""
        if not self.has_classes:
            return np.zeros(self.outputs)
        logits = np.log(np.bincount(sample.y[:, 0], sample.weights, self.outputs) + 0.01)
        return np.asarray(logits - logits.max())

    def error(self, A: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        """The mean squared error, of probabilities too. Log loss would stop at the first few overconfident mistakes."""
        differences = softmax(A, axis=1) - (y == np.arange(self.outputs)) if self.has_classes else A - y
        return float(np.average(np.square(differences).sum(axis=1), weights=weights))

    def blend(self, outputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The most probable factor on each of several predictions for the same held-out rows.

        For quantities the factors sum to 1. For logits their sum is free, which calibrates the probabilities.
        """
        weights = weights / weights.max()
        weights = weights * weights.sum() / (weights @ weights)  # they now sum to the effective number of rows

        def factors(logs: np.ndarray) -> np.ndarray:
            return np.asarray(softmax(logs[1:]) * np.exp(logs[0] * self.has_classes))

        def surprise(logs: np.ndarray) -> float:
            A = np.einsum("p,pij->ij", factors(logs), outputs)
            if self.has_classes:
                misfit = -np.sum(weights * np.take_along_axis(log_softmax(A, axis=1), y, axis=1)[:, 0])
            else:
                misfit = weights.sum() / 2 * np.log(self.error(A, y, weights) + 1e-12)
            prior = (logs[0] / LOG_SHARPNESS_DEVIATION) ** 2 + np.sum((logs[1:] / LOG_SHARE_DEVIATION) ** 2)
            return float((misfit + prior / 2) / weights.sum())

        start = np.zeros(1 + len(outputs))
        return factors(minimize(surprise, start, method="L-BFGS-B", bounds=[(-5, 5)] * len(start)).x)
