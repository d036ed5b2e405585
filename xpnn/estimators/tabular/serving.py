"""Runs a fitted network on a schema's matrices, so that no call after the first has to wait for the compiler."""

from typing import Any

import numpy as np

from xpnn.backend import Arrays, to_numpy
from xpnn.engines.options import Options
from xpnn.engines.policy import CompileAtOnce
from xpnn.network.forward import Predict
from xpnn.network.network import Network

BATCH_SIZE = 128  # the code for this many rows takes any smaller batch too


class Server:
    """A `Network` compiles anew for each size of batch, once that repays it. This compiles for one row and for many."""

    def __init__(self, net: Network, compile: Any) -> None:
        self.variables = net.variables
        options = Options.checked(net.options.backend, compile, net.options.precision, net.dtype)
        policy = CompileAtOnce(options, {"weights": net.variables})
        self._runner = net.predictor.add(Server, Predict(net.model, net.scaling, net.dtype), policy)
        self._engine = self._runner.engine({"X": np.zeros((BATCH_SIZE, net.widths[0]), np.float32)}, BATCH_SIZE)
        self._has_code_for_a_row = False

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """The network's outputs. The schema has seen to it that X is finite and that its codes are in range."""
        if not self._has_code_for_a_row:
            self._runner.run({"X": np.zeros((1, X.shape[1]), np.float32)}, 1)
            self._has_code_for_a_row = True
        if len(X) == 1:
            return _checked(*self._runner.run({"X": np.ascontiguousarray(X)}, 1))
        return self.in_batches(X)

    def in_batches(self, X: np.ndarray) -> np.ndarray:
        """The same without the code for one row, for which `fit` has no use."""
        return _checked(*self._engine.run({"X": X}, BATCH_SIZE, None))


def _checked(outputs: Arrays, finite: bool) -> np.ndarray:
    if not finite:
        raise FloatingPointError("The output of network_ is not finite. If its weights were changed, fit again.")
    A = outputs["output"]
    return A if type(A) is np.ndarray else to_numpy(A)
