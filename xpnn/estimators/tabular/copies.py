"""Which equal rows are copies of one observation, as after oversampling, and which are separate observations."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import chdtr

from xpnn.estimators.tabular.reading import Table
from xpnn.estimators.tabular.support import FEW_REPEATS

# Up to this share of repeated rows, new rows are taken to have twins as often.
NATURAL_SHARE = 0.25
OVERSAMPLED = 0.25  # the class that was left alone has at most this share of the repeats of one that was oversampled
COPIES_PER_CONFLICT = 100  # among this many copies, equal inputs with another target are a slip
UNLIKELY = 1e-3  # what chance does more seldom than this is put down to copying
DOUBTFUL = 0.25  # twins that the columns make no likelier than this get a warning
FEWEST_REPEATS = 50  # fewer cannot show that chance made them, and to take them for copies gives nothing away
MOST_CELLS = 30  # as few distinct rows may be the cells of a design. So may a full grid with more than a few repeats
FULL_GRID = 0.99  # a row's chance of a twin is 1 where all combinations of the columns' values occur
ODD = np.uint64(0x9E3779B97F4A7C15)  # mixes a column into the hash of a row

Columns = Callable[[], Iterable[np.ndarray]]
"""Gives the columns of some rows, with numbers that are equal where the values are. Few may ever be asked for."""


def independent_units(table: Table, y: np.ndarray, weights: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """For each row the number of its group, or else of its set of copies, from 0 on. It is −1 without a weight."""
    given, units = weights > 0, np.full(table.rows, -1)

    def columns() -> Iterator[np.ndarray]:
        for position in range(len(table.names)):
            values = table.column(position, as_labels=False, may_be_vectors=True).values[given]
            yield from values.reshape(len(values), -1).T

    if groups is None:
        units[given] = sets_of_copies(columns, y[given], weights[given])
    else:
        units[given] = np.unique(groups[given], return_inverse=True)[1]
    return units


def sets_of_copies(columns: Columns, y: np.ndarray, weights: np.ndarray, warns: bool = False) -> np.ndarray:
    """For each row a number from 0 on, which only its copies share."""
    inputs = _numbered(columns(), np.zeros(len(y), int))
    rows = _numbered(y.T, inputs)
    _, first, counts = np.unique(rows, return_index=True, return_counts=True)
    if len(first) == len(rows):
        return rows
    share, share_of_largest = _shares_of_repeats(y[first], counts)
    if share > NATURAL_SHARE and share_of_largest < OVERSAMPLED * share:
        return rows

    # A table that was appended to itself has every row a multiple of times. What remains is judged like any table.
    factor, twins = int(np.gcd.reduce(counts)), cache(lambda: _chance_of_a_twin(columns, first))

    def is_design(repeats: float) -> bool:
        return len(first) <= MOST_CELLS or (repeats > FEW_REPEATS and twins() > FULL_GRID)

    factor = 1 if is_design(factor) else factor
    counts = counts // factor
    share, repeats = _shares_of_repeats(y[first], counts)[0], counts.sum() - len(counts)
    # Where equal inputs often differ in target, or few inputs are possible, rows are equal by nature.
    has_few_conflicts = repeats > COPIES_PER_CONFLICT * (rows.max() - inputs.max())
    may_be_copies = has_few_conflicts and (not is_design(counts.mean()) or twins() < UNLIKELY)
    are_common = share > NATURAL_SHARE
    if may_be_copies and (are_common or counts.max() > 2) and (repeats < FEWEST_REPEATS or _are_even(counts)):
        return rows
    if warns and are_common and may_be_copies and (counts.mean() <= FEW_REPEATS or twins() < DOUBTFUL):
        warnings.warn(
            f"{repeats * factor} rows repeat another row and its target. Chance could have made them, so they are "
            "taken for separate observations. If they are copies, pass groups= with a value that they share, or else "
            "the model is judged on rows that it has learned, and stores their values. If they are separate, "
            "groups=range(len(X)) says so.",
            stacklevel=2,
        )
    copies = np.empty(len(rows), int)
    copies[np.lexsort([weights, rows])] = np.arange(len(rows)) // factor
    return copies


def _numbered(columns: Iterable[np.ndarray], codes: np.ndarray) -> np.ndarray:
    """A number for each row, from 0 on, which is the same where the codes and all columns are."""
    hashes = pd.util.hash_array(codes)
    for count, column in enumerate(columns, start=1):
        values = np.where(np.isnan(column), np.nan, column + 0.0)  # one zero and one NaN
        hashes = pd.util.hash_array(hashes * ODD + pd.util.hash_array(values))
        if count.bit_count() == 1 and len(pd.unique(hashes)) == len(hashes):
            break
    return np.asarray(pd.factorize(hashes)[0])


def _shares_of_repeats(y: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The highest share of any class, and that of the class with most distinct rows. Quantities are one class."""
    classes = np.unique(y[:, 0], return_inverse=True)[1] if y.dtype.kind in "iu" else np.zeros(len(y), int)
    distinct = np.bincount(classes)
    shares = 1 - distinct / np.bincount(classes, counts)
    return float(shares.max()), float(shares[distinct.argmax()] if distinct.max() > MOST_CELLS else shares.max())


def _are_even(counts: np.ndarray) -> bool:
    """Whether the counts of the repeated rows vary less than by chance, which makes a variance of at least the mean."""
    excess = counts[counts > 1] - 2
    return not np.ptp(excess) or chdtr(len(excess) - 1, len(excess) * excess.var() / excess.mean()) < UNLIKELY


def _chance_of_a_twin(columns: Columns, rows: np.ndarray) -> float:
    """How many equals each of the rows would have among them if the columns were independent."""
    shares = (np.unique(column[rows], return_counts=True)[1] / len(rows) for column in columns())
    return len(rows) * float(np.prod([share @ share for share in shares]))
