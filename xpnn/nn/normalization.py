"""Layers that standardize their inputs, and then scale and shift them by what they learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn.context import Context
from xpnn.nn.derived import exact_backward
from xpnn.nn.layers import Layer, Shapes


@pure
@dataclass(frozen=True)
class Normalization(Layer):
    """Y = γ N + β, where N = (X − mean) / √(variance + ε). Subclasses say what those are taken over."""

    width: int
    eps: float = 1e-5

    def __post_init__(self) -> None:
        checks.set_frozen(
            self, width=checks.integer("width", self.width), eps=checks.number("eps", self.eps, "(0, inf)")
        )

    def input_width(self) -> int:
        return self.width

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return {name: np.full(shape, float(name in ("gamma", "variance"))) for name, shape in self.shapes().items()}

    def shapes(self) -> Shapes:
        return dict.fromkeys(("gamma", "beta", *self.statistics()), (self.width, 1))

    def _gradients(self, xp: Namespace, N: Array, dY: Array) -> Arrays:
        return {"gamma": xp.sum(dY * N, axis=1, keepdims=True), "beta": xp.sum(dY, axis=1, keepdims=True)}


@pure
@exact_backward
@dataclass(frozen=True)
class LayerNorm(Normalization):
    """Y = γ (X − mean) / √(variance + ε) + β, with the mean and variance of each example over its `width` inputs."""

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        centered = X - xp.mean(X, axis=0, keepdims=True)
        shrink = 1.0 / xp.sqrt(xp.mean(centered * centered, axis=0, keepdims=True) + self.eps)
        N = centered * shrink
        return params["gamma"] * N + params["beta"], (N, shrink)

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        N, shrink = saved
        dN = params["gamma"] * dY
        # Each input also moves the mean and the variance, which takes these two parts out of its gradient.
        dX = shrink * (dN - xp.mean(dN, axis=0, keepdims=True) - N * xp.mean(dN * N, axis=0, keepdims=True))
        return dX, self._gradients(xp, N, dY)


@pure
@exact_backward
@dataclass(frozen=True)
class BatchNorm(Normalization):
    """Y = γ (X − mean) / √(variance + ε) + β, with the mean and variance of each input over the batch.

    Each step moves the running "mean" and "variance" the share `momentum` of the way to the batch's. Prediction uses
    those and leaves them alone, and so does a batch of one example, which has no variance.
    """

    momentum: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.set_frozen(self, momentum=checks.number("momentum", self.momentum, "[0, 1]"))

    def statistics(self) -> tuple[str, ...]:
        return ("mean", "variance")

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        mean, variance, several = params["mean"], params["variance"], None
        if context.training:
            n = xp.zeros_like(mean) + context.batch_size(X)
            several = n > 1.0
            mean = xp.where(several, context.batch_mean(xp, X), mean)
            variance = xp.where(several, context.batch_mean(xp, xp.square(X - mean)), variance)
            unbiased = variance * n / xp.maximum(n - 1.0, 1.0)
            context.update("mean", params["mean"] + self.momentum * (mean - params["mean"]))
            context.update("variance", params["variance"] + self.momentum * (unbiased - params["variance"]))
        shrink = 1.0 / xp.sqrt(variance + self.eps)
        N = (X - mean) * shrink
        return params["gamma"] * N + params["beta"], (N, shrink, several)

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        N, shrink, several = saved
        grads = self._gradients(xp, N, dY)
        if context.training:
            through_mean = xp.where(several, context.batch_mean(xp, dY), 0.0)
            through_variance = xp.where(several, context.batch_mean(xp, dY * N), 0.0)
            dY = dY - through_mean - N * through_variance
        return params["gamma"] * shrink * dY, grads
