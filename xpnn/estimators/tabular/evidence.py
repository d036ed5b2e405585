"""Whether a reading that a column only permits, as words or as days, tells of the target out of fold."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import fdtrc
from scipy.stats import rankdata

PRIOR_ROWS = 5.0  # each mean counts this many rows of the overall mean too
SIGNIFICANT = 3.0  # in standard errors
MOST_CLASSES = 8  # the largest, which are compared with the rest
DAYS_PER_YEAR, HIGHEST_DEGREE = 365.2425, 8
MOST_ROWS = 100_000
UNLIKELY = 1e-5  # so low, since salaries and postcodes are valid as days too
NEGLIGIBLE = 1e-3  # of the targets' variance. What a trend leaves of a smooth curve may recur by chance


def words_hold_up(present: sparse.csr_matrix, y: np.ndarray, folds: np.ndarray) -> bool:
    """Whether, for the words `present` in a fold's rows, the mean targets of other folds agree with its own."""
    by_fold, scores = _indicators(folds).T.tocsr(), []
    factors = 1 / (present.getnnz(axis=0) + PRIOR_ROWS)
    for target in _standardized(y).T:
        sums = by_fold @ sparse.diags(target) @ present
        scores.append(sums @ (factors * (present.T @ target)) - sums.power(2) @ factors)
    return agreement(np.array(scores)) > SIGNIFICANT


def calendar_holds_up(days: np.ndarray, y: np.ndarray) -> bool:
    """Whether the hour, the weekday or the week of the year says something that a smooth trend in the days does not."""
    rows = np.lexsort([*y.T, days])[:: len(days) // MOST_ROWS + 1]
    days, targets = days[rows], _standardized(y[rows])
    span = max(np.ptp(days), 1)
    degree = int(np.clip(span / DAYS_PER_YEAR + 1, 2, HIGHEST_DEGREE))  # too stiff to follow the seasons
    trend = np.polynomial.chebyshev.chebvander(2 * (days - days.min()) / span - 1, degree)
    residuals = targets - trend @ np.linalg.lstsq(trend, targets)[0]
    cycles = (days * 24 + 0.5, 24), (days, 7), (days * 52 / DAYS_PER_YEAR, 52)
    return any(_recurs(residuals, np.floor(steps), period) for steps, period in cycles)


def _recurs(residuals: np.ndarray, steps: np.ndarray, period: int) -> bool:
    """Whether the mean of a step, such as one Monday, is told by the steps at its place in the other periods.

    They must tell it better than the overall mean does, and by an F-test not by chance.
    """
    means = pd.DataFrame(residuals).groupby(steps).mean()
    by_phase = means.groupby(means.index % period)
    free, left = by_phase.ngroups - 1, len(means) - by_phase.ngroups
    if not free or left < free / 2:
        return False
    fitted, sizes = by_phase.transform("mean"), by_phase.transform("count")
    others = ((fitted * sizes - means) / (sizes - 1)).where(sizes > 1, means.mean(), axis=1)
    gains = np.square(means - others).sum() < np.square(means - means.mean()).sum()
    between, within = np.square(fitted - means.mean()).sum() / free, np.square(means - fitted).sum() / left
    return bool(np.any(gains & (fdtrc(free, left, between / (within + NEGLIGIBLE)) < UNLIKELY)))


def agreement(scores: np.ndarray) -> float:
    """In standard errors, from each group's sums of targets times their means in other groups, with a row per target.

    One target may stand out, or all may agree a little.
    """
    scores = np.vstack([scores, scores.sum(axis=0)])
    # Each pair of groups is counted from both sides, which doubles the variance of the sum.
    return float(np.max(scores.sum(axis=1) / np.sqrt(2 * np.square(scores).sum(axis=1) + 1e-12)))


def _indicators(values: np.ndarray) -> sparse.csr_matrix:
    codes = np.unique(values, return_inverse=True)[1]
    return sparse.csr_matrix((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _standardized(y: np.ndarray) -> np.ndarray:
    """Indicators of classes, which come as integers, or the ranks of quantities, so that no outlier decides."""
    if y.dtype.kind in "iu":
        columns = y == np.argsort(-np.bincount(y[:, 0]), kind="stable")[:MOST_CLASSES]
    else:
        columns = rankdata(y, axis=0)
    return np.asarray((columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-12))
