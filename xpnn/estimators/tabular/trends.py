"""What goes on changing after the last training row: a damped trend of the target, and the size of errors."""

from typing import NamedTuple, Self

import numpy as np

from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.parts import Subnetwork
from xpnn.nn.encodings import Interpolation

DAMPING = 1.0  # in spans. So far beyond the end, a trend has 1/e of its slope left
DISTANCES = np.geomspace(1 / 64, 16, 21)  # in spans beyond the end, where a drift has knots. Further on it is flat
STRAY = 0.005  # the share of the rows at either end whose time or target may be a slip
MOST_SLIPS, GAP_TO_A_SLIP = 0.03, 2.0  # a share of the rows at either end, and a gap in spans of the rest
PENALTY, TIME_FACTOR = 10.0, 100.0  # the penalty is in rows, and the factor frees the time from it
RARE_TIME_FACTOR = 4.0  # frees it less, since a few events may all be late by chance
LEAST_RATE = 0.05  # in means of y. It is added before a logarithm is taken
# Errors grow by this share of their size for each span of distance, unless the held-out rows say otherwise. Those go
# up and down together, so they count as few.
USUAL_GROWTH, LOG_GROWTH_DEVIATION, INDEPENDENT_ROWS = 0.6, 1.2, 60


def are_slips(times: np.ndarray) -> np.ndarray:
    """Marks the few times that a wide gap parts from the rest, such as the year 2202, or 1900 for an unknown date."""
    ordered = np.sort(times)
    early, late = np.quantile(ordered, [MOST_SLIPS, 1 - MOST_SLIPS], method="nearest")
    is_gap = (np.diff(ordered) > GAP_TO_A_SLIP * (late - early)) & (early < late)
    starts = ordered[1:][is_gap]
    return np.asarray(np.searchsorted(starts, times, side="right") != np.sum(starts <= early))


class Span(NamedTuple):
    """The times that some rows cover, in the units of the matrix."""

    start: float
    end: float

    @classmethod
    def of(cls, times: np.ndarray) -> Self:
        times = times[~are_slips(times)]
        start, late = (float(each) for each in np.quantile(times, [STRAY, 1 - STRAY], method="nearest"))
        end = float(times[times <= late + (late - start)].max() if start < late else times.max())
        return cls(start if start < end else end - max(1.0, abs(end)), end)

    @property
    def knots(self) -> np.ndarray:
        return np.asarray(np.r_[self.start, self.end, self.end + (self.end - self.start) * DISTANCES])

    def beyond(self, times: np.ndarray) -> np.ndarray:
        """How many spans after the end each time is."""
        return np.asarray(np.maximum(times - self.end, 0) / (self.end - self.start))

    def progress(self, times: np.ndarray) -> np.ndarray:
        """From −1/2 at the start to 1/2 at the end."""
        return np.asarray(np.interp(times, [self.start, self.end], [-0.5, 0.5]))


class Trend(NamedTuple):
    """By how much each of the members' outputs rises over a span, and the slope with which it goes on from there."""

    span: Span
    rise: np.ndarray
    slope: np.ndarray

    def at(self, times: np.ndarray) -> np.ndarray:
        """A row for each time, and a column for each output."""
        damped = -DAMPING * np.expm1(-self.span.beyond(times) / DAMPING)
        return np.asarray(np.outer(self.span.progress(times), self.rise) + np.outer(damped, self.slope))


class Drift(NamedTuple):
    """What the time, at that `position` of the matrix, adds to the blended outputs: a row of `values` for each knot."""

    position: int
    knots: np.ndarray
    values: np.ndarray

    def at(self, X: np.ndarray) -> np.ndarray:
        """For each row of a matrix."""
        return np.column_stack([np.interp(X[:, self.position], self.knots, values) for values in self.values.T])

    def added_to(self, layers: list[Subnetwork], W: np.ndarray) -> tuple[list[Subnetwork], np.ndarray]:
        """The layers with the drift carried along beside them, and the W that follows with columns that add it."""
        outputs, widths = len(W), parts.network(layers, compile=False).widths
        curve = parts.through_points(Interpolation, [(self.knots, self.values)])
        widened = [parts.side_by_side([layers[0], curve], [range(widths[0]), [self.position]])]
        for layer, width in zip(layers[1:], widths[1:], strict=False):
            inputs = [range(width), range(width, width + outputs)]
            widened.append(parts.side_by_side([layer, parts.unchanged()], inputs))
        return widened, np.hstack([W, np.eye(outputs)])


def slopes_of(
    y: np.ndarray, progress: np.ndarray, others: np.ndarray, weights: np.ndarray, has_log_link: bool
) -> np.ndarray:
    """Each target's slope in a linear model that has the other inputs too. So a season or a new mix is no trend.

    A second row has as much of that slope as has held in the later half of the span too.
    """
    from sklearn.linear_model import PoissonRegressor, Ridge

    # The logarithm of an amount that is mostly 0 would hardly move with its mean.
    are_rare = has_log_link & (np.mean(y == 0, axis=0) > 0.5) & y.any(axis=0)
    scaled = np.log(y + LEAST_RATE) if has_log_link else y
    scaled = np.clip(scaled, *np.quantile(scaled, [STRAY, 1 - STRAY], axis=0))

    def slope(*times: np.ndarray) -> np.ndarray:
        inputs = np.column_stack([TIME_FACTOR * np.column_stack(times), others])
        model = Ridge(PENALTY).fit(inputs, scaled, weights / weights.mean())
        slopes = TIME_FACTOR * model.coef_.reshape(y.shape[1], -1)[:, 0]
        inputs[:, : len(times)] *= RARE_TIME_FACTOR / TIME_FACTOR
        for target in np.flatnonzero(are_rare):
            rates = y[:, target] / y[:, target].mean()
            model = PoissonRegressor(alpha=PENALTY * rates.var() / len(y), max_iter=1000).fit(inputs, rates, weights)
            slopes[target] = RARE_TIME_FACTOR * model.coef_[0]
        return np.asarray(slopes)

    whole, late = slope(progress), slope(np.maximum(progress, 0), np.minimum(progress, 0))
    return np.stack([whole, np.median([0 * whole, whole, late], axis=0)])


def growth_of(errors: np.ndarray, distances: np.ndarray, weights: np.ndarray) -> float:
    """The most probable g, if the size of errors is in proportion to 1 + g · distance."""
    errors = np.minimum(errors, np.quantile(errors, 0.99, axis=0)) + 1e-12

    def improbability(log_ratio: float) -> float:
        factors = 1 + USUAL_GROWTH * np.exp(log_ratio) * distances
        scales = np.average(errors / factors[:, None], axis=0, weights=weights)
        of_a_row = np.log(scales).mean() + np.average(np.log(factors), weights=weights)  # by Laplace's distribution
        return float(min(INDEPENDENT_ROWS, len(errors)) * of_a_row + (log_ratio / LOG_GROWTH_DEVIATION) ** 2 / 2)

    return float(USUAL_GROWTH * np.exp(min(np.linspace(-3, 3, 25), key=improbability)))
