"""What a trained network is asked, each as a pure function for an engine to run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn.context import Context
from xpnn.nn.layers import Dense
from xpnn.nn.sequential import Sequential


@pure
@dataclass(frozen=True)
class Predict:
    """The last layer's output."""

    model: Sequential
    flags_bad_inputs: bool = False
    """Make the output NaN where X is not finite. That spares the caller a pass over X to find out."""
    dtype: str | None = None
    """Cast X to this, batch by batch, which spares the caller a copy."""

    def __call__(self, xp: Namespace, state: dict[str, Arrays], batch: Arrays) -> tuple[dict[str, Arrays], Arrays]:
        X = batch["X"] if self.dtype is None else xp.astype(batch["X"], getattr(xp, self.dtype), copy=False)
        A, passes = self.model.forward(xp, state["weights"], X, Context())
        return {}, {"A": A + input_flags(xp, self.model, X, passes) if self.flags_bad_inputs else A}


def input_flags(xp: Namespace, model: Sequential, X: Array, passes: Any) -> Array:
    """A row that is NaN for each example that is not finite, and else 0."""
    if type(model.layers[0]) is Dense:  # every input goes into each entry of Z, so one of those tells
        z = Dense.saved_sums(passes[0][1])[:1, :]
        return z - z
    return xp.sum(X - X, axis=0, keepdims=True)


@pure
@dataclass(frozen=True)
class Activations:
    """Every layer's output."""

    model: Sequential

    def __call__(self, xp: Namespace, state: dict[str, Arrays], batch: Arrays) -> tuple[dict[str, Arrays], Arrays]:
        _, passes = self.model.forward(xp, state["weights"], batch["X"], Context())
        return {}, {str(index): A for index, (A, _) in enumerate(passes)}


@pure
@dataclass(frozen=True)
class Jacobian:
    """The derivatives of one output for all inputs. The batch has a column for each pair of example and "output"."""

    model: Sequential

    @staticmethod
    def data(X: Array, pairs: np.ndarray, outputs: int) -> Arrays:
        """The rows for some pairs, of which number k stands for example k // outputs and output k % outputs."""
        examples, output = np.divmod(pairs, outputs)
        if checks.is_sparse(X):
            rows = X[examples].toarray()
        else:
            xp = checks.namespace(X)
            rows = xp.take(X, xp.asarray(examples, device=X.device), axis=0)
        return {"X": rows, "output": output.astype(np.int32)[:, None]}

    def __call__(self, xp: Namespace, state: dict[str, Arrays], batch: Arrays) -> tuple[dict[str, Arrays], Arrays]:
        A, saved = self.model.forward(xp, state["weights"], batch["X"], Context())
        dA = xp.astype(xp.arange(A.shape[0], dtype=xp.int32, device=A.device)[:, None] == batch["output"], A.dtype)
        dX, _ = self.model.backward(xp, state["weights"], saved, dA, Context())
        return {}, {"dX": dX}
