"""Quantiles of a column: the edges of bins, and the curve that spreads its values like a normal distribution."""

import numpy as np

KNOTS = 32
FARTHEST = 3.0  # in normal deviations
DEVIATION = 0.75  # that of normal numbers which are scaled by their interquartile range


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, levels: "np.typing.ArrayLike") -> np.ndarray:
    """A row for each level, with that quantile of each column."""
    return np.asarray(np.quantile(values, np.asarray(levels), axis=0, weights=weights, method="inverted_cdf"))


def quantile_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Some of the values, which cut all into bins of about equal size. A frequent value takes up one bin at most."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= bins + 1:
        return distinct
    sizes = counts.astype(float)
    for _ in range(bins):  # capping the frequent values shrinks the bins, and so the cap
        sizes = np.minimum(sizes, sizes.sum() / bins)
    ends = np.cumsum(sizes)
    inner = np.searchsorted(ends, ends[-1] * np.arange(1, bins) / bins)
    return np.take(distinct, sorted({0, *inner, len(distinct) - 1}))


def normalizing_curve(values: np.ndarray, resolution: float) -> tuple[np.ndarray, np.ndarray]:
    """Knots, and a column with the normal score of each. Values within `resolution` of each other count as one."""
    from scipy.special import ndtr, ndtri

    steps, counts = np.unique(np.round(values.astype(np.float64) / resolution), return_counts=True)
    if len(steps) < 2:
        return np.array([0.0, 1.0]), np.zeros((2, 1))
    levels = (np.cumsum(counts) - counts / 2) / len(values)
    chosen = np.searchsorted(levels, ndtr(np.linspace(-FARTHEST, FARTHEST, KNOTS)))
    frequent = np.flatnonzero(counts > len(values) / KNOTS)  # with a knot on either side, such a value stands apart
    knots = np.unique(np.clip(np.r_[chosen[0] - 1, chosen, frequent - 1, frequent, frequent + 1], 0, len(steps) - 1))
    scores = np.interp(steps, steps[knots], np.clip(ndtri(levels[knots]), -FARTHEST, FARTHEST))
    scores -= np.average(scores, weights=counts)
    # A rare value among equal ones is not stretched to a full deviation.
    deviation = max(np.sqrt(np.average(np.square(scores), weights=counts)), DEVIATION)
    return resolution * steps[knots], (scores[knots] * DEVIATION / deviation)[:, None]
