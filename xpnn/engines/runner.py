"""Chooses the engine that runs a function, and keeps it for as long as it is right."""

import dataclasses
import functools
import importlib.util
import math
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from xpnn.backend import Arrays, Backend
from xpnn.checks import is_sparse
from xpnn.compiler import CompileError
from xpnn.compiler.graph import Graph
from xpnn.compiler.trace import trace, trace_twice
from xpnn.engines import thread_limit  # noqa: F401 (threadpoolctl must know us before the first compile)
from xpnn.engines.eager import EagerEngine
from xpnn.engines.protocol import Engine, Function, Result, State

# What compile="auto" weighs, in rough seconds. They are constants, never timings, so that a program repeats exactly.
COMPILE_SECONDS_PER_MATRIX = 0.012
TRACE_SECONDS_PER_MATRIX = 3e-4
EAGER_SECONDS_PER_MATRIX = 1.2e-5  # Python's overhead in one step
EAGER_SECONDS_PER_ELEMENT = 2e-9  # passes over memory that fusing saves
# On a GPU each operation takes longer to start and passes over memory are faster.
GPU_COMPILE_FACTOR, GPU_MATRIX_FACTOR, GPU_ELEMENT_FACTOR = 12, 6, 0.01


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
        self._matrices = sum(map(len, state.values()))
        self._gave_up = False
        self._bind(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.function, self.state, self.options, self.repayable)

    def _bind(self, function: Function) -> None:
        self.function = function
        self._is_fixed = is_fixed(function)
        self.eager = EagerEngine(function, self.state, self.options.backend)
        self._compiled: dict[Any, tuple[Graph, Engine]] = {}

    def use(self, function: Function) -> None:
        """Run `function` from now on. Code is compiled again only if its graph differs in more than its numbers."""
        if not (self._is_fixed and is_fixed(function) and function == self.function):
            self._bind(function)

    def expect(self, data: Arrays, examples: int, batch_size: int) -> None:
        """Count work that is about to be asked for, so that a long fit is compiled from its first step."""
        self.repayable += self._saving(data, examples, batch_size)

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None = None, *, expected: bool = False) -> Result:
        """See `Engine.run`. `expected` says that `expect` has counted this work."""
        return self.engine(data, batch_size, order, expected=expected).run(data, batch_size, order)

    def engine(
        self, data: Arrays, batch_size: int, order: np.ndarray | None = None, *, expected: bool = False
    ) -> Engine:
        """The engine for this run."""
        examples = next(iter(data.values())).shape[0] if order is None else len(order)
        capacity = batch_capacity(min(batch_size, examples))
        key = (capacity, *[(name, array.shape[1], array.dtype, is_sparse(array)) for name, array in data.items()])
        # A user's own piece may have changed since the last run, and only tracing it again can tell.
        self.compiled = (self._is_fixed and key in self._compiled) or (
            self._wants_compiled(data, examples, batch_size, expected) and self._compile(key, data, capacity)
        )
        return self._compiled[key][1] if self.compiled else self.eager

    def _wants_compiled(self, data: Arrays, examples: int, batch_size: int, expected: bool) -> bool:
        if self.options.compile is True or self.options.precision != "full":
            return True
        if self.options.compile is False or self._gave_up or not _has_compiler(self.options.backend):
            return False
        saving = self._saving(data, examples, batch_size)
        if not self._is_fixed and saving < TRACE_SECONDS_PER_MATRIX * self._matrices:
            return False
        if not expected:
            self.repayable += saving
        factor = GPU_COMPILE_FACTOR if self.options.backend.name == "cupy" else 1
        return self.repayable >= factor * COMPILE_SECONDS_PER_MATRIX * self._matrices

    def _saving(self, data: Arrays, examples: int, batch_size: int) -> float:
        shapes = [array.shape for variables in self.state.values() for array in variables.values()]
        trains = len(self.state) > 1
        per_matrix, per_element = EAGER_SECONDS_PER_MATRIX, EAGER_SECONDS_PER_ELEMENT
        if self.options.backend.name == "cupy":
            per_matrix, per_element = per_matrix * GPU_MATRIX_FACTOR, per_element * GPU_ELEMENT_FACTOR
        per_step = per_matrix * len(shapes)
        if trains:
            per_step += per_element * sum(map(math.prod, shapes))
        per_example = per_element * sum(rows for rows, _ in shapes)
        return float(math.ceil(examples / batch_size) * per_step + examples * per_example)

    def _compile(self, key: Any, data: Arrays, capacity: int) -> bool:
        try:
            graph = (trace if self._is_fixed else trace_twice)(self.function, self.state, data)
            if key not in self._compiled or not graph.same_as(self._compiled[key][0]):
                self._compiled[key] = graph, self._compiled_engine(graph, data, capacity)
        except CompileError as error:
            if self.options.compile is True or self.options.precision != "full":
                raise
            self._gave_up = True
            warnings.warn(f"Running eagerly, which is slower. {error}", RuntimeWarning, stacklevel=2)
        return not self._gave_up

    def _compiled_engine(self, graph: Graph, data: Arrays, capacity: int) -> Engine:
        backend, precision = self.options.backend, self.options.precision
        if not _has_compiler(backend):
            needs = "llvmlite, which is not installed" if backend.name == "numpy" else "NumPy or CuPy as the back end"
            raise CompileError(f'Compiling needs {needs}. Pass compile=False or "auto".')
        if backend.name == "cupy":
            from xpnn.engines.cuda.verify import verified_engine

            return verified_engine(graph, self.eager, data, capacity, precision)
        from xpnn.engines.cpu.engine import CpuEngine

        return CpuEngine(graph, self.state, capacity, precision)


@functools.cache
def _has_llvmlite() -> bool:
    return importlib.util.find_spec("llvmlite") is not None


def _has_compiler(backend: Backend) -> bool:
    return backend.name == "cupy" or (backend.name == "numpy" and _has_llvmlite())


def batch_capacity(batch_size: int) -> int:
    """The next power of two, so that batches of about one size share their code."""
    return 1 << (batch_size - 1).bit_length()


def is_fixed(piece: object) -> bool:
    """Whether `piece` is made of our own frozen classes and plain values alone, so that its math cannot change."""
    if isinstance(piece, tuple):
        return all(map(is_fixed, piece))
    if dataclasses.is_dataclass(piece) and type(piece).__module__.startswith("xpnn."):
        frozen = piece.__dataclass_params__.frozen  # type: ignore[union-attr]
        return frozen and all(
            is_fixed(getattr(piece, field.name)) for field in dataclasses.fields(piece) if field.compare
        )
    return piece is None or isinstance(piece, str | int | float)
