"""Runs a graph on the GPU: as one resident kernel if its steps are short, and else as a CUDA graph for each step."""

import functools
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from xpnn.backend import Array, Arrays, Backend
from xpnn.compiler.graph import Graph, Node
from xpnn.engines.cuda import cublas, gpu
from xpnn.engines.cuda.feed import Feed, Segment, examples_per_segment
from xpnn.engines.cuda.machine import DEFAULT_TUNING, Machine, Tuning
from xpnn.engines.cuda.plan import LaunchPlan, Place, make_plan
from xpnn.engines.cuda.source import source
from xpnn.engines.cuda.stages import Task
from xpnn.engines.protocol import Result, State
from xpnn.engines.variables import leading_dimension

PLANS_KEPT = 32
GRAPHS_KEPT = 16  # eight sizes of batch, from each of the feed's two buffers


class CudaEngine:
    """One graph for batches of up to `capacity` examples, bound to the state that it overwrites."""

    def __init__(
        self,
        graph: Graph,
        state: State,
        backend: Backend,
        capacity: int,
        precision: str,
        tuning: Tuning = DEFAULT_TUNING,
    ) -> None:
        self._state, self._backend = state, backend  # kernels know the state by its address alone
        self._lock = threading.RLock()
        self._inputs, self._outputs = [node.name for node in graph.leaves("data", "sparse")], graph.outputs
        with backend.active():
            variables, self._bases = _locate(graph, state)
            machine = gpu.machine(capacity, precision, tuning)
            self.plan = plan = _plan(_PlanKey(graph.structure, machine, tuple(variables.values()), graph))
            self.program = source(plan)
            self._work = gpu.empty((plan.work_bytes,), "uint8")
            self._bases = {"work": gpu.address(self._work)} | self._bases
            self._work[: plan.constant_bytes].set(_constants(plan, graph))
            self._feed = Feed()
            self._load_kernels()
        self._replays: dict[tuple[int, int], Callable[[], None]] = {}

    def _load_kernels(self) -> None:
        plan, kernels = self.plan, dict[int, gpu.Kernel]()
        for name, stages in self.program.kernels.items():
            shared_bytes = max(plan.launches[stage].shared_bytes for stage in stages)
            kernel = gpu.kernel(self.program.text, name, shared_bytes, cooperative=plan.is_resident)
            kernels |= dict.fromkeys(stages, kernel)
        if plan.is_resident:
            self._resident = functools.partial(kernel, plan.blocks, shared_bytes)
            return
        self._kernels = kernels
        self._advance = functools.partial(gpu.kernel(self.program.text, "advance", 0), 1, 0)
        self._cublas = None
        if any(launch.calls for launch in plan.launches):
            self._workspace = gpu.empty((cublas.WORKSPACE_BYTES,), "uint8")
            self._cublas = cublas.Cublas(gpu.number(), gpu.address(self._workspace), plan.machine.precision)

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None) -> Result:
        with self._lock, self._backend.active():
            try:
                outputs, _ = self.queue(data, batch_size, order)
            finally:
                is_finite = not gpu.first_byte(self._work)
                self._feed.retire()
        return Result(outputs, is_finite)

    def queue(
        self,
        data: Arrays,
        batch_size: int,
        order: np.ndarray | None,
        *,
        keeps_flag: bool = False,
        into: Arrays | None = None,
    ) -> tuple[Arrays, Array]:
        """`run` without the wait: the outputs, and a byte on the GPU that is 1 if anything was not finite.

        The engine's next run clears that byte, unless it `keeps_flag`. `into` is the outputs of an earlier run, which
        are overwritten if they fit. A run that then has the same addresses as that one uploads nothing.
        """
        examples = next(iter(data.values())).shape[0] if order is None else len(order)
        batch_size, plan, tuning = min(batch_size, examples), self.plan, self.plan.machine.tuning
        inputs = [data[name] for name in self._inputs]
        fitting = examples_per_segment(inputs, tuning.segment_bytes) // batch_size
        segment = batch_size * max(min(int(tuning.segment_cycles / plan.cycles), fitting), 1)
        with self._lock, self._backend.active():
            if into and all(len(array) == examples for array in into.values()):
                outputs = dict(into)
            else:
                outputs = {name: gpu.empty((examples, node.rows), node.dtype) for name, node in self._outputs.items()}
            if not keeps_flag:
                gpu.clear(self._work, 1)
            for start in range(0, examples, segment):
                stop = min(start + segment, examples)
                self._feed.send(Segment(inputs, list(outputs.values()), order, start, stop), (stop - start) / segment)
                self._queue_segment(stop - start, batch_size)
        return outputs, self._work[:1]

    def _arguments(self, batch_size: int) -> tuple[np.generic, ...]:
        return np.uint64(self._feed.address), np.int32(batch_size), *map(np.uint64, self._bases.values())

    def _queue_segment(self, examples: int, batch_size: int) -> None:
        if self.plan.is_resident:
            self._resident(*self._arguments(batch_size))
        else:
            for start in range(0, examples, batch_size):
                self._step(min(batch_size, examples - start))()

    def _step(self, batch_size: int) -> Callable[[], None]:
        """A graph is queued whole, so Ctrl-C cannot leave half a step. It holds the batch's size, as cuBLAS needs."""
        key = batch_size, self._feed.address
        replay = self._replays.pop(key, None)
        if replay is None:
            replay = gpu.capture(functools.partial(self._queue_step, batch_size))
        if len(self._replays) >= GRAPHS_KEPT:
            del self._replays[next(iter(self._replays))]
        self._replays[key] = replay
        return replay

    def _queue_step(self, batch_size: int) -> None:
        arguments = self._arguments(batch_size)
        if self._cublas:
            self._cublas.use_stream(gpu.current_stream().ptr)
        for stage, launch in enumerate(self.plan.launches):
            for call in launch.calls:
                self._multiply(call, batch_size)
            if launch.chains:
                self._kernels[stage](launch.tiles, launch.shared_bytes, *arguments, np.int32(stage))
        self._advance(*arguments)

    def _multiply(self, call: Task, batch_size: int) -> None:
        assert self._cublas
        (product,) = call.nodes
        places = [(node, self.plan.places[node]) for node in (*call.factors, product)]
        operands = [cublas.Operand(self._bases[p.base] + p.offset, node.dtype, p.ld) for node, p in places]
        extents = replace(self.plan.machine, capacity=batch_size).extents(product)
        self._cublas.multiply(product.flips, extents, *operands)


