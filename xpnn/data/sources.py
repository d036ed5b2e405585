"""Where an epoch's examples come from: memory, or a file that is read by slices."""

import contextlib
import math
import mmap
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpnn.backend import Array, Arrays, to_numpy
from xpnn.checks import is_sparse, scipy_if_sparse
from xpnn.data.windows import counting_rows_as, read_ahead, rows_per_window

Check: TypeAlias = Callable[[dict[str, Any]], Arrays]
"""From the same rows of a user's arrays, by their engine names, to checked data."""

# A window draws its blocks from this many stretches of the file, so that it is a fair sample even of a sorted one.
BLOCKS_PER_WINDOW, BLOCKS_PER_CLASS = 256, 4
# A store decompresses a whole chunk for each block that touches it, so there a block may be this many times larger.
LARGER_IN_A_STORE = 4
TOLERATED_REREADS = 8
SHUFFLED_BY_SORTING = 1 << 19  # With more rows, each swap of the usual shuffle misses the cache.


class Part(NamedTuple):
    """Some examples of an epoch: the rows of `data` that `order` lists, or all in turn."""

    data: Arrays
    order: np.ndarray | None = None

    @property
    def examples(self) -> int:
        return int(self.data["X"].shape[0]) if self.order is None else len(self.order)

    def runs(self, length: int) -> list["Part"]:
        """The same examples in parts of at most `length`."""
        examples = self.examples
        if examples <= length:
            return [self]
        order = np.arange(examples, dtype=np.int64) if self.order is None else self.order
        return [Part(self.data, order[start : start + length]) for start in range(0, examples, length)]


Parts: TypeAlias = contextlib.AbstractContextManager[Iterable[Part]]
Reading: TypeAlias = Generator[Part | None, None, None]


class Source:
    """The base of sources. By itself it is the empty shard of a rank."""

    examples: int | None = 0
    """None if that shows only by reading them all."""

    def parts(self, batch_size: int = 1, rng: np.random.Generator | None = None) -> Parts:
        """Every example once, shuffled by `rng` if there is one. All parts but the last hold whole batches."""
        return contextlib.nullcontext([])

    def contents(self) -> Parts:
        """Parts whose `data`, one after the other, is all of the data."""
        return self.parts()

    def sample(self) -> Arrays:
        """Some of the data, or nothing if there is none or looking would use it up."""
        with self.parts() as parts:
            return next(iter(parts), Part({})).data


class InMemory(Source):
    """Checked arrays, which are shuffled as a whole."""

    examples: int

    def __init__(self, data: Arrays) -> None:
        self.data, self.examples = data, int(data["X"].shape[0])

    def parts(self, batch_size: int = 1, rng: np.random.Generator | None = None) -> Parts:
        return contextlib.nullcontext([whole(self.data, rng)])


