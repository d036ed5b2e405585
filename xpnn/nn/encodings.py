"""Layers that bound inputs or map them through a curve. Their weights are set from the data, and never trained."""

from dataclasses import dataclass

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn.context import Context
from xpnn.nn.layers import Layer, Shapes


@pure
@dataclass(frozen=True)
class Clip(Layer):
    """Y = min(max(X, low), high), with the weights "low" and "high" for each input. They start at −1 and 1."""

    width: int

    def __post_init__(self) -> None:
        checks.set_frozen(self, width=checks.integer("width", self.width))

    def input_width(self) -> int:
        return self.width

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return {"low": -np.ones((self.width, 1)), "high": np.ones((self.width, 1))}

    def shapes(self) -> Shapes:
        return dict.fromkeys(self.statistics(), (self.width, 1))

    def statistics(self) -> tuple[str, ...]:
        return "low", "high"

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> Array:
        return xp.minimum(xp.maximum(X, params["low"]), params["high"])


@pure
@dataclass(frozen=True)
class SoftClip(Layer):
    """Y = X / √(1 + (X / limit)²), which is nearly X around 0 and stays within ±limit, so no outlier dominates."""

    limit: float = 3.0

    def __post_init__(self) -> None:
        checks.set_frozen(self, limit=checks.number("limit", self.limit, "(0, inf)"))

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> Array:
        far = 1e9 * self.limit  # Y has reached its limit here, and the square does not yet overflow
        X = xp.minimum(xp.maximum(X, -far), far)
        return X / xp.sqrt(1.0 + xp.square(X / self.limit))


@pure
@dataclass(frozen=True)
class Interpolation(Layer):
    """Maps one input to `outputs` numbers along straight lines between `knots` points, and is flat beyond the ends.

    The weight "x" is a row of rising positions, and "y" has a column of outputs for each.
    """

    knots: int
    outputs: int = 1

    def __post_init__(self) -> None:
        knots, outputs = checks.integer("knots", self.knots, at_least=2), checks.integer("outputs", self.outputs)
        checks.set_frozen(self, knots=knots, outputs=outputs)

    def input_width(self) -> int:
        return 1

    def initialize(self, rng: np.random.Generator) -> Arrays:
        line = np.linspace(-1, 1, self.knots)[None, :]
        return {"x": line, "y": np.repeat(line, self.outputs, axis=0)}

    def shapes(self) -> Shapes:
        return {"x": (1, self.knots), "y": (self.outputs, self.knots)}

    def statistics(self) -> tuple[str, ...]:
        return "x", "y"

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> Array:
        def at(name: str, index: Array) -> Array:
            return xp.take(params[name], index[0, :], axis=1)

        # A binary search for the last knot that is not above X, short of the very last.
        left = xp.zeros_like(X, dtype=xp.int32)
        for bit in reversed(range((self.knots - 2).bit_length())):
            further = xp.minimum(left + (1 << bit), self.knots - 2)
            left = xp.where(at("x", further) <= X, further, left)
        low, high = at("x", left), at("x", left + 1)
        share = (xp.minimum(xp.maximum(X, low), high) - low) / (high - low)
        return (1.0 - share) * at("y", left) + share * at("y", left + 1)
