"""Losses. Each gives the loss of every example, a sum over outputs, and its gradient. The trainer takes the mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Namespace, to_numpy
from xpnn.compiler.purity import pure
from xpnn.nn import activations
from xpnn.nn.activations import ActivationFunction, Exp, Identity, Sigmoid, Softmax
from xpnn.nn.base import Loss as Loss
from xpnn.nn.base import PerBranch

# How far from 1 a row of probabilities may sum. It lets through what was rounded to two decimals or to float16.
PROBABILITY_TOLERANCE = 0.02


@pure
@dataclass(frozen=True)
class SquaredError(Loss):
    """½ Σ (a − y)², which is least at the mean. Its name is "squared_error".

    Examples
    --------
    >>> A, Y = np.array([[0.5, -1.0, 3.0]]), np.zeros((1, 3))  # one output, and three examples
    >>> xpnn.losses.SquaredError().forward(np, A, Y)
    array([[0.125, 0.5  , 4.5  ]])
    """

    def forward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        return 0.5 * xp.sum(xp.square(A - Y), axis=0, keepdims=True)

    def backward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        return A - Y


@pure
@dataclass(frozen=True)
class AbsoluteError(Loss):
    """`Σ |a − y|`, which is least at the median. Its name is "absolute_error".

    Examples
    --------
    >>> A, Y = np.array([[0.5, -1.0, 3.0]]), np.zeros((1, 3))  # one output, and three examples
    >>> xpnn.losses.AbsoluteError().forward(np, A, Y)
    array([[0.5, 1. , 3. ]])
    """

    def forward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        return xp.sum(xp.abs(A - Y), axis=0, keepdims=True)

    def backward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        return xp.sign(A - Y)


@pure
@dataclass(frozen=True)
class Huber(Loss):
    """½ (a − y)² for errors up to `delta`, and the straight line that continues it for larger ones.

    Its name is "huber".

    Parameters
    ----------
    delta : float, default=1.0
        The size of error at which the loss turns from squared to linear.

    Examples
    --------
    >>> A, Y = np.array([[0.5, -1.0, 3.0]]), np.zeros((1, 3))  # one output, and three examples
    >>> xpnn.losses.Huber().forward(np, A, Y)  # the squared error of the last would be 4.5
    array([[0.125, 0.5  , 2.5  ]])
    """

    delta: float = 1.0

    def __post_init__(self) -> None:
        checks.set_frozen(self, delta=checks.number("delta", self.delta, "(0, inf)"))

    def forward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        slope = Huber.backward(self, xp, A, Y)
        return xp.sum(slope * (A - Y - 0.5 * slope), axis=0, keepdims=True)

    def backward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        return xp.minimum(xp.maximum(A - Y, -self.delta), self.delta)


@pure
@dataclass(frozen=True, init=False)
class Quantile(Loss):
    """The pinball loss, τ (y − a) below the target and (1 − τ) (a − y) above it, which is least at the quantile τ.

    Its name is "quantile". The network has an output for each level and each target: all targets at the first level,
    then all at the next.

    Parameters
    ----------
    levels : float or sequence of float, default=0.5
        One τ or several, each between 0 and 1.

    Examples
    --------
    >>> A, Y = np.array([[-1.0, 1.0]]), np.zeros((1, 2))
    >>> xpnn.losses.Quantile(0.9).forward(np, A, Y).round(3)  # too low costs nine times as much as too high
    array([[0.9, 0.1]])
    """

    levels: tuple[float, ...]

    def __init__(self, levels: float | Sequence[float] = 0.5) -> None:
        checks.set_frozen(self, levels=_numbers("levels", levels, "(0, 1)"))

    @property
    def outputs_per_target(self) -> int:
        return len(self.levels)

    def forward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        return xp.sum(Quantile.backward(self, xp, A, Y) * self._errors(xp, A, Y), axis=0, keepdims=True)

    def backward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        levels = _column(xp, [level for level in self.levels for _ in range(Y.shape[0])], A)
        return xp.astype(self._errors(xp, A, Y) > 0.0, A.dtype) - levels

    def _errors(self, xp: Namespace, A: Array, Y: Array) -> Array:
        return A - (Y if Y.shape[0] == 1 else xp.concat([Y] * len(self.levels)))

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        if outputs != len(self.levels) * y.shape[1]:
            raise ValueError(
                f"{len(self.levels)} quantiles of the {y.shape[1]} columns of {name} need "
                f"{len(self.levels) * y.shape[1]} outputs, but the network has {outputs}."
            )
        return checks.targets(name, y, dtype, y.shape[1])


@pure
@dataclass(frozen=True)
class Gaussian(Loss):
    """Σ log σ + ½ ((μ − y) / σ)², the negative log-likelihood of y under a normal distribution, less ½ log 2π.

    Its name is "gaussian". The network ends in the activation "gaussian", with two outputs per target. It predicts the
    mean μ of each target, and then each standard deviation σ.

    Examples
    --------
    >>> X, y = np.zeros((2, 1)), np.array([1.0, 5.0])
    >>> net = xpnn.MLP([1, 2], output_activation="gaussian", seed=0, compile=False)
    >>> _ = xpnn.Trainer(net, "gaussian", xpnn.SGD(0.5)).fit(X, y, epochs=200)
    >>> net.predict(X[:1]).round(2)  # the mean and the deviation of y
    array([[3., 2.]], dtype=float32)
    """

    def forward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        mean, deviation = activations.Gaussian().distribution(xp, Z)
        return xp.sum(xp.log(deviation) + 0.5 * xp.square((mean - Y) / deviation), axis=0, keepdims=True)

    def backward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        mean, deviation = activations.Gaussian().distribution(xp, Z)
        error = (mean - Y) / deviation
        slope = Sigmoid().forward(xp, Z[Y.shape[0] :, :])  # of σ, taken over σ first so that nothing overflows
        return xp.concat([error / deviation, (1.0 - error * error) * (slope / deviation)])

    def absorbs(self, activation: ActivationFunction) -> bool:
        if type(activation) is not activations.Gaussian:
            raise ValueError(
                f"The network ends in {activation}, but the Gaussian loss needs a mean and a deviation for each "
                'target. Give it two outputs per target, and end it in the activation "gaussian".'
            )
        return True

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        if outputs != 2 * y.shape[1]:
            raise ValueError(
                f"A mean and a deviation for each of the {y.shape[1]} columns of {name} need {2 * y.shape[1]} "
                f"outputs, but the network has {outputs}."
            )
        return checks.targets(name, y, dtype, y.shape[1])


class _LogLinkLoss(Loss):
    """Works on z, the logarithm of the mean, for targets that are never negative."""

    takes_any_units = False

    def absorbs(self, activation: ActivationFunction) -> bool:
        if type(activation) not in (Exp, Identity):
            name = type(self).__name__.lower()
            raise ValueError(f'The network ends in {activation}, but "{name}" works on a log-rate. End it in "exp".')
        return True


@pure
@dataclass(frozen=True)
class Poisson(_LogLinkLoss):
    """Σ eᶻ − y z, the negative log-likelihood of counts y at the rate eᶻ, less the constant log y!.

    Its name is "poisson". A network that ends in "exp" predicts the rate, and one that ends in no activation its
    logarithm z. The two train alike.

    Examples
    --------
    >>> Z, Y = np.log([[1.0, 2.0, 4.0]]), np.full((1, 3), 2.0)
    >>> xpnn.losses.Poisson().forward(np, Z, Y).round(3)  # least where the rate is the count
    array([[1.   , 0.614, 1.227]])
    """

    def forward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        return xp.sum(xp.exp(Z) - Y * Z, axis=0, keepdims=True)

    def backward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        return xp.exp(Z) - Y

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        y = checks.targets(name, y, dtype, outputs)
        checks.refuse_where(name, y, lambda xp, entries: entries < 0, "no count is negative.")
        return y


@pure
@dataclass(frozen=True)
class Gamma(_LogLinkLoss):
    """Σ y / μ − log(y / μ) − 1, half the gamma deviance, for amounts above zero whose noise grows with their size.

    Its name is "gamma". A network that ends in "exp" predicts the mean μ = eᶻ, and one that ends in no activation its
    logarithm z. The two train alike.

    Examples
    --------
    >>> Z, Y = np.log([[1.0, 100.0]]), np.array([[2.0, 200.0]])
    >>> xpnn.losses.Gamma().forward(np, Z, Y).round(3)  # only the ratio counts
    array([[0.307, 0.307]])
    """

    def forward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        log_ratio = xp.log(Y) - Z
        return xp.sum(xp.exp(log_ratio) - log_ratio - 1.0, axis=0, keepdims=True)

    def backward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        return 1.0 - xp.exp(xp.log(Y) - Z)

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        y = checks.targets(name, y, dtype, outputs)
        checks.refuse_where(name, y, lambda xp, entries: entries <= 0, '"gamma" needs amounts above 0. Use "tweedie".')
        return y


@pure
@dataclass(frozen=True)
class Tweedie(_LogLinkLoss):
    """Σ y²⁻ᵖ / ((1 − p)(2 − p)) − y μ¹⁻ᵖ / (1 − p) + μ²⁻ᵖ / (2 − p), half the Tweedie deviance.

    Its name is "tweedie", and it is for amounts that are often 0, such as claims or rainfall. A network that ends in
    "exp" predicts the mean μ = eᶻ, and one that ends in no activation its logarithm z. The two train alike.

    Parameters
    ----------
    power : float, default=1.5
        The variance of y grows as μᵖ. It lies between 1, which is `Poisson`, and 2, which is `Gamma`.

    Examples
    --------
    >>> Z, Y = np.zeros((1, 3)), np.array([[0.0, 1.0, 9.0]])  # each mean is e⁰ = 1
    >>> xpnn.losses.Tweedie().forward(np, Z, Y).round(3)
    array([[2., 0., 8.]])
    """

    power: float = 1.5

    def __post_init__(self) -> None:
        checks.set_frozen(self, power=checks.number("power", self.power, "(1, 2)"))

    def forward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        a, b = 1 - self.power, 2 - self.power
        return xp.sum(Y**b / (a * b) - Y * xp.exp(a * Z) / a + xp.exp(b * Z) / b, axis=0, keepdims=True)

    def backward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        return xp.exp((2 - self.power) * Z) - Y * xp.exp((1 - self.power) * Z)

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        y = checks.targets(name, y, dtype, outputs)
        checks.refuse_where(name, y, lambda xp, entries: entries < 0, '"tweedie" needs amounts of 0 or more.')
        return y


@pure
@dataclass(frozen=True)
class CrossEntropy(Loss):
    """−Σ w y log softmax(z), for targets that are class indices or rows of probabilities.

    Its name is "cross_entropy". It works on the logits z, where it is exact even when a probability rounds to 0. So a
    network trains alike with and without a final "softmax".

    Parameters
    ----------
    label_smoothing : float, default=0.0
        The share of each target that is spread evenly over all classes.
    class_weights : sequence of float, optional
        The weights w, with a number for each class.

    Examples
    --------
    >>> Z = np.log([[0.9, 0.9], [0.1, 0.1]])  # both examples give class 0 the probability 0.9
    >>> xpnn.losses.CrossEntropy().forward(np, Z, np.array([[0, 1]])).round(3)  # −log 0.9, and −log 0.1
    array([[0.105, 2.303]])
    """

    label_smoothing: float = 0.0
    class_weights: Sequence[float] | None = None
    takes_any_units = False

    def __post_init__(self) -> None:
        checks.set_frozen(self, label_smoothing=checks.number("label_smoothing", self.label_smoothing, "[0, 1]"))
        if self.class_weights is not None:
            checks.set_frozen(self, class_weights=_numbers("class_weights", self.class_weights))

    def forward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        shifted = Z - xp.max(Z, axis=0, keepdims=True)
        minus_log_P = xp.log(xp.sum(xp.exp(shifted), axis=0, keepdims=True)) - shifted
        return xp.sum(self.distribution(xp, Z, Y) * minus_log_P, axis=0, keepdims=True)

    def backward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        P, Y = Softmax().forward(xp, Z), self.distribution(xp, Z, Y)
        return P - Y if self.class_weights is None else P * xp.sum(Y, axis=0, keepdims=True) - Y

    def distribution(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        """The target probabilities, smoothed and weighted.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        Z : array of shape (classes, examples)
            The logits, which give the number of classes and the dtype.
        Y : array of shape (1, examples) or (classes, examples)
            Class indices or probabilities. An index stands for a column with a single 1.

        Returns
        -------
        array of shape (classes, examples)
            The products w y of the formula.
        """
        if Y.dtype != Z.dtype:
            Y = xp.astype(xp.arange(Z.shape[0], dtype=Y.dtype, device=Y.device)[:, None] == Y, Z.dtype)
        if self.label_smoothing:
            Y = (1 - self.label_smoothing) * Y + self.label_smoothing / Z.shape[0]
        return Y if self.class_weights is None else Y * _column(xp, self.class_weights, Z)

    def absorbs(self, activation: ActivationFunction) -> bool:
        _refuse_probabilities_of_branches(activation)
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
        if self.class_weights is not None and len(self.class_weights) != outputs:
            raise ValueError(f"class_weights lists {len(self.class_weights)}, but the network has {outputs} classes.")
        if y.shape[1] == 1:
            return checks.class_indices(name, y, outputs)
        y = checks.targets(name, y, dtype, outputs)
        checks.probabilities(name, y)
        sums = checks.namespace(y).sum(y, axis=1, keepdims=True)
        if found := checks.first_where(sums, lambda xp, total: xp.abs(total - 1) > PROBABILITY_TOLERANCE):
            raise checks.RowError(
                f"Row {{row}} of {name} sums to {float(sums[found]):g}, but probabilities sum to 1. "
                'For several labels per example, use loss="binary_cross_entropy".',
                found[0],
            )
        # The gradient softmax(z) − y holds only for rows that sum to 1, so rounded ones are made to.
        return y / sums if checks.first_where(sums, lambda xp, total: total != 1) else y


@pure
@dataclass(frozen=True)
class BinaryCrossEntropy(Loss):
    """−Σ [w y log σ(z) + (1 − y) log(1 − σ(z))], with a target from 0 to 1 for each output.

    Its name is "binary_cross_entropy". It works on the logits z, so a network trains alike with and without a final
    "sigmoid".

    Parameters
    ----------
    label_smoothing : float, default=0.0
        Moves each target this share of the way to ½.
    positive_weight : float or sequence of float, optional
        The weight w, for all outputs or for each.

    Examples
    --------
    >>> Z, Y = np.zeros((1, 2)), np.array([[0.0, 1.0]])  # each probability is σ(0) = ½
    >>> xpnn.losses.BinaryCrossEntropy(positive_weight=3.0).forward(np, Z, Y).round(3)
    array([[0.693, 2.079]])
    """

    label_smoothing: float = 0.0
    positive_weight: float | Sequence[float] | None = None
    takes_any_units = False

    def __post_init__(self) -> None:
        checks.set_frozen(self, label_smoothing=checks.number("label_smoothing", self.label_smoothing, "[0, 1]"))
        if self.positive_weight is not None:
            checks.set_frozen(self, positive_weight=_numbers("positive_weight", self.positive_weight))

    def forward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        positive, negative = self._shares(xp, Y)
        # The same sum, arranged so that exp never overflows.
        beyond = positive * xp.maximum(-Z, 0.0) + negative * xp.maximum(Z, 0.0)
        return xp.sum(beyond + (positive + negative) * xp.log1p(xp.exp(-xp.abs(Z))), axis=0, keepdims=True)

    def backward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        P, (positive, negative) = Sigmoid().forward(xp, Z), self._shares(xp, Y)
        return P - positive if self.positive_weight is None else P * (positive + negative) - positive

    def _shares(self, xp: Namespace, Y: Array) -> tuple[Array, Array]:
        if self.label_smoothing:
            Y = (1 - self.label_smoothing) * Y + self.label_smoothing / 2
        return Y if self.positive_weight is None else Y * _column(xp, self.positive_weight, Y), 1.0 - Y

    def absorbs(self, activation: ActivationFunction) -> bool:
        _refuse_probabilities_of_branches(activation)
        if type(activation) is Softmax:
            raise ValueError(
                'The network ends in a softmax, but "binary_cross_entropy" judges each output alone. '
                'End it in "sigmoid", or use loss="cross_entropy".'
            )
        return type(activation) is Sigmoid

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        count = np.size(self.positive_weight or 1)
        if count not in (1, outputs):
            raise ValueError(f"positive_weight lists {count}, but the network has {outputs} outputs.")
        y = checks.targets(name, y, dtype, outputs)
        checks.probabilities(name, y)
        return y


def _refuse_probabilities_of_branches(activation: ActivationFunction) -> None:
    if isinstance(activation, PerBranch) and any(type(each) in (Sigmoid, Softmax) for each in activation.activations):
        raise ValueError(
            f"The network's parts or branches end in {', '.join(map(str, activation.activations))}, and a "
            "cross-entropy would take those probabilities for logits. End each in no activation, or write a Loss for "
            "these heads."
        )


def _numbers(name: str, values: Any, interval: str = "[0, inf)") -> tuple[float, ...]:
    """One number, a sequence of them, or a mapping from 0, 1, 2, ... to them."""
    if hasattr(values, "keys"):  # also a pandas Series, which value_counts orders by size and not by class
        values = dict(values)
        if set(values) != set(range(len(values))):
            raise ValueError(f"{name} has the keys {list(values)}, but it needs every one from 0 to the last.")
        values = [values[index] for index in range(len(values))]
    array = to_numpy(values)
    if array.ndim > 1 or not array.size:
        raise ValueError(f"{name} must be a number or a flat list of numbers, but it is {values!r}.")
    return tuple(checks.number(name, value, interval) for value in array.ravel().tolist())


def _column(xp: Namespace, values: Any, like: Array) -> Array:
    return xp.asarray([[value] for value in values], dtype=like.dtype, device=like.device)


LOSSES: dict[str, Loss] = {
    "squared_error": SquaredError(),
    "absolute_error": AbsoluteError(),
    "huber": Huber(),
    "quantile": Quantile(),
    "gaussian": Gaussian(),
    "poisson": Poisson(),
    "tweedie": Tweedie(),
    "gamma": Gamma(),
    "cross_entropy": CrossEntropy(),
    "binary_cross_entropy": BinaryCrossEntropy(),
}


def as_loss(loss: str | Loss) -> Loss:
    """A loss, from its name or itself."""
    return checks.named_or_own("loss", loss, Loss, LOSSES)
