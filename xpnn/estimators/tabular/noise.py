"""Noise on a member's inputs, which makes what it learns smooth."""

import math
from dataclasses import dataclass
from typing import Any

from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn.context import Context
from xpnn.nn.derived import exact_backward
from xpnn.nn.layers import Layer


@pure
@exact_backward
@dataclass(frozen=True)
class Noise(Layer):
    """While training, adds uniform noise with each input's own deviation. Otherwise Y = X."""

    deviations: tuple[float, ...]

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        if not context.training:
            return X, None
        widths = xp.asarray([[math.sqrt(12) * each] for each in self.deviations], dtype=X.dtype, device=X.device)
        return X + widths * (context.uniform(xp, X) - 0.5), None

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        return dY, {}
