"""What a trained network is asked, each as a pure function for an engine to run."""

from dataclasses import dataclass
from typing import Any

from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.data.scaling import Scaling
from xpnn.engines.protocol import Groups
from xpnn.nn.context import Context
from xpnn.nn.layers import Dense
from xpnn.nn.sequential import Sequential


@pure
@dataclass(frozen=True)
class Predict:
    """From a user's inputs to the outputs in the user's units. X is cast batch by batch, which spares a copy."""

    model: Sequential
    scaling: Scaling
    dtype: str

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        X = batch["X"]
        if self.scaling.inputs is not None or X.dtype != getattr(xp, self.dtype):  # a sparse X needs neither
            X = self.scaling.to_network(xp, X, self.dtype)
        A, passes = self.model.forward(xp, state["weights"], X, Context())
        return {}, {"output": self.scaling.from_network(xp, self._checked(xp, X, passes[0][1], A))}

    def _checked(self, xp: Namespace, X: Array, saved: Any, A: Array) -> Array:
        return A


@pure
@dataclass(frozen=True)
class PredictUnchecked(Predict):
    """`Predict` for an X that may hold NaN or infinity, which a sigmoid or tanh could turn into an ordinary number.

    Such an example's output is NaN. The engines report that anyway, so the caller is spared a pass over X.
    """

    def _checked(self, xp: Namespace, X: Array, saved: Any, A: Array) -> Array:
        # Every input enters each of a dense layer's sums, so one sum speaks for them all.
        witnesses = saved[1][:1, :] if type(self.model.layers[0]) is Dense else X
        zero_or_nan = xp.sum(witnesses - witnesses, axis=0, keepdims=True)
        return A + zero_or_nan


@pure
@dataclass(frozen=True)
class Activations:
    """Every layer's output."""

    model: Sequential

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        _, passes = self.model.forward(xp, state["weights"], batch["X"], Context())
        return {}, {str(index): A for index, (A, _) in enumerate(passes)}
