"""The names of a table's columns, by which later tables are put in the order of the first."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from xpnn import checks
from xpnn.backend import Backend

Names: TypeAlias = tuple[str, ...]

NAMES_SHOWN = 5


def names_of(table: Any) -> Names | None:
    """The column names of an Arrow table or of any library's data frame, as text. An array has none."""
    if isinstance(table, np.ndarray) or len(getattr(table, "shape", ())) != 2:
        return None
    labels = labels_of(table)
    return None if labels is None else tuple(map(str, labels))


def labels_of(table: Any) -> list[Any] | None:
    """The column labels of a table, as they are."""
    labels = getattr(table, "column_names" if type(table).__module__.startswith("pyarrow") else "columns", None)
    if labels is None:
        return None
    return list(labels.to_list() if hasattr(labels, "to_list") else labels)  # pandas iterates four times as slowly


def in_order(name: str, table: Any, known: Sequence[str] | None, backend: Backend) -> Any:
    """`table` with its columns in the order of `known`. If either has no names, the columns go by position."""
    if known is None:
        return table
    own = names_of(table)
    if own is None or own == tuple(known):
        return table
    if set(own) != set(known) and (_are_numbered(own) or _are_numbered(known)):
        return table
    if cause := _difference(own, known):
        raise ValueError(
            f"{name} {cause}. The network's columns are {_listed(known)}. Select or rename the columns, or pass an "
            "array, whose columns go by position."
        )
    place = {label: index for index, label in enumerate(own)}
    array = checks.real_array(name, table, backend)
    xp = checks.namespace(array)
    return xp.take(array, xp.asarray([place[label] for label in known], device=array.device), axis=1)


class Columns:
    """The column names of each array of one call: those that the network has, or else those of the first table."""

    def __init__(self, known: Mapping[str, Names]) -> None:
        self.names: dict[str, Names] = dict(known)
        """What the network should remember once it has trained. A series of chunks adds to it as it is read."""
        self._held_out: dict[str, Names] = {}

    def matched(self, key: str, name: str, table: Any, backend: Backend, *, trains: bool = True) -> Any:
        """`table`, which is the array `key` and in messages `name`, with its columns in the network's order."""
        own = names_of(table)
        if own is None:
            return table
        known = self.names.get(key)
        if known is None or (_are_numbered(known) and set(own) != set(known)):
            if not trains:
                known = self._held_out.setdefault(key, own)
            elif self._held_out.get(key, own) == own or _are_numbered(own) != _are_numbered(self._held_out[key]):
                known = self.names[key] = own
            else:  # a stream shows its names only after the validation data has been checked
                raise ValueError(
                    f"{name} has the columns {_listed(own)}, but the validation data has "
                    f"{_listed(self._held_out[key])}. Give both the same columns in the same order."
                )
        return in_order(name, table, known, backend)

    def share(self, gather: Callable[[Any], list[Any]]) -> None:
        """Refuse processes that train together on tables whose columns differ. One without rows takes the others'."""
        everyone = gather((self.names, self._held_out))
        for own, of_all in zip((self.names, self._held_out), zip(*everyone, strict=True), strict=True):
            for key, names in (item for of_rank in of_all for item in of_rank.items()):
                first = next(of_rank[key] for of_rank in of_all if key in of_rank)
                if names != first:
                    raise ValueError(
                        f"{key} has the columns {_listed(first)} on one rank and {_listed(names)} on another. "
                        "Give all ranks the same columns in the same order."
                    )
                own[key] = names


def _are_numbered(names: Sequence[str]) -> bool:
    """Whether these are what pandas or Polars makes up for a table without names."""
    return any(set(names) == {f"{prefix}{index}" for index in range(len(names))} for prefix in ("", "column_"))


def _difference(own: Sequence[str], known: Sequence[str]) -> str:
    """What keeps the columns from being matched, if anything does."""
    present, wanted, causes = Counter(own), Counter(known), []
    if missing := [label for label in wanted if label not in present]:
        causes.append(f"lacks {_listed(missing)}")
    if extra := [label for label in present if label not in wanted]:
        causes.append(f"has the unknown {'column' if len(extra) == 1 else 'columns'} {_listed(extra)}")
    repeated = [label for label, count in (present | wanted).items() if count > 1]
    if repeated and not causes:
        causes.append(f"cannot be matched by name, because several columns are called {_listed(repeated)}")
    return " and ".join(causes)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:NAMES_SHOWN])) + more
