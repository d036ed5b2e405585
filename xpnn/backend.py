"""Back ends: from a name to an Array API namespace and a device, and arrays on their way in and out."""

import contextlib
import functools
import importlib
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

import array_api_compat
import numpy as np

from xpnn import optional
from xpnn.namespaces import requirements
from xpnn.namespaces.single_precision import SinglePrecision

# The standard defines no types to check against, and the math runs on many kinds of array.
Array: TypeAlias = Any
"""An array of NumPy, CuPy, PyTorch or another Array API library, or the compiler's stand-in for one."""
Namespace: TypeAlias = Any
"""The `xp` that math is written on: the Array API functions of a library, or the compiler's, which record calls."""
Arrays: TypeAlias = dict[str, Array]
"""Arrays by name, such as a layer's weights."""

OUT_OF_MEMORY = (
    "GPU {} is out of memory, and the weights are intact. {} It has {:.2f} of {:.2f} GiB free. Lower batch_size, "
    "use a smaller network, or pass the data as NumPy arrays, which are streamed if they do not fit."
)
BYTES_UPLOADED_FREELY = 1 << 20  # to ask the driver what is free takes longer than to send these
SHARE_OF_MEMORY_FOR_DATA = 0.5  # the rest is for the step
MOST_BYTES_PLACED = 1 << 30  # on a device of PyTorch's, not all of which can tell what is free
# Where Open MPI, MPICH and Intel MPI, MVAPICH, Cray's PALS and Slurm put a process's number on its machine.
LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "SLURM_LOCALID",
)  # fmt: skip
_ANYWHERE = contextlib.nullcontext()
_IS_SINGLE_PRECISION: dict[tuple[str, str], bool] = {}


