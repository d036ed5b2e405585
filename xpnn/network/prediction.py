"""Runs a network forward over users' examples, by the quickest way that is safe for them."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray  # as np.ndarray it would add a hundredth to the time of one row

from xpnn.backend import Array, Arrays, to_numpy
from xpnn.data.scaling import Scaling
from xpnn.engines.mixing import Mixing
from xpnn.engines.options import Options
from xpnn.engines.policy import CompilePolicy
from xpnn.engines.running import Runner
from xpnn.engines.variables import Variables
from xpnn.network.forward import Activations, Predict
from xpnn.network.jacobian import Jacobian, JacobianRunner, spreads
from xpnn.nn.composition import Composition, NetworkPart
from xpnn.nn.layers import Layer
from xpnn.nn.parallel import Parallel
from xpnn.nn.sequential import Sequential, walk

# How many activations a batch may hold when only outputs are wanted. A CPU wants them in its cache, a GPU wants many.
ACTIVATIONS_PER_CPU_BATCH, ACTIVATIONS_PER_GPU_BATCH = 1 << 17, 1 << 25
# Weights that do not fit in a cache are fetched again for each batch, which takes as long as some dozen examples.
SMALLEST_BATCH = 512
FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


class Predictor:
    """The runners of the functions that only read a network's weights. A `kind` of function is a `Predict` class.

    A method that tries takes a user's X where it lies, and gives None if the engines cannot or anything is not finite.
    The others take an X that is checked and in the network's units.
    """

    def __init__(
        self,
        model: Sequential,
        widths: tuple[int, ...],
        dtype: str,
        scaling: Scaling,
        weights: Variables,
        options: Options,
    ) -> None:
        # A device without float64 would round the user's units, so results get those on the host.
        is_too_fine = not options.backend.has_float64 and any(a.dtype == np.float64 for a in scaling.arrays().values())
        self._host_scaling = scaling if is_too_fine else None
        self._network = model, Scaling() if is_too_fine else scaling, dtype
        self._widths, self._dtype = widths, dtype
        self._state, self._options = {"weights": weights}, options
        self.is_on_gpu = options.backend.name in ("cupy", "torch") and not options.backend.is_cpu
        budget = ACTIVATIONS_PER_GPU_BATCH if self.is_on_gpu else ACTIVATIONS_PER_CPU_BATCH
        self.batch_size = 1 << (max(SMALLEST_BATCH, budget // _activations(model, widths)).bit_length() - 1)
        self._takes_unchecked = options.backend.name == "numpy" and not _checks_inputs(model.layers[0])
        self.runners: dict[object, Runner] = {}
        self._mixing = Mixing(Activations(*self._network, is_standardized=True), self._state)

    def add(self, key: object, function: Predict, policy: CompilePolicy | None = None) -> Runner:
        """A new runner, which `runners` keeps under `key`."""
        interprets = function.model.needs_graph()
        self.runners[key] = runner = Runner(function, self._state, self._options, policy=policy, interprets=interprets)
        return runner

    def run(self, X: Array, kind: type[Predict] = Predict) -> Arrays:
        key = kind, "checked"
        runner = self.runners.get(key) or self.add(key, kind(*self._network, is_standardized=True))
        outputs, finite = runner.run({"X": X}, self._batch_size_for(X))
        if not finite:
            raise self._overflow()
        return outputs

    def predict(self, X: Array) -> Array:
        A = self.run(X)["output"]
        return A if self._host_scaling is None else self._host_scaling.restore(to_numpy(A))

    def try_predict(self, X: Any, kind: type[Predict] = Predict) -> ndarray | None:
        if type(X) is not ndarray:
            return None
        runner = self.runners.get(kind)
        if runner is not None and (A := runner.repeat(X, self.batch_size)) is not None:
            return A
        if not self._is_readable(X):
            return None
        runner = runner or self.add(kind, kind(*self._network, is_unchecked=True))
        outputs, finite = runner.run({"X": X}, self._batch_size_for(X))
        return outputs["output"] if finite else None

    def jacobian(self, X: Array) -> Array:
        """The derivatives of the prediction, in the shape (examples, outputs, inputs)."""
        if (J := self._jacobian.run(X, is_checked=True)) is None:
            raise self._overflow()
        if self._host_scaling is None:
            return J
        rise, run = spreads(self._host_scaling, self._widths[0], self._widths[-1])
        return to_numpy(J) * (rise.T / run)

    def try_jacobian(self, X: Any) -> ndarray | None:
        return self._jacobian.run(X, is_checked=False) if self._is_readable(X) else None

    @cached_property
    def _jacobian(self) -> JacobianRunner:
        if self.mixes_examples():
            raise ValueError(
                "jacobian gives the derivatives of each example by itself, but a layer mixes the examples when it "
                "predicts, or uses their number. Do that only under `if context.training:`, as BatchNorm does."
            )
        function = Jacobian(*self._network, self._widths[0], self._widths[-1])
        return JacobianRunner(function, self._state, self._options, self.batch_size, self.add)

    def mixes_examples(self) -> bool | None:
        """Whether an example's outputs depend on the others. None if the layers cannot be traced."""
        return self._mixing.on(lambda: {"X": np.empty((1, self._widths[0]), self._dtype)})

    def _batch_size_for(self, X: Array) -> int:
        """Rows are divided only where that is known to change no result."""
        rows: int = X.shape[0]
        return self.batch_size if rows <= self.batch_size or self.mixes_examples() is False else rows

    def _is_readable(self, X: Any) -> bool:
        if not self._takes_unchecked or type(X) is not ndarray or X.ndim != 2:
            return False
        return X.shape[1] == self._widths[0] and X.size > 0 and X.itemsize in X.strides and X.dtype in FLOATS

    def _overflow(self) -> FloatingPointError:
        if self._network[0].needs_graph():
            return FloatingPointError(
                "The network's output is not finite for this X: its function is not defined there, or a value "
                f"overflowed {self._dtype} on the way."
            )
        return FloatingPointError(
            f"The network's output is not finite for this X: a value overflowed {self._dtype} on the way. "
            "Scale X as the training data was scaled."
        )


def _activations(model: Sequential, widths: tuple[int, ...]) -> int:
    """About how many an example has. Those inside a composition are not among the widths."""
    shapes = (shape for layer in model.layers if layer.needs_graph() for shape in layer.shapes().values())
    return sum(widths) + sum(rows for rows, columns in shapes if columns > 1)


def _checks_inputs(layer: Layer) -> bool:
    """Whether a first layer has to see the values of X before it runs."""
    # Our containers only hand the values on to their sublayers.
    passive = [kind.check_inputs for kind in (Layer, Sequential, Parallel, Composition, NetworkPart)]
    return any(type(each).check_inputs not in passive for _, each in walk(layer, ""))
