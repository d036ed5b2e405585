"""What every layer does, and the dense layer."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.nn.activations import ActivationFunction, Identity, as_activation
from xpnn.nn.context import Context
from xpnn.nn.initializers import Initializer, as_initializer


class Layer:
    """The base of layers. A layer holds settings alone: its weights are handed to it, as matrices by name."""

    def input_width(self) -> int | None:
        """How many rows X must have, or None for a layer that takes any number."""
        return None

    def initialize(self, rng: np.random.Generator) -> Arrays:
        """The starting weights, as NumPy matrices."""
        return {}

    def statistics(self) -> tuple[str, ...]:
        """The names of the weights that have no gradient, such as running means."""
        return ()

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        """The output, with a column per example as in X, and whatever `backward` will need."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(xp, params, X, context).")

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        """From the gradient of the loss for the output, its gradients for X and for each weight."""
        raise NotImplementedError(f"{type(self).__name__} must define backward(xp, params, saved, dY, context).")

    def split_activation(self) -> tuple["Layer", ActivationFunction]:
        """This layer without its final activation, and that activation. A cross-entropy works on the former."""
        return self, Identity()

    def check_inputs(self, name: str, X: Array) -> None:
        """Refuse a user's examples, a row each, that this layer cannot take as the first of a network."""


@dataclass(frozen=True, init=False)
class Dense(Layer):
    """A = f(W X + b), where W is (outputs, inputs) and b is (outputs, 1).

    `init` draws W, and by default suits the activation. b starts at zero.
    """

    inputs: int
    outputs: int
    activation: ActivationFunction
    _: KW_ONLY
    bias: bool
    init: Initializer

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: str | ActivationFunction = "identity",
        *,
        bias: bool = True,
        init: str | Initializer | None = None,
    ) -> None:
        activation = as_activation(activation)
        checks.settle(
            self,
            inputs=checks.integer("inputs", inputs),
            outputs=checks.integer("outputs", outputs),
            activation=activation,
            bias=bool(bias),
            init=as_initializer(activation.init if init is None else init),
        )

    def input_width(self) -> int:
        return self.inputs

    def initialize(self, rng: np.random.Generator) -> Arrays:
        W = self.init(rng, (self.outputs, self.inputs))
        return {"W": W, "b": np.zeros((self.outputs, 1))} if self.bias else {"W": W}

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        Z = params["W"] @ X + params["b"] if self.bias else params["W"] @ X
        A = self.activation.forward(xp, Z)
        return A, (X, Z, A)

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dA: Array, context: Context) -> tuple[Array, Arrays]:
        X, Z, A = saved
        dZ = self.activation.backward(xp, Z, A, dA)
        grads = {"W": dZ @ X.mT}
        if self.bias:
            grads["b"] = xp.sum(dZ, axis=1, keepdims=True)
        dX = params["W"].mT @ dZ if context.needs_dX else None
        return dX, grads

    def split_activation(self) -> tuple[Layer, ActivationFunction]:
        return replace(self, activation=Identity()), self.activation
