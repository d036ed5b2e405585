"""Sends a run to the GPU in segments of some steps. One copy carries a segment's order and any rows from the host."""

import numpy as np

from xpnn.backend import Array
from xpnn.checks import is_sparse
from xpnn.engines.cuda import gpu
from xpnn.engines.variables import aligned

HEADER_WORDS = 3  # those of `Run` in source.py before its inputs
COUNTER_BYTES = 16  # the first two, in which the kernels count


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
    """Two buffers that take turns, so that one segment is packed and uploaded while the kernels read the last."""

    def __init__(self) -> None:
        self._buffers = [_Buffer(), _Buffer()]
        self._uploads = gpu.new_stream()

    @property
    def address(self) -> int:
        """That of the latest segment's `Run`. A buffer moves only when it has to grow."""
        return gpu.address(self._buffers[0].on_gpu)

    def send(self, inputs: list[Array], outputs: list[Array], order: np.ndarray | None, start: int, stop: int) -> None:
        """Upload the positions from `start` to `stop`. What is queued next on the current stream waits for them."""
        segment = _Segment(inputs, outputs, order, start, stop)
        self._buffers[0].release()
        if not self._buffers[0].holds(segment):
            self._buffers.reverse()
        buffer = self._buffers[0]
        if buffer.holds(segment):
            gpu.clear(buffer.on_gpu, COUNTER_BYTES)
        else:
            buffer.fill(segment, self._uploads)


class _Buffer:
    """Bytes on the host and their copy on the GPU, with the events that say when each may be overwritten."""

    def __init__(self) -> None:
        self._on_host, self.on_gpu = np.empty(0, np.uint8), gpu.empty((0,), "uint8")
        self._uploaded, self._released = gpu.new_event(), gpu.new_event()
        self._header: list[int] | None = None

    def holds(self, segment: "_Segment") -> bool:
        """Whether it was last filled with the same addresses, and needs nothing from the host."""
        return segment.is_header_only and segment.words == self._header

    def release(self) -> None:
        """Let the next upload begin once all that is now on the current stream is done."""
        self._released.record()

    def wait_for_upload(self) -> None:
        self._uploaded.synchronize()

    def fill(self, segment: "_Segment", stream: gpu.Stream) -> None:
        self._header = None
        self.wait_for_upload()
        if len(self._on_host) < segment.size:
            room = 1 << (segment.size - 1).bit_length()
            self.on_gpu = gpu.empty((room,), "uint8")
            self.release()  # CuPy's pool hands out memory that queued kernels still use
            self._on_host = gpu.pinned(room)
        segment.pack(self._on_host, gpu.address(self.on_gpu))
        stream.wait_event(self._released)
        gpu.upload(self.on_gpu, self._on_host[: segment.size], stream)
        self._uploaded.record(stream)
        gpu.current_stream().wait_event(self._uploaded)
        self._header = segment.words if segment.is_header_only else None


class _Segment:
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
