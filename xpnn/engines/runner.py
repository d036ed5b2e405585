"""Chooses the engine that runs a function, and keeps it for as long as it is right."""

import contextlib
import functools
import importlib.util
import math
import warnings
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from xpnn import system  # noqa: F401 (threadpoolctl must know us before the first compile)
from xpnn.backend import Arrays, Backend
from xpnn.checks import is_sparse
from xpnn.compiler import CompileError
from xpnn.compiler.graph import Graph
from xpnn.compiler.purity import is_pure
from xpnn.compiler.trace import trace, trace_twice
from xpnn.engines.eager import EagerEngine
from xpnn.engines.protocol import Engine, Function, Repeat, Repeatable, Result, State, UntestableBatchError

# What compile="auto" weighs, in rough seconds. They are constants, never timings, so that a program repeats exactly.
COMPILE_SECONDS_PER_MATRIX = 0.012
TRACE_SECONDS_PER_MATRIX = 6e-4
EAGER_SECONDS_PER_MATRIX = 3e-5  # Python's overhead in one step
EAGER_SECONDS_PER_ELEMENT = 5e-9  # passes over memory that fusing saves
# A GPU differs by these factors. Its compiler is slower, and a first run is also checked against the eager engine.
# On a GPU each operation takes longer to start and passes over memory are faster.
GPU_COMPILE_FACTOR, GPU_MATRIX_FACTOR, GPU_ELEMENT_FACTOR = 12, 2.5, 0.004
MOST_FORMS = 64  # bounds the memory of a program whose batches keep changing their size

T = TypeVar("T")
_TRACED: ContextVar[set[Any] | None] = ContextVar("traced", default=None)


@contextlib.contextmanager
def pieces_unchanging() -> Iterator[None]:
    """The caller vouches that nothing changes a user's own pieces between the runs inside, so one trace serves all."""
    token = _TRACED.set(set())
    try:
        yield
    finally:
        _TRACED.reset(token)


@dataclass(frozen=True)
class Options:
    """How a network's math is run."""

    backend: Backend
    compile: bool | Literal["auto"] = "auto"
    precision: str = "full"


