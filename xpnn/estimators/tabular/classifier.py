"""The classifier for raw tables."""

import warnings
from typing import Any, Literal, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import accuracy_score

from xpnn.estimators.mlp.labels import class_factors
from xpnn.estimators.tabular.base import PARAMETERS, TabularEstimator, row_weights
from xpnn.estimators.tabular.columns import Column, Table
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.schema import Schema
from xpnn.estimators.tabular.tasks import Task


class TabularClassifier(ClassifierMixin, TabularEstimator):  # type: ignore[misc]  # noqa: D101
    __doc__ = f"""An ensemble of networks that predicts classes from a table as it was read, with no tuning.

    X is a pandas or Polars DataFrame or an array, of numbers, text, categories, booleans and dates, with any gaps.

    Parameters
    ----------
    class_weight : "balanced" or dict, default=None
        A factor on the weight of each class's rows. The probabilities are then those of the weighted rows.\
{PARAMETERS}\
    classes_ : ndarray
        The sorted labels, in the order of the columns of `predict_proba`.
    """

    def __init__(
        self,
        n_members: int = 10,
        *,
        time_limit: float | None = None,
        max_epochs: int | None = None,
        categorical_features: Any = None,
        class_weight: Any = None,
        random_state: Any = None,
        backend: str = "numpy",
        compile: bool | Literal["auto"] = "auto",
        progress: bool | None = None,
    ) -> None:
        super().__init__(
            n_members,
            time_limit=time_limit,
            max_epochs=max_epochs,
            categorical_features=categorical_features,
            random_state=random_state,
            backend=backend,
            compile=compile,
            progress=progress,
        )
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the labels y, of any type, from the rows of X."""
        deadline, table = self._deadline(), Table(X)
        column = self._labels(y, table.rows)
        if len(getattr(y, "shape", None) or np.asarray(y, dtype=object).shape) == 2:
            message = "A column-vector y was passed when a 1d array was expected. Pass its only column."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        classes, indices = _classes(column)
        weights = row_weights(sample_weight, table.rows)
        if self.class_weight is not None:
            weights = weights * class_factors(self.class_weight, classes, indices, weights[:, None])[indices]
        if len(np.unique(indices[weights > 0])) < 2:
            among = "" if weights.all() else " among the rows whose weight is above zero"
            raise ValueError(f"y has only one class{among}, but a classifier needs two or more to tell apart.")
        schema, matrix = Schema.learn(table, self.categorical_features)
        self._fit(schema, Sample.of(matrix, indices[:, None], weights), Task(len(classes), has_classes=True), deadline)
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row."""
        indices = np.argmax(self._outputs(X), axis=1)
        return np.asarray(self.classes_[indices])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes_`."""
        return np.asarray(softmax(self._outputs(X), axis=1))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithms of `predict_proba`, which stay finite where it rounds to 0."""
        return np.asarray(log_softmax(self._outputs(X), axis=1))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted, also for types of label that scikit-learn's metrics refuse."""
        predicted = np.argmax(self._outputs(X), axis=1)
        column = self._labels(y, len(predicted))
        labels, places = column.labels or (), {label: place for place, label in enumerate(self.classes_.tolist())}
        if {isinstance(label, str) for label in labels}.isdisjoint(isinstance(label, str) for label in places):
            raise ValueError(f"y holds {column.example(0)}, but the classes are {list(places)[:5]}. Convert it.")
        truth = column.spread((places.get(label, -1) for label in labels), -1)
        return float(accuracy_score(truth, predicted, sample_weight=sample_weight))

    def _labels(self, y: Any, rows: int) -> Column:
        column, *others = self._target_columns(y, rows, as_labels=True)
        if others:
            raise ValueError(
                f"y has {1 + len(others)} columns, but it should be a 1d array of labels. "
                "For a class per column, use sklearn.multioutput.MultiOutputClassifier."
            )
        return column


def _classes(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and where each row's stands among them."""
    labels = column.labels or ()
    for index, label in enumerate(labels):
        if isinstance(label, float) and np.isinf(label):
            raise ValueError(f"y holds {column.example(index)}, but infinity is no class. Drop or relabel that row.")
        if isinstance(label, float) and not label.is_integer() and not column.is_category:
            raise ValueError(
                f"Unknown label type: continuous. y holds {column.example(index)}. Use TabularRegressor for a "
                "quantity, or y.astype(str) if these numbers name classes."
            )
    kinds = {float if type(label) is int else type(label) for label in labels}
    key = (lambda label: (type(label).__name__, str(label))) if len(kinds) > 1 else None
    try:
        ordered = sorted(labels, key=key)
    except TypeError:  # such as the members of an Enum
        ordered = sorted(labels, key=str)
    is_plain = kinds in ({float}, {bool})
    classes = np.array(ordered) if is_plain else np.fromiter(ordered, dtype=object)
    places = {label: place for place, label in enumerate(ordered)}
    return classes, column.spread(map(places.get, labels), -1)
