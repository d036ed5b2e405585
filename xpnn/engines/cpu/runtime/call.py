"""One run of a compiled program with all decisions made, so that little Python is left when it is repeated."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnn.backend import Arrays
from xpnn.engines.cpu import partition
from xpnn.engines.cpu.runtime.team import MOST_THREADS, TEAM
from xpnn.engines.cpu.runtime.workspace import Workspace, Workspaces
from xpnn.engines.cpu.target import Tuning
from xpnn.engines.protocol import Result
from xpnn.system import thread_limit

WORK_PER_CALL = 2e9  # multiply-adds: a few hundredths of a second for each thread
BATCHES_TO_RUN_APART = 4  # with fewer, some workers would have none
IN_TURN = np.zeros(0, np.int64)  # the order that leaves the rows as they are
NO_TEAM = np.zeros(0, np.int64)  # one share reads no mailbox


class Program(NamedTuple):
    """Native code with its memory."""

    run: Callable[[tuple[np.ndarray, ...]], bool]
    workspaces: Workspaces
    inputs: list[str]
    outputs: dict[str, tuple[int, np.dtype]]
    """The width and dtype of each."""
    writes_state: bool
    tuning: Tuning


class Call:
    """Runs `examples` in batches, each of which is `batch_work`. It does so in stretches, so that Ctrl-C is heard."""

    def __init__(self, program: Program, examples: int, batch_size: int, batch_work: float) -> None:
        self._run, self._workspaces, self._parts = program.run, program.workspaces, program.workspaces.layout.parts
        self._outputs = {name: ((examples, width), dtype) for name, (width, dtype) in program.outputs.items()}
        self._inputs = program.inputs
        self._examples, self._batch_size, self._batch_work = examples, batch_size, batch_work
        self._apart = not program.writes_state and examples >= BATCHES_TO_RUN_APART * batch_size
        shared_work = batch_work * (examples / batch_size if self._apart else 1)
        self._useful_shares = partition.useful_workers(shared_work, self._parts or MOST_THREADS, program.tuning)
        self._stretches: dict[int, list[np.ndarray]] = {}

    def __call__(self, inputs: Sequence[np.ndarray], order: np.ndarray = IN_TURN) -> Result:
        """Run on inputs that have been checked."""
        outputs = {name: np.empty(shape, dtype) for name, (shape, dtype) in self._outputs.items()}
        arrays = (order, *inputs, *outputs.values())
        if self._useful_shares == 1 or (shares := min(self._useful_shares, thread_limit())) == 1:
            return Result(outputs, self._run_all(1, arrays))
        if self._parts:
            shares = partition.floor_power_of_two(shares)  # so that it divides the parts
        return Result(outputs, TEAM.lead(shares, lambda shares: self._run_all(shares, arrays)))

    def on(self, data: Arrays) -> Result:
        """The same for dense inputs by name."""
        return self([*map(data.__getitem__, self._inputs)])

    def _run_all(self, shares: int, arrays: tuple[np.ndarray, ...]) -> bool:
        apart = self._apart and shares > 1
        workspace = self._workspaces.take(shares, apart)
        for arguments in self._stretches.get(shares) or self._stretch_arguments(shares, apart):
            if not (finite := self._run((workspace.frames, TEAM.slots, arguments, *arrays))):
                break
        self._workspaces.idle[shares, apart].append(workspace)
        return finite

    def _stretch_arguments(self, shares: int, apart: bool) -> list[np.ndarray]:
        """The arguments of each native call."""
        examples, batch_size = self._examples, self._batch_size
        stretch = batch_size * max(shares if apart else 1, int(WORK_PER_CALL * shares / self._batch_work))
        spans = ((begin, min(begin + stretch, examples)) for begin in range(0, examples, stretch))
        table = [(shares, apart, begin, end, batch_size, end == examples) for begin, end in spans]
        self._stretches[shares] = list(np.array(table, np.int64))
        return self._stretches[shares]

    def as_function(self) -> Callable[[np.ndarray], Any]:
        """For a program from one array to another. It gives None in place of an output that is not finite."""

        def call(array: np.ndarray) -> np.ndarray | None:
            outputs, finite = self((array,))
            return outputs.popitem()[1] if finite else None

        arguments, *later_stretches = self._stretch_arguments(1, False)
        if self._useful_shares > 1 or later_stretches:
            return call
        ((shape, dtype),), run, empty = self._outputs.values(), self._run, np.empty
        idle: list[Workspace] = self._workspaces.idle[1, False]

        # One row takes about a microsecond. Going through `_run_all` would add a third to that, and `call` doubles it.
        def small_call(array: np.ndarray) -> np.ndarray | None:
            try:
                workspace = idle.pop()
            except IndexError:
                return call(array)
            finite = run((workspace.frames, NO_TEAM, arguments, IN_TURN, array, output := empty(shape, dtype)))
            idle.append(workspace)
            return output if finite else None

        return small_call
