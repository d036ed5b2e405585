"""Numbers that stand for days: 20210104, or the serial numbers of spreadsheets."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from xpnn.estimators.tabular.reading.numerals import NumberFormat

SERIAL_OF_1970, MARCH_1968 = 25_569.0, -671.0  # the second in days since 1970
LOWEST_SERIAL, HIGHEST_SERIAL = 10_000, 73_050  # 1927 and 2099


@dataclass(frozen=True)
class DayFormat(NumberFormat):
    """Numbers that are read as dates."""

    kind: ClassVar[str] = "date"
    is_serial: bool = False

    @classmethod
    def instead_of(cls, form: Any, values: np.ndarray, y: np.ndarray, is_time: bool = False) -> Self | None:
        """The format in which all of some plain numbers are days, if their calendar then tells of the targets y.

        A time such as 20210104 needs no such evidence. As a number it would leap at the end of each month and year.
        """
        if form.holds != "numbers" or form.unit or not len(values) or values.min() < LOWEST_SERIAL:
            return None
        from xpnn.estimators.tabular.evidence import calendar_holds_up

        days = cls(**vars(form), is_serial=bool(values.max() <= HIGHEST_SERIAL))
        if np.any(days.is_invalid(values)):
            return None
        return days if (is_time and not days.is_serial) or calendar_holds_up(days.days(values), y) else None

    def days(self, x: Any) -> Any:
        """Since 1970, for an array, a float or a value in ONNX. Years count from March, so that leap days come last."""
        if self.is_serial:
            return x - SERIAL_OF_1970
        year, month = (x - 300) // 10_000, (x // 100 % 100 + 9) % 12
        return (year - 1968) * 365.25 // 1 + (month * 30.6 + 0.5) // 1 + x % 100 - 1 + MARCH_1968

    def is_invalid(self, x: Any) -> Any:
        """Whether numbers other than NaN are no days. From 1901 to 2099, every fourth year is a leap year."""
        if self.is_serial:
            return False
        month, is_too_late = x // 100 % 100, self.days(x) + 1 > self.days(x // 100 * 100 + 101)
        return (x < 1901e4) | (x > 2100e4) | (x % 1 > 0) | (x % 100 < 1) | (month < 1) | (month > 12) | is_too_late

    def __str__(self) -> str:
        return "serial numbers of days" if self.is_serial else "dates like 20210104"
