"""Trains for several short epochs at once. The Python between two of them can take longer than their steps."""

import math

import numpy as np

from xpnn.backend import Arrays
from xpnn.training.learner import Learner
from xpnn.training.reduction import means_of_pieces
from xpnn.training.terms import SOLE

# Ctrl-C takes back all epochs that go together, so they are to take some tenths of a second at most.
SHARE_OF_A_RUN, MOST_EXAMPLES, MOST_STEPS, MOST_EAGER_STEPS = 0.5, 1 << 18, 1 << 13, 32
LARGEST_NETWORK = 1 << 22  # in bytes. A larger one's step outlasts that Python, so it is spared the copy of its state.
EXAMPLES_PER_UPDATE = 32  # which take about as long as the optimizer does


def how_many(learner: Learner, examples: int, batch_size: int) -> int:
    """The most epochs that `train` should be given."""
    if not learner.is_fused or learner.net.variables.nbytes > LARGEST_NETWORK:
        return 1
    runner, steps = learner.step_runners({SOLE: False})[SOLE], math.ceil(examples / batch_size)
    # Eagerly it pays only for a lone step. And where the user's code raises, the steps before that must stay.
    if not (runner.compiled or (steps == 1 and runner.is_pure)):
        return 1
    most_steps = MOST_STEPS if runner.compiled else MOST_EAGER_STEPS
    by_work = SHARE_OF_A_RUN * learner.examples_per_run / (examples + EXAMPLES_PER_UPDATE * steps)
    return max(1, int(min(by_work, MOST_EXAMPLES / examples, most_steps / steps)))


def train(learner: Learner, data: Arrays, batch_size: int, orders: list[np.ndarray]) -> list[float]:
    """Take an epoch in each order of the rows, and give their mean losses.

    An exception loses the losses. So several epochs are then all taken back, as if it had come before them.
    """
    examples, backend, state = len(orders[0]), learner.net.options.backend, learner.state
    batch_size, are_several = min(batch_size, examples), len(orders) > 1
    runs = orders if examples % batch_size else [np.concatenate(orders)]  # no batch may span two epochs
    before = state.snapshot() if are_several else None
    try:
        losses = [learner.train(data, batch_size, order)["loss"] for order in runs]
        return [mean for of_run in losses for mean in means_of_pieces(of_run, examples, backend)]
    except BaseException:
        if before is not None:
            before.restore()
        raise
