"""Dates, also as text. pandas proposes the formats. One reading is read, and several are refused."""

import contextlib
import datetime as dt
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from xpnn.estimators.tabular.reading.column import Column, tidy
from xpnn.estimators.tabular.reading.numerals import PLAIN_NUMBER

ISO = "ISO 8601"
ISO_SHAPE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d.*)?")
# A column of these is no column of categories, even if no format is found for it.
YEAR = r"(?:19|20)\d\d"
DATE_SHAPE = re.compile(rf"({YEAR}\D\d\d?\D\d\d?|\d\d?(\D\d\d?\D|\W?[A-Za-z]{{3}}\W?){YEAR})(日|\D\D?\d\d?:\d\d.*)?")
UNCLEAR_YEARS = range(2035, 2069)  # what strptime makes of 35 to 68, which may as well be years of birth
EXAMPLES = 24  # labels for which pandas is asked. "May" does not show whether months are abbreviated
MANY = 500  # distinct labels, from which pandas parses more quickly than Python
EPOCH = dt.datetime(1970, 1, 1)
HOW_TO_CONVERT = "Convert it with pandas.to_datetime(column, format=...), or with .str.to_datetime(...) in Polars."


@dataclass(frozen=True)
class DateFormat:
    """How a column writes its dates, and whether they are "dates" or "zoned dates"."""

    kind: ClassVar[str] = "date"
    holds: str = "dates"
    pattern: str = ISO

    @classmethod
    def find(cls, column: Column, otherwise: str) -> Self | None:
        """The one format of a column that is nearly all dates, or None. `otherwise` ends the message of a refusal."""
        if column.labels is None:
            return cls(column.holds) if "dates" in column.holds else None
        texts = [x for x, _ in column.sample if isinstance(x, str) and not ISO_SHAPE.fullmatch(x)]
        patterns = sorted({pattern for text in texts[:EXAMPLES] for pattern in _patterns(text)}) or [ISO]

        def is_date(label: Any) -> bool:
            return any(moment(label, each) for each in patterns) or bool(DATE_SHAPE.fullmatch(str(label)))

        if not column.nearly_all(is_date):
            return None
        # Points go with the day first, so the other order counts only if that one fails.
        patterns.sort(key=lambda each: (sum(not moment(x, each) for x, _ in column.sample), "%m.%d" in each))
        fitting = _fitting(column.labels, patterns) or patterns[:1]
        best, *rivals = (each for each in fitting if each == fitting[0] or not each.startswith("%m.%d"))
        for rival in rivals:
            for index, label in enumerate(column.labels):
                if moment(label, best) != moment(label, rival):
                    raise ValueError(
                        f"Column {column.name!r} holds dates such as {column.example(index)}, which are ambiguous: "
                        f"they may be {best} or {rival}. {HOW_TO_CONVERT} {otherwise}"
                    )
        moments = (moment(x, best) for x, _ in column.sample)
        first = next(filter(None, moments), EPOCH)
        return cls("zoned dates" if first.tzinfo else "dates", best)

    def takes(self, holds: str) -> bool:
        """Whether a column of that dtype means the same."""
        return holds == self.holds

    def read(self, label: Any) -> float | None:
        """A label as seconds since 1970, or None if it is not in this format."""
        found = moment(label, self.pattern)
        if found is None or not self.takes("zoned dates" if found.tzinfo else "dates") or self._lacks_century(label):
            return None
        return seconds(found)

    def read_all(self, column: Column, otherwise: str) -> np.ndarray:
        """The seconds for each row of a column of labels. `otherwise` ends the message if one is not in this format."""
        labels = column.labels or ()
        values = _in_bulk(labels, self.pattern)
        for index in np.flatnonzero(np.isnan(values)).tolist():
            value = self.read(labels[index])
            if value is None:
                raise ValueError(
                    f"Column {column.name!r} is read as {self} ({self.pattern}), but it holds {column.example(index)}"
                    f"{self._why_not(labels[index])} {otherwise}"
                )
            values[index] = value
        return column.spread(values, np.nan)

    def __str__(self) -> str:
        return {"dates": "dates without a time zone", "zoned dates": "dates with a time zone"}.get(self.holds, "dates")

    def _lacks_century(self, label: Any) -> bool:
        if "%y" not in self.pattern or moment(label, ISO):
            return False
        return (moment(label, self.pattern) or EPOCH).year in UNCLEAR_YEARS

    def _why_not(self, label: Any) -> str:
        if self._lacks_century(label):
            return ", whose century is ambiguous. Write its years with four digits."
        if moment(label, self.pattern):
            return f". {HOW_TO_ZONE}"
        return f". {HOW_TO_CONVERT} With errors='coerce', or strict=False, any other value becomes a gap."


