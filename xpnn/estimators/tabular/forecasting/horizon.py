"""The notice for a model that was fitted without `time`, and is asked about much later dates."""

import warnings
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from xpnn.estimators.tabular.reading import Schema
from xpnn.estimators.tabular.trends import Span

WELL_BEYOND = 0.15  # in spans of the training dates. Rows that are drawn like those hardly get so far


@dataclass
class Horizon:
    """For the position of each date in the matrix, the latest value that is no cause for a warning."""

    limits: list[tuple[int, float]]
    has_warned: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, schema: Schema, X: np.ndarray) -> Self:
        """From the matrix of the training rows."""
        spans = {
            position: Span.of(X[:, position])
            for position, feature in enumerate(schema.features)
            if (schema.fields[feature.column].kind, feature.kind, feature.part) == ("date", "number", "value")
        }
        return cls([(position, end + WELL_BEYOND * (end - start)) for position, (start, end) in spans.items()])

    def warn_once(self, schema: Schema, X: np.ndarray) -> None:
        """If any row of the matrix lies beyond."""
        for position, limit in () if self.has_warned else self.limits:
            if (X[0, position] if len(X) == 1 else X[:, position].max()) > limit:
                self.has_warned, name = True, schema.names[schema.features[position].column]
                warnings.warn(
                    f"Column {name!r} holds dates well beyond those of the training rows, but the model was validated "
                    f"on rows from among those. If it is meant for later rows, pass time={name!r} to fit.",
                    stacklevel=4,
                )
                return
