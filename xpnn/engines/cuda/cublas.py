"""cuBLAS through ctypes, because CuPy refuses to call it while a graph is being captured."""

import ctypes
import functools
import weakref
from collections import defaultdict
from ctypes import c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

SIGNATURES = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmEx": [
        *(c_void_p, c_int, c_int, c_int, c_int, c_int),  # the handle, two transposes, m, n and k
        *(c_void_p, c_void_p, c_int, c_int, c_void_p, c_int, c_int),  # α, and each factor with its type and stride
        *(c_void_p, c_void_p, c_int, c_int, c_int, c_int),  # β, the result likewise, the arithmetic, the algorithm
    ],
}
CUDA_R_32F, CUDA_R_64F, CUDA_R_16BF = 0, 1, 14
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 70, 77
CUBLAS_GEMM_DEFAULT = -1
CUBLAS_STATUS_ALLOC_FAILED = 3
TYPES = {"float32": CUDA_R_32F, "float64": CUDA_R_64F, "uint16": CUDA_R_16BF}
WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper, and more than older GPUs want

# To destroy a handle waits for the GPU, which would break a capture that the garbage collector happened to interrupt.
_spare_handles: dict[int, list[c_void_p]] = defaultdict(list)


class Operand(NamedTuple):
    """A column-major matrix on the GPU."""

    address: int
    dtype: str
    ld: int


@functools.cache
def load() -> Any:
    """The library that CuPy itself uses."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    for name, arguments in SIGNATURES.items():
        getattr(library, name).argtypes = arguments
    return library


class Cublas:
    """A handle on the current GPU. It has a workspace of its own, since cuBLAS cannot allocate during a capture."""

    def __init__(self, device: int, workspace: int, precision: str) -> None:
        self._library, self._workspace, self._precision = load(), workspace, precision
        try:
            self._handle = _spare_handles[device].pop()
        except IndexError:
            self._handle = c_void_p()
            self._call("cublasCreate_v2", ctypes.byref(self._handle))
        weakref.finalize(self, _spare_handles[device].append, self._handle)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            error = MemoryError if status == CUBLAS_STATUS_ALLOC_FAILED else RuntimeError
            raise error(f"{name} failed with the status {status}.")

    def use_stream(self, stream: int) -> None:
        self._call("cublasSetStream_v2", self._handle, stream)  # this also forgets the workspace
        self._call("cublasSetWorkspace_v2", self._handle, self._workspace, WORKSPACE_BYTES)

    def multiply(self, flips: tuple[bool, bool], extents: tuple[int, int, int], *operands: Operand) -> None:
        """Overwrite the third operand with the product of the first two. `extents` are rows, columns and terms."""
        left, right, result = ((operand.address, TYPES[operand.dtype], operand.ld) for operand in operands)
        number: Any = ctypes.c_float
        arithmetic = CUBLAS_COMPUTE_32F_FAST_TF32 if self._precision == "tf32" else CUBLAS_COMPUTE_32F
        if operands[2].dtype == "float64":
            number, arithmetic = ctypes.c_double, CUBLAS_COMPUTE_64F
        one, zero = ctypes.byref(number(1)), ctypes.byref(number(0))
        arguments = (*map(int, flips), *extents, one, *left, *right, zero, *result, arithmetic, CUBLAS_GEMM_DEFAULT)
        self._call("cublasGemmEx", self._handle, *arguments)
