"""Sends a run to the GPU in segments of some steps. One copy carries a segment's order and any rows from the host."""

from collections.abc import Callable

import numpy as np

from xpnn.backend import Array
from xpnn.checks import is_sparse
from xpnn.engines.cuda import gpu
from xpnn.engines.variables import aligned

HEADER_WORDS = 3  # those of `Run` in source.py before its inputs


def examples_per_segment(inputs: list[Array], segment_bytes: int) -> int:
    """About as many as fill a segment."""
    row_bytes = 8.0
    for array in inputs:
        if is_sparse(array):
            row_bytes += 8 + 16 * array.nnz / array.shape[0]
        elif not gpu.holds(array):
            row_bytes += array.shape[1] * array.itemsize
    return int(segment_bytes / row_bytes)


class Feed:
    """A buffer on the GPU, and two on the host, so that one segment is packed while the last one runs."""

    def __init__(self) -> None:
        self._target = gpu.empty((256,), "uint8")
        self._buffers = [np.empty(0, np.uint8)] * 2
        self._waits: list[Callable[[], None]] = [lambda: None] * 2

    @property
    def address(self) -> int:
        """That of the kernels' `Run`. It changes only when a segment is larger than all before it."""
        return gpu.address(self._target)

    def send(self, inputs: list[Array], outputs: list[Array], order: np.ndarray | None, start: int, stop: int) -> None:
        """Queue the copy for the positions from `start` to `stop`, once the segment before the last is done."""
        rows = slice(start, stop) if order is None else order[start:stop]
        # What travels is laid out first, since its addresses go into the header.
        offsets, pieces = [aligned(8 * (HEADER_WORDS + 4 * len(inputs) + len(outputs)))], []
        relative: list[int] = []
        words = [0, stop - start, 0]

        def carry(array: np.ndarray, picked: slice | np.ndarray = slice(None)) -> int:
            count = len(array[picked]) if isinstance(picked, slice) else len(picked)
            pieces.append((array, picked, count))
            offsets.append(offsets[-1] + aligned(count * array[:1].nbytes))
            return offsets[-2]

        def point_to(offset: int) -> None:
            relative.append(len(words))
            words.append(offset)

        carried_order = None
        for array in inputs:
            if is_sparse(array):
                part = array[rows]  # a copy
                part.sum_duplicates()
                for piece in (part.data, part.indptr.astype(np.int64), part.indices.astype(np.int64)):
                    point_to(carry(piece))
            elif not gpu.holds(array):
                point_to(carry(array, rows))
                words += [0, array.shape[1], 1]
            elif isinstance(rows, slice):
                words += [gpu.address(array) + start * array.strides[0], 0, *_strides(array)]
            else:
                carried_order = carried_order or carry(rows)
                words.append(gpu.address(array))
                point_to(carried_order)
                words += _strides(array)
        words += [gpu.address(output) + start * output.strides[0] for output in outputs]

        buffer = self._next_buffer(offsets[-1])
        header = buffer[: 8 * len(words)].view(np.int64)
        header[:] = words
        header[relative] += self.address
        for (array, picked, count), offset in zip(pieces, offsets, strict=False):
            space = np.ndarray((count, *array.shape[1:]), array.dtype, buffer, offset)
            if isinstance(picked, slice):
                space[...] = array[picked]
            elif array.flags.c_contiguous:  # of any other, `take` would first copy the whole
                np.take(array, picked, axis=0, out=space, mode="clip")
            else:
                space[...] = array[picked]
        gpu.upload(self._target, buffer)
        self._waits[0] = gpu.record_event()

    def _next_buffer(self, size: int) -> np.ndarray:
        self._buffers.reverse()
        self._waits.reverse()
        self._waits[0]()
        room = 1 << (size - 1).bit_length()
        if len(self._buffers[0]) < size:
            self._buffers[0] = gpu.pinned(room)
        if len(self._target) < size:
            self._target = gpu.empty((room,), "uint8")  # CuPy's pool reuses the old one in the order of the stream
        return self._buffers[0][:size]


def _strides(array: Array) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]
