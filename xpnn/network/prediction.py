"""Runs a network forward over users' examples, by the quickest way that is safe for them."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from xpnn.backend import Array, Arrays
from xpnn.data.scaling import Scaling
from xpnn.engines.options import Options
from xpnn.engines.protocol import Function
from xpnn.engines.running import Runner
from xpnn.engines.variables import Variables
from xpnn.network.forward import Predict, PredictUnchecked
from xpnn.network.jacobian import Jacobian, JacobianRunner
from xpnn.nn.layers import Layer
from xpnn.nn.parallel import Parallel
from xpnn.nn.sequential import Sequential, walk

# How many activations a batch may hold when only outputs are wanted. A CPU wants them in its cache, a GPU wants many.
ACTIVATIONS_PER_BATCH = {"cupy": 1 << 25}
ACTIVATIONS_PER_CPU_BATCH = 1 << 17
# Weights that do not fit in a cache are fetched again for each batch, which takes as long as some dozen examples.
SMALLEST_BATCH = 512
FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


class Predictor:
    """The runners of the functions that only read a network's weights."""

    def __init__(
        self,
        model: Sequential,
        widths: tuple[int, ...],
        dtype: str,
        scaling: Scaling,
        weights: Variables,
        options: Options,
    ) -> None:
        self._model, self._widths, self._dtype, self._scaling = model, widths, dtype, scaling
        self._state, self._options = {"weights": weights}, options
        budget = ACTIVATIONS_PER_BATCH.get(options.backend.name, ACTIVATIONS_PER_CPU_BATCH)
        self.batch_size = 1 << (max(SMALLEST_BATCH, budget // sum(widths)).bit_length() - 1)
        self._runners: dict[type, Runner] = {}
        self._of_standardized = Predict(model, replace(scaling, inputs=None), dtype)
        self._unchecked: Runner | None = None
        if options.backend.name == "numpy" and not _checks_inputs(model.layers[0]):
            self._unchecked = Runner(PredictUnchecked(model, scaling, dtype), self._state, options)

    def run(self, function: Function, data: Arrays) -> Arrays:
        """The outputs for checked data. Of each class of function, only one instance may ever be passed."""
        if type(function) not in self._runners:
            self._runners[type(function)] = Runner(function, self._state, self._options)
        outputs, finite = self._runners[type(function)].run(data, self.batch_size)
        if not finite:
            raise self._overflow()
        return outputs

    def _overflow(self) -> FloatingPointError:
        return FloatingPointError(
            f"The network's output is not finite for this X: a value overflowed {self._dtype} on the way. "
            "Scale X as the training data was scaled."
        )

    def predict(self, X: Array) -> Array:
        """The outputs in the user's units, for inputs that are checked and in the network's."""
        return self.run(self._of_standardized, {"X": X})["output"]

    def try_predict(self, X: Any) -> np.ndarray | None:
        """The outputs for a user's X, if the engines can read it where it lies and all is finite. Otherwise None."""
        if (runner := self._unchecked) is None or type(X) is not np.ndarray:
            return None
        if (A := runner.repeat(X, self.batch_size)) is not None:
            return A
        if not self._is_readable(X):
            return None
        outputs, finite = runner.run({"X": X}, self.batch_size)
        return outputs["output"] if finite else None

    def _is_readable(self, X: np.ndarray) -> bool:
        is_table = X.shape[1:] == self._widths[:1] and X.size > 0 and X.itemsize in X.strides
        return is_table and X.dtype in FLOATS

    def jacobian(self, X: Array) -> Array:
        """The derivatives of `predict`, in the shape (examples, outputs, inputs), for inputs such as that takes."""
        if (J := self._checked_jacobian.run(X)) is None:
            raise self._overflow()
        return J

    def try_jacobian(self, X: Any) -> np.ndarray | None:
        """The derivatives for a user's X, where `try_predict` would give the outputs. Otherwise None."""
        if self._unchecked is None or type(X) is not np.ndarray or not self._is_readable(X):
            return None
        return self._unchecked_jacobian.run(X)

    @cached_property
    def _checked_jacobian(self) -> JacobianRunner:
        return self._jacobian_runner(is_checked=True)

    @cached_property
    def _unchecked_jacobian(self) -> JacobianRunner:
        return self._jacobian_runner(is_checked=False)

    def _jacobian_runner(self, *, is_checked: bool) -> JacobianRunner:
        function = Jacobian(self._model, self._scaling, self._dtype, self._widths[0], self._widths[-1])
        function = replace(function, is_standardized=is_checked, is_unchecked=not is_checked)
        return JacobianRunner(function, self._state, self._options, self.batch_size)


def _checks_inputs(layer: Layer) -> bool:
    """Whether a first layer has to see the values of X before it runs."""
    # Our containers only hand the values on to their sublayers.
    passive = (Layer.check_inputs, Sequential.check_inputs, Parallel.check_inputs)
    return any(type(each).check_inputs not in passive for _, each in walk(layer, ""))
