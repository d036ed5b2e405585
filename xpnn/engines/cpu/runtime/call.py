"""One run of a compiled program with all decisions made, so that little Python is left when it is repeated."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnn.backend import Arrays
from xpnn.engines.cpu import partition
from xpnn.engines.cpu.runtime.autotune import ThreadTuner
from xpnn.engines.cpu.runtime.thread_pool import MOST_THREADS, POOL
from xpnn.engines.cpu.runtime.workspace import Workspace, Workspaces
from xpnn.engines.cpu.target import Thresholds
from xpnn.engines.protocol import Result
from xpnn.system import thread_limit

WORK_PER_CALL = 2e9  # multiply-adds: a few hundredths of a second for each thread
LONGER_APART = 4  # Workers that take whole batches wait at the end of each call for the last of them.
BATCHES_TO_RUN_APART = 4  # with fewer, some workers would have none
MANY_BATCHES = 64  # From here on, to start a call takes no time to speak of. Shorter calls are timed apart.
IN_TURN = np.zeros(0, np.int64)  # the order that leaves the rows as they are
NO_POOL = np.zeros(0, np.int64)  # one share reads no mailbox


class Program(NamedTuple):
    """Native code with its memory."""

    run: Callable[[tuple[np.ndarray, ...]], bool]
    workspaces: Workspaces
    inputs: list[str]
    outputs: dict[str, tuple[int, np.dtype]]
    """The width and dtype of each."""
    writes_state: bool
    tuning: Thresholds
    tuners: dict[tuple[int, ...], ThreadTuner]


@functools.lru_cache(maxsize=256)
def _arguments(*values: int) -> np.ndarray:
    """Those of a native call. To make an array takes as long as a small batch."""
    return np.array(values, np.int64)


class Call:
    """Runs `examples` in batches, each of which is `batch_work`. It does so in stretches, so that Ctrl-C is heard."""

    def __init__(self, program: Program, examples: int, batch_size: int, batch_work: float) -> None:
        self._run, self._workspaces, self._parts = program.run, program.workspaces, program.workspaces.layout.parts
        self._outputs = {name: ((examples, width), dtype) for name, (width, dtype) in program.outputs.items()}
        self._inputs = program.inputs
        self._examples, self._batch_size, self._batch_work = examples, batch_size, batch_work
        self._apart = not program.writes_state and examples >= BATCHES_TO_RUN_APART * batch_size
        self._batches, most = -(-examples // batch_size), self._parts or MOST_THREADS
        work = batch_work * examples / batch_size
        shared_work = work if self._apart else batch_work
        self._likely_shares = partition.likely_workers(shared_work, most, program.tuning)
        # Helpers take microseconds to wake, which the call as a whole must repay.
        is_worth_waking = partition.likely_workers(work, most, program.tuning) > 1
        self._most_shares = partition.most_workers(shared_work, most, program.tuning) if is_worth_waking else 1
        self._tuners = program.tuners
        self._kind = self._likely_shares, self._most_shares, min(self._batches, MANY_BATCHES).bit_length()
        """Calls that agree in this share their timings."""

    def __call__(self, inputs: Sequence[np.ndarray], order: np.ndarray = IN_TURN) -> Result:
        """Run on inputs that have been checked."""
        outputs = {name: np.empty(shape, dtype) for name, (shape, dtype) in self._outputs.items()}
        arrays, begin, finite = (order, *inputs, *outputs.values()), 0, True
        tuner = self._tuner(thread_limit()) if self._most_shares > 1 else None
        while finite and begin < self._examples:
            shares, batches = tuner.plan() if tuner else (1, self._batches)
            end = self._examples if self._batches == 1 else self._end_of_stretch(begin, shares, batches)
            started = time.perf_counter()
            if shares == 1:
                finite = self._run_stretch(arrays, begin, end, 1)
            else:
                finite = POOL.lead(shares, functools.partial(self._run_stretch, arrays, begin, end))
            if tuner:
                tuner.record(time.perf_counter() - started, (end - begin) / self._batch_size)
            begin = end
        return Result(outputs, finite)

    def _end_of_stretch(self, begin: int, shares: int, batches: float) -> int:
        unit, work = (shares, LONGER_APART * WORK_PER_CALL) if self._apart else (1, WORK_PER_CALL)
        units = max(1, min(batches, work * shares / self._batch_work) // unit)
        return min(self._examples, begin + self._batch_size * unit * int(units))

    def _tuner(self, limit: int) -> ThreadTuner | None:
        """That of all calls like this one, unless the limit is one thread."""
        if limit == 1:
            return None
        kind = limit, *self._kind
        if (tuner := self._tuners.get(kind)) is None:
            counts = min(self._likely_shares, limit), min(self._most_shares, limit)
            tuner = ThreadTuner(*map(partition.floor_power_of_two, counts) if self._parts else counts)
            self._tuners[kind] = tuner
        return tuner

    def on(self, data: Arrays) -> Result:
        """The same for dense inputs by name."""
        return self([*map(data.__getitem__, self._inputs)])

    def _run_stretch(self, arrays: tuple[np.ndarray, ...], begin: int, end: int, shares: int) -> bool:
        apart = self._apart and shares > 1
        workspace = self._workspaces.take(shares, apart)
        arguments = _arguments(shares, apart, begin, end, self._batch_size, end == self._examples)
        finite = self._run((workspace.frames, POOL.slots, arguments, *arrays))
        self._workspaces.idle[apart].append(workspace)
        return finite

    def as_function(self) -> Callable[[np.ndarray], Any]:
        """For a program from one array to another. It gives None in place of an output that is not finite."""

        def call(array: np.ndarray) -> np.ndarray | None:
            outputs, finite = self((array,))
            return outputs.popitem()[1] if finite else None

        if self._most_shares > 1:
            return call
        arguments = _arguments(1, False, 0, self._examples, self._batch_size, True)
        ((shape, dtype),), run, empty = self._outputs.values(), self._run, np.empty
        idle: list[Workspace] = self._workspaces.idle[False]

        # One row takes about a microsecond. Going through `call` would more than double that.
        def small_call(array: np.ndarray) -> np.ndarray | None:
            try:
                workspace = idle.pop()
            except IndexError:
                return call(array)
            output = empty(shape, dtype)
            finite = run((workspace.frames, NO_POOL, arguments, IN_TURN, array, output))
            idle.append(workspace)
            return output if finite else None

        return small_call
