"""A step in two halves, with the all-reduce between them, as pure functions for an engine to run.

The ranks talk through messages: groups of state that are summed over all ranks, one after the other. The last holds the
gradients. A network whose layers take means over the batch first sends the count of examples, and then each such sum.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.engines.protocol import Groups
from xpnn.network.network import Network
from xpnn.nn.context import Context
from xpnn.nn.optimizers import Optimizer
from xpnn.training.step import Objective, training_context

COUNT, GRADIENTS = "count", "gradients"
HEADER = "header"
"""A column in every message: the number of examples, of ranks that have failed, and of those that have diverged."""

Send: TypeAlias = Callable[[Arrays], object]


def examples_of(message: Arrays) -> Array:
    """The examples of all ranks together, as a (1, 1) array."""
    return message[HEADER][0:1, :]


@dataclass(frozen=True)
class SharedContext(Context):
    """The context of a pass whose batch is spread over the ranks."""

    state: Groups = field(default_factory=dict)
    sent: Groups = field(default_factory=dict)
    send: Send | None = None
    """Sums a message at once. A traced step has none: its graph is cut where it reads a message."""

    def batch_size(self, X: Array) -> Array:
        return examples_of(self.state[COUNT])

    def batch_mean(self, xp: Namespace, X: Array) -> Array:
        name = f"sum {len(self.sent)}"
        self.sent[name] = {"sum": xp.sum(X, axis=1, keepdims=True)}
        if self.send is not None:
            self.send(self.sent[name])
        return self.state[name]["sum"] / self.batch_size(X)


@pure
@dataclass(frozen=True)
class Contribute:
    """Write this rank's part of the gradients and of the layers' statistics, each as a sum over its examples."""

    objective: Objective
    predicts: bool = False

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays, send: Send | None = None) -> tuple[Groups, Arrays]:
        context = SharedContext(True, training_context(xp, state).key, needs_dX=False, state=state, send=send)
        A, sums = self.objective.propagate(xp, state["weights"], batch, context, of_mean=False)
        sums |= {name: value * batch["X"].shape[1] for name, value in context.statistics.items()}
        return context.sent | {GRADIENTS: sums}, self.objective.outputs(xp, A, batch, self.predicts)


@pure
@dataclass(frozen=True)
class Apply:
    """Let the optimizer apply the mean gradients of all ranks. It needs no batch."""

    optimizer: Optimizer
    statistics: tuple[str, ...]

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        grads = means_of(state[GRADIENTS])
        statistics = {name: grads.pop(name) for name in self.statistics if name in grads}
        weights, memory = self.optimizer.apply(xp, state["weights"], grads, state["optimizer"])
        return {"weights": weights | statistics, "optimizer": memory}, {}


def means_of(message: Arrays) -> Arrays:
    """The sums of a message, divided by the number of examples."""
    return {name: total / examples_of(message) for name, total in message.items() if name != HEADER}


@dataclass(frozen=True)
class _Rehearsal(Context):
    asked: Groups = field(default_factory=dict)

    def batch_size(self, X: Array) -> Any:
        self.asked.setdefault(COUNT, {})
        return super().batch_size(X)

    def batch_mean(self, xp: Namespace, X: Array) -> Array:
        self.batch_size(X)
        mean = super().batch_mean(xp, X)
        self.asked[f"sum {len(self.asked) - 1}"] = {"sum": mean}
        return mean


def blank_messages(net: Network, objective: Objective) -> Groups:
    """The messages of a step, in order. A rehearsal shows them, so that a rank without examples knows them too."""
    weights, X = net.variables.to_numpy(), np.zeros((net.widths[0], 2), net.dtype)
    context = _Rehearsal(training=True, key=np.zeros((1, 1), np.uint32), needs_dX=False)
    with np.errstate(all="ignore"):
        A, saved = objective.model.forward(np, weights, X, context)
        _, grads = objective.model.backward(np, weights, saved, np.zeros_like(A), context)
    messages = context.asked | {GRADIENTS: {name: weights[name] for name in grads | context.statistics}}
    return {
        group: {HEADER: np.zeros((3, 1), net.dtype)}
        | {name: np.zeros(a.shape, net.dtype) for name, a in arrays.items()}
        for group, arrays in messages.items()
    }
