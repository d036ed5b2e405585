"""The columns of the matrix, and those that a column of numbers or dates gives."""

import math
import warnings
import zlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from xpnn.estimators.tabular.reading.column import Column, is_word, plain, tidy
from xpnn.estimators.tabular.reading.dates import HOW_TO_ZONE, DateFormat
from xpnn.estimators.tabular.reading.days import DayFormat
from xpnn.estimators.tabular.reading.numerals import NumberFormat, refuse_infinity
from xpnn.estimators.tabular.support import Support

Format = NumberFormat | DateFormat
OTHER, GAP, FIRST_CODE = 0, 1, 2
LIMIT = 1e15  # for a scaled number, whose square must fit a float32
ROUNDING = 4 * np.finfo(float).eps  # values that differ by a smaller share are one
DAY = 86_400.0
YEAR = 365.2425 * DAY
# The cycles of a date, each with its period in seconds and the function that is taken of its phase.
CYCLES = {
    "weekday": (7 * DAY, "floor"),
    "time of day": (DAY, ""),
    "day sine": (DAY, "sin"),
    "day cosine": (DAY, "cos"),
    "year sine": (YEAR, "sin"),
    "year cosine": (YEAR, "cos"),
}
DAY_OF_YEAR = "day of year"  # a part that only the `time` of a fit has. It counts from 1 March, so leap days come last
LEAP_CYCLE, DAYS_BEFORE_1970 = 365.25, 671.75  # in days, since March 1968. This is the calendar from 1901 to 2099
DECIMALS = 1e9  # of a sine, so that sin π is 0
CHECKSUMS = 2**20  # so few that many texts share each, and none can be read back
AS_IN_FIT = "A column must hold the same kind of values at prediction as it did in fit."


@dataclass(frozen=True)
class Feature:
    """A column of the matrix, made from the table's column at the position `column`.

    - A "number" is (x − center) / scale, and 0 for a gap.
    - "missing" is 1 for a gap, and otherwise 0.
    - A "category" is one of `count` codes: 0 for what is rare or new, 1 for a gap, and from 2 on the others.
    - "text" is the weight of a word, or of a mix of words.
    """

    kind: str
    column: int
    part: str = "value"
    """Or, for a date, one of `CYCLES` or `DAY_OF_YEAR`. Or "word", for what stands in place of a number or date."""
    center: float = 0.0
    scale: float = 1.0
    count: int = 0
    levels: tuple[float, ...] = ()
    """The sorted values that have a code, where a category is made from a number."""


def part_of(values: Any, part: str, xp: Any = np) -> Any:
    """A part of the values. `xp` has their floor, sin and cos: NumPy for an array, or `math` for a float."""
    if part == "value":
        return values
    if part == DAY_OF_YEAR:
        return xp.floor((xp.floor(values / DAY) + DAYS_BEFORE_1970) % LEAP_CYCLE)
    period, function = CYCLES[part]
    phase = values % period
    if function in ("sin", "cos"):
        return xp.floor(getattr(xp, function)(phase * math.tau / period) * DECIMALS + 0.5) / DECIMALS
    return xp.floor(phase / DAY) if function else phase


