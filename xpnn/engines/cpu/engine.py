"""Runs a compiled program: binds it to its state, and checks the arrays that it is called with."""

import numpy as np

from xpnn.backend import Arrays, Backend
from xpnn.compiler import partition
from xpnn.compiler.graph import Graph, Node
from xpnn.engines import variables
from xpnn.engines.cpu import library
from xpnn.engines.cpu.call import IN_TURN, Call, Program
from xpnn.engines.cpu.workspace import Workspaces
from xpnn.engines.protocol import Result, State

CALLS_KEPT = 32


class CpuEngine:
    """A graph as native code, bound to its state and constants."""

    def __init__(self, graph: Graph, state: State, capacity: int, precision: str) -> None:
        run, layout = library.program(graph, capacity, precision)
        self._capacity = capacity
        self._state = state  # keeps the memory alive
        self._constants = variables.Variables(Backend(), {str(n): value for n, value in enumerate(graph.constants)})
        workspaces = Workspaces(layout, {slot: self._address(graph.nodes[n]) for slot, n in layout.inputs})
        self._data = [(n.attr, n.op == "sparse", n.rows, np.dtype(n.dtype)) for n in graph.leaves("data", "sparse")]
        self._outputs = list(graph.outputs)
        outputs = [(node.rows, np.dtype(node.dtype)) for node in graph.outputs.values()]
        self._program = Program(run, workspaces, outputs, writes_state=bool(graph.updates))
        self._step_work, self._example_work = partition.work(graph)
        self._entry_work = [
            (node.args[1].attr, node.rows * partition.WORK_PER_ELEMENT)
            for node in graph.nodes
            if node.is_sparse_product
        ]
        self._calls: dict[tuple[int, int, int], Call] = {}

    def _address(self, node: Node) -> int:
        array = self._constants[str(node.attr)] if node.op == "constant" else self._state[node.attr[0]][node.attr[1]]
        return int(array.ctypes.data)

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None) -> Result:
        rows = next(iter(data.values())).shape[0]
        if order is not None:
            order = np.ascontiguousarray(order, np.int64)
            if order.size and order.view(np.uint64).max() >= rows:
                raise IndexError(f"The order holds a row outside the data's {rows}.")
        entry_work = 0
        for name, work in self._entry_work:
            entry_work += work * data[name].nnz // rows
        call = self.prepare(rows if order is None else len(order), batch_size, entry_work)
        outputs, finite = call(self._checked(data, rows), IN_TURN if order is None else order)
        return Result(dict(zip(self._outputs, outputs, strict=True)), finite)

    def prepare(self, examples: int, batch_size: int, entry_work: int = 0) -> Call:
        """The call that `run` makes. Whoever repeats it vouches that the arrays are as those that `run` has taken."""
        if (call := self._calls.get(key := (examples, batch_size, entry_work))) is None:
            batch_size = min(batch_size, examples)
            if not 0 < batch_size <= self._capacity:
                raise ValueError(f"A batch of {batch_size} does not fit code that was compiled for {self._capacity}.")
            if len(self._calls) >= CALLS_KEPT:
                self._calls = {}
            work = self._step_work + batch_size * (self._example_work + entry_work)
            call = self._calls[key] = Call(self._program, examples, batch_size, work)
        return call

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
