"""Whether a function mixes the examples, as a mean over them does. Its results then depend on how rows are divided."""

import weakref
from collections.abc import Callable

from xpnn.backend import Arrays
from xpnn.compiler import CompileError
from xpnn.compiler.guards import Guard
from xpnn.data.sources import Source
from xpnn.engines.compiling import graph_of
from xpnn.engines.protocol import Function, State


class Mixing:
    """The answer for a function that runs the network as it predicts. It is kept until one of the pieces changes."""

    def __init__(self, function: Function, state: State) -> None:
        self._function, self._state = function, state
        self._guard: Guard | None = None
        self._answer: bool | None = False
        self._sources = weakref.WeakSet[Source]()

    def on_source(self, source: Source) -> bool | None:
        """The same for the data of a `fit` or an `evaluate`. Each of those also sees changes that no guard can."""
        if self._guard and not self._guard.is_complete and source not in self._sources:
            self._guard = None
        self._sources.add(source)
        return self.on(source.sample)

    def on(self, sample: Callable[[], Arrays]) -> bool | None:
        """None if the function cannot be traced, or if that needs a `sample` of its data and there is none."""
        if self._guard is None or self._guard.has_changed():
            guard = Guard(self._function)
            if not guard.is_built_in:
                data = sample()
                if not data:
                    return None
                self._answer, guard = self._traced(data), Guard(self._function)  # tracing may fill a piece's cache
            self._guard = guard
        return self._answer

    def _traced(self, data: Arrays) -> bool | None:
        try:
            return graph_of(self._function, self._state, data).mixes_examples
        except CompileError:
            return None
