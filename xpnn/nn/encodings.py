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
    """Y = min(max(X, low), high), with bounds for each input.

    The weights "low" and "high" start at −1 and 1. Training does not change them, so set them with `set_weights`.

    Parameters
    ----------
    width : int
        The number of inputs.

    Examples
    --------
    >>> net = xpnn.Network([xpnn.Clip(2)])
    >>> net.set_weights({"0.high": [[1.0], [10.0]]})
    >>> net.predict([[5.0, 5.0]])
    array([[1., 5.]], dtype=float32)
    """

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
    """Y = X / √(1 + (X / limit)²), which is nearly X around 0 and stays within ±limit, so no outlier dominates.

    Parameters
    ----------
    limit : float, default=3.0
        The size that the outputs approach.

    Examples
    --------
    >>> xpnn.SoftClip(3.0).forward(np, {}, np.array([[0.1, 4.0, 1000.0]]), xpnn.Context()).round(2)
    array([[0.1, 2.4, 3. ]])
    """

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
    """`Y = A / (1 + |B|)`, where A is the first half of the inputs and B the second.

    Where B is large, that is A divided by the size of B.

    Parameters
    ----------
    outputs : int
        The number of outputs. The layer takes twice as many inputs.

    Examples
    --------
    >>> xpnn.Network([xpnn.Ratio(2)]).predict([[6.0, 6.0, 0.0, -2.0]])
    array([[6., 2.]], dtype=float32)
    """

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

    The weight "x" is a column with the points' rising positions, one input's after another's. The weights "y0",
    "y1", ... hold their values. Training does not change them, so set them with `set_weights`.

    Parameters
    ----------
    points : sequence of int
        How many points each input has, as in `[8, 5]`. Each needs at least two.
    outputs : int, default=1
        How many values each point has. Each gives a block of Y with a row for each input.

    Examples
    --------
    >>> net = xpnn.Network([xpnn.Interpolation([3])])
    >>> net.set_weights({"0.x": [[0], [1], [3]], "0.y0": [[0], [10], [20]]})
    >>> net.predict([[0.5], [2.0], [9.0]]).ravel()
    array([ 5., 15., 20.], dtype=float32)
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

    Its weights and outputs are arranged like those of `Interpolation`, and training does not change the weights.

    Parameters
    ----------
    points : sequence of int
        How many points each input has, as in `[8, 5]`. Each needs at least two.
    outputs : int, default=1
        How many values each point has. Each gives a block of Y with a row for each input.

    Examples
    --------
    >>> net = xpnn.Network([xpnn.Lookup([2])])
    >>> net.set_weights({"0.x": [[7], [42]], "0.y0": [[1], [2]]})
    >>> net.predict([[7], [8], [42]]).ravel()
    array([1., 0., 2.], dtype=float32)
    """

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> Array:
        x, *ys = (params[name] for name in self.statistics())
        found = self._search(xp, x, X, spare=0)
        is_there = xp.astype(_at(xp, x, found) == X, X.dtype)
        return xp.concat([is_there * _at(xp, y, found) for y in ys])
