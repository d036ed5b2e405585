"""Makes the predictions of a model with a log link add up to the total of its training rows."""

import numpy as np

from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.joining import Ensemble
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.tasks import Regression, Task
from xpnn.estimators.tabular.trends import Drift

MOST_ROWS = 100_000  # that are predicted. Their mean is then that of all rows to within a percent


def balanced(ensemble: Ensemble, drift: Drift | None, task: Task, sample: Sample, rng: np.random.Generator) -> Ensemble:
    """The ensemble with the offset that gives the sample's total.

    Held-out rows cannot say it: the mean of several members' logarithms gives a lower total than each member does.
    """
    if not (isinstance(task, Regression) and task.has_log_link):
        return ensemble
    some, _ = sample.some(MOST_ROWS, rng)
    layers, W, b = ensemble.joined()
    A = parts.network([*layers, parts.dense(W, b)], compile=False).predict(some.X)
    A = A + drift.at(some.X) if drift else A
    mean = np.average(task.targets(sample.y), axis=0, weights=sample.weights)
    shift = task.shift(A.__getitem__, np.broadcast_to(mean, some.y.shape), some.weights)
    return ensemble._replace(offset=ensemble.offset + shift)
