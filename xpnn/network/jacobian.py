"""The derivatives of a prediction for its inputs: as a pure function, and as runs of that on an engine.

One pass gives the derivatives in one direction: of all outputs for one input in forward mode, or of one output for all
inputs in reverse mode. So the mode is the one with fewer directions. A column of the batch takes a few directions,
which share its forward pass. An example with more is repeated in further columns, so the graph stays small.
A lone example takes a column for each direction, and all of them share one forward pass.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler import CompileError
from xpnn.compiler.derivatives import jvp
from xpnn.compiler.equal_columns import given_equal_columns
from xpnn.compiler.interpreted import on_tracers
from xpnn.compiler.purity import is_pure, pure
from xpnn.data.scaling import Scaling
from xpnn.engines.compiling import graph_of, why_no_compiler
from xpnn.engines.options import Options
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.protocol import Groups, State
from xpnn.engines.running import Runner
from xpnn.network.forward import Predict
from xpnn.nn.context import Context
from xpnn.nn.sequential import Sequential, has_own_backward
from xpnn.system import require_memory

# More directions in a column share more of the forward pass, but leave each product fewer columns to repay fetching
# its weights. So a call takes the first of these numbers for which it has enough directions in all its examples.
MOST_PER_COLUMN = 16
DIRECTIONS_PER_COLUMN = {MOST_PER_COLUMN: 512, 4: 48, 1: 0}
LITTLE_WORK = 1 << 16  # multiply-adds in an example's Jacobian, below which it costs more to repeat the example
FEW_DIRECTIONS = 4  # up to which a forward pass for each takes no longer than fetching the weights
MOST_NODES = 2000  # bounds the time to compile, which a deep network would multiply by its directions
SMALLEST_BATCH = 128


@pure
@dataclass(frozen=True)
class Jacobian(Predict):
    """From a user's inputs to the derivatives in the user's units, for some directions, one below the other.

    The batch's row "direction" says with which each column starts. Without it they all start with the first.
    """

    inputs: int
    outputs: int
    most_per_column: int = 1
    is_lone: bool = False
    """Whether all columns hold the same example."""

    @cached_property
    def is_forward(self) -> bool:
        """A backward pass that a user has written need not be the derivative of `forward`, and must be used."""
        return self.outputs > self.inputs and not has_own_backward(self.model)

    @cached_property
    def directions(self) -> int:
        return self.inputs if self.is_forward else self.outputs

    @cached_property
    def columns(self) -> int:
        """How many an example takes."""
        return math.ceil(self.directions / self.most_per_column)

    @cached_property
    def per_column(self) -> int:
        """How many directions a column takes. Some in an example's last column may lie past the end."""
        return math.ceil(self.directions / self.columns)

    @property
    def precision(self) -> np.dtype:
        """The dtype of the derivatives: the finer of the network's and the scaling's."""
        return np.result_type(self.dtype, *self.scaling.arrays().values())

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        X = self._inputs(xp, batch["X"])
        numbers = xp.arange(self.directions, dtype=xp.int32, device=X.device)[:, None]
        seeds = [xp.astype(numbers == batch.get("direction", 0) + n, X.dtype) for n in range(self.per_column)]
        if self.is_forward:
            changes = on_tracers(xp, _tangents, self.model, state["weights"], X, seeds)
        else:
            changes = _cotangents(xp, self.model, state["weights"], X, seeds)
        blocks = [self._in_users_units(xp, *each) for each in zip(changes, seeds, strict=True)]
        if self.is_unchecked:
            blocks[0] = blocks[0] + xp.sum(X - X, axis=0, keepdims=True)
        J = xp.concat(blocks)
        return {}, {"jacobian": given_equal_columns(xp, J, batch["X"]) if self.is_lone else J}

    def _in_users_units(self, xp: Namespace, change: Array, seed: Array) -> Array:
        """Times the spread of the output, over that of the input."""
        if self.scaling.inputs is None and self.scaling.targets is None:
            return change
        rise, run = (row.astype(self.precision) for row in spreads(self.scaling, self.inputs, self.outputs))
        factors = [xp.asarray(row.T, device=change.device) for row in (rise, 1 / run)]
        of_rows, of_directions = factors if self.is_forward else factors[::-1]
        of_direction = xp.sum(xp.astype(seed, of_rows.dtype) * of_directions, axis=0, keepdims=True)
        return xp.astype(change, of_rows.dtype) * (of_rows * of_direction)

    def batch(self, X: Array) -> Arrays:
        """The data for an engine, in which each example has its `columns`."""
        if self.columns == 1:
            return {"X": X}
        starts = self._starts if X.shape[0] == 1 else self._starts.T.repeat(X.shape[0], 0).reshape(-1, 1)
        rows = X.repeat(self.columns, 0) if type(X) is np.ndarray else _repeated(X, self.columns)
        return {"X": rows, "direction": starts}

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.arange(0, self.directions, self.per_column, dtype=np.int32).reshape(-1, 1)

    def arranged(self, result: Array) -> Array:
        """An engine's result in the shape (examples, outputs, inputs), without a copy."""
        shape = (-1, self.columns * self.per_column, self.outputs if self.is_forward else self.inputs)
        J = result.reshape(shape) if type(result) is np.ndarray else checks.namespace(result).reshape(result, shape)
        J = J if shape[1] == self.directions else J[:, : self.directions, :]
        return J.mT if self.is_forward else J


