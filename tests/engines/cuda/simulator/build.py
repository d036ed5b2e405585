"""Compiles the simulator and the kernels with g++, and keeps the results under build/ for later runs."""

import functools
import hashlib
import importlib.util
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[3]
COMMON = ("-std=c++17", "-fPIC", "-pipe", "-fno-strict-aliasing", "-ffp-contract=off", f"-I{HERE / 'include'}")
# Each kernel has its own copy of a template. CuPy's are in a dialect that only NVRTC accepts in silence.
KERNEL = ("-O1", "-w", "-fpermissive", "-fvisibility=hidden", "-fno-exceptions", "-fno-asynchronous-unwind-tables")
LINK_KERNEL = ("-shared", "-nostdlib", "-lm", "-lgcc")
# A GPU faults on a vector that is not aligned.
TRAP_MISALIGNED = ("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error")
KERNEL_NAME = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\s*\(")


@functools.cache
def folder():
    """It is named after all that goes into it, apart from each kernel's own source."""
    sources = [Path(__file__), *HERE.glob("native/*"), *HERE.glob("include/**/*.h"), *_cupy_headers().glob("*/*.cuh")]
    digest = hashlib.sha256(b"".join(sorted(path.read_bytes() for path in sources)))
    path = ROOT / "build/simulated-gpu" / digest.hexdigest()[:16]
    path.mkdir(parents=True, exist_ok=True)
    return path


def everything():
    """What all kernels need. It is built before several processes could each start on it."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda make: make(), [driver_and_runtime, cublas, _precompiled_prelude]))


def driver_and_runtime():
    sources = [HERE / f"native/{name}.cpp" for name in ("fibers", "streams", "runtime", "driver")]
    return _library("libcuda.so.1", "-O1", "-fcf-protection=none", *sources)  # a shadow stack would forbid fibers


def cublas():
    """The libraries that pass for cuBLAS. Nothing calls the second, but it is loaded with the first."""
    sources = {"libcublas.so.13": HERE / "native/cublas.cpp", "libcublasLt.so.13": os.devnull}
    return [_library(name, "-O3", "-xc++", path) for name, path in sources.items()]


def is_cupys(source):
    """Whether CuPy wrote this kernel, as it does for eager math."""
    return "cupy/carray.cuh" in source


def kernels(source):
    """A library with the description `NAME_kernel` of each kernel in CUDA source."""
    if is_cupys(source):
        source = source.replace("in0 << in1", "shift_left(in0, in1)").replace("in0 >> in1", "shift_right(in0, in1)")
        flags = (*_cupy_flags(), "-include", _precompiled_prelude().with_suffix(""))
    else:
        flags = (*KERNEL, *TRAP_MISALIGNED, "-include", "xpnn_prelude.h")
    has_barriers = bool(re.search("__sync|__shfl|__ballot", source))
    source += "".join(f"\nDESCRIBE({name}, {int(has_barriers)})" for name in KERNEL_NAME.findall(source))
    name = hashlib.sha256(source.encode()).hexdigest()[:32]
    return _compile(f"{name}.so", *flags, "-xc++", "-", *LINK_KERNEL, source=source)


def _cupy_headers():
    return Path(importlib.util.find_spec("cupy").origin).parent / "_core/include"


def _cupy_flags():
    return (*KERNEL, "-fwrapv", f"-I{_cupy_headers()}")


def _precompiled_prelude():
    """To parse these headers would take most of the time for each of CuPy's kernels."""
    return _compile("cupy_prelude.h.gch", *_cupy_flags(), "-xc++-header", HERE / "include/cupy_prelude.h")


def _library(name, *arguments):
    return _compile(name, "-shared", f"-Wl,-soname,{name}", *arguments)


def _compile(name, *arguments, source=""):
    path = folder() / name
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=folder()) as scratch:  # another process may be making the same file
            command = ["g++", *COMMON, *arguments, "-o", Path(scratch, name)]
            job = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", check=False)
            if job.returncode:
                raise SystemError(f"The simulated GPU could not compile {name}:\n{job.stderr[:3000]}")
            Path(scratch, name).replace(path)
    return path
