"""A step of training, as pure functions for an engine to run.

`TrainStep` does all of it. With several terms, `SumGradients` runs for each, and then `Apply`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.engines.protocol import Groups
from xpnn.nn.context import Context, step_key
from xpnn.nn.optimizers import Optimizer
from xpnn.training.state import TrainingState
from xpnn.training.terms import Term

HEADER = "the header"  # which no weight or unknown can be called
"""A column beside the sums of gradients, whose first entry counts their examples."""
FACTORS = "loss weights"
"""The group of state that holds the factor on each group of sums. As state, they change without a new trace."""


def group_of(term: str) -> str:
    """The group of state that holds a term's sums."""
    return f"sums of {term}"


def blank_sums(state: TrainingState) -> Arrays:
    """A zero for every weight, statistic and unknown, and the header."""
    shapes = {name: W.shape for group in state.parameters().values() for name, W in group.items()} | {HEADER: (3, 1)}
    return {name: np.zeros(shape, state.net.dtype) for name, shape in shapes.items()}


def no_batch(state: TrainingState) -> Arrays:
    """The data of a function that needs none."""
    return {"X": np.zeros((1, 1), state.net.dtype)}


def training_context(xp: Namespace, state: Groups) -> Context:
    """The context of the step that `state` is about to take."""
    key = step_key(xp, state["random"]["seed"], state["optimizer"]["step"])
    return Context(training=True, key=key, needs_dX=False)


def parameters(state: Groups, names: Iterable[str]) -> Arrays:
    """The weights, and some of the unknowns that are learned with them."""
    return state["weights"] | {name: state["learned"][name] for name in names}


def updated(xp: Namespace, optimizer: Optimizer, state: Groups, grads: Arrays, statistics: Arrays) -> Groups:
    """The state after the optimizer has applied the gradients."""
    unknowns = tuple(state.get("learned", ()))
    new, memory = optimizer.sparing(unknowns).apply(xp, parameters(state, unknowns), grads, state["optimizer"])
    learned = {"learned": {name: new.pop(name) for name in unknowns if name in new}} if unknowns else {}
    return {"weights": new | statistics, "optimizer": memory} | learned


@pure
@dataclass(frozen=True)
class TrainStep:
    """Find the gradients of a batch, and let the optimizer apply them."""

    term: Term
    optimizer: Optimizer
    predicts: bool = False

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        context, weights = training_context(xp, state), parameters(state, self.term.unknowns())
        outputs, grads = self.term.gradients(xp, weights, batch, context, self.predicts)
        return updated(xp, self.optimizer, state, grads, context.statistics), outputs


@pure
@dataclass(frozen=True)
class SumGradients:
    """Write a batch's gradients, and its changes to the layers' statistics, to `group` as sums over its examples."""

    term: Term
    group: str
    predicts: bool = False

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        return self.in_context(xp, state, batch, training_context(xp, state))

    def in_context(self, xp: Namespace, state: Groups, batch: Arrays, context: Context) -> tuple[Groups, Arrays]:
        weights = parameters(state, self.term.unknowns())
        outputs, grads = self.term.gradients(xp, weights, batch, context, self.predicts)
        sums = {name: mean * context.batch_size(batch["X"]) for name, mean in grads.items()}
        for name, value in context.statistics.items():
            sums[name] = (value - state["weights"][name]) * batch["X"].shape[1]
        return {self.group: sums}, outputs


@pure
@dataclass(frozen=True)
class Apply:
    """Let the optimizer apply the gradients that the `groups` of sums hold. It needs no batch."""

    optimizer: Optimizer
    groups: tuple[str, ...]
    statistics: tuple[str, ...]

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        groups = [state[group] for group in self.groups]
        examples = sum(map(examples_of, groups))
        statistics = {
            name: state["weights"][name] + sum(sums[name] for sums in groups) / examples for name in self.statistics
        }
        return updated(xp, self.optimizer, state, self.gradients(xp, state), statistics), {}

    def gradients(self, xp: Namespace, state: Groups) -> Arrays:
        """Those of the whole loss: for each term its factor times its mean. A term without examples adds nothing."""
        grads: Arrays = {}
        for group in self.groups:
            scale = state[FACTORS][group] / xp.maximum(examples_of(state[group]), 1.0)
            for name, total in state[group].items():
                if name != HEADER and name not in self.statistics:
                    grads[name] = grads[name] + scale * total if name in grads else scale * total
        return grads


def examples_of(sums: Arrays) -> Array:
    """How many examples a group of sums covers, as a (1, 1) array."""
    return sums[HEADER][0:1, :]


@pure
@dataclass(frozen=True)
class Evaluate:
    """A term's outputs, with the network as it predicts."""

    term: Term
    predicts: bool = False

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        return {}, self.term.evaluate(xp, parameters(state, self.term.unknowns()), batch, Context(), self.predicts)
