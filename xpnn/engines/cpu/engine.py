"""Runs a compiled program: gives it memory and threads, and calls it in stretches between which Ctrl-C is heard."""

import struct
from collections.abc import Callable

import numpy as np

from xpnn.backend import Arrays, Backend
from xpnn.compiler import partition
from xpnn.compiler.graph import Graph, Node
from xpnn.engines import variables
from xpnn.engines.cpu import library
from xpnn.engines.cpu.layout import ARGUMENTS, NOT_FINITE
from xpnn.engines.cpu.team import MOST_THREADS, TEAM
from xpnn.engines.cpu.workspace import Workspace
from xpnn.engines.protocol import Result, State
from xpnn.engines.thread_limit import thread_limit

WORK_PER_CALL = 2e9  # multiply-adds: a few hundredths of a second for each thread
BATCHES_TO_RUN_APART = 4  # with fewer, some workers would have none
_write_arguments = struct.Struct(f"{len(ARGUMENTS)}q").pack_into

Batches = tuple[int, int, int, np.ndarray | None]
"""The number of examples, the size of a batch, the examples in one native call, and their order."""


class CpuEngine:
    """A graph as native code, bound to its state and constants."""

    def __init__(self, graph: Graph, state: State, capacity: int, precision: str) -> None:
        self._run, self._layout = library.program(graph, capacity, precision)
        self._capacity, self._writes_state = capacity, bool(graph.updates)
        self._state = state  # keeps the memory alive
        self._constants = variables.Variables(Backend(), {str(n): value for n, value in enumerate(graph.constants)})
        self._inputs = {slot: self._address(graph.nodes[position]) for slot, position in self._layout.inputs}
        self._data = [(n.attr, n.op == "sparse", n.rows, np.dtype(n.dtype)) for n in graph.leaves("data", "sparse")]
        self._outputs = [(name, node.rows, np.dtype(node.dtype)) for name, node in graph.outputs.items()]
        self._step_work, self._example_work = partition.work(graph)
        self._entry_work = [
            (node.args[1].attr, node.rows * partition.WORK_PER_ELEMENT)
            for node in graph.nodes
            if node.is_sparse_product
        ]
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
            if order.view(np.uint64).max() >= rows:
                raise IndexError(f"The order holds a row outside the data's {rows}.")
        outputs = {name: np.empty((examples, width), dtype) for name, width, dtype in self._outputs}
        arrays = [*self._checked(data, rows), *outputs.values()]

        batch_work = self._step_work + batch_size * self._example_work
        for name, work in self._entry_work:
            batch_work += work * batch_size * data[name].nnz / rows
        apart = not self._writes_state and examples >= BATCHES_TO_RUN_APART * batch_size
        shares = partition.useful_workers(batch_work * (examples / batch_size if apart else 1), MOST_THREADS)
        if shares > 1:
            shares = min(shares, thread_limit(), self._layout.parts or shares)
        stretch = batch_size * max(shares if apart else 1, int(WORK_PER_CALL * shares / batch_work))
        batches = (examples, batch_size, stretch, order)
        if shares == 1:
            return Result(outputs, self._run_all(1, False, batches, arrays))
        if self._layout.parts:
            shares = partition.floor_power_of_two(shares)  # so that it divides the parts
        return Result(outputs, TEAM.lead(shares, lambda shares: self._run_all(shares, apart, batches, arrays)))

    def _run_all(self, shares: int, apart: bool, batches: Batches, arrays: list[np.ndarray]) -> bool:
        """Run all batches, and say whether everything stayed finite."""
        examples, batch_size, stretch, order = batches
        rows = 0 if order is None else order.ctypes.data
        idle = self._idle.setdefault((shares, apart), [])
        try:
            workspace = idle.pop()
        except IndexError:  # this is the first run, or another thread is in one
            workspace = Workspace(self._layout, self._inputs, shares, apart)
        frame = workspace.first_frame
        try:
            for begin in range(0, examples, stretch):
                end = min(begin + stretch, examples)
                _write_arguments(frame, 0, TEAM.address, shares, apart, begin, end, batch_size, end == examples, rows)
                self._run(workspace.address, *arrays)
                if frame[NOT_FINITE]:
                    return False
            return True
        finally:
            idle.append(workspace)

    def _checked(self, data: Arrays, rows: int) -> list[np.ndarray]:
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

    def shortcut(self, examples: int) -> Callable[[np.ndarray], np.ndarray | None] | None:
        """For a small function from one array to another, `run` with all decisions made, which takes a microsecond.

        The caller vouches that each array has the shape, dtype and strides of one that `run` took as a single batch
        without a copy. The answer is None if it is not finite, or if another thread is in the shortcut.
        """
        is_small = partition.useful_workers(self._step_work + examples * self._example_work, MOST_THREADS) == 1
        if self._writes_state or self._layout.arrays != 2 or not is_small:
            return None
        ((_, width, dtype),) = self._outputs
        workspace = Workspace(self._layout, self._inputs, 1, False)
        _write_arguments(workspace.first_frame, 0, 0, 1, False, 0, examples, examples, False, 0)
        shape, idle = (examples, width), [workspace]

        def call(array: np.ndarray) -> np.ndarray | None:
            try:
                workspace = idle.pop()
            except IndexError:
                return None
            try:
                self._run(workspace.address, array, output := np.empty(shape, dtype))
                return None if workspace.first_frame[NOT_FINITE] else output
            finally:
                idle.append(workspace)

        return call
