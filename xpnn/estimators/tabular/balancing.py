"""Makes the predictions of a model with a log link add up to the total of its training rows."""

from collections.abc import Sequence

import numpy as np

from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.parts import Subnetwork
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.tasks import Regression, Task

MOST_ROWS = 100_000  # that are predicted. Their mean is then that of all rows to within a percent


def balancing_shift(task: Task, layers: Sequence[Subnetwork], sample: Sample, rng: np.random.Generator) -> np.ndarray:
    """What to add to the outputs of the layers, which are those of a model up to its link.

    Held-out rows cannot say it: the mean of several members' logarithms gives a lower total than each member does.
    A forecast is left at the level that its later held-out rows gave it, which need not be that of the past.
    """
    if not (isinstance(task, Regression) and task.has_log_link) or sample.times is not None:
        return np.zeros(len(task.start))
    some, _ = sample.some(MOST_ROWS, rng)
    A = parts.network(layers, compile=False).predict(some.X)
    mean = np.average(task.targets(sample.y), axis=0, weights=sample.weights)
    return task.shift(A.__getitem__, np.broadcast_to(mean, some.y.shape), some.weights)
