"""What a student learns from: our ensemble, or a user's fitted estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import narwhals as nw
import numpy as np
import pandas as pd

from xpnn import checks
from xpnn.backend import to_numpy
from xpnn.estimators.tabular.distillation.made_up import Draw, MadeUpRows, has_many_values
from xpnn.estimators.tabular.reading import Schema, read_class_indices
from xpnn.estimators.tabular.reading.table import as_array, records_in
from xpnn.estimators.tabular.sample import Sample

UNUSUAL = 0.1  # the share of made-up rows with gaps, new categories and far values
LEAST_PROBABILITY = 1e-12
LEAST_RATE = 1e-6  # beside a mean of 1. A stray answer of 0 or less counts as this
ROWS_FOR_A_TRY = 64

Function = Callable[[np.ndarray], np.ndarray]


class Teacher(Protocol):
    """Makes up rows, and answers for them."""

    def examples(self, draw: Draw, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The encoded rows, and the outputs that a network should give for them before its task's last layers."""


@dataclass(frozen=True)
class EnsembleTeacher:
    """Our own members, which take the same inputs as the student."""

    rows: MadeUpRows
    encode: Function
    outputs: Function

    def examples(self, draw: Draw, rng: np.random.Generator, unusual: float = UNUSUAL) -> tuple[np.ndarray, np.ndarray]:
        rows = self.rows.usual(draw, rng)
        is_unusual = rng.random(len(rows)) < unusual
        rows[is_unusual] = self.rows.unusual(rows[is_unusual], rng)
        inputs = self.encode(rows)
        return inputs, self.outputs(inputs)


class Predictor(Protocol):
    """What `fit` takes as its `teacher`."""

    def predict(self, X: Any, /) -> Any:
        """A label or a prediction for each row."""


