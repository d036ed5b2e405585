"""One module for each library. Its `prepare(case, X, y)` gives the ways in which that library can train the case.

Each way is a `Fit`: it goes on training for some epochs, shuffling before each, and returns the last one's mean loss.
"""

from collections.abc import Callable
from typing import TypeAlias

Fit: TypeAlias = Callable[[int], float]

MODULES = {"xpnn": "with_xpnn", "scikit-learn": "with_sklearn", "torch": "with_torch", "jax": "with_jax"}
PEERS = [library for library in MODULES if library != "xpnn"]