@dataclass(frozen=True)
class _PlanKey:
    """What a plan depends on, and one of the graphs that have this structure."""

    structure: Hashable
    machine: Machine
    places: tuple[Place, ...]
    graph: Graph = field(compare=False)


@functools.lru_cache(maxsize=PLANS_KEPT)
def _plan(key: _PlanKey) -> LaunchPlan:
    """Networks of one shape share it, so its graph may have other names and constants than theirs."""
    variables = dict(zip(key.graph.leaves("state"), key.places, strict=True))
    return make_plan(key.graph, key.machine, variables)


def _locate(graph: Graph, state: State) -> tuple[dict[Node, Place], dict[str, int]]:
    """The place of each "state" node, and the addresses that those places count from."""
    groups = list(dict.fromkeys(node.variable[0] for node in graph.leaves("state")))
    bases = {f"state{number}": gpu.address(state[group].blocks[0]) for number, group in enumerate(groups)}
    places = {}
    for node in graph.leaves("state"):
        group, name = node.variable
        base = f"state{groups.index(group)}"
        offset = gpu.address(state[group][name]) - bases[base]
        places[node] = Place(base, offset, leading_dimension(node.rows, node.itemsize))
    return places, bases


def _constants(plan: LaunchPlan, graph: Graph) -> np.ndarray:
    """The first bytes of the work space."""
    memory = np.zeros(plan.constant_bytes, np.uint8)
    for node, planned in zip(graph.leaves("constant"), plan.graph.leaves("constant"), strict=True):
        value = graph.constants[node.number]
        _, offset, ld, _ = plan.places[planned]
        np.ndarray(value.shape, value.dtype, memory, offset, (value.itemsize, ld * value.itemsize))[...] = value
    return memory
