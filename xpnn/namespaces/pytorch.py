"""PyTorch as an Array API namespace, whatever its global defaults and modes are."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as compat

from xpnn.namespaces.single_precision import Wrapper

# PyTorch stores these, but has next to no arithmetic for them.
WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


class TorchNamespace(Wrapper):
    """array-api-compat's namespace, in which new arrays are on `device`, and of `dtype` if they are floats."""

    lacks_unsigned = True

    def __init__(self, device: Any, dtype: str) -> None:
        super().__init__(compat)
        self._device, self._float = device, getattr(torch, dtype)
        for name in ("empty", "eye", "linspace", "ones", "zeros"):
            setattr(self, name, functools.partial(self._new, getattr(compat, name)))

    def _new(self, create: Any, *args: Any, dtype: Any = None, device: Any = None, **options: Any) -> Any:
        return create(*args, dtype=dtype or self._float, device=device or self._device, **options)

    def _dtype_of(self, *numbers: Any) -> Any:
        kind = np.asarray(numbers).dtype.kind
        return {"b": torch.bool, "i": torch.int64}.get(kind, self._float)

    def arange(self, *args: Any, dtype: Any = None, **options: Any) -> Any:
        ends = [number for number in (*args, options.get("stop"), options.get("step")) if number is not None]
        return self._new(compat.arange, *args, dtype=dtype or self._dtype_of(*ends), **options)

    def full(self, shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
        return self._new(compat.full, shape, fill_value, dtype=dtype or self._dtype_of(fill_value), device=device)

    def asarray(self, value: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Any:
        """A tensor with no record of gradients. NumPy's wide unsigned integers become int64."""
        if isinstance(value, torch.Tensor):
            return value.detach().to(device or value.device, dtype or value.dtype, copy=bool(copy))
        if not isinstance(value, np.ndarray | np.generic):
            dtype = dtype or self._dtype_of(value)
        host = torch.from_numpy(_shareable(np.asarray(value)))
        # The cast comes first, since the device may lack the host's dtype.
        return host.to(dtype or host.dtype).to(device or self._device, copy=bool(copy))

    # array-api-compat would make a tensor of a Python number, and a GPU waits for each such upload.

    def maximum(self, a: Any, b: Any, /) -> Any:
        if isinstance(b, int | float):
            return torch.clamp_min(a, b)
        return torch.clamp_min(b, a) if isinstance(a, int | float) else compat.maximum(a, b)

    def minimum(self, a: Any, b: Any, /) -> Any:
        if isinstance(b, int | float):
            return torch.clamp_max(a, b)
        return torch.clamp_max(b, a) if isinstance(a, int | float) else compat.minimum(a, b)

    def where(self, condition: Any, a: Any, b: Any, /) -> Any:
        if not (isinstance(a, torch.Tensor) or isinstance(b, torch.Tensor)):
            a = self.full((), a, dtype=self._dtype_of(a, b), device=condition.device)
        return compat.where(condition, a, b)

    def searchsorted(self, known: Any, values: Any, /, **options: Any) -> Any:
        """PyTorch's takes no booleans, and warns of tensors that are not contiguous."""
        arrays = (array.byte() if array.dtype == torch.bool else array for array in (known, values))
        return torch.searchsorted(*(array.contiguous() for array in arrays), **options)

    # Indices wrap around, as CuPy's do, and the eager engine reports those that were out of range. PyTorch's devices
    # differ here: one raises, one gives zeros, and one is of no use for the rest of the process.

    def take(self, x: Any, indices: Any, /, *, axis: int | None = None) -> Any:
        if axis is None:
            x, axis = x.reshape(-1), 0
        return torch.index_select(x, axis, _wrapped(indices, x.shape[axis]))

    def take_along_axis(self, x: Any, indices: Any, /, axis: int = -1) -> Any:
        return torch.take_along_dim(x, _wrapped(indices, x.shape[axis]), axis)

    def scatter_add(self, values: Any, indices: Any, columns: int) -> Any:
        """See `xpnn.scatter_add`. PyTorch's `index_add` repeats bit for bit only on the CPU, so it is done there."""
        sums = torch.zeros((columns, values.shape[0]), dtype=values.dtype, device="cpu")
        sums.index_add_(0, _wrapped(indices.cpu(), columns), values.cpu().mT)
        return sums.to(values.device).mT


def _wrapped(indices: Any, length: int) -> Any:
    return indices.long() % length


def _shareable(array: np.ndarray) -> np.ndarray:
    """`array`, or a copy if PyTorch cannot work on its memory."""
    if array.dtype.kind == "u" and array.itemsize > 1:
        return array.astype(np.int64)
    has_plain_strides = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    if has_plain_strides and array.flags.writeable and array.flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def usable_device(device: Any) -> str:
    """The full name of a device on which PyTorch can compute here, such as "cuda:0" for "cuda"."""
    try:
        probe = torch.zeros(1, dtype=torch.float32, device="cpu" if device is None else device)
        probe.item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:  # by the kind of device that it lacks
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise ValueError(
            f'device is {device!r}, on which PyTorch cannot compute here: {cause}. Choose one that it has, or "cpu".'
        ) from error
    return str(probe.device)


@contextlib.contextmanager
def plain_modes(device: str) -> Iterator[None]:
    """Suspends the caller's autocast, which would round, and inference mode, whose tensors cannot be written later."""
    kind = device.partition(":")[0]
    with contextlib.ExitStack() as modes:
        if torch.is_inference_mode_enabled():
            modes.enter_context(torch.inference_mode(False))
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            modes.enter_context(torch.autocast(kind, enabled=False))
        yield
