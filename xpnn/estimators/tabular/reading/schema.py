"""What each column of the training table held, and any table with those columns as one matrix of floats."""

import contextlib
import difflib
import numbers
import warnings
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from xpnn.estimators.tabular.reading.categories import CategoryField
from xpnn.estimators.tabular.reading.column import AmbiguousColumnError, Column
from xpnn.estimators.tabular.reading.dates import DateFormat
from xpnn.estimators.tabular.reading.days import DayFormat
from xpnn.estimators.tabular.reading.features import DAY, Feature, NumericField, read_values
from xpnn.estimators.tabular.reading.numerals import NumberFormat
from xpnn.estimators.tabular.reading.table import Table, records_in
from xpnn.estimators.tabular.reading.vectors import VectorField, Vectors
from xpnn.estimators.tabular.support import Support

Field = NumericField | CategoryField | VectorField
FEW_ROWS = 32  # up to here it is quicker to go value by value than column by column
LARGE_BATCH = 100  # rows. Fewer may all have a gap by chance
REFUSALS = (ValueError, TypeError, LookupError, ArithmeticError)


@dataclass(frozen=True)
class Schema:
    """The columns of the training table. A DataFrame's or a record's are found by name, and an array's by position."""

    fields: tuple[Field, ...]
    has_names: bool
    filled: frozenset[int] = frozenset()
    """The positions of the columns that had a value in most rows."""

    @classmethod
    def learn(
        cls,
        table: Table,
        categorical_features: Any,
        weights: Any = None,
        support: Support | None = None,
        y: Any = None,
        time: int | None = None,
    ) -> tuple[Self, np.ndarray]:
        """The schema of a training table, and its matrix. Rows whose weight is 0 teach it nothing.

        `time` is the position of a column that is known to tell the time.
        """
        support = support or Support(np.where(True if weights is None else weights > 0, np.arange(table.rows), -1))
        y = np.zeros((table.rows, 1)) if y is None else y
        declared, fields = _declared(table, categorical_features), []
        weights = None if weights is None or np.all(weights == weights[0]) else weights
        filled, ambiguous = set(), {}
        for position in range(len(table.names)):
            column = table.column(position, as_labels=position in declared, may_be_vectors=position not in declared)
            try:
                fields.append(_learn(column, position, position in declared, position == time, weights, support, y))
            except AmbiguousColumnError as error:
                ambiguous[column.name] = str(error)
            if np.average(column.gaps, weights=weights) < 0.5:
                filled.add(position)
        if ambiguous:
            remedy = f"If the values are categories, pass categorical_features={list(ambiguous)!r}."
            raise ValueError(("\n" if len(ambiguous) > 1 else " ").join([*ambiguous.values(), remedy]))
        schema = cls(tuple(fields), table.has_names, frozenset(filled))
        with warnings.catch_warnings(action="ignore"):  # only rows without a weight can hold something new
            return schema, schema.matrix(table, "The model")

    @property
    def names(self) -> list[Hashable]:
        """The names of the columns, or the positions of an array's."""
        return [field.name for field in self.fields]

    @property
    def kinds(self) -> dict[Hashable, str]:
        """What each column is: "number", "date", "category", "text" or "vector", or "ignored" if it has no feature."""
        return {field.name: field.kind if field.features else "ignored" for field in self.fields}

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """What each column of the matrix is."""
        return tuple(feature for field in self.fields for feature in field.features)

    def matrix(self, X: Any, estimator: str) -> np.ndarray:
        """A table, an array or records as a float32 matrix with a column for each of `features`."""
        records = records_in(X)
        if 0 < len(records) <= FEW_ROWS and self.has_names:
            try:
                return self._by_value(records, self._encoders)
            except REFUSALS:
                pass  # reading by column says what is wrong, and where
        table = X if isinstance(X, Table) else Table(X)
        if records and not self.has_names and set(table.names) != set(self.names):
            raise ValueError(f"{estimator} was fitted on an array, whose columns have no names. Pass rows as lists.")
        positions = self._positions(table, estimator, by_name=bool(records) or (self.has_names and table.has_names))
        used = [(field, position) for field, position in zip(self.fields, positions, strict=True) if field.features]
        if table.rows <= FEW_ROWS:
            with contextlib.suppress(*REFUSALS):
                encoders = [(position, encode) for (_, position), (_, encode) in zip(used, self._encoders, strict=True)]
                return self._by_value(table.as_rows(), encoders)
        matrix, start = np.empty((table.rows, len(self.features)), np.float32, order="F"), 0
        for field, position in used:
            column = table.column(position, isinstance(field, CategoryField), isinstance(field, VectorField))
            field.write(column, matrix[:, start : start + len(field.features)])
            start += len(field.features)
            if table.rows >= LARGE_BATCH and field.features[0].column in self.filled and column.gaps.all():
                message = f"Column {field.name!r} is empty in all {table.rows:,} rows, but in fit most had a value."
                warnings.warn(f"{message} Check how the table was made.", stacklevel=4)
        return matrix

    @cached_property
    def _encoders(self) -> list[tuple[Any, Callable[[Any], list[float]]]]:
        return [(field.name, field.encoder()) for field in self.fields if field.features]

    @staticmethod
    def _by_value(rows: Iterable[Any], encoders: list[tuple[Any, Callable[[Any], list[float]]]]) -> np.ndarray:
        matrix = []
        for row in rows:
            values: list[float] = []
            for key, encode in encoders:
                values += encode(row[key])
            matrix.append(values)
        return np.array(matrix, np.float32, order="F")

    def _positions(self, table: Table, estimator: str, by_name: bool) -> list[int]:
        """Where each field is in the table. One that is ignored need not be there."""
        if not by_name:
            if len(table.names) != len(self.fields):
                raise ValueError(
                    f"X has {len(table.names)} features, but {estimator} is expecting {len(self.fields)} features as "
                    "input. Without names on both sides, columns are matched by position."
                )
            return list(range(len(self.fields)))
        names, present = self.names, {name: position for position, name in enumerate(table.names)}
        spare = present.keys() - set(names)
        if spare:  # JSON makes text of any name, and NaN does not equal itself
            spelled = {str(name): present[name] for name in spare}
            present |= {name: spelled[str(name)] for name in names if name not in present and str(name) in spelled}
        missing = [field.name for field in self.fields if field.features and field.name not in present]
        if missing:
            more = f" and {len(missing) - 10} more" if len(missing) > 10 else ""
            raise ValueError(
                f"X lacks the columns {missing[:10]}{more}, which {estimator} was fitted on."
                f"{_near(missing[0], spare)} Add them, filled with None where the values are unknown."
            )
        return [present.get(name, -1) for name in names]


