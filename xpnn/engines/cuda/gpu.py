"""Every call that the engine makes into CuPy. Each acts on the current GPU and the current stream."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import cupy
import numpy as np

from xpnn.backend import Array
from xpnn.compiler import CompileError
from xpnn.engines.cuda.costs import THREADS
from xpnn.engines.cuda.machine import AMPERE, DEFAULT_TUNING, Machine, Tuning
from xpnn.engines.cuda.source import NVRTC_OPTIONS

HOST_TO_DEVICE = 1
Kernel = Callable[..., None]
Stream: TypeAlias = Any
Event: TypeAlias = Any


def number() -> int:
    return int(cupy.cuda.Device().id)


def machine(capacity: int, precision: str = "full", tuning: Tuning = DEFAULT_TUNING) -> Machine:
    """This GPU, for batches of up to `capacity` examples."""
    device = cupy.cuda.Device()
    attributes, capability = device.attributes, int(device.compute_capability)
    if capability < AMPERE and precision == "bf16":  # cuBLAS would refuse it, or be slower than in float32
        raise CompileError(
            f'precision="bf16" needs an Ampere GPU or a later one, with compute capability 8.0 or more, but this one '
            f'has {capability / 10}. Use precision="full".'
        )
    return Machine(
        processors=attributes["MultiProcessorCount"],
        shared_bytes=attributes["MaxSharedMemoryPerBlockOptin"],
        float64_slowdown=attributes["SingleToDoublePrecisionPerfRatio"],
        capability=capability,
        capacity=capacity,
        precision=precision if capability >= AMPERE else "full",  # which is what cuBLAS makes of TF32 there
        tuning=tuning,
    )


def holds(array: Array) -> bool:
    return isinstance(array, cupy.ndarray)


def address(array: Array) -> int:
    return int(array.data.ptr)


def empty(shape: tuple[int, ...], dtype: str) -> Array:
    return cupy.empty(shape, dtype)


def pinned(size: int) -> np.ndarray:
    """Bytes on the host that the GPU can fetch while the host goes on."""
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)


def current_stream() -> Stream:
    return cupy.cuda.get_current_stream()


def new_stream() -> Stream:
    """One that waits for no other, not even for the default stream."""
    return cupy.cuda.Stream(non_blocking=True)


def new_event() -> Event:
    return cupy.cuda.Event(disable_timing=True)


def upload(target: Array, source: np.ndarray, stream: Stream) -> None:
    """Queue a copy of contiguous bytes to the start of `target`."""
    cupy.cuda.runtime.memcpyAsync(address(target), source.ctypes.data, source.nbytes, HOST_TO_DEVICE, stream.ptr)


def clear(array: Array, size: int) -> None:
    """Queue the zeroing of its first bytes."""
    cupy.cuda.runtime.memsetAsync(address(array), 0, size, current_stream().ptr)


def first_byte(array: Array) -> int:
    """It waits for all that is queued."""
    return int(array[:1].get()[0])


@functools.lru_cache(maxsize=128)
def _module(source: str) -> Any:
    """CuPy also keeps the machine code on disk, under a hash of the source."""
    return cupy.RawModule(code=source, options=NVRTC_OPTIONS)


def kernel(source: str, name: str, most_shared_bytes: int, *, cooperative: bool = False) -> Kernel:
    """A function (blocks, shared_bytes, *arguments) that queues it. A cooperative one's blocks all run at once."""
    try:
        function = _module(source).get_function(name)
    except (cupy.cuda.compiler.CompileException, RuntimeError, OSError) as error:
        raise CompileError(f"NVRTC could not compile the kernels: {error}") from error
    function.max_dynamic_shared_size_bytes = most_shared_bytes
    # Only the launch is cooperative. For such a module CuPy 14.0 needs cudadevrt, which it may not find.
    launch = functools.partial(function.kernel, enable_cooperative_groups=cooperative)
    return lambda blocks, shared_bytes, *arguments: launch((blocks,), (THREADS,), arguments, shared_mem=shared_bytes)


def capture(queue: Callable[[], None]) -> Callable[[], None]:
    """A function that replays, as one CUDA graph, what `queue` would put on the stream."""
    with new_stream() as recorder:
        recorder.begin_capture()
        try:
            queue()
        finally:
            graph = recorder.end_capture()
    return graph.launch  # type: ignore[no-any-return]
