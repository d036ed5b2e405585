"""Sends a run to the GPU in segments of some steps. One copy carries a segment's order and any rows from the host."""

from collections import deque
from typing import NamedTuple

import numpy as np

from xpnn.backend import Array
from xpnn.checks import is_sparse
from xpnn.engines.cuda import gpu
from xpnn.engines.variables import aligned

HEADER_WORDS = 3  # those of `Run` in source.py before its inputs
COUNTER_BYTES = 16  # the first two, in which the kernels count
# The host goes on until so many full segments wait to be uploaded. That bounds pinned memory, and the wait for Ctrl-C.
SEGMENTS_IN_FLIGHT, LEAST_SHARE = 2, 1 / 64


def examples_per_segment(inputs: list[Array], segment_bytes: int) -> int:
    """About as many as fill a segment."""
    row_bytes = 8.0
    for array in inputs:
        if is_sparse(array):
            row_bytes += 8 + 16 * array.nnz / array.shape[0]
        elif not gpu.holds(array):
            row_bytes += array.shape[1] * array.itemsize
    return int(segment_bytes / row_bytes)


class _Upload(NamedTuple):
    """A copy that may still be reading its pinned memory."""

    event: gpu.Event
    memory: np.ndarray
    share: float


class Feed:
    """Two buffers on the GPU that take turns, so that one segment is uploaded while the kernels read the last."""

    def __init__(self) -> None:
        self._buffers = [_Buffer(), _Buffer()]
        self._stream = gpu.new_stream()
        self._in_flight: deque[_Upload] = deque()

    @property
    def address(self) -> int:
        """That of the latest segment's `Run`. A buffer moves only when it has to grow."""
        return gpu.address(self._buffers[0].memory)

    def send(self, segment: "Segment", share: float) -> None:
        """Upload a segment that is this share of a full one. What the current stream gets next waits for it."""
        self._buffers[0].release()
        if not self._buffers[0].holds(segment):
            self._buffers.reverse()
        if self._buffers[0].holds(segment):
            gpu.clear(self._buffers[0].memory, COUNTER_BYTES)
        else:
            self._upload(segment, max(share, LEAST_SHARE))

    def _upload(self, segment: "Segment", share: float) -> None:
        buffer = self._buffers[0]
        buffer.header = None
        buffer.reserve(segment.size)
        self.retire(SEGMENTS_IN_FLIGHT - share)
        upload = _Upload(gpu.new_event(), gpu.pinned(segment.size), share)
        segment.pack(upload.memory, self.address)
        self._in_flight.append(upload)
        self._stream.wait_event(buffer.released)
        gpu.upload(buffer.memory, upload.memory, self._stream)
        upload.event.record(self._stream)
        gpu.current_stream().wait_event(upload.event)
        buffer.header = segment.words if segment.is_header_only else None

    def retire(self, most: float = 0) -> None:
        """Wait for the oldest uploads and free their memory, until the others' shares add up to `most` at most."""
        while sum(upload.share for upload in self._in_flight) > most:
            self._in_flight[0].event.synchronize()
            self._in_flight.popleft()


class _Buffer:
    """Bytes on the GPU, with the event that says when they may be overwritten."""

    def __init__(self) -> None:
        self.memory, self.released = gpu.empty((0,), "uint8"), gpu.new_event()
        self.header: list[int] | None = None
        """What it holds, if that is only addresses on the GPU."""

    def holds(self, segment: "Segment") -> bool:
        return segment.is_header_only and segment.words == self.header

    def release(self) -> None:
        """Let the next upload begin once all that is now on the current stream is done."""
        self.released.record()

    def reserve(self, size: int) -> None:
        if len(self.memory) < size:
            self.memory = gpu.empty((1 << (size - 1).bit_length(),), "uint8")
            self.release()  # CuPy's pool hands out memory that queued kernels still use


class Segment:
    """The layout of one copy: the kernels' `Run`, and then the arrays from the host that it points to."""

    def __init__(
        self, inputs: list[Array], outputs: list[Array], order: np.ndarray | None, start: int, stop: int
    ) -> None:
        self.size = aligned(8 * (HEADER_WORDS + 4 * len(inputs) + len(outputs)))
        self.words = [0, 0, stop - start]
        self._pointers: list[int] = []
        """Which words are offsets into the copy."""
        self._pieces: list[tuple[np.ndarray, slice | np.ndarray, int, int]] = []

        rows = slice(start, stop) if order is None else order[start:stop]
        order_offset = None
        for array in inputs:
            if is_sparse(array):
                part = array[rows]  # a copy
                part.sum_duplicates()
                for piece in (part.data, part.indptr.astype(np.int64), part.indices.astype(np.int64)):
                    self._point_to(self._add(piece))
            elif not gpu.holds(array):
                self._point_to(self._add(array, rows))
                self.words += [0, array.shape[1], 1]
            elif isinstance(rows, slice):
                self.words += [gpu.address(array) + start * array.strides[0], 0, *_strides(array)]
            else:
                order_offset = order_offset or self._add(rows)
                self.words.append(gpu.address(array))
                self._point_to(order_offset)
                self.words += _strides(array)
        self.words += [gpu.address(output) + start * output.strides[0] for output in outputs]

    @property
    def is_header_only(self) -> bool:
        return not self._pieces

    def _add(self, array: np.ndarray, rows: slice | np.ndarray = slice(None)) -> int:
        """Make room for some rows of an array, and give their offset."""
        offset, count = self.size, len(array[rows]) if isinstance(rows, slice) else len(rows)
        self._pieces.append((array, rows, count, offset))
        self.size += aligned(count * array[:1].nbytes)
        return offset

    def _point_to(self, offset: int) -> None:
        self._pointers.append(len(self.words))
        self.words.append(offset)

    def pack(self, memory: np.ndarray, address: int) -> None:
        """Write it into bytes that will be copied to this address on the GPU."""
        header = memory[: 8 * len(self.words)].view(np.int64)
        header[:] = self.words
        header[self._pointers] += address
        for array, rows, count, offset in self._pieces:
            space = np.ndarray((count, *array.shape[1:]), array.dtype, memory, offset)
            if isinstance(rows, slice) or not array.flags.c_contiguous:  # `take` would first copy all of such an array
                space[...] = array[rows]
            else:
                np.take(array, rows, axis=0, out=space, mode="clip")


def _strides(array: Array) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]
