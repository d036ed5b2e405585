"""Targets and groups, read alike for training, validation and scoring."""

import warnings
from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from xpnn.estimators.tabular.reading.column import Column, read_column
from xpnn.estimators.tabular.reading.numerals import NumberFormat, refuse_infinity
from xpnn.estimators.tabular.reading.table import as_array

USE_A_CLASSIFIER = "For labels, use TabularClassifier."


def read_classes(y: Any, rows: int, estimator: str) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and where each row's stands among them."""
    column = _labels(y, rows, estimator, "y")
    if len(getattr(y, "shape", None) or np.asarray(y, dtype=object).shape) == 2:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected. Pass its only column."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    for index, label in enumerate(column.labels or ()):
        if isinstance(label, float) and np.isinf(label):
            raise ValueError(f"y holds {column.example(index)}, but infinity is no class. Drop or relabel it.")
        if isinstance(label, float) and not label.is_integer() and not column.is_category:
            raise ValueError(
                f"Unknown label type: continuous. y holds {column.example(index)}. Use TabularRegressor for a "
                "quantity, or y.astype(str) if these numbers name classes."
            )
    ordered, indices = _sorted(column)
    types = set(map(type, ordered))
    if types in ({bool}, {int}, {float}, {int, float}):
        is_unsigned = types == {int} and ordered[0] >= 0 and 2**63 <= ordered[-1] < 2**64
        classes = np.array(ordered, np.uint64 if is_unsigned else None)
        if classes.tolist() == ordered and (classes.dtype.kind != "f" or float in types):  # else NumPy has rounded
            return classes, indices
    return np.fromiter(ordered, object), indices


def read_class_indices(y: Any, rows: int, classes: np.ndarray, name: str = "y") -> np.ndarray:
    """Where each row's label stands among the classes, or −1."""
    column = _labels(y, rows, "A classifier", name)
    labels, places = column.labels or (), {label: place for place, label in enumerate(classes.tolist())}
    if {isinstance(label, str) for label in labels}.isdisjoint(isinstance(label, str) for label in places):
        raise ValueError(f"{name} holds {column.example(0)}, but the classes are {list(places)[:5]}. Convert it.")
    return column.spread((places.get(label, -1) for label in labels), -1)


def read_quantities(y: Any, rows: int, estimator: str, name: str = "y", order: Sequence[str] = ()) -> np.ndarray:
    """The targets as floats, with a column for each. Durations are in seconds.

    Where y names its columns, they are put into the `order` of the names that `fit` saw, if it saw any.
    """
    columns, names = _targets(y, rows, estimator, name, as_labels=False), target_names(y)
    if order and names and names != list(order):
        if sorted(names) != sorted(set(order)):
            raise ValueError(
                f"{name} has the columns {names}, but the targets in fit were {list(order)}. Rename them, or pass an "
                "array to match them by position."
            )
        columns = [columns[names.index(each)] for each in order]
    return np.column_stack([_quantities(column) for column in columns])


def target_names(y: Any) -> list[str]:
    """The names of several targets in a DataFrame, unless they are only the positions that pandas gives to an array."""
    source = y if isinstance(y, pd.DataFrame) else nw.from_native(y, pass_through=True)
    names = list(source.columns) if isinstance(source, pd.DataFrame | nw.DataFrame) else []
    return list(map(str, names)) if len(names) > 1 and names != list(range(len(names))) else []


def read_groups(groups: Any, rows: int) -> np.ndarray:
    """A number for each row's group, from 0 on. With several columns, each combination of their values is a group."""
    columns = read_columns(groups, rows, "groups", True, "Give each of those rows a group, such as one of its own.")
    ranks = np.column_stack([_sorted(column)[1] for column in columns])
    return ranks[:, 0] if len(columns) == 1 else np.unique(ranks, axis=0, return_inverse=True)[1].ravel()


def _quantities(column: Column) -> np.ndarray:
    if "dates" in column.holds:
        raise ValueError(f"{column.name} holds dates. Subtract a date from them, and predict the days between.")
    values = column.values
    if column.labels is not None:
        form = NumberFormat.find(column) or NumberFormat()
        numbers = form.read_all(column.labels)
        if np.isnan(numbers).any():
            example = column.example(int(np.argmax(np.isnan(numbers))))
            raise ValueError(
                f"Column {column.name!r} is read as {form}, but it holds {example}. Correct it, or drop that row. "
                f"{USE_A_CLASSIFIER}"
            )
        values = numbers[column.values]
    refuse_infinity(str(column.name), values, "Drop that row, or replace the value by a number.")
    return values


def _sorted(column: Column) -> tuple[list[Any], np.ndarray]:
    """The distinct labels in order, and each row's place among them."""
    labels = list(dict.fromkeys(column.labels or ()))
    kinds = {float if type(label) is int else type(label) for label in labels}
    try:
        ordered = sorted(labels, key=(lambda label: (type(label).__name__, str(label))) if len(kinds) > 1 else None)
    except TypeError:  # such as the members of an Enum
        ordered = sorted(labels, key=str)
    places = {label: place for place, label in enumerate(ordered)}
    return ordered, column.spread(map(places.get, column.labels or ()), -1)


def _labels(y: Any, rows: int, estimator: str, name: str) -> Column:
    column, *others = _targets(y, rows, estimator, name, as_labels=True)
    if others:
        raise ValueError(
            f"{name} has {1 + len(others)} columns, but it should be a 1d array of labels. "
            "For a class per column, use sklearn.multioutput.MultiOutputClassifier."
        )
    return column


def _targets(y: Any, rows: int, estimator: str, name: str, as_labels: bool) -> list[Column]:
    if y is None:
        raise ValueError(f"{estimator} requires {name} to be passed, but the target {name} is None.")
    return read_columns(y, rows, name, as_labels, "A row without a target teaches nothing, so drop those rows.")


def read_columns(values: Any, rows: int, name: str, as_labels: bool, remedy: str | None) -> list[Column]:
    """The columns of an argument that has a value or a row for each row of X. With a `remedy`, a gap is refused."""
    values = pd.Series(values) if isinstance(values, pd.Index | pd.api.extensions.ExtensionArray) else values
    is_pandas = isinstance(values, pd.Series | pd.DataFrame)
    source = values if is_pandas else nw.from_native(values, pass_through=True, allow_series=True)
    parts: list[tuple[str, Any]]
    if isinstance(source, pd.Series | nw.Series):
        parts = [(name, source)]
    elif isinstance(source, pd.DataFrame):
        parts = [(f"{name}[{key!r}]", series) for key, series in source.items()]
    elif isinstance(source, nw.DataFrame):
        parts = [(f"{name}[{series.name!r}]", series) for series in source.iter_columns()]
    else:
        array = as_array(values)
        if array.ndim not in (1, 2) or not array.size:
            raise ValueError(f"{name} has the shape {array.shape}, but it needs a value or a row for each row of X.")
        array = array.reshape(len(array), -1).T
        parts = [(f"{name}[:, {i}]" if len(array) > 1 else name, part) for i, part in enumerate(array)]
    columns = [read_column(key, part, as_labels) for key, part in parts]
    for column in columns:
        if len(column.values) != rows:
            raise ValueError(f"X has {rows} rows, but {name} has {len(column.values)}. They must be as many.")
        gaps = column.gaps
        if remedy and gaps.any():
            raise ValueError(
                f"{column.name} has a gap (NaN, None or blank) in row {np.argmax(gaps)}, and {gaps.sum()} in all. "
                + remedy
            )
    return columns
