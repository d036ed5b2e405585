"""Back ends: from a name to an Array API namespace and a device, and arrays on their way in and out."""

import contextlib
import importlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import array_api_compat
import numpy as np

from xpnn import optional

# The standard defines no types to check against, and the math runs on four kinds of array.
Array: TypeAlias = Any
Namespace: TypeAlias = Any
Arrays: TypeAlias = dict[str, Array]

OUT_OF_MEMORY = (
    "GPU {} is out of memory, and the weights are intact. {} It has {:.2f} of {:.2f} GiB free. Lower batch_size, "
    "use a smaller network, or pass the data as NumPy arrays, which are streamed if they do not fit."
)
BYTES_UPLOADED_FREELY = 1 << 20  # to ask the driver what is free takes longer than to send these
SHARE_OF_MEMORY_FOR_DATA = 0.5  # the rest is for the step
# Where Open MPI, MPICH and Intel MPI, MVAPICH, Cray's PALS and Slurm put a process's number on its machine.
LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "SLURM_LOCALID",
)  # fmt: skip
_ANYWHERE = contextlib.nullcontext()


@dataclass(frozen=True)
class Backend:
    """An array library, by its name, and one of its devices."""

    name: str = "numpy"
    device: Any = None

    @cached_property
    def xp(self) -> Namespace:
        """The Array API namespace. NumPy is its own, and CuPy needs array-api-compat to fill the gaps."""
        return importlib.import_module("array_api_compat.cupy" if self.name == "cupy" else self.name)

    def active(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which the library computes on our device. CuPy uses the current GPU, not the array's."""
        return _on_gpu(self.device) if self.name == "cupy" else _ANYWHERE

    def asarray(self, array: Array) -> Array:
        """`array` on this back end, copied only if it is somewhere else."""
        if self.name == "numpy":
            return to_numpy(array)
        with self.active():
            array = _exportable(array)
            if self.name == "cupy" and is_on_gpu(array) and not array_api_compat.is_cupy_array(array):
                array = self.xp.from_dlpack(array)
            elif not self.owns(array):
                array = to_numpy(array)
            return self.xp.asarray(array, device=self.device)

    def place(self, data: Array) -> Array:
        """Checked data, where a whole fit reads it best. The engines fetch what stays on the host batch by batch."""
        if not isinstance(data, np.ndarray) or (self.name == "cupy" and not _fits_on(self.device, data.nbytes)):
            return data
        if self.name != "cupy":
            return self.asarray(data)
        with self.active():  # CuPy's `asarray` would stage it in pinned host memory, and keep that
            placed = self.xp.empty(data.shape, dtype=data.dtype)
            placed.set(data)
        return placed

    def owns(self, array: Array) -> bool:
        """Whether `array` belongs to this library, on any device."""
        return array_api_compat.is_array_api_obj(array) and _library(array_api_compat.array_namespace(array)) == (
            self.name
        )


def choose_backend(backend: str | Namespace, device: Any = None) -> Backend:
    """Resolve the `backend` and `device` options of a network."""
    name = backend if isinstance(backend, str) else _library(backend)
    if name == "auto":
        name = "numpy" if _why_no_gpu() else "cupy"
    if name == "numpy":
        if device not in (None, "cpu"):
            raise ValueError(f'device is {device!r}, but NumPy has only the CPU. For a GPU, pass backend="cupy".')
        return Backend()
    if name == "cupy":
        return Backend(name, _gpu(device))
    if isinstance(backend, str) or not hasattr(backend, "asarray"):
        raise ValueError(f'backend is {backend!r}. Choose "numpy", "cupy", "auto" or an Array API namespace.')
    return Backend(name, device)


def _library(namespace: Namespace) -> str:
    name = str(getattr(namespace, "__name__", ""))
    return {"array_api_compat.numpy": "numpy", "array_api_compat.cupy": "cupy"}.get(name, name)


def _why_no_gpu() -> str | None:
    if cause := optional.why_unusable('backend="cupy"', "cupy"):
        return cause
    import cupy

    try:
        if cupy.cuda.runtime.getDeviceCount():
            return None
        cause = "there is no GPU"
    except RuntimeError as error:
        cause = f"no GPU answered ({error})"
    return f'backend="cupy" needs a CUDA GPU and a driver that matches CuPy, but {cause}'


def _gpu(device: Any) -> Any:
    if cause := _why_no_gpu():
        raise RuntimeError(f'{cause}. To use the CPU in that case, pass backend="auto".')
    import cupy

    count, current = cupy.cuda.runtime.getDeviceCount(), cupy.cuda.runtime.getDevice()
    default = current or _local_rank() % count
    number = default if device is None else getattr(device, "id", device)
    if not isinstance(number, int | np.integer) or not 0 <= number < count:
        raise ValueError(f"device is {device!r}, but the GPUs of this machine are numbered from 0 to {count - 1}.")
    if default != current:  # even to switch back to GPU 0 would make a context there, which takes much of its memory
        cupy.cuda.Device(number).use()
    return cupy.cuda.Device(number)


def _local_rank() -> int:
    """Our number among a job's processes on this machine, known before any weight is placed. It is 0 outside a job."""
    return next((int(rank) for name in LOCAL_RANKS if (rank := os.environ.get(name, "")).isdecimal()), 0)


@contextlib.contextmanager
def _on_gpu(device: Any) -> Iterator[None]:
    import cupy

    with cupy.cuda.Device(device.id):  # a new one, because each remembers the GPU to go back to
        try:
            yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            free, total = device.mem_info
            raise MemoryError(OUT_OF_MEMORY.format(device.id, error, free / 2**30, total / 2**30)) from error


def _fits_on(device: Any, nbytes: int) -> bool:
    """Whether data of this size may take its place on a GPU."""
    import cupy

    if nbytes <= BYTES_UPLOADED_FREELY:
        return True
    with _on_gpu(device):
        pool = cupy.get_default_memory_pool()
        free = min(device.mem_info[0] + pool.free_bytes(), (pool.get_limit() or math.inf) - pool.used_bytes())
    return bool(nbytes <= SHARE_OF_MEMORY_FOR_DATA * free)


def is_on_gpu(array: Array) -> bool:
    """Whether `array`, of any library, lies in CUDA memory."""
    cuda, cuda_managed = 2, 13  # DLPack's device types
    try:
        return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in (cuda, cuda_managed)
    except (TypeError, BufferError):  # DLPack cannot describe it, as with Arrow's text, booleans and nulls
        return False


def _exportable(array: Array) -> Array:
    """`array` as NumPy and CuPy can take it: without a record of gradients, and widened if its dtype is not theirs."""
    if array_api_compat.is_torch_array(array):
        is_narrow = array.is_floating_point() and array.element_size() < 4 and str(array.dtype) != "torch.float16"
        return array.detach().float() if is_narrow else array.detach()
    dtype = getattr(array, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.type.__module__ == "ml_dtypes":  # JAX's bfloat16, float8, int4 and so on
        kind = "int8" if "int" in dtype.name else "complex64" if "complex" in dtype.name else "float32"
        return array.astype(kind)
    return array


def to_numpy(array: Array) -> np.ndarray:
    """Any library's array, or any sequence, on the host. It is copied only if it has to move or to be widened."""
    if isinstance(array, np.ndarray):
        return array if array.dtype.isbuiltin == 1 else _exportable(array)
    if array_api_compat.is_cupy_array(array):
        return to_numpy(array.get())
    if array_api_compat.is_torch_array(array):
        return np.asarray(_exportable(array).numpy(force=True))
    if type(array).__module__.startswith("array_api_strict"):  # its devices stand in for GPUs
        return np.from_dlpack(array.to_device(array.__array_namespace__().Device("CPU_DEVICE")))
    return to_numpy(np.asarray(array))


def like(given: Any, result: Array) -> Array:
    """`result` as the kind of array that the user gave, on its device. Lists, tables and sparse arrays get NumPy's."""
    is_array = not isinstance(given, np.ndarray | np.generic) and array_api_compat.is_array_api_obj(given)
    if not is_array or array_api_compat.is_pydata_sparse_array(given):
        return to_numpy(result)
    xp = array_api_compat.array_namespace(given)
    if type(result) is not type(given):
        result = xp.from_dlpack(result) if is_on_gpu(given) and is_on_gpu(result) else to_numpy(result)
    return xp.asarray(result, device=array_api_compat.device(given))


def scatter_add(xp: Namespace, values: Array, indices: Array, columns: int) -> Array:
    """A matrix of `columns` columns, where column c is the sum of the columns of `values` whose index is c.

    It is the gradient of `xp.take(W, indices, axis=1)`, and the one operation that the standard lacks.
    """
    if hasattr(xp, "scatter_add"):  # the tracer records it
        return xp.scatter_add(values, indices, columns)
    if _library(xp) not in ("numpy", "cupy"):
        sums = scatter_add(np, to_numpy(values), to_numpy(indices), columns)
        return xp.asarray(sums, device=values.device)
    if _library(xp) == "cupy":
        return _scatter_add_in_order(values, indices % columns, columns)
    sums = xp.zeros((columns, values.shape[0]), dtype=values.dtype)
    xp.add.at(sums, indices, values.T)
    return sums.T


def _scatter_add_in_order(values: Array, indices: Array, columns: int) -> Array:
    """CuPy's `add.at` adds in whatever order its threads arrive, so its sums do not repeat bit for bit."""
    import cupy

    order = cupy.argsort(indices)  # it is stable
    bounds = cupy.searchsorted(indices[order], cupy.arange(columns + 1))
    add_up = "sum = 0; for (long long k = start; k < stop; ++k) sum += terms[first + k];"
    kernel = cupy.ElementwiseKernel("raw T terms, int64 first, int64 start, int64 stop", "T sum", add_up, "xpnn_sums")
    return kernel(values[:, order], cupy.arange(len(values))[:, None] * len(order), bounds[:-1], bounds[1:])
