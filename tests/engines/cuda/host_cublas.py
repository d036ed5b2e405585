"""A stand-in for cuBLAS that takes the same C arguments, and multiplies column-major matrices with NumPy."""

import ctypes
from types import SimpleNamespace

import numpy as np

from tests.engines.cuda import host_cupy
from xpnn.engines.cuda.cublas import SIGNATURES

# As cublas_api.h and library_types.h number them.
DTYPES = {0: np.float32, 1: np.float64, 14: np.uint16}
ARITHMETICS = {68: np.float32, 70: np.float64, 77: np.float32}
TF32, INVALID_VALUE = 77, 7
handles = {}


def matrix(address, kind, rows, columns, ld):
    dtype = np.dtype(DTYPES[kind])
    memory = (ctypes.c_char * (((columns - 1) * ld + rows) * dtype.itemsize)).from_address(address)
    return np.ndarray((rows, columns), dtype, memory, strides=(dtype.itemsize, ld * dtype.itemsize))


def as_multiplied(values, arithmetic):
    if values.dtype == np.uint16:
        return (values.astype(np.uint32) << 16).view(np.float32)
    return (values.view(np.uint32) & ~np.uint32(0x1FFF)).view(np.float32) if arithmetic == TF32 else values


def cublasCreate_v2(pointer):
    ctypes.c_void_p.from_address(pointer).value = len(handles) + 1
    handles[len(handles) + 1] = SimpleNamespace(stream=None, workspace=None)


def cublasSetStream_v2(handle, stream):
    handles[handle].stream, handles[handle].workspace = stream, None


def cublasSetWorkspace_v2(handle, address, size):
    assert address % 256 == 0
    handles[handle].workspace = size


def cublasGemmEx(handle, flip_a, flip_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, how, _):
    a_shape, b_shape = (k, m) if flip_a else (m, k), (n, k) if flip_b else (k, n)
    assert handles[handle].workspace
    assert (lda >= a_shape[0], ldb >= b_shape[0], ldc >= m) == (True,) * 3
    assert (a_type, DTYPES[c_type]) == (b_type, ARITHMETICS[how])
    assert [matrix(number, c_type, 1, 1, 1).item() for number in (alpha, beta)] == [1, 0]

    def multiply():
        A = as_multiplied(matrix(a, a_type, *a_shape, lda), how)
        B = as_multiplied(matrix(b, b_type, *b_shape, ldb), how)
        with np.errstate(all="ignore"):
            matrix(c, c_type, m, n, ldc)[...] = (A.T if flip_a else A) @ (B.T if flip_b else B)

    host_cupy.queue("cublas", multiply, handles[handle].stream)


def through_c(name, function):
    """Ctypes prints an exception in a callback and goes on, so one also becomes a status."""

    def status(*arguments):
        try:
            function(*arguments)
        except AssertionError:
            return INVALID_VALUE
        return 0

    return ctypes.CFUNCTYPE(ctypes.c_int, *SIGNATURES[name])(status)


stand_in = SimpleNamespace(**{name: through_c(name, globals()[name]) for name in SIGNATURES})
