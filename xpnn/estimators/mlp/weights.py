"""Keeps a `Network` in step with `coefs_` and `intercepts_`, which users may edit, replace and reshape."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnn import checks
from xpnn.backend import Array, choose_backend, like, to_numpy
from xpnn.network.network import Network, Origin
from xpnn.nn.layers import Dense, Dropout, Layer


class Design(NamedTuple):
    """All that decides a network, bar its weights. Activations go by scikit-learn's names or by ours."""

    activation: Any
    output_activation: str
    dropout: float
    backend: Any
    compile: Any
    device: Any = None

    def build(self, widths: Sequence[int], dtype: str) -> Network:
        *hidden, last = itertools.pairwise(widths)
        layers: list[Layer] = []
        for inputs, outputs in hidden:
            layers.append(Dense(inputs, outputs, _our_name(self.activation), init="zeros"))
            if self.dropout:
                layers.append(Dropout(self.dropout))
        layers.append(Dense(*last, _our_name(self.output_activation), init="zeros"))
        return Network(layers, backend=self.backend, device=self.device, compile=self.compile, dtype=dtype)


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


class SharedWeights:
    """A network, and its weights as scikit-learn lays them out: each W as (inputs, outputs), and then each b flat.

    The network pads its matrices, so `ravel()` of a view would be a copy, and an edit there would be lost. Users
    therefore get contiguous copies. Only once they have asked for those is there anything to compare and keep in step.
    """

    def __init__(self, net: Network, design: Design) -> None:
        self.net, self.design = net, design
        self._copies: list[Array] = []
        self._synced: list[Array] = []
        """What the network held when the copies last followed it. Where a copy differs, the user has edited it."""
        self._synced_version = -1

    @classmethod
    def of(cls, design: Design, coefs: Sequence[Any], intercepts: Sequence[Any]) -> "SharedWeights":
        """A new network with copies of these values. It is float32 if they all are, or if the device has no float64."""
        coefs, intercepts = [to_numpy(W) for W in coefs], [to_numpy(b).ravel() for b in intercepts]
        dtype = "float32" if all(array.dtype == np.float32 for array in coefs + intercepts) else "float64"
        dtype = choose_backend(design.backend, design.device).finest(dtype)
        shared = cls(design.build(_widths(coefs, intercepts), dtype), design)
        shared._write(coefs + intercepts)
        shared.net._origin = Origin(trained=True)
        return shared

    def redesigned(self, design: Design) -> "SharedWeights":
        """The same weights in another network. On the same back end the copies stay in use."""
        shared = SharedWeights.of(design, *halves(self.views()))
        if shared.net.options.backend == self.net.options.backend:
            shared._copies, shared._synced = self._copies, self._synced
        return shared

    def views(self) -> list[Array]:
        """The network's own memory."""
        variables = self.net.variables.items()
        return [W.mT for name, W in variables if name[-1] == "W"] + [
            b[:, 0] for name, b in variables if name[-1] == "b"
        ]

    def copies(self) -> list[Array]:
        """The arrays to hand out, which are the same ones each time."""
        if not self._copies:
            self._synced, self._copies = self._contiguous(self.views()), self._contiguous(self.views())
        return self._copies

    def forget_copies(self) -> None:
        """Leave the copies to whoever holds them, as they are."""
        self._copies, self._synced = [], []

    def owns(self, arrays: list[Any]) -> bool:
        """Whether these are the copies, and none has been replaced."""
        return len(arrays) == len(self._copies) > 0 and all(map(operator.is_, arrays, self._copies))

    def equals(self, arrays: list[Any]) -> bool:
        """Whether arrays that a user assigned hold the network's values. They may be edited at any time."""
        views = self.views()
        return len(arrays) == len(views) and all(map(np.array_equal, map(to_numpy, arrays), map(to_numpy, views)))

    def update_copies(self) -> None:
        """Let the copies follow the network, except where they have been edited."""
        if not self._copies or self.net.variables.version == self._synced_version:
            return
        with self.net.options.backend.active():
            for copy, synced, view in zip(self._copies, self._synced, self.views(), strict=True):
                view = like(copy, view)
                copy[...] = checks.namespace(copy).where(copy == synced, view, copy)
                synced[...] = view
        self._synced_version = self.net.variables.version

    def apply_edits(self) -> None:
        """Let the network follow whatever has been edited in the copies."""
        with self.net.options.backend.active():
            if not all(map(_equal, self._copies, self._synced)):
                self.update_copies()
                self._write(self._copies)
                self._synced = self._contiguous(self._copies)

    def _write(self, arrays: list[Array]) -> None:
        host = [to_numpy(array) for array in arrays]
        coefs, intercepts = halves(host)
        if not all(np.isfinite(array).all() for array in host):
            raise ValueError("coefs_ or intercepts_ holds NaN or infinity. Assign finite weights, or call fit.")
        # `set_weights` would reorder each matrix twice, and these are in the network's own order already.
        values = itertools.chain.from_iterable((W.T, b[:, None]) for W, b in zip(coefs, intercepts, strict=True))
        self.net.variables.assign(dict(zip(self.net.variables, values, strict=True)))

    def _contiguous(self, arrays: list[Array]) -> list[Array]:
        with self.net.options.backend.active():
            xp = checks.namespace(arrays[0])
            copies = [xp.empty(array.shape, dtype=array.dtype, device=array.device) for array in arrays]
            for copy, array in zip(copies, arrays, strict=True):
                copy[...] = array
        return copies


def halves(arrays: list[Array]) -> tuple[list[Array], list[Array]]:
    """`coefs_` and `intercepts_`, from the two in a row."""
    return arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]


def _equal(a: Array, b: Array) -> bool:
    return bool((a == b).all() if isinstance(a, np.ndarray) else checks.namespace(a).all(a == b))


def _widths(coefs: list[np.ndarray], intercepts: list[np.ndarray]) -> list[int]:
    shapes, sizes = [W.shape for W in coefs], [len(b) for b in intercepts]
    widths = [*shapes[0][:1], *sizes] if shapes else []
    if not shapes or shapes != list(itertools.pairwise(widths)):
        raise ValueError(
            f"coefs_ has the shapes {shapes} and intercepts_ the lengths {sizes}, which do not fit together. A layer "
            "has an (inputs, outputs) matrix and an intercept per output, and its outputs are the next layer's inputs."
        )
    return widths
