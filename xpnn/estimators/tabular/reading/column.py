"""One column, in a form that no longer shows which library it came from."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from xpnn.backend import to_numpy

NEARLY_ALL = 0.9  # ticket and part numbers mix digits and letters more
SAMPLE_SIZE = 1000  # distinct values, from which a column's kind is judged
DIGIT = re.compile(r"\d")


class AmbiguousColumnError(ValueError):
    """A column has two readings, which would give different models."""


@dataclass(frozen=True)
class Column:
    """A column's values. Without `labels` they are floats, with NaN for a gap.

    With them, each is an index into `labels`, which lists the values that occur, and a gap is −1.
    """

    name: Hashable
    values: np.ndarray
    labels: tuple[Any, ...] | None = None
    holds: str = "numbers"
    """What the floats are: "numbers", "durations" in seconds, or "dates" or "zoned dates" in seconds since 1970."""
    is_category: bool = False
    """Whether its dtype was a categorical one."""

    @property
    def gaps(self) -> np.ndarray:
        """Whether each row has no value."""
        gaps = np.isnan(self.values) if self.labels is None else self.values < 0
        return np.asarray(gaps if gaps.ndim == 1 else gaps.all(axis=1))

    @cached_property
    def sample(self) -> list[tuple[Any, int]]:
        """Some tidied labels with their counts, chosen whatever the order of the rows."""
        labels, counts = self.labels or (), np.bincount(self.values[self.values >= 0])
        hashes = pd.util.hash_array(np.fromiter(map(repr, labels), object), categorize=False)
        return [(tidy(labels[index]), int(counts[index])) for index in np.argsort(hashes)[:SAMPLE_SIZE]]

    def is_of_kind(self, fits: Callable[[Any], Any]) -> bool:
        """Whether nearly all labels that are no words fit, and make up most of the labels or nearly all rows."""
        others = [(label, count) for label, count in self.sample if not is_word(label)]
        counts = [count for label, count in others if fits(label)]
        fill_rows = sum(counts) > NEARLY_ALL * sum(count for _, count in self.sample)
        return len(counts) >= NEARLY_ALL * len(others) and (fill_rows or 2 * len(counts) > len(self.sample))

    def spread(self, per_label: Iterable[Any], gap: Any) -> np.ndarray:
        """A value for each row, from one for each label."""
        spread: np.ndarray = np.array([*per_label, gap])[self.values]
        return spread

    def example(self, index: int) -> str:
        """A label and where it first stands, for a message."""
        assert self.labels is not None
        return f"{self.labels[index]!r} (row {int(np.argmax(self.values == index))})"

    def where(self, rows: np.ndarray) -> "Column":
        """The column with the labels of those rows alone. The others become gaps, so that rows keep their numbers."""
        if self.labels is None:
            return self
        values = np.where(rows, self.values, -1)
        is_kept = np.bincount(values + 1, minlength=len(self.labels) + 1)[1:] > 0
        labels = tuple(self.labels[index] for index in np.flatnonzero(is_kept).tolist())
        return Column(self.name, np.append(np.cumsum(is_kept) - 1, -1)[values], labels, is_category=self.is_category)


def read_column(name: Hashable, source: Any, as_labels: bool) -> Column:
    """A Series of any library, or a 1-D array. With `as_labels` even numbers are labels, so that they stay exact."""
    if isinstance(source, nw.Series):
        return _from_narwhals(name, source, as_labels)
    kind, is_series = source.dtype.kind, isinstance(source, pd.Series)
    if kind == "c":
        raise ValueError("Complex data not supported. Pass the real and the imaginary parts as columns of their own.")
    if as_labels or kind not in "biufmM":
        values = source.array if is_series else source
        return _factorized(name, np.asarray(values) if type(values) is pd.arrays.NumpyExtensionArray else values)
    if kind == "M":
        times = pd.DatetimeIndex(source) if is_series else source
        if getattr(times, "tz", None) is not None:
            return Column(name, _seconds(np.asarray(times.tz_convert(None))), holds="zoned dates")
        return Column(name, _seconds(np.asarray(times)), holds="dates")
    if kind == "m":
        return Column(name, _seconds(np.asarray(pd.TimedeltaIndex(source) if is_series else source)), holds="durations")
    if isinstance(source.dtype, np.dtype):
        return Column(name, np.asarray(source, np.float64))
    return Column(name, source.to_numpy(np.float64, na_value=np.nan))


def _seconds(times: np.ndarray) -> np.ndarray:
    if times.dtype.kind == "M":
        times = times.astype("datetime64[us]") - np.datetime64(0, "us")
    return np.asarray(times / np.timedelta64(1, "s"))


def _from_narwhals(name: Hashable, series: "nw.Series[Any]", as_labels: bool) -> Column:
    dtype = series.dtype
    fits_numpy = dtype.is_float() or dtype == nw.Boolean or (dtype.is_integer() and "128" not in str(dtype))
    if not as_labels and fits_numpy:
        return Column(name, np.asarray(series.to_numpy(), np.float64))
    if not as_labels and dtype in (nw.Datetime, nw.Date, nw.Duration):
        holds = "durations" if dtype == nw.Duration else "zoned dates" if getattr(dtype, "time_zone", "") else "dates"
        return Column(name, _seconds(series.to_numpy()), holds=holds)
    values = series.to_numpy() if dtype.is_float() else np.fromiter(series.to_list(), object, len(series))
    return _factorized(name, values, is_category=dtype in (nw.Categorical, nw.Enum))


def _factorized(name: Hashable, values: Any, is_category: bool = False) -> Column:
    try:
        codes, distinct = pd.factorize(values)
        if distinct.dtype.kind == "f":  # iterating over a pandas array would widen them
            distinct = np.asarray(distinct, getattr(distinct.dtype, "numpy_dtype", None))
        labels = [plain(value) for value in (distinct if distinct.dtype.kind in "fmM" else distinct.tolist())]
    except (TypeError, NotImplementedError):
        for row, value in enumerate(values):
            shape = getattr(value, "shape", None)
            if shape or (shape is None and (isinstance(value, tuple) or not isinstance(value, Hashable))):
                raise TypeError(
                    f"Column {name!r} holds a {type(value).__name__} (row {row}), but each entry of the argument must "
                    "be a string, a number or a date, unless all are vectors of numbers. Join its parts into a text, "
                    "spread them over columns of their own, or drop the column."
                ) from None
        codes, labels = pd.factorize(np.fromiter(map(plain, values), object))  # arrays without axes have no hash
    is_gap = np.array([*(label is None for label in labels), True])
    codes = np.where(is_gap, -1, np.cumsum(~is_gap) - 1)[codes]
    is_category |= isinstance(values, pd.Categorical) or str(values.dtype).startswith("dictionary")
    return Column(name, codes, tuple(label for label in labels if label is not None), is_category=is_category)


def plain(value: Any) -> Any:
    """A value as one of Python's own types, where it has one, or None for any kind of gap."""
    if type(value) is str:  # the usual case comes first
        return value if value.strip() else None
    if not isinstance(value, (float, int, np.generic)):
        if getattr(value, "shape", ()):
            raise TypeError(f"An array of the shape {tuple(value.shape)} is no single value.")
        if hasattr(value, "shape"):  # an array or a tensor without axes
            value = None if np.ma.is_masked(value) else to_numpy(value)[()]
        elif hasattr(value, "as_py"):  # a scalar of Arrow's
            value = value.as_py()
    if isinstance(value, np.generic):
        if isinstance(value, np.datetime64 | np.timedelta64):
            value = value.astype(f"{value.dtype.kind}8[us]")
        if isinstance(value, np.floating):
            value = float(str(value) if isinstance(value, np.float32) else value)  # so that 0.1 stays 0.1
        else:
            value = value.item()
    if isinstance(value, (str, bytes)):
        return value if value.strip() else None
    return None if value is pd.NA or value != value else value


def tidy(label: Any) -> Any:
    """Text without the spaces around it, and with its accents composed. Anything else stays."""
    text = label.decode(errors="replace") if isinstance(label, bytes) else label
    return unicodedata.normalize("NFC", text.strip()) if isinstance(text, str) else text


def is_word(label: Any) -> bool:
    """Whether it is text without a digit, such as "Unknown" or "-"."""
    return isinstance(label, (str, bytes)) and not DIGIT.search(tidy(label))
