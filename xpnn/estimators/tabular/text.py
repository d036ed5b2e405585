"""Numbers and dates that arrive as text. What has one reading is read, and what has several is refused."""

import contextlib
import datetime as dt
import decimal
import re
from typing import Any

import numpy as np

from xpnn.estimators.tabular.columns import Column, as_number, as_seconds

# Text is "nearly all" of a kind from this share of its rows on. Ticket and part numbers mix digits and letters more.
NEARLY_ALL = 0.9

PLAIN_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
TRUTH_VALUES = {"true": 1.0, "false": 0.0}
CODE = re.compile(r"0\d+|\+?\d{17,}")  # a leading zero, or more digits than a float holds
_DRESS = r"[-+−–(=\"'<>~$€£¥₹₩₽¢\s]*(?:(?:R\$|US\$|USD|EUR|GBP|CHF)\s*)?"
_DIGITS = r"(?:\d{1,3}(?:[,.'’_\s]\d{3}|,\d\d(?=,))+|\d*)(?:[.,]\d+)?"
DRESSED_NUMBER = re.compile(rf"(?=\D*\d){_DRESS}{_DIGITS}(?:[eE][-+]?\d+)?[-)\"%‰$€£¥₹₽°\s]*(?:USD|EUR|GBP|CHF)?")
MEASUREMENT = re.compile(r"[-+]?\d[\d.,]*\s?([^\W\d][^\d\s]{0,9})")
# A few measurements, such as "36 months" and "60 months", lose nothing as categories. Seat numbers have more "units".
FEWEST_MEASUREMENTS, MOST_UNITS = 16, 3
WORD_FOR_A_GAP = re.compile(r"\W+|#?(n/?a|n\.[ad]\.|nan|nat|null|none|nil|missing|unknown)|#.+[!?]", re.IGNORECASE)

