"""Rows that are written to temporary files, so that they can be read back in any order."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpnn.backend import Array, Arrays
from xpnn.checks import is_sparse


class Spill(contextlib.ExitStack):
    """Named arrays that grow by rows. The files have no names, so the system frees them even after a crash."""

    def __init__(self) -> None:
        super().__init__()
        self.arrays: dict[str, Any] = {}
        """Each has a `shape`, and gives slices of its rows."""

    def append(self, data: Arrays) -> None:
        """Add rows to every array."""
        with _explained():
            for name, array in data.items():
                if name not in self.arrays:
                    kind = _SparseRows if is_sparse(array) else _Rows
                    self.arrays[name] = kind(self, array.dtype, array.shape[1])
                self.arrays[name].append(array)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"The chunks are sorted, and to shuffle them takes a temporary copy in {tempfile.tempdir or 'TMPDIR'}, "
            f"which could not be written: {error.strerror}. Free some space, set TMPDIR to a larger disk, or pass "
            "shuffle=False to train in their order.",
        ) from error


class _Rows:
    def __init__(self, files: contextlib.ExitStack, dtype: np.dtype, width: int) -> None:
        # Without a buffer, a full disk shows when writing, and not again when closing.
        self._file = files.enter_context(tempfile.TemporaryFile(prefix="xpnn-", buffering=0))  # noqa: SIM115
        self.dtype, self.shape = dtype, (0, width)

    def append(self, array: Array) -> None:
        rows = np.ascontiguousarray(array.toarray() if is_sparse(array) else array, self.dtype)
        rest = rows.reshape(-1).view(np.uint8).data
        self._file.seek(0, os.SEEK_END)
        while rest:
            rest = rest[self._file.write(rest) :]
        self.shape = (self.shape[0] + len(rows), self.shape[1])

    def __getitem__(self, rows: slice) -> np.ndarray:
        array = np.empty((rows.stop - rows.start, self.shape[1]), self.dtype)
        self._file.seek(rows.start * self.shape[1] * array.itemsize)
        if self._file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
            raise OSError("The temporary copy of the chunks could not be read back in full.")
        return array


class _SparseRows:
    """The three arrays of the CSR format."""

    def __init__(self, files: contextlib.ExitStack, dtype: np.dtype, width: int) -> None:
        self._data, self._indices, self._indptr = (_Rows(files, np.dtype(kind), 1) for kind in (dtype, "i8", "i8"))
        self._indptr.append(np.zeros(1))
        self.shape = (0, width)

    def append(self, array: Array) -> None:
        from scipy.sparse import csr_array

        rows = csr_array(array)
        self._indptr.append(rows.indptr[1:].astype(np.int64) + self._data.shape[0])
        self._data.append(rows.data[: rows.nnz])
        self._indices.append(rows.indices[: rows.nnz])
        self.shape = (self.shape[0] + rows.shape[0], self.shape[1])

    def __getitem__(self, rows: slice) -> Array:
        from scipy.sparse import csr_array

        indptr = self._indptr[rows.start : rows.stop + 1][:, 0]
        entries = slice(indptr[0], indptr[-1])
        arrays = self._data[entries][:, 0], self._indices[entries][:, 0], indptr - indptr[0]
        return csr_array(arrays, shape=(len(indptr) - 1, self.shape[1]))
