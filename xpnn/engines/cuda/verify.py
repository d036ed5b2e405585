"""Tries new kernels on copies of the state, beside the eager engine, before they may touch the real thing.

GPUs, drivers and compilers are too many to test, so every program is checked where it runs.
"""

import hashlib

import numpy as np

from xpnn.backend import Arrays, to_numpy
from xpnn.compiler import CompileError
from xpnn.compiler.graph import Graph
from xpnn.engines.cuda.engine import CudaEngine
from xpnn.engines.eager import EagerEngine
from xpnn.engines.protocol import Engine, State
from xpnn.engines.variables import Variables

# Rounding can move a result far: Adam turns a gradient that should be 0 into a whole step. So the eager step is also
# taken from state that is off by a little, and the kernels may differ by several times as much as that does.
NUDGES = {"full": 1e-5, "tf32": 1e-3, "bf16": 8e-3}
FLOAT64_NUDGE = 1e-12
TIMES_THE_NUDGED = 8
SHARE_OF_THE_CHANGE = 2e-3

Host = dict[tuple[str, str], np.ndarray]
_verified: set[tuple[bytes, str, str]] = set()


def verified_engine(graph: Graph, eager: EagerEngine, data: Arrays, capacity: int, precision: str) -> CudaEngine:
    """The engine for the graph of `eager`'s function, or a `CompileError` if the two disagree on a batch of `data`."""
    engine = CudaEngine(graph, eager.state, eager.backend, capacity, precision)
    key = hashlib.sha256(engine.source.encode()).digest(), repr(eager.backend.device), precision
    if key not in _verified and _agrees(graph, eager, data, capacity, precision):
        _verified.add(key)
    return engine


def _agrees(graph: Graph, eager: EagerEngine, data: Arrays, capacity: int, precision: str) -> bool:
    """False if this batch cannot tell, because the eager step is not finite on it."""
    backend = eager.backend
    start = {(group, name): a for group, arrays in eager.state.items() for name, a in arrays.to_numpy().items()}
    rows = np.arange(min(next(iter(data.values())).shape[0], capacity))

    def step(values: Host, compiled: bool) -> tuple[Host, bool]:
        state: State = {
            group: Variables(backend, {name: values[group, name] for name in names})
            for group, names in eager.state.items()
        }
        engine: Engine = EagerEngine(eager.function, state, backend)
        if compiled:
            engine = CudaEngine(graph, state, backend, capacity, precision)
        outputs, finite = engine.run(data, capacity, rows)
        results = {("output", name): to_numpy(output) for name, output in outputs.items()}
        return results | {old.attr: to_numpy(state[old.attr[0]][old.attr[1]]) for old in graph.updates}, finite

    expected, finite = step(start, compiled=False)
    if not finite:
        return False
    actual, _ = step(start, compiled=True)
    errors = {key: _distance(actual[key], wanted) for key, wanted in expected.items()}
    allowed = {key: SHARE_OF_THE_CHANGE * _distance(wanted, start.get(key, 0)) for key, wanted in expected.items()}
    for sign in (1, -1):
        if all(errors[key] <= allowed[key] for key in errors):
            break
        nudged, finite = step(_nudged(start, sign, precision), compiled=False)
        if not finite:
            return False
        for key, wanted in expected.items():
            allowed[key] += TIMES_THE_NUDGED * _distance(nudged[key], wanted)
    for (group, name), error in errors.items():
        if not error <= allowed[group, name]:
            raise CompileError(
                f"The compiled kernels disagree with the eager step about {name!r} ({group}): by {error:.3g}, where "
                f"rounding explains {allowed[group, name]:.3g}. No weight was changed. Pass compile=False, and "
                "please report this with the network and the name of the GPU."
            )
    return True


def _distance(a: np.ndarray, b: np.ndarray | int) -> float:
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(np.subtract(a, b, dtype=np.float64)))


def _nudged(values: Host, sign: int, precision: str) -> Host:
    """A weight of 0 moves too. Other zeros stay, since they may be means of squares, which must not be negative."""
    rng, nudged = np.random.default_rng(0), dict(values)
    for (group, name), value in values.items():
        if value.dtype.kind == "f":
            size = FLOAT64_NUDGE if value.dtype == np.float64 else NUDGES[precision]
            noise = size * rng.uniform(-1, 1, value.shape)
            moved = np.where((value == 0) & (group == "weights"), np.abs(noise), value * (1 + sign * noise))
            nudged[group, name] = moved.astype(value.dtype)
    return nudged
