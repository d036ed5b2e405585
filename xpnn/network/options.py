"""The types of a network's options, and a default for the functions that find those options elsewhere."""

import enum
from typing import Any, Final, Literal, TypeAlias

from numpy.typing import DTypeLike

BackendName: TypeAlias = Literal["numpy", "cupy", "torch", "auto"]
FloatType: TypeAlias = Literal["float32", "float64"] | DTypeLike
Precision: TypeAlias = Literal["full", "tf32", "bf16"]
Compile: TypeAlias = bool | Literal["auto"]


class Unset(enum.Enum):
    """An option that the caller left out. None cannot say that, since it is a value of `device` and of `seed`."""

    UNSET = enum.auto()

    def __repr__(self) -> str:
        return "<unset>"


UNSET: Final = Unset.UNSET


def given_options(**options: Any) -> dict[str, Any]:
    """Those that the caller did not leave out."""
    return {name: value for name, value in options.items() if value is not UNSET}
