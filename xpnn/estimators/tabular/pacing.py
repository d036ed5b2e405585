"""The first recipes show whether a table is soon overfitted or repays long training, and the others adapt to that."""

from collections.abc import Sequence

import numpy as np

PILOTS = 2  # recipes
NEGLIGIBLE = 0.003  # the share of an error that is not worth further rounds
# The effort for the round after which the pilots' errors stop falling. It is interpolated between these.
ROUNDS_OF_USE, EFFORTS = (1, 4, 9, 12), (0.4, 1.0, 1.0, 2.5)


def effort_after(errors: Sequence[Sequence[float]]) -> float:
    """How many times the usual effort the later recipes should spend, from each pilot's held-out errors by round."""
    last = [np.argmax(np.array(each) <= min(each) + NEGLIGIBLE * abs(min(each))) for each in errors]
    return float(np.interp(np.mean(last), ROUNDS_OF_USE, EFFORTS))
