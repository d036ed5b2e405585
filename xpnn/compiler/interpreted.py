"""Gives eager code what only a graph has, such as derivatives, by tracing it and interpreting the graph."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xpnn.backend import Array, Arrays, Namespace, dtype_name
from xpnn.compiler.builder import refuse
from xpnn.compiler.graph import DTYPES, OUT_OF_RANGE, Graph, Node
from xpnn.compiler.guards import Guard
from xpnn.compiler.interpreter import Interpreter, check_indices
from xpnn.compiler.namespace import TracingNamespace
from xpnn.compiler.purity import is_pure, pure
from xpnn.compiler.trace import call, repeated, trace, trace_twice
from xpnn.compiler.tracer import Tracer
from xpnn.compiler.trees import flatten, unflatten

MOST_GRAPHS = 256  # bounds the memory of a program whose shapes or pieces keep changing


@pure
@dataclass(frozen=True)
class Interpreted:
    """A function `(xp, state, batch) -> (updates, outputs)` that always runs on tracers.

    It is traced once for each signature of the arrays, so one that is not pure needs a new `Interpreted` for each run.
    """

    function: Callable[..., Any]
    _interpreters: dict[Hashable, Interpreter] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Interpreted, (self.function,)

    def __call__(self, xp: Namespace, state: Mapping[str, Arrays], batch: Arrays) -> tuple[dict[str, Arrays], Arrays]:
        if isinstance(xp, TracingNamespace):
            return self.function(xp, state, batch)  # type: ignore[no-any-return]
        signature = tuple((name, array.shape[0], array.dtype, _is_sparse(array)) for name, array in batch.items())
        if signature not in self._interpreters:
            variables = {group: {n: _stand_in(a) for n, a in arrays.items()} for group, arrays in state.items()}
            data = {name: _stand_in(array).T for name, array in batch.items()}
            tracing = trace if is_pure(self.function) else trace_twice
            self._interpreters[signature] = Interpreter(tracing(self.function, variables, data, flag_indices=True))
        updates, outputs = self._interpreters[signature](xp, state, batch)
        if OUT_OF_RANGE in outputs:
            check_indices(outputs.pop(OUT_OF_RANGE))
        return updates, outputs


@dataclass(frozen=True)
class EagerCall:
    """An argument of `on_tracers` that is called on real arrays. It makes a column of a matrix, as a mean does."""

    function: Callable[[Array], Array]

    def __call__(self, X: Array) -> Array:
        return self.function(X)


@dataclass
class _Traced:
    """What one call of `on_tracers` leaves for the next."""

    interpreter: Interpreter
    structure: Any
    """How the results are nested."""
    results: list[Any]
    """With a `_Matrix` in place of each array."""
    calls: list[int]
    """Which argument each call of an `EagerCall` goes to."""
    pieces: list[Any]
    """Kept alive, because the cache knows them by their ids."""
    guard: Guard


@dataclass(frozen=True)
class _Matrix:
    ndim: int


_CACHE: dict[Hashable, _Traced] = {}


def on_tracers(xp: Namespace, function: Callable[..., Any], *args: Any) -> Any:
    """`function(xp, *args)`, which is handed tracers even if `xp` is eager. Arguments and results may be nested.

    Eagerly it is traced once for each set of shapes if it and all its arguments are pure, and else in every call.
    """
    if isinstance(xp, TracingNamespace):
        return function(xp, *args)
    leaves, structure = flatten(args)
    pieces = [function, *(leaf for leaf in leaves if not (_is_array(leaf) or isinstance(leaf, EagerCall)))]
    stays = is_pure(pieces)
    key = (structure, stays, *(_signature(leaf, stays) for leaf in (function, *leaves)))
    traced = _CACHE.get(key)
    if traced is None or not stays:
        traced = _trace(function, leaves, structure, pieces, traced)
        if len(_CACHE) >= MOST_GRAPHS:
            _CACHE.clear()
        _CACHE[key] = traced

    arrays = {
        str(n): a if a.ndim == 2 else xp.reshape(a, (1, -1))
        for n, a in enumerate(leaves)
        if _is_array(a) and not _is_sparse(a)
    }
    arrays |= {str(n): leaf for n, leaf in enumerate(leaves) if _is_sparse(leaf)}
    _, outputs = traced.interpreter(xp, {}, arrays, [leaves[position] for position in traced.calls])
    if OUT_OF_RANGE in outputs:
        check_indices(outputs[OUT_OF_RANGE])
    results = (
        outputs[str(n)][(0,) * (2 - result.ndim) + (...,)] if isinstance(result, _Matrix) else result
        for n, result in enumerate(traced.results)
    )
    return unflatten(traced.structure, results)


def forget_outdated_graphs() -> None:
    """Have `on_tracers` trace pure pieces again, unless they are certain to compute what they did."""
    for key, traced in list(_CACHE.items()):
        if not (traced.guard.is_built_in or traced.guard.holds()):
            _CACHE.pop(key, None)


def _trace(
    function: Callable[..., Any],
    leaves: list[Any],
    structure: Any,
    pieces: list[Any],
    last: _Traced | None,
) -> _Traced:
    """The shapes are those of this call, so that the function may do with the examples whatever it may do eagerly."""
    found: list[Any] = []

    def make_graph() -> Graph:
        tracing, calls, outputs = TracingNamespace(), list[int](), dict[str, Node]()

        def argument(position: int, leaf: Any) -> Any:
            def callback(X: Tracer) -> Tracer:  # each call is kept, since other processes may wait for it
                node = tracing.builder.node("callback", (X.laid(),), (X.shape[0], 1), X.node.dtype, len(calls))
                outputs[f"call {len(calls)}"] = node
                calls.append(position)
                return Tracer(tracing, node)

            if not _is_array(leaf):
                return callback if isinstance(leaf, EagerCall) else leaf
            if len(leaf.shape) > 2:
                raise refuse(f"it uses an array of {len(leaf.shape)} dimensions")
            op, (rows, columns) = "sparse" if _is_sparse(leaf) else "data", (1, 1, *leaf.shape)[-2:]
            node = tracing.builder.node(op, (), (rows, columns), _stand_in(leaf).dtype.name, str(position))
            return Tracer(tracing, node, len(leaf.shape))

        args = unflatten(structure, (argument(position, leaf) for position, leaf in enumerate(leaves)))
        results, returned = flatten(call(function, tracing, *args))
        outputs |= {str(n): result.laid() for n, result in enumerate(results) if isinstance(result, Tracer)}
        if flags := tracing.builder.out_of_range():
            outputs[OUT_OF_RANGE] = flags
        found[:] = returned, [_Matrix(each.ndim) if isinstance(each, Tracer) else each for each in results], calls
        return tracing.builder.finish({}, outputs)

    known = last.interpreter.graph if last else None
    stays = is_pure(pieces)
    graph = make_graph() if stays else repeated(make_graph, pieces, known)
    returned, results, calls = found
    interpreter = last.interpreter if last and graph is known else Interpreter(graph)
    kept = pieces if stays else []
    return _Traced(interpreter, returned, results, calls, kept, Guard(tuple(kept)))


def _signature(leaf: Any, stays: bool) -> Any:
    """What the graph may depend on. Where tracing is repeated anyway, this only finds the graph to compare with."""
    if _is_array(leaf):
        return tuple(leaf.shape), str(type(leaf)), leaf.dtype
    if isinstance(leaf, EagerCall):
        return EagerCall
    if isinstance(leaf, bool | int | float | str | np.generic):
        return repr(leaf)
    return id(leaf) if stays else getattr(leaf, "__code__", type(leaf))


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not isinstance(leaf, np.generic)


def _is_sparse(leaf: Any) -> bool:
    """The eager engine hands over a sparse batch in a wrapper, which can only stand on the right of @."""
    return _is_array(leaf) and hasattr(leaf, "matrix")


def _stand_in(array: Array) -> Any:
    """What NumPy or SciPy would hold in place of the array, as far as tracing looks."""
    if _is_sparse(array):
        return array.matrix
    dtype = dtype_name(array.dtype)
    if dtype not in DTYPES:
        raise refuse(f"it uses the dtype {array.dtype}")
    return np.broadcast_to(np.zeros((), dtype), array.shape)
