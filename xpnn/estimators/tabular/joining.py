"""From the members to layers of one network: their hidden layers side by side, and one dense layer that blends them."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from xpnn.backend import Arrays
from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.parts import Subnetwork
from xpnn.estimators.tabular.preprocessing import Encoding
from xpnn.nn.embedding import Embedding
from xpnn.nn.features import Scale
from xpnn.nn.layers import Dense, Layer
from xpnn.nn.parallel import Parallel
from xpnn.nn.sequential import grouped

TrainedMember: TypeAlias = tuple[Sequence[Layer], Arrays, float]
"""A member's layers, its weights, and the factor on its outputs."""


def joined(encoding: Encoding, members: Sequence[TrainedMember]) -> tuple[list[Subnetwork], np.ndarray, np.ndarray]:
    """The encoding and the hidden layers, and the W and b that make the sum of the members' outputs from theirs."""
    width, embeddings, firsts, inputs = sum(map(len, encoding.columns().values())), [], [], []
    for (first, *_), weights, _ in members:
        assert isinstance(first, Parallel)
        own, branches, columns = grouped(grouped(weights).get("0", {})), [], []
        for index, (layer, taken) in enumerate(zip(first.branches, first.inputs or (), strict=True)):
            branches.append(Subnetwork(layer, own.get(str(index), {})))
            if isinstance(layer, Embedding):  # only a network's first layer may read indices
                tables = branches.pop().weights
                # The vector of a category that few have would give their targets away, and would mislead for a new one.
                codes = [list(encoding.codes)[place] for place in taken]  # they are the first inputs
                kept = {f"E{n}": tables[f"E{n}"] * encoding.codes[position] for n, position in enumerate(codes)}
                embeddings.append((Subnetwork(layer, kept), codes))
                branches.append(parts.unchanged())
                taken = tuple(range(width, width + layer.outputs))
                width += layer.outputs
            columns.append(taken)
        inputs.append([column for taken in columns for column in taken])
        ends = np.cumsum([0, *map(len, columns)])
        firsts.append(parts.side_by_side(branches, map(range, ends, ends[1:])))
    # Each member keeps its dense layers but for the last, which all become one W and b.
    bodies, Ws, b = [], [], np.zeros(1)
    for (layers, weights, factor), start in zip(members, firsts, strict=True):
        *hidden, last = _dense_layers(layers, weights)
        bodies.append(parts.in_series([start, *hidden]))
        Ws.append(factor * last.weights["W"])
        b = b + factor * last.weights["b"][:, 0]
    return [encoding.part(embeddings), parts.side_by_side(bodies, inputs)], np.hstack(Ws), b


def _dense_layers(layers: Sequence[Layer], weights: Arrays) -> list[Subnetwork]:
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
