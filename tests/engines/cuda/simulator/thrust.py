"""Sorts with NumPy, since the Thrust that CuPy sorts with comes as machine code for a GPU."""

import ctypes
import math

import cupy
import numpy as np
from cupy.cuda import thrust


def attach():
    thrust.sort, thrust.argsort = sort, argsort


def sort(dtype, data, keys, shape, descending=False):
    values = _array(data, dtype, shape)
    values[...] = np.take_along_axis(values, _order(values, descending), axis=-1)


def argsort(dtype, indices, data, keys, shape, descending=False):
    _array(indices, np.intp, shape)[...] = _order(_array(data, dtype, shape), descending)


def _order(values, descending):
    if descending:  # equal values keep their order here too
        return values.shape[-1] - 1 - _order(values[..., ::-1], False)[..., ::-1]
    return np.argsort(values, stable=True)


def _array(address, dtype, shape):
    cupy.cuda.get_current_stream().synchronize()
    memory = (ctypes.c_char * (math.prod(shape) * np.dtype(dtype).itemsize)).from_address(address)
    return np.ndarray(shape, dtype, memory)
