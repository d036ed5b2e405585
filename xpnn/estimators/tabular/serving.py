"""Runs a fitted network on a schema's matrices, with one program for a row and one for any batch."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from xpnn.backend import Arrays, Namespace, to_numpy
from xpnn.compiler.purity import pure
from xpnn.engines.options import Options
from xpnn.engines.policy import CompileAtOnce
from xpnn.engines.protocol import Engine, Groups, Repeatable
from xpnn.network.forward import Predict
from xpnn.network.network import Network
from xpnn.nn.context import Context
from xpnn.nn.layers import Dense

CPU_BATCH_SIZE = 128  # in float64. Twice as many fit a cache in float32. The code takes any smaller batch too


@pure
class PredictInMixedPrecision(Predict):
    """Runs the hidden layers in float32, as trained. Float64 takes a CPU twice as long, and most GPUs 32 times.

    The rest stays in float64: the encodings match keys and divide close numbers, and the blend gives the user's units.
    """

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        blend = min((index for index, layer in enumerate(self.model.layers) if isinstance(layer, Dense)), default=0)
        A = self._inputs(xp, batch["X"])
        for index, layer in enumerate(self.model.bind(xp, state["weights"], Context()).values()):
            dtype = xp.float32 if index == blend - 1 else getattr(xp, self.dtype)
            layer.params = {name: xp.astype(W, dtype, copy=False) for name, W in layer.params.items()}
            A = layer(xp.astype(A, dtype, copy=False))
        return {}, {"output": self.scaling.from_network(xp, A)}


class Server:
    """A `Network` compiles anew for each size of batch, once that repays it. This compiles for one row and for many.

    In mixed precision the code for many takes one row too, so that a row is rounded alike in any batch. A first call
    with one row does without the compiler, since a new process may have been started for that answer alone.
    """

    def __init__(self, net: Network, compile: Any, *, prefers_float32: bool = False) -> None:
        self.variables, is_on_gpu = net.variables, net._predictor.is_on_gpu
        self._is_mixed = is_on_gpu or (prefers_float32 and compile is not False)  # BLAS rounds by the batch's size
        kind = PredictInMixedPrecision if self._is_mixed else Predict
        self._batch_size = net._predictor.batch_size if is_on_gpu else CPU_BATCH_SIZE * (2 if self._is_mixed else 1)
        options = Options.checked(net.options.backend, compile, net.options.precision, net.dtype)
        policy = CompileAtOnce(options, {"weights": net.variables})
        self._runner = net._predictor.add(Server, kind(net.model, net.scaling, net.dtype), policy)
        self._row = np.zeros((1, net.widths[0]), np.float32)
        self._may_put_off_compiling = not (options.must_compile or is_on_gpu)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """The network's outputs. The schema has seen to it that X is finite and that its codes are in range."""
        is_row = X.shape == self._row.shape and X.dtype == self._row.dtype
        if is_row and self._may_put_off_compiling:
            self._may_put_off_compiling = False
            return _checked(*self._runner.eager.run({"X": X}, 1, None))
        A = self._for_a_row(np.ascontiguousarray(X)) if is_row and self._for_a_row else None
        return self.in_batches(X) if A is None else A

    def in_batches(self, X: np.ndarray) -> np.ndarray:
        """The same without the code for one row, for which `fit` has no use."""
        return _checked(*self._engine.run({"X": X}, self._batch_size, None))

    @cached_property
    def _engine(self) -> Engine:
        self._may_put_off_compiling = False
        return self._runner.engine({"X": self._row.repeat(self._batch_size, axis=0)}, self._batch_size)

    @cached_property
    def _for_a_row(self) -> Callable[[np.ndarray], np.ndarray | None] | None:
        """A call that leaves out the engine's checks, which take longer than a row."""
        row = {"X": self._row}
        engine = self._engine if self._is_mixed else self._runner.engine(row, 1)
        if not isinstance(engine, Repeatable):
            return None
        engine.run(row, 1, None)
        return engine.call(row, 1).as_function()


def _checked(outputs: Arrays, finite: bool) -> np.ndarray:
    if not finite:
        raise FloatingPointError("The output of network_ is not finite. If its weights were changed, fit again.")
    A = outputs["output"]
    return A if type(A) is np.ndarray else to_numpy(A)


def not_empty(matrix: np.ndarray) -> np.ndarray:
    """A network needs an input, even where no column is of any use."""
    return matrix if matrix.shape[1] else np.zeros((len(matrix), 1), np.float32)
