"""Makes an index that is out of range an error, where the engine or the library would clamp it or wrap it around."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from xpnn.backend import Array, Arrays, Namespace, scatter_add
from xpnn.compiler.graph import OUT_OF_RANGE, Graph
from xpnn.compiler.interpreter import check_indices
from xpnn.engines.protocol import Engine, Function, Groups, Repeat, Repeatable, Result


def checked(graph: Graph, engine: Engine) -> Engine:
    """The engine of a graph that was traced with `flag_indices`, raising where the graph has flagged an index."""
    if OUT_OF_RANGE not in graph.outputs:
        return engine
    return _CheckedRepeatable(engine) if isinstance(engine, Repeatable) else _Checked(engine)


def _without_flags(result: Result) -> Result:
    flags = result.outputs.pop(OUT_OF_RANGE)
    if result.finite:  # or else the run may have stopped before it wrote them all
        check_indices(flags)
    return result


class _Checked:
    def __init__(self, engine: Any) -> None:
        self.engine = engine

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None) -> Result:
        return _without_flags(self.engine.run(data, batch_size, order))


class _CheckedRepeatable(_Checked, Repeatable):
    def call(self, data: Arrays, batch_size: int) -> Repeat:
        return _CheckedRepeat(self.engine.call(data, batch_size), next(iter(data)))


class _CheckedRepeat:
    def __init__(self, repeat: Repeat, first_input: str) -> None:
        self._repeat, self._first_input = repeat, first_input

    def on(self, data: Arrays) -> Result:
        return _without_flags(self._repeat.on(data))

    def as_function(self) -> Callable[[np.ndarray], np.ndarray | None]:
        def call(array: np.ndarray) -> np.ndarray | None:
            outputs, finite = self.on({self._first_input: array})
            return outputs.popitem()[1] if finite else None

        return call


def with_checked_indices(function: Function) -> Function:
    """The function for eager CuPy, which wraps indices around. A step that takes any waits for the GPU once."""

    def step(xp: Namespace, state: Groups, batch: Arrays, **options: Any) -> tuple[Groups, Arrays]:
        watching = _Watching(xp)
        result = function(watching, state, batch, **options)
        if watching.flags:
            check_indices(functools.reduce(xp.maximum, watching.flags))
        return result

    return step


class _Watching:
    """A namespace that notes, as a graph does, the length of each axis that an index has missed."""

    def __init__(self, xp: Namespace) -> None:
        self._xp, self.flags = xp, list[Array]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._xp, name)

    def _watched(self, indices: Array, length: int) -> Array:
        index = self._xp.asarray(indices)
        self.flags.append(
            self._xp.any((index >= length) | (index < (0 if index.dtype.kind == "u" else -length))) * length
        )
        return indices

    def take(self, x: Array, indices: Array, axis: int | None = None) -> Array:
        return self._xp.take(x, self._watched(indices, x.size if axis is None else x.shape[axis]), axis=axis)

    def take_along_axis(self, x: Array, indices: Array, axis: int = -1) -> Array:
        return self._xp.take_along_axis(x, self._watched(indices, x.shape[axis]), axis=axis)

    def scatter_add(self, values: Array, indices: Array, columns: int) -> Array:
        return scatter_add(self._xp, values, self._watched(indices, columns), columns)