class Runner:
    """Runs a pure function over minibatches, eagerly or compiled as the options say."""

    def __init__(self, function: Function, state: State, options: Options, repayable: float = 0.0) -> None:
        self.state, self.options = state, options
        self.repayable = repayable
        """The seconds that compiled code would have saved on all the work asked for so far."""
        self.compiled = False
        """Whether the last run was."""
        self._shapes = [array.shape for variables in state.values() for array in variables.values()]
        self._gave_up = False
        self._bind(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.function, self.state, self.options, self.repayable)

    def _bind(self, function: Function) -> None:
        self.function = function
        self._is_pure = is_pure(function)
        self.eager = EagerEngine(function, self.state, self.options.backend)
        self._compiled: dict[Any, tuple[Graph, Engine]] = {}
        self._calls: dict[Any, Repeat] = {}

    def use(self, function: Function) -> None:
        """Run `function` from now on. Code is compiled again only if its graph differs in more than its numbers."""
        if not (self._is_pure and is_pure(function) and function == self.function):
            self._bind(function)

    def expect(self, data: Arrays, examples: int, batch_size: int) -> None:
        """Count work that is about to be asked for, so that a long fit is compiled from its first step."""
        self.repayable += self._saving(data, examples, batch_size)

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None = None, *, expected: bool = False) -> Result:
        """See `Engine.run`. `expected` says that `expect` has counted this work."""
        # Choosing and checking take longer than a small run, so a form that has passed goes straight to its call.
        form = _form(data, batch_size) if order is None else None
        if (call := self._calls.get(form)) is not None:
            self.compiled = True
            return call.on(data)
        engine = self.engine(data, batch_size, order, expected=expected)
        result = engine.run(data, batch_size, order)
        if form and self._is_pure and isinstance(engine, Repeatable):
            self._calls = with_form(self._calls, form, engine.call(data, batch_size))
        return result

    def prepared(self, data: Arrays, batch_size: int) -> Repeat | None:
        """The native call for any data of this form, if there has been a run on such data that can be repeated."""
        return self._calls.get(_form(data, batch_size))

    def engine(
        self, data: Arrays, batch_size: int, order: np.ndarray | None = None, *, expected: bool = False
    ) -> Engine:
        """The engine for this run."""
        examples = next(iter(data.values())).shape[0] if order is None else len(order)
        capacity = batch_capacity(min(batch_size, examples))
        key = (capacity, *[(name, array.shape[1], array.dtype, is_sparse(array)) for name, array in data.items()])
        # A user's own piece may have changed since the last run, and only tracing it again can tell.
        self.compiled = compiled = (
            key in self._compiled and (self._is_pure or (self, key) in (_TRACED.get() or ()))
        ) or (self._wants_compiled(data, examples, batch_size, expected) and self._compile(key, data, capacity))
        return self._compiled[key][1] if compiled else self.eager

    def _wants_compiled(self, data: Arrays, examples: int, batch_size: int, expected: bool) -> bool:
        if self.options.compile is True or self.options.precision != "full":
            return True
        if self.options.compile is False or self._gave_up or not _has_compiler(self.options.backend):
            return False
        saving = self._saving(data, examples, batch_size)
        if not self._is_pure and saving < TRACE_SECONDS_PER_MATRIX * len(self._shapes):
            return False
        if not expected:
            self.repayable += saving
        factor = GPU_COMPILE_FACTOR if self.options.backend.name == "cupy" else 1
        return self.repayable >= factor * COMPILE_SECONDS_PER_MATRIX * len(self._shapes)

    def _saving(self, data: Arrays, examples: int, batch_size: int) -> float:
        per_step, per_example = self._seconds_saved
        for array in data.values():
            if is_sparse(array):  # each entry brings in a column of the first layer's weights
                per_example += EAGER_SECONDS_PER_ELEMENT * array.nnz / array.shape[0] * self._shapes[0][0]
        return float(math.ceil(examples / batch_size) * per_step + examples * per_example)

    @functools.cached_property
    def _seconds_saved(self) -> tuple[float, float]:
        """What compiled code saves on each step, and on each example."""
        on_gpu = self.options.backend.name == "cupy"
        per_step = EAGER_SECONDS_PER_MATRIX * (GPU_MATRIX_FACTOR if on_gpu else 1) * len(self._shapes)
        per_element = EAGER_SECONDS_PER_ELEMENT * (GPU_ELEMENT_FACTOR if on_gpu else 1)
        if len(self.state) > 1:  # it trains, so it passes over all of the state
            per_step += per_element * sum(map(math.prod, self._shapes))
        # An example passes through the outputs of each weight, however many copies of it an optimizer keeps.
        weights: Mapping[str, Any] = self.state.get("weights", {})
        return per_step, per_element * sum(W.shape[0] for W in weights.values())

    def _compile(self, key: Any, data: Arrays, capacity: int) -> bool:
        if not _has_compiler(backend := self.options.backend):
            needs = "llvmlite, which is not installed" if backend.name == "numpy" else "NumPy or CuPy as the back end"
            raise CompileError(f'Compiling needs {needs}. Pass compile=False or "auto".')
        try:
            known = self._compiled[key][0] if key in self._compiled else None
            if self._is_pure:
                graph = trace(self.function, self.state, data)
            else:
                graph = trace_twice(self.function, self.state, data, known=known)
            if known is None or not graph.same_as(known):
                self._compiled[key] = graph, self._compiled_engine(graph, data, capacity)
            if (traced := _TRACED.get()) is not None:
                traced.add((self, key))
        except UntestableBatchError:
            return False  # the eager engine reports it, and the next run tries again
        except CompileError as error:
            if self.options.compile is True or self.options.precision != "full":
                raise
            self._gave_up = True
            warnings.warn(f"Running eagerly, which is slower. {error}", RuntimeWarning, stacklevel=2)
        return not self._gave_up

    def _compiled_engine(self, graph: Graph, data: Arrays, capacity: int) -> Engine:
        backend, precision = self.options.backend, self.options.precision
        if backend.name == "cupy":
            from xpnn.engines.cuda.verify import verified_engine

            return verified_engine(graph, self.eager, data, capacity, precision)
        from xpnn.engines.cpu.engine import CpuEngine

        return CpuEngine(graph, self.state, capacity, precision)


def with_form(calls: dict[Any, T], form: Any, call: T) -> dict[Any, T]:
    """The calls by form, with one more. It is a new dictionary, since other threads may be reading the old."""
    return (calls if len(calls) < MOST_FORMS else {}) | {form: call}


def _form(data: Arrays, batch_size: int) -> tuple[Any, ...] | None:
    """All that an engine checks of dense arrays on the host. None for any others."""
    form: list[Any] = [batch_size]
    for name, array in data.items():
        if type(array) is not np.ndarray or array.strides[1] != array.itemsize:
            return None
        form += name, array.shape, array.dtype
    return tuple(form)


@functools.cache
def _has_llvmlite() -> bool:
    return importlib.util.find_spec("llvmlite") is not None


def _has_compiler(backend: Backend) -> bool:
    return backend.name == "cupy" or (backend.name == "numpy" and _has_llvmlite())


def batch_capacity(batch_size: int) -> int:
    """The next power of two, so that batches of about one size share their code."""
    return 1 << (batch_size - 1).bit_length()
