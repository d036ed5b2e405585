"""Layers that prepare the columns of a table for a dense layer."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn.context import Context
from xpnn.nn.derived import exact_backward
from xpnn.nn.layers import Layer, Shapes

NARROWEST_BIN = 1e-30  # the ramp of a narrower one stays short of its height


@pure
@exact_backward
@dataclass(frozen=True)
class Scale(Layer):
    """Y = gain · s · X, with a learned s for each input, so that a network can turn useless inputs down.

    The weight "s" starts at 1 / gain, where Y = X.

    Parameters
    ----------
    width : int
        The number of inputs.
    gain : float, default=1.0
        Under Adam, the factors gain · s move this many times as fast as other weights.

    Examples
    --------
    >>> net = xpnn.Network([xpnn.Scale(1, gain=10.0)])
    >>> _ = xpnn.Trainer(net, "squared_error", xpnn.Adam(lr=0.01)).step([[1.0]], [0.0])
    >>> net.predict([[1.0]]).round(2)  # one step has moved the factor from 1 by gain · lr
    array([[0.9]], dtype=float32)
    """

    width: int
    gain: float = 1.0

    def __post_init__(self) -> None:
        gain = checks.number("gain", self.gain, "(0, inf)")
        checks.set_frozen(self, width=checks.integer("width", self.width), gain=gain)

    def input_width(self) -> int:
        return self.width

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return {"s": np.full((self.width, 1), 1 / self.gain)}

    def shapes(self) -> Shapes:
        return {"s": (self.width, 1)}

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        return (self.gain * params["s"]) * X, X

    def backward(self, xp: Namespace, params: Arrays, X: Array, dY: Array, context: Context) -> tuple[Array, Arrays]:
        dX = (self.gain * params["s"]) * dY if context.needs_dX else None
        return dX, {"s": self.gain * xp.sum(dY * X, axis=1, keepdims=True)}


@pure
@dataclass(frozen=True, init=False)
class PiecewiseLinear(Layer):
    """Passes its inputs on, and adds a ramp for each bin of an input, with which the next layer can draw steps.

    The ramp of the bin from l to r is height · (clip(x, l, r) − clip(0, l, r)) / (r − l). It is flat outside the bin,
    and 0 where x is 0.

    Parameters
    ----------
    inputs : int
        The number of inputs.
    edges : dict of int to sequence of float
        For each input that has bins, their rising edges. `{0: [-1, 0, 2]}` gives the first input two bins.
    height : float, default=1.0
        How far each ramp rises across its bin.

    Examples
    --------
    >>> net = xpnn.Network([xpnn.PiecewiseLinear(1, {0: [0, 1, 3]})])
    >>> net.predict([[0.5], [2.0], [9.0]])  # x, and the two ramps
    array([[0.5, 0.5, 0. ],
           [2. , 1. , 0.5],
           [9. , 1. , 1. ]], dtype=float32)
    """

    inputs: int
    edges: tuple[tuple[int, tuple[float, ...]], ...]
    height: float

    def __init__(self, inputs: int, edges: Mapping[int, Sequence[float]], height: float = 1.0) -> None:
        inputs, by_column = checks.integer("inputs", inputs), {}
        for column, values in dict(edges).items():
            if checks.integer("A column of edges", column, at_least=0) >= inputs:
                raise ValueError(f"edges names column {column}, but {inputs} inputs run from 0 to {inputs - 1}.")
            rising = tuple(checks.number("An edge", value, "(-inf, inf)") for value in values)
            if len(rising) < 2 or np.any(np.diff(rising) <= 0):
                raise ValueError(f"Column {column} needs two edges or more, each above the last, but it has {rising}.")
            by_column[int(column)] = rising
        if not by_column:
            raise ValueError("edges is empty. Without bins, leave the PiecewiseLinear out.")
        height = checks.number("height", height, "(0, inf)")
        checks.set_frozen(self, inputs=inputs, edges=tuple(sorted(by_column.items())), height=height)

    @property
    def outputs(self) -> int:
        """How many inputs the next layer takes."""
        return self.inputs + sum(len(edges) - 1 for _, edges in self.edges)

    def input_width(self) -> int:
        return self.inputs

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> Array:
        bins = [(column, *ends) for column, edges in self.edges for ends in itertools.pairwise(edges)]
        columns, lefts, rights = zip(*bins, strict=True)
        sources = xp.asarray(columns, dtype=xp.int32, device=X.device)
        left, right = (xp.asarray([[end] for end in ends], dtype=X.dtype, device=X.device) for ends in (lefts, rights))
        # Edges that differ as Python's floats may be equal in X's dtype, or so close that the slope would overflow.
        slope = self.height / xp.maximum(right - left, max(self.height, 1.0) * NARROWEST_BIN)
        R = xp.take(X, sources, axis=0)
        ramps = slope * (xp.minimum(xp.maximum(R, left), right) - xp.minimum(xp.maximum(left, 0.0), right))
        return xp.concat([X, ramps])


@pure
@dataclass(frozen=True)
class Periodic(Layer):
    """Passes its inputs on, and adds waves height · cos 2π(w x + b) for each input x.

    With them the next layer can follow fine detail in a number. Each wave learns its own frequency "w" and phase "b".
    Y holds the inputs, then a first wave for each, then a second, and so on.

    Parameters
    ----------
    inputs : int
        The number of inputs.
    frequencies : int, default=8
        The number of waves for each input.
    scale : float, default=1.0
        The standard deviation of the normal distribution from which w starts.
    height : float, default=1.0
        The amplitude of the waves.

    Examples
    --------
    >>> net = xpnn.Network([xpnn.Periodic(1, frequencies=2)])
    >>> net.set_weights({"0.w": [[1.0], [2.0]], "0.b": [[0.0], [0.0]]})
    >>> net.predict([[0.5]]).round(2)  # x, cos π and cos 2π
    array([[ 0.5, -1. ,  1. ]], dtype=float32)
    """

    inputs: int
    frequencies: int = 8
    scale: float = 1.0
    height: float = 1.0

    def __post_init__(self) -> None:
        checks.set_frozen(
            self,
            inputs=checks.integer("inputs", self.inputs),
            frequencies=checks.integer("frequencies", self.frequencies),
            scale=checks.number("scale", self.scale, "(0, inf)"),
            height=checks.number("height", self.height, "(0, inf)"),
        )

    @property
    def outputs(self) -> int:
        """How many inputs the next layer takes."""
        return self.inputs * (1 + self.frequencies)

    def input_width(self) -> int:
        return self.inputs

    def shapes(self) -> Shapes:
        return dict.fromkeys(("w", "b"), (self.inputs * self.frequencies, 1))

    def initialize(self, rng: np.random.Generator) -> Arrays:
        shape = self.inputs * self.frequencies, 1
        return {"w": self.scale * rng.standard_normal(shape), "b": rng.uniform(-0.5, 0.5, shape)}

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> Array:
        sources = xp.asarray([*range(self.inputs)] * self.frequencies, dtype=xp.int32, device=X.device)
        angles = 2 * math.pi * (params["w"] * xp.take(X, sources, axis=0) + params["b"])
        return xp.concat([X, self.height * xp.cos(angles)])
