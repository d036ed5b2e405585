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

from xpnn.estimators.tabular.reading.column import AmbiguousColumnError, Column, tidy

PLAIN_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－", "0123456789.,-")
TRUTH_VALUES = {"true": 1.0, "false": 0.0}
# A leading zero, more digits than a float holds, V45 beside 250.1, or 11b beside 11.
CODE = re.compile(r"0\d+|\+?\d{17,}|[A-Z]{1,2}\d[\d.]*|\d+([a-z]|[A-Z]+)")
CODE_SHARE, FEWEST_CODES = 0.02, 5  # of the distinct values. Either shows that the other digits are codes too
CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s?([AP]M)?", re.IGNORECASE)
LAP = re.compile(r"(\d{1,3}):([0-5]\d\.\d+)")  # only seconds have decimals
# A sign, a unit such as "$", the sign again, the digits with their separators, and a unit such as "kg".
PARTS = re.compile(r"([-+−–]?)(\D{0,6}?)([-+−–]?)([.,]?\d(?:[\d.,'’_\s]*\d)?(?:[eE][-+]?\d+)?)(\D{0,12})")
# By decimal mark. Groups have three digits, or in India two before the last.
DIGITS = {
    mark: re.compile(rf"([1-9]\d{{0,2}}([{other}'’_\s])(\d\d\d?\2)*\d{{3}}|\d*)(\{mark}\d+)?([eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}
SEPARATORS = re.compile(r"[^-+\deE.]")
FEWEST_MEASUREMENTS = 16  # fewer, such as "36 months" and "60 months", lose nothing as categories
POWERS = {"k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "bn": 9, "billion": 9, "t": 12, "trillion": 12}
POWER = re.compile(rf"(?<=\d)\s?((?a:{'|'.join(POWERS)}))\b", re.IGNORECASE)
SURE_POWER = re.compile(r"\d\s?([kK]|[a-z]+illion)\b|\.\d+\s?[MB]\b")  # 5m may be metres, and 11B a seat


HOW_TO_CONVERT = "Convert it: pandas.read_csv takes decimal= and thousands=, and Polars' takes decimal_comma=."


@dataclass(frozen=True)
class NumberFormat:
    """How a column writes its numbers, and whether they are "numbers", "durations" or, in old models, "either"."""

    kind: ClassVar[str] = "number"
    holds: str = "numbers"
    decimal_mark: str = ""
    """Empty unless the training rows showed it."""
    unit: str = ""
    is_abbreviated: bool = False
    """Whether letters stand for powers of ten, as in $820K and $3.5M."""

    @classmethod
    def find(cls, column: Column) -> Self | None:
        """The format of a column of numbers or durations, which may have words among them. None for any other."""
        if column.labels is None:
            return cls(column.holds)
        texts = [label for label, _ in column.sample if isinstance(label, str)]
        if column.sample and sum(text.lower() in TRUTH_VALUES for text in texts) == len(column.sample):
            return cls()
        are_laps = any(map(LAP.fullmatch, texts)) and not any(map(CLOCK.fullmatch, texts))
        if not are_laps and column.is_of_kind(lambda label: cls("durations").read(label) is not None):
            _refuse_mixed_clocks(column, texts)
            return cls("durations")
        is_abbreviated = any(POWER.search(text) and (SURE_POWER.search(text) or _is_money(text)) for text in texts)
        is_abbreviated &= len(texts) >= FEWEST_MEASUREMENTS or not all(map(str.isalnum, texts))  # 401k beside 403b
        texts = [POWER.sub("", text) if is_abbreviated else _without_minutes(text) for text in texts]
        parts = [found for text in texts if (found := PARTS.fullmatch(_with_sign(text)))]
        units = Counter(map(_unit, parts))
        # A bare number means the same beside "$12", but not beside "<5" or "3+".
        unit = max(sorted(units), key=lambda each: units[each] + units[""] * _is_money(each), default="")
        parts = [found for found in parts if _unit(found) in (unit, "")]
        if _are_codes(texts, unit) or not _is_unit(unit, parts):
            return None
        marks = _decimal_marks([found[4] for found in parts])
        form = cls("numbers", marks[0], unit, is_abbreviated)
        bare = set() if not unit or _is_money(unit) else set(filter(PLAIN_NUMBER.fullmatch, texts))
        if not column.is_of_kind(lambda label: label not in bare and form.read(label) is not None):
            return None
        if len(marks) > 1:
            found = next(found for found in parts if "." in found[4])
            raise AmbiguousColumnError(
                f"Column {column.name!r} holds numbers such as {found[0]!r}, which is ambiguous: it may be "
                f"{_value(found[4], '.'):g} or {_value(found[4], ','):g}. {HOW_TO_CONVERT}"
            )
        return form

    @property
    def remedy(self) -> str:
        """For a value that is not in this format."""
        return "Write it in that unit, or leave it empty." if self.unit else HOW_TO_CONVERT

    def takes(self, holds: str) -> bool:
        """Whether a column of that dtype means the same. A bare number for a percentage may be 15 or 0.15."""
        return "dates" not in holds and self.holds in (holds, "either") and "%" not in self.unit

    def read(self, label: Any) -> float | None:
        """A label as a float, or None if it is not in this format."""
        if isinstance(label, (str, bytes)):
            text = tidy(label)
            number = self._text(text if text.isascii() else text.translate(FULL_WIDTH))
            return number if number is not None and math.isfinite(number) else None  # "inf" is a word
        if isinstance(label, (float, int, numbers.Real, decimal.Decimal)) and self.takes("numbers"):
            try:
                return float(label)
            except OverflowError:
                return math.inf
        if isinstance(label, dt.time) and self.takes("durations"):
            return label.hour * 3600 + label.minute * 60 + label.second + label.microsecond / 1e6
        return label.total_seconds() if isinstance(label, dt.timedelta) and self.takes("durations") else None

    def read_all(self, labels: tuple[Any, ...]) -> np.ndarray:
        """A float for each label, or NaN if it is not in this format."""
        return np.array(list(map(self.read, labels)), float)

    def __str__(self) -> str:
        text = "durations" if self.holds == "durations" else "numbers"
        text += f" like {self.unit.replace('0', '12')!r}" if self.unit else ""
        return text + (" with a decimal comma" if self.decimal_mark == "," else "")

    def _text(self, text: str) -> float | None:
        if self.holds != "numbers" and ((seconds := clock(text)) is not None or self.holds == "durations"):
            return seconds
        text = text if self.unit else _without_minutes(text)
        if self.decimal_mark != "," and "%" not in self.unit and PLAIN_NUMBER.fullmatch(text):
            return float(text)
        if self.is_abbreviated and (power := POWER.search(text)):
            number = self._text(POWER.sub("", text))
            return None if number is None else number * 10.0 ** POWERS[power[1].casefold()]
        parts = PARTS.fullmatch(text if "(" in self.unit else _with_sign(text))  # older models took it for a unit
        if not parts:
            return TRUTH_VALUES.get(text.lower())
        unit = _unit(parts)
        if unit != self.unit and (unit or "%" in self.unit):
            return None
        marks = self.decimal_mark or ".,"
        readings = [_value(parts[4], mark) for mark in marks if DIGITS[mark].fullmatch(parts[4])]
        if not readings or (readings[0] != readings[-1] and not ("," in parts[4] and _is_money(unit))):
            return None
        return (-1 if (parts[1] + parts[3]).strip("+") else 1) * readings[0]


def refuse_infinity(name: str, values: np.ndarray, remedy: str) -> None:
    """Raise for the first infinite value. NaN passes, since it stands for a gap."""
    if np.isinf(values).any():
        row = int(np.argmax(np.isinf(values)))
        raise ValueError(f"{name} holds {values[row]} (row {row}), but a network cannot work with infinity. {remedy}")


def _are_codes(texts: list[str], unit: str) -> bool:
    """Whether enough of them are codes. 12g and 64GB are none where that is the usual unit, but 1990WON is."""
    usual = (unit[1:],) if re.fullmatch("0[A-Za-z]{1,2}", unit) else ()
    codes = sum(bool(CODE.fullmatch(text)) and not text.endswith(usual) for text in texts)
    return codes > 0 and codes >= min(FEWEST_CODES, CODE_SHARE * len(texts))


def _is_unit(unit: str, parts: list[re.Match[str]]) -> bool:
    """Whether what stands around the digits leaves them a quantity, unlike the name in "shop 12"."""
    before, _, after = unit.partition("0")
    is_currency = re.fullmatch(r"[A-Z]{3}|R[sp]\.?|kr\.?", before + after)
    if _is_money(unit) or (is_currency and not all(each[4].isdigit() for each in parts)):
        return True
    is_named = any(map(str.isalpha, before)) or "#" in before
    return not is_named and (len(parts) >= FEWEST_MEASUREMENTS or unit in ("", "0%"))


def _is_money(text: str) -> bool:
    return any(unicodedata.category(character) == "Sc" for character in text)


def _with_sign(text: str) -> str:
    """Accountants write a loss as (12)."""
    return f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text


def _refuse_mixed_clocks(column: Column, texts: list[str]) -> None:
    clocks = [found for text in texts if (found := CLOCK.fullmatch(text)) and not found[5]]
    short = [found[0] for found in clocks if found[4] is None]
    if 0 < len(short) < len(clocks):
        raise AmbiguousColumnError(
            f"Column {column.name!r} holds times with and without seconds, so {short[0]!r} is ambiguous: it may be "
            "hours or minutes. Convert it to durations."
        )


def _without_minutes(text: str) -> str:
    """Lap times get minutes only when they need them, so 1:02.5 is the number after 59.5."""
    return str(int(lap[1]) * 60 + float(lap[2])) if ":" in text and (lap := LAP.fullmatch(text)) else text


def clock(text: str) -> float | None:
    """A time of day such as "7:30 PM", or a duration such as "1:24.5" or as pandas prints it, in seconds."""
    if LAP.fullmatch(text):
        return float(_without_minutes(text))
    if not (found := CLOCK.fullmatch(text)):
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


def _decimal_marks(digits: list[str]) -> list[str]:
    """The mark with which most of the digits are numbers, "" if none shows, and both if it is ambiguous."""
    marked = [text for text in digits if "." in text or "," in text]
    point, comma = ({text for text in marked if DIGITS[mark].fullmatch(text)} for mark in ".,")
    if len(point) != len(comma) or not point:
        return ["." if len(point) > len(comma) else "," if comma else ""]
    # 1,783 has thousands, and 7.670 has decimals if all the others have them too.
    has_decimals = len(marked) == len(digits) or point != comma or "," in "".join(point)
    return ["."] if has_decimals else [".", ","]
