"""Fixtures for the tests that need `--backend cupy`, on a real GPU or on the one in simulator/."""

import functools
import importlib

import pytest

from tests.engines.cuda import simulator
from xpnn.backend import choose_backend
from xpnn.engines.cuda.machine import Tuning
from xpnn.engines.cuda.stages import Distribution

WAYS = {
    "chosen": {},
    "tiles": {"products": Distribution.TILES},
    "graph": {"resident_cycles": 0},
    "cublas": {"products": Distribution.CUBLAS},
    "parts": {"long_batch": 1},
    "compact": {"most_unrolled_kinds": 0},
    "compact graph": {"most_unrolled_kinds": 0, "resident_cycles": 0},
}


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
def precision(gpu, request):
    """The parameter of this name, if the GPU has that precision."""
    if request.param != "full" and int(gpu.cuda.Device().compute_capability) < 80:
        pytest.skip("needs an Ampere GPU or a later one")
    return request.param


@pytest.fixture
def force(gpu, monkeypatch):
    """`force(way, **tuning)` gives new engines another `Tuning`. `way` plans small graphs as large ones would be."""
    from xpnn.engines.cuda import verify

    build = verify.verified_engine

    def force(way="chosen", **tuning):
        monkeypatch.setattr(verify, "verified_engine", functools.partial(build, tuning=Tuning(**WAYS[way], **tuning)))

    return force
