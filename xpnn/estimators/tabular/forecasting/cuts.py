"""Folds that look forward: each learns from the rows before a cut, and holds out those that follow it."""

import numpy as np

from xpnn.estimators.tabular.periods import CUTS, FIRST_JUDGED, UNDATED, periods_of
from xpnn.estimators.tabular.sample import Sample

HALVINGS = 2  # of a row's weight from the newest to the oldest, where recent rows weigh more


def forward_folds(sample: Sample, rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pairs of rows to learn from and rows to hold out. No row is held out twice, and no group is on both sides."""
    assert sample.times is not None
    periods, groups, folds = periods_of(sample.times), sample.groups, []
    order = rng.permutation(groups.max() + 1)
    for period in range(FIRST_JUDGED, UNDATED):
        is_earlier, is_held_out = periods < period, periods == period
        if sample.is_grouped:
            # Of the groups that go on across the cut, a part is held out, and the others are learned.
            crossing = np.intersect1d(groups[is_earlier], groups[is_held_out])
            crossing = crossing[np.argsort(order[crossing])]
            chosen = crossing[period % max(1, min(len(CUTS), len(crossing))) :: len(CUTS)]
            is_earlier &= ~np.isin(groups, chosen)
            is_held_out &= ~np.isin(groups, groups[is_earlier])
        if is_earlier.any() and is_held_out.any():
            folds.append((np.flatnonzero(is_earlier), np.flatnonzero(is_held_out)))
    if not folds:
        raise ValueError(
            "With these groups and this time, no later rows can be predicted from earlier rows of other groups. If "
            "the model will be asked about the same groups again, leave groups out."
        )
    return folds


def favouring_recent(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The rows, with each repeated in proportion to its weight. One without a time counts as old."""
    _, places, counts = np.unique(np.nan_to_num(times[rows], nan=-np.inf), return_inverse=True, return_counts=True)
    newness = ((np.cumsum(counts) - counts / 2) / len(rows))[places]
    return np.repeat(rows, np.round(2 ** (HALVINGS * newness)).astype(int))
