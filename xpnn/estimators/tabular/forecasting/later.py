"""Made-up rows from after the last training row, so that a student forecasts as its ensemble does."""

from collections.abc import Mapping, Sequence

import numpy as np

from xpnn.estimators.tabular.reading import Feature
from xpnn.estimators.tabular.reading.features import DAY_OF_YEAR, FIRST_CODE, part_of
from xpnn.estimators.tabular.trends import Span

LATER = 0.6  # the share of the made-up rows
USUAL_DISTANCE, LOG_DISTANCE_DEVIATION = 0.25, 1.2  # in spans of the training rows


class LaterRows:
    """`clocks` has the positions of the numbers that tell the time, each with 1 if it rises and −1 if it falls."""

    def __init__(self, features: Sequence[Feature], X: np.ndarray, clocks: Mapping[int, int]) -> None:
        self._features, self._clocks = features, clocks
        self._spans = {position: Span.of(sign * X[:, position]) for position, sign in clocks.items()}

    def __call__(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The rows, with some of them moved."""
        moved = np.flatnonzero(rng.random(len(rows)) < LATER)
        distances = USUAL_DISTANCE * rng.lognormal(0, LOG_DISTANCE_DEVIATION, len(moved))
        for position, (start, end) in self._spans.items():
            rows[moved, position] = self._clocks[position] * (end + (end - start) * distances)
            # The others are whole years later, so that their season still suits their other columns.
            self._set_season(rows, moved[::2], position)
        return rows

    def _set_season(self, rows: np.ndarray, moved: np.ndarray, position: int) -> None:
        date = self._features[position]
        seconds = date.center + date.scale * rows[moved, position].astype(float)
        for place, feature in enumerate(self._features):
            if feature.column == date.column and feature.part == DAY_OF_YEAR:
                rows[moved, place] = FIRST_CODE + part_of(seconds, feature.part)
            elif feature.column == date.column and feature.part.startswith("year"):
                rows[moved, place] = (part_of(seconds, feature.part) - feature.center) / feature.scale
