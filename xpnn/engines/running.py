"""Runs a function on the engine that its policy chooses, and sends a repeated call straight to native code."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpnn.backend import Arrays
from xpnn.compiler import CompileError
from xpnn.compiler.graph import Graph
from xpnn.compiler.guards import Guard
from xpnn.compiler.interpreted import Interpreted
from xpnn.compiler.purity import is_pure
from xpnn.engines import indices
from xpnn.engines.compiling import Build, batch_capacity, compiled_engine, graph_of, signature_of
from xpnn.engines.eager import EagerEngine
from xpnn.engines.options import Options
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.protocol import Engine, Function, Repeatable, Result, State, TraceScope, UntestableBatchError

MOST_SIGNATURES = 64  # bounds the memory of a program whose batches keep changing their size


class PreparedCall(NamedTuple):
    """A run whose engine has been chosen and whose shapes have been checked."""

    on_arrays: Callable[[Arrays], Result]
    on_one_array: Callable[[np.ndarray], np.ndarray | None] | None
    """For a function from one array to another. It gives None in place of an output that is not finite."""


class Compiled(NamedTuple):
    """An engine, with its graph and the scope in which that was last traced."""

    engine: Engine
    graph: Graph
    scope: TraceScope | None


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
        self.eager = eager or EagerEngine(function, state, options.backend, steps_taken)
        self.compiled = False
        """Whether the last run was."""
        self._build = build or functools.partial(compiled_engine, state=state, options=options, reference=self.eager)
        self.is_pure = is_pure(function)
        self._own_scope = TraceScope() if self.is_pure else None
        self._eager_scope: TraceScope | None = None
        self._guards: dict[Any, Guard] = {}
        """What a pure function read at each of the traces in its own scope."""
        self._engines: dict[Any, Compiled] = {}
        """By the kind of data and the largest batch that each takes."""
        self._calls: dict[Any, PreparedCall] = {}

    def run(
        self, data: Arrays, batch_size: int, order: np.ndarray | None = None, scope: TraceScope | None = None
    ) -> Result:
        """See `Engine.run`. A function that is not pure is traced again, unless it has been in this `scope`."""
        # Choosing and checking take longer than a small run, so a signature that has passed goes straight to its call.
        signature = _signature(data, batch_size) if order is None else None
        if (call := self._calls.get(signature)) is not None:
            self.compiled = True
            return call.on_arrays(data)
        engine = self.engine(data, batch_size, order, scope)
        result = engine.run(data, batch_size, order)
        if signature and self.is_pure and isinstance(engine, Repeatable):
            repeat = engine.call(data, batch_size)
            call = PreparedCall(repeat.on, repeat.as_function() if len(data) == len(result.outputs) == 1 else None)
            # A new dictionary, since other threads may be reading the old.
            self._calls = (self._calls if len(self._calls) < MOST_SIGNATURES else {}) | {signature: call}
        return result

    def refresh(self) -> None:
        """Have a pure function traced again before its next run, unless it is certain to compute what it did."""
        if not all(guard.holds() for guard in list(self._guards.values())):
            self._own_scope, self._calls, self._guards = TraceScope(), {}, {}

    def repeat(self, X: np.ndarray, batch_size: int) -> np.ndarray | None:
        """The one output of `run({"X": X}, batch_size)`, if such a call is prepared and that output is finite."""
        call = self._calls.get((batch_size, "X", X.shape, X.strides[-1:], X.dtype))
        return call.on_one_array(X) if call and call.on_one_array else None

    def engine(
        self, data: Arrays, batch_size: int, order: np.ndarray | None = None, scope: TraceScope | None = None
    ) -> Engine:
        """The engine for this run."""
        examples = next(iter(data.values())).shape[0] if order is None else len(order)
        batch_size, scope = min(batch_size, examples), self._own_scope or scope
        key = batch_capacity(batch_size), signature_of(data)
        compiled = self._engines.get(key)
        if not (compiled and scope and compiled.scope is scope):
            if self._interprets and not (scope and scope is self._eager_scope):
                self.eager.function, self._eager_scope = Interpreted(self.function), scope
            traces_anew = scope is None and not self._interprets
            wanted = self.policy.wants_compiled(data, examples, batch_size, traces_anew=traces_anew)
            compiled = self._compile(key, data, scope) if wanted else None
            if self._interprets and not compiled:
                self._add_guard((Interpreted, key))
        self.compiled = compiled is not None
        return compiled.engine if compiled else self.eager

    def _add_guard(self, key: Any) -> None:
        if self.is_pure and key not in self._guards:
            self._guards[key] = Guard(self.function)

    def _compile(self, key: tuple[Any, ...], data: Arrays, scope: TraceScope | None) -> Compiled | None:
        """Trace the function, and build an engine unless the graph is that of the last."""
        last = self._engines.get(key)
        try:
            graph = graph_of(self.function, self.state, data, last.graph if last else None)
            if last is None or not graph.same_as(last.graph):
                last = Compiled(indices.checked(graph, self._build(graph, data, key[0])), graph, scope)
        except UntestableBatchError:
            return None  # the eager engine reports it, and the next run tries again
        except CompileError as error:
            if self._interprets:
                graph_of(self.function, self.state, data)  # without a graph, there is no running eagerly either
            self.policy.give_up(error)
            return None
        self._add_guard(key)
        self._engines[key] = last._replace(scope=scope)
        return self._engines[key]


def _signature(data: Arrays, batch_size: int) -> tuple[Any, ...] | None:
    """All that an engine checks of dense arrays on the host. None for any others."""
    signature: list[Any] = [batch_size]
    for name, array in data.items():
        if type(array) is not np.ndarray or (stride := array.strides[-1:]) != (array.itemsize,):
            return None
        signature += name, array.shape, stride, array.dtype
    return tuple(signature)
