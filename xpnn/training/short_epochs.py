"""Trains for several short epochs at once. The Python between two of them can take longer than their steps."""

import math

import numpy as np

from xpnn.backend import Arrays
from xpnn.network.network import Network
from xpnn.training.learner import Learner
from xpnn.training.reduction import means_of_pieces
from xpnn.training.terms import SOLE

# An epoch is made of runs of about this many weights times examples, between which the progress bar moves.
WORK_PER_RUN = {"cupy": 1e12}
WORK_PER_CPU_RUN = 1e10
# Epochs that go together take about a tenth of a second at most, since Ctrl-C takes all of them back.
SHARE_OF_A_RUN, MOST_EXAMPLES, MOST_STEPS, MOST_EAGER_STEPS = 0.5, 1 << 18, 1 << 13, 32
LARGEST_NETWORK = 1 << 22  # in bytes. A larger one's step outlasts that Python, so it is spared the copy of its state.
EXAMPLES_PER_UPDATE = 32  # which take about as long as the optimizer does


def examples_per_run(net: Network) -> float:
    """How many the network goes through in some tenths of a second."""
    return WORK_PER_RUN.get(net.backend, WORK_PER_CPU_RUN) * np.dtype(net.dtype).itemsize / net.variables.nbytes


def how_many(learner: Learner, examples: int, batch_size: int) -> int:
    """The most epochs that `train` should be given."""
    if not learner.is_fused or learner.net.variables.nbytes > LARGEST_NETWORK:
        return 1
    if not (learner.compiled or learner.step_runners({SOLE: False})[SOLE].is_pure):
        return 1  # the user's code runs in each step, and if it raises, the steps before that must stay
    steps, most_steps = math.ceil(examples / batch_size), MOST_STEPS if learner.compiled else MOST_EAGER_STEPS
    by_work = SHARE_OF_A_RUN * examples_per_run(learner.net) / (examples + EXAMPLES_PER_UPDATE * steps)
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