def _learn(
    column: Column, position: int, is_declared: bool, is_time: bool, weights: Any, support: Support, y: np.ndarray
) -> Field:
    """The field of a column of the training table."""
    if isinstance(column, Vectors):
        return VectorField.of(column, position, weights, support)
    counted = support.units >= 0
    seen = column if counted.all() else column.where(counted)
    is_category = is_declared or (column.is_category and not is_time)  # a categorical dtype may yet hold dates
    dates = None if is_declared else DateFormat.find(seen)
    if form := dates or (None if is_category else NumberFormat.find(seen)):
        values = read_values(column, form)
        rows = counted & ~np.isnan(values)
        if days := DayFormat.instead_of(form, values[rows], y[rows], is_time):
            form, values = days, days.days(values) * DAY
        field = NumericField.of(column.name, position, form, values, weights, support)
        if words := column.where(np.isnan(values)).labels:
            return field.with_words(CategoryField.of(seen.where(np.isnan(values)), position, support), words)
        return field
    categories = CategoryField.of(seen, position, support, y, may_be_text=not is_category)
    if not categories.features:
        support.warn_if_values_repeat(column.name, seen.values)
    return categories


def _declared(table: Table, features: Any) -> set[int]:
    """The positions of the columns that `categorical_features` lists by name or position, or marks in a mask."""
    keys = [] if features is None else [features] if np.isscalar(features) else list(features)
    positions = {name: position for position, name in enumerate(table.names)}
    are_names = any(isinstance(name, bool) for name in positions) and len(keys) != len(positions)
    if keys and all(isinstance(key, bool | np.bool_) for key in keys) and not are_names:
        if len(keys) != len(positions):
            raise ValueError(f"categorical_features is a mask of {len(keys)}, but X has {len(positions)} columns.")
        return {position for position, marked in enumerate(keys) if marked}
    return {position_of("categorical_features", key, table.names) for key in keys}


def position_of(parameter: str, key: Any, names: list[Hashable]) -> int:
    """The position of the column that a parameter gives by its name or position."""
    positions = {name: position for position, name in enumerate(names)}  # NumPy's == takes a tuple for an array
    if key in positions:
        return positions[key]
    if isinstance(key, numbers.Integral) and 0 <= int(key) < len(names):
        return int(key)
    raise ValueError(f"{parameter} names {key!r}, which is no column of X.{_near(key, names)}")


def _near(name: Hashable, names: Iterable[Hashable]) -> str:
    spelled = {str(other).lower(): other for other in names}
    close = difflib.get_close_matches(str(name).lower(), spelled, n=1, cutoff=0.8)
    return f" Is {name!r} the one that X calls {spelled[close[0]]!r}?" if close else ""
