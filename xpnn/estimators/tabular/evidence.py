"""Whether a reading that a column only permits, as words or as days, tells of the target out of fold."""

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

PRIOR_ROWS = 5.0  # each mean counts this many rows of the overall mean too
SIGNIFICANT = 3.0  # in standard errors
MOST_CLASSES = 8  # the largest, which are compared with the rest
DAYS_PER_YEAR, HIGHEST_DEGREE = 365.2425, 8
MOST_ROWS = 100_000


def words_hold_up(present: sparse.csr_matrix, y: np.ndarray, folds: np.ndarray) -> bool:
    """Whether the words that are `present` in each row do. Rows with one number in `folds` are held out together."""
    return _holds_up(present, _standardized(y), folds)


def calendar_holds_up(days: np.ndarray, y: np.ndarray) -> bool:
    """Whether the weekday or the week of the year says something that a smooth trend in the numbers does not."""
    rows = np.lexsort([*y.T, days])[:: len(days) // MOST_ROWS + 1]
    days, targets = np.floor(days[rows]), _standardized(y[rows])
    span = max(np.ptp(days), 1)
    degree = int(np.clip(span / DAYS_PER_YEAR + 1, 2, HIGHEST_DEGREE))  # too stiff to follow the seasons
    trend = np.polynomial.chebyshev.chebvander(2 * (days - days.min()) / span - 1, degree)
    residuals = targets - trend @ np.linalg.lstsq(trend, targets)[0]
    residuals = np.round(residuals, 9)  # rounding errors show nothing
    year, week = np.divmod(days * 52 // DAYS_PER_YEAR, 52)
    # A weekday is judged by other days, and a week by other years.
    cycles = (days % 7, days), (week, year * 52 + week)
    return any(_holds_up(_indicators(phase), residuals, folds) for phase, folds in cycles)


def agreement(scores: np.ndarray) -> float:
    """In standard errors, from each group's sums of targets times their means in other groups, with a row per target.

    One target may stand out, or all may agree a little.
    """
    scores = np.vstack([scores, scores.sum(axis=0)])
    # Each pair of groups is counted from both sides, which doubles the variance of the sum.
    return float(np.max(scores.sum(axis=1) / np.sqrt(2 * np.square(scores).sum(axis=1) + 1e-12)))


def _holds_up(present: sparse.csr_matrix, targets: np.ndarray, folds: np.ndarray) -> bool:
    """Whether, for the values that a fold has, the mean targets of all other folds agree with its own."""
    by_fold, scores = _indicators(folds).T.tocsr(), []
    factors = 1 / (present.getnnz(axis=0) + PRIOR_ROWS)
    for target in targets.T:
        sums = by_fold @ sparse.diags(target) @ present
        scores.append(sums @ (factors * (present.T @ target)) - sums.power(2) @ factors)
    return agreement(np.array(scores)) > SIGNIFICANT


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