ISO = "ISO 8601"
DAYS = ["%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%Y", "%m/%d/%Y"]
DAYS += ["%d/%m/%y", "%m/%d/%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
HOURS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
DATE_FORMATS = [ISO, *(day + hour for day in DAYS for hour in HOURS)]
DATE_SHAPE = re.compile(r"\d{1,4}([-/. ])(\d\d?|[A-Za-z]{3,9})\1\d{1,4}([ T]\d.*)?|[A-Za-z]{3,9} \d\d?, \d{4}( \d.*)?")


def declare(column: Column) -> str:
    """The sentence that says how to make a column categorical."""
    return f"If its values are categories, pass categorical_features=[{column.name!r}]."


def _nearly_all(column: Column, is_of_kind: list[bool]) -> bool:
    """Whether nearly all rows, or nearly all of many distinct labels, are of a kind. Words for a gap do not count."""
    assert column.labels is not None
    counts = np.bincount(column.values[column.values >= 0], minlength=len(column.labels))
    counted = np.array([not (isinstance(label, str) and WORD_FOR_A_GAP.fullmatch(label)) for label in column.labels])
    of_kind = np.array(is_of_kind)[counted]
    return bool(of_kind.any() and max(np.average(of_kind, weights=counts[counted]), of_kind.mean()) >= NEARLY_ALL)


def _number(label: Any) -> float | None:
    if isinstance(label, str):
        return float(label) if PLAIN_NUMBER.fullmatch(label.strip()) else TRUTH_VALUES.get(label.lower())
    return as_number(label)


def holds_numbers(column: Column) -> bool:
    """Whether the labels are nearly all numbers, however they are written. Those that may be codes are refused."""
    labels = column.labels or ()
    looks = [
        bool(PLAIN_NUMBER.fullmatch(x) or DRESSED_NUMBER.fullmatch(x)) if isinstance(x, str) else _number(x) is not None
        for x in labels
    ]
    units = {i: found[1] for i, x in enumerate(labels) if isinstance(x, str) and (found := MEASUREMENT.fullmatch(x))}
    if len(units) >= FEWEST_MEASUREMENTS and len(set(units.values())) <= MOST_UNITS:
        looks = [is_number or index in units for index, is_number in enumerate(looks)]
    if all(isinstance(label, str) and label.lower() in TRUTH_VALUES for label in labels):
        return True
    if not any(looks) or not _nearly_all(column, looks):
        return False
    numbers(column, declare(column))
    unclear = PLAIN_NUMBER if column.is_category else CODE
    if codes := [index for index, label in enumerate(labels) if isinstance(label, str) and unclear.fullmatch(label)]:
        raise ValueError(
            f"Column {column.name!r} holds text such as {column.example(codes[0])}, which may be a "
            f"number or a code. Convert numbers with .astype(float), or .cast(float) in Polars. {declare(column)}"
        )
    return True


def numbers(column: Column, otherwise: str) -> np.ndarray:
    """The labels as a float for each row. `otherwise` ends the message if one is no plain number."""
    values = [_number(label) for label in column.labels or ()]
    if None in values:
        raise ValueError(
            f"Column {column.name!r} is read as numbers, but it holds {column.example(values.index(None))}. "
            "Convert it: pandas.read_csv takes na_values=, decimal= and thousands=, Polars' takes null_values= and "
            "decimal_comma=, and pandas.to_numeric(column, errors='coerce') turns whatever is not a plain number into "
            f"a gap. {otherwise}"
        )
    return column.spread(values, np.nan)


def _seconds(label: Any, date_format: str) -> float | None:
    if not isinstance(label, str):
        return as_seconds(label)
    if DATE_SHAPE.fullmatch(label):
        with contextlib.suppress(ValueError):
            return as_seconds(dt.datetime.fromisoformat(label.removesuffix(" UTC")))
        with contextlib.suppress(ValueError):
            return as_seconds(dt.datetime.strptime(label, date_format))
    return None


def meaning(name: str) -> tuple[str, Any] | None:
    """The exact number or the time that a category's name spells, which "01067" and "1067.0" have in common."""
    if PLAIN_NUMBER.fullmatch(name):
        with contextlib.suppress(decimal.InvalidOperation):  # a code such as "1e" and twenty digits
            return "number", decimal.Decimal(name)
    return None if (seconds := _seconds(name, ISO)) is None else ("date", seconds)


def date_format(column: Column) -> str | None:
    """The format of labels that are nearly all dates, or None. One date above the 12th tells days from months."""
    labels = column.labels or ()
    looks = [bool(DATE_SHAPE.fullmatch(x)) if isinstance(x, str) else as_seconds(x) is not None for x in labels]
    if not any(looks) or not _nearly_all(column, looks):
        return None
    dates = sorted((x for x, is_date in zip(labels, looks, strict=True) if is_date and isinstance(x, str)))
    local = [date for date in dates if _seconds(date, ISO) is None]
    if not local:
        times(column, ISO, declare(column))
        return ISO
    fitting = [form for form in DATE_FORMATS if _seconds(local[0], form) is not None]
    if not fitting and len(local) == len(dates):
        return None  # such as version numbers
    readings = {form: [_seconds(date, form) for date in local] for form in fitting or [ISO]}
    best, *others = sorted(readings, key=lambda form: readings[form].count(None))
    times(column, best, declare(column))
    if rival := next((form for form in others if None not in readings[form] and readings[form] != readings[best]), ""):
        raise ValueError(
            f"Column {column.name!r} holds dates such as {column.example(labels.index(local[-1]))}, which may be "
            f"{best} or {rival}. Convert it with pandas.to_datetime(column, format=...), or .str.to_datetime(...) in "
            f"Polars. {declare(column)}"
        )
    return best


def times(column: Column, date_format: str, otherwise: str) -> np.ndarray:
    """The labels as seconds since 1970 for each row. `otherwise` ends the message if one is no such date."""
    values = [_seconds(label, date_format) for label in column.labels or ()]
    if None in values:
        raise ValueError(
            f"Column {column.name!r} is read as dates ({date_format}), but it holds "
            f"{column.example(values.index(None))}. Convert it with pandas.to_datetime(column, format=..., "
            "errors='coerce'), which turns any other value into a gap, or with .str.to_datetime(..., strict=False) in "
            f"Polars. {otherwise}"
        )
    return column.spread(values, np.nan)
