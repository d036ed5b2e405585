"""Arrays that lie in a file or a store, and are read a slice of rows at a time."""

import contextlib
import math
import mmap
from collections.abc import Callable, Generator, Iterator
from threading import Event
from typing import Any, TypeVar

import numpy as np

from xpnn.backend import to_numpy
from xpnn.checks import RowError

T = TypeVar("T")

# How many values are read at once: 32 MB of float32. Up to three such windows are in memory at a time.
VALUES_PER_WINDOW = 1 << 23


def is_stored(array: Any) -> bool:
    """Whether `array` is read by slices: a large memory map, or an array such as h5py's and Zarr's."""
    if isinstance(array, np.ndarray):
        return array.size > VALUES_PER_WINDOW and _is_mapped(array)
    is_in_memory = any(hasattr(array, method) for method in ("__dlpack__", "to_numpy", "tocsr", "todense"))
    return not is_in_memory and hasattr(array, "dtype") and hasattr(array, "__getitem__") and _has_rows(array)


def is_large(array: Any) -> bool:
    """Whether `array` is stored, and has more rows than a window."""
    return is_stored(array) and array.shape[0] > rows_per_window(array)


def may_be_converted(values: int) -> bool:
    """Whether so many values beside a memory map are converted once, and not in each epoch."""
    return values <= 2 * VALUES_PER_WINDOW


def _has_rows(array: Any) -> bool:
    return bool(getattr(array, "shape", ())) and isinstance(array.shape[0], int)


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def rows_per_window(*arrays: Any) -> int:
    """How many rows of these arrays, side by side, fill a window."""
    return max(1, VALUES_PER_WINDOW // max(1, sum(math.prod(array.shape[1:]) for array in arrays)))


def windows(array: Any, share: int = 1) -> list[range]:
    """All rows in order, in stretches that each fill a window, or one part in `share` of it."""
    everything, step = range(array.shape[0]), max(1, rows_per_window(array) // share)
    return [everything[start : start + step] for start in everything[::step]]


@contextlib.contextmanager
def counting_rows_as(rows: range | np.ndarray) -> Iterator[None]:
    """Make an error about some row of a window name that row's place in the whole array."""
    try:
        yield
    except RowError as error:
        error.move_to(int(rows[error.row]))
        raise


@contextlib.contextmanager
def read_ahead(items: Generator[T | None, None, None]) -> Iterator[Iterator[T]]:
    """The items, each fetched by a thread while the caller works on the one before. The thread ends with the block.

    A slow generator yields None in between, at the points where it may be abandoned.
    """
    from concurrent.futures import ThreadPoolExecutor  # which is slow to import, and most programs never need

    abandoned = Event()

    def fetch() -> T | None:
        return next((item for item in items if item is not None or abandoned.is_set()), None)

    def fetched() -> Iterator[T]:
        coming = thread.submit(fetch)
        while (item := coming.result()) is not None:
            coming = thread.submit(fetch)
            yield item

    with ThreadPoolExecutor(1, thread_name_prefix="xpnn-reader") as thread:
        try:
            yield fetched()
        finally:
            abandoned.set()
            thread.submit(items.close)


def map_windows(function: Callable[[Any], T], array: Any, share: int = 1) -> Iterator[T]:
    """`function` of each of the `windows` of an array."""
    for rows in windows(array, share):
        with counting_rows_as(rows):
            result = function(array[rows.start : rows.stop])
        yield result


def map_rows(function: Callable[[np.ndarray], np.ndarray], X: Any) -> np.ndarray:
    """`function` of a stored array, for a function that treats each row alone."""
    examples = X.shape[0]
    if examples <= rows_per_window(X):
        return function(to_numpy(X[0:examples]))
    with read_ahead((rows, to_numpy(X[rows.start : rows.stop])) for rows in windows(X)) as fetched:
        for rows, window in fetched:
            with counting_rows_as(rows):
                answers = function(window)
            if rows.start == 0:
                result = np.empty((examples, *answers.shape[1:]), answers.dtype)
            result[rows.start : rows.stop] = answers
    return result
