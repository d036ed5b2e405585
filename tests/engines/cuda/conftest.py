"""These tests run on a GPU under `--backend cupy`, and else on the CPU, with stand-ins for CuPy and cuBLAS."""

import importlib.util
import shutil

import numpy as np
import pytest

from xpnn.backend import Backend, choose_backend
from xpnn.engines.runner import Runner

collect_ignore_glob = [] if importlib.util.find_spec("cupy") else ["*.py"]


@pytest.fixture
def host(monkeypatch):
    """Makes compile=True on NumPy mean the CUDA engine, on an imitated GPU. It gives the module of that imitation."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    from tests.engines.cuda import host_cublas, host_cupy
    from xpnn.engines.cuda import cublas, gpu, verify

    def engine(runner, graph, data, capacity):
        return verify.verified_engine(graph, runner.eager, data, capacity, runner.options.precision)

    def place(backend, array):
        return array.view(host_cupy.DeviceArray) if isinstance(array, np.ndarray) else array

    monkeypatch.setattr(gpu, "cupy", host_cupy.stand_in)
    monkeypatch.setattr(gpu, "address", lambda array: array.ctypes.data)
    monkeypatch.setattr(cublas, "load", lambda: host_cublas.stand_in)
    monkeypatch.setattr(Runner, "_compiled_engine", engine)
    monkeypatch.setattr(Backend, "place", place)
    host_cupy.log.clear()
    host_cupy.queued.clear()
    return host_cupy


@pytest.fixture
def cuda(backend_name, request):
    """The back end on which compiled code is the CUDA engine's."""
    if backend_name == "array-api-strict":
        pytest.skip("has no compiler")
    if backend_name == "numpy":
        request.getfixturevalue("host")
    return choose_backend(backend_name)


@pytest.fixture
def gpu(backend_name):
    """CuPy, for the tests that only a real GPU can run."""
    if backend_name != "cupy":
        pytest.skip("needs a GPU")
    return importlib.import_module("cupy")


@pytest.fixture
def force(monkeypatch):
    """`force(way)` plans small graphs as large ones would be planned: "tiles", "graph" or "cublas"."""
    from xpnn.engines.cuda import plan, tiling
    from xpnn.engines.cuda.stages import Share

    def force(way):
        if way in ("tiles", "cublas"):
            monkeypatch.setattr(tiling, "share_of", lambda product, machine: Share[way.upper()])
        if way in ("graph", "cublas"):
            monkeypatch.setattr(plan, "STREAMING_CYCLES", 0)

    return force
