"""Starting weights. They are drawn on the host, so one seed gives the same start on every back end."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from xpnn import checks

Initializer: TypeAlias = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]
"""From a generator and the shape (outputs, inputs) to a starting matrix."""


@dataclass(frozen=True)
class He:
    """Normal with variance 2 / inputs, which keeps the signal's size through a ReLU. Its name is "he".

    Examples
    --------
    >>> W = xpnn.initializers.He()(np.random.default_rng(0), (1000, 20))  # (outputs, inputs)
    >>> print(W.var().round(2))
    0.1
    """

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        _, inputs = shape
        return rng.normal(0.0, math.sqrt(2 / inputs), shape)


@dataclass(frozen=True)
class Glorot:
    """Uniform with variance 2 / (inputs + outputs), which balances the forward and the backward signal.

    Its name is "glorot".

    Examples
    --------
    >>> W = xpnn.initializers.Glorot()(np.random.default_rng(0), (150, 50))  # (outputs, inputs)
    >>> print(W.var().round(3))
    0.01
    """

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        limit = math.sqrt(6 / sum(shape))
        return rng.uniform(-limit, limit, shape)


@dataclass(frozen=True)
class LeCun:
    """Normal with variance 1 / inputs, which SELU needs to keep its outputs standardized. Its name is "lecun".

    Examples
    --------
    >>> W = xpnn.initializers.LeCun()(np.random.default_rng(0), (1000, 20))  # (outputs, inputs)
    >>> print(W.var().round(2))
    0.05
    """

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        _, inputs = shape
        return rng.normal(0.0, math.sqrt(1 / inputs), shape)


@dataclass(frozen=True)
class Siren:
    """Uniform within ±√(6 / inputs) / frequency, which keeps the signal's distribution from one sine to the next.

    By default, a network's first sine layer takes `first=True`, whose name is "siren_first". The later sine layers and
    the linear layers after it take `first=False`.

    Parameters
    ----------
    frequency : float, default=30.0
        The frequency of the `Sine` activation.
    first : bool, default=False
        Draw within ±1 / inputs instead, so that a first layer's sines span several periods over inputs in [−1, 1].

    Examples
    --------
    >>> weights = xpnn.MLP([2, 150, 150, 1], "sine", seed=0).weights()
    >>> print(weights["0.W"].max().round(1), weights["1.W"].max().round(4))  # 1 / 2, and √(6 / 150) / 30
    0.5 0.0067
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
    """Normal with a fixed standard deviation. Its name is "normal".

    Parameters
    ----------
    scale : float, default=0.01
        The standard deviation.

    Examples
    --------
    >>> net = xpnn.MLP([100, 100], init=xpnn.initializers.Normal(0.2), seed=0)
    >>> print(net.weights()["0.W"].std().round(2))
    0.2
    """

    scale: float = 0.01

    def __post_init__(self) -> None:
        checks.set_frozen(self, scale=checks.number("scale", self.scale))

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return rng.normal(0.0, self.scale, shape)


@dataclass(frozen=True)
class Zeros:
    """All zero. Hidden units that start equal stay equal, so this suits a last layer alone. Its name is "zeros".

    Examples
    --------
    >>> net = xpnn.Network([xpnn.Dense(3, 8, "relu"), xpnn.Dense(8, 2, "softmax", init="zeros")])
    >>> net.predict([[1.0, 2.0, 3.0]])  # the classes start equally likely
    array([[0.5, 0.5]], dtype=float32)
    """

    def __call__(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        return np.zeros(shape)


InitializerName: TypeAlias = Literal["he", "glorot", "lecun", "siren_first", "normal", "zeros"]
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
