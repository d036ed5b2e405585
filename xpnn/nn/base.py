"""What every activation and every loss does."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from xpnn import checks
from xpnn.backend import Array, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn import derived


class ActivationFunction:
    """The base of activations. Only `forward` is needed. To write its derivative, an elementwise one defines
    `derivative`, and any other `backward`.
    """

    init: ClassVar[str] = "glorot"
    """The initializer that suits the weights in front of this activation."""
    estimates: ClassVar[tuple[Literal["location", "scale"], ...]] = ()
    """What a last layer's outputs say about the targets, as blocks of one output per target. `standardize` scales and
    shifts a block of locations, and only scales a block of scales. Empty where the outputs are not in those units."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        base = ActivationFunction
        if vars(cls).get("backward") is base.backward and "derivative" not in vars(cls):
            cls.derivative = base.derivative  # type: ignore[method-assign]
        derived.refuse_if_inherited(cls, base, "derivative" if cls.backward is base.backward else "backward")

    def forward(self, xp: Namespace, Z: Array) -> Array:
        """A = f(Z)."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(xp, Z).")

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        """f′(Z). It is also given A = f(Z), which is often the quicker way there."""
        return derived.slope(xp, self, Z)

    def backward(self, xp: Namespace, Z: Array, A: Array, dA: Array) -> Array:
        """The chain rule: dZ = dA · f′(Z)."""
        if derived.is_written(self, ActivationFunction, "derivative"):
            return dA * self.derivative(xp, Z, A)
        return derived.gradient(xp, self, Z, dA)  # which is also right if f mixes the rows


@pure
@dataclass(frozen=True)
class PerBranch(ActivationFunction):
    """Stands for the final activations of a `Parallel`'s branches or a composition's parts, which apply them."""

    activations: tuple[ActivationFunction, ...]

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return Z


class Loss:
    """The base of losses. A and Y have a column per example."""

    takes_any_units: ClassVar[bool] = True
    """False where targets are classes, probabilities or counts, which cannot be standardized."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        derived.refuse_if_inherited(cls, Loss, "backward")

    @property
    def outputs_per_target(self) -> int:
        """How many estimates of each target's location this loss fits, as blocks of one output per target."""
        return 1

    def forward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        """The loss of each example, as a row."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(xp, A, Y).")

    def backward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        """The gradient of each example's loss for its column of A. Unless it is written, it is derived."""
        return derived.gradient(xp, self, A, 1, Y)

    def absorbs(self, activation: ActivationFunction) -> bool:
        """Whether this loss applies the network's final activation itself, and so takes what comes before it."""
        return False

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        """A user's targets, a row per example, as the array that `forward` takes its batches from."""
        return checks.targets(name, y, dtype, outputs)
