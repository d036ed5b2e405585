"""Starting weights. They are drawn on the host, so one seed gives the same start on every back end."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from xpnn import checks

Initializer: TypeAlias = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


@dataclass(frozen=True)
class He:
    """Normal with variance 2 / inputs, which keeps the signal's size through a ReLU."""

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        _, inputs = shape
        return rng.normal(0.0, math.sqrt(2 / inputs), shape)


@dataclass(frozen=True)
class Glorot:
    """Uniform with variance 2 / (inputs + outputs), which balances the forward and the backward signal."""

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        limit = math.sqrt(6 / sum(shape))
        return rng.uniform(-limit, limit, shape)


@dataclass(frozen=True)
class LeCun:
    """Normal with variance 1 / inputs, which SELU needs to keep its outputs standardized."""

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        _, inputs = shape
        return rng.normal(0.0, math.sqrt(1 / inputs), shape)


@dataclass(frozen=True)
class Siren:
    """Uniform within ±√(6 / inputs) / frequency, which keeps the signal's distribution from one sine to the next.

    The `first` layer's are within ±1 / inputs, so that its sines span several periods over inputs in [−1, 1].
    """

    frequency: float = 30.0
    first: bool = False

    def __post_init__(self) -> None:
        checks.set_frozen(self, frequency=checks.number("frequency", self.frequency, "(0, inf)"))

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        _, inputs = shape
        limit = 1 / inputs if self.first else math.sqrt(6 / inputs) / self.frequency
        return rng.uniform(-limit, limit, shape)


@dataclass(frozen=True)
class Normal:
    """Normal with the standard deviation `scale`."""

    scale: float = 0.01

    def __post_init__(self) -> None:
        checks.set_frozen(self, scale=checks.number("scale", self.scale))

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return rng.normal(0.0, self.scale, shape)


@dataclass(frozen=True)
class Zeros:
    """All zero. Hidden units that start equal stay equal, so this suits a last layer alone."""

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return np.zeros(shape)


INITIALIZERS: dict[str, Initializer] = {
    "he": He(),
    "glorot": Glorot(),
    "lecun": LeCun(),
    "siren_first": Siren(first=True),
    "normal": Normal(),
    "zeros": Zeros(),
}


def as_initializer(init: str | Initializer) -> Initializer:
    """An initializer, from its name or itself."""
    if isinstance(init, type):
        raise TypeError(f"init is the class {init.__name__}. Pass an instance: {init.__name__}().")
    return init if callable(init) else checks.choice("init", init, INITIALIZERS)