class JacobianRunner:
    """Runs a `Jacobian` with as many directions in a column as suit the call.

    `batch_size` is that of a prediction, and `add` gives the predictor's runner for a key, a function and a policy.
    """

    def __init__(
        self, function: Jacobian, state: State, options: Options, batch_size: int, add: Callable[..., Runner]
    ) -> None:
        self._function, self._state, self._options = function, state, options
        self._batch_size, self._add = batch_size, add
        self._bytes_per_example = function.outputs * function.inputs * function.precision.itemsize
        self._is_small = function.directions * sum(math.prod(W.shape) for W in state["weights"].values()) < LITTLE_WORK
        # To a GPU, a few more columns cost less than the launch that would make one of them.
        self._shares_forward_pass = function.directions > FEW_DIRECTIONS and options.backend.name == "numpy"
        self._plans: dict[Hashable, tuple[Jacobian, Runner, int]] = {}

    def run(self, X: Array, is_checked: bool) -> Array | None:
        """The derivatives in the shape (examples, outputs, inputs), or None if they are not finite."""
        first, examples = self._function, X.shape[0]
        require_memory("The Jacobian of this many rows", examples * self._bytes_per_example)
        if self._is_small:
            most, is_lone = MOST_PER_COLUMN, False
        elif examples == 1 and self._shares_forward_pass:
            most, is_lone = 1, True
        else:
            most = next(n for n, enough in DIRECTIONS_PER_COLUMN.items() if examples * first.directions >= enough)
            is_lone = False
        key = most, is_lone, is_checked
        function, runner, batch_size = self._plans.get(key) or self._plan(*key)
        if function.columns == 1 and type(X) is np.ndarray and (result := runner.repeat(X, batch_size)) is not None:
            return function.arranged(result)
        with self._options.backend.active():
            outputs, finite = runner.run(function.batch(X.toarray() if checks.is_sparse(X) else X), batch_size)
            return function.arranged(outputs["jacobian"]) if finite else None

    def _plan(self, most: int, is_lone: bool, is_checked: bool) -> tuple[Jacobian, Runner, int]:
        key = most, is_lone, is_checked
        function = replace(self._function, is_standardized=is_checked, is_unchecked=not is_checked)
        function = replace(function, most_per_column=self._affordable(function, most), is_lone=is_lone)
        runner = self._add(key, function, _Policy(self._options, self._state, function.per_column))
        batch_size = max(SMALLEST_BATCH, self._batch_size >> (function.per_column - 1).bit_length())
        return self._plans.setdefault(key, (function, runner, batch_size))

    def _affordable(self, function: Jacobian, most: int) -> int:
        """How many directions one graph may hold. More than one repay only a graph that is compiled and kept."""
        directions, options = min(most, function.directions), self._options
        if directions == 1 or options.compile is False or not is_pure(function) or why_no_compiler(options.backend):
            return 1
        try:
            graph = graph_of(function, self._state, function.batch(np.empty((1, function.inputs), function.dtype)))
        except CompileError:
            return 1
        return max(1, min(directions, MOST_NODES // len(graph.nodes)))


class _Policy(CompilePolicy):
    """Counts a pass through the network for each direction of a column."""

    def __init__(self, options: Options, state: State, passes: int) -> None:
        super().__init__(options, state)
        self._passes = passes

    def _saving(self, data: Arrays, examples: int, batch_size: int) -> float:
        return self._passes * super()._saving(data, examples, batch_size)


def spreads(scaling: Scaling, inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """A row with the spread of each output, and one with that of each input."""
    rise = np.ones((1, outputs)) if scaling.targets is None else scaling.targets.of_outputs(outputs).spread
    run = np.ones((1, inputs)) if scaling.inputs is None else scaling.inputs.spread
    return rise, run


@pure
def _tangents(xp: Namespace, model: Sequential, weights: Arrays, X: Array, seeds: list[Array]) -> list[Array]:
    """Forward mode. The graph holds only one of the forward passes, since they are all the same."""
    return [jvp(xp, lambda xp, X: model.forward(xp, weights, X, Context())[0], X, seed)[1] for seed in seeds]


def _cotangents(xp: Namespace, model: Sequential, weights: Arrays, X: Array, seeds: list[Array]) -> list[Array]:
    """Reverse mode, through the layers' own backward passes."""
    A, saved = model.forward(xp, weights, X, Context())
    whole = (xp.broadcast_to(xp.astype(seed, A.dtype), A.shape) for seed in seeds)
    return [model.backward(xp, weights, saved, xp.asarray(dA, copy=True), Context())[0] for dA in whole]


def _repeated(X: Array, times: int) -> Array:
    xp, (examples, inputs) = checks.namespace(X), X.shape
    return xp.reshape(xp.broadcast_to(X[:, None, :], (examples, times, inputs)), (examples * times, inputs))
