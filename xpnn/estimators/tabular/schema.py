"""What each column of the training table held, and any table with those columns as one matrix of floats."""

import difflib
import numbers
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from xpnn.estimators.tabular import text
from xpnn.estimators.tabular.columns import Column, Table, as_category, as_number

AS_IN_FIT = "A column must hold the same kind of values at prediction as it did in fit."


@dataclass(frozen=True)
class Field:
    """One column: its `kind` is "number", "date", "category" or "empty"."""

    name: Hashable
    kind: str
    date_format: str = text.ISO
    categories: dict[str, int] | None = None
    """The code of each category, from 1 on in alphabetical order. A gap is 0, and what is new is −1."""

    @classmethod
    def of(cls, column: Column, declared: bool) -> Self:
        """What a column of the training table holds."""
        labels = column.labels
        if column.gaps.all():
            return cls(column.name, "empty")
        if labels is None:
            return cls(column.name, "date" if column.is_time else "number")
        declared |= column.is_category and all(as_number(label) is not None for label in labels)
        if not declared and (date_format := text.date_format(column)):
            return cls(column.name, "date", date_format)
        if not declared and text.holds_numbers(column):
            return cls(column.name, "number")
        names = sorted(set(map(as_category, labels)))
        return cls(column.name, "category", categories={name: code for code, name in enumerate(names, start=1)})

    def values(self, column: Column) -> np.ndarray:
        """The column as floats: numbers, seconds since 1970, or the codes of categories."""
        if self.kind == "empty":
            return np.full(len(column.values), np.nan)
        if self.categories is not None:
            names = map(as_category, column.labels or ())
            return column.spread((self.categories.get(name) or self._respelled(name) for name in names), 0)
        if column.labels is None:
            values = column.values
            if column.is_time != (self.kind == "date") and not np.isnan(values).all():
                now = "dates" if column.is_time else "numbers"
                raise ValueError(f"Column {self.name!r} holds {now}, but in fit it held {self.kind}s. Convert it.")
        elif self.kind == "date":
            values = text.times(column, self.date_format, AS_IN_FIT)
        else:
            values = text.numbers(column, AS_IN_FIT)
        return without_infinity(f"Column {self.name!r}", values, "Replace it by a number, or by NaN to make it a gap.")

    def _respelled(self, name: str) -> int:
        """The code of the only category that is this number or date, or −1. Readers guess each file's types anew."""
        meaning = text.meaning(name)
        return -1 if meaning is None else self._codes_by_meaning.get(meaning, -1)

    @cached_property
    def _codes_by_meaning(self) -> dict[Hashable, int]:
        codes: dict[Hashable, int] = {}
        for name, code in (self.categories or {}).items():
            meaning = text.meaning(name)
            codes[meaning] = -1 if meaning in codes else code
        return codes


def without_infinity(name: str, values: np.ndarray, remedy: str) -> np.ndarray:
    """The values, if none is infinite."""
    if np.isinf(values).any():
        row = int(np.argmax(np.isinf(values)))
        raise ValueError(f"{name} holds {values[row]} (row {row}), but a network cannot work with infinity. {remedy}")
    return values


@dataclass(frozen=True)
class Schema:
    """The columns of the training table. A DataFrame's are found by name, and an array's by position."""

    fields: tuple[Field, ...]
    has_names: bool

    @classmethod
    def learn(cls, table: Table, categorical_features: Any) -> tuple[Self, np.ndarray]:
        """The schema of a training table, and its matrix."""
        declared = _declared(table, categorical_features)
        fields, matrix = [], np.empty((table.rows, len(table.names)), order="F")
        for position, name in enumerate(table.names):
            column = table.column(name, as_labels=name in declared)
            fields.append(Field.of(column, name in declared))
            matrix[:, position] = fields[-1].values(column)
        return cls(tuple(fields), table.has_names), matrix

    def matrix(self, table: Table, estimator: str) -> np.ndarray:
        """Another table as a matrix like that of the training table."""
        matrix = np.empty((table.rows, len(self.fields)), order="F")
        for position, (field, key) in enumerate(zip(self.fields, self._keys(table, estimator), strict=True)):
            matrix[:, position] = field.values(table.column(key, as_labels=field.kind == "category"))
        return matrix

    def _keys(self, table: Table, estimator: str) -> list[Hashable]:
        if not (self.has_names and table.has_names):
            if len(table.names) != len(self.fields):
                raise ValueError(
                    f"X has {len(table.names)} features, but {estimator} is expecting {len(self.fields)} features as "
                    "input. Without names on both sides, columns are matched by position."
                )
            return table.names
        names, present = [field.name for field in self.fields], set(table.names)
        if missing := [name for name in names if name not in present]:
            more = f" and {len(missing) - 10} more" if len(missing) > 10 else ""
            raise ValueError(
                f"X lacks the columns {missing[:10]}{more}, which {estimator} was fitted on."
                f"{_near(missing[0], present - set(names))} Add them, filled with None where the values are unknown."
            )
        return names


def _declared(table: Table, features: Any) -> set[Hashable]:
    """The names of the columns that `categorical_features` lists by name or position, or marks in a mask."""
    keys = [] if features is None else [features] if np.isscalar(features) else list(features)
    if keys and all(isinstance(key, bool | np.bool_) for key in keys):
        if len(keys) != len(table.names):
            raise ValueError(f"categorical_features is a mask of {len(keys)}, but X has {len(table.names)} columns.")
        return {name for name, marked in zip(table.names, keys, strict=True) if marked}
    names, declared = set(table.names), set()
    for key in keys:
        if key in names:
            declared.add(key)
        elif isinstance(key, numbers.Integral) and 0 <= int(key) < len(names):
            declared.add(table.names[int(key)])
        else:
            raise ValueError(f"categorical_features names {key!r}, which is no column of X.{_near(key, names)}")
    return declared


def _near(name: Hashable, names: Iterable[Hashable]) -> str:
    spelled = {str(other).lower(): other for other in names}
    close = difflib.get_close_matches(str(name).lower(), spelled, n=1, cutoff=0.8)
    return f" Is {name!r} the one that X calls {spelled[close[0]]!r}?" if close else ""
