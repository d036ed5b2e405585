"""What the classifier and the regressor share: their parameters, and the way from a table to an ensemble."""

import math
import time
from typing import Any, ClassVar, Literal

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from xpnn import checks
from xpnn.backend import Backend
from xpnn.estimators.tabular.columns import Column, Table, as_array, read_array, read_series
from xpnn.estimators.tabular.contents import contents_of, from_contents
from xpnn.estimators.tabular.encoding import Encoder
from xpnn.estimators.tabular.ensemble import Training
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.schema import Schema
from xpnn.estimators.tabular.tasks import Task
from xpnn.network.pickling import Picklable

PARAMETERS = """
    n_members : int, default=10
        How many networks the ensemble has. Time grows in proportion, and accuracy more and more slowly.
    time_limit : float, default=None
        Seconds for `fit`. If they would not suffice, training is compressed to end on time, and so does not repeat
        exactly. Reading the table and compiling cannot be cut short.
    max_epochs : int, default=None
        A limit on the passes over the rows. Without it, their number follows from the size of the table.
    categorical_features : list of names, positions or booleans, default=None
        Columns whose values are categories although they look like numbers or dates.
    random_state : int, Generator or RandomState, default=None
        Fixes the folds, the starting weights, the shuffles and the dropout masks.
    backend : "numpy", "cupy" or "auto", default="numpy"
        Where to train. The fitted estimator predicts on the CPU.
    compile : "auto", True or False, default="auto"
        As for a `Network`.
    progress : bool, default=None
        Whether to show a progress bar. By default it shows if a person is watching.

    Attributes
    ----------
    column_kinds_ : dict
        What each column was taken for: "number", "date", "category" or "empty".
    ensemble_ : Ensemble
        Its `networks`, and the `factors` on their outputs.
    validation_errors_ : dict
        For each recipe, the mean squared error on the held-out rows after each round of training.
    n_features_in_ : int
    feature_names_in_ : ndarray
        Only if all columns had names that are text.
"""


class TabularEstimator(Picklable, BaseEstimator):  # type: ignore[misc]
    """The base of `TabularClassifier` and `TabularRegressor`."""

    _internal_attributes: ClassVar[tuple[str, ...]] = ("ensemble_", "_schema")

    def __init__(
        self,
        n_members: int = 10,
        *,
        time_limit: float | None = None,
        max_epochs: int | None = None,
        categorical_features: Any = None,
        random_state: Any = None,
        backend: str = "numpy",
        compile: bool | Literal["auto"] = "auto",
        progress: bool | None = None,
    ) -> None:
        self.n_members = n_members
        self.time_limit = time_limit
        self.max_epochs = max_epochs
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.backend = backend
        self.compile = compile
        self.progress = progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _portable_contents(self) -> dict[str, Any]:
        return contents_of(self._schema, self.ensemble_) if hasattr(self, "ensemble_") else {}

    def _restore_contents(self, contents: dict[str, Any]) -> None:
        if contents:
            self._schema, self.ensemble_ = from_contents(contents)

    def _deadline(self) -> float:
        limit = math.inf if self.time_limit is None else checks.number("time_limit", self.time_limit, "(0, inf]")
        return time.monotonic() + limit

    def _fit(self, schema: Schema, sample: Sample, task: Task, deadline: float) -> None:
        """Train on checked rows. Nothing of the estimator changes unless all goes well."""
        members = checks.integer("n_members", self.n_members)
        max_epochs = None if self.max_epochs is None else checks.integer("max_epochs", self.max_epochs)
        random = self.random_state
        rng = np.random.default_rng(random.randint(2**31) if isinstance(random, np.random.RandomState) else random)
        encoder = Encoder.of(schema)
        options = {"backend": self.backend, "compile": self.compile}
        training = Training(task, sample, encoder, members, max_epochs, rng, options)
        self.ensemble_, self._schema = training.run(deadline, self.progress), schema
        self.validation_errors_ = {group.name: group.errors for group in training.groups}
        self.column_kinds_ = {field.name: field.kind for field in schema.fields}
        self.n_features_in_ = len(schema.fields)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in self.column_kinds_):
            self.feature_names_in_ = np.array(list(self.column_kinds_), dtype=object)

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.ensemble_.predict(self._schema.matrix(Table(X), type(self).__name__))

    def _target_columns(self, y: Any, rows: int, as_labels: bool) -> list[Column]:
        """The columns of y, none of which has a gap."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        source = nw.from_native(y, pass_through=True, allow_series=True)
        if isinstance(source, nw.Series):
            columns = [read_series("y", source, as_labels)]
        elif isinstance(source, nw.DataFrame):
            columns = [read_series(f"y[{series.name!r}]", series, as_labels) for series in source.iter_columns()]
        else:
            array = as_array(y)
            if array.ndim not in (1, 2) or not array.size:
                raise ValueError(f"y has the shape {array.shape}, but it needs a value or a row for each row of X.")
            parts = array.reshape(len(array), -1).T
            columns = [read_array(f"y[:, {i}]" if len(parts) > 1 else "y", p, as_labels) for i, p in enumerate(parts)]
        for column in columns:
            if len(column.values) != rows:
                raise ValueError(f"X has {rows} rows, but y has {len(column.values)}. They must be as many.")
            if (gaps := column.gaps).any():
                raise ValueError(
                    f"{column.name} has a gap (NaN, None or blank) in row {np.argmax(gaps)}, and {gaps.sum()} in all. "
                    "A row without a target teaches nothing, so drop those rows from X and y."
                )
        return columns


def row_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """Checked weights, for a table that has enough rows to learn from."""
    if rows < 2:
        raise ValueError("X has 1 sample, but it takes two rows to learn anything.")
    if sample_weight is None:
        return np.ones(rows)
    weights: np.ndarray = checks.sample_weights("sample_weight", sample_weight, Backend(), rows)[:, 0]
    if not weights.any():
        raise ValueError("sample_weight is zero for every row, but at least one weight must be above zero.")
    return np.asarray(np.ldexp(weights, -np.frexp(weights.max())[1]))  # exact, and their sum cannot overflow
