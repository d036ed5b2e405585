"""A stand-in for the parts of CuPy that the engine uses, which runs the generated CUDA sources on the CPU.

Every call must fit the signature that the installed CuPy gives it, and every source must also pass NVRTC.
"""

import ast
import ctypes
import functools
import hashlib
import inspect
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import cupy
import numpy as np
from cupy.cuda import nvrtc

HERE = Path(__file__).parent
FOLDER = tempfile.TemporaryDirectory(prefix="xpnn-kernels-")

machine = SimpleNamespace(processors=3, shared_bytes=64 << 10, backwards=False, architectures=("sm_75", "sm_90"))
"""The GPU that is imitated. Its shared memory is that of the oldest architecture."""
log = []
"""What has been done: the names of kernels, "cublas", "replay", "upload" and "wait"."""


def real_signature(function):
    """Cython's functions have theirs only in the first line of the docstring, with C's types."""
    try:
        return inspect.signature(function)
    except ValueError:
        declared = re.match(r"[\w.]+\((.*)\)", function.__doc__)[1]
    plain = ", ".join(re.sub(r"^\w+ (?=\w)", "", parameter) for parameter in declared.split(", "))
    namespace = {}
    exec(compile(ast.parse(f"def f({plain}): ..."), "signature", "exec"), namespace)
    return inspect.signature(namespace["f"])


def stands_for(real, is_constructor=False):
    """Refuse a call that `real` would refuse."""
    signature = real_signature(real)

    def decorate(function):
        @functools.wraps(function)
        def checked(*arguments, **keywords):
            signature.bind(*arguments[is_constructor:], **keywords)
            return function(*arguments, **keywords)

        return checked

    return decorate


def has(real_class, *attributes):
    for attribute in attributes:
        assert hasattr(real_class, attribute), f"{real_class} has no {attribute}"


class DeviceArray(np.ndarray):
    @stands_for(cupy.ndarray.get)
    def get(self):
        wait()
        return np.array(self)


@stands_for(cupy.empty)
def empty(shape, dtype):
    assert streams[-1].recorded is None, "memory was allocated during a capture"
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.full(size + 256, 0xFF, np.uint8)  # NaN, as floats
    skip = -memory.ctypes.data % 256
    return memory[skip : skip + size].view(dtype).reshape(shape).view(DeviceArray)


class Stream:
    """Work waits until the host waits for it, so a buffer that the host reuses too soon gives wrong results."""

    has(cupy.cuda.Stream, "__enter__", "__exit__")

    @stands_for(cupy.cuda.Stream, is_constructor=True)
    def __init__(self, non_blocking=False):
        self.ptr, self.recorded = id(self), None

    def __enter__(self):
        streams.append(self)
        return self

    def __exit__(self, *error):
        streams.pop()

    @stands_for(cupy.cuda.Stream.begin_capture)
    def begin_capture(self):
        self.recorded = []

    @stands_for(cupy.cuda.Stream.end_capture)
    def end_capture(self):
        nodes, self.recorded = self.recorded, None
        return Graph(nodes)


streams = [Stream()]
queued = []


def queue(name, work, stream):
    assert stream == streams[-1].ptr, f"{name} went to another stream than the current one"
    if streams[-1].recorded is None:
        log.append(name)
        queued.append(work)
    else:
        assert name != "upload", "a copy from the host was captured"
        streams[-1].recorded.append(work)


def wait(until=None):
    assert streams[-1].recorded is None, "the host waited during a capture"
    if queued and (until is None or until in queued):
        log.append("wait")
    while queued and (until is None or until in queued):
        queued.pop(0)()


class Graph:
    latest = None

    def __init__(self, nodes):
        self.nodes, Graph.latest = nodes, self

    @stands_for(cupy.cuda.Graph.launch)
    def launch(self):
        queue("replay", lambda: [node() for node in self.nodes], streams[-1].ptr)


class Event:
    @stands_for(cupy.cuda.Event, is_constructor=True)
    def __init__(self, disable_timing):
        self.mark = lambda: None

    @stands_for(cupy.cuda.Event.record)
    def record(self):
        queued.append(self.mark)

    @stands_for(cupy.cuda.Event.synchronize)
    def synchronize(self):
        wait(self.mark)


@stands_for(cupy.cuda.runtime.memcpyAsync)
def memcpy(target, source, size, kind, stream):
    assert kind == cupy.cuda.runtime.memcpyHostToDevice
    queue("upload", lambda: ctypes.memmove(target, source, size), stream)


@stands_for(cupy.cuda.runtime.memsetAsync)
def memset(target, value, size, stream):
    queue("clear", lambda: ctypes.memset(target, value, size), stream)


