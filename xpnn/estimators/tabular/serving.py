"""Runs a fitted network on a schema's matrices, so that only one call ever has to wait for the compiler."""

from functools import cached_property
from typing import Any

import numpy as np

from xpnn.backend import Arrays, Namespace, to_numpy
from xpnn.compiler.purity import pure
from xpnn.engines.options import Options
from xpnn.engines.policy import CompileAtOnce
from xpnn.engines.protocol import Engine, Groups
from xpnn.network.forward import Predict
from xpnn.network.network import Network
from xpnn.nn.context import Context
from xpnn.nn.layers import Dense

CPU_BATCH_SIZE = 128  # the code for this many rows takes any smaller batch too


@pure
class PredictInMixedPrecision(Predict):
    """Runs the members in float32, as they were trained. Most GPUs are 32 times slower in float64, or more.

    The rest stays in float64: the encodings match keys and divide close numbers, and the blend gives the user's units.
    """

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        blend = max((index for index, layer in enumerate(self.model.layers) if isinstance(layer, Dense)), default=0)
        A = self._inputs(xp, batch["X"])
        for index, layer in enumerate(self.model.bind(xp, state["weights"], Context()).values()):
            dtype = xp.float32 if index == blend - 1 else getattr(xp, self.dtype)
            layer.params = {name: xp.astype(W, dtype, copy=False) for name, W in layer.params.items()}
            A = layer(xp.astype(A, dtype, copy=False))
        return {}, {"output": self.scaling.from_network(xp, A)}


class Server:
    """A `Network` compiles anew for each size of batch, once that repays it. This compiles for one row and for many.

    On a GPU, whose compiler is slow, the code for many takes one row too. A first call with one row does without the
    compiler, since a new process may have been started for that answer alone.
    """

    def __init__(self, net: Network, compile: Any) -> None:
        self.variables = net.variables
        self._is_on_cpu = not net._predictor.is_on_gpu
        kind = Predict if self._is_on_cpu else PredictInMixedPrecision
        self._batch_size = CPU_BATCH_SIZE if self._is_on_cpu else net._predictor.batch_size
        options = Options.checked(net.options.backend, compile, net.options.precision, net.dtype)
        policy = CompileAtOnce(options, {"weights": net.variables})
        self._runner = net._predictor.add(Server, kind(net.model, net.scaling, net.dtype), policy)
        self._inputs, self._needs_code = net.widths[0], self._is_on_cpu
        self._may_put_off_compiling = not options.must_compile

    @cached_property
    def _engine(self) -> Engine:
        self._may_put_off_compiling = False
        return self._runner.engine({"X": np.zeros((self._batch_size, self._inputs), np.float32)}, self._batch_size)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """The network's outputs. The schema has seen to it that X is finite and that its codes are in range."""
        if self._needs_code:
            if len(X) == 1 and self._may_put_off_compiling:
                self._may_put_off_compiling = False
                return _checked(*self._runner.eager.run({"X": X}, 1, None))
            row = np.zeros((1, self._inputs), np.float32)
            self.in_batches(row)
            self._runner.run({"X": row}, 1)
            self._needs_code = False
        if len(X) > 1 or not self._is_on_cpu:
            return self.in_batches(X)
        row = np.ascontiguousarray(X)
        A = self._runner.repeat(row, 1)
        return _checked(*self._runner.run({"X": row}, 1)) if A is None else A

    def in_batches(self, X: np.ndarray) -> np.ndarray:
        """The same without the code for one row, for which `fit` has no use."""
        return _checked(*self._engine.run({"X": X}, self._batch_size, None))


def _checked(outputs: Arrays, finite: bool) -> np.ndarray:
    if not finite:
        raise FloatingPointError("The output of network_ is not finite. If its weights were changed, fit again.")
    A = outputs["output"]
    return A if type(A) is np.ndarray else to_numpy(A)


def not_empty(matrix: np.ndarray) -> np.ndarray:
    """A network needs an input, even where no column is of any use."""
    return matrix if matrix.shape[1] else np.zeros((len(matrix), 1), np.float32)
