"""A rank's part of a step, in which the means that layers take over the batch cover the examples of all ranks.

The ranks talk through messages: groups of state that are summed over all ranks, one after the other. A term's last
holds its gradients. If the layers take means, the count of examples comes first, and then each such sum.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.derivatives import custom_vjp
from xpnn.compiler.purity import pure
from xpnn.engines.protocol import Groups
from xpnn.network.network import Network
from xpnn.nn.context import Context
from xpnn.training.state import TrainingState
from xpnn.training.step import HEADER, SumGradients, blank_sums, examples_of, training_context
from xpnn.training.terms import Term

Send: TypeAlias = Callable[[Arrays], object]


@dataclass(frozen=True)
class SharedContext(Context):
    """The context of a pass whose batch is spread over the ranks."""

    group: str = ""
    state: Groups = field(default_factory=dict)
    sent: Groups = field(default_factory=dict)
    send: Send | None = None
    """Sums a message at once. A traced step has none: its graph is split into stages where it reads a message."""

    def batch_size(self, X: Array) -> Any:
        count = self.state.get(f"{self.group}: count")  # it is sent only if a layer asks for it
        return X.shape[1] if count is None else examples_of(count)

    def batch_mean(self, xp: Namespace, X: Array) -> Array:
        name = f"{self.group}: {len(self.sent)}"
        self.sent[name] = {"sum": xp.sum(X, axis=1, keepdims=True)}
        if self.send is not None:
            self.send(self.sent[name])
        # The mean is read from the state, where a derived backward pass would take it for a constant.
        mean = self.state[name]["sum"] / self.batch_size(X)
        return custom_vjp(xp, mean, X, lambda dmean: self.batch_mean(xp, xp.broadcast_to(dmean / X.shape[1], X.shape)))


@pure
@dataclass(frozen=True)
class SumWithOthers:
    """`SumGradients`, in a `SharedContext`."""

    function: SumGradients

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays, send: Send | None = None) -> tuple[Groups, Arrays]:
        key, group = training_context(xp, state).key, self.function.group
        context = SharedContext(True, key, needs_dX=False, group=group, state=state, send=send)
        sums, outputs = self.function.in_context(xp, state, batch, context)
        return context.sent | sums, outputs


@dataclass(frozen=True)
class _Rehearsal(Context):
    asked: list[Array | None] = field(default_factory=list)

    def batch_size(self, X: Array) -> Any:
        self.asked.append(None)
        return super().batch_size(X)

    def batch_mean(self, xp: Namespace, X: Array) -> Array:
        mean = super().batch_mean(xp, X)
        self.asked.append(mean)
        return mean


def means_over_the_batch(net: Network, term: Term) -> list[Array | None]:
    """Those that a term's layers take in a step, in order, with None where one asks for the size of the batch."""
    weights, X = net.variables.to_numpy(), np.zeros((net.widths[0], 2), net.dtype)
    context = _Rehearsal(training=True, key=np.zeros((1, 1), np.uint32), needs_dX=False)
    with np.errstate(all="ignore"):
        A, saved = term.model.forward(np, weights, X, context)
        term.model.backward(np, weights, saved, np.zeros_like(A), context)
    return context.asked


def blank_messages(state: TrainingState, term: Term, group: str) -> Groups:
    """A term's messages, in order. A rehearsal shows them, so that a rank without examples knows them too."""
    sums, asked = blank_sums(state), means_over_the_batch(state.net, term)
    header, means = {HEADER: sums[HEADER]}, [mean for mean in asked if mean is not None]
    messages = {f"{group}: count": header} if asked else {}
    messages |= {f"{group}: {i}": header | {"sum": np.zeros(a.shape, state.net.dtype)} for i, a in enumerate(means)}
    return messages | {group: sums}
