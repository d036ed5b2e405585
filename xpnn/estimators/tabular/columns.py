"""From a pandas or Polars DataFrame, or an array, to columns that no longer show where they came from."""

import datetime as dt
import decimal
import numbers
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.utils.validation import check_array

from xpnn import checks
from xpnn.backend import to_numpy


@dataclass(frozen=True)
class Column:
    """A column's values. Without `labels` they are numbers, with NaN for a gap.

    With them, each is an index into `labels`, which lists the values that occur, and a gap is −1.
    """

    name: Hashable
    values: np.ndarray
    labels: tuple[Any, ...] | None = None
    is_time: bool = False
    """Whether the numbers are seconds since 1970, in UTC."""
    is_category: bool = False
    """Whether its dtype was a categorical one."""

    @property
    def gaps(self) -> np.ndarray:
        """Whether each row has no value."""
        gaps: np.ndarray = np.isnan(self.values) if self.labels is None else self.values < 0
        return gaps

    def spread(self, per_label: Iterable[Any], gap: Any) -> np.ndarray:
        """A value for each row, from one for each label."""
        spread: np.ndarray = np.array([*per_label, gap])[self.values]
        return spread

    def example(self, index: int) -> str:
        """A label and where it first stands, for a message."""
        assert self.labels is not None
        return f"{self.labels[index]!r} (row {int(np.argmax(self.values == index))})"


class Table:
    """The columns of X, each read when it is asked for. Those of an array are named by their positions."""

    def __init__(self, X: Any) -> None:
        if nw.dependencies.is_pandas_like_dataframe(X):
            repeated = [name for name, count in Counter(X.columns).items() if count > 1]
            if repeated:
                raise ValueError(f"X has several columns named {repeated[0]!r}. Rename or drop all but one.")
        frame = nw.from_native(X, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            checks.refuse_lazy("X", X)
        self.has_names = isinstance(frame, nw.DataFrame)
        self._source = frame if self.has_names else check_array(as_array(X), dtype=None, ensure_all_finite=False)
        self.rows, width = self._source.shape
        self.names: list[Hashable] = list(frame.columns if self.has_names else range(width))
        if not self.rows or not width:
            raise ValueError(f"X has {self.rows} rows and {width} columns, but it needs at least one of each.")

    def column(self, key: Hashable, as_labels: bool) -> Column:
        """The column of that name. With `as_labels` even numbers are labels, so that long ones stay exact."""
        if self.has_names:
            column = read_series(key, self._source.get_column(key), as_labels)
        else:
            column = read_array(key, self._source[:, key], as_labels)
        return column if column.labels is None else replace(column, labels=tuple(map(_plain_text, column.labels)))


def _plain_text(label: Any) -> Any:
    text = label.decode(errors="replace") if isinstance(label, bytes) else label
    return unicodedata.normalize("NFC", text.strip()) if isinstance(text, str) else text


def as_array(values: Any) -> np.ndarray:
    """Anything like an array as NumPy's, with None for what was masked."""
    if checks.is_sparse(checks.scipy_if_sparse("X", values)):
        raise TypeError("A table cannot be sparse. Call its .toarray() or .to_dense(), or use an MLP estimator.")
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    if isinstance(values, list | tuple):
        return np.array(values, dtype=object)  # NumPy would turn the numbers beside a string into strings
    array = to_numpy(values)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the real and the imaginary parts as columns of their own.")
    return array


def read_series(name: Hashable, series: "nw.Series[Any]", as_labels: bool) -> Column:
    """A column of a DataFrame."""
    dtype = series.dtype
    if not as_labels and (dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean):
        return Column(name, np.asarray(series.cast(nw.Float64).to_numpy(), np.float64))
    if not as_labels and dtype == nw.Datetime:
        in_utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None) if dtype.time_zone else series  # type: ignore[attr-defined]
        return read_array(name, in_utc.to_numpy(), as_labels)
    values = [None if gap else value for value, gap in zip(series.to_list(), series.is_null().to_list(), strict=True)]
    return _read_objects(name, values, dtype in (nw.Categorical, nw.Enum))


def read_array(name: Hashable, array: np.ndarray, as_labels: bool) -> Column:
    """A column of an array."""
    if array.dtype.kind == "M":
        array = array.astype("datetime64[us]")
    if as_labels or array.dtype.kind not in "biufmM":
        return _read_objects(name, array.tolist(), is_category=False)
    if array.dtype.kind == "M":
        return Column(name, (array - np.datetime64(0, "us")) / np.timedelta64(1, "s"), is_time=True)
    return Column(name, array / np.timedelta64(1, "s") if array.dtype.kind == "m" else array.astype(np.float64))


def _read_objects(name: Hashable, values: list[Any], is_category: bool) -> Column:
    raw: dict[Any, int] = {}
    try:
        codes = np.array([raw.setdefault(value, len(raw)) for value in values])
    except TypeError:
        row = next(row for row, value in enumerate(values) if _is_nested(value))
        raise TypeError(
            f"Column {name!r} holds a {type(values[row]).__name__} (row {row}), but each entry of the argument must be "
            "a string, a number or a date. Spread its parts over columns of their own, or drop the column."
        ) from None
    labels: dict[Any, int] = {}
    merged = [-1 if (label := _tidied(value)) is None else labels.setdefault(label, len(labels)) for value in raw]
    return Column(name, np.array(merged)[codes], tuple(labels), is_category=is_category)


def _is_nested(value: Any) -> bool:
    return isinstance(value, tuple) or not isinstance(value, Hashable)


def _tidied(value: Any) -> Any:
    """A plain Python value, or None for any kind of gap."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    elif isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | bytes):
        return value if value.strip() else None
    return value if (value == value) is True else None  # NaN and NaT say no, and pandas' NA says neither


def as_number(label: Any) -> float | None:
    """A label that is a number, a duration or a time of day as a float. The last two are in seconds."""
    if isinstance(label, numbers.Real | decimal.Decimal):
        return float(label)
    if isinstance(label, dt.time):
        return label.hour * 3600 + label.minute * 60 + label.second + label.microsecond / 1e6
    return label.total_seconds() if isinstance(label, dt.timedelta) else None


def as_seconds(label: Any) -> float | None:
    """A label that is a date or a pandas period as seconds since 1970. One without a time zone counts as UTC."""
    label = getattr(label, "start_time", label)
    if not isinstance(label, dt.date):
        return None
    moment = label if isinstance(label, dt.datetime) else dt.datetime.combine(label, dt.time())
    return (moment if moment.tzinfo else moment.replace(tzinfo=dt.UTC)).timestamp()


def as_category(label: Any) -> str:
    """A label as text. 7 and 7.0 are one category, since a single gap turns a column of integers into floats."""
    if isinstance(label, str) and label.lower() in ("true", "false"):
        return label.title()  # readers of CSV files make booleans of these, if nothing else is in the column
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
