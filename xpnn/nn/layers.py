"""What every layer does, and the layers that most networks are made of."""

import copy
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler import DefinitionError
from xpnn.compiler.purity import pure
from xpnn.nn import derived
from xpnn.nn.activations import ActivationFunction, Identity, Sine, as_activation
from xpnn.nn.context import Context
from xpnn.nn.derived import exact_backward
from xpnn.nn.initializers import Glorot, Initializer, Siren, as_initializer

Shapes: TypeAlias = dict[str, tuple[int, ...]]


class Layer:
    """The base of layers. A layer holds settings alone: its weights are handed to it, as matrices by name."""

    def __init_subclass__(cls) -> None:
        # A subclass with weights of its own must not inherit the shapes of its parent's.
        if "initialize" in vars(cls) and "shapes" not in vars(cls):
            cls.shapes = Layer.shapes  # type: ignore[method-assign]
        derived.refuse_if_inherited(cls, Layer, "backward")

    def input_width(self) -> int | None:
        """How many rows X must have, or None for a layer that takes any number."""
        return None

    def initialize(self, rng: np.random.Generator) -> Arrays:
        """The starting weights, as NumPy matrices."""
        return {}

    def shapes(self) -> Shapes:
        """The shape of each weight. A layer that can be large defines it, so that sizes are known without memory."""
        return {name: np.shape(start) for name, start in self.initialize(np.random.default_rng(0)).items()}

    def statistics(self) -> tuple[str, ...]:
        """The names of the weights that have no gradient, such as running means."""
        return ()

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> Any:
        """The output, with a column per example as in X, or the pair of that and what a written `backward` needs."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(xp, params, X, context).")

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        """From the gradient of the loss for the output, its gradients for X and for each weight.

        Unless it is written, it is derived from `forward`.
        """
        if not isinstance(saved, derived.Pass):
            raise DefinitionError(
                f"The backward of {type(self).__name__} is derived, which needs its input. Hold it in an "
                "xpnn.Container, and call it through bind()."
            )
        dX, grads = derived.layer_gradients(xp, self, params, saved.X, dY, context)
        return dX, grads

    def split_activation(self) -> tuple["Layer", ActivationFunction]:
        """This layer without its final activation, and that activation. A cross-entropy works on the former."""
        return self, Identity()

    def needs_graph(self) -> bool:
        """Whether `forward` can only be traced, with the number of examples as a symbol, as `derivative` needs."""
        return False

    def index_columns(self) -> tuple[int, ...]:
        """The inputs that are indices and not quantities. They are never scaled, and the layer must come first."""
        return ()

    def check_inputs(self, name: str, X: Array) -> None:
        """Refuse a user's examples, a row each, that this layer cannot take as the first of a network."""


@pure
@exact_backward
@dataclass(frozen=True, init=False)
class Dense(Layer):
    """A = f(W X + b), where W is (outputs, inputs) and b is (outputs, 1).

    `init` draws W, and by default suits the activation. b starts at zero.
    """

    inputs: int
    outputs: int
    activation: ActivationFunction
    _: KW_ONLY
    bias: bool = True
    init: Initializer = field(default=Glorot(), compare=False, repr=False)  # no part of the math
    init_is_default: bool = field(default=False, init=False, compare=False, repr=False)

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
        checks.set_frozen(
            self,
            inputs=checks.integer("inputs", inputs),
            outputs=checks.integer("outputs", outputs),
            activation=activation,
            bias=bool(bias),
            init=as_initializer(activation.init if init is None else init),
            init_is_default=init is None and type(self).initialize is Dense.initialize,
        )

    def input_width(self) -> int:
        return self.inputs

    def initialize(self, rng: np.random.Generator) -> Arrays:
        W = self.init(rng, (self.outputs, self.inputs))
        return {"W": W, "b": np.zeros((self.outputs, 1))} if self.bias else {"W": W}

    def initialize_after(self, sine: Sine, rng: np.random.Generator) -> Arrays:
        """The weights that start otherwise when `sine` came earlier: those of another sine, or of a linear output."""
        own = self.activation
        if not (self.init_is_default and (isinstance(own, Sine) or own.estimates)):
            return {}
        return {"W": Siren((own if isinstance(own, Sine) else sine).frequency)(rng, (self.outputs, self.inputs))}

    def shapes(self) -> Shapes:
        return {"W": (self.outputs, self.inputs)} | ({"b": (self.outputs, 1)} if self.bias else {})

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
        linear = copy.copy(self)
        checks.set_frozen(linear, activation=Identity())
        return linear, self.activation


@pure
@exact_backward
@dataclass(frozen=True, init=False)
class Activation(Layer):
    """A = f(Z) as a layer of its own, to follow a normalization or a residual sum."""

    activation: ActivationFunction

    def __init__(self, activation: str | ActivationFunction) -> None:
        checks.set_frozen(self, activation=as_activation(activation))

    def forward(self, xp: Namespace, params: Arrays, Z: Array, context: Context) -> tuple[Array, Any]:
        A = self.activation.forward(xp, Z)
        return A, (Z, A)

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dA: Array, context: Context) -> tuple[Array, Arrays]:
        Z, A = saved
        return self.activation.backward(xp, Z, A, dA), {}

    def split_activation(self) -> tuple[Layer, ActivationFunction]:
        return Activation(Identity()), self.activation


@pure
@exact_backward
@dataclass(frozen=True)
class Dropout(Layer):
    """While training, zeroes each input with probability `p` and divides the others by 1 − p. Otherwise Y = X."""

    p: float = 0.5

    def __post_init__(self) -> None:
        checks.set_frozen(self, p=checks.number("p", self.p, "[0, 1)"))

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        if not context.training or not self.p:
            return X, None
        mask = xp.astype(context.uniform(xp, X) >= self.p, X.dtype) * (1 / (1 - self.p))
        return X * mask, mask

    def backward(self, xp: Namespace, params: Arrays, mask: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        return dY if mask is None else dY * mask, {}
