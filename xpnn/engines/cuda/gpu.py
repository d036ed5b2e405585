"""Every call that the engine makes into CuPy. Each acts on the current GPU and the current stream."""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from xpnn.backend import Array
from xpnn.compiler import CompileError
from xpnn.engines.cuda.costs import THREADS
from xpnn.engines.cuda.source import NVRTC_OPTIONS

HOST_TO_DEVICE = 1
Kernel = Callable[..., None]


def number() -> int:
    return int(cupy.cuda.Device().id)


def properties() -> tuple[int, int, int]:
    """The number of multiprocessors, the bytes of shared memory that a block may have, and float64's slowdown."""
    of = cupy.cuda.Device().attributes
    return of["MultiProcessorCount"], of["MaxSharedMemoryPerBlockOptin"], of["SingleToDoublePrecisionPerfRatio"]


def holds(array: Array) -> bool:
    return isinstance(array, cupy.ndarray)


def address(array: Array) -> int:
    return int(array.data.ptr)


def empty(shape: tuple[int, ...], dtype: str) -> Array:
    return cupy.empty(shape, dtype)


def pinned(size: int) -> np.ndarray:
    """Bytes on the host that the GPU can fetch while the host goes on."""
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)


def stream() -> int:
    return int(cupy.cuda.get_current_stream().ptr)


def upload(target: Array, source: np.ndarray) -> None:
    """Queue a copy of contiguous bytes to the start of `target`."""
    cupy.cuda.runtime.memcpyAsync(address(target), source.ctypes.data, source.nbytes, HOST_TO_DEVICE, stream())


def clear_first_byte(array: Array) -> None:
    cupy.cuda.runtime.memsetAsync(address(array), 0, 1, stream())


def first_byte(array: Array) -> int:
    """It waits for all that is queued."""
    return int(array[:1].get()[0])


def record_event() -> Callable[[], None]:
    """A function that waits for what has been queued up to now."""
    event = cupy.cuda.Event(disable_timing=True)
    event.record()
    return event.synchronize  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=128)
def _module(source: str) -> Any:
    """CuPy also keeps the machine code on disk, under a hash of the source."""
    return cupy.RawModule(code=source, options=NVRTC_OPTIONS)


def kernel(source: str, name: str, blocks: int, shared_bytes: int, *, cooperative: bool = False) -> Kernel:
    """A function that queues a kernel. The blocks of a cooperative one are all on the GPU at once."""
    try:
        function = _module(source).get_function(name)
    except (cupy.cuda.compiler.CompileException, RuntimeError, OSError) as error:
        raise CompileError(f"NVRTC could not compile the kernels: {error}") from error
    function.max_dynamic_shared_size_bytes = shared_bytes
    # Only the launch is cooperative. For such a module CuPy 14.0 needs cudadevrt, which it may not find.
    launch = functools.partial(function.kernel, shared_mem=shared_bytes, enable_cooperative_groups=cooperative)
    return lambda *arguments: launch((blocks,), (THREADS,), arguments)


def capture(queue: Callable[[], None]) -> Callable[[], None]:
    """A function that replays, as one CUDA graph, what `queue` would put on the stream."""
    with cupy.cuda.Stream(non_blocking=True) as recorder:
        recorder.begin_capture()
        try:
            queue()
        finally:
            graph = recorder.end_capture()
    return graph.launch  # type: ignore[no-any-return]
