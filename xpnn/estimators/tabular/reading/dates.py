"""Dates, also as text. pandas proposes the formats. One reading is read, and several are refused."""

import contextlib
import datetime as dt
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from xpnn.estimators.tabular.reading.column import AmbiguousColumnError, Column, is_word, tidy
from xpnn.estimators.tabular.reading.numerals import PLAIN_NUMBER

ISO, OR = "ISO 8601", " | "
ISO_SHAPE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d.*)?")
YEAR = r"(?:19|20)\d\d"
SEASON = re.compile(r"\d\d(\d\d)\D(\d\d)")  # such as 2003-04, if the second year follows the first
LAST_YEAR = 2034  # that two digits stand for, unless the column shows another
FEWEST_FREE_YEARS = 5  # in a row, to show where the century of two-digit years begins
EXAMPLES = 24  # labels for which pandas is asked. "May" does not show whether months are abbreviated
MANY = 500  # distinct labels, from which pandas parses more quickly than Python
EPOCH = dt.datetime(1970, 1, 1)
HOW_TO_ZONE = "Add or remove a time zone with .dt.tz_localize(...), or with .dt.replace_time_zone(...) in Polars."


@dataclass(frozen=True)
class DateFormat:
    """How a column writes its dates, and whether they are "dates", "zoned dates" or "either"."""

    kind: ClassVar[str] = "date"
    remedy: ClassVar[str] = "Convert it with pandas.to_datetime(column, format=...), or .str.to_datetime() in Polars."
    holds: str = "dates"
    pattern: str = ISO
    """For strptime. Several are joined by `OR`, the most common one first."""
    last_year: int = LAST_YEAR
    """Two digits stand for one of the hundred years up to this."""

    @classmethod
    def find(cls, column: Column) -> Self | None:
        """The format of a column of dates, which may have words among them. None for any other."""
        if column.labels is None:
            return cls(column.holds) if "dates" in column.holds else None
        sample = [label for label, _ in column.sample]
        texts = [x for x in sample if isinstance(x, str) and not is_word(x) and not ISO_SHAPE.fullmatch(x)]
        patterns = _fitting(sample, _readings(texts[:EXAMPLES]))
        if not column.is_of_kind(lambda label: moment(label, patterns[0])) or _are_seasons(texts):
            return None
        best, *rivals = _plausible(column.labels, _fitting(column.labels, patterns))
        for index, label in enumerate(column.labels if rivals and len(sample) > 1 else ()):
            if rival := next((each for each in rivals if moment(label, each) != moment(label, best)), None):
                raise AmbiguousColumnError(
                    f"Column {column.name!r} holds dates such as {column.example(index)}, which are ambiguous: "
                    f"they may be {best} or {rival}. {cls.remedy}"
                )
        # Beyond the sample, only ISO 8601 or a timestamp can differ in having a zone.
        others = column.labels if best == ISO else [x for x in column.labels if ISO_SHAPE.match(str(x))]
        zones = {bool(found.tzinfo) for label in (*sample, *others) if (found := moment(label, best))}
        holds = "either" if len(zones) > 1 else "zoned dates" if True in zones else "dates"
        has_bare_years = any(isinstance(x, str) and re.fullmatch(YEAR, x) for x in column.labels)
        return cls(holds, f"{best}{OR}%Y" if has_bare_years else best, _last_year(column, texts, best))

    def takes(self, holds: str) -> bool:
        """Whether a column of that dtype means the same."""
        return "dates" in holds and self.holds in (holds, "either")

    def read(self, label: Any) -> float | None:
        """A label as seconds since 1970, or None if it is not in this format."""
        found = moment(label, self.pattern, self.last_year)
        return seconds(found) if found and self.takes("zoned dates" if found.tzinfo else "dates") else None

    def read_all(self, labels: tuple[Any, ...]) -> np.ndarray:
        """The seconds for each label, or NaN if it is not in this format."""
        values = _in_bulk(labels, self.pattern, self.last_year)
        rest = np.flatnonzero(np.isnan(values))
        values[rest] = np.array([self.read(labels[index]) for index in rest.tolist()], float)
        return values

    def __str__(self) -> str:
        zone = {"dates": " without a time zone", "zoned dates": " with a time zone"}.get(self.holds, "")
        return f"dates{zone} ({self.pattern})"


def moment(label: Any, pattern: str, last_year: int = LAST_YEAR) -> dt.datetime | None:
    """A date, a pandas period, or text in the pattern or in ISO 8601, as a datetime. None for anything else."""
    if isinstance(label, (str, bytes)):
        text = _respelled(tidy(label))
        for each in (ISO,) if ISO_SHAPE.fullmatch(text) else (x for x in pattern.split(OR) if x != ISO):
            try:
                found = dt.datetime.fromisoformat(text) if each == ISO else dt.datetime.strptime(text, each)
                return found.replace(last_year - (last_year - found.year) % 100) if "%y" in each else found
            except ValueError:
                pass
        return None
    label = label.start_time if isinstance(label, pd.Period) else label
    if isinstance(label, dt.datetime):
        return label.to_pydatetime(warn=False) if isinstance(label, pd.Timestamp) else label
    return dt.datetime(label.year, label.month, label.day) if isinstance(label, dt.date) else None


def seconds(moment: dt.datetime) -> float:
    """Since 1970. A time without a zone counts as UTC."""
    return moment.timestamp() if moment.tzinfo else (moment - EPOCH).total_seconds()


def _respelled(text: str) -> str:
    return re.sub(r"\s*(UTC|GMT)$", "+0000", re.sub(r"\bSept\b", "Sep", text))


