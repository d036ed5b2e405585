"""What differs between classes and quantities: the loss, how outputs are judged, and the network's last layers."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.losses import LEVEL, SmoothedCrossEntropy, WithQuantiles
from xpnn.estimators.tabular.metrics import HUBER, OF_CLASSES, Outputs, of_quantities
from xpnn.estimators.tabular.parts import Subnetwork
from xpnn.estimators.tabular.quantiles import weighted_quantiles
from xpnn.nn.layers import Activation
from xpnn.nn.losses import AbsoluteError, CrossEntropy, Gamma, Loss, Poisson, Quantile, SquaredError, Tweedie

MOST_TARGET_MEANS = 16  # for one column. More classes or targets than this are mixed at random into as many
NEARLY_ALL = 0.95
LOWEST_LOG_RATE = -30.0
NARROWEST = 1e-4  # in deviations of y, for a side of an interval. It has to be something, to be stretched
FARTHEST_TARGET = 1e12  # in robust deviations. Further out, float32 would overflow, and a robust loss cannot tell
ROBUST_LIMIT = 3.0  # likewise. Under a robust loss, a target counts for the mean of its category only up to here
LEAST_VARIATION = 0.2  # a deviation over a mean. Below it, a logarithm is nearly a straight line
BALANCING_STEPS = 8  # the first would do, if no prediction were clipped
ROBUST_LOSSES, LOG_LINK_LOSSES = ("absolute_error", "huber", "quantile"), ("poisson", "tweedie", "gamma")
LOSSES = ("squared_error", *ROBUST_LOSSES, *LOG_LINK_LOSSES)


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

    def shift(self, outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What to add to each output, where the loss promises a total or a share of the rows."""
        return np.zeros(len(self.start))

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
    power: float = 1.5
    quantile: float = 0.5
    has_free_scale: bool = False
    """Whether the user asked only for the mean, and not for a loss."""

    @classmethod
    def of(
        cls, y: np.ndarray, weights: np.ndarray, loss: str, metric: str, power: float = 1.5, quantile: float = 0.5
    ) -> Self:
        size = np.ldexp(1.0, np.frexp(np.abs(y).max(axis=0))[1] - 1)
        y = y / size
        center = np.average(y, axis=0, weights=weights)
        spread = np.sqrt(np.average(np.square(y - center), axis=0, weights=weights))
        if loss in ROBUST_LOSSES:
            center = weighted_quantiles(y, weights, [0.5])[0]
            robust = 1.5 * weighted_quantiles(np.abs(y - center), weights, [0.5])[0]  # a normal's deviation
            spread = np.where(robust > 0, robust, spread)
        best = weighted_quantiles(y, weights, [quantile])[0] if loss == "quantile" else center
        lower, upper = _levels(loss, quantile)
        sides = np.abs(weighted_quantiles(y, weights, [1 - lower, upper]) - best)
        sides = np.maximum(sides, sides.max(axis=0) / 10)
        first = best - center
        if loss in LOG_LINK_LOSSES:  # amounts cannot be shifted. Their mean is 1, so its logarithm starts at 0
            center, spread = 0 * center, center
        spread = np.where(spread > 0, spread, np.finfo(float).eps)
        log_sides = np.log(np.clip(sides / spread, NARROWEST, FARTHEST_TARGET))
        start = np.concatenate([np.clip(first / spread, -FARTHEST_TARGET, FARTHEST_TARGET), log_sides.ravel()])
        return cls(loss, metric, size, center, spread, y.min(axis=0), y.max(axis=0), start, power, quantile)

    @property
    def has_log_link(self) -> bool:
        """Whether the outputs are the logarithms of the predictions."""
        return self.loss_name in LOG_LINK_LOSSES

    @property
    def predicted(self) -> int:
        return len(self.size)

    @property
    def units(self) -> np.ndarray:
        return np.asarray(np.maximum(self.size * self.spread, np.finfo(float).tiny))

    def multiplicative(self, y: np.ndarray, weights: np.ndarray) -> "Regression | None":
        """The same mean by way of its logarithm, if that is allowed and would make a difference."""
        is_amount = self.predicted == 1 and self.low[0] >= 0 and self.spread[0] > LEAST_VARIATION * self.center[0] > 0
        if not (self.has_free_scale and is_amount) or self.has_log_link:
            return None
        return Regression.of(y, weights, "poisson", self.metric, self.power, self.quantile)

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
            lowest = np.exp(LOWEST_LOG_RATE) if "gamma" in (self.loss_name, self.metric) else -FARTHEST_TARGET
            return np.asarray(np.clip((y / self.size - self.center) / self.spread, lowest, FARTHEST_TARGET))

    def summary(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        y = np.clip(y, -ROBUST_LIMIT, ROBUST_LIMIT) if self.loss_name in ROBUST_LOSSES else y
        y = y @ _mixing(y.shape[1], rng)
        return np.asarray((y - y.mean(axis=0)) / (y.std(axis=0) + 1e-12))

    def loss(self, label_smoothing: float) -> Loss:
        losses = {
            "squared_error": SquaredError(),
            "absolute_error": AbsoluteError(),
            "huber": HUBER,
            "quantile": Quantile(self.quantile),
            "poisson": Poisson(),
            "gamma": Gamma(),
        }
        log_range = (LOWEST_LOG_RATE, self._highest_log_rate) if self.has_log_link else None
        own = Tweedie(self.power) if self.loss_name == "tweedie" else losses[self.loss_name]
        return WithQuantiles(own, _levels(self.loss_name, self.quantile), log_range)

    def predictions(self, A: np.ndarray) -> np.ndarray:
        """From the outputs, in the units of `targets`."""
        A = A[:, : self.predicted]
        return np.exp(np.clip(A, LOWEST_LOG_RATE, self._highest_log_rate)) if self.has_log_link else A

    def _error(self, name: str, outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> float:
        return of_quantities(name, self.power, self.quantile)(lambda rows: self.predictions(outputs(rows)), y, weights)

    def error(self, outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> float:
        return self._error(self.metric, outputs, y, weights)

    def log_loss(self, outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> float:
        error = self._error(self.loss_name, outputs, y, weights)
        return float(np.log(max(error, 0) + 1e-12)) / 2  # with the scale of the noise unknown

    def shift(self, outputs: Outputs, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Under a log link the predictions then add up to y's total, and a quantile has its share of y below it."""
        shift, own = np.zeros(len(self.start)), slice(self.predicted)
        if self.loss_name == "quantile":
            shift[own] = weighted_quantiles(y - outputs(slice(None))[:, own], weights, [self.quantile])[0]
        elif self.has_log_link:
            A, total, low, high = outputs(slice(None)), weights @ y, self.low / self.spread, self.high / self.spread
            for _ in range(BALANCING_STEPS):
                predicted = weights @ np.clip(self.predictions(A + shift), low, high)
                shift[own] += np.log(np.divide(total, predicted, out=np.ones_like(total), where=total * predicted > 0))
        return shift

    def ending(self, W: np.ndarray, b: np.ndarray) -> list[Subnetwork]:
        """In the user's units: predictions within the range that y had, and the distances to the two quantiles."""
        count = self.predicted
        if self.has_log_link:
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


def _levels(loss: str, quantile: float) -> tuple[float, float]:
    """Those of `WithQuantiles`. Each leaves out a tenth of the rows that lie on its side of the prediction."""
    below = quantile if loss == "quantile" else 0.5
    return 1 - 2 * (1 - LEVEL) * below, 1 - 2 * (1 - LEVEL) * (1 - below)


def _mixing(count: int, rng: np.random.Generator) -> np.ndarray:
    return np.eye(count) if count <= MOST_TARGET_MEANS else rng.normal(size=(count, MOST_TARGET_MEANS))


def _exp(low: np.ndarray, high: np.ndarray | float) -> list[Subnetwork]:
    return [parts.clipped(low, np.broadcast_to(high, low.shape)), Subnetwork(Activation("exp"), {})]
