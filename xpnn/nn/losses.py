"""Losses. Each gives the loss of every example, a sum over outputs, and its gradient. The trainer takes the mean."""

from dataclasses import dataclass

from xpnn import checks
from xpnn.backend import Array, Namespace
from xpnn.nn.activations import ActivationFunction, Sigmoid, Softmax

# How far from 1 a row of probabilities may sum. It lets through what was rounded to two decimals or to float16.
PROBABILITY_TOLERANCE = 0.02


class Loss:
    """The base of losses. A and Y have a column per example."""

    def forward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        """The loss of each example, as a row."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(xp, A, Y).")

    def backward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        """The gradient of each example's loss for its column of A."""
        raise NotImplementedError(f"{type(self).__name__} must define backward(xp, A, Y).")

    def absorbs(self, activation: ActivationFunction) -> bool:
        """Whether this loss applies the network's final activation itself, and so takes what comes before it."""
        return False

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        """A user's targets, a row per example, as the array that `forward` takes its batches from."""
        return checks.targets(name, y, dtype, outputs)


@dataclass(frozen=True)
class SquaredError(Loss):
    """½ ‖a − y‖²."""

    def forward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        return 0.5 * xp.sum(xp.square(A - Y), axis=0, keepdims=True)

    def backward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        return A - Y


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """−Σ y log softmax(z), for class indices or rows of probabilities.

    It works on the logits z, where it is exact even when a probability rounds to 0.
    """

    def forward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        shifted = Z - xp.max(Z, axis=0, keepdims=True)
        surprise = xp.log(xp.sum(xp.exp(shifted), axis=0, keepdims=True)) - shifted
        return xp.sum(self.distribution(xp, Z, Y) * surprise, axis=0, keepdims=True)

    def backward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        return Softmax().forward(xp, Z) - self.distribution(xp, Z, Y)

    def distribution(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        """The target probabilities. A class index stands for a column with a single 1."""
        if Y.dtype == Z.dtype:
            return Y
        classes = xp.arange(Z.shape[0], dtype=Y.dtype, device=Y.device)[:, None]
        return xp.astype(classes == Y, Z.dtype)

    def absorbs(self, activation: ActivationFunction) -> bool:
        if type(activation) is Sigmoid:
            raise ValueError(
                'The network ends in a sigmoid, but "cross_entropy" picks one class of several. '
                'End it in "softmax", or use loss="binary_cross_entropy".'
            )
        return type(activation) is Softmax

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        if outputs == 1:
            raise ValueError(
                '"cross_entropy" needs an output per class, but the network has one. '
                'Give it more, or use loss="binary_cross_entropy".'
            )
        if y.shape[1] == 1:
            return checks.class_indices(name, y, outputs)
        y = checks.targets(name, y, dtype, outputs)
        checks.probabilities(name, y)
        sums = checks.namespace(y).sum(y, axis=1, keepdims=True)
        if found := checks.first_where(sums, lambda xp, total: xp.abs(total - 1) > PROBABILITY_TOLERANCE):
            raise ValueError(
                f"Row {found[0]} of {name} sums to {float(sums[found]):g}, but probabilities sum to 1. "
                'For several labels per example, use loss="binary_cross_entropy".'
            )
        # The gradient softmax(z) − y holds only for rows that sum to 1, so rounded ones are made to.
        return y / sums if checks.first_where(sums, lambda xp, total: total != 1) else y


@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    """−Σ y log σ(z) + (1 − y) log(1 − σ(z)), with a target between 0 and 1 for each output. It works on the logits."""

    def forward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        # The same sum, arranged so that exp never overflows.
        return xp.sum(xp.maximum(Z, 0.0) - Y * Z + xp.log1p(xp.exp(-xp.abs(Z))), axis=0, keepdims=True)

    def backward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        return Sigmoid().forward(xp, Z) - Y

    def absorbs(self, activation: ActivationFunction) -> bool:
        if type(activation) is Softmax:
            raise ValueError(
                'The network ends in a softmax, but "binary_cross_entropy" judges each output alone. '
                'End it in "sigmoid", or use loss="cross_entropy".'
            )
        return type(activation) is Sigmoid

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        y = checks.targets(name, y, dtype, outputs)
        checks.probabilities(name, y)
        return y


LOSSES: dict[str, Loss] = {
    "squared_error": SquaredError(),
    "cross_entropy": CrossEntropy(),
    "binary_cross_entropy": BinaryCrossEntropy(),
}


def as_loss(loss: str | Loss) -> Loss:
    """A loss, from its name or itself."""
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str):
        raise TypeError(f"loss must be a name or an instance of a Loss, but it is {loss!r}.")
    return checks.choice("loss", loss, LOSSES)
