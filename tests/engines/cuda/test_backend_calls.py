"""The calls into CuPy that are made outside the engine, on stand-ins that take only what the real functions take."""

from types import SimpleNamespace

import cupy
import numpy as np
import pytest

import xpnn
from tests.engines.cuda.host_cupy import has, stands_for
from xpnn import backend

GIB = 1 << 30


class Uploaded(np.ndarray):
    @stands_for(cupy.ndarray.set)
    def set(self, array):
        self[...] = array


@pytest.fixture
def one_gpu(monkeypatch):
    """The back end of a GPU of which `device.mem_info` says how much is free."""
    has(cupy.cuda.Device, "id", "mem_info", "__enter__", "__exit__")

    class Device:
        mem_info = (GIB, 2 * GIB)

        def __init__(self, device):
            self.id = device

        def __enter__(self):
            return self

        def __exit__(self, *exception):
            return False

    real_pool, runtime = cupy.cuda.MemoryPool, cupy.cuda.runtime
    sizes = ("free_bytes", "used_bytes", "get_limit")
    pool = type("Pool", (), {name: stands_for(getattr(real_pool, name))(lambda self: 0) for name in sizes})()
    monkeypatch.setattr(cupy, "get_default_memory_pool", stands_for(cupy.get_default_memory_pool)(lambda: pool))
    monkeypatch.setattr(runtime, "getDeviceCount", stands_for(runtime.getDeviceCount)(lambda: 1))
    monkeypatch.setattr(runtime, "getDevice", stands_for(runtime.getDevice)(lambda: 0))
    monkeypatch.setattr(cupy.cuda, "Device", Device)
    chosen = backend.choose_backend("cupy")
    empty = stands_for(cupy.empty)(lambda shape, dtype: np.empty(shape, dtype).view(Uploaded))
    monkeypatch.setattr(chosen.xp, "empty", empty)
    return chosen


def test_data_is_uploaded_only_if_it_fits(one_gpu):
    small = np.arange(6, dtype=np.float32).reshape(3, 2)
    assert isinstance(one_gpu.place(small), Uploaded)
    np.testing.assert_array_equal(one_gpu.place(small), small)
    large = np.broadcast_to(np.float32(0), (GIB // 4, 1))
    assert one_gpu.place(large) is large


def test_a_gpu_that_is_not_there_is_named(one_gpu):
    with pytest.raises(ValueError, match="numbered from 0 to 0"):
        xpnn.MLP([2, 1], backend="cupy", device=1)


def test_running_out_of_memory_gives_the_sizes(one_gpu):
    with pytest.raises(MemoryError, match=r"3,221,225,472 bytes.*1\.0"), one_gpu.active():
        raise cupy.cuda.memory.OutOfMemoryError(3 * GIB, GIB)


def test_the_eager_scatter_hands_each_column_its_own_terms(monkeypatch):
    def kernel(terms, first, start, stop):
        flat = terms.ravel()
        return np.vectorize(lambda first, start, stop: flat[first + start : first + stop].sum())(first, start, stop)

    for name, stand_in in {"argsort": lambda a: np.argsort(a, kind="stable"), "searchsorted": np.searchsorted}.items():
        monkeypatch.setattr(cupy, name, stands_for(getattr(cupy, name))(stand_in))
    monkeypatch.setattr(cupy, "arange", stands_for(cupy.arange)(np.arange))
    real = cupy.ElementwiseKernel  # making one parses its parameters, and needs no GPU
    monkeypatch.setattr(cupy, "ElementwiseKernel", lambda *arguments: real(*arguments) and kernel)

    values, indices = np.arange(10.0).reshape(2, 5), np.array([2, 0, 2, -1, 0])
    sums = xpnn.scatter_add(SimpleNamespace(__name__="cupy"), values, indices, 4)
    np.testing.assert_array_equal(sums, [[5, 0, 2, 3], [15, 0, 12, 8]])
