"""The eager engine calls the function as it stands, in a Python loop. It is the reference for the others."""

import contextvars
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnn.backend import Array, Arrays, Backend, Namespace, dtype_name
from xpnn.checks import cast, is_sparse
from xpnn.engines.blas import ONE_BLAS_THREAD
from xpnn.engines.indices import IndexWatcher
from xpnn.engines.protocol import Function, Groups, Result, State
from xpnn.engines.variables import are_finite, uninterrupted

# The running means of a dead unit decay into subnormal numbers, on which a CPU is many times slower.
STEPS_BETWEEN_FLUSHES = 64
STEPS_TO_REPAY_A_COPY = 4  # of the state, into another layout
# In multiply-adds. BLAS shares a product among threads from the first size on, and each then waits for all. If another
# process has one of the cores, that wait is a time slice of some milliseconds, which dwarfs a product below the second.
SMALLEST_THREADED_PRODUCT, PRODUCT_THAT_REPAYS_THREADS = 1 << 18, 1 << 25


@dataclass(frozen=True)
class SparseBatch:
    """A SciPy sparse matrix that can stand on the right of `@`, which is all that a dense layer asks of X."""

    matrix: Any
    __array_ufunc__ = None  # makes NumPy hand `W @ X` to us

    @property
    def shape(self) -> tuple[int, int]:
        return tuple(self.matrix.shape)

    @property
    def dtype(self) -> Any:
        return self.matrix.dtype

    @property
    def mT(self) -> "SparseBatch":
        return SparseBatch(self.matrix.T)

    def __rmatmul__(self, left: Array) -> Array:
        if self.matrix.format != "csc" or self.matrix.nnz >= self.shape[0]:
            return left @ self.matrix
        # SciPy copies all of `left`, so a few examples hand it only the columns that they use.
        used, rows = np.unique(self.matrix.indices, return_inverse=True)
        shape = (len(used), self.shape[1])
        return left[:, used] @ type(self.matrix)((self.matrix.data, rows, self.matrix.indptr), shape=shape)


class EagerEngine:
    """Runs on any Array API back end. For a function that trains, `steps_taken` reads the state's count of steps."""

    def __init__(
        self, function: Function, state: State, backend: Backend, steps_taken: Callable[[], int] | None = None
    ) -> None:
        self.function, self.state, self.backend = function, state, backend
        self._steps_taken = steps_taken if backend.is_cpu else None
        matrices = [matrix for variables in state.values() for matrix in variables.values()]
        self._largest = max((math.prod(matrix.shape) for matrix in matrices), default=0)
        self._dtype = dtype_name(matrices[0].dtype) if matrices else "float32"

    def run(self, data: Arrays, batch_size: int, order: np.ndarray | None) -> Result:
        examples = next(iter(data.values())).shape[0] if order is None else len(order)
        is_short = SMALLEST_THREADED_PRODUCT <= self._largest * min(batch_size, examples) < PRODUCT_THAT_REPAYS_THREADS
        context = contextvars.copy_context()  # Ctrl-C can leave `np.errstate` half open, and then only in this copy
        if is_short and self.backend.xp is np:
            return context.run(ONE_BLAS_THREAD.run, self._run, data, batch_size, order, examples)
        return context.run(self._run, data, batch_size, order, examples)

    def _run(self, data: Arrays, batch_size: int, order: np.ndarray | None, examples: int) -> Result:
        xp = self.backend.xp_for(self._dtype)
        watcher = IndexWatcher(xp) if self.backend.name in ("cupy", "torch") else None
        state = self._first_state(data, examples // batch_size)
        changed: Groups = {}
        pieces: list[Arrays] = []
        # Overflow is part of the math (a sigmoid of −1000), and what is not finite in the end is reported.
        with self.backend.active(), np.errstate(all="ignore"):
            first_step = self._steps_taken() if self._steps_taken else 0
            orders = self._orders(data, order)
            try:
                for step, start in enumerate(range(0, examples, batch_size), first_step + 1):
                    rows = slice(start, min(start + batch_size, examples))
                    batch = {
                        name: self._batch(array, rows if order is None else orders[name][rows])
                        for name, array in data.items()
                    }
                    updates, outputs = self.function(watcher or xp, state, batch)
                    if self._steps_taken and step % STEPS_BETWEEN_FLUSHES == 0:
                        updates = {group: _without_subnormals(xp, arrays) for group, arrays in updates.items()}
                    changed = updates  # one assignment, so Ctrl-C finds either a whole step or none of it
                    state = {group: arrays | changed.get(group, {}) for group, arrays in state.items()}
                    pieces.append(outputs)
                outputs = {name: xp.concat([piece[name].mT for piece in pieces]) for name in pieces[0]}
            finally:
                self._store(changed)
                if watcher:
                    watcher.check()  # also after Ctrl-C, which must not keep steps that took a wrong index
            written = [array for arrays in (outputs, *changed.values()) for array in arrays.values()]
            return Result(outputs, are_finite(xp, written))

    def _orders(self, data: Arrays, order: np.ndarray | None) -> Arrays:
        """For each array, the order where that array lies. A device is sent it once, and not batch by batch."""
        if order is None:
            return {}
        placed = [name for name, array in data.items() if not (isinstance(array, np.ndarray) or is_sparse(array))]
        return dict.fromkeys(data, order) | (dict.fromkeys(placed, self.backend.asarray(order)) if placed else {})

    def _first_state(self, data: Arrays, steps: int) -> Groups:
        """NumPy's dense products are row-major and variables are not, and updates that mix the two are far slower."""
        if steps < STEPS_TO_REPAY_A_COPY or self.backend.xp is not np or any(map(is_sparse, data.values())):
            return {group: dict(variables) for group, variables in self.state.items()}
        return {group: variables.to_numpy() for group, variables in self.state.items()}

    def _batch(self, array: Array, rows: slice | Array) -> Array:
        """Some rows of the data, as columns on the back end."""
        if is_sparse(array):
            if self.backend.name == "numpy":
                return SparseBatch(array[rows].T)
            return self.backend.asarray(array[rows].toarray()).mT
        if isinstance(array, np.ndarray):
            return self.backend.asarray(cast(array[rows], array.dtype)).mT  # BLAS may round other layouts differently
        if isinstance(rows, slice):
            return array[rows, :].mT
        return self.backend.xp.take(array, rows, axis=0).mT

    def _store(self, changed: Groups) -> None:
        # A new value may be another variable as it was, such as the previous W, so all are read before any is written.
        xp = self.backend.xp
        copies = {group: {name: xp.asarray(a, copy=True) for name, a in new.items()} for group, new in changed.items()}
        uninterrupted(lambda: self._write(copies))

    def _write(self, groups: Groups) -> None:
        for group, arrays in groups.items():
            self.state[group].assign(arrays)


def _without_subnormals(xp: Namespace, arrays: Arrays) -> Arrays:
    """Zero what is subnormal, or could decay that far before the next flush."""
    floats = {name: array for name, array in arrays.items() if array.dtype in (xp.float32, xp.float64)}
    return arrays | {name: A * (xp.abs(A) >= xp.finfo(A.dtype).smallest_normal * 2**10) for name, A in floats.items()}
