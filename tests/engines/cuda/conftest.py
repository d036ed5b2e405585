"""Fixtures for the tests that need `--backend cupy`, on a real GPU or on the one in simulator/."""

import importlib

import pytest

from tests.engines.cuda import simulator
from xpnn.backend import choose_backend


@pytest.fixture
def gpu(backend_name):
    """CuPy."""
    if backend_name != "cupy":
        pytest.skip("needs --backend cupy")
    return importlib.import_module("cupy")


@pytest.fixture
def cuda(gpu):
    """The back end on which compiled code is the CUDA engine's."""
    return choose_backend("cupy")


@pytest.fixture
def machine(gpu):
    """The simulated GPU's settings, for a test that changes them or reads its log."""
    if not simulator.is_attached():
        pytest.skip("needs the simulated GPU")
    return simulator.machine()


@pytest.fixture
def real_gpu(gpu):
    """CuPy, for a test that the simulated GPU would take too long for."""
    if simulator.is_attached():
        pytest.skip("needs a real GPU")
    return gpu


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
