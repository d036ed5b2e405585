"""Layers that bound, divide or look up inputs. Their weights are set from the data, and never trained."""

from collections.abc import Sequence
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
class Ratio(Layer):
    """Y = A / (1 + |B|), where A is the first `outputs` inputs and B the rest. Where B is large, that is A / |B|."""

    outputs: int

    def __post_init__(self) -> None:
        checks.set_frozen(self, outputs=checks.integer("outputs", self.outputs))

    def input_width(self) -> int:
        return 2 * self.outputs

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> Array:
        return X[: self.outputs, :] / (1.0 + xp.abs(X[self.outputs :, :]))


@dataclass(frozen=True)
class _Points(Layer):
    """Has a list of points (x, y) for each input, with x rising and `outputs` numbers in each y."""

    points: Sequence[int]
    outputs: int = 1

    def __post_init__(self) -> None:
        if np.ndim(self.points) != 1 or not len(self.points):
            raise ValueError(f"points must list a count for each input, as [8, 5] does, but it is {self.points!r}.")
        points = tuple(checks.integer("points", count, at_least=2) for count in self.points)
        checks.set_frozen(self, points=points, outputs=checks.integer("outputs", self.outputs))

    def input_width(self) -> int:
        return len(self.points)

    def initialize(self, rng: np.random.Generator) -> Arrays:
        line = np.concatenate([np.linspace(-1, 1, count) for count in self.points])[:, None]
        return {"x": line} | {f"y{output}": line.copy() for output in range(self.outputs)}

    def shapes(self) -> Shapes:
        return dict.fromkeys(self.statistics(), (sum(self.points), 1))

    def statistics(self) -> tuple[str, ...]:
        return "x", *(f"y{output}" for output in range(self.outputs))

    def _search(self, xp: Namespace, x: Array, X: Array, spare: int) -> Array:
        """By bisection, where each input's last point lies that is not above it. Its last `spare` are left out."""
        ends = np.cumsum(self.points)[:, None]
        starts = ends - np.array(self.points)[:, None]
        first, last = (xp.asarray(a.tolist(), dtype=xp.int32, device=X.device) for a in (starts, ends - 1 - spare))
        found = xp.zeros_like(X, dtype=xp.int32) + first
        for bit in reversed(range((max(self.points) - 1 - spare).bit_length())):
            further = xp.minimum(found + (1 << bit), last)
            found = xp.where(_at(xp, x, further) <= X, further, found)
        return found


def _at(xp: Namespace, column: Array, index: Array) -> Array:
    return xp.take_along_axis(column, index, axis=0)


@pure
@dataclass(frozen=True)
class Interpolation(_Points):
    """Maps each input along straight lines between points of its own, and is flat beyond the ends.

    `points` counts those of each input. The weight "x" holds their rising positions, one input's after another's, and
    "y0", "y1", ... their values. Each of those `outputs` gives a block of Y with a row for each input.
    """

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> Array:
        x, *ys = (params[name] for name in self.statistics())
        left = self._search(xp, x, X, spare=1)
        low, high = _at(xp, x, left), _at(xp, x, left + 1)
        share = (xp.minimum(xp.maximum(X, low), high) - low) / (high - low)
        return xp.concat([(1.0 - share) * _at(xp, y, left) + share * _at(xp, y, left + 1) for y in ys])


@pure
@dataclass(frozen=True)
class Lookup(_Points):
    """Gives the values of the point whose position equals the input, and zeros if none does: a sparse table.

    Its settings, weights and outputs are arranged like those of `Interpolation`.
    """

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> Array:
        x, *ys = (params[name] for name in self.statistics())
        found = self._search(xp, x, X, spare=0)
        is_there = xp.astype(_at(xp, x, found) == X, X.dtype)
        return xp.concat([is_there * _at(xp, y, found) for y in ys])
