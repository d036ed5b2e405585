"""Examples that come as a series of (X, y) chunks, such as the row groups of a Parquet file."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from xpnn.backend import Arrays
from xpnn.checks import is_sparse
from xpnn.data import windows
from xpnn.data.drift import Drift
from xpnn.data.examples import Checker
from xpnn.data.sources import Part, Parts, Reading, Sliced, Source, is_empty, on_host, stacked, whole
from xpnn.data.spill import Spill

# Chunks count as sorted if the targets of their windows drift this far. A slight drift is worth a temporary copy, but
# not an error. It is also what is left where many sorted chunks meet in a window at random, which is mixing enough.
SLIGHT_DRIFT, STRONG_DRIFT = 0.02, 0.1
MANY_CHUNKS = 100
WINDOWS_SURVEYED = 32  # of chunks that are fetched in random order, and so are a fair sample


class Chunks(Source):
    """A series of (X, y), which is read in random order if it is a sequence.

    Whenever the chunks fill a window, a random half of its rows is trained on, and the rest wait to mix with the next.
    Chunks that this would leave sorted are copied to a temporary file in each epoch, and shuffled as any file is.
    """

    examples = None

    def __init__(self, chunks: Any, checker: Checker, classes: int) -> None:
        self._chunks, self._checker, self._classes = chunks, checker, classes
        self._is_sorted: bool | None = None
        self._widths: dict[str, int] = {}
        if checker.trains and is_sequence(chunks) and len(chunks):
            self._checked(0, chunks[0])  # the first chunk's column names count, whichever an epoch reads first

    def parts(self, batch_size: int = 1, rng: np.random.Generator | None = None) -> Parts:
        self._checker.backend.synchronize()  # a device may still be computing chunks, which another thread reads
        if rng is None:
            return windows.read_ahead(_mixed(self._all(None), batch_size, None))
        read = self._once if isinstance(self._chunks, Iterator) else self._shuffled
        return windows.read_ahead(read(batch_size, rng))

    def sample(self) -> Arrays:
        return {} if isinstance(self._chunks, Iterator) else super().sample()

    def _once(self, batch_size: int, rng: np.random.Generator) -> Reading:
        drift = Drift()
        for part in _mixed(self._all(rng), batch_size, rng):
            if part is not None and drift.of(part) > STRONG_DRIFT:
                raise ValueError(
                    "The chunks are sorted, so the network would forget the earlier ones, and an iterator cannot be "
                    "read again to shuffle them. Pass a list or an object whose __iter__ starts anew, or pass "
                    "shuffle=False to train in their order."
                )
            yield part

    def _shuffled(self, batch_size: int, rng: np.random.Generator) -> Reading:
        if self._is_sorted is None:
            self._is_sorted = yield from self._survey()
        if not self._is_sorted:
            yield from _mixed(self._all(rng), batch_size, rng)
            return
        with Spill() as spill:
            rows = values = 0
            for data in self._all(None):
                if data:
                    spill.append(data)
                    rows, values = rows + data["X"].shape[0], values + _values(data)
                del data
                yield None
            if rows:
                window = max(1, windows.VALUES_PER_WINDOW * rows // max(1, values))
                yield from Sliced(spill.arrays, dict, self._classes, window).reading(batch_size, rng)

    def _survey(self) -> Generator[None, None, bool]:
        """Whether mixing leaves the rows sorted. It mixes them for a trial, alike for every seed and epoch."""
        rng, drift, chunks, parts, tolerated = np.random.default_rng(0), Drift(), 0, 0, SLIGHT_DRIFT
        is_random = is_sequence(self._chunks)
        with contextlib.closing(_mixed(self._all(rng), 1, rng)) as trial:
            for part in trial:
                if part is None:
                    chunks += 1
                    yield None
                    continue
                if not parts and is_random and chunks >= MANY_CHUNKS:
                    tolerated = STRONG_DRIFT
                if drift.of(part) > tolerated:
                    return True
                parts += 1
                if parts == WINDOWS_SURVEYED and is_random:
                    break
        return False

    def _all(self, rng: np.random.Generator | None) -> Iterator[Arrays]:
        """Each chunk's checked arrays, of which an empty chunk has none."""
        if not is_sequence(self._chunks):
            return (self._checked(number, chunk) for number, chunk in enumerate(self._chunks))
        numbers = range(len(self._chunks)) if rng is None else rng.permutation(len(self._chunks)).tolist()
        return (self._checked(number, self._chunks[number]) for number in numbers)

    def _checked(self, number: int, chunk: Any) -> Arrays:
        if not self._checker.target_names and not is_pair(chunk):
            chunk = chunk[0] if isinstance(chunk, tuple) and len(chunk) == 1 else chunk, None
        if not isinstance(chunk, tuple | list) or len(chunk) != 2:
            length = f" of length {len(chunk)}" if isinstance(chunk, tuple | list) else ""
            raise TypeError(
                f"Without y, X must be a series of (X, y) pairs, but its item {number} is a "
                f"{type(chunk).__name__}{length}."
            )
        place = f" of chunk {number}"
        given = self._checker.named(chunk[0], chunk[1], place=place)
        if all(map(is_empty, given.values())):
            return {}
        data = self._checker.checked(
            {name: on_host(array) if hasattr(array, "__dlpack__") else array for name, array in given.items()}, place
        )
        for name, array in data.items():
            width = self._widths.setdefault(name, array.shape[1])
            if array.shape[1] != width:
                raise ValueError(
                    f"{self._checker.label(name, place)} has {array.shape[1]} columns, but another chunk has {width}. "
                    "Give it in one way, such as all class indices or all probabilities."
                )
        return {name: on_host(array) for name, array in data.items()}


