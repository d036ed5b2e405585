"""Finds the native code for a graph: in memory, on the disk, or by compiling it."""

import ctypes
import dataclasses
import functools
import hashlib
import io
import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding

from xpnn.compiler.graph import Graph
from xpnn.engines import disk_cache
from xpnn.engines.cpu import target
from xpnn.engines.cpu.layout import Layout
from xpnn.engines.cpu.runtime import jit
from xpnn.engines.cpu.runtime.autotune import ThreadTuner

PROGRAMS_KEPT = 128


@dataclasses.dataclass(frozen=True)
class _Request:
    """What decides a program's code. Graphs of one structure are equal here."""

    structure: Hashable
    capacity: int
    precision: str
    processor: target.Target
    graph: Graph = dataclasses.field(compare=False)


class Code(NamedTuple):
    """What the engines of one structure share."""

    run: Any
    """The function `run(arrays)`."""
    layout: Layout
    tuners: dict[tuple[int, ...], ThreadTuner]
    """What has been timed so far, by the kind of call."""


def program(graph: Graph, capacity: int, precision: str, processor: target.Target) -> Code:
    """The code for batches of up to `capacity` examples."""
    return _program(_Request(graph.structure, capacity, precision, processor, graph))


@functools.lru_cache(maxsize=PROGRAMS_KEPT)
def _program(request: _Request) -> Code:
    def compile() -> bytes:
        from xpnn.engines.cpu.program import write_program  # a process that finds all in the cache never needs it

        processor = request.processor
        (own, *routines), layout = write_program(request.graph, request.capacity, processor, request.precision)
        objects = [jit.machine_code(own, processor), *(_shared_code(text, processor) for text in routines)]
        return json.dumps([vars(layout), list(map(len, objects))]).encode() + b"\n" + b"".join(objects)

    key = _key(request.processor, request.capacity, request.precision, request.structure)
    entry = io.BytesIO(disk_cache.remembered(key, compile))
    layout, sizes = json.loads(entry.readline())
    run = jit.native_function(list(map(entry.read, sizes)), request.processor, "run", ctypes.c_bool, ctypes.py_object)
    return Code(run, Layout(**layout), {})


@functools.lru_cache(maxsize=PROGRAMS_KEPT)
def _shared_code(text: str, processor: target.Target) -> bytes:
    """That of a routine. A program's entry holds a copy, so that one read is all that a new process needs."""
    return disk_cache.remembered(_key(processor, text), lambda: jit.machine_code(text, processor))


@functools.cache
def helper_loop() -> Any:
    """The function `serve(pool, share)`."""
    processor = target.host()

    def compile() -> bytes:
        from xpnn.engines.cpu.codegen.mailboxes import write_helper_loop

        return jit.machine_code(write_helper_loop(processor), processor)

    code = disk_cache.remembered(_key(processor, "serve"), compile)
    return jit.native_function([code], processor, "serve", None, ctypes.c_void_p, ctypes.c_int64)


def _key(processor: target.Target, *settings: object) -> str:
    ordered = dataclasses.replace(processor, features=frozenset(), disabled=frozenset())  # a set prints in any order
    return repr((_generator_version(), ordered, processor.feature_string, settings))


@functools.cache
def _generator_version() -> str:
    """Changes with any code that has a say in a program, also between releases and in a student's edited copy."""
    package = Path(__file__).parents[3]
    sources = [*package.glob("compiler/*.py"), *package.glob("engines/cpu/**/*.py"), package / "engines/variables.py"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()
    offsets = object.__basicsize__, tuple.__basicsize__
    return f"{digest} {llvmlite.__version__} {llvmlite.binding.llvm_version_info} {offsets}"
