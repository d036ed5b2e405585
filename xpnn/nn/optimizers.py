"""Optimizers: from weights and their gradients to better weights. The equations and defaults are PyTorch's."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace

Schedule: TypeAlias = Callable[[Namespace, Array], Array]
"""From the number of steps taken so far, as a (1, 1) float64 array, to the learning rate."""


class Optimizer:
    """The base of optimizers. One defines `update` for a single weight matrix, and `initialize` if it has a memory."""

    lr: float | Schedule

    def initialize(self, W: np.ndarray) -> Arrays:
        """What the optimizer remembers about the matrix W at the start, as NumPy matrices by name."""
        return {}

    def update(self, xp: Namespace, W: Array, dW: Array, memory: Arrays, lr: Array, t: Array) -> tuple[Array, Arrays]:
        """The new W and memory. `lr` is the learning rate, and `t` counts the steps from 1. Both are (1, 1)."""
        raise NotImplementedError(f"{type(self).__name__} must define update(xp, W, dW, memory, lr, t).")

    def initial_state(self, weights: Arrays) -> Arrays:
        """The step count, a factor on the learning rate that callbacks may turn, and the memory of every weight."""
        state = {"step": np.zeros((1, 1), np.int64), "lr_factor": np.ones((1, 1), np.float64)}
        for name, W in weights.items():
            state |= {f"{name}/{slot}": np.asarray(start, W.dtype) for slot, start in self.initialize(W).items()}
        return state

    def apply(self, xp: Namespace, weights: Arrays, grads: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
        """One step for every weight that has a gradient: the new weights, and the new state."""
        steps_taken = xp.astype(state["step"], xp.float64)
        rate = state["lr_factor"] * (self.lr(xp, steps_taken) if callable(self.lr) else self.lr)
        dtype = next(iter(grads.values())).dtype
        lr, t = xp.astype(rate, dtype), xp.astype(steps_taken + 1.0, dtype)

        memories: dict[str, Arrays] = {name: {} for name in grads}
        for key, value in state.items():
            name, _, slot = key.rpartition("/")
            if name in memories:
                memories[name][slot] = value

        new_weights, new_state = {}, {"step": state["step"] + 1}
        for name, dW in grads.items():
            new_weights[name], memory = self.update(xp, weights[name], dW, memories[name], lr, t)
            new_state |= {f"{name}/{slot}": value for slot, value in memory.items()}
        return new_weights, new_state


def checked_rate(lr: float | Schedule) -> float | Schedule:
    """A learning rate is a number or a schedule."""
    return lr if callable(lr) else checks.number("lr", lr)


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent: v ← momentum · v + dW, and W ← W − lr · v.

    Nesterov's form looks one step ahead, and goes along dW + momentum · v.
    """

    lr: float | Schedule = 1e-3
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        checks.settle(self, lr=checked_rate(self.lr), momentum=checks.number("momentum", self.momentum, "[0, 1]"))
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov=True needs a momentum above 0, such as momentum=0.9.")

    def initialize(self, W: np.ndarray) -> Arrays:
        return {"v": np.zeros_like(W)} if self.momentum else {}

    def update(self, xp: Namespace, W: Array, dW: Array, memory: Arrays, lr: Array, t: Array) -> tuple[Array, Arrays]:
        if not self.momentum:
            return W - lr * dW, {}
        v = self.momentum * memory["v"] + dW
        direction = dW + self.momentum * v if self.nesterov else v
        return W - lr * direction, {"v": v}


@dataclass(frozen=True)
class Adam(Optimizer):
    """Steps along the running mean m of the gradient, divided by the root of its running mean square v.

    m ← β₁ m + (1 − β₁) dW,  v ← β₂ v + (1 − β₂) dW²,  W ← W − lr · m̂ / (√v̂ + ε).
    Both means start at zero, and m̂ = m / (1 − β₁ᵗ) and v̂ = v / (1 − β₂ᵗ) make up for that.
    """

    lr: float | Schedule = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        if np.shape(self.betas) != (2,):
            raise ValueError(f"betas must be a pair, such as (0.9, 0.999), but it is {self.betas!r}.")
        betas = tuple(checks.number("betas", beta, "[0, 1)") for beta in self.betas)
        checks.settle(self, lr=checked_rate(self.lr), betas=betas, eps=checks.number("eps", self.eps, "(0, inf)"))

    def initialize(self, W: np.ndarray) -> Arrays:
        return {"m": np.zeros_like(W), "v": np.zeros_like(W)}

    def update(self, xp: Namespace, W: Array, dW: Array, memory: Arrays, lr: Array, t: Array) -> tuple[Array, Arrays]:
        beta1, beta2 = self.betas
        m = beta1 * memory["m"] + (1 - beta1) * dW
        v = beta2 * memory["v"] + (1 - beta2) * (dW * dW)
        # The corrections are single numbers, so they go onto lr and ε and cost no pass over the matrices.
        root = xp.sqrt(one_minus_power(xp, beta2, t))
        step_size = lr * root / one_minus_power(xp, beta1, t)
        return W - step_size * m / (xp.sqrt(v) + self.eps * root), {"m": m, "v": v}


def one_minus_power(xp: Namespace, beta: float, t: Array) -> Array:
    """1 − βᵗ, without the cancellation that costs float32 half of its digits when β is near 1."""
    return -xp.expm1(t * (math.log(beta) if beta else -math.inf))


OPTIMIZERS: dict[str, Optimizer] = {"sgd": SGD(), "adam": Adam()}


def as_optimizer(optimizer: str | Optimizer) -> Optimizer:
    """An optimizer, from its name or itself."""
    if isinstance(optimizer, Optimizer):
        return optimizer
    if not isinstance(optimizer, str):
        raise TypeError(f"optimizer must be a name or an instance such as xpnn.Adam(1e-3), but it is {optimizer!r}.")
    return checks.choice("optimizer", optimizer, OPTIMIZERS)
