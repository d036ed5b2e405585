"""Examples that come as a series of (X, y) chunks, such as the row groups of a Parquet file."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from xpnn.backend import Arrays
from xpnn.checks import is_sparse
from xpnn.data import windows as slices
from xpnn.data.sources import Check, Part, Parts, Reading, Source, is_empty, on_host, shuffled, stacked

# Windows whose targets' distribution functions lie this much further apart than chance explains come from sorted rows.
TOLERATED_GAP = 0.3
TARGETS_COMPARED = 1000


class Chunks(Source):
    """A series of (X, y), which is read in random order if it is a sequence.

    Whenever the chunks fill a window, a random half of its rows is trained on, and the rest wait to mix with the next.
    """

    examples = None

    def __init__(self, chunks: Any, check: Check) -> None:
        self._chunks, self._check = chunks, check
        self._columns: list[Any] = []
        self._first_targets: np.ndarray | None = None
        self._has_warned = False

    def parts(self, batch_size: int = 1, rng: np.random.Generator | None = None) -> Parts:
        return slices.read_ahead(self._read(batch_size, rng))

    def _read(self, batch_size: int, rng: np.random.Generator | None) -> Reading:
        waiting: list[Arrays] = []
        rows = values = 0
        for number, chunk in self._numbered(rng):
            if data := self._checked(number, chunk):
                rows, values = rows + data["X"].shape[0], values + _values(data)
                if rows < 2 * batch_size or values < slices.VALUES_PER_WINDOW:
                    waiting.append({name: array.copy() for name, array in data.items()})  # a reader may reuse its own
                else:
                    data, waiting = _joined([*waiting, data]), []
                    order = np.arange(rows, dtype=np.int64) if rng is None else rng.permutation(rows)
                    order, rest = np.split(order, [rows // (2 * batch_size) * batch_size])
                    waiting = [{name: array[rest] for name, array in data.items()}]
                    rows, values = len(rest), _values(waiting[0])
                    if rng is not None:
                        self._warn_if_sorted(data["y"][order[:TARGETS_COMPARED]])
                    yield Part(data, order)
            yield None
        if rows:
            yield Part(_joined(waiting), shuffled(rows, rng))

    def _numbered(self, rng: np.random.Generator | None) -> Iterator[tuple[int, Any]]:
        if not is_sequence(self._chunks):
            return enumerate(self._chunks)
        numbers = range(len(self._chunks)) if rng is None else rng.permutation(len(self._chunks)).tolist()
        return ((number, self._chunks[number]) for number in numbers)

    def _checked(self, number: int, chunk: Any) -> Arrays | None:
        if not isinstance(chunk, tuple | list) or len(chunk) != 2:
            length = f" of length {len(chunk)}" if isinstance(chunk, tuple | list) else ""
            raise TypeError(
                f"Without y, X must be a series of (X, y) pairs, but its item {number} is a "
                f"{type(chunk).__name__}{length}."
            )
        if all(map(is_empty, chunk)):
            return None
        X, y = (on_host(array) if hasattr(array, "__dlpack__") else array for array in chunk)
        data = self._check(X, y, place=f" of chunk {number}")
        columns = list(getattr(X, "column_names", getattr(X, "columns", ())))  # Arrow's, or a DataFrame's
        self._columns = self._columns or columns
        for own, earlier in zip(columns, self._columns, strict=False):
            if own != earlier:
                raise ValueError(
                    f"X of chunk {number} has the column {own!r} where another chunk has {earlier!r}. "
                    "Give all chunks the same columns in the same order."
                )
        return data

    def _warn_if_sorted(self, y: np.ndarray) -> None:
        """Compare a sample of a window's targets with the first window's, by Kolmogorov's and Smirnov's distance."""
        targets = np.sort(y[:, 0] if y.shape[1] == 1 else y.argmax(axis=1))
        first = self._first_targets = targets if self._first_targets is None else self._first_targets
        points = np.concatenate([first, targets])
        now, then = (np.searchsorted(sample, points, side="right") / len(sample) for sample in (targets, first))
        chance = 2 * np.sqrt(1 / len(targets) + 1 / len(first))
        if np.abs(now - then).max() > TOLERATED_GAP + chance and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                "The chunks seem sorted by y, and only neighbours mix, so the network will forget the earlier ones. "
                "Copy them into a memory map, which is shuffled as a whole, or pass shuffle=False to keep their order.",
                RuntimeWarning,
                stacklevel=1,
            )


def is_sequence(chunks: Any) -> bool:
    """Whether the chunks can be fetched by their numbers."""
    return hasattr(chunks, "__len__") and hasattr(chunks, "__getitem__") and not isinstance(chunks, Mapping)


def _values(data: Arrays) -> int:
    """How much of a window these rows fill. An entry of a sparse matrix has an index too."""
    return sum(2 * array.nnz if is_sparse(array) else array.size for array in data.values())


def _joined(chunks: list[Arrays]) -> Arrays:
    if len({chunk["y"].shape[1] for chunk in chunks}) > 1:
        raise ValueError("Some chunks give y as class indices and others as probabilities. Give it in one way.")
    return {name: stacked([chunk[name] for chunk in chunks]) for name in chunks[0]}
