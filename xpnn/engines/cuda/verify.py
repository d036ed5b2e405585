"""Tries new kernels on copies of the state, beside the eager engine, before they may touch the real thing.

GPUs, drivers and compilers are too many to test, so every program is checked where it runs. NumPy takes the eager
step, since CuPy would first compile some fifty kernels of its own. It interprets the graph, which unlike the user's
function holds no array of CuPy's.
"""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from xpnn.backend import Arrays, Backend, to_numpy
from xpnn.checks import is_sparse
from xpnn.compiler import CompileError
from xpnn.compiler.graph import SCALAR, Graph, Node
from xpnn.compiler.interpreter import Interpreter
from xpnn.engines.cuda.engine import CudaEngine
from xpnn.engines.cuda.machine import DEFAULT_TUNING, Machine, Tuning
from xpnn.engines.eager import EagerEngine
from xpnn.engines.protocol import Engine, State, UntestableBatchError
from xpnn.engines.variables import Variables

# A result may be off by this share of what the step changed.
TOLERANCES = {"full": 2e-3, "tf32": 0.05, "bf16": 0.15}
# State that is computed from other new state can be all rounding, as a quotient of two tiny values is. That other state
# is held to the usual tolerance, and shows whether the values were right.
DERIVED_TOLERANCE = 0.5
# A result may also be off by several times as much as the eager step's is, when the state is off by a nudge.
NUDGES = {"full": 1e-5, "tf32": 1e-3, "bf16": 8e-3}
FLOAT64_NUDGE = 1e-12
TIMES_THE_NUDGED = 8
# Saturated units magnify rounding further. A wrong kernel is still wrong when the parameters are this much smaller.
SHRINK = 0.25
# Beyond either of these, a step would take NumPy longer than compiling takes CuPy, or much of the host's memory.
MOST_MULTIPLY_ADDS_ON_HOST, MOST_ELEMENTS_ON_HOST = 1e11, 1e9

Key = tuple[str, str]  # a group and a name
Host = dict[Key, np.ndarray]
_verified: set[tuple[bytes, str, str]] = set()


def verified_engine(
    graph: Graph, eager: EagerEngine, data: Arrays, capacity: int, precision: str, tuning: Tuning = DEFAULT_TUNING
) -> CudaEngine:
    """The engine for the graph of `eager`'s function, or a `CompileError` if the two disagree on a batch of `data`."""
    engine = CudaEngine(graph, eager.state, eager.backend, capacity, precision, tuning)
    key = hashlib.sha256(engine.program.text.encode()).digest(), repr(eager.backend.device), precision
    if key in _verified:
        return engine
    comparison = _Comparison(graph, eager.backend, _first_batch(data, capacity), engine.plan.machine)
    start = _on_host(eager.state)
    complaint = comparison.complaint(start)
    if complaint and comparison.complaint(_shrunk(start, _parameters(graph))):
        raise CompileError(
            f"The compiled kernels disagree with the eager step {complaint}. No weight was changed. "
            "Pass compile=False, and please report this with the network and the name of the GPU."
        )
    _verified.add(key)
    return engine


