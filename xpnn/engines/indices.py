"""Makes an index that is out of range an error, where the engine or the library would clamp it or wrap it around."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpnn.backend import Array, Arrays, Namespace, scatter_add
from xpnn.compiler.graph import OUT_OF_RANGE, Graph
from xpnn.compiler.interpreter import check_indices
from xpnn.engines.protocol import Engine, Repeat, Repeatable, Result
from xpnn.namespaces.single_precision import Wrapper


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


class IndexWatcher(Wrapper):
    """For an eager library that wraps indices around. Like a graph, it notes the length of an axis that one missed."""

    def __init__(self, xp: Namespace) -> None:
        super().__init__(xp)
        self._missed: Array | None = None

    def check(self) -> None:
        """Raise if any index so far was out of range. Only this waits for the device."""
        if self._missed is not None:
            check_indices(self._missed)

    def _watched(self, indices: Array, length: int) -> Array:
        xp = self.library
        index = xp.asarray(indices)
        lowest = 0 if xp.isdtype(index.dtype, "unsigned integer") else -length
        missed = xp.any((index >= length) | (index < lowest)) * length
        self._missed = missed if self._missed is None else xp.maximum(self._missed, missed)
        return index

    def take(self, x: Array, indices: Array, axis: int | None = None) -> Array:
        length = math.prod(x.shape) if axis is None else x.shape[axis]
        return self.library.take(x, self._watched(indices, length), axis=axis)

    def take_along_axis(self, x: Array, indices: Array, axis: int = -1) -> Array:
        return self.library.take_along_axis(x, self._watched(indices, x.shape[axis]), axis=axis)

    def scatter_add(self, values: Array, indices: Array, columns: int) -> Array:
        return scatter_add(self.library, values, self._watched(indices, columns), columns)