@dataclass(frozen=True)
class NumericField:
    """A column of numbers or dates. A word in it is a gap, and a category as well."""

    name: Hashable
    format: Format
    features: tuple[Feature, ...]
    words: Any = None
    """A `CategoryField` if there are any. Theirs is the last feature."""
    strays: frozenset[int] = frozenset()
    """The checksums of the training values that have a digit but are not in the format. They count as words."""

    @classmethod
    def of(
        cls, name: Hashable, position: int, form: Format, values: np.ndarray, weights: Any, support: Support
    ) -> Self:
        """The features that vary among the values of the rows that have a weight."""
        is_counted = support.units >= 0
        is_present = is_counted & ~np.isnan(values)
        if not is_present.any():
            return cls(name, form, ())
        features = list(features_of(values, is_present, weights, position, form.kind, support))
        features += [] if (is_present == is_counted).all() else [Feature("missing", position)]
        return cls(name, form, tuple(features))

    def with_words(self, words: Any, labels: tuple[Any, ...] = ()) -> Self:
        """The field with the categories of the labels that are not in its format."""
        features = (*self.features, *(replace(feature, part="word") for feature in words.features))
        strays = frozenset(_checksum(label) for label in labels if not is_word(label))
        return replace(self, features=features, words=words if words.features else None, strays=strays)

    @property
    def kind(self) -> str:
        return self.format.kind

    def write(self, column: Column, out: np.ndarray) -> None:
        """Fill a column of `out` for each feature."""
        values = read_values(column, self.format)
        rest = column.where(np.isnan(values))
        for index, label in enumerate(rest.labels or ()):
            if not self._takes_as_word(label):
                raise ValueError(f"{not_in_format(rest, index, self.format)} {AS_IN_FIT}")
        if rest.labels and not self._had_gaps:
            message = f"Column {column.name!r} holds {rest.example(0)}, but in fit it held only {self.format}."
            warnings.warn(f"{message} Words are read as gaps.", stacklevel=2)
        self.write_values(values, out)
        if self.words and rest.labels:
            self.words.write(rest, out[:, -1:])

    def _takes_as_word(self, label: Any) -> bool:
        return is_word(label) or _checksum(label) in self.strays

    @property
    def _had_gaps(self) -> bool:
        return any(feature.kind == "missing" for feature in self.features)

    def write_values(self, values: np.ndarray, out: np.ndarray) -> None:
        """The same, from floats that have been read, as if there were no words."""
        gaps = np.isnan(values)
        for feature, target in zip(self.features, out.T, strict=True):
            if feature.kind == "number":
                target[:] = scaled(part_of(values, feature.part), feature.center, feature.scale)
            elif feature.levels:
                x = part_of(values, feature.part)
                places = np.searchsorted(feature.levels, x)
                target[:] = np.where(np.array([*feature.levels, np.nan])[places] == x, places + FIRST_CODE, OTHER)
            else:
                target[:] = GAP if feature.part == "word" else 0
            target[gaps] = for_a_gap(feature)

    def encoder(self) -> Callable[[Any], list[float]]:
        """A function that does for one value what `write` does for a column. It raises for what that would refuse."""
        read, takes_numbers = self.format.read, self.format.takes("numbers")
        steps, gap = list(map(_for_a_value, self.features)), list(map(for_a_gap, self.features))
        had_gaps, encode_word = self._had_gaps, self.words.encoder() if self.words else None
        days = self.format if isinstance(self.format, DayFormat) else None

        def encode(value: Any) -> list[float]:
            if not (takes_numbers and isinstance(value, (float, int, np.floating)) and value == value):
                label = plain(value)
                if label is None:
                    return gap
                value = read(label)
                if value is None and had_gaps and self._takes_as_word(label):
                    return gap[:-1] + encode_word(label) if encode_word else gap
            value = float(value)
            if math.isinf(value):
                raise ValueError(value)
            value = float(_in_seconds(value, days, self.name)) if days else value
            return [steps[0](value)] if len(steps) == 1 else [step(value) for step in steps]

        return encode


def scaled(x: np.ndarray, center: Any, scale: Any) -> np.ndarray:
    """(x − center) / scale, within the limit."""
    with np.errstate(over="ignore"):  # of the quotient, as a difference of halves cannot overflow
        return np.asarray(np.clip((x / 2 - center / 2) / (scale / 2), -LIMIT, LIMIT))


def read_values(column: Column, form: Format) -> np.ndarray:
    """A finite float for each row, or NaN for a gap and for a label that is not in the format."""
    values = column.values if column.labels is None else column.spread(form.read_all(column.labels).tolist(), np.nan)
    if column.labels is None and not form.takes(column.holds) and not column.gaps.all():
        remedy = HOW_TO_ZONE if "dates" in column.holds and "dates" in form.holds else "Convert it."
        raise ValueError(f"Column {column.name!r} holds {column.holds}, but in fit it held {form}. {remedy}")
    refuse_infinity(f"Column {column.name!r}", values, "Replace it by a number, or by NaN to make it a gap.")
    return _in_seconds(values, form, column.name) if isinstance(form, DayFormat) else values


