"""The argument `time`: when each row was, and which column of the matrix tells the model so."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from xpnn.estimators.tabular.reading import Schema, Table
from xpnn.estimators.tabular.reading.dates import DateFormat
from xpnn.estimators.tabular.reading.features import DAY_OF_YEAR, FIRST_CODE, YEAR, Feature, NumericField, read_values
from xpnn.estimators.tabular.reading.numerals import NumberFormat
from xpnn.estimators.tabular.reading.targets import read_columns
from xpnn.estimators.tabular.trends import Span, are_slips

DAYS = 366


def named_column(time: Any, table: Table) -> int | None:
    """The position of the column that `time` names, or None if it gives the times themselves."""
    if time is None or (pd.api.types.is_list_like(time) and not (isinstance(time, tuple) and time in table.names)):
        return None
    if time not in table.names:
        raise ValueError(
            f"time is {time!r}, which is no column of X. Name one of {table.names[:10]}, or pass a time for each row."
        )
    return table.names.index(time)


def times_of(time: Any, table: Table, schema: Schema, counts: np.ndarray) -> np.ndarray:
    """A float for each row, or NaN for a gap. The rows that `counts` marks must have two different ones."""
    position = named_column(time, table)
    if position is None:
        field, (column, *others) = None, read_columns(time, table.rows, "time", as_labels=False, remedy=None)
        if others:
            raise ValueError(f"time has {1 + len(others)} columns. Join them into one date or number for each row.")
    else:
        field, column = schema.fields[position], table.column(position, as_labels=False)
    form = field.format if isinstance(field, NumericField) else DateFormat.find(column) or NumberFormat.find(column)
    if form is None:
        raise ValueError(f"time holds {column.example(0)}. Convert it to numbers, or with pandas.to_datetime to dates.")
    times = read_values(column, form)
    known = times[counts & ~np.isnan(times)]
    if len(np.unique(known)) < 2:
        raise ValueError("time has fewer than two different values, so no row is later than another. Leave it out.")
    # A slip such as the year 2202 would be the newest row, and would decide against every trend.
    return np.where((times > Span.of(known).end) | (times < known[~are_slips(known)].min()), np.nan, times)


def with_day_of_year(schema: Schema, matrix: np.ndarray, position: int, times: np.ndarray) -> tuple[Schema, np.ndarray]:
    """Dates that span over a year also give their day of the year as a category, which tells holidays."""
    field = schema.fields[position]
    if not isinstance(field, NumericField) or field.kind != "date" or np.nanmax(times) - np.nanmin(times) <= YEAR:
        return schema, matrix
    day = Feature("category", position, DAY_OF_YEAR, count=FIRST_CODE + DAYS, levels=tuple(map(float, range(DAYS))))
    codes = np.empty((len(times), 1), np.float32)
    replace(field, features=(day,)).write_values(times, codes)
    fields = list(schema.fields)
    fields[position] = replace(field, features=(field.features[0], day, *field.features[1:]))
    place = schema.features.index(field.features[0]) + 1
    return replace(schema, fields=tuple(fields)), np.insert(matrix, [place], codes, axis=1)
