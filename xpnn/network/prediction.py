"""Runs a network forward over users' examples, by the quickest way that is safe for them."""

from dataclasses import replace
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays
from xpnn.data.scaling import Scaling
from xpnn.engines.options import Options
from xpnn.engines.protocol import Function
from xpnn.engines.runner import Runner
from xpnn.engines.variables import Variables
from xpnn.network.forward import Jacobian, Predict, PredictUnchecked
from xpnn.nn.layers import Layer
from xpnn.nn.parallel import Parallel
from xpnn.nn.sequential import Sequential, walk
from xpnn.system import require_memory

# How many activations a batch may hold when only outputs are wanted. A CPU wants them in its cache, a GPU wants many.
ACTIVATIONS_PER_BATCH = {"cupy": 1 << 25}
ACTIVATIONS_PER_CPU_BATCH = 1 << 17
# Weights that do not fit in a cache are fetched again for each batch, which takes as long as some dozen examples.
SMALLEST_BATCH = 512
# The Jacobian repeats each example for each output, and this many numbers at a time.
REPEATED_INPUTS = 1 << 22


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
            raise FloatingPointError(
                f"The network's output is not finite for this X: a value overflowed {self._dtype} on the way. "
                "Scale X as the training data was scaled."
            )
        return outputs

    def predict(self, X: Array) -> Array:
        """The outputs in the user's units, for inputs that are checked and in the network's."""
        return self.run(self._of_standardized, {"X": X})["output"]

    def try_predict(self, X: Any) -> np.ndarray | None:
        """The outputs for a user's X, if the engines can read it where it lies and all is finite. Otherwise None."""
        if (runner := self._unchecked) is None or type(X) is not np.ndarray:
            return None
        if (A := runner.repeat(X, self.batch_size)) is not None:
            return A
        is_table = X.shape[1:] == self._widths[:1] and X.size > 0 and X.strides[1] == X.itemsize
        if not (is_table and X.dtype in (np.float32, np.float64)):
            return None
        outputs, finite = runner.run({"X": X}, self.batch_size)
        return outputs["output"] if finite else None

    def jacobian(self, X: Array) -> Array:
        """The derivatives of `predict`, in the shape (examples, outputs, inputs) and the user's units."""
        (examples, inputs), outputs, backend = X.shape, self._widths[-1], self._options.backend
        require_memory("The Jacobian of this many rows", examples * outputs * inputs * np.dtype(self._dtype).itemsize)
        xp, step = backend.xp, max(1, REPEATED_INPUTS // inputs)
        with backend.active():
            J = xp.empty((examples * outputs, inputs), dtype=getattr(xp, self._dtype), device=backend.device)
            for start in range(0, J.shape[0], step):
                pairs = np.arange(start, min(start + step, J.shape[0]))
                J[start : start + len(pairs), :] = self.run(Jacobian(self._model), _repeated(X, pairs, outputs))["dX"]
            return self._scaling.restore_jacobian(xp.reshape(J, (examples, outputs, inputs)))


def _checks_inputs(layer: Layer) -> bool:
    """Whether a first layer has to see the values of X before it runs."""
    # Our containers only hand the values on to their sublayers.
    passive = (Layer.check_inputs, Sequential.check_inputs, Parallel.check_inputs)
    return any(type(each).check_inputs not in passive for _, each in walk(layer, ""))


def _repeated(X: Array, pairs: np.ndarray, outputs: int) -> Arrays:
    """The rows for some pairs, of which number k stands for example k // outputs and output k % outputs."""
    examples, output = np.divmod(pairs, outputs)
    if checks.is_sparse(X):
        rows = X[examples].toarray()
    else:
        xp = checks.namespace(X)
        rows = xp.take(X, xp.asarray(examples, device=X.device), axis=0)
    return {"X": rows, "output": output.astype(np.int32)[:, None]}