def is_sequence(chunks: Any) -> bool:
    """Whether the chunks can be fetched by their numbers."""
    return hasattr(chunks, "__len__") and hasattr(chunks, "__getitem__") and not isinstance(chunks, Mapping)


def is_pair(item: Any) -> bool:
    """Whether `item` is an (X, y), and not two rows of a table."""
    return isinstance(item, tuple | list) and len(item) == 2 and is_matrix(item[0])


def is_matrix(item: Any) -> bool:
    """Whether `item` is a table, or a list of rows."""
    if isinstance(item, tuple | list):
        return bool(item) and (isinstance(item[0], tuple | list) or len(getattr(item[0], "shape", ())) == 1)
    return len(getattr(item, "shape", ())) == 2


def _mixed(chunks: Iterable[Arrays], batch_size: int, rng: np.random.Generator | None) -> Reading:
    """Parts in which neighbouring chunks mix, and a None after each chunk."""
    waiting: list[Arrays] = []
    rows = values = 0
    for data in chunks:
        if data:
            rows, values = rows + data["X"].shape[0], values + _values(data)
            if rows < 2 * batch_size or values < windows.VALUES_PER_WINDOW:
                waiting.append({name: array.copy() for name, array in data.items()})  # a reader may reuse its own
            else:
                data, waiting = _joined([*waiting, data]), []
                order = np.arange(rows, dtype=np.int64) if rng is None else rng.permutation(rows)
                order, rest = np.split(order, [rows // (2 * batch_size) * batch_size])
                waiting = [{name: array[rest] for name, array in data.items()}]
                rows, values = len(rest), _values(waiting[0])
                yield Part(data, order)
        yield None
    if rows:
        yield whole(_joined(waiting), rng)


def _values(data: Arrays) -> int:
    """How much of a window these rows fill. An entry of a sparse matrix has an index too."""
    return sum(2 * array.nnz if is_sparse(array) else array.size for array in data.values())


def _joined(chunks: list[Arrays]) -> Arrays:
    return {name: stacked([chunk[name] for chunk in chunks]) for name in chunks[0]}
