"""Keeps a `Network` in step with `coefs_` and `intercepts_`, which users may edit, replace and reshape."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnn.backend import Array, to_numpy
from xpnn.network.network import Network
from xpnn.nn.layers import Dense, Dropout, Layer


class Design(NamedTuple):
    """All that decides a network, bar its weights. Activations go by scikit-learn's names or by ours."""

    activation: Any
    output_activation: str
    dropout: float
    backend: Any
    compile: Any

    def build(self, widths: Sequence[int], dtype: str) -> Network:
        *hidden, last = itertools.pairwise(widths)
        layers: list[Layer] = []
        for inputs, outputs in hidden:
            layers.append(Dense(inputs, outputs, _our_name(self.activation), init="zeros"))
            if self.dropout:
                layers.append(Dropout(self.dropout))
        layers.append(Dense(*last, _our_name(self.output_activation), init="zeros"))
        return Network(layers, backend=self.backend, compile=self.compile, dtype=dtype)


def _our_name(activation: Any) -> Any:
    return "sigmoid" if activation == "logistic" else activation


def draw_weights(
    random: np.random.RandomState, widths: Sequence[int], activation: Any, dtype: str
) -> tuple[list[Array], list[Array]]:
    """Starting `coefs_` and `intercepts_`, by the same draws as scikit-learn's."""
    coefs, intercepts = [], []
    for shape in itertools.pairwise(widths):
        limit = math.sqrt((2 if _our_name(activation) == "sigmoid" else 6) / sum(shape))
        coefs.append(random.uniform(-limit, limit, shape).astype(dtype, copy=False))
        intercepts.append(random.uniform(-limit, limit, shape[1]).astype(dtype, copy=False))
    return coefs, intercepts


class Link:
    """A network, and views of its weights as scikit-learn lays them out: W is (inputs, outputs), and b is flat."""

    def __init__(self, net: Network, design: Design) -> None:
        self.net, self.design, self._variables = net, design, net.variables
        self._views = [W.mT for name, W in net.variables.items() if name.endswith(".W")]
        self._views += [b[:, 0] for name, b in net.variables.items() if name.endswith(".b")]

    @classmethod
    def of(cls, design: Design, coefs: Sequence[Any], intercepts: Sequence[Any]) -> "Link":
        """A new network with copies of these values. It is float32 if they all are."""
        coefs, intercepts = [to_numpy(W) for W in coefs], [to_numpy(b).ravel() for b in intercepts]
        dtype = "float32" if all(array.dtype == np.float32 for array in coefs + intercepts) else "float64"
        net = design.build(_widths(coefs, intercepts), dtype)
        if not all(np.isfinite(array).all() for array in coefs + intercepts):
            raise ValueError("coefs_ or intercepts_ holds NaN or infinity. Assign finite weights, or call fit.")
        # `set_weights` would reorder each matrix twice, and these are in the network's own order already.
        values = itertools.chain.from_iterable((W.T, b[:, None]) for W, b in zip(coefs, intercepts, strict=True))
        net.variables.assign(dict(zip(net.variables, values, strict=True)))
        return cls(net, design)

    def __reduce__(self) -> tuple[Any, ...]:
        return Link, (self.net, self.design)  # a pickled view would come back as a copy

    def views(self) -> tuple[list[Array], list[Array]]:
        """`coefs_` and `intercepts_`."""
        layers = len(self._views) // 2
        return self._views[:layers], self._views[layers:]

    def backs(self, arrays: list[Any]) -> bool:
        """Whether `coefs_ + intercepts_` are still our views, so that the network holds whatever they do."""
        return self._is_like(arrays) and all(map(operator.is_, arrays, self._views))

    def equals(self, arrays: list[Any]) -> bool:
        """Whether arrays that a user assigned hold the network's values. They may be edited at any time."""
        return self._is_like(arrays) and all(
            np.array_equal(to_numpy(array), to_numpy(view)) for array, view in zip(arrays, self._views, strict=True)
        )

    def _is_like(self, arrays: list[Any]) -> bool:
        return len(arrays) == len(self._views) and self.net.variables is self._variables


def _widths(coefs: list[np.ndarray], intercepts: list[np.ndarray]) -> list[int]:
    shapes, sizes = [W.shape for W in coefs], [len(b) for b in intercepts]
    if not shapes or shapes != list(itertools.pairwise(widths := [*shapes[0][:1], *sizes])):
        raise ValueError(
            f"coefs_ has the shapes {shapes} and intercepts_ the lengths {sizes}, which do not fit together. A layer "
            "has an (inputs, outputs) matrix and an intercept per output, and its outputs are the next layer's inputs."
        )
    return widths
