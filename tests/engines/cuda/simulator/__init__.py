"""A simulated GPU below the real CuPy, for Linux with g++.

    python -m tests.engines.cuda.simulator -m pytest --backend cupy
    python -m tests.engines.cuda.simulator examples/digits.py --backend cupy

native/ stands in for CUDA's driver, its runtime and cuBLAS. g++ compiles each kernel, and its threads run as fibers.
It says nothing about time or about the order of memory accesses, and it has no CUB, cuSPARSE, cuRAND or NCCL.
"""

import contextlib
import ctypes
import functools
import importlib
import os

from tests.engines.cuda.simulator import build

ARCHITECTURE = "XPNN_SIMULATED_GPU"
"""The environment variable that holds the compute capability, such as 90, in a process that has the simulator."""


class Machine(ctypes.Structure):
    """What is simulated, as native/machine.h describes it. Tests may change it."""

    _fields_ = (
        ("gpus", ctypes.c_int),
        ("architecture", ctypes.c_int),
        ("processors", ctypes.c_int),
        ("shared_bytes", ctypes.c_int),
        ("backwards", ctypes.c_bool),
        ("gpus_used", ctypes.c_int),
        ("graph_nodes", ctypes.c_int),
    )


def is_attached():
    return ARCHITECTURE in os.environ


def attach():
    """Put the simulator below CuPy, which must not have been imported yet."""
    machine().architecture = int(os.environ[ARCHITECTURE])
    for bindings in ("cuda.bindings.cydriver", "cuda.bindings.cyruntime"):
        _redirect(importlib.import_module(bindings))
    for path in build.cublas():  # a library that is already loaded is the one that CuPy and xpnn find by its name
        ctypes.CDLL(path)

    from tests.engines.cuda.simulator import nvrtc, thrust

    nvrtc.attach()
    thrust.attach()


@functools.cache
def machine():
    return Machine.in_dll(_library(), "machine")


@contextlib.contextmanager
def recording():
    """A list that ends up with all that was asked of the GPU, in order.

    Its words are the names of kernels, "cublas", "replay", "upload", "download", "copy", "clear" and "wait".
    Work on a stream that does not wait for the default one ends in "-aside".
    """
    library, log = _library(), []
    library.stop_recording.restype = ctypes.c_char_p
    library.start_recording()
    try:
        yield log
    finally:
        log += library.stop_recording().decode().split()


@functools.cache
def _library():
    return ctypes.CDLL(build.driver_and_runtime(), ctypes.RTLD_GLOBAL)  # kernels and cuBLAS link to it as they load


def _redirect(bindings):
    """CuPy takes the address of each CUDA function from a capsule of the bindings, as it is imported."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    set_pointer = signature(("PyCapsule_SetPointer", ctypes.pythonapi))
    for name, capsule in bindings.__pyx_capi__.items():
        if hasattr(_library(), name):
            set_pointer(capsule, ctypes.cast(getattr(_library(), name), ctypes.c_void_p))
