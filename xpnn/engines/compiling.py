"""From a function to the compiled engine of its back end."""

import functools
from collections.abc import Callable, Hashable
from typing import TypeAlias

from xpnn import optional
from xpnn.backend import Arrays, Backend
from xpnn.checks import is_sparse
from xpnn.compiler.graph import Graph
from xpnn.compiler.guards import cache_key
from xpnn.compiler.purity import is_pure
from xpnn.compiler.trace import trace, trace_twice
from xpnn.engines.eager import EagerEngine
from xpnn.engines.options import Options
from xpnn.engines.protocol import Engine, Function, State

GRAPHS_KEPT = 32

Build: TypeAlias = Callable[[Graph, Arrays, int], Engine]
"""From a graph, some data for it and the largest batch to an engine."""


def batch_capacity(batch_size: int) -> int:
    """The next power of two, so that batches of about one size share their code."""
    return 1 << (batch_size - 1).bit_length()


def graph_of(function: Function, state: State, data: Arrays, known: Graph | None = None) -> Graph:
    """The graph that the engines run. A function that is not marked as pure has to show that it is."""
    if not is_pure(function):
        return trace_twice(function, state, data, known=known, flag_indices=True)
    if (pieces := cache_key(function)) is None:
        return trace(function, state, data, flag_indices=True)
    matrices = tuple((group, name, W.shape, W.dtype) for group, each in state.items() for name, W in each.items())
    kept = _place_for_graph(pieces, matrices, signature_of(data))
    if not kept:
        kept.append(trace(function, state, data, flag_indices=True))
    return kept[0]


@functools.lru_cache(maxsize=GRAPHS_KEPT)
def _place_for_graph(*key: Hashable) -> list[Graph]:
    """Equal networks, such as the members of an ensemble or the fits of a search, are traced once."""
    return []


def signature_of(data: Arrays) -> tuple[Hashable, ...]:
    """All that a graph depends on in its data."""
    return tuple([(name, array.shape[1], array.dtype, is_sparse(array)) for name, array in data.items()])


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
