"""scikit-learn's equations for training a perceptron, wherever they differ from ours."""

import math
from dataclasses import dataclass

import numpy as np

from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn.context import Context
from xpnn.nn.losses import BinaryCrossEntropy, CrossEntropy, Poisson
from xpnn.nn.optimizers import Optimizer, one_minus_power
from xpnn.training.terms import Term


@pure
@dataclass(frozen=True)
class PenalizedTerm(Term):
    """(Σ wᵢ lossᵢ + ½ α Σ ‖W‖²) / Σ wᵢ over a batch, where the example weights wᵢ are 1 unless given.

    Biases go free. `loss_scale` multiplies each lossᵢ as it is reported, and leaves the gradient alone. If batches are
    added up to a whole of so many `examples`, each bears its share of the penalty, and the caller divides by Σ wᵢ.
    """

    alpha: float = 0.0
    loss_scale: float = 1.0
    examples: float | None = None

    def evaluate(self, xp: Namespace, weights: Arrays, batch: Arrays, context: Context, predicts: bool) -> Arrays:
        outputs = super().evaluate(xp, weights, batch, context, predicts)
        return outputs | {"loss": self.loss_scale * outputs["loss"]}

    def gradients(
        self, xp: Namespace, weights: Arrays, batch: Arrays, context: Context, predicts: bool
    ) -> tuple[Arrays, Arrays]:
        outputs, grads = super().gradients(xp, weights, batch, context, predicts)
        alpha = self.alpha / (self.examples or outputs["loss"].shape[1])
        penalized = {name: W for name, W in weights.items() if name.endswith(".W")}
        first, *others = (xp.sum(W * W, keepdims=True) for W in penalized.values())
        losses = self.loss_scale * outputs["loss"] + 0.5 * alpha * sum(others, first)
        grads |= {name: grads[name] + alpha * W for name, W in penalized.items()}
        if "weight" not in batch or self.examples:
            return outputs | {"loss": losses}, grads
        # So far all is divided by the number of examples. A batch that weighs nothing teaches nothing.
        mean = xp.mean(batch["weight"], axis=1, keepdims=True)
        scale = xp.where(mean > 0.0, 1.0 / mean, xp.zeros_like(mean))
        return outputs | {"loss": scale * losses}, {name: scale * dW for name, dW in grads.items()}


@pure
@dataclass(frozen=True)
class ClippedCrossEntropy(CrossEntropy):
    """Reported as if no probability lay below `eps`. The gradient is that of the true loss."""

    eps: float = 1e-16
    backward = CrossEntropy.backward

    def forward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        return xp.minimum(super().forward(xp, Z, Y), -math.log(self.eps))


@pure
@dataclass(frozen=True)
class ClippedBinaryCrossEntropy(BinaryCrossEntropy):
    """Reported as if each probability lay between `eps` and 1 − `eps`. The gradient is that of the true loss."""

    eps: float = 1e-16
    backward = BinaryCrossEntropy.backward

    def forward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        limit = math.log((1 - self.eps) / self.eps)
        return super().forward(xp, xp.minimum(xp.maximum(Z, -limit), limit), Y)


@pure
@dataclass(frozen=True)
class PoissonDeviance(Poisson):
    """Σ y log(y / μ) − y + μ, where μ = eᶻ: the Poisson loss less the least that it can be."""

    backward = Poisson.backward

    def forward(self, xp: Namespace, Z: Array, Y: Array) -> Array:
        best_Z = xp.log(xp.where(Y > 0.0, Y, xp.ones_like(Y)))
        return xp.sum(Y * (best_Z - Z) - Y + xp.exp(Z), axis=0, keepdims=True)


@pure
@dataclass(frozen=True)
class VelocitySGD(Optimizer):
    """v ← momentum · v − lr · dW, and W ← W + v. Nesterov's form steps by momentum · v − lr · dW instead.

    The rate is inside v, so a change of rate takes hold gradually.
    """

    lr: float
    momentum: float
    nesterov: bool

    def initialize(self, W: np.ndarray) -> Arrays:
        return {"v": np.zeros_like(W)}

    def update(self, xp: Namespace, W: Array, dW: Array, memory: Arrays, lr: Array, t: Array) -> tuple[Array, Arrays]:
        descent = lr * dW
        v = self.momentum * memory["v"] - descent
        return W + (self.momentum * v - descent if self.nesterov else v), {"v": v}


@pure
@dataclass(frozen=True)
class FoldedAdam(Optimizer):
    """Adam with both corrections in its schedule: lr = rate · √(1 − β₂ᵗ) / (1 − β₁ᵗ), and W ← W − lr · m / (√v + ε)."""

    rate: float
    beta1: float
    beta2: float
    eps: float

    def lr(self, xp: Namespace, steps_taken: Array) -> Array:
        t = steps_taken + 1.0
        return self.rate * xp.sqrt(one_minus_power(xp, self.beta2, t)) / one_minus_power(xp, self.beta1, t)

    def initialize(self, W: np.ndarray) -> Arrays:
        return {"m": np.zeros_like(W), "v": np.zeros_like(W)}

    def update(self, xp: Namespace, W: Array, dW: Array, memory: Arrays, lr: Array, t: Array) -> tuple[Array, Arrays]:
        m = self.beta1 * memory["m"] + (1 - self.beta1) * dW
        v = self.beta2 * memory["v"] + (1 - self.beta2) * (dW * dW)
        return W - lr * m / (xp.sqrt(v) + self.eps), {"m": m, "v": v}
