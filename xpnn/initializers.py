"""The built-in ways to draw starting weights.

A dense layer's `init` is the name of one, an instance, or any function of a NumPy generator and the shape
(outputs, inputs). Biases start at 0.
"""

from xpnn.nn.initializers import Glorot, He, LeCun, Normal, Siren, Zeros
from xpnn.nn.initializers import Initializer as Initializer

__all__ = ["Glorot", "He", "LeCun", "Normal", "Siren", "Zeros"]
