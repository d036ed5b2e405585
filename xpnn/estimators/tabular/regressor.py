"""The regressor for raw tables."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from xpnn import migration
from xpnn.estimators.tabular import text
from xpnn.estimators.tabular.base import PARAMETERS, TabularEstimator, row_weights
from xpnn.estimators.tabular.columns import Column, Table
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.schema import Schema, without_infinity
from xpnn.estimators.tabular.tasks import Task


class TabularRegressor(RegressorMixin, TabularEstimator):  # type: ignore[misc]  # noqa: D101
    __doc__ = f"""An ensemble of networks that predicts quantities from a table as it was read, with no tuning.

    X is a pandas or Polars DataFrame or an array, of numbers, text, categories, booleans and dates, with any gaps.
    It minimizes the squared error, of several targets each in units of its own deviation.

    Parameters
    ----------{PARAMETERS}"""

    _internal_attributes = (*TabularEstimator._internal_attributes, "_target_scale")

    def _portable_contents(self) -> dict[str, Any]:
        contents = super()._portable_contents()
        return contents and contents | {"target scale": dict(vars(self._target_scale))}

    def _restore_contents(self, contents: dict[str, Any]) -> None:
        super()._restore_contents(contents)
        if contents:
            self._target_scale = TargetScale(**contents["target scale"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn y, which is one column of numbers or several, from the rows of X."""
        deadline, table = self._deadline(), Table(X)
        Y = np.column_stack([_quantities(column) for column in self._target_columns(y, table.rows, as_labels=False)])
        weights = row_weights(sample_weight, table.rows)
        schema, matrix = Schema.learn(table, self.categorical_features)
        sample = Sample.of(matrix, Y, weights)
        scale = TargetScale.of(sample)
        self._fit(schema, replace(sample, y=scale.standardize(sample.y)), Task(Y.shape[1], has_classes=False), deadline)
        self._target_scale = scale
        return self

    def predict(self, X: Any) -> np.ndarray:
        """A number for each row, or for several targets a row of them. Each lies in the range that y had."""
        A = self._outputs(X)
        Y = self._target_scale.restore(A)
        return Y[:, 0] if Y.shape[1] == 1 else Y


@dataclass(frozen=True)
class TargetScale:
    """Each target's range, and its mean and deviation as multiples of its largest size, whose square may overflow."""

    low: np.ndarray
    high: np.ndarray
    size: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, sample: Sample) -> Self:
        size = np.maximum(np.abs(sample.y).max(axis=0), np.finfo(float).tiny)
        mean = np.average(sample.y / size, axis=0, weights=sample.weights)
        deviation = np.sqrt(np.average(np.square(sample.y / size - mean), axis=0, weights=sample.weights))
        return cls(sample.y.min(axis=0), sample.y.max(axis=0), size, mean, np.maximum(deviation, np.finfo(float).eps))

    def standardize(self, Y: np.ndarray) -> np.ndarray:
        return np.asarray((Y / self.size - self.mean) / self.deviation)

    def restore(self, A: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(np.clip(A * self.deviation + self.mean, -1, 1) * self.size, self.low, self.high))


def _quantities(column: Column) -> np.ndarray:
    if column.is_time:
        raise ValueError(f"{column.name} holds dates. Subtract a date from them, and predict the days between.")
    values = column.values if column.labels is None else text.numbers(column, "For labels, use TabularClassifier.")
    return without_infinity(str(column.name), values, "Drop that row, or replace the value by a number.")


migration.serve_old_names(__name__)
