"""Layers in a row: forward from the first to the last, and backward from the last to the first."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnn.backend import Array, Arrays, Namespace
from xpnn.nn.activations import ActivationFunction
from xpnn.nn.context import Context
from xpnn.nn.layers import Layer


def prefixed(prefix: object, arrays: Arrays) -> Arrays:
    """{"W": W} as {"0.W": W}."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def grouped(arrays: Arrays) -> dict[str, Arrays]:
    """{"0.W": W, "0.b": b} as {"0": {"W": W, "b": b}}."""
    groups: dict[str, Arrays] = {}
    for full_name, array in arrays.items():
        prefix, _, name = full_name.partition(".")
        groups.setdefault(prefix, {})[name] = array
    return groups


@dataclass(frozen=True)
class Sequential(Layer):
    """Each layer feeds the next. A weight's name starts with the index of its layer."""

    layers: tuple[Layer, ...]

    def input_width(self) -> int | None:
        return next((width for layer in self.layers if (width := layer.input_width()) is not None), None)

    def initialize(self, rng: np.random.Generator) -> Arrays:
        params: Arrays = {}
        for index, layer in enumerate(self.layers):
            params |= prefixed(index, layer.initialize(rng))
        return params

    def statistics(self) -> tuple[str, ...]:
        return tuple(f"{index}.{name}" for index, layer in enumerate(self.layers) for name in layer.statistics())

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        """The last output, and for each layer the pair of its output and what it saved."""
        own = grouped(params)
        passes = []
        for index, layer in enumerate(self.layers):
            X, saved = layer.forward(xp, own.get(str(index), {}), X, context.inside(str(index)))
            passes.append((X, saved))
        return X, passes

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        own = grouped(params)
        # Unless the caller wants dX, the gradient need go no further back than the first layer that learns.
        first = 0 if context.needs_dX else self._first_that_learns(own)
        grads: Arrays = {}
        for index in reversed(range(first, len(self.layers))):
            inner = context.inside(str(index), needs_dX=context.needs_dX or index > first)
            dY, layer_grads = self.layers[index].backward(xp, own.get(str(index), {}), saved[index][1], dY, inner)
            grads = prefixed(index, layer_grads) | grads
        return dY if context.needs_dX else None, grads

    def _first_that_learns(self, own: dict[str, Arrays]) -> int:
        learns = (set(own.get(str(index), ())) - set(layer.statistics()) for index, layer in enumerate(self.layers))
        return next((index for index, names in enumerate(learns) if names), len(self.layers))

    def split_activation(self) -> tuple["Sequential", ActivationFunction]:
        last, activation = self.layers[-1].split_activation()
        return Sequential((*self.layers[:-1], last)), activation

    def check_inputs(self, name: str, X: Array) -> None:
        self.layers[0].check_inputs(name, X)
