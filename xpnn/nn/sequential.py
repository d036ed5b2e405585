"""Layers in a row: forward from the first to the last, and backward from the last to the first."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn.activations import ActivationFunction, Identity
from xpnn.nn.context import Context
from xpnn.nn.layers import Layer, Shapes

T = TypeVar("T")


def prefixed(prefix: object, arrays: Mapping[str, T]) -> dict[str, T]:
    """{"W": W} as {"0.W": W}."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def grouped(arrays: Arrays) -> dict[str, Arrays]:
    """{"0.W": W, "0.b": b} as {"0": {"W": W, "b": b}}."""
    groups: dict[str, Arrays] = {}
    for full_name, array in arrays.items():
        prefix, _, name = full_name.partition(".")
        groups.setdefault(prefix, {})[name] = array
    return groups


@pure
@dataclass(frozen=True, init=False)
class Sequential(Layer):
    """Each layer feeds the next. A weight's name starts with the index of its layer."""

    layers: tuple[Layer, ...]

    def __init__(self, layers: Iterable[Layer]) -> None:
        layers = (layers,) if isinstance(layers, Layer) else tuple(layers)
        if not layers:
            raise ValueError("layers is empty, but at least one is needed.")
        for index, layer in enumerate(layers):
            if not isinstance(layer, Layer):
                raise TypeError(f"Layer {index} is {layer!r}, which is not a Layer. To pass widths, use xpnn.MLP.")
            if index and layer.index_columns():
                raise ValueError(
                    f"Layer {index} ({type(layer).__name__}) reads indices, which only the first layer may do. "
                    "One Embedding takes any number of columns."
                )
        checks.set_frozen(self, layers=layers)

    def input_width(self) -> int | None:
        return next((width for layer in self.layers if (width := layer.input_width()) is not None), None)

    def initialize(self, rng: np.random.Generator) -> Arrays:
        params: Arrays = {}
        for index, layer in enumerate(self.layers):
            params |= prefixed(index, layer.initialize(rng))
        return params

    def shapes(self) -> Shapes:
        return {
            name: shape for i, layer in enumerate(self.layers) for name, shape in prefixed(i, layer.shapes()).items()
        }

    def statistics(self) -> tuple[str, ...]:
        return tuple(f"{index}.{name}" for index, layer in enumerate(self.layers) for name in layer.statistics())

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        """The last output, and for each layer the pair of its output and what it saved."""
        own = grouped(params)
        passes = []
        for index, layer in enumerate(self.layers):
            if (width := layer.input_width()) not in (None, X.shape[0]):
                raise ValueError(f"Layer {context.prefix}{index} takes {width} inputs, but {X.shape[0]} reach it.")
            X, saved = layer.forward(xp, own.get(str(index), {}), X, context.inside(str(index)))
            if X.ndim != 2:
                raise ValueError(f"Layer {context.prefix}{index} gives {X.ndim} axes, but it must give a matrix.")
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

    def index_columns(self) -> tuple[int, ...]:
        return self.layers[0].index_columns()

    def check_inputs(self, name: str, X: Array) -> None:
        self.layers[0].check_inputs(name, X)


@pure
@dataclass(frozen=True, init=False)
class Residual(Sequential):
    """Y = X + F(X), where F is `layers` in a row. The gradient too goes both through them and around them."""

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        F, saved = super().forward(xp, params, X, context)
        if F.shape[0] != X.shape[0]:
            raise ValueError(
                f"The layers inside Residual layer {context.prefix[:-1]} turn {X.shape[0]} inputs into {F.shape[0]} "
                "outputs, but the two are added, so they must be as many."
            )
        return X + F, saved

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        dX, grads = super().backward(xp, params, saved, dY, context)
        return dY + dX if context.needs_dX else None, grads

    def split_activation(self) -> tuple[Sequential, ActivationFunction]:
        return self, Identity()