def _in_bulk(labels: tuple[Any, ...], pattern: str, last_year: int) -> np.ndarray:
    """The seconds of those labels that pandas can parse all at once, and NaN for the others."""
    pattern = pattern.partition(OR)[0]
    if len(labels) < MANY or pattern == ISO:
        return np.full(len(labels), np.nan)
    texts = [label if isinstance(label, str) and label not in ("now", "today") else None for label in labels]
    times = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True).tz_convert(None)
    values = np.asarray((times.as_unit("us").to_numpy() - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
    return np.where(("%y" in pattern) & ((times.year >= last_year) | (times.year <= last_year - 99)), np.nan, values)


def _readings(texts: list[str]) -> list[str]:
    """For each order of day, month and year, the patterns of the texts that agree with it."""
    counts = Counter(pattern for text in texts for pattern in set(_patterns(text)))
    orders = {}
    for pattern in sorted(counts, key=lambda each: (-counts[each], each)):
        fields = "".join(re.findall("%([dmyY])", pattern))
        orders[pattern] = fields.lower() if len(fields) == 3 and fields[0] != "Y" else None  # None agrees with all
    readings = {OR.join(each for each in orders if orders[each] in (order, None)) for order in orders.values() if order}
    return sorted(readings) or [OR.join(orders) or ISO]


def _fitting(labels: Sequence[Any], patterns: list[str]) -> list[str]:
    """The patterns that fit the most labels."""
    if len(patterns) == 1:
        return patterns
    counts = [sum(bool(moment(label, pattern)) for label in labels) for pattern in patterns]
    return [pattern for pattern, count in zip(patterns, counts, strict=True) if count == max(counts)]


def _plausible(labels: Sequence[Any], patterns: list[str]) -> list[str]:
    """Points go with the day first, and a field that is 01 over several years is the day."""
    patterns = [pattern for pattern in patterns if not pattern.startswith("%m.%d")] or patterns
    for pattern in patterns if len(patterns) > 1 else ():
        moments = [found for label in labels if (found := moment(label, pattern))]
        if {each.day for each in moments} == {1} and len({each.year for each in moments}) > 1:
            return [pattern]
    return patterns


def _are_seasons(texts: list[str]) -> bool:
    years = [found for text in texts if (found := SEASON.fullmatch(text))]
    return bool(years) and all((int(found[1]) + 1) % 100 == int(found[2]) for found in years)


def _last_year(column: Column, texts: list[str], pattern: str) -> int:
    """The year in the middle of the longest stretch that the two-digit years leave free."""
    short = OR.join(each for each in pattern.split(OR) if "%y" in each)
    years = sorted({found.year for text in texts if short and (found := moment(text, short))})
    if not years:
        return LAST_YEAR
    free = np.diff([*years, years[0] + 100])
    last = int(np.argmax([*free[:-1], 2 * free[-1]]))  # the usual reading wins unless another is far more likely
    if free[last] <= FEWEST_FREE_YEARS:
        raise AmbiguousColumnError(
            f"Column {column.name!r} holds dates such as {texts[0]!r}, whose century is ambiguous. "
            "Write its years with four digits."
        )
    middle = years[last] + int(free[last]) // 2
    return middle + 100 if middle < 2000 and middle < years[-1] else middle  # 95 to 45 run through 2000, not 1900


def _patterns(text: str) -> Iterator[str]:
    """The strptime patterns that pandas finds for a text, with the day first or not."""
    if PLAIN_NUMBER.fullmatch(text) or len(text) > 60:
        return
    if month := re.fullmatch(rf"{YEAR}([-,./ ]+)([A-Za-z]+|\d\d)", text):
        yield from (each for name in "bBm" if moment(text, each := f"%Y{month[1]}%{name}"))
    yield from (each for each in ("%Y年%m月%d日", "%d%b%Y") if moment(text, each))
    for probe, added, year in _probes(_respelled(text)):
        for dayfirst in (False, True):
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError, ArithmeticError, re.error):
                found = pd.tseries.api.guess_datetime_format(probe, dayfirst=dayfirst) or ""
                pattern = found.removeprefix(added).replace("%Y", year)
                is_whole = ("%d" in pattern or re.search(YEAR, text)) and re.search("%[mbB]", pattern)
                if year in pattern and is_whole and not re.search("%[Yy].*%d.*%m", pattern) and moment(text, pattern):
                    yield from (re.sub("%d(st|nd|rd|th)", f"%d{end}", pattern) for end in ("st", "nd", "rd", "th"))


def _probes(text: str) -> Iterator[tuple[str, str, str]]:
    """Texts of the same shape, since pandas knows no afternoon, short year or lone month.

    Each comes with the start of the pattern that was added, and the directive of its year.
    """
    text = re.sub(r"\d\d?((?::\d\d)+\s?)[ap]m\b", r"11\1AM", text, flags=re.IGNORECASE)
    yield text, "", "%Y"
    if month := re.fullmatch(r"(?:\d\d?|[A-Za-z]+)(\W)\d{4}", text):
        yield f"15{month[1]}{text}", f"%d{month[1]}", "%Y"
    is_version = re.match(r"\d\.\d|\d\d\.\d\.", text)  # such as 2.1.10
    if not is_version and (last := re.match(r"\w+([-/. ])\w+,?\1(?=\d\d(?![\d:]))", text)):
        yield f"{last[0]}20{text[last.end() :]}", "", "%y"
    if re.match(r"\d\d([-/.])\d\d\1\d\d\b", text):
        yield f"20{text}", "", "%y"
