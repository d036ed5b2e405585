"""A user's settings, made into Python's numbers and our pieces."""

import difflib
import numbers
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def choice(name: str, value: object, choices: Mapping[str, T]) -> T:
    """The entry of `choices` that `value` names."""
    if isinstance(value, str) and value in choices:
        return choices[value]
    close = difflib.get_close_matches(str(value).lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise ValueError(f"{name} is {value!r}, which is not one of {', '.join(map(repr, choices))}.{hint}")


def named_or_own(name: str, value: object, base: type[T], choices: Mapping[str, T]) -> T:
    """An instance of `base`, from itself or from its name in `choices`."""
    if isinstance(value, base):
        return value
    if isinstance(value, type) and issubclass(value, base):
        raise TypeError(f"{name} is the class {value.__name__}. Pass an instance: {value.__name__}(...).")
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a name or an instance of xpnn.{base.__name__}, but it is {value!r}.")
    return choice(name, value, choices)


def integer(name: str, value: object, at_least: int = 1) -> int:
    """A whole number, as Python's."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, but it is {value!r}.")
    if int(value) < at_least:
        raise ValueError(f"{name} must be at least {at_least}, but it is {value}.")
    return int(value)


def number(name: str, value: object, interval: str = "[0, inf)") -> float:
    """A number in `interval`, such as "[0, 1)". It comes back as Python's, since NumPy's would promote float32."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, but it is {value!r}.")
    x = float(value)
    low, high = map(float, interval[1:-1].split(","))
    if not ((low <= x if interval[0] == "[" else low < x) and (x <= high if interval[-1] == "]" else x < high)):
        raise ValueError(f"{name} must lie in {interval}, but it is {value}.")
    return x


def set_frozen(piece: object, /, **fields: object) -> None:
    """Store the checked values of a frozen dataclass's fields, from its `__post_init__`."""
    for name, value in fields.items():
        object.__setattr__(piece, name, value)
