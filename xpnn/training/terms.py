"""What training minimizes: a weighted sum of terms, each the mean of a loss over examples of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.network.network import Network
from xpnn.nn.activations import ActivationFunction, Identity
from xpnn.nn.context import Context
from xpnn.nn.losses import Loss
from xpnn.nn.objective import Objective
from xpnn.nn.sequential import Sequential

LossName: TypeAlias = Literal[
    "squared_error", "absolute_error", "huber", "quantile", "gaussian", "poisson", "tweedie", "gamma",
    "cross_entropy", "binary_cross_entropy",
]  # fmt: skip

DEFAULT_TERM = "loss"
"""The name of a loss that is not given in a dict."""


@pure
@dataclass(frozen=True)
class Term:
    """A loss between a model's outputs and targets. A batch holds "X", "y" and perhaps each example's "weight".

    Its outputs are each example's "loss" and, for metrics, its "prediction".
    """

    model: Sequential
    loss: Any
    absorbed: ActivationFunction = field(default=Identity(), kw_only=True)
    """The network's final activation, if the loss has taken it over."""

    @property
    def needs_graph(self) -> bool:
        """Whether it can only be traced, so that even the eager engine runs its graph."""
        return self.model.needs_graph()

    @classmethod
    def of(cls, model: Sequential, loss: Loss) -> Self:
        """The term for a whole network. A cross-entropy takes over its final softmax or sigmoid."""
        logits, activation = model.split_activation()
        return cls(logits, loss, absorbed=activation) if loss.absorbs(activation) else cls(model, loss)

    def on(self, net: Network) -> Self:
        """The term for the network's present scaling. This one needs none: its data comes in the network's units."""
        return self

    def unknowns(self) -> Arrays:
        """The starting values of what it learns besides the weights."""
        return {}

    def evaluate(self, xp: Namespace, weights: Arrays, batch: Arrays, context: Context, predicts: bool) -> Arrays:
        """Forward alone: the outputs."""
        A, _ = self.model.forward(xp, weights, batch["X"], context)
        return self._outputs(xp, A, batch, predicts)

    def gradients(
        self, xp: Namespace, weights: Arrays, batch: Arrays, context: Context, predicts: bool
    ) -> tuple[Arrays, Arrays]:
        """Forward and backward: the outputs, and the gradient of the mean loss for every weight that learns."""
        A, saved = self.model.forward(xp, weights, batch["X"], context)
        dA = self.loss.backward(xp, A, batch["y"]) / context.batch_size(A)
        _, grads = self.model.backward(xp, weights, saved, weighted(dA, batch), context)
        self._check_results(weights, grads, context.statistics)
        return self._outputs(xp, A, batch, predicts), grads

    def _outputs(self, xp: Namespace, A: Array, batch: Arrays, predicts: bool) -> Arrays:
        losses = self.loss.forward(xp, A, batch["y"])
        check_losses(f"{type(self.loss).__name__}.forward", losses, A)
        outputs = {"loss": weighted(losses, batch)}
        return outputs | {"prediction": self.absorbed.forward(xp, A)} if predicts else outputs

    def _check_results(self, weights: Arrays, grads: Arrays, updated: Arrays) -> None:
        """Refuse the slips in a user's layer after which training would go on, and a weight would never learn."""
        statistics = set(self.model.statistics()) if updated or grads.keys() != weights.keys() else set()
        if unknown := updated.keys() - statistics:
            raise ValueError(f"context.update got {min(unknown)}, which its layer's statistics() does not list.")
        if unknown := grads.keys() - (weights.keys() - statistics):
            raise ValueError(f"backward gives a gradient for {min(unknown)}, which is not a weight that learns.")
        if missing := weights.keys() - grads.keys() - statistics:
            raise ValueError(f"backward gives no gradient for {min(missing)}. Add one, or list it in statistics().")
        for name, dW in grads.items():
            if dW.shape != weights[name].shape:
                raise ValueError(f"The gradient of {name} has the shape {dW.shape}, not {weights[name].shape}.")


def weighted(values: Array, batch: Arrays) -> Array:
    """Each column times the weight of its example."""
    return values * batch["weight"] if "weight" in batch else values


def check_losses(name: str, losses: Array, like: Array) -> None:
    """Refuse anything but a row with as many columns as `like`."""
    shape, examples = tuple(getattr(losses, "shape", ())), like.shape[1]
    # Tracing makes the number of examples a symbol, which cannot be compared with a number.
    if len(shape) != 2 or type(shape[1]) is not type(examples) or shape != (1, examples):
        raise ValueError(
            f"{name} must give a row with a loss per example. "
            "Sum over the outputs with axis=0, keepdims=True, and leave the mean to the trainer."
        )


@pure
@dataclass(frozen=True)
class Terms:
    """The terms by name, and the factor on each."""

    by_name: dict[str, Term]
    factors: dict[str, float]

    @classmethod
    def single(cls, term: Term) -> Self:
        return cls({DEFAULT_TERM: term}, {DEFAULT_TERM: 1.0})

    @property
    def is_single(self) -> bool:
        """Whether the loss was given by itself, and not in a dict."""
        return DEFAULT_TERM in self.by_name

    def on(self, net: Network) -> "Terms":
        """See `Term.on`."""
        return Terms({name: term.on(net) for name, term in self.by_name.items()}, self.factors)

    def unknowns(self) -> Arrays:
        """Those of all terms. Terms that use one name share that unknown."""
        unknowns: Arrays = {}
        for term in self.by_name.values():
            for name, start in term.unknowns().items():
                if name in unknowns and not np.array_equal(unknowns[name], start):
                    raise ValueError(f"Two terms learn {name!r}, but from different starting values. Give both one.")
                unknowns[name] = start
        return unknowns

    def check_settings(self) -> None:
        """Refuse to train while a term holds at a default what another learns. A stored trainer still opens."""
        unknowns = self.unknowns()
        for key, term in self.by_name.items():
            settings = term.loss.settings() if isinstance(term.loss, Objective) else ()
            for name in filter(unknowns.__contains__, settings):
                raise ValueError(
                    f"Another term learns {name!r}, but the term {key!r} would keep the fixed value that "
                    f"{term.loss.name} has for its parameter {name}. To share the unknown, give that Objective the "
                    f"same learn={{{name!r}: ...}}. If the two are different quantities, rename one."
                )

    def total(self, losses: Mapping[str, Any]) -> Any:
        """The loss that is minimized, from the mean losses of some of the terms."""
        return sum(self.factors[name] * loss for name, loss in losses.items())
