"""A whole period after a cut may be forecast too high or too low. The future may as well err the other way."""

import numpy as np

from xpnn.estimators.tabular.losses import LEVEL
from xpnn.estimators.tabular.quantiles import weighted_quantiles

PERIODS = 3  # of the held-out rows
FEWEST_ROWS = 40  # in a period, for its tails to show


def with_both_biases(answers: np.ndarray, y: np.ndarray, weights: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The held-out rows' targets, where every other one has the opposite of its period's bias.

    Intervals that are calibrated on these keep the skew of the noise, but do not lean as the last periods did.
    """
    prediction, below, above = np.split(answers, 3, axis=1)
    half_widths, mirrored = np.maximum(below / 2 + above / 2, np.finfo(float).tiny), y.astype(float)
    with np.errstate(all="ignore"):
        places = np.nan_to_num((y - prediction - (above - below) / 2) / half_widths)
        for rows in np.array_split(np.argsort(times, kind="stable"), np.clip(len(y) // FEWEST_ROWS, 1, PERIODS)):
            bias = weighted_quantiles(places[rows], weights[rows], [1 - LEVEL, LEVEL]).mean(axis=0)
            mirrored[rows[1::2]] -= 2 * bias * half_widths[rows[1::2]]
    return np.asarray(np.maximum(np.nan_to_num(mirrored), np.where(y.min(axis=0) < 0, -np.inf, 0)))
