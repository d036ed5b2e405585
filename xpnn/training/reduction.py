"""From the column of losses that an engine gives to Python's floats, summed in float64."""

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Backend, to_numpy

LOSSES_SUMMED_IN_PYTHON = 64


def total(losses: Array, backend: Backend) -> float:
    """The sum of the examples' losses."""
    if isinstance(losses, np.ndarray):  # NumPy takes as long to start a sum as a small step takes
        few = len(losses) <= LOSSES_SUMMED_IN_PYTHON
        return float(sum(losses.ravel().tolist()) if few else np.add.reduce(losses, None, np.float64))
    xp = checks.namespace(losses)
    with backend.active():
        return float(xp.sum(losses, dtype=xp.float64))


def means_of_pieces(losses: Array, length: int, backend: Backend) -> list[float]:
    """The mean of each `length` losses in a row."""
    with backend.active():
        on_host = to_numpy(losses)
    return [total(on_host[start : start + length], backend) / length for start in range(0, len(on_host), length)]
