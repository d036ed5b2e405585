"""The built-in ways to draw starting weights."""

from xpnn.nn.initializers import Glorot, He, LeCun, Normal, Siren, Zeros
from xpnn.nn.initializers import Initializer as Initializer

__all__ = ["Glorot", "He", "LeCun", "Normal", "Siren", "Zeros"]
