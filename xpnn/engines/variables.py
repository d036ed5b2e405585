"""The memory that state lives in, laid out so that every engine can work on it where it lies."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnn.backend import Array, Arrays, Backend, Namespace, to_numpy
from xpnn.engines import transfer

ALIGNMENT = 64  # bytes: a cache line, and the widest vector
# Columns that lie a multiple of this many bytes apart compete for the same few cache sets.
ALIASING_STRIDE = 1024
CACHE_WAYS = 8


def leading_dimension(rows: int, itemsize: int) -> int:
    """The elements from one column of a matrix to the next. A single row is packed, and others fill whole vectors."""
    if rows == 1:
        return 1
    size = aligned(rows * itemsize)
    return (size + ALIGNMENT if size % ALIASING_STRIDE == 0 else size) // itemsize


def aligned(size: int) -> int:
    """`size` bytes, rounded up to whole vectors."""
    return -(-size // ALIGNMENT) * ALIGNMENT


def allocate(xp: Any, sizes: list[int]) -> tuple[list[Array], list[Array]]:
    """Zeroed and aligned byte buffers of the given sizes, and the blocks of memory that they are cut from.

    A vector that starts inside a buffer can be read whole: one more follows each.
    """
    starts = _starts(sizes)
    block = xp.zeros(starts[-1] + ALIGNMENT, dtype=xp.uint8)
    skip = -block.ctypes.data % ALIGNMENT if xp is np else 0  # CUDA's memory is aligned as it comes
    block = block[skip : skip + starts[-1]]
    return [block[start : start + size] for start, size in zip(starts, sizes, strict=False)], [block]


def _starts(sizes: list[int]) -> list[int]:
    """Where each buffer starts in its block, and where the block ends."""
    return [0, *itertools.accumulate(aligned(size) + ALIGNMENT for size in sizes)]


def _copy(matrix: Array, into: Array) -> None:
    """Fill a column-major matrix. Rows that compete for cache sets go a few at a time, which is four times quicker."""
    if isinstance(matrix, np.ndarray) and matrix.shape == into.shape and matrix.strides[0] % (4 * ALIASING_STRIDE) == 0:
        for top in range(0, len(into), CACHE_WAYS):
            into[top : top + CACHE_WAYS] = matrix[top : top + CACHE_WAYS]
    else:
        into[...] = matrix


def uninterrupted(write: Callable[[], None]) -> None:
    """Make writes that can be repeated, and finish them even if a signal handler raises in between."""
    try:
        write()
    except BaseException:  # half of the layers from another step would be no network at all
        write()
        raise


def are_finite(xp: Namespace, arrays: Iterable[Array]) -> bool:
    """Whether no array holds NaN or infinity. A device is waited for once."""
    if xp is np:  # whose function `all` takes longer than a small array does
        return all(np.isfinite(array).all() for array in arrays)
    answers = [xp.all(xp.isfinite(array)) for array in arrays]
    return not answers or bool(functools.reduce(operator.and_, answers))


class _Span(NamedTuple):
    """The bytes of a block that hold a matrix, with the padding of its columns."""

    start: int
    stop: int
    shape: tuple[int, int]
    ld: int
    dtype: np.dtype

    def within(self, memory: Array, origin: int = 0) -> Array:
        """The matrix, as a view of bytes that are those of the block from `origin` on."""
        rows, columns = self.shape
        elements = memory[self.start - origin : self.stop - origin].view(self.dtype)
        return elements.reshape(columns, self.ld)[:, :rows].T


class Variables(Mapping[str, Array]):
    """Named matrices that never move: engines write into them, so compiled code can keep their addresses.

    On NumPy and CuPy each is column-major with a `leading_dimension`, and the padding may hold anything.
    """

    def __init__(self, backend: Backend, values: Arrays) -> None:
        self.backend = backend
        self.version = 0
        """Rises whenever the matrices are written. Whoever writes to their memory without `assign` raises it."""
        host = {name: to_numpy(value) for name, value in values.items()}
        self._dtypes = {name: value.dtype for name, value in host.items()}
        """Those on the host. A device that lacks one holds the nearest that it has."""
        with backend.active():
            if backend.name in ("numpy", "cupy"):
                self._arrays, self.blocks = self._lay_out(host)
                self.assign(host)
            else:
                self._arrays = {name: backend.asarray(value.copy()) for name, value in host.items()}
                self.blocks = list(self._arrays.values())
        self.nbytes = sum(value.nbytes for value in host.values())

    def _lay_out(self, values: Arrays) -> tuple[Arrays, list[Array]]:
        lds = [leading_dimension(len(value), value.itemsize) for value in values.values()]
        sizes = [ld * value.shape[1] * value.itemsize for ld, value in zip(lds, values.values(), strict=True)]
        self._spans = {
            name: _Span(start, start + size, value.shape, ld, value.dtype)
            for (name, value), ld, size, start in zip(values.items(), lds, sizes, _starts(sizes), strict=False)
        }
        buffers, blocks = allocate(self.backend.xp, sizes)
        spans = zip(self._spans.items(), buffers, strict=True)
        return {name: span.within(buffer, span.start) for (name, span), buffer in spans}, blocks

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def assign(self, values: Mapping[str, Array]) -> None:
        """Overwrite some of the matrices."""
        self.version += 1
        if self.backend.name == "cupy" and all(isinstance(value, np.ndarray) for value in values.values()):
            transfer.upload(self.backend, self._laid_out(values))
            return
        with self.backend.active():
            for name, value in values.items():
                _copy(self.backend.asarray(value), into=self._arrays[name])

    @staticmethod
    def assign_together(groups: Sequence[tuple["Variables", Mapping[str, np.ndarray]]]) -> None:
        """`assign` for several groups on one back end. To a GPU, all go in one copy."""
        if not groups or groups[0][0].backend.name != "cupy":
            for variables, values in groups:
                variables.assign(values)
            return
        pieces = []
        for variables, values in groups:
            variables.version += 1
            pieces += variables._laid_out(values)
        transfer.upload(groups[0][0].backend, pieces)

    def _laid_out(self, values: Mapping[str, np.ndarray]) -> list[tuple[Array, np.ndarray]]:
        """For each run of neighbours among these matrices, its bytes in the block, and what they are to become."""
        spans, pieces = {name: self._spans[name] for name in values}, []
        for is_given, group in itertools.groupby(self._spans, key=spans.__contains__):
            if is_given:
                names = list(group)
                start, stop = spans[names[0]].start, spans[names[-1]].stop
                memory = np.zeros(stop - start, np.uint8)
                for name in names:
                    _copy(values[name], into=spans[name].within(memory, start))
                pieces.append((self.blocks[0][start:stop], memory))
        return pieces

    def is_finite(self) -> bool:
        """Whether no matrix holds NaN or infinity."""
        with self.backend.active():
            return are_finite(self.backend.xp, self._arrays.values())

    def to_numpy(self) -> dict[str, np.ndarray]:
        """C-contiguous copies on the host."""
        if self.backend.name == "cupy":
            return dict(zip(self, transfer.download(self.backend, list(self.values())), strict=True))
        return {name: np.array(to_numpy(array), self._dtypes[name], order="C") for name, array in self._arrays.items()}

    def copies(self) -> Arrays:
        """Copies on the back end."""
        if self.backend.name == "numpy":
            return self.to_numpy()
        with self.backend.active():
            return {name: self.backend.xp.asarray(array, copy=True) for name, array in self._arrays.items()}