class Sliced(Source):
    """Arrays too large to load. Blocks from all over them are copied into a window, checked, and shuffled there."""

    examples: int

    def __init__(self, arrays: dict[str, Any], check: Check, classes: int, window: int | None = None) -> None:
        self._arrays, self._check, self.examples = arrays, check, int(arrays["X"].shape[0])
        self._largest_window = window or rows_per_window(*arrays.values())
        self._blocks_per_window = max(BLOCKS_PER_WINDOW, BLOCKS_PER_CLASS * classes)

    def parts(self, batch_size: int = 1, rng: np.random.Generator | None = None) -> Parts:
        return read_ahead(self.reading(batch_size, rng))

    def reading(self, batch_size: int, rng: np.random.Generator | None) -> Reading:
        """The parts, read in the caller's thread."""
        # Windows are of one size. A short last one would hold few blocks, and end each epoch on a lopsided sample.
        largest = self._largest_window
        windows = math.ceil(self.examples / max(largest, batch_size))
        window = batch_size * math.ceil(self.examples / windows / batch_size)
        blocks = [range(self.examples)] if rng is None else _spread(self.examples, windows, self._block(largest), rng)
        return self._read(_windows(blocks, window), rng)

    def _block(self, window: int) -> int:
        """The rows of a block: whole chunks of the store, where that leaves enough blocks in a window."""
        rows = max(1, window // self._blocks_per_window)
        chunk = (getattr(self._arrays["X"], "chunks", None) or [1])[0]
        chunk = chunk if isinstance(chunk, int) else max(chunk)  # Dask lists the size of each
        largest = max(1, window * LARGER_IN_A_STORE // self._blocks_per_window)
        if chunk > TOLERATED_REREADS * largest:
            warnings.warn(
                f"X is stored in chunks of {chunk} rows, so a shuffled epoch reads each about {chunk // largest} times."
                f" Store it in chunks of at most {largest} rows or, if its order is random, pass shuffle=False.",
                RuntimeWarning,
                stacklevel=2,
            )
        return min(largest, max(1, rows // chunk) * chunk)

    def _read(self, windows: Iterable[list[range]], rng: np.random.Generator | None) -> Reading:
        for blocks in windows:
            pieces = []
            for block in blocks:
                pieces.append([on_host(array[block.start : block.stop]) for array in self._arrays.values()])
                yield None
            window = [stacked(column) if len(column) > 1 else column[0] for column in zip(*pieces, strict=True)]
            del pieces
            with counting_rows_as(_rows(blocks)):
                data = self._check(dict(zip(self._arrays, window, strict=True)))
            del window
            yield whole(data, rng)


class Mapped(Sliced):
    """A memory map that the engines read where it lies. Its windows have the rows that copied ones would."""

    def __init__(self, arrays: dict[str, Any], check: Check, classes: int) -> None:
        super().__init__(arrays, check, classes)
        self._data = check(arrays)

    def contents(self) -> Parts:
        return contextlib.nullcontext([Part(self._data)])

    def _read(self, windows: Iterable[list[range]], rng: np.random.Generator | None) -> Reading:
        X = self._data["X"]
        rows_per_page = max(1, mmap.PAGESIZE // max(1, abs(X.strides[0])))
        for blocks in windows:
            rows = _rows(blocks)
            # To touch each page brings it from the disk now, and not while the engine waits.
            X[rows[::rows_per_page], :: mmap.PAGESIZE // X.itemsize].max()
            yield Part(self._data, rows if rng is None else rows[rng.permutation(len(rows))])


def is_empty(X: Any) -> bool:
    """Whether an array or a list has no rows."""
    rows = len(X) if isinstance(X, list | tuple) else next(iter(getattr(X, "shape", ())), None)
    return isinstance(rows, int) and rows == 0  # a Dask frame's is not known yet


def whole(data: Arrays, rng: np.random.Generator | None) -> Part:
    """All rows of the data, shuffled by `rng` if there is one."""
    return Part(data, None if rng is None else shuffled(data["X"].shape[0], rng))


def shuffled(examples: int, rng: np.random.Generator) -> np.ndarray:
    """The numbers of so many rows, in a random order."""
    if examples > SHUFFLED_BY_SORTING:
        bits = (examples - 1).bit_length()  # each row's number goes below a random key
        keys = rng.bit_generator.random_raw(examples)
        keys <<= bits
        keys |= np.arange(examples, dtype=np.uint64)
        keys.sort()
        keys &= (1 << bits) - 1
        return keys.view(np.int64)
    # Past 10,000 rows, NumPy draws all of them without replacement in half the time that it takes to permute them.
    return rng.choice(examples, examples, replace=False) if examples > 10_000 else rng.permutation(examples)


def _spread(examples: int, rounds: int, block: int, rng: np.random.Generator) -> Iterator[range]:
    """Blocks that cover the rows, in rounds that each take one at random from every stretch."""
    stretches = math.ceil(examples / (block * rounds))
    numbers = rng.permuted(np.arange(stretches * rounds).reshape(stretches, rounds), axis=1)
    for start in rng.permuted(numbers, axis=0).T.ravel() * block:
        if start < examples:
            yield range(start, min(start + block, examples))


def _windows(blocks: Iterable[range], size: int) -> Iterator[list[range]]:
    """The blocks in groups of exactly `size` rows, and then the rest."""
    window: list[range] = []
    room = size
    for block in blocks:
        while len(block) >= room:
            yield [*window, block[:room]]
            window, block, room = [], block[room:], size
        if block:
            window.append(block)
            room -= len(block)
    if window:
        yield window


def _rows(blocks: list[range]) -> np.ndarray:
    return np.concatenate([np.arange(block.start, block.stop, dtype=np.int64) for block in blocks])


def on_host(array: Array) -> Array:
    """A dense or sparse array in the host's memory."""
    array = scipy_if_sparse("X", array)
    return array if is_sparse(array) else to_numpy(array)


def stacked(arrays: Sequence[Array]) -> Array:
    """The rows of dense or sparse arrays, one after the other, in new memory."""
    if any(map(np.ma.is_masked, arrays)):  # as netCDF marks its gaps, which the checks must still see
        return np.ma.concatenate(arrays)  # type: ignore[no-untyped-call, unused-ignore]
    if not any(map(is_sparse, arrays)):
        return np.concatenate(arrays)
    from scipy.sparse import csr_array, vstack

    return vstack(list(map(csr_array, arrays)), format="csr")
