"""The ways in which a member can use time, and which of the inputs it sees for each."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from xpnn.estimators.tabular.preprocessing import Encoding
from xpnn.estimators.tabular.reading import Feature
from xpnn.estimators.tabular.reading.features import DAY_OF_YEAR
from xpnn.estimators.tabular.sample import Sample

# A clock is the time, or a number that rises or falls with it as a year does: in this share of the pairs of rows.
CLOCK_CONCORDANCE = 0.99
QUOTIENT_CONCORDANCE = 0.9  # likewise, for a difference or ratio with a clock to be one too. An age is none
PAIRS = 4000
STILL = 0.03  # in this share of the rows at either end a clock stands still, so that no last day sets the future
CLOCK_KNOTS = 9

Calendar = Literal["none", "seasons", "days"]


@dataclass(frozen=True)
class TimeUse:
    """What a member makes of time."""

    calendar: Calendar = "none"
    """How finely it sees the place in the year. Every member sees the weekday and the time of day."""
    clock: bool = False
    """Whether it sees the time itself, and so can learn how things stand at the end.

    A straight line is then taken off a quantity. Otherwise each season would keep the level of the year that had it.
    """
    recent: bool = False
    """Whether recent rows weigh more."""
    trend: bool = False
    """Whether that line is continued."""

    def __str__(self) -> str:
        words = [name for name in ("clock", "recent", "trend") if getattr(self, name)]
        return ", ".join(words if self.calendar == "none" else [self.calendar, *words]) or "timeless"


class TimeInputs:
    """Which of an encoding's inputs tell the time or the place in the year."""

    def __init__(
        self,
        encoding: Encoding,
        inputs: np.ndarray,
        features: Sequence[Feature],
        sample: Sample,
        column: int | None,
        rng: np.random.Generator,
    ) -> None:
        """`column` is the table's one for the time. The clocks are evened out, in the encoding and in the inputs."""
        X, times = sample.X, sample.times
        assert times is not None
        first, second = rng.integers(len(X), size=(2, PAIRS))
        later = np.nan_to_num(np.sign(times[first] - times[second]))

        def agreements(values: np.ndarray) -> np.ndarray:
            return np.asarray(later * np.sign(values[first] - values[second]))

        def concordance(values: np.ndarray) -> float:
            agreement = agreements(values)
            return float(0.5 + abs(agreement.sum()) / (2 * np.abs(agreement).sum() + 1))

        def made_from(positions: list[int]) -> set[int]:
            sources = {
                place: getattr(source, "positions", [source]) for place, (_, source) in encoding.sources().items()
            }
            return {place for place, own in sources.items() if set(own) & set(positions)}

        numbers = [each for each in encoding.numbers if features[each].part == "value"]
        clocks = [
            each for each in numbers if features[each].column == column or concordance(X[:, each]) > CLOCK_CONCORDANCE
        ]
        dated = {features[each].column for each in clocks}
        parts = {position: feature.part for position, feature in enumerate(features) if feature.column in dated}
        self._columns = columns = encoding.columns()
        ages = {each for each in columns["quotients"] if concordance(inputs[:, each]) < QUOTIENT_CONCORDANCE}
        self._of_clocks = made_from(clocks) - ages
        self._of_seasons = made_from([position for position, part in parts.items() if part.startswith("year")])
        self._of_days = made_from([position for position, part in parts.items() if part == DAY_OF_YEAR])

        self.directions = {position: 1 if agreements(X[:, position]).sum() >= 0 else -1 for position in clocks}
        """For the position of each clock in the matrix, whether it rises or falls."""
        self.clocks = [columns["quantiles"][list(encoding.quantiles).index(position)] for position in clocks]
        """The one input that a member gets for each."""
        for position, place in zip(clocks, self.clocks, strict=True):
            knots, levels = encoding.quantiles[position] = _even_curve(X[:, position])
            inputs[:, place] = np.interp(X[:, position], knots, levels[:, 0])

    @property
    def calendars(self) -> list[Calendar]:
        """Those that the table's dates allow, the safest first."""
        return ["seasons", "days", "none"] if self._of_seasons else ["none"]

    def columns(self, use: TimeUse) -> dict[str, list[int]]:
        """As `Encoding.columns`, with only what that use sees. Seasons get no bins or waves to learn days from."""
        hidden = self._of_clocks if use.calendar == "days" else self._of_clocks | self._of_seasons | self._of_days
        columns = {kind: [each for each in all if each not in hidden] for kind, all in self._columns.items()}
        if use.calendar == "seasons":
            columns["unchanged"] += [each for each in self._columns["numbers"] if each in self._of_seasons]
        if use.clock:  # with bins or waves, a member learns how things stand at the end, and not only their slope
            columns["quantiles"] += self.clocks
            columns["numbers"] += self.clocks
        return columns

    def with_clocks_stopped(self, inputs: np.ndarray, folds: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """The held-out rows' clocks stay where the learned rows left them, as the encoding does it for new rows."""
        stopped = inputs.copy() if self.clocks else inputs
        for (learned, held_out), place in itertools.product(folds, self.clocks):
            ends = np.quantile(inputs[learned, place], [STILL, 1 - STILL])
            stopped[held_out, place] = np.clip(inputs[held_out, place], *ends)
        return stopped


def _even_curve(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Knots, and a column that rises evenly with the rows from −1 to 1."""
    knots = np.unique(np.quantile(values, np.linspace(STILL, 1 - STILL, CLOCK_KNOTS), method="nearest"))
    knots = knots if len(knots) > 1 else np.array([values.min(), values.max()])
    return knots.astype(np.float64), np.linspace(-1, 1, len(knots))[:, None]
