"""A user's own classes and functions. The kept pickles name them by this module, so neither may be renamed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import xpnn


class Gate(xpnn.Layer):
    """Multiplies each input by a weight and, while training, by noise."""

    def __init__(self, width, noise):
        self.width, self.noise = width, noise

    def input_width(self):
        return self.width

    def initialize(self, rng):
        return {"g": 1 + 0.1 * rng.standard_normal((self.width, 1))}

    def forward(self, xp, params, X, context):
        factor = 1.0 + self.noise * (context.uniform(xp, X) - 0.5) if context.training else xp.ones_like(X)
        return params["g"] * factor * X, (X, factor)

    def backward(self, xp, params, saved, dY, context):
        X, factor = saved
        return params["g"] * factor * dY, {"g": xp.sum(dY * factor * X, axis=1, keepdims=True)}


class NamedDense(xpnn.Dense):
    """One of xpnn's layers under another name."""


class Towers(xpnn.Container):
    """The sum of two layers."""

    def __init__(self, left, right):
        self.left, self.right = left, right

    def input_width(self):
        return self.left.input_width()

    def forward(self, xp, params, X, context):
        layers = self.bind(xp, params, context)
        return layers["left"](X) + layers["right"](X)


@dataclass
class Settings:
    """One value of each kind that a layer's attribute may have."""

    nothing: None
    flag: bool
    text: str
    a_tuple: tuple
    a_list: list
    a_dict: dict
    scalar: Any
    array: Any


class Shifted(xpnn.Layer):
    def __init__(self, settings):
        self.settings = settings

    def forward(self, xp, params, X, context):
        return X + float(self.settings.scalar)


class Softsign(xpnn.ActivationFunction):
    def forward(self, xp, Z):
        return Z / (1.0 + xp.abs(Z))

    def backward(self, xp, Z, A, dA):
        return dA / xp.square(1.0 + xp.abs(Z))


class LogCosh(xpnn.Loss):
    def forward(self, xp, A, Y):
        return xp.sum(xp.log(0.5 * (xp.exp(A - Y) + xp.exp(Y - A))), axis=0, keepdims=True)

    def backward(self, xp, A, Y):
        return xp.tanh(A - Y)


class Adagrad(xpnn.Optimizer):
    def __init__(self, lr):
        self.lr = lr

    def initialize(self, W):
        return {"squares": np.zeros_like(W)}

    def update(self, xp, W, dW, memory, lr, t):
        squares = memory["squares"] + dW * dW
        return W - lr * dW / xp.sqrt(squares + 1e-4), {"squares": squares}


class Halving(xpnn.Callback):
    """Halves the learning rate after every second epoch."""

    def begin(self, trainer):
        self.epochs = 0

    def end_epoch(self, trainer, logs):
        self.epochs += 1
        trainer.lr_factor = 0.5 ** (self.epochs // 2)

    def state(self):
        return {"epochs": np.array([self.epochs])}

    def load_state(self, state):
        self.epochs = state["epochs"].item()


class LabelledNetwork(xpnn.MLP):
    def __init__(self, label):
        super().__init__([4, 3, 1], seed=0, dtype="float64")
        self.label = label


class LabelledTrainer(xpnn.Trainer):
    def __init__(self, net, label):
        super().__init__(net, "squared_error")
        self.label = label


class LabelledRegressor(xpnn.MLPRegressor):
    def fit(self, X, y):
        self.label_ = "mine"
        return super().fit(X, y)


def harmonic(xp, steps):
    return 0.1 / (1.0 + 0.1 * steps)


def largest_error(y, predictions):
    return float(np.abs(y - predictions).max())


def small_uniform(rng, shape):
    return rng.uniform(-0.3, 0.3, shape)


def decay(xp, net, X, rate, mix):
    u = net(X)
    return (xpnn.derivative(u, X, 0) + rate * u - mix[0:1, :] * X[1:2, :] - mix[1:2, :]) ** 2


def with_slope(xp, net, X, y, slope):
    u = net(X)
    return (u - y) ** 2 + (xpnn.derivative(u, X, 0) - slope) ** 2


def scaled_error(xp, net, X, y, gain):
    return (gain * net(X) - y) ** 2
