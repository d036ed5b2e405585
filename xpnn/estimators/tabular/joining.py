"""From the members to layers of one network: their hidden layers side by side, and one dense layer that blends them."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from xpnn.backend import Arrays
from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.parts import Part
from xpnn.nn.features import PiecewiseLinear, Scale
from xpnn.nn.layers import Dense, Layer
from xpnn.nn.sequential import grouped

TrainedMember: TypeAlias = tuple[Sequence[Layer], Arrays, float]
"""A member's layers, its weights, and the factor on its outputs."""


def joined(members: Sequence[TrainedMember]) -> tuple[Part, np.ndarray, np.ndarray]:
    """The hidden layers, and the W and b that make the sum of the members' outputs from theirs."""
    teams, Ws, b = [], [], np.zeros(1)
    for first, team in itertools.groupby(members, key=lambda member: member[0][0]):
        bodies = []
        for layers, weights, factor in team:
            *hidden, last = _dense_layers(layers, weights)
            bodies.append(parts.in_series(hidden))
            Ws.append(factor * last.weights["W"])
            b = b + factor * last.weights["b"][:, 0]
        shared = [Part(first, {})] if isinstance(first, PiecewiseLinear) else []  # the same bins serve a whole recipe
        teams.append(parts.in_series([*shared, parts.side_by_side(bodies)]))
    return parts.side_by_side(teams), np.hstack(Ws), b


def _dense_layers(layers: Sequence[Layer], weights: Arrays) -> list[Part]:
    """What is left to do at prediction: dropout is gone, and a scale is part of the matrix that follows it."""
    own, found, scale = grouped(weights), [], np.ones(1)
    for index, layer in enumerate(layers):
        params = {name: np.asarray(W, np.float64) for name, W in own.get(str(index), {}).items()}
        if isinstance(layer, Scale):
            scale = layer.gain * params["s"][:, 0]
        elif isinstance(layer, Dense):
            found.append(parts.dense(params["W"] * scale, params["b"], layer.activation))
            scale = np.ones(1)
    return found
