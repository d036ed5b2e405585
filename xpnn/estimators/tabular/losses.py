"""What the members minimize."""

from dataclasses import dataclass

from xpnn import checks
from xpnn.backend import Array, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn.losses import CrossEntropy, Loss

LEVEL = 0.95
SOFTNESS = 0.2  # the pinball's slope turns over this share of a side. At a kink, rounding would change the model
WIDE = 8.0  # in deviations of y. A wider side has no steeper gradient, or outliers would swamp a robust loss


@pure
@dataclass(frozen=True)
class SmoothedCrossEntropy(CrossEntropy):
    """Spreads `label_smoothing` over the classes by their `shares`. Spread evenly, it would drown a rare class."""

    shares: tuple[float, ...] = ()

    def distribution(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        shares = xp.asarray([[share] for share in self.shares], dtype=Z.dtype, device=Z.device)
        return (1 - self.label_smoothing) * CrossEntropy().distribution(xp, Z, Y) + self.label_smoothing * shares


@pure
@dataclass(frozen=True)
class WithQuantiles(Loss):
    """`loss` on an output for each target, and the pinball loss for a quantile on each side of that prediction.

    Two further blocks of outputs are the logarithms of how far those lie below and above it. So they have only the
    noise to learn, and learn slight noise as precisely as strong noise.
    """

    loss: Loss
    levels: tuple[float, float] = (LEVEL, LEVEL)
    """The share of the rows that lies above the lower quantile, and the share below the upper one."""
    log_range: tuple[float, float] | None = None
    """For a loss on the logarithm of the mean. It goes on as a straight line beyond this, and so cannot overflow."""

    def forward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        Z, sides, errors = self._parts(xp, A, Y)
        pinball = xp.maximum(sides - errors, 0.0) - self._levels(xp, sides) * (sides - errors)
        return self.loss.forward(xp, Z, Y) + xp.sum(pinball, axis=0, keepdims=True)

    def backward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        """The quantiles follow the prediction, and do not pull on it."""
        Z, sides, errors = self._parts(xp, A, Y)
        is_inside = xp.minimum(xp.maximum(0.5 + (1.0 - errors / sides) / SOFTNESS, 0.0), 1.0)
        slopes = (is_inside - self._levels(xp, sides)) * xp.minimum(sides, WIDE)
        return xp.concat([self.loss.backward(xp, Z, Y), slopes])

    def _levels(self, xp: Namespace, sides: Array) -> Array:
        column = [[level] for level in self.levels for _ in range(sides.shape[0] // 2)]
        return xp.asarray(column, dtype=sides.dtype, device=sides.device)

    def _parts(self, xp: Namespace, A: Array, Y: Array) -> tuple[Array, Array, Array]:
        Z = prediction = A[: Y.shape[0], :]
        if self.log_range is not None:
            Z = xp.minimum(xp.maximum(Z, self.log_range[0]), self.log_range[1])
            prediction = xp.exp(Z)
        logs = xp.minimum(xp.maximum(A[Y.shape[0] :, :], -20.0), 40.0)  # so that all stays finite in float32
        return Z, xp.exp(logs), xp.concat([prediction - Y, Y - prediction])

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        return checks.targets(name, y, dtype, y.shape[1])
