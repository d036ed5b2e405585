"""The rows in periods of time. Each period is judged by the earlier ones, and takes its mean targets from them."""

import numpy as np

CUTS = (0.55, 0.7, 0.85)  # the shares of the rows from which the rows up to the next cut are predicted
EARLY_ENDS = (0.03, 0.07, 0.13, 0.2, 0.3, 0.42)  # short at first, since the first period has no mean targets
FIRST_JUDGED = len(EARLY_ENDS) + 1
UNDATED = FIRST_JUDGED + len(CUTS)


def periods_of(times: np.ndarray) -> np.ndarray:
    """For each row a number that rises with its time. Equal times share one, and the newest have a period to judge.

    From `FIRST_JUDGED` on come the periods after each cut, and last of all the rows without a time.
    """
    known = np.sort(times[~np.isnan(times)])
    if not len(known) or known[0] == known[-1]:
        return np.where(np.isnan(times), UNDATED, 0)
    cuts = np.maximum(known[(np.array(CUTS) * len(known)).astype(int)], known[known > known[0]][0])
    early = np.minimum(known[(np.array(EARLY_ENDS) * len(known)).astype(int)], cuts[0])
    return np.where(np.isnan(times), UNDATED, np.searchsorted(np.r_[early, cuts], times, side="right"))
