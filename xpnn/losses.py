"""The built-in losses. A trainer takes the name of one, or an instance to change a setting.

A loss is the mean over the examples of a sum over the outputs. In the formulas, a is an output, y is its target, and z
is what comes before the network's final activation.
"""

from xpnn.nn.base import Loss
from xpnn.nn.losses import (
    AbsoluteError,
    BinaryCrossEntropy,
    CrossEntropy,
    Gamma,
    Gaussian,
    Huber,
    Poisson,
    Quantile,
    SquaredError,
    Tweedie,
)

__all__ = [
    "AbsoluteError",
    "BinaryCrossEntropy",
    "CrossEntropy",
    "Gamma",
    "Gaussian",
    "Huber",
    "Loss",
    "Poisson",
    "Quantile",
    "SquaredError",
    "Tweedie",
]