@dataclass(frozen=True)
class _Comparison:
    graph: Graph
    backend: Backend
    batch: Arrays
    machine: Machine

    def complaint(self, start: Host) -> str | None:
        """Where the two steps from `start` differ by more than rounding explains."""
        precision = self.machine.precision
        expected, actual = self._step(start, compiled=False), self._step(start, compiled=True)
        errors = {key: _distance(actual[key], wanted) for key, wanted in expected.items()}
        shares = dict.fromkeys(errors, TOLERANCES[precision])
        shares |= dict.fromkeys(_derived_updates(self.graph), DERIVED_TOLERANCE)
        allowed = {key: shares[key] * _distance(wanted, start.get(key, 0)) for key, wanted in expected.items()}
        allowed = {key: allowed[key] + _flushed(wanted) for key, wanted in expected.items()}
        for sign in (1, -1):
            if all(errors[key] <= allowed[key] for key in errors):
                return None
            nudged = self._step(_nudged(start, _parameters(self.graph), sign, precision), compiled=False)
            for key, wanted in expected.items():
                allowed[key] += TIMES_THE_NUDGED * _distance(nudged[key], wanted)
        for (group, name), error in errors.items():
            if not error <= allowed[group, name]:
                return f"about {name!r} ({group}): by {error:.3g}, where rounding explains {allowed[group, name]:.3g}"
        return None

    def _step(self, start: Host, compiled: bool) -> Host:
        """The outputs and the new state, after one batch."""
        machine = self.machine
        backend = self.backend if compiled or not _suits_host(self.graph, machine) else Backend()
        groups: dict[str, Arrays] = {}
        for (group, name), value in start.items():
            groups.setdefault(group, {})[name] = value
        state = {group: Variables(backend, arrays) for group, arrays in groups.items()}
        engine: Engine = EagerEngine(Interpreter(self.graph), state, backend)
        if compiled:
            engine = CudaEngine(self.graph, state, backend, machine.capacity, machine.precision, machine.tuning)
        try:
            outputs, finite = engine.run(self.batch, machine.capacity, None)
        except RuntimeError as error:  # those of CUDA and cuBLAS
            if not compiled:
                raise
            raise CompileError(f"The compiled step could not run on this GPU: {error}") from error
        if not (finite or compiled):
            raise UntestableBatchError
        results = {("output", name): to_numpy(output) for name, output in outputs.items()}
        new_state = _on_host(state)
        return results | {old.variable: new_state[old.variable] for old in self.graph.updates}


def _on_host(state: State) -> Host:
    return {(group, name): a for group, variables in state.items() for name, a in variables.to_numpy().items()}


def _first_batch(data: Arrays, capacity: int) -> Arrays:
    return {name: a[:capacity] if is_sparse(a) else to_numpy(a[:capacity]) for name, a in data.items()}


def _suits_host(graph: Graph, machine: Machine) -> bool:
    multiply_adds = sum(math.prod(machine.extents(product)) for product in graph.leaves("matmul"))
    elements = sum(node.rows * machine.columns(node) for node in graph.nodes)
    return multiply_adds <= MOST_MULTIPLY_ADDS_ON_HOST and elements <= MOST_ELEMENTS_ON_HOST


def _derived_updates(graph: Graph) -> list[Key]:
    """The state whose new value is computed from the new value of another matrix."""
    matrices = {new for new in graph.updates.values() if new.shape != SCALAR}
    derived: set[Node] = set()
    for node in graph.nodes:
        if any(arg in matrices or arg in derived for arg in node.args):
            derived.add(node)
    return [old.variable for old, new in graph.updates.items() if new in derived]


def _parameters(graph: Graph) -> set[Key]:
    """The real-valued state that the outputs are computed from."""
    needed = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.args)
    return {node.variable for node in needed if node.op == "state" and node.dtype.startswith("float")}


def _distance(a: np.ndarray, b: np.ndarray | int) -> float:
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(np.subtract(a, b, dtype=np.float64)))


def _flushed(values: np.ndarray) -> float:
    """The most that the distance can be for the subnormal numbers that a GPU makes 0."""
    return float(np.finfo(np.float32).tiny) * math.sqrt(values.size)


def _shrunk(values: Host, parameters: set[Key]) -> Host:
    return values | {key: values[key] * SHRINK for key in parameters}


def _nudged(values: Host, parameters: set[Key], sign: int, precision: str) -> Host:
    """A parameter of 0 moves too. Other zeros stay, since a nudge could be large beside what the step adds to them."""
    rng, nudged = np.random.default_rng(0), dict(values)
    for key, value in values.items():
        if value.dtype.kind == "f":
            size = FLOAT64_NUDGE if value.dtype == np.float64 else NUDGES[precision]
            noise = size * rng.uniform(-1, 1, value.shape)
            moved = np.where((value == 0) & (key in parameters), np.abs(noise), value * (1 + sign * noise))
            nudged[key] = moved.astype(value.dtype)
    return nudged
