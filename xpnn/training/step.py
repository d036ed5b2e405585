"""One step of training, as pure functions for an engine to run."""

from dataclasses import dataclass, field

from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.engines.protocol import Groups
from xpnn.nn.activations import ActivationFunction, Identity
from xpnn.nn.context import Context, step_key
from xpnn.nn.losses import Loss
from xpnn.nn.optimizers import Optimizer
from xpnn.nn.sequential import Sequential


@pure
@dataclass(frozen=True)
class Objective:
    """What training minimizes: the mean over a batch of each example's loss, times its weight if it has one.

    A batch holds "X" and "y", and perhaps "weight".
    """

    model: Sequential
    loss: Loss
    absorbed: ActivationFunction = field(default=Identity(), kw_only=True)
    """The network's final activation, if the loss has taken it over."""

    @classmethod
    def of(cls, model: Sequential, loss: Loss) -> "Objective":
        """The objective of a whole network. A cross-entropy takes over its final softmax or sigmoid."""
        logits, activation = model.split_activation()
        return cls(logits, loss, absorbed=activation) if loss.absorbs(activation) else cls(model, loss)

    def losses(self, xp: Namespace, A: Array, batch: Arrays) -> Array:
        """Each example's loss, as a row."""
        losses = self.loss.forward(xp, A, batch["y"])
        examples = A.shape[1]  # which tracing makes a symbol, that cannot be compared with a number
        if losses.ndim != 2 or type(losses.shape[1]) is not type(examples) or losses.shape != (1, examples):
            raise ValueError(
                f"{type(self.loss).__name__}.forward must give a row with a loss per example. "
                "Sum over the outputs with axis=0, keepdims=True, and leave the mean to the trainer."
            )
        return losses * batch["weight"] if "weight" in batch else losses

    def gradients(self, xp: Namespace, weights: Arrays, batch: Arrays, context: Context) -> tuple[Array, Arrays]:
        """Forward and backward: each example's loss, and the gradient of their mean for every weight that learns."""
        A, grads = self.propagate(xp, weights, batch, context)
        return self.losses(xp, A, batch), grads

    def propagate(
        self, xp: Namespace, weights: Arrays, batch: Arrays, context: Context, *, of_mean: bool = True
    ) -> tuple[Array, Arrays]:
        """The model's output, and the gradients of the losses' mean, or else of their sum."""
        A, saved = self.model.forward(xp, weights, batch["X"], context)
        dA = self.loss.backward(xp, A, batch["y"]) / (A.shape[1] if of_mean else 1)
        if "weight" in batch:
            dA = dA * batch["weight"]
        _, grads = self.model.backward(xp, weights, saved, dA, context)
        self._check_results(weights, grads, context.statistics)
        return A, grads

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

    def outputs(self, xp: Namespace, A: Array, batch: Arrays, predicts: bool) -> Arrays:
        """Each example's "loss" and, for metrics, its "prediction"."""
        outputs = {"loss": self.losses(xp, A, batch)}
        return outputs | {"prediction": self.absorbed.forward(xp, A)} if predicts else outputs


def training_context(xp: Namespace, state: Groups) -> Context:
    """The context of the step that `state` is about to take."""
    key = step_key(xp, state["random"]["seed"], state["optimizer"]["step"])
    return Context(training=True, key=key, needs_dX=False)


@pure
@dataclass(frozen=True)
class Step:
    """Find the gradients, and let the optimizer apply them."""

    objective: Objective
    optimizer: Optimizer
    predicts: bool = False

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        context = training_context(xp, state)
        if self.predicts:
            A, grads = self.objective.propagate(xp, state["weights"], batch, context)
            outputs = self.objective.outputs(xp, A, batch, predicts=True)
        else:
            losses, grads = self.objective.gradients(xp, state["weights"], batch, context)
            outputs = {"loss": losses}
        weights, memory = self.optimizer.apply(xp, state["weights"], grads, state["optimizer"])
        return {"weights": weights | context.statistics, "optimizer": memory}, outputs


@pure
@dataclass(frozen=True)
class Gradients:
    """Find the gradients that the next step would apply, and store them in a group of their own."""

    objective: Objective

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        losses, grads = self.objective.gradients(xp, state["weights"], batch, training_context(xp, state))
        return {"gradients": grads}, {"loss": losses}


@pure
@dataclass(frozen=True)
class Evaluate:
    """Each example's loss, with the network as it predicts."""

    objective: Objective
    predicts: bool = False

    def __call__(self, xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        A, _ = self.objective.model.forward(xp, state["weights"], batch["X"], Context())
        return {}, self.objective.outputs(xp, A, batch, self.predicts)
