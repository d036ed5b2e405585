"""A loss that is any function of the network and the data, derivatives included."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Backend, to_numpy
from xpnn.compiler.purity import pure
from xpnn.nn.base import Loss


@pure
@dataclass(frozen=True)
class Objective(Loss):
    """`function(xp, net, X, ...)` gives a row with each example's loss. It may call `net`, and take `derivative`s.

    Its further parameters without a default are arrays that come with X, by name. Those that `learn` maps to a
    starting value, a number or a flat list, are unknowns that are trained with the weights. Each arrives as a column.
    """

    function: Callable[..., Array]
    learn: Any = ()

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, type):
            raise TypeError(f"An Objective takes a function of (xp, net, X), but it was given {self.function!r}.")
        if not isinstance(self.learn, Mapping | tuple):
            raise TypeError(f'learn must map names to starting values, as {{"nu": 0.1}} does, not {self.learn!r}.')
        named = [parameter.name for parameter in self._further_parameters()]
        for name in dict(self.learn):
            if name not in named:
                raise ValueError(
                    f"learn names {name!r}, but {self.name} has no such parameter after (xp, net, X). Add one."
                )
        checks.set_frozen(self, learn=tuple((name, _start(name, value)) for name, value in dict(self.learn).items()))

    def __repr__(self) -> str:
        return f"Objective({self.name}{f', learn={dict(self.learn)}' if self.learn else ''})"

    @property
    def name(self) -> str:
        """The function's, for messages."""
        function = getattr(self.function, "func", self.function)
        return str(getattr(function, "__name__", type(function).__name__))

    def _further_parameters(self) -> list[inspect.Parameter]:
        signature = inspect.signature(self.function)
        try:
            first = signature.bind_partial("xp", "net", "X").arguments
        except TypeError:
            raise TypeError(f"An Objective's function takes (xp, net, X), but {self.name} takes {signature}.") from None
        by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        return [each for each in signature.parameters.values() if each.name not in first and each.kind in by_name]

    def array_names(self) -> tuple[str, ...]:
        """The arrays that have to come with X."""
        needed = (each.name for each in self._further_parameters() if each.default is each.empty)
        return tuple(name for name in needed if name not in dict(self.learn))

    def settings(self) -> tuple[str, ...]:
        """The parameters that keep their default, or the value that a `functools.partial` gave them."""
        optional = (each.name for each in self._further_parameters() if each.default is not each.empty)
        return tuple(name for name in optional if name not in dict(self.learn))

    def unknowns(self) -> Arrays:
        """The starting value of each, as a column."""
        return {name: np.reshape(start, (-1, 1)) for name, start in self.learn}


def _start(name: str, value: Any) -> float | tuple[float, ...]:
    label = f"learn[{name!r}]"
    array = to_numpy(checks.real_array(label, value, Backend()))
    if array.ndim > 1 or not array.size:
        raise ValueError(f"{label} has the shape {array.shape}, but an unknown is a number or a flat list of them.")
    numbers = tuple(checks.number(label, float(number), "(-inf, inf)") for number in array.ravel())
    return numbers if array.ndim else numbers[0]
