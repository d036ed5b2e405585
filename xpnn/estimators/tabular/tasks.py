"""What differs between classes and quantities: the loss, how outputs are judged, and the network's last layers."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.losses import LEVEL, SmoothedCrossEntropy, WithQuantiles
from xpnn.estimators.tabular.metrics import HUBER, OF_CLASSES, OF_QUANTITIES, Outputs
from xpnn.estimators.tabular.parts import Subnetwork
from xpnn.nn.layers import Activation
from xpnn.nn.losses import AbsoluteError, CrossEntropy, Loss, Poisson, SquaredError

MOST_TARGET_MEANS = 16  # for one column. More classes or targets than this are mixed at random into as many
NEARLY_ALL = 0.95
LOWEST_LOG_RATE = -30.0
NARROWEST = 1e-4  # in deviations of y, for a side of an interval. It has to be something, to be stretched
FARTHEST_TARGET = 1e12  # in robust deviations. Further out, float32 would overflow, and a robust loss cannot tell
ROBUST_LIMIT = 3.0  # likewise. Under a robust loss, a target counts for the mean of its category only up to here
LOSSES = {"squared_error": SquaredError(), "absolute_error": AbsoluteError(), "huber": HUBER, "poisson": Poisson()}


@dataclass(frozen=True)
class Classification:
    """Members give a logit for each class."""

    shares: np.ndarray
    metric: str

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray, classes: int, metric: str) -> Self:
        counts = np.bincount(y[:, 0], weights, classes) + 0.01
        shares = counts / counts.sum()
        # The log loss would stop at the first few bold mistakes, but the Brier score hardly sees a rare class.
        return cls(shares, metric if metric != "auto" else "log_loss" if shares.max() > NEARLY_ALL else "brier")

    @property
    def start(self) -> np.ndarray:
        """The best outputs that ignore the inputs, from which training starts."""
        return np.asarray(np.log(self.shares / self.shares.max()))

    @property
    def predicted(self) -> int:
        """How many of the outputs are judged."""
        return len(self.shares)

    @property
    def units(self) -> np.ndarray:
        """The usual size of a difference in each answer."""
        return np.ones(1)

    def targets(self, y: np.ndarray) -> np.ndarray:
        """Y as the loss and the metric take it."""
        return y

    def summary(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A few standardized columns that stand for the targets, for a column's values to be compared by."""
        codes = np.eye(2)[:, :1] if len(self.shares) == 2 else _mixing(len(self.shares), rng)
        codes = codes - self.shares @ codes
        return np.asarray((codes / np.sqrt(self.shares @ np.square(codes))).astype(np.float32)[y[:, 0]])

    def loss(self, label_smoothing: float) -> Loss:
        return SmoothedCrossEntropy(label_smoothing, shares=tuple(self.shares)) if label_smoothing else CrossEntropy()

    def error(self, outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> float:
        return OF_CLASSES[self.metric](outputs, y, weights)

    def log_loss(self, outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> float:
        """The negative log-likelihood of a row, up to a constant."""
        return OF_CLASSES["log_loss"](outputs, y, weights)

    def ending(self, W: np.ndarray, b: np.ndarray) -> list[Subnetwork]:
        """The last layers, given the linear one that blends the members."""
        return [parts.dense(W, b, "softmax")]

    def answers(self, A: np.ndarray) -> np.ndarray:
        """What those layers make of the blended outputs."""
        return np.asarray(softmax(A, axis=1))


@dataclass(frozen=True)
class Regression:
    """Members give an output for each target, and two more blocks of as many for the ends of an interval.

    They learn (y / size − center) / spread, where `size` is a power of two that keeps squares from overflowing.
    """

    loss_name: str
    metric: str
    size: np.ndarray
    center: np.ndarray
    spread: np.ndarray
    low: np.ndarray
    high: np.ndarray
    start: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray, loss: str, metric: str) -> Self:
        size = np.ldexp(1.0, np.frexp(np.abs(y).max(axis=0))[1] - 1)
        y = y / size
        center = np.average(y, axis=0, weights=weights)
        spread = np.sqrt(np.average(np.square(y - center), axis=0, weights=weights))
        if loss in ("absolute_error", "huber"):
            center = weighted_quantiles(y, weights, [0.5])[0]
            robust = 1.5 * weighted_quantiles(np.abs(y - center), weights, [0.5])[0]  # a normal's deviation
            spread = np.where(robust > 0, robust, spread)
        sides = np.abs(weighted_quantiles(y, weights, [1 - LEVEL, LEVEL]) - center)
        sides = np.maximum(sides, sides.max(axis=0) / 10)
        if loss == "poisson":  # counts cannot be shifted. Their mean is 1, so the log-rate starts at 0
            center, spread = 0 * center, center
        spread = np.where(spread > 0, spread, np.finfo(float).eps)
        start = np.concatenate([0 * center, np.log(np.clip(sides / spread, NARROWEST, FARTHEST_TARGET)).ravel()])
        return cls(loss, metric, size, center, spread, y.min(axis=0), y.max(axis=0), start)

    @property
    def predicted(self) -> int:
        return len(self.size)

    @property
    def units(self) -> np.ndarray:
        return np.asarray(np.maximum(self.size * self.spread, np.finfo(float).tiny))

    @property
    def has_log_link(self) -> bool:
        """Whether the outputs are the logarithms of the predictions."""
        return self.loss_name == "poisson"

    def reaching(self, change: np.ndarray) -> Self:
        """With room for predictions whose outputs have moved so far. A target that was never negative stays so."""
        ends = np.stack([self.low, self.high])
        moved = ends * np.exp(np.clip(change, -5, 5)) if self.has_log_link else ends + change * self.spread
        low = np.maximum(np.minimum(self.low, moved[0]), np.where(self.low < 0, -np.inf, 0))
        return replace(self, low=low, high=np.maximum(self.high, moved[1]))

    @property
    def _highest_log_rate(self) -> float:
        return float(np.log(max(1.0, np.max(self.high / self.spread)))) + 1

    def targets(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray(np.clip((y / self.size - self.center) / self.spread, -FARTHEST_TARGET, FARTHEST_TARGET))

    def summary(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        y = np.clip(y, -ROBUST_LIMIT, ROBUST_LIMIT) if self.loss_name in ("absolute_error", "huber") else y
        y = y @ _mixing(y.shape[1], rng)
        return np.asarray((y - y.mean(axis=0)) / (y.std(axis=0) + 1e-12))

    def loss(self, label_smoothing: float) -> Loss:
        return WithQuantiles(LOSSES[self.loss_name], self._highest_log_rate if self.loss_name == "poisson" else None)

    def predictions(self, A: np.ndarray) -> np.ndarray:
        """From the outputs, in the units of `targets`."""
        A = A[:, : self.predicted]
        return np.exp(np.clip(A, LOWEST_LOG_RATE, self._highest_log_rate)) if self.loss_name == "poisson" else A

    def error(self, outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> float:
        return OF_QUANTITIES[self.metric](lambda rows: self.predictions(outputs(rows)), y, weights)

    def log_loss(self, outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> float:
        error = OF_QUANTITIES[self.loss_name](lambda rows: self.predictions(outputs(rows)), y, weights)
        return float(np.log(error + 1e-12)) / 2  # with the scale of the noise unknown

    def ending(self, W: np.ndarray, b: np.ndarray) -> list[Subnetwork]:
        """In the user's units: predictions within the range that y had, and the distances to the two quantiles."""
        count = self.predicted
        if self.loss_name == "poisson":
            link = [*_exp(np.full(count, LOWEST_LOG_RATE), self._highest_log_rate), parts.scaled(self.spread)]
        else:
            link = [parts.dense(np.diag(self.spread), self.center)]
        prediction = [*link, parts.clipped(self.low, self.high), parts.scaled(self.size)]
        farthest = np.tile(np.maximum((self.high - self.low) / self.spread, NARROWEST), 2)
        units = np.tile(self.units, 2)
        highest = np.log(np.minimum(farthest, 1e308 / np.maximum(units, 1)))
        sides = [*_exp(np.full(2 * count, np.log(NARROWEST)), highest), parts.scaled(units)]
        branches = [parts.in_series(prediction), parts.in_series(sides)]
        return [parts.dense(W, b), parts.side_by_side(branches, [range(count), range(count, len(b))])]

    def answers(self, A: np.ndarray) -> np.ndarray:
        return np.asarray(parts.network(self.ending(np.eye(A.shape[1]), np.zeros(A.shape[1])), False).predict(A))


Task = Classification | Regression


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, levels: "np.typing.ArrayLike") -> np.ndarray:
    """A row for each level, with that quantile of each column."""
    return np.asarray(np.quantile(values, np.asarray(levels), axis=0, weights=weights, method="inverted_cdf"))


def _mixing(count: int, rng: np.random.Generator) -> np.ndarray:
    return np.eye(count) if count <= MOST_TARGET_MEANS else rng.normal(size=(count, MOST_TARGET_MEANS))


def _exp(low: np.ndarray, high: np.ndarray | float) -> list[Subnetwork]:
    return [parts.clipped(low, np.broadcast_to(high, low.shape)), Subnetwork(Activation("exp"), {})]
