"""Finds the native code for a graph: in memory, on the disk, or by compiling it.

Each function is kept too, so a new graph compiles only the kinds of kernel that no graph before it had.
"""

import ctypes
import dataclasses
import functools
import hashlib
import io
import json
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import llvmlite.binding

from xpnn.compiler.graph import Graph
from xpnn.engines import disk_cache
from xpnn.engines.cpu import target
from xpnn.engines.cpu.layout import Layout
from xpnn.engines.cpu.runtime import jit
from xpnn.engines.cpu.runtime.autotune import ThreadTuner

if TYPE_CHECKING:
    from xpnn.engines.cpu.codegen.ir import Definition

PROGRAMS_KEPT = 128
FUNCTIONS_KEPT = 4096  # each takes up to a dozen kilobytes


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
    def write() -> tuple[list["Definition"], Any]:
        from xpnn.engines.cpu.program import write_program  # a process that finds all in the cache never needs it

        functions, layout = write_program(request.graph, request.capacity, request.processor, request.precision)
        return functions, vars(layout)

    library, name, fields = _linked(request.processor, write, request.capacity, request.precision, request.structure)
    layout = Layout(**fields)
    for slot, function in layout.functions:
        layout.numbers[slot] = library.addresses[function]
    return Code(library.function(name, ctypes.c_bool, ctypes.py_object), layout, {})


@functools.cache
def helper_loop() -> Any:
    """The function `serve(pool, share)`."""
    processor = target.host()

    def write() -> tuple[list["Definition"], None]:
        from xpnn.engines.cpu.codegen import ir, mailboxes

        return [ir.routine(processor, mailboxes.serve)], None

    library, name, _ = _linked(processor, write, "serve")
    return library.function(name, None, ctypes.c_void_p, ctypes.c_int64)


def _linked(
    processor: target.Target, write: Callable[[], tuple[list["Definition"], Any]], *settings: object
) -> tuple[jit.Library, str, Any]:
    """A library with the functions that `write` gives, the name of the last, and what else it gives.

    The entry on the disk holds a copy of each function, so one read is all that a new process needs.
    """

    def compile() -> bytes:
        functions, about = write()
        with jit.LOCK:  # or two threads would both compile the functions that they have in common
            objects = {function.name: _machine_code(function, processor) for function in functions}
        sizes = {name: len(code) for name, code in objects.items()}
        return json.dumps([sizes, about]).encode() + b"\n" + b"".join(objects.values())

    entry = io.BytesIO(disk_cache.remembered(_key(processor, *settings), compile))
    sizes, about = json.loads(entry.readline())
    if len(_library(processor).addresses) > FUNCTIONS_KEPT:
        _library.cache_clear()  # it is freed with the last program that uses it
    library = _library(processor)
    library.link({name: entry.read(size) for name, size in sizes.items()})
    return library, list(sizes)[-1], about


_library = functools.lru_cache(maxsize=1)(jit.Library)


@functools.lru_cache(maxsize=FUNCTIONS_KEPT)
def _machine_code(function: "Definition", processor: target.Target) -> bytes:
    return disk_cache.remembered(_key(processor, function.name), lambda: jit.machine_code(function.module, processor))


def _key(processor: target.Target, *settings: object) -> str:
    return repr((_generator_version(), _described(processor), settings))


@functools.lru_cache(maxsize=1)
def _described(processor: target.Target) -> str:
    ordered = dataclasses.replace(processor, features=frozenset(), disabled=frozenset())  # a set prints in any order
    return f"{ordered} {processor.feature_string}"


@functools.cache
def _generator_version() -> str:
    """Changes with any code that has a say in a program, also between releases and in a student's edited copy."""
    package = Path(__file__).parents[3]
    sources = [*package.glob("compiler/*.py"), *package.glob("engines/cpu/**/*.py"), package / "engines/variables.py"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()
    offsets = object.__basicsize__, tuple.__basicsize__
    return f"{digest} {llvmlite.__version__} {llvmlite.binding.llvm_version_info} {offsets}"
