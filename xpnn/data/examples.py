"""A user's inputs, targets and weights, checked together and named as the engines know them."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from xpnn import checks
from xpnn.backend import Array, Arrays, Backend
from xpnn.data.columns import Columns


def engine_name(key: str) -> str:
    """What a batch calls the target `key`. The prefix keeps a user's names apart from "X" and "weight"."""
    return key if key == "y" else f"y.{key}"


@dataclass(slots=True)
class Checker:
    """The checks of one call. They apply to all of its data at once, or to one window or chunk after the other."""

    inputs: Callable[[str, Any], Array]
    """From a name for messages and a user's X to the matrix that the engines take."""
    target_names: tuple[str, ...]
    """The keys of the user's dict `y`. With none, X stands alone. With one, `y` may be that array itself."""
    targets: Callable[[str, Array], Array]
    """From a name for messages and a real matrix with a row per example to the one that the engines take."""
    backend: Backend
    dtype: str
    columns: Columns
    suffix: str = ""
    """Follows each array's name in messages, as in "X_val"."""
    trains: bool = False
    """Whether the network is to remember the names of these columns."""
    mean_weight: float | None = None
    """That of all the data, where the checks see only a part of it."""

    def named(self, X: Any, y: Any, sample_weight: Any = None, place: str = "") -> dict[str, Any]:
        """The user's arrays by their engine names, with their columns in the network's order. No value is checked."""
        given = {"X": X} | {engine_name(key): array for key, array in self._by_key(y, f"y{self.suffix}{place}").items()}
        for name, table in given.items():
            given[name] = self.columns.matched(name, self.label(name, place), table, self.backend, trains=self.trains)
        return given if sample_weight is None else given | {"weight": sample_weight}

    def _by_key(self, y: Any, name: str) -> dict[str, Any]:
        needed = self.target_names
        if isinstance(y, Mapping):
            given = {key: array for key, array in y.items() if array is not None}
            if set(given) != set(needed):
                raise ValueError(_mismatch(name, list(given), needed))
            return {key: given[key] for key in needed}
        if len(needed) == (0 if y is None else 1):
            return dict.fromkeys(needed, y)
        if not needed:
            raise TypeError(f"{name} is given, but the loss takes X alone. Leave {name} out.")
        wanted = "the targets" if len(needed) == 1 else f"a dict with the arrays {_listed(needed)}"
        raise TypeError(f"{name} is {'missing' if y is None else 'a single array'}, but the loss needs {wanted}.")

    def label(self, name: str, place: str = "") -> str:
        """What messages call the array that the engines know as `name`."""
        if name.startswith("y."):
            return f"y{self.suffix}[{name[2:]!r}]{place}"
        return f"{'sample_weight' if name == 'weight' else name}{self.suffix}{place}"

    def checked(self, given: Mapping[str, Any], place: str = "") -> Arrays:
        """What `named` gives, or some rows of it, as the engines take it. What is on the host stays there."""
        data = {"X": self.inputs(f"X{self.suffix}{place}", given["X"])}
        examples, backend = data["X"].shape[0], self.backend
        with backend.active():
            for key in self.target_names:
                name = engine_name(key)
                label = self.label(name, place)
                array = checks.per_example(label, given[name], backend, examples)
                data[name] = self.targets(label, array)
            if "weight" in given:
                weights = checks.sample_weights(self.label("weight"), given["weight"], backend, examples)
                mean = mean_of(weights) if self.mean_weight is None else self.mean_weight
                data["weight"] = checks.cast(weights / (mean or 1.0), self.dtype)  # all zero: they teach nothing
        return data


def mean_of(weights: Array) -> float:
    """The mean of checked weights, also where their sum would overflow."""
    xp = checks.namespace(weights)
    largest = float(xp.max(weights))
    return largest and largest * float(xp.mean(weights / largest))


def _mismatch(name: str, given: list[Any], needed: tuple[str, ...]) -> str:
    missing, extra = [key for key in needed if key not in given], [key for key in given if key not in needed]
    causes = []
    if missing:
        causes.append(f"lacks {_listed(missing)}")
    if extra:
        causes.append(f"has {_listed(extra)} to spare")
    close = [(key, match) for key in extra for match in difflib.get_close_matches(str(key).lower(), missing, n=1)]
    hint = f" Did you mean {close[0][1]!r} for {close[0][0]!r}?" if close else ""
    takes = f"the arrays {_listed(needed)}" if needed else "X alone"
    return f"{name} {' and '.join(causes)}. The loss takes {takes}.{hint}"


def _listed(keys: Any) -> str:
    return ", ".join(map(repr, keys))
