"""The likeliest class of each example. NumPy starts a search for each row, which takes longer than a small network."""

import numpy as np

from xpnn import checks
from xpnn.backend import Array

MOST_COLUMNS, FEWEST_ROWS = 16, 2048  # for which it is quicker to compare whole columns
ROWS_PER_PIECE = 8192  # a copy of so many stays in the cache


def argmax_of_rows(A: Array) -> Array:
    """`argmax(A, axis=1)` of a matrix without NaN."""
    rows, columns = A.shape
    if not isinstance(A, np.ndarray) or columns > MOST_COLUMNS or rows < FEWEST_ROWS:
        return checks.namespace(A).argmax(A, axis=1)
    indices = np.empty(rows, np.intp)
    from_the_end = np.arange(columns, 0, -1, dtype=np.uint8)[:, None]  # so that the first of a tie wins
    for start in range(0, rows, ROWS_PER_PIECE):
        piece = np.ascontiguousarray(A[start : start + ROWS_PER_PIECE].T)
        indices[start : start + ROWS_PER_PIECE] = columns - ((piece == piece.max(axis=0)) * from_the_end).max(axis=0)
    return indices
