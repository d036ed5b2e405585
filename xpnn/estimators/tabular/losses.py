"""What the members minimize."""

from dataclasses import dataclass

from xpnn import checks
from xpnn.backend import Array, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn.losses import CrossEntropy, Loss, Quantile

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
    """`loss` on an output for each target, and the pinball loss for the quantiles 1 − `LEVEL` and `LEVEL`.

    Two further blocks of outputs are the logarithms of how far those lie below and above the prediction. So they have
    only the noise to learn, and learn slight noise as precisely as strong noise.
    """

    loss: Loss
    highest_log_rate: float | None = None
    """For the Poisson loss. It goes on as a straight line above this, and so cannot overflow."""

    def forward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        Z, sides, errors = self._parts(xp, A, Y)
        return self.loss.forward(xp, Z, Y) + Quantile(LEVEL).forward(xp, sides, errors)

    def backward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        """The quantiles follow the prediction, and do not pull on it."""
        Z, sides, errors = self._parts(xp, A, Y)
        is_inside = xp.minimum(xp.maximum(0.5 + (1.0 - errors / sides) / SOFTNESS, 0.0), 1.0)
        slopes = (is_inside - LEVEL) * xp.minimum(sides, WIDE)
        return xp.concat([self.loss.backward(xp, Z, Y), slopes])

    def _parts(self, xp: Namespace, A: Array, Y: Array) -> tuple[Array, Array, Array]:
        Z = prediction = A[: Y.shape[0], :]
        if self.highest_log_rate is not None:
            Z = xp.minimum(Z, self.highest_log_rate)
            prediction = xp.exp(Z)
        logs = xp.minimum(xp.maximum(A[Y.shape[0] :, :], -20.0), 40.0)  # so that all stays finite in float32
        return Z, xp.exp(logs), xp.concat([prediction - Y, Y - prediction])

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        return checks.targets(name, y, dtype, y.shape[1])
