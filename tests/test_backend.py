"""Choosing a back end, and moving arrays to it and from it."""

import sys
import types

import numpy as np
import pytest

import xpnn
from xpnn.backend import choose_backend, like, to_numpy


def no_driver():
    raise RuntimeError("cudaErrorInsufficientDriver")


def cupy_whose_count_is(count, version="14.0.0"):
    cuda = types.SimpleNamespace(runtime=types.SimpleNamespace(getDeviceCount=count))
    return types.SimpleNamespace(cuda=cuda, __version__=version)


@pytest.mark.parametrize(
    ("cupy", "cause"),
    [
        (None, r"CuPy 14 or later, but it is not installed.*xpnn\[cuda12\]"),
        (cupy_whose_count_is(lambda: 1, "13.6.0"), r"CuPy 14 or later, but 13.6.0 is installed.*xpnn\[cuda12\]"),
        (cupy_whose_count_is(lambda: 0), "there is no GPU"),
        (cupy_whose_count_is(no_driver), "cudaErrorInsufficientDriver"),
    ],
)
def test_without_a_gpu_cupy_is_an_error_and_auto_is_numpy(monkeypatch, cupy, cause):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    net = xpnn.MLP([2, 1], backend="auto")
    assert net.backend == "numpy"
    for ask in (lambda: xpnn.MLP([2, 1], backend="cupy"), lambda: net.to("cupy")):
        with pytest.raises(RuntimeError, match=f'{cause}.*pass backend="auto"'):
            ask()
    monkeypatch.undo()  # array-api-compat looks for the array class in whatever is called cupy
    assert net.predict([[0, 0]]).tolist() == [[0]]


def test_a_namespace_chooses_the_back_end_that_holds_the_weights(xp, device):
    W = xpnn.MLP([2, 1], backend=xp, device=device).weights()["0.W"]
    own = xp.zeros(1, device=device)
    assert (type(W), W.device) == (type(own), own.device)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "cuda"}, "backend is 'cuda'. Choose"),
        ({"backend": None}, "backend is None"),
        ({"backend": sys}, "Array API namespace"),
        ({"device": "cuda:0"}, "NumPy has only the CPU"),
    ],
)
def test_an_unknown_back_end_or_device_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        xpnn.MLP([2, 1], **options)


def test_arrays_come_back_from_the_back_end_as_they_went(on_backend):
    host = np.arange(6, dtype=np.float32).reshape(2, 3)
    placed = choose_backend(**on_backend).asarray(host)
    np.testing.assert_array_equal(to_numpy(placed), host, strict=True)
    np.testing.assert_array_equal(like([], placed), host, strict=True)
    assert (type(like(placed, host)), like(placed, host).device) == (type(placed), placed.device)


def test_scatter_add_sums_the_columns_that_share_an_index(xp, device):
    values = xp.asarray([[1.0, 2.0, 4.0, 8.0], [0.5, 0.0, 0.25, 1.0]], device=device)
    sums = xpnn.scatter_add(xp, values, xp.asarray([2, 0, 2, -1], device=device), 5)
    assert to_numpy(sums).tolist() == [[2, 0, 5, 0, 8], [0, 0, 0.75, 0, 1]]
    assert sums.device == values.device
