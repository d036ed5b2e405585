"""Runs a network forward over users' examples, by the quickest way that is safe for them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays
from xpnn.compiler.partition import floor_power_of_two
from xpnn.compiler.purity import is_pure
from xpnn.engines.protocol import Function
from xpnn.engines.runner import Options, Runner, with_form
from xpnn.engines.variables import Variables
from xpnn.network.queries import Predict
from xpnn.nn.sequential import Sequential

# How many activations a batch may hold when only outputs are wanted. A CPU wants them in its cache, a GPU wants many.
ACTIVATIONS_PER_BATCH = {"cupy": 1 << 25}
ACTIVATIONS_PER_CPU_BATCH = 1 << 17
# Weights that do not fit in a cache are fetched again for each batch, which takes as long as some dozen examples.
SMALLEST_BATCH = 512


class Inference:
    """The runners of the functions that only read a network's weights."""

    def __init__(self, model: Sequential, widths: tuple[int, ...], dtype: str, weights: Variables, options: Options):
        self._model, self._inputs, self._dtype, self._weights, self._options = model, widths[0], dtype, weights, options
        budget = ACTIVATIONS_PER_BATCH.get(options.backend.name, ACTIVATIONS_PER_CPU_BATCH)
        self.batch_size = floor_power_of_two(max(SMALLEST_BATCH, budget // sum(widths)))
        self._runners: dict[str, Runner] = {}
        self._calls: dict[Any, Callable[[np.ndarray], np.ndarray | None]] = {}
        """By shape, strides and dtype. Even the runner's own shortcut would double the time of a small prediction."""
        self._predict = Predict(model, flags_bad_inputs=True, dtype=dtype)
        first = model.layers[0]
        self._checks_no_values = options.backend.name == "numpy" and is_pure(first) and not first.index_columns()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_calls": {}}

    def run(self, task: str, function: Function, data: Arrays) -> Arrays:
        """The outputs of `function`, which is the same whenever `task` is."""
        if task not in self._runners:
            self._runners[task] = Runner(function, {"weights": self._weights}, self._options)
        outputs, finite = self._runners[task].run(data, self.batch_size)
        if not finite:
            checks.finite("X", data["X"] if checks.is_sparse(data["X"]) else checks.cast(data["X"], self._dtype))
            raise FloatingPointError(
                f"The network's output is not finite for this X: a value overflowed {self._dtype} on the way. "
                "Scale X as the training data was scaled."
            )
        return outputs

    def predict(self, X: Array) -> Array:
        """The last layer's output, for examples that have been checked in all but being finite."""
        if checks.is_sparse(X):
            checks.finite("X", X)
            return self.run("predict sparse", Predict(self._model), {"X": X})["A"]
        return self.run("predict", self._predict, {"X": X})["A"]

    def predict_directly(self, X: np.ndarray) -> np.ndarray | None:
        """`predict` for an unchecked array, if the engines can read it where it lies. Otherwise None."""
        form = (X.shape, X.strides, X.dtype)
        if (call := self._calls.get(form)) is not None and (A := call(X)) is not None:
            return A
        is_table = X.shape[1:] == (self._inputs,) and X.size > 0 and X.strides[1] == X.itemsize
        if not (self._checks_no_values and is_table and X.dtype in (np.float32, np.float64)):
            return None
        outputs: np.ndarray = self.predict(X)
        if (prepared := self._runners["predict"].prepared({"X": X}, self.batch_size)) is not None:
            self._calls = with_form(self._calls, form, prepared.as_function())
        return outputs