HOW_TO_ZONE = "Add or remove a time zone with .dt.tz_localize(...), or with .dt.replace_time_zone(...) in Polars."


def moment(label: Any, pattern: str) -> dt.datetime | None:
    """A date, a pandas period, or text in the pattern or in ISO 8601, as a datetime. None for anything else."""
    if isinstance(label, (str, bytes)):
        text = _with_offset(tidy(label))
        try:
            if ISO_SHAPE.fullmatch(text):
                return dt.datetime.fromisoformat(text)
            return None if pattern == ISO else dt.datetime.strptime(text, pattern)
        except ValueError:
            return None
    label = label.start_time if isinstance(label, pd.Period) else label
    if isinstance(label, dt.datetime):
        return label.to_pydatetime(warn=False) if isinstance(label, pd.Timestamp) else label
    return dt.datetime(label.year, label.month, label.day) if isinstance(label, dt.date) else None


def seconds(moment: dt.datetime) -> float:
    """Since 1970. A time without a zone counts as UTC."""
    return moment.timestamp() if moment.tzinfo else (moment - EPOCH).total_seconds()


def _with_offset(text: str) -> str:
    return text[:-3].rstrip() + "+0000" if text.endswith(("UTC", "GMT")) else text


def _in_bulk(labels: tuple[Any, ...], pattern: str) -> np.ndarray:
    """The seconds of those labels that pandas can parse all at once, and NaN for the others."""
    if len(labels) < MANY or pattern == ISO:
        return np.full(len(labels), np.nan)
    texts = [label if isinstance(label, str) and label not in ("now", "today") else None for label in labels]
    times = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True).tz_convert(None)
    values = np.asarray((times.as_unit("us").to_numpy() - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
    return np.where(("%y" in pattern) & (times.year >= UNCLEAR_YEARS.start), np.nan, values)


def _fitting(labels: tuple[Any, ...], patterns: list[str]) -> list[str]:
    """The patterns that fit every label. The last one left is not tried further, since reading will do that."""
    for label in labels:
        if len(patterns) < 2:
            break
        patterns = [pattern for pattern in patterns if moment(label, pattern)]
    return patterns


def _patterns(text: str) -> Iterator[str]:
    """The strptime patterns that pandas finds for a text, with the day first or not."""
    if PLAIN_NUMBER.fullmatch(text) or len(text) > 60:
        return
    for probe, added, year in _probes(_with_offset(text)):
        for dayfirst in (False, True):
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError, ArithmeticError, re.error):
                found = pd.tseries.api.guess_datetime_format(probe, dayfirst=dayfirst) or ""
                pattern = found.removeprefix(added).replace("%Y", year)
                is_whole = ("%d" in pattern or re.search(YEAR, text)) and re.search("%[mbB]", pattern)
                if year in pattern and is_whole and not re.search("%[Yy].*%d.*%m", pattern) and moment(text, pattern):
                    yield pattern


def _probes(text: str) -> Iterator[tuple[str, str, str]]:
    """Texts of the same shape, since pandas knows no afternoon, short year or lone month.

    Each comes with the start of the pattern that was added, and the directive of its year.
    """
    text = re.sub(r"\d\d?((?::\d\d)+\s?)[ap]m\b", r"11\1AM", text, flags=re.IGNORECASE)
    yield text, "", "%Y"
    if month := re.fullmatch(r"(?:\d\d?|[A-Za-z]+)(\W)\d{4}", text):
        yield f"15{month[1]}{text}", f"%d{month[1]}", "%Y"
    if last := re.match(r"\w+([-/. ])\w+,?\1(?=\d\d(?![\d:]))", text):
        yield f"{last[0]}20{text[last.end() :]}", "", "%y"
    if re.match(r"\d\d([-/.])\d\d\1\d\d\b", text):
        yield f"20{text}", "", "%y"
