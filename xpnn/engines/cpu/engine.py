"""Runs a compiled program: gives it memory and threads, and calls it in stretches between which Ctrl-C is heard."""

import ctypes
import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xpnn.backend import Arrays, Backend
from xpnn.compiler import CompileError
from xpnn.compiler.graph import BATCH, LEAVES, Graph, Node
from xpnn.engines import variables
from xpnn.engines.cpu import jit, target
from xpnn.engines.cpu.memory import NOT_FINITE, Layout
from xpnn.engines.cpu.program import write_program
from xpnn.engines.cpu.team import MOST_THREADS, TEAM
from xpnn.engines.protocol import Result, State
from xpnn.engines.thread_limit import thread_limit

# Work is counted in multiply-adds. Any other operation on an element takes about as long as this many.
WORK_PER_ELEMENT = 2
WORK_PER_CALL = 2e9  # a few hundredths of a second for each thread
WORK_PER_STEP = 2e4  # what a step costs before it has done anything
# The cost of a barrier grows with the threads that meet at it, so n threads need n² times this much work.
WORK_PER_MEETING = 1.5e5
PROGRAMS_KEPT = 128


@dataclass(frozen=True)
class _Request:
    """What decides a program's code. Graphs of one structure are equal here."""

    structure: Hashable
    capacity: int
    processor: target.Target
    graph: Graph = field(compare=False)


@functools.lru_cache(maxsize=PROGRAMS_KEPT)
def _program(request: _Request) -> tuple[Any, Layout]:
    source = write_program(request.graph, request.capacity, request.processor)
    parameters = [ctypes.c_int64] * 9 + [ctypes.py_object] * source.layout.arrays
    return jit.native_function(source.text, request.processor, "run", parameters), source.layout


class Workspace:
    """The frames and temporaries of one run. Workers that run `apart` share none of them."""

    def __init__(self, layout: Layout, inputs: dict[int, int], shares: int, apart: bool) -> None:
        owners = [(slot, [share]) for slot in layout.private for share in range(shares)]
        groups = [[share] for share in range(shares)] if apart else [list(range(shares))]
        owners += [(slot, group) for slot in layout.shared for group in groups]
        sizes = layout.private | layout.shared
        (frames, *buffers), self._blocks = variables.allocate(
            np, [shares * layout.frame_length * 8, *(sizes[slot] for slot, _ in owners)]
        )
        table = frames.view(np.int64).reshape(shares, -1)
        table[:, list(inputs)] = list(inputs.values())
        for (slot, group), buffer in zip(owners, buffers, strict=True):
            table[group, slot] = buffer.ctypes.data
        self.address: int = frames.ctypes.data
        self.first_frame = memoryview(table[0])


class CpuEngine:
    """A graph as native code, bound to its state and constants."""

    def __init__(self, graph: Graph, state: State, capacity: int, precision: str) -> None:
        if precision != "full":
            raise CompileError(f'precision="{precision}" is not available on the CPU. Use "full".')
        self._run, self._layout = _program(_Request(graph.structure, capacity, target.host(), graph))
        self._capacity, self._writes_state = capacity, bool(graph.updates)
        self._state = state  # keeps the memory alive
        self._constants = variables.Variables(Backend(), {str(n): value for n, value in enumerate(graph.constants)})
        self._inputs = {slot: self._address(graph.nodes[position]) for slot, position in self._layout.inputs.items()}
        self._data = [
            (node.attr, node.op == "sparse", node.rows, node.dtype) for node in graph.leaves("data", "sparse")
        ]
        self._outputs = [(name, node.rows, np.dtype(node.dtype)) for name, node in graph.outputs.items()]
        self._step_work, self._example_work = _work(graph)
        self._idle: dict[tuple[int, bool], list[Workspace]] = {}

    def _address(self, node: Node) -> int:
        array = self._constants[str(node.attr)] if node.op == "constant" else self._state[node.attr[0]][node.attr[1]]
        return int(array.ctypes.data)

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None) -> Result:
        rows = next(iter(data.values())).shape[0]
        examples = rows if order is None else len(order)
        batch_size = min(batch_size, examples)
        if not 0 < batch_size <= self._capacity:
            raise ValueError(f"A batch of {batch_size} does not fit code that was compiled for {self._capacity}.")
        if order is not None:
            order = np.ascontiguousarray(order, np.int64)
            if order.min() < 0 or order.max() >= rows:
                raise IndexError(f"The order holds a row outside the data's {rows}.")
        outputs = {name: np.empty((examples, width), dtype) for name, width, dtype in self._outputs}
        arrays = [*self._arrays(data, rows), *outputs.values()]

        batch_work = self._step_work + batch_size * self._example_work
        apart = not self._writes_state and examples >= 4 * batch_size
        shares = int(math.sqrt(batch_work * (examples / batch_size if apart else 1) / WORK_PER_MEETING))
        shares = min(shares, thread_limit(), MOST_THREADS) if shares > 1 else 1
        stretch = batch_size * max(shares if apart else 1, int(WORK_PER_CALL * shares / batch_work))
        if shares == 1:
            return Result(outputs, self._call(1, False, examples, stretch, batch_size, order, arrays))
        with TEAM.hire(shares) as shares:
            return Result(outputs, self._call(shares, apart, examples, stretch, batch_size, order, arrays))

    def _call(
        self, shares: int, apart: bool, examples: int, stretch: int, batch_size: int, order: Any, arrays: list[Any]
    ) -> bool:
        """Run all batches, and say whether everything stayed finite."""
        idle = self._idle.setdefault((shares, apart), [])
        try:
            workspace = idle.pop()
        except IndexError:  # this is the first run, or another thread is in one
            workspace = Workspace(self._layout, self._inputs, shares, apart)
        try:
            rows = 0 if order is None else order.ctypes.data
            for begin in range(0, examples, stretch):
                end = min(begin + stretch, examples)
                self._run(
                    workspace.address,
                    TEAM.address,
                    shares,
                    apart,
                    begin,
                    end,
                    batch_size,
                    end == examples,
                    rows,
                    *arrays,
                )
                if workspace.first_frame[NOT_FINITE]:
                    return False
            return True
        finally:
            idle.append(workspace)

    def _arrays(self, data: Arrays, rows: int) -> list[np.ndarray]:
        """The data as native code takes it. Nothing gets there unchecked."""
        arrays = []
        for name, is_sparse, width, dtype in self._data:
            array = data[name]
            if array.shape != (rows, width) or array.dtype != dtype:
                raise ValueError(f"{name} is {array.dtype} {array.shape}, but the code takes {dtype} {(rows, width)}.")
            if is_sparse:
                arrays += [array.indptr.astype(np.int64, copy=False), array.indices, array.data]
            else:
                arrays.append(array if array.strides[1] == array.itemsize else np.array(array, order="C"))
        return arrays


def _work(graph: Graph) -> tuple[float, float]:
    """The work of a step: what it takes at any batch size, and what each example adds."""
    work = {False: WORK_PER_STEP, True: 0.0}
    for node in graph.nodes:
        extents = list(node.args[0].shape if node.op == "reduce" else node.shape)
        if node.op == "matmul" and node.args[1].op != "sparse":
            extents.append(node.args[0].shape[not node.attr[0]])
        elif node.op not in LEAVES or node.op == "data":
            extents.append(WORK_PER_ELEMENT)
        else:
            continue
        work[BATCH in extents] += math.prod(extent for extent in extents if extent != BATCH)
    return work[False], work[True]
