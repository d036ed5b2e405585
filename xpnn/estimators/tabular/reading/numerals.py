"""Numbers and durations, also as text. What has one reading is read, and what has several is refused."""

import datetime as dt
import decimal
import math
import numbers
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from xpnn.estimators.tabular.reading.column import Column, tidy

PLAIN_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
TRUTH_VALUES = {"true": 1.0, "false": 0.0}
CODE = re.compile(r"0\d+|\+?\d{17,}")  # a leading zero, or more digits than a float holds
CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s?([AP]M)?", re.IGNORECASE)
# A sign, a unit such as "$", the sign again, the digits with their separators, and a unit such as "kg".
PARTS = re.compile(r"([-+−–]?)(\D{0,6}?)([-+−–]?)([.,]?\d(?:[\d.,'’_\s]*\d)?(?:[eE][-+]?\d+)?)(\D{0,12})")
# By decimal mark. Groups have three digits, or in India two before the last.
DIGITS = {
    mark: re.compile(rf"([1-9]\d{{0,2}}([{other}'’_\s])(\d\d\d?\2)*\d{{3}}|\d*)(\{mark}\d+)?([eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}
SEPARATORS = re.compile(r"[^-+\deE.]")
# A few measurements, such as "36 months" and "60 months", lose nothing as categories. Seat numbers have more "units".
FEWEST_MEASUREMENTS, MOST_UNITS = 16, 3
LETTERED_CODE, FEWEST_CODES = re.compile(r"[A-Z]{1,2}\d[\d.]*"), 5  # diagnoses such as V45 beside 250.1 and 428


@dataclass(frozen=True)
class NumberFormat:
    """How a column writes its numbers, and whether they are "numbers" or "durations"."""

    kind: ClassVar[str] = "number"
    holds: str = "numbers"
    decimal_mark: str = ""
    """Empty unless the training rows showed it."""
    unit: str = ""

    @classmethod
    def find(cls, column: Column, otherwise: str) -> Self:
        """The one format of a column of numbers. `otherwise` ends the message if there are several."""
        if column.labels is None:
            return cls(column.holds)
        if column.nearly_all(_is_duration):
            clocks = [found for x, _ in column.sample if isinstance(x, str) and (found := CLOCK.fullmatch(x))]
            if len({found[4] is None for found in clocks}) > 1:
                raise ValueError(
                    f"Column {column.name!r} holds times with and without seconds, so "
                    f"{next(found[0] for found in clocks if found[4] is None)!r} is ambiguous: it may be hours or "
                    f"minutes. Convert it to durations. {otherwise}"
                )
            return cls("durations")
        texts = {i: x for i, x in enumerate(map(tidy, column.labels)) if isinstance(x, str)}
        parts = {i: found for i, text in texts.items() if (found := PARTS.fullmatch(text))}
        units = Counter(map(_unit, parts.values()))
        if len(units) > 1:
            rarest = min(filter(None, units), key=units.__getitem__)
            stray = column.example(next(i for i, found in parts.items() if _unit(found) == rarest))
            raise ValueError(
                f"Column {column.name!r} holds numbers, but only some are written like {stray}. "
                f"{HOW_TO_CONVERT} {otherwise}"
            )
        digits = {i: found[4] for i, found in parts.items()}
        return cls("numbers", _decimal_mark(column, digits, otherwise), next(iter(units), ""))

    def takes(self, holds: str) -> bool:
        """Whether a column of that dtype means the same. A bare number for a percentage may be 15 or 0.15."""
        return holds == self.holds and "%" not in self.unit

    def read(self, label: Any) -> float | None:
        """A label as a float, or None if it is not in this format."""
        if isinstance(label, (str, bytes)):
            text = tidy(label)
            seconds = None if self.holds == "numbers" else _clock(text)
            return seconds if seconds is not None or self.holds == "durations" else self._number(text)
        if isinstance(label, (float, int, numbers.Real, decimal.Decimal)) and self.takes("numbers"):
            try:
                return float(label)
            except OverflowError:
                return math.inf
        if isinstance(label, dt.time) and self.takes("durations"):
            return label.hour * 3600 + label.minute * 60 + label.second + label.microsecond / 1e6
        return label.total_seconds() if isinstance(label, dt.timedelta) and self.takes("durations") else None

    def read_all(self, column: Column, otherwise: str) -> np.ndarray:
        """A float for each row of a column of labels. `otherwise` ends the message if one is not in this format."""
        values = list(map(self.read, column.labels or ()))
        if None in values:
            raise ValueError(
                f"Column {column.name!r} is read as {self}, but it holds {column.example(values.index(None))}. "
                f"{HOW_TO_CONVERT} {otherwise}"
            )
        return column.spread(values, np.nan)

    def __str__(self) -> str:
        text = "durations" if self.holds == "durations" else "numbers"
        text += f" like {self.unit.replace('0', '12')!r}" if self.unit else ""
        return text + (" with a decimal comma" if self.decimal_mark == "," else "")

    def _number(self, text: str) -> float | None:
        if self.decimal_mark != "," and "%" not in self.unit and PLAIN_NUMBER.fullmatch(text):
            return float(text)
        parts = PARTS.fullmatch(text)
        if not parts:
            return TRUTH_VALUES.get(text.lower())
        unit = _unit(parts)
        if unit != self.unit and (unit or "%" in self.unit):
            return None
        readings = {_value(parts[4], mark) for mark in self.decimal_mark or DIGITS if DIGITS[mark].fullmatch(parts[4])}
        return (-1 if (parts[1] + parts[3]).strip("+") else 1) * readings.pop() if len(readings) == 1 else None


HOW_TO_CONVERT = (
    "Convert it: pandas.read_csv takes na_values=, decimal= and thousands=, Polars' takes null_values= and "
    "decimal_comma=, and pandas.to_numeric(column, errors='coerce') turns whatever is not a plain number into a gap."
)


def holds_numbers(column: Column) -> bool:
    """Whether the labels are nearly all numbers or durations, however they are written."""
    if column.sample and all(isinstance(x, str) and x.lower() in TRUTH_VALUES for x in map(tidy, column.labels or ())):
        return True
    texts = [x for x, _ in column.sample if isinstance(x, str)]
    if column.nearly_all(_is_duration):
        return True
    if sum(bool(LETTERED_CODE.fullmatch(text)) for text in texts) >= FEWEST_CODES:
        return False
    parts = [found for text in texts if (found := PARTS.fullmatch(text))]
    if len(parts) < FEWEST_MEASUREMENTS and len(set(map(_unit, parts))) > 1:  # bands, such as "1", "2" and "3+"
        with_units = {found[0] for found in parts if _unit(found)}
        return column.nearly_all(lambda label: label not in with_units and _is_number(label, are_measurements=False))
    units = {found[5].strip() for found in parts if any(map(str.isalpha, found[5]))}
    are_measurements = len(parts) >= FEWEST_MEASUREMENTS and len(units) <= MOST_UNITS
    return column.nearly_all(lambda label: _is_number(label, are_measurements))


def refuse_infinity(name: str, values: np.ndarray, remedy: str) -> None:
    """Raise for the first infinite value. NaN passes, since it stands for a gap."""
    if np.isinf(values).any():
        row = int(np.argmax(np.isinf(values)))
        raise ValueError(f"{name} holds {values[row]} (row {row}), but a network cannot work with infinity. {remedy}")


def refuse_codes(column: Column, otherwise: str) -> None:
    """Digits such as 01067 may be a number or a name."""
    for index, label in enumerate(map(tidy, column.labels or ())):
        if isinstance(label, str) and CODE.fullmatch(label):
            raise ValueError(
                f"Column {column.name!r} holds text such as {column.example(index)}, which may be a number or a code. "
                f"Convert numbers with .astype(float), or .cast(float) in Polars. {otherwise}"
            )


def _is_number(label: Any, are_measurements: bool) -> bool:
    if not isinstance(label, str):
        return isinstance(label, numbers.Real | decimal.Decimal)
    if PLAIN_NUMBER.fullmatch(label):
        return True
    parts = PARTS.fullmatch(label)
    if not parts or not any(form.fullmatch(parts[4]) for form in DIGITS.values()):
        return False
    before, after = parts[2], parts[5]
    if any(unicodedata.category(character) == "Sc" for character in before + after):  # a currency sign
        return True
    if not parts[4].isdigit() and re.fullmatch(r"[A-Z]{3}\s0|0\s[A-Z]{3}", f"{before}0{after}"):  # a currency's code
        return True
    is_named = any(map(str.isalpha, before)) or "#" in before  # such as "shop 12"
    return not is_named and (are_measurements or not any(map(str.isalpha, after)))


def _is_duration(label: Any) -> bool:
    return _clock(label) is not None if isinstance(label, str) else isinstance(label, dt.time | dt.timedelta)


def _clock(text: str) -> float | None:
    """A time of day such as "7:30 PM", or a duration as pandas prints it, in seconds."""
    found = CLOCK.fullmatch(text)
    if not found:
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups()[:4])
    if found[5]:
        hours = hours % 12 + 12 * (found[5].upper() == "PM")
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _unit(parts: re.Match[str]) -> str:
    """What stands around the digits, such as "$0" or "0kg"."""
    before, after = parts[2].strip(), parts[5].strip().removeprefix(".")
    return f"{before}0{after}" if before or after else ""


def _value(digits: str, mark: str) -> float:
    return float(SEPARATORS.sub("", digits if mark == "." else digits.replace(".", "").replace(",", ".")))


def _decimal_mark(column: Column, digits: dict[int, str], otherwise: str) -> str:
    """The mark with which all of the digits are numbers, or nothing if it makes no difference."""
    marked = {index: text for index, text in digits.items() if "." in text or "," in text}
    if not marked:
        return ""
    marks = [mark for mark, form in DIGITS.items() if all(map(form.fullmatch, marked.values()))]
    if len(marks) == 2 and len(marked) == len(digits) and "," not in "".join(marked.values()):
        return "."  # every number has three decimals
    if len(marks) == 2:
        index, text = next(iter(marked.items()))
        raise ValueError(
            f"Column {column.name!r} holds numbers such as {column.example(index)}, which is ambiguous: it may be "
            f"{_value(text, '.'):g} or {_value(text, ','):g}. {HOW_TO_CONVERT} {otherwise}"
        )
    return marks[0] if marks else "."  # reading then names what does not fit