@stands_for(cupy.cuda.Device)
def device():
    has(cupy.cuda.Device, "attributes", "id")
    attributes = {"MultiProcessorCount": machine.processors, "MaxSharedMemoryPerBlockOptin": machine.shared_bytes}
    has(cupy.cuda.runtime, *(f"cudaDevAttr{name}" for name in attributes))
    return SimpleNamespace(attributes=attributes, id=-1)


def compile_with_nvrtc(source, options, architecture):
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*options, "-ftz=true", f"--gpu-architecture={architecture}"])
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError as error:
        raise cupy.cuda.compiler.CompileException(
            nvrtc.getProgramLog(program), source, "kernels.cu", options
        ) from error
    finally:
        nvrtc.destroyProgram(program)


def build(name, *arguments):
    path = Path(FOLDER.name, f"{name}.so")
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-w", f"-I{HERE}", "-o", path]
    subprocess.run([*command, *arguments], check=True)
    return ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL if name == "fibers" else ctypes.RTLD_LOCAL)


@functools.cache
def scheduler():
    library = build("fibers", "-O1", HERE / "fibers.cpp")
    library.launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int] * 3 + [ctypes.c_bool] * 2
    return library


@functools.cache
def compile_for_host(source, options):
    """A library with a function `call_NAME(words)` for each kernel, and the C types of each one's parameters."""
    for architecture in machine.architectures:
        assert compile_with_nvrtc(source, options, architecture)
    kernels = {
        name: [parameter.rpartition(" ")[0] for parameter in parameters.split(", ")]
        for name, parameters in re.findall(r"__global__ void __launch_bounds__\(.*?\) (\w+)\((.*?)\)", source)
    }
    calls = [
        f'extern "C" void call_{name}(const uint64* words) {{ {name}('
        + ", ".join(f"({kind})words[{position}]" for position, kind in enumerate(kinds))
        + "); }"
        for name, kinds in kernels.items()
    ]
    path = Path(FOLDER.name, f"{hashlib.sha256(source.encode()).hexdigest()}.cpp")
    path.write_text("\n".join(['#include "fibers.h"', source, *calls]), encoding="utf-8")
    scheduler()
    # A GPU faults on a vector that is not aligned.
    flags = ("-fno-strict-aliasing", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error")
    return build(path.stem, *flags, path), kernels


class RawModule:
    @stands_for(cupy.RawModule, is_constructor=True)
    def __init__(self, code, options, enable_cooperative_groups):
        self.code, self.options, self.cooperative = code, options, enable_cooperative_groups

    @stands_for(cupy.RawModule.get_function)
    def get_function(self, name):
        library, kernels = compile_for_host(self.code, self.options)
        return RawKernel(name, getattr(library, f"call_{name}"), kernels[name], self.cooperative)


class RawKernel:
    __slots__ = ("cooperative", "function", "kinds", "max_dynamic_shared_size_bytes", "name")
    has(cupy.RawKernel, "max_dynamic_shared_size_bytes")

    def __init__(self, name, function, kinds, cooperative):
        self.name, self.function, self.kinds, self.cooperative = name, function, kinds, cooperative
        self.max_dynamic_shared_size_bytes = 48 << 10

    @stands_for(cupy.RawKernel.__call__)
    def __call__(self, grid, block, args, shared_mem):
        assert "shared_mem" in cupy.RawKernel.__call__.__doc__
        assert shared_mem <= self.max_dynamic_shared_size_bytes <= machine.shared_bytes
        assert grid[0] >= 1
        assert not self.cooperative or grid[0] <= machine.processors
        assert [value.itemsize for value in args] == [8 if kind.endswith("*") else 4 for kind in self.kinds]
        words = np.array(args, np.uint64)

        def run():
            shape = (grid[0], block[0], shared_mem, self.cooperative, machine.backwards)
            is_stuck = scheduler().launch(self.function, words.ctypes.data, *shape)
            assert not is_stuck, f"the threads of {self.name} wait for each other"

        queue(self.name, run, streams[-1].ptr)


stand_in = SimpleNamespace(
    ndarray=DeviceArray,
    empty=empty,
    RawModule=RawModule,
    cuda=SimpleNamespace(
        Device=device,
        Event=Event,
        Stream=Stream,
        alloc_pinned_memory=stands_for(cupy.cuda.alloc_pinned_memory)(bytearray),
        compiler=cupy.cuda.compiler,
        get_current_stream=stands_for(cupy.cuda.get_current_stream)(lambda: streams[-1]),
        runtime=SimpleNamespace(memcpyAsync=memcpy, memsetAsync=memset),
    ),
)
