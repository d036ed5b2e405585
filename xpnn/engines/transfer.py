"""Moves many arrays between the host and a GPU at once, since each wait costs more than a small copy does."""

from collections.abc import Sequence
from dataclasses import dataclass

import array_api_compat
import numpy as np

from xpnn.backend import Array, Backend, to_numpy

BYTES_BRIDGED = 4096  # to copy so many more bytes takes less time than to start another copy


@dataclass
class _Range:
    """Addresses within one allocation on the GPU."""

    allocation: int
    start: int
    stop: int


def download(backend: Backend, arrays: Sequence[Array]) -> list[np.ndarray]:
    """Copies of the arrays on the host, in C order. On CuPy that takes one wait and no kernel, for any strides."""
    on_gpu = [array for array in arrays if array_api_compat.is_cupy_array(array) and array.size]
    views = dict(zip(map(id, on_gpu), _staged(backend, on_gpu), strict=True)) if on_gpu else {}
    return [np.array(views[id(array)] if id(array) in views else to_numpy(array), order="C") for array in arrays]


def upload(backend: Backend, pieces: Sequence[tuple[Array, np.ndarray]]) -> None:
    """Queue the filling of CuPy's byte vectors with those of the host. It takes one upload, no wait and no kernel."""
    if not pieces:
        return
    with backend.active():
        staged, start = backend.asarray(np.concatenate([source for _, source in pieces])), 0
        for target, source in pieces:
            target[...] = staged[start : start + len(source)]
            start += len(source)


def _staged(backend: Backend, arrays: list[Array]) -> list[np.ndarray]:
    """The arrays as views of pinned memory, which gets the bytes of each from its first element to its last."""
    import cupy

    ranges: list[_Range] = []
    range_numbers = []
    for own in map(_range, arrays):
        last = ranges[-1] if ranges else None
        if last and last.allocation == own.allocation and last.start <= own.start <= last.stop + BYTES_BRIDGED:
            last.stop = max(last.stop, own.stop)
        else:
            ranges.append(own)
        range_numbers.append(len(ranges) - 1)

    offsets = np.cumsum([0, *(each.stop - each.start for each in ranges)]).tolist()
    with backend.active():
        memory, stream = cupy.cuda.alloc_pinned_memory(offsets[-1]), cupy.cuda.get_current_stream()
        try:
            for each, offset in zip(ranges, offsets, strict=False):
                size, kind = each.stop - each.start, cupy.cuda.runtime.memcpyDeviceToHost
                cupy.cuda.runtime.memcpyAsync(memory.ptr + offset, each.start, size, kind, stream.ptr)
        finally:  # no copy may outlast the memory
            stream.synchronize()
    return [
        np.ndarray(array.shape, array.dtype, memory, offsets[n] + array.data.ptr - ranges[n].start, array.strides)
        for array, n in zip(arrays, range_numbers, strict=True)
    ]


def _range(array: Array) -> _Range:
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    start = array.data.ptr + sum(min(reach, 0) for reach in reaches)
    return _Range(array.data.mem.ptr, start, start + sum(map(abs, reaches)) + array.itemsize)