@dataclass(frozen=True)
class Backend:
    """An array library, by its name, and one of its devices."""

    name: str = "numpy"
    device: Any = None

    @functools.cached_property
    def xp(self) -> Namespace:
        """The Array API namespace. On a device that has no float64, that name stands for float32."""
        return self.xp_for("float64")

    def xp_for(self, dtype: str) -> Namespace:
        """The namespace for a network of `dtype`. On PyTorch, whose `@` does not promote, new floats are of that."""
        match self.name:
            case "numpy":
                return np
            case "cupy":
                return importlib.import_module("array_api_compat.cupy")
            case "torch":
                return _torch_namespace(self.device, dtype)
        return _other_namespace(importlib.import_module(self.name), self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        return Backend, (self.name, self.device)  # a namespace can be neither pickled nor copied

    @property
    def has_float64(self) -> bool:
        return not isinstance(self.xp, SinglePrecision)

    @property
    def is_cpu(self) -> bool:
        """Whether its arrays are known to lie in the host's memory."""
        return self.name == "numpy" or (self.name, self.device) == ("torch", "cpu")

    def finest(self, dtype: str) -> str:
        """`dtype`, or float32 if the device has nothing finer."""
        return dtype if self.has_float64 else "float32"

    def active(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which the library computes on our device. CuPy uses the current GPU, not the array's."""
        if self.name == "torch":
            return _pytorch().plain_modes(self.device)  # type: ignore[no-any-return]
        return _on_gpu(self.device) if self.name == "cupy" else _ANYWHERE

    def asarray(self, array: Array) -> Array:
        """`array` on this back end, copied only if it is somewhere else."""
        if self.name == "numpy":
            return to_numpy(array)
        with self.active():
            array = _exportable(array)
            if self.name == "cupy" and is_on_gpu(array) and not array_api_compat.is_cupy_array(array):
                array = self.xp.from_dlpack(array)
            elif not self.holds(array):
                array = to_numpy(array)
            return self.xp.asarray(array, device=self.device)

    def place(self, data: Array) -> Array:
        """Checked data, where a whole fit reads it best. The engines fetch what stays on the host batch by batch."""
        if not isinstance(data, np.ndarray) or self.is_cpu:
            return data
        if self.name != "cupy":
            return self.asarray(data) if data.nbytes <= MOST_BYTES_PLACED else data
        if not _fits_on(self.device, data.nbytes):
            return data
        with self.active():  # CuPy's `asarray` would stage it in pinned host memory, and keep that
            on_gpu = self.xp.empty(data.shape, dtype=data.dtype)
            on_gpu.set(data)
        return on_gpu

    def synchronize(self) -> None:
        """Wait for this thread's stream, which another thread's does not. Any library does so to read a number back."""
        to_numpy(self.asarray(np.zeros(1, np.float32)))

    def holds(self, array: Array) -> bool:
        """Whether this back end takes `array` directly. Any other goes by way of NumPy, and keeps its digits there."""
        if not array_api_compat.is_array_api_obj(array):
            return False
        if library_name(array_api_compat.array_namespace(array)) != self.name:
            return False
        if self.name == "torch":
            return str(array.device) == self.device and array.dtype not in _pytorch().WIDE_UNSIGNED
        return self.has_float64 or array.device == self.device


def _pytorch() -> Any:
    return importlib.import_module("xpnn.namespaces.pytorch")


@functools.cache
def _torch_namespace(device: str, dtype: str) -> Namespace:
    xp = _pytorch().TorchNamespace(device, dtype)
    if requirements.is_single_precision(xp, device):
        return SinglePrecision(_pytorch().TorchNamespace(device, "float32"))
    return xp


def _other_namespace(xp: Namespace, device: Any) -> Namespace:
    key = (library_name(xp), repr(device))  # a device need not be hashable
    if key not in _IS_SINGLE_PRECISION:
        _IS_SINGLE_PRECISION[key] = requirements.is_single_precision(xp, device)
    return SinglePrecision(xp) if _IS_SINGLE_PRECISION[key] else xp


def namespace(array: Array) -> Namespace:
    """The namespace for an array of any library, on its device."""
    if isinstance(array, np.ndarray):
        return np
    if array_api_compat.is_torch_array(array):
        return _torch_namespace(str(array.device), "float64")
    xp = array_api_compat.array_namespace(array)
    return xp if array_api_compat.is_cupy_array(array) else _other_namespace(xp, array_api_compat.device(array))


@functools.lru_cache(typed=True)
def dtype_name(dtype: Any) -> str:
    """What the standard calls a dtype of any library, such as "float32"."""
    return str(dtype).rpartition(".")[2]


def choose_backend(backend: str | Namespace, device: Any = None) -> Backend:
    """Resolve the `backend` and `device` options of a network."""
    name = backend if isinstance(backend, str) else library_name(backend)
    if name == "auto":
        name = "numpy" if _why_no_gpu() else "cupy"
    if name == "numpy":
        if device not in (None, "cpu"):
            raise ValueError(f'device is {device!r}, but NumPy has only the CPU. Pass backend="cupy" or "torch".')
        return Backend()
    if name == "cupy":
        return Backend(name, _gpu(device))
    if name == "torch":
        optional.require('backend="torch"', "torch")
        return Backend(name, _pytorch().usable_device(device))
    if isinstance(backend, str) or not hasattr(backend, "asarray"):
        raise ValueError(f'backend is {backend!r}. Choose "numpy", "cupy", "torch", "auto" or an Array API namespace.')
    if sys.modules.get(name) is not backend:
        lacking = ["a name under which it can be imported"]
    else:
        lacking = requirements.lacks(backend, device, to_numpy)
    if lacking:
        raise ValueError(
            f"backend is {name or backend!r}, which lacks what a network needs: {'; '.join(lacking)}. "
            'Choose "numpy", "cupy" or "torch", which take the arrays of other libraries as data.'
        )
    return Backend(name, device)


def nearest_backend(name: str, device: Any = None) -> Backend:
    """The back end that a pickle names. Where this machine lacks the device it is the CPU, and the library, NumPy."""
    for place in (device, None):
        with contextlib.suppress(ImportError, RuntimeError, ValueError):
            return choose_backend(name if name in ("auto", "cupy", "torch") else importlib.import_module(name), place)
    return Backend()


def library_name(namespace: Namespace) -> str:
    """The name of a namespace's library, whether or not array-api-compat wraps it."""
    name = str(getattr(namespace, "__name__", ""))
    wrapped = name.removeprefix("array_api_compat.")
    return wrapped if wrapped in ("numpy", "cupy", "torch") else name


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
    ranks = (os.environ.get(name, "") for name in LOCAL_RANKS)
    return next((int(rank) for rank in ranks if rank.isdecimal()), 0)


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
    except (TypeError, ValueError, BufferError):  # DLPack cannot describe it, as with Arrow's text, booleans and nulls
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
    xp = namespace(given)
    if type(result) is not type(given) or array_api_compat.device(result) != array_api_compat.device(given):
        result = xp.from_dlpack(result) if is_on_gpu(given) and is_on_gpu(result) else to_numpy(result)
    return xp.asarray(result, device=array_api_compat.device(given))


def scatter_add(xp: Namespace, values: Array, indices: Array, columns: int) -> Array:
    """A matrix whose column c is the sum of the columns of `values` that have the index c.

    It is the gradient of `xp.take(W, indices, axis=1)`, which the Array API lacks. It runs eagerly and compiles.

    Parameters
    ----------
    xp : namespace
        The one that the layer, activation or loss was handed.
    values : array of shape (rows, examples)
        The columns to add up.
    indices : array of int, of shape (examples,)
        The column of the result that each goes to. A negative index counts from the end.
    columns : int
        The number of columns of the result.

    Returns
    -------
    array of shape (rows, columns)
        The sums, with zeros where no index points.

    Examples
    --------
    >>> xpnn.scatter_add(np, np.array([[1.0, 2.0, 4.0]]), np.array([2, 0, 2]), columns=4)
    array([[2., 0., 5., 0.]])
    """
    if isinstance(xp, ModuleType) and library_name(xp) == "torch":  # whose own `scatter_add` is another function
        xp = namespace(values)
    if hasattr(xp, "scatter_add"):  # the tracer records it
        return xp.scatter_add(values, indices, columns)
    if library_name(xp) not in ("numpy", "cupy"):
        sums = scatter_add(np, to_numpy(values), to_numpy(indices), columns)
        return xp.asarray(sums, device=values.device)
    if library_name(xp) == "cupy":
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