def _in_seconds(values: Any, form: DayFormat, name: Hashable) -> Any:
    """The dates that an array of numbers, or a float, stands for."""
    if np.any(is_invalid := form.is_invalid(values)):
        row = int(np.argmax(is_invalid))
        raise ValueError(
            f"Column {name!r} is read as {form}, but it holds {np.ravel(values)[row]:.15g} (row {row}). "
            "Correct it, or replace it by NaN to make it a gap."
        )
    return np.clip(form.days(values), -LIMIT, LIMIT) * DAY


def not_in_format(column: Column, index: int, form: Format) -> str:
    """The message for a label that cannot be read."""
    assert column.labels is not None
    is_zone = isinstance(form, DateFormat) and replace(form, holds="either").read(column.labels[index]) is not None
    remedy = HOW_TO_ZONE if is_zone else form.remedy
    return f"Column {column.name!r} is read as {form}, but it holds {column.example(index)}. {remedy}"


def _checksum(label: Any) -> int:
    return zlib.crc32(str(tidy(label)).encode(errors="replace")) % CHECKSUMS


def for_a_gap(feature: Feature) -> float:
    """What stands in the matrix for a gap."""
    return {"number": 0.0, "missing": 1.0, "category": GAP, "text": 0.0}[feature.kind]


def _for_a_value(feature: Feature) -> Callable[[float], float]:
    part, center, scale = feature.part, feature.center / 2, feature.scale / 2
    codes = {level: code for code, level in enumerate(feature.levels, start=FIRST_CODE)}

    def number(x: float) -> float:
        z = ((x if part == "value" else part_of(x, part, math)) / 2 - center) / scale
        return z if -LIMIT < z < LIMIT else math.copysign(LIMIT, z)

    if part == "word":
        return lambda x: GAP
    if feature.kind == "category":
        return lambda x: codes.get(part_of(x, part, math), OTHER)
    return number if feature.kind == "number" else lambda x: 0.0


def features_of(values: Any, rows: Any, weights: Any, position: int, kind: str, support: Support) -> Iterator[Feature]:
    """The parts of a "number" or a "date" that vary among the `rows`, of which none is a gap."""
    values, weights = values[rows], None if weights is None else weights[rows]
    for part in ("value", *(CYCLES if kind == "date" else ())):
        x = part_of(values, part)
        if part == "weekday":
            levels = tuple(map(float, np.flatnonzero(support.is_frequent(x.astype(int), 7, rows))))
            if levels and np.ptp(x):
                yield Feature("category", position, part, count=FIRST_CODE + len(levels), levels=levels)
            continue
        x = support.blurred(x, rows)
        low, center, high = _quantiles(x / 2, weights, [0.25, 0.5, 0.75])
        noise = max(ROUNDING * abs(center), np.finfo(float).tiny)
        spread = high - low
        if spread <= noise:  # most values are one, so the others' usual distance from it must do
            distances = np.abs(x / 2 - center)
            differ = distances > noise
            if not differ.any():
                continue
            (spread,) = _quantiles(distances[differ], None if weights is None else weights[differ], [0.5])
        yield Feature("number", position, part, 2 * center, min(2 * spread, float(np.finfo(float).max)))


def _quantiles(values: np.ndarray, weights: Any, shares: list[float]) -> list[float]:
    """A weight counts as that many copies of a row. The median of an even number is the mean of the middle two."""
    if weights is None:
        values, totals = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        order = np.argsort(values)
        values, totals = values[order], np.cumsum(weights[order])
    below, above = (values[np.searchsorted(totals, totals[-1] * np.array(shares), side)] for side in ("left", "right"))
    return list(map(float, below / 2 + above / 2))
