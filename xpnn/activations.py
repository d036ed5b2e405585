"""The built-in activation functions. A layer takes the name of one, or an instance to change a setting."""

from xpnn.nn.activations import ACTIVATIONS as ACTIVATIONS
from xpnn.nn.activations import (
    ELU,
    GELU,
    SELU,
    Exp,
    Gaussian,
    Identity,
    LeakyReLU,
    Mish,
    ReLU,
    Sigmoid,
    SiLU,
    Sine,
    Softmax,
    Softplus,
    Tanh,
)
from xpnn.nn.base import ActivationFunction

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "ActivationFunction",
    "Exp",
    "Gaussian",
    "Identity",
    "LeakyReLU",
    "Mish",
    "ReLU",
    "SiLU",
    "Sigmoid",
    "Sine",
    "Softmax",
    "Softplus",
    "Tanh",
]
