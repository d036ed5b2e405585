"""Activation functions, A = f(Z), each beside its derivative."""

from dataclasses import dataclass
from typing import ClassVar

from xpnn import checks
from xpnn.backend import Array, Namespace


class ActivationFunction:
    """The base of activations. An elementwise one defines `forward` and `derivative`, and any other `backward`."""

    init: ClassVar[str] = "glorot"
    """The initializer that suits the weights in front of this activation."""

    def forward(self, xp: Namespace, Z: Array) -> Array:
        """A = f(Z)."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(xp, Z).")

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        """f′(Z). It is also given A = f(Z), which is often the quicker way there."""
        raise NotImplementedError(f"{type(self).__name__} must define derivative(xp, Z, A) or backward(xp, Z, A, dA).")

    def backward(self, xp: Namespace, Z: Array, A: Array, dA: Array) -> Array:
        """The chain rule: dZ = dA · f′(Z)."""
        return dA * self.derivative(xp, Z, A)


@dataclass(frozen=True)
class Identity(ActivationFunction):
    """f(z) = z."""

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return Z

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return xp.ones_like(Z)

    def backward(self, xp: Namespace, Z: Array, A: Array, dA: Array) -> Array:
        return dA


@dataclass(frozen=True)
class Sigmoid(ActivationFunction):
    """f(z) = 1 / (1 + e⁻ᶻ). Where e⁻ᶻ overflows, the quotient is still the right 0."""

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return 1.0 / (1.0 + xp.exp(-Z))

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return A * (1.0 - A)


@dataclass(frozen=True)
class Tanh(ActivationFunction):
    """f(z) = tanh z."""

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return xp.tanh(Z)

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return 1.0 - A * A


@dataclass(frozen=True)
class ReLU(ActivationFunction):
    """f(z) = max(z, 0)."""

    init = "he"

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return xp.maximum(Z, 0.0)

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return xp.astype(A > 0.0, A.dtype)  # A is positive where Z is, and then Z need not be kept


@dataclass(frozen=True)
class LeakyReLU(ActivationFunction):
    """f(z) = z where z is positive, and slope · z elsewhere."""

    slope: float = 0.01
    init = "he"

    def __post_init__(self) -> None:
        checks.settle(self, slope=checks.number("slope", self.slope, "[0, 1]"))

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return xp.maximum(Z, self.slope * Z)

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return xp.maximum(xp.astype(A > 0.0, A.dtype), self.slope)


@dataclass(frozen=True)
class Softmax(ActivationFunction):
    """f(z)ᵢ = exp(zᵢ) / Σⱼ exp(zⱼ), down each column."""

    def forward(self, xp: Namespace, Z: Array) -> Array:
        E = xp.exp(Z - xp.max(Z, axis=0, keepdims=True))  # the shift cancels, and keeps exp from overflowing
        return E / xp.sum(E, axis=0, keepdims=True)

    def backward(self, xp: Namespace, Z: Array, A: Array, dA: Array) -> Array:
        return A * (dA - xp.sum(A * dA, axis=0, keepdims=True))


ACTIVATIONS: dict[str, ActivationFunction] = {
    "identity": Identity(),
    "sigmoid": Sigmoid(),
    "tanh": Tanh(),
    "relu": ReLU(),
    "leaky_relu": LeakyReLU(),
    "softmax": Softmax(),
}


def as_activation(activation: str | ActivationFunction) -> ActivationFunction:
    """An activation, from its name or itself."""
    if isinstance(activation, ActivationFunction):
        return activation
    if not isinstance(activation, str):
        raise TypeError(f"activation must be a name or an instance of an ActivationFunction, but it is {activation!r}.")
    return checks.choice("activation", activation, ACTIVATIONS)
