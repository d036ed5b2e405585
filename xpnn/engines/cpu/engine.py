"""Runs a compiled program: binds it to its state, and checks the arrays that it is called with."""

import numpy as np

from xpnn.backend import Arrays, Backend
from xpnn.compiler.graph import Graph, Node
from xpnn.engines import variables
from xpnn.engines.cpu import partition, target
from xpnn.engines.cpu.layout import may_be_column_major
from xpnn.engines.cpu.runtime import code_cache
from xpnn.engines.cpu.runtime.call import IN_TURN, Call, Program
from xpnn.engines.cpu.runtime.workspace import Workspaces
from xpnn.engines.protocol import Repeatable, Result, State


class CpuEngine(Repeatable):
    """A graph as native code, bound to its state and constants."""

    def __init__(self, graph: Graph, state: State, capacity: int, precision: str) -> None:
        processor = target.host()
        run, layout, tuners = code_cache.program(graph, capacity, precision, processor)
        self._capacity = capacity
        self._state = state
        self._constants = variables.Variables(Backend(), {str(n): value for n, value in enumerate(graph.constants)})
        addresses = {slot: self._address(graph.nodes[position]) for slot, position in layout.inputs}
        workspaces = Workspaces(layout, addresses, owners=(state, self._constants))
        self._data = [(n.name, n.op == "sparse", n.rows, np.dtype(n.dtype)) for n in graph.leaves("data", "sparse")]
        self._may_be_column_major = {node.name for node in may_be_column_major(graph)}
        outputs = {name: (node.rows, np.dtype(node.dtype)) for name, node in graph.outputs.items()}
        inputs = [name for name, *_ in self._data]
        self._program = Program(run, workspaces, inputs, outputs, bool(graph.updates), processor.tuning, tuners)
        self._step_work, self._example_work = partition.work(graph)
        self._entry_work = [
            (node.args[1].name, node.rows * partition.WORK_PER_ELEMENT)
            for node in graph.nodes
            if node.is_sparse_product
        ]

    def _address(self, node: Node) -> int:
        if node.op == "constant":
            return int(self._constants[str(node.number)].ctypes.data)
        group, name = node.variable
        return int(self._state[group][name].ctypes.data)

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None) -> Result:
        rows = next(iter(data.values())).shape[0]
        if order is not None:
            order = np.ascontiguousarray(order, np.int64)
            if order.size and order.view(np.uint64).max() >= rows:
                raise IndexError(f"The order holds a row outside the data's {rows}.")
        entry_work = sum(work * data[name].nnz / rows for name, work in self._entry_work)
        call = self._call(rows if order is None else len(order), batch_size, entry_work)
        return call(self._checked(data, rows, in_turn=order is None), IN_TURN if order is None else order)

    def call(self, data: Arrays, batch_size: int) -> Call:
        return self._call(next(iter(data.values())).shape[0], batch_size, entry_work=0)

    def _call(self, examples: int, batch_size: int, entry_work: float) -> Call:
        batch_size = min(batch_size, examples)
        if not 0 < batch_size <= self._capacity:
            raise ValueError(f"A batch of {batch_size} does not fit code that was compiled for {self._capacity}.")
        return Call(
            self._program, examples, batch_size, self._step_work + batch_size * (self._example_work + entry_work)
        )

    def _checked(self, data: Arrays, rows: int, *, in_turn: bool) -> list[np.ndarray]:
        """The data as native code takes it. Nothing gets there unchecked."""
        arrays = []
        for name, is_sparse, width, dtype in self._data:
            array = data[name]
            if array.shape != (rows, width) or array.dtype != dtype:
                raise ValueError(f"{name} is {array.dtype} {array.shape}, but the code takes {dtype} {(rows, width)}.")
            if is_sparse:
                arrays += [array.indptr.astype(np.int64, copy=False), array.indices, array.data]
            else:
                is_column_major = in_turn and name in self._may_be_column_major and array.strides[0] == array.itemsize
                is_readable = array.strides[1] == array.itemsize or is_column_major
                arrays.append(array if is_readable else np.array(array, order="C"))
        return arrays
