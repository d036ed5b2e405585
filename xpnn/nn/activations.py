"""Activation functions, A = f(Z), each beside its derivative."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from xpnn import checks
from xpnn.backend import Array, Namespace
from xpnn.compiler.derivatives import one_sided_maximum, with_harmless_ties
from xpnn.compiler.purity import pure
from xpnn.nn.base import ActivationFunction as ActivationFunction
from xpnn.nn.derived import exact_backward


@pure
@exact_backward
@dataclass(frozen=True)
class Identity(ActivationFunction):
    """f(z) = z.

    Its name is "identity", and its default initializer is `Glorot`.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.Identity().forward(np, Z)
    array([[-2.,  0.,  2.]])
    """

    estimates = ("location",)

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return Z

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return xp.ones_like(Z)

    def backward(self, xp: Namespace, Z: Array, A: Array, dA: Array) -> Array:
        return dA


@pure
@exact_backward
@dataclass(frozen=True)
class Sigmoid(ActivationFunction):
    """f(z) = σ(z) = 1 / (1 + e⁻ᶻ). Where e⁻ᶻ overflows, the quotient is still the right 0.

    Its name is "sigmoid", and its default initializer is `Glorot`.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.Sigmoid().forward(np, Z).round(3)
    array([[0.119, 0.5  , 0.881]])
    """

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return 1.0 / (1.0 + xp.exp(-Z))

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return A * (1.0 - A)


@pure
@exact_backward
@dataclass(frozen=True)
class Tanh(ActivationFunction):
    """f(z) = tanh z.

    Its name is "tanh", and its default initializer is `Glorot`.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.Tanh().forward(np, Z).round(3)
    array([[-0.964,  0.   ,  0.964]])
    """

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return xp.tanh(Z)

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return 1.0 - A * A


@pure
@exact_backward
@dataclass(frozen=True)
class ReLU(ActivationFunction):
    """f(z) = max(z, 0).

    Its name is "relu", and its default initializer is `He`.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.ReLU().forward(np, Z)
    array([[0., 0., 2.]])
    """

    init = "he"

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return one_sided_maximum(xp, Z, 0.0)

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return xp.astype(A > 0.0, A.dtype)  # A is positive where Z is, and then Z need not be kept


@pure
@exact_backward
@dataclass(frozen=True)
class LeakyReLU(ActivationFunction):
    """f(z) = z where z is positive, and slope · z elsewhere.

    Its name is "leaky_relu", and its default initializer is `He`.

    Parameters
    ----------
    slope : float, default=0.01
        The slope below 0, from 0 to 1.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.LeakyReLU(0.1).forward(np, Z)
    array([[-0.2,  0. ,  2. ]])
    """

    slope: float = 0.01
    init = "he"

    def __post_init__(self) -> None:
        checks.set_frozen(self, slope=checks.number("slope", self.slope, "[0, 1]"))

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return one_sided_maximum(xp, Z, self.slope * Z)

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return xp.maximum(xp.astype(A > 0.0, A.dtype), self.slope)


@pure
@exact_backward
@dataclass(frozen=True)
class ELU(ActivationFunction):
    """f(z) = z where z is positive, and α (eᶻ − 1) elsewhere.

    Its name is "elu", and its default initializer is `He`.

    Parameters
    ----------
    alpha : float, default=1.0
        Far below 0, the output approaches −α.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.ELU().forward(np, Z).round(3)
    array([[-0.865,  0.   ,  2.   ]])
    """

    alpha: float = 1.0
    init = "he"

    def __post_init__(self) -> None:
        checks.set_frozen(self, alpha=checks.number("alpha", self.alpha))

    def forward(self, xp: Namespace, Z: Array) -> Array:
        P = ReLU().forward(xp, Z)
        return P + self.alpha * xp.expm1(Z - P)

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return xp.where(A > 0.0, 1.0, A + self.alpha)


@pure
@exact_backward
@dataclass(frozen=True)
class SELU(ActivationFunction):
    """f(z) = λ ELU(z), with λ = 1.0507 and α = 1.6733, under which a mean of 0 and a variance of 1 are kept.

    Its name is "selu", and its default initializer is `LeCun`.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.SELU().forward(np, Z).round(3)
    array([[-1.52 ,  0.   ,  2.101]])
    """

    init = "lecun"
    ALPHA = 1.6732632423543772
    LAMBDA = 1.0507009873554805

    def forward(self, xp: Namespace, Z: Array) -> Array:
        P = ReLU().forward(xp, Z)
        return self.LAMBDA * (P + self.ALPHA * xp.expm1(Z - P))

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return xp.where(A > 0.0, self.LAMBDA, A + self.LAMBDA * self.ALPHA)


@pure
@exact_backward
@dataclass(frozen=True)
class SiLU(ActivationFunction):
    """f(z) = z σ(z), also called swish.

    Its name is "silu", and its default initializer is `He`.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.SiLU().forward(np, Z).round(3)
    array([[-0.238,  0.   ,  1.762]])
    """

    init = "he"

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return Z * Sigmoid().forward(xp, Z)

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        S = Sigmoid().forward(xp, Z)
        return S + A * (1.0 - S)


@pure
@exact_backward
@dataclass(frozen=True)
class GELU(ActivationFunction):
    """f(z) = z · ½ (1 + tanh u), where u = √(2/π) (z + 0.044715 z³). That is z σ(2u), which is quicker.

    This approximates z Φ(z) to within 0.0005, and :doc:`/from-pytorch` shows the exact form.
    Its name is "gelu", and its default initializer is `He`.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.GELU().forward(np, Z).round(3)
    array([[-0.045,  0.   ,  1.955]])
    """

    init = "he"
    LINEAR = 2 * math.sqrt(2 / math.pi)
    CUBIC = 0.044715 * LINEAR

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return Z * self._gate(xp, Z)

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        S = self._gate(xp, Z)
        return S + A * (1.0 - S) * (self.LINEAR + 3 * self.CUBIC * (Z * Z))

    def _gate(self, xp: Namespace, Z: Array) -> Array:
        return Sigmoid().forward(xp, Z * (self.LINEAR + self.CUBIC * (Z * Z)))


@pure
@exact_backward
@dataclass(frozen=True)
class Softplus(ActivationFunction):
    """f(z) = log(1 + eᶻ), arranged so that exp never overflows.

    Its name is "softplus", and its default initializer is `He`.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.Softplus().forward(np, Z).round(3)
    array([[0.127, 0.693, 2.127]])
    """

    init = "he"

    def forward(self, xp: Namespace, Z: Array) -> Array:
        P = ReLU().forward(xp, Z)
        return P + xp.log1p(xp.exp(Z - P - P))  # the exponent is −|z|, with the same side at 0 as P

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return Sigmoid().forward(xp, Z)


@pure
@exact_backward
@dataclass(frozen=True)
class Mish(ActivationFunction):
    """f(z) = z tanh(softplus z). With N = eᶻ (eᶻ + 2) the tanh is N / (N + 2), which takes a single exp.

    Its name is "mish", and its default initializer is `He`.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.Mish().forward(np, Z).round(3)
    array([[-0.253,  0.   ,  1.944]])
    """

    init = "he"

    def forward(self, xp: Namespace, Z: Array) -> Array:
        _, T = self._exp_and_tanh(xp, Z)
        return Z * T

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        E, T = self._exp_and_tanh(xp, Z)
        return T + Z * (1.0 - T * T) * E / (1.0 + E)

    def _exp_and_tanh(self, xp: Namespace, Z: Array) -> tuple[Array, Array]:
        E = xp.exp(with_harmless_ties(xp, xp.minimum(Z, 20.0)))  # from there the tanh rounds to 1, and N may overflow
        N = E * (E + 2.0)
        return E, N / (N + 2.0)


@pure
@exact_backward
@dataclass(frozen=True)
class Exp(ActivationFunction):
    """f(z) = eᶻ, for an output that is a rate.

    Its name is "exp", and its default initializer is `Glorot`.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.Exp().forward(np, Z).round(3)
    array([[0.135, 1.   , 7.389]])
    """

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return xp.exp(Z)

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return A


@pure
@exact_backward
@dataclass(frozen=True)
class Sine(ActivationFunction):
    """f(z) = sin(frequency · z), as in SIREN, for signals with fine detail over inputs in about [−1, 1].

    Its name is "sine", and its default initializer is `Siren`.

    Parameters
    ----------
    frequency : float, default=30.0
        The factor on z, in radians.

    Examples
    --------
    >>> Z = np.array([[-2.0, 0.0, 2.0]])
    >>> xpnn.activations.Sine(frequency=np.pi / 4).forward(np, Z).round(3)
    array([[-1.,  0.,  1.]])
    """

    frequency: float = 30.0
    init = "siren_first"  # for the layers that follow a sine, see `Dense._initialize_after`

    def __post_init__(self) -> None:
        checks.set_frozen(self, frequency=checks.number("frequency", self.frequency, "(0, inf)"))

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return xp.sin(self.frequency * Z)

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        return self.frequency * xp.cos(self.frequency * Z)


@pure
@exact_backward
@dataclass(frozen=True)
class Softmax(ActivationFunction):
    """f(z)ᵢ = exp(zᵢ) / Σⱼ exp(zⱼ), which turns each column into probabilities.

    Its name is "softmax", and its default initializer is `Glorot`.

    Examples
    --------
    >>> Z = np.array([[0.0, 1.0], [0.0, 3.0]])  # two classes, and two examples
    >>> xpnn.activations.Softmax().forward(np, Z).round(3)
    array([[0.5  , 0.119],
           [0.5  , 0.881]])
    """

    def forward(self, xp: Namespace, Z: Array) -> Array:
        shift = with_harmless_ties(xp, xp.max(Z, axis=0, keepdims=True))  # it cancels, and keeps exp from overflowing
        E = xp.exp(Z - shift)
        return E / xp.sum(E, axis=0, keepdims=True)

    def backward(self, xp: Namespace, Z: Array, A: Array, dA: Array) -> Array:
        return A * (dA - xp.sum(A * dA, axis=0, keepdims=True))


@pure
@exact_backward
@dataclass(frozen=True)
class Gaussian(ActivationFunction):
    """A normal distribution for each target: the means μ = z, and then the deviations σ = softplus(z) + 10⁻⁶.

    It is for a last layer with two outputs per target, under the loss "gaussian". Its name is "gaussian", and its
    default initializer is `Glorot`.

    Examples
    --------
    >>> Z = np.array([[-2.0], [-2.0]])  # one target, and one example
    >>> xpnn.activations.Gaussian().forward(np, Z).round(3)
    array([[-2.   ],
           [ 0.127]])
    """

    estimates = ("location", "scale")
    FLOOR = 1e-6  # keeps the loss and Adam's squared gradient finite in float32 where a target has no noise

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return xp.concat(self.distribution(xp, Z))

    def backward(self, xp: Namespace, Z: Array, A: Array, dA: Array) -> Array:
        half = Z.shape[0] // 2
        return xp.concat([dA[:half, :], dA[half:, :] * Sigmoid().forward(xp, Z[half:, :])])

    def distribution(self, xp: Namespace, Z: Array) -> tuple[Array, Array]:
        """The two halves of the output, apart.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        Z : array of shape (2 · targets, examples)
            The inputs.

        Returns
        -------
        mean, deviation : array of shape (targets, examples)
            μ and σ.
        """
        half, odd = divmod(Z.shape[0], 2)
        if odd:
            raise ValueError(
                f'"gaussian" gives a mean and a deviation for each target, so its layer needs an even number of '
                f"outputs, but it has {Z.shape[0]}."
            )
        return Z[:half, :], Softplus().forward(xp, Z[half:, :]) + self.FLOOR


# An editor offers these. Signatures take `str` as well, because a name may come from a program's own settings.
ActivationName: TypeAlias = Literal[
    "identity", "sigmoid", "tanh", "relu", "leaky_relu", "elu", "selu", "silu", "gelu", "softplus", "mish", "exp",
    "sine", "softmax", "gaussian",
]  # fmt: skip
ACTIVATIONS: dict[str, ActivationFunction] = {
    "identity": Identity(),
    "sigmoid": Sigmoid(),
    "tanh": Tanh(),
    "relu": ReLU(),
    "leaky_relu": LeakyReLU(),
    "elu": ELU(),
    "selu": SELU(),
    "silu": SiLU(),
    "gelu": GELU(),
    "softplus": Softplus(),
    "mish": Mish(),
    "exp": Exp(),
    "sine": Sine(),
    "softmax": Softmax(),
    "gaussian": Gaussian(),
}


def as_activation(activation: str | ActivationFunction) -> ActivationFunction:
    """An activation, from its name or itself."""
    return checks.named_or_own("activation", activation, ActivationFunction, ACTIVATIONS)
