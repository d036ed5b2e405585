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

    s starts at 1 / gain, where Y = X. Under Adam the factors then move `gain` times as fast as other weights.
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

    `edges` maps a column of X to the rising edges of its bins: {0: [-1, 0, 2]} makes two. The ramp of the bin from
    l to r is height · (clip(x, l, r) − clip(0, l, r)) / (r − l), which is flat outside the bin and 0 where x is 0.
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
    """Passes its inputs on, and adds `frequencies` waves height · cos 2π(w x + b) for each input x.

    With them the next layer can follow fine detail in a number. Each wave learns its own w, which starts normal with
    the deviation `scale`, and its own phase b. Y holds the inputs, then a first wave for each, then a second, ...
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
