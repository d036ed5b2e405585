"""Small MLP estimators for the tests to fit."""

import numpy as np

import xpnn
from xpnn.backend import to_numpy

SMALL = {"hidden_layer_sizes": (8,), "max_iter": 20, "learning_rate_init": 0.02, "random_state": 0}


def small(task, **params):
    """An estimator for the task, and the data."""
    name, X, y, needed = task
    return getattr(xpnn, name)(**SMALL | {"compile": False} | needed | params), X, y


def weights_of(mlp):
    return np.concatenate([to_numpy(array).ravel() for array in mlp.coefs_ + mlp.intercepts_])
