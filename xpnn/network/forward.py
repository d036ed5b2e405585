"""What a trained network is asked, each as a pure function for an engine to run."""

from dataclasses import KW_ONLY, dataclass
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
    """From a user's inputs to the outputs in the user's units. The other functions are its subclasses."""

    model: Sequential
    scaling: Scaling
    dtype: str
    _: KW_ONLY
    is_standardized: bool = False
    """Whether X is in the network's units and dtype already. If not, it is cast batch by batch, which spares a copy."""
    is_unchecked: bool = False
    """Whether X may hold NaN or infinity. Such an example then gets NaN, which the engines report."""

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        X = self._inputs(xp, batch["X"])
        A, passes = self.model.forward(xp, state["weights"], X, Context())
        return {}, {"output": self.scaling.from_network(xp, self._checked(xp, X, passes, A))}

    def _inputs(self, xp: Namespace, X: Array) -> Array:
        if self.is_standardized or (self.scaling.inputs is None and X.dtype == getattr(xp, self.dtype)):
            return X
        return self.scaling.to_network(xp, X, self.dtype)

    def _checked(self, xp: Namespace, X: Array, passes: Any, A: Array) -> Array:
        """A, with NaN where an unchecked input is not finite. A sigmoid or tanh could make an ordinary number of it."""
        if not self.is_unchecked:
            return A
        # Every input enters each of a dense layer's sums, so one sum speaks for them all.
        _, saved = passes[0]
        witnesses = saved[1][:1, :] if type(self.model.layers[0]) is Dense else X
        return A + xp.sum(witnesses - witnesses, axis=0, keepdims=True)


@pure
class Activations(Predict):
    """Every layer's output."""

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        _, passes = self.model.forward(xp, state["weights"], self._inputs(xp, batch["X"]), Context())
        return {}, {str(index): A for index, (A, _) in enumerate(passes)}