class GivenEstimator:
    """A user's estimator, and the table X that it takes. It is asked only about categories and gaps that X has."""

    def __init__(self, estimator: Any, X: Any, schema: Schema, sample: Sample, classes: np.ndarray | None) -> None:
        if not hasattr(estimator, "predict") or isinstance(estimator, type):
            raise TypeError(f"teacher must be a fitted estimator with a method predict, but it is {estimator!r}.")
        self._estimator, self._classes, self._targets = estimator, classes, sample.y.shape[1]
        self._rows = np.zeros(len(sample), int)
        self._rows[sample.places[sample.places >= 0]] = np.flatnonzero(sample.places >= 0)
        self._columns, self._table = _columns_of(X, schema.names)
        floats = {
            position: pd.array(np.asarray(column, object), "Float64").to_numpy(float, na_value=np.nan)
            for position, column in enumerate(self._columns)
            if schema.fields[position].kind == "number" and _holds_floats(column)
        }
        self._fine = {position: values for position, values in floats.items() if has_many_values(values)}
        self.is_positive = bool(np.all(self._try(sample) > 0))
        """Whether its first answers were all above 0."""

    def _try(self, sample: Sample) -> np.ndarray:
        """Its answers for some of the real rows. A teacher for another job thus fails at once."""
        rows = self._rows[:: len(sample) // ROWS_FOR_A_TRY + 1]
        answers = self.answers(self._table([column[rows] for column in self._columns]))
        low, middle, high = sample.y.min(axis=0), np.median(answers, axis=0), sample.y.max(axis=0)
        is_outside = (low < high) & (100 * np.abs(middle - np.clip(middle, low, high)) > high - low)
        if self._classes is None and is_outside.any():
            raise ValueError(
                f"teacher predicts about {middle.tolist()}, but y runs from {low.tolist()} to {high.tolist()}, and the "
                "student stays in that range. Pass y in the teacher's units."
            )
        return answers

    def table(self, draw: Draw, rng: np.random.Generator) -> Any:
        """Made-up rows, in the container and the dtypes of X."""
        own, donor, neighbour = (self._rows[rows] for rows in draw)
        sources = np.where(draw.swaps(len(self._columns), rng), donor[:, None], own[:, None]).T
        columns = [column[rows] for column, rows in zip(self._columns, sources, strict=True)]
        for (position, values), shares in zip(self._fine.items(), draw.moves(len(self._fine), rng).T, strict=True):
            start = values[sources[position]]
            columns[position] = _with_values(
                columns[position], start + shares * np.nan_to_num(values[neighbour] - start)
            )
        return self._table(columns)

    def answers(self, table: Any) -> np.ndarray:
        """A column for each target, or the probability of each of our classes."""
        estimator, classes = self._estimator, self._classes
        if classes is None:
            return _checked(estimator.predict(table), len(table), self._targets)
        if not hasattr(estimator, "predict_proba"):
            indices = self._indices(estimator.predict(table), len(table), "teacher's prediction")
            return np.asarray(indices[:, None] == np.arange(len(classes)), float)
        labels = getattr(estimator, "classes_", classes)
        given, P = estimator.predict_proba(table), np.zeros((len(table), len(classes)))
        P[:, self._indices(labels, len(labels), "teacher.classes_")] = _checked(given, len(table), len(labels))
        return P

    def _indices(self, labels: Any, count: int, name: str) -> np.ndarray:
        assert self._classes is not None
        indices = read_class_indices(labels, count, self._classes, name=name)
        if (indices < 0).any():
            raise ValueError(
                f"{name} holds {np.ravel(labels).tolist()[np.argmin(indices)]!r}, but the classes of y are "
                f"{self._classes[:10].tolist()}. Pass y with the labels that the teacher was fitted on."
            )
        return indices


@dataclass(frozen=True)
class EstimatorTeacher:
    """A user's estimator. `encode` takes a table, and `outputs` its answers."""

    given: GivenEstimator
    encode: Callable[[Any], np.ndarray]
    outputs: Function

    def examples(self, draw: Draw, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        table = self.given.table(draw, rng)
        return self.encode(table), self.outputs(self.given.answers(table))


def _checked(answers: Any, rows: int, columns: int) -> np.ndarray:
    values = np.asarray(to_numpy(answers), np.float64)
    if values.shape[:1] != (rows,) or values.size != rows * columns:
        raise ValueError(f"teacher gave the shape {values.shape} for {rows} rows, but y calls for {columns} a row.")
    checks.finite("teacher's prediction", values := values.reshape(rows, columns))
    return values


def _columns_of(X: Any, names: list[Any]) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """The columns, which can be indexed by an array, and a function that makes a table like X of such columns."""
    if isinstance(X, pd.DataFrame):
        columns = [X.iloc[:, position].array for position in range(X.shape[1])]
        dtypes = dict(enumerate(X.dtypes))
        return columns, lambda new: pd.DataFrame(dict(enumerate(new))).astype(dtypes).set_axis(X.columns, axis=1)
    if isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        return list(frame.iter_columns()), lambda new: nw.from_dict(dict(zip(names, new, strict=True))).to_native()
    if isinstance(X, dict):
        raise TypeError("With a teacher, X must be a DataFrame, an array or a list of records, but it is a dict.")
    if records := records_in(X):
        columns = [np.fromiter((record[name] for record in records), object) for name in names]
        return columns, lambda new: [dict(zip(names, row, strict=True)) for row in zip(*new, strict=True)]
    is_list = isinstance(X, list | tuple)
    return list(as_array(X).T), lambda new: np.column_stack(new).tolist() if is_list else np.column_stack(new)


def _holds_floats(column: Any) -> bool:
    if isinstance(column, nw.Series):
        return column.dtype.is_float()
    return bool(pd.api.types.infer_dtype(column) == "floating")


def _with_values(column: Any, values: np.ndarray) -> Any:
    """A copy of a column of floats with other values. Its gaps stay in whatever form they have."""
    if isinstance(column, nw.Series):
        moved = nw.new_series(column.name, values, column.dtype, backend=column.implementation)
        return moved.zip_with(~column.is_null(), column)
    present = ~np.isnan(values)
    column[present] = values[present].astype(getattr(column.dtype, "numpy_dtype", column.dtype))
    return column
