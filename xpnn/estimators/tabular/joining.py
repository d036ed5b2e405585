"""From the members to one network: their hidden layers side by side, and one dense layer that blends them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpnn.backend import Arrays
from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.parts import Subnetwork
from xpnn.estimators.tabular.preprocessing import Encoding
from xpnn.network.network import Network
from xpnn.nn.embedding import Embedding
from xpnn.nn.features import Scale
from xpnn.nn.layers import Dense, Layer
from xpnn.nn.parallel import Parallel
from xpnn.nn.sequential import grouped

TrainedMember: TypeAlias = tuple[Sequence[Layer], Arrays, float]
"""A member's layers, its weights, and the factor on its outputs."""


class Ensemble(NamedTuple):
    """offset + gain · Σ factor · member(encoding(x)), with a gain and an offset for each output."""

    encoding: Encoding
    members: Sequence[TrainedMember]
    gain: np.ndarray
    offset: np.ndarray

    def joined(self) -> tuple[list[Subnetwork], np.ndarray, np.ndarray]:
        """The encoding and the hidden layers, and the W and b that make the outputs from theirs."""
        layers, W, b = _joined(self.encoding, self._known_members())
        return layers, self.gain[:, None] * W, self.gain * b + self.offset

    def predictor(self, compile: Any) -> Callable[[np.ndarray], np.ndarray]:
        """The outputs for encoded rows, in float32. The members of a recipe share the code that judged them."""
        members = self._known_members()
        nets = {layers: Network._with_weights(layers, weights, compile=compile) for layers, weights, _ in members}

        def outputs(inputs: np.ndarray) -> np.ndarray:
            total = np.zeros((len(inputs), len(self.offset)))
            for layers, weights, factor in members:
                nets[layers].set_weights(weights)
                total += factor * nets[layers].predict(inputs)
            return np.asarray(self.offset + self.gain * total)

        return outputs

    def _known_members(self) -> list[TrainedMember]:
        """The vector of a category that few have would give their targets away, and would mislead for a new one."""
        is_kept, members = list(self.encoding.codes.values()), []
        for layers, weights, factor in self.members:
            first, known = layers[0], dict(weights)
            assert isinstance(first, Parallel)
            for index, (layer, taken) in enumerate(zip(first.branches, first.inputs or (), strict=True)):
                for n, place in enumerate(taken if isinstance(layer, Embedding) else ()):  # codes are the first inputs
                    known[f"0.{index}.E{n}"] = weights[f"0.{index}.E{n}"] * is_kept[place]
            members.append((layers, known, factor))
        return members


def _joined(encoding: Encoding, members: Sequence[TrainedMember]) -> tuple[list[Subnetwork], np.ndarray, np.ndarray]:
    width, embeddings, firsts, inputs = encoding.outputs, [], [], []
    for (first, *_), weights, _ in members:
        assert isinstance(first, Parallel)
        own, branches, columns = grouped(grouped(weights).get("0", {})), [], []
        for index, (layer, taken) in enumerate(zip(first.branches, first.inputs or (), strict=True)):
            branches.append(Subnetwork(layer, own.get(str(index), {})))
            if isinstance(layer, Embedding):  # only a network's first layer may read indices
                embeddings.append((branches.pop(), [list(encoding.codes)[place] for place in taken]))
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
