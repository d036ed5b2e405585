"""The built-in losses."""

from xpnn.nn.base import Loss
from xpnn.nn.losses import (
    AbsoluteError,
    BinaryCrossEntropy,
    CrossEntropy,
    Gaussian,
    Huber,
    Poisson,
    Quantile,
    SquaredError,
)

__all__ = [
    "AbsoluteError",
    "BinaryCrossEntropy",
    "CrossEntropy",
    "Gaussian",
    "Huber",
    "Loss",
    "Poisson",
    "Quantile",
    "SquaredError",
]
