"""Runs a function on the engine that its policy chooses, and sends a repeated call straight to native code."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpnn.backend import Arrays
from xpnn.compiler import CompileError
from xpnn.compiler.interpreted import Interpreted
from xpnn.engines.compiling import (
    Build,
    EngineCache,
    compiled_engine,
    graph_of,
    is_traced,
    is_tracing_once,
    note_traced,
)
from xpnn.engines.eager import EagerEngine
from xpnn.engines.options import Options
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.protocol import Engine, Function, Repeatable, Result, State, UntestableBatchError

MOST_SIGNATURES = 64  # bounds the memory of a program whose batches keep changing their size


class PreparedCall(NamedTuple):
    """A run whose engine has been chosen and whose shapes have been checked."""

    on_arrays: Callable[[Arrays], Result]
    on_one_array: Callable[[np.ndarray], np.ndarray | None] | None
    """For a function from one array to another. It gives None in place of an output that is not finite."""


class Runner:
    """Runs a pure function over minibatches. Runners that do the same kind of work may share a `policy`.

    One that `interprets` runs the function's graph even eagerly. `eager` and `build` replace the usual engines.
    """

    def __init__(
        self,
        function: Function,
        state: State,
        options: Options,
        *,
        policy: CompilePolicy | None = None,
        interprets: bool = False,
        steps_taken: Callable[[], int] | None = None,
        eager: EagerEngine | None = None,
        build: Build | None = None,
    ) -> None:
        self.function, self.state, self._interprets = function, state, interprets
        self.policy = policy or CompilePolicy(options, state)
        self.eager = eager or EagerEngine(
            Interpreted(function) if interprets else function, state, options.backend, steps_taken
        )
        self.compiled = False
        """Whether the last run was."""
        build = build or functools.partial(compiled_engine, state=state, options=options, reference=self.eager)
        self._engines = EngineCache(function, state, build)
        self.is_pure = self._engines.is_pure
        self._calls: dict[Any, PreparedCall] = {}

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None = None) -> Result:
        """See `Engine.run`."""
        # Choosing and checking take longer than a small run, so a signature that has passed goes straight to its call.
        signature = _signature(data, batch_size) if order is None else None
        if (call := self._calls.get(signature)) is not None:
            self.compiled = True
            return call.on_arrays(data)
        engine = self.engine(data, batch_size, order)
        result = engine.run(data, batch_size, order)
        if signature and self.is_pure and isinstance(engine, Repeatable):
            repeat = engine.call(data, batch_size)
            call = PreparedCall(repeat.on, repeat.as_function() if len(data) == len(result.outputs) == 1 else None)
            # A new dictionary, since other threads may be reading the old.
            self._calls = (self._calls if len(self._calls) < MOST_SIGNATURES else {}) | {signature: call}
        return result

    def repeat(self, X: np.ndarray, batch_size: int) -> np.ndarray | None:
        """The one output of `run({"X": X}, batch_size)`, if such a call is prepared and that output is finite."""
        call = self._calls.get((batch_size, "X", X.shape, X.strides[-1:], X.dtype))
        return call.on_one_array(X) if call and call.on_one_array else None

    def engine(self, data: Arrays, batch_size: int, order: np.ndarray | None = None) -> Engine:
        """The engine for this run."""
        examples = next(iter(data.values())).shape[0] if order is None else len(order)
        batch_size = min(batch_size, examples)
        engine = self._engines.current(data, batch_size) or self._compiled_anew(data, examples, batch_size)
        self.compiled = engine is not None
        return engine or self.eager

    def _compiled_anew(self, data: Arrays, examples: int, batch_size: int) -> Engine | None:
        if self._interprets and not (self.is_pure or is_traced(self)):
            self.eager.function = Interpreted(self.function)
            note_traced(self)
        traces_anew = not (self.is_pure or self._interprets or is_tracing_once())
        if not self.policy.wants_compiled(data, examples, batch_size, traces_anew=traces_anew):
            return None
        try:
            return self._engines.renewed(data, batch_size)
        except UntestableBatchError:
            pass  # the eager engine reports it, and the next run tries again
        except CompileError as error:
            if self._interprets:
                graph_of(self.function, self.state, data)  # without a graph, there is no running eagerly either
            self.policy.give_up(error)
        return None


def _signature(data: Arrays, batch_size: int) -> tuple[Any, ...] | None:
    """All that an engine checks of dense arrays on the host. None for any others."""
    signature: list[Any] = [batch_size]
    for name, array in data.items():
        if type(array) is not np.ndarray or (stride := array.strides[-1:]) != (array.itemsize,):
            return None
        signature += name, array.shape, stride, array.dtype
    return tuple(signature)
