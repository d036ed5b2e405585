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
    """Y = γ (X − mean) / √(variance + ε) + β, with the mean and variance of each example over its inputs.

    The weights "gamma" and "beta" have a number for each input, and start at 1 and 0.

    Parameters
    ----------
    width : int
        The number of inputs.
    eps : float, default=1e-5
        The ε that keeps the divisor above 0.

    Examples
    --------
    >>> xpnn.Network([xpnn.LayerNorm(3)]).predict([[1.0, 2.0, 3.0], [100.0, 200.0, 300.0]]).round(2)
    array([[-1.22,  0.  ,  1.22],
           [-1.22,  0.  ,  1.22]], dtype=float32)
    """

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

    The weights "gamma" and "beta" have a number for each input, and start at 1 and 0. Training also keeps a running
    "mean" and "variance". Prediction uses those and leaves them alone, and so does a batch of one example, which has
    no variance.

    Parameters
    ----------
    width : int
        The number of inputs.
    eps : float, default=1e-5
        The ε that keeps the divisor above 0.
    momentum : float, default=0.1
        The share of the way that each step moves the running values towards the batch's mean and unbiased variance.

    Examples
    --------
    >>> net = xpnn.Network([xpnn.BatchNorm(1)])
    >>> _ = xpnn.Trainer(net, "squared_error").step([[10.0], [30.0]], [0.0, 1.0])
    >>> net.weights()["0.mean"].round(2)  # a tenth of the way from 0 to the batch's 20
    array([[2.]], dtype=float32)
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
