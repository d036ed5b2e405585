"""Layers together with their weights, and the ways to join them into one network."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnn.backend import Arrays
from xpnn.network.network import Network, Origin
from xpnn.nn.activations import ActivationFunction
from xpnn.nn.embedding import Embedding
from xpnn.nn.encodings import Clip, Interpolation, Lookup
from xpnn.nn.features import Scale
from xpnn.nn.layers import Activation, Dense, Layer
from xpnn.nn.parallel import Parallel
from xpnn.nn.sequential import Sequential, prefixed


class Subnetwork(NamedTuple):
    """A layer and its weights."""

    layer: Layer
    weights: Arrays


def in_series(parts: Sequence[Subnetwork]) -> Subnetwork:
    """Each feeds the next."""
    return parts[0] if len(parts) == 1 else Subnetwork(Sequential(part.layer for part in parts), _numbered(parts))


def side_by_side(parts: Sequence[Subnetwork], inputs: Iterable[Iterable[int]] | None = None) -> Subnetwork:
    """Their outputs are stacked."""
    if len(parts) == 1 and inputs is None:
        return parts[0]
    return Subnetwork(Parallel([part.layer for part in parts], inputs), _numbered(parts))


def network(parts: Sequence[Subnetwork], compile: Any) -> Network:
    """The parts in a row. In float64, a row's prediction does not depend on its batch or the engine."""
    net = Network._with_weights([part.layer for part in parts], _numbered(parts), dtype="float64", compile=compile)
    net._origin = Origin(trained=True)
    return net


def dense(W: np.ndarray, b: np.ndarray, activation: str | ActivationFunction = "identity") -> Subnetwork:
    """f(W X + b)."""
    return Subnetwork(Dense(W.shape[1], len(W), activation), {"W": W, "b": _column(b)})


def scaled(factors: Any) -> Subnetwork:
    """Each input times its factor."""
    return Subnetwork(Scale(len(factors)), {"s": _column(factors)})


def clipped(low: Any, high: Any) -> Subnetwork:
    """Each input within its bounds, which may be infinite."""
    return Subnetwork(Clip(len(low)), {"low": np.nan_to_num(_column(low)), "high": np.nan_to_num(_column(high))})


def through_points(kind: type[Interpolation | Lookup], points: Iterable[tuple[np.ndarray, np.ndarray]]) -> Subnetwork:
    """For each input, rising positions and a row of values for each."""
    xs, ys = zip(*points, strict=True)
    values = {f"y{output}": _column(y) for output, y in enumerate(np.vstack(ys).T)}
    return Subnetwork(kind([len(x) for x in xs], len(values)), {"x": _column(np.concatenate(xs))} | values)


def tables(by_input: Sequence[np.ndarray]) -> Subnetwork:
    """For each input, a row of values for each of its categories."""
    counts, sizes = (dict(enumerate(table.shape[axis] for table in by_input)) for axis in (0, 1))
    return Subnetwork(
        Embedding(len(by_input), counts, sizes), {f"E{index}": table.T for index, table in enumerate(by_input)}
    )


def unchanged() -> Subnetwork:
    """The inputs as they are."""
    return Subnetwork(Activation("identity"), {})


def _column(values: Any) -> np.ndarray:
    return np.array(values, np.float64).reshape(-1, 1)


def _numbered(parts: Sequence[Subnetwork]) -> Arrays:
    return {name: W for index, part in enumerate(parts) for name, W in prefixed(index, part.weights).items()}
