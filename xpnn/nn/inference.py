"""What a trained network is asked, each as a pure function for an engine to run."""

from dataclasses import dataclass

from xpnn.backend import Arrays, Namespace
from xpnn.nn.context import Context
from xpnn.nn.sequential import Sequential


@dataclass(frozen=True)
class Predict:
    """The last layer's output."""

    model: Sequential
    flags_bad_inputs: bool = False
    """Make the output NaN where X is not finite. That spares the caller a pass over X to find out."""

    def __call__(self, xp: Namespace, state: dict[str, Arrays], batch: Arrays) -> tuple[dict[str, Arrays], Arrays]:
        X = batch["X"]
        A, _ = self.model.forward(xp, state["weights"], X, Context())
        if self.flags_bad_inputs:
            A = A + xp.sum(X - X, axis=0, keepdims=True)
        return {}, {"A": A}


@dataclass(frozen=True)
class Activations:
    """Every layer's output."""

    model: Sequential

    def __call__(self, xp: Namespace, state: dict[str, Arrays], batch: Arrays) -> tuple[dict[str, Arrays], Arrays]:
        _, passes = self.model.forward(xp, state["weights"], batch["X"], Context())
        return {}, {str(index): A for index, (A, _) in enumerate(passes)}
