"""From a function to the compiled engine of its back end, which is kept for as long as the function's graph holds."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias

from xpnn import optional
from xpnn.backend import Arrays, Backend
from xpnn.checks import is_sparse
from xpnn.compiler.graph import Graph
from xpnn.compiler.purity import is_pure
from xpnn.compiler.trace import trace, trace_twice
from xpnn.engines import indices
from xpnn.engines.eager import EagerEngine
from xpnn.engines.options import Options
from xpnn.engines.protocol import Engine, Function, State

Build: TypeAlias = Callable[[Graph, Arrays, int], Engine]
"""From a graph, some data for it and the largest batch to an engine."""

_TRACED: ContextVar[set[Any] | None] = ContextVar("traced", default=None)


@contextlib.contextmanager
def tracing_once() -> Iterator[None]:
    """The caller vouches that no piece changes between the runs inside, so one trace serves them all."""
    token = _TRACED.set(set() if (outer := _TRACED.get()) is None else outer)
    try:
        yield
    finally:
        _TRACED.reset(token)


def is_tracing_once() -> bool:
    """Whether a trace made now will serve later runs too."""
    return _TRACED.get() is not None


def is_traced(key: Any) -> bool:
    """Whether `note_traced` was given this key in the present `tracing_once` block."""
    return key in (_TRACED.get() or ())


def note_traced(key: Any) -> None:
    if (traced := _TRACED.get()) is not None:
        traced.add(key)


class EngineCache:
    """The engines of one function, by the kind of data and the largest batch that each takes."""

    def __init__(self, function: Function, state: State, build: Build) -> None:
        self._function, self._state, self._build = function, state, build
        self.is_pure = is_pure(function)
        self._engines: dict[Any, tuple[Graph, Engine]] = {}

    def current(self, data: Arrays, batch_size: int) -> Engine | None:
        """The engine for these batches, if there is one and the function cannot have changed since its trace."""
        key = _key(data, batch_size)
        is_current = key in self._engines and (self.is_pure or is_traced((self, key)))
        return self._engines[key][1] if is_current else None

    def renewed(self, data: Arrays, batch_size: int) -> Engine:
        """Trace the function, and build an engine unless the graph is that of the last."""
        key = _key(data, batch_size)
        known = self._engines[key][0] if key in self._engines else None
        graph = graph_of(self._function, self._state, data, known)
        if known is None or not graph.same_as(known):
            self._engines[key] = graph, indices.checked(graph, self._build(graph, data, batch_capacity(batch_size)))
        note_traced((self, key))
        return self._engines[key][1]


def _key(data: Arrays, batch_size: int) -> tuple[Any, ...]:
    return batch_capacity(batch_size), *[(name, a.shape[1], a.dtype, is_sparse(a)) for name, a in data.items()]


def batch_capacity(batch_size: int) -> int:
    """The next power of two, so that batches of about one size share their code."""
    return 1 << (batch_size - 1).bit_length()


def graph_of(function: Function, state: State, data: Arrays, known: Graph | None = None) -> Graph:
    """The graph that the engines run. A function that is not marked as pure has to show that it is."""
    if is_pure(function):
        return trace(function, state, data, flag_indices=True)
    return trace_twice(function, state, data, known=known, flag_indices=True)


def compiled_engine(
    graph: Graph, data: Arrays, capacity: int, *, state: State, options: Options, reference: EagerEngine | None
) -> Engine:
    """The graph as native code. On a GPU that is first tried on `data`, beside the `reference` if there is one."""
    if options.backend.name == "numpy":
        from xpnn.engines.cpu.engine import CpuEngine

        return CpuEngine(graph, state, capacity, options.precision)
    from xpnn.engines.cuda.engine import CudaEngine
    from xpnn.engines.cuda.verify import verified_engine

    if reference is None:
        return CudaEngine(graph, state, options.backend, capacity, options.precision)
    return verified_engine(graph, reference, data, capacity, options.precision)


def why_no_compiler(backend: Backend) -> str | None:
    """What keeps this back end from compiling, if anything does."""
    if backend.name == "numpy":
        return _why_no_llvmlite()
    return None if backend.name == "cupy" else "Compiling needs NumPy or CuPy as the back end."


@functools.cache
def _why_no_llvmlite() -> str | None:
    cause = optional.why_unusable("Compiling", "llvmlite")
    return cause and f"{cause}."
