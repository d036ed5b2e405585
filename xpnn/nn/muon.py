"""Muon, the optimizer that steps along the orthogonal matrix nearest to the momentum (Jordan and others, 2024)."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn.optimizers import AdamW

# Of the polynomial a s + b s³ + c s⁵. It takes small singular values quickly to about 1, but never exactly there.
NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315


@pure
@dataclass(frozen=True)
class Muon(AdamW):
    """Moves a matrix about equally far in all directions of its gradient, and the other weights as `AdamW` does.

    For a matrix, a step is::

        M ← momentum · M + dW
        O = orthogonalized(dW + momentum · M)
        W ← W − lr · rms · √max(rows, columns) · O

    It needs fewer epochs, but each of the `iterations` takes three products of matrices. So use batches that are larger
    than the layers are wide. The name "muon" gives the defaults.

    Parameters
    ----------
    lr : float or schedule, default=1e-3
        The learning rate.
    betas : tuple of float, default=(0.9, 0.999)
        β₁ and β₂, the shares of Adam's two running means that each step keeps.
    eps : float, default=1e-8
        The ε that keeps Adam's divisor above 0.
    matrices : sequence of str, optional
        The weights that step in this way, unless they are a single row or column. The default is `("*.W",)`.
    momentum : float, default=0.95
        The share of M that each step keeps.
    iterations : int, default=5
        The number of Newton–Schulz iterations that orthogonalize a step.
    rms : float, default=0.2
        The entries of a step are about lr · rms, which at 0.2 is much like Adam's.
    weight_decay : float or schedule, default=0.01
        Shrinks the weights directly: before each step, W ← W − lr · weight_decay · W.
    clip_norm : float, optional
        Shrinks all gradients alike where their joint norm exceeds it.
    no_decay : sequence of str, default=()
        The weights that decay spares, such as `["*.b", "*.gamma"]`.
    lr_factors : dict of str to float, default=()
        Factors on `lr` for some weights, such as `{"0.*": 0.0}`. See `StandardOptimizer`.

    Examples
    --------
    >>> net = xpnn.MLP([2, 2], init="zeros")
    >>> trainer = xpnn.Trainer(net, "squared_error", xpnn.Muon(lr=1.0))
    >>> _ = trainer.step(np.eye(2), np.diag([1.0, 20.0]))  # one direction's gradient is 20 times the other's
    >>> net.weights()["0.W"].diagonal().round(1)
    array([0.2, 0.2], dtype=float32)
    """

    _: KW_ONLY
    matrices: Sequence[str] = ("*.W",)
    momentum: float = 0.95
    iterations: int = 5
    rms: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.set_frozen(
            self,
            matrices=(self.matrices,) if isinstance(self.matrices, str) else tuple(self.matrices),
            momentum=checks.number("momentum", self.momentum, "[0, 1)"),
            iterations=checks.integer("iterations", self.iterations),
            rms=checks.number("rms", self.rms, "(0, inf)"),
        )

    def _patterns(self) -> tuple[str, ...]:
        return *super()._patterns(), *self.matrices

    def initial_state(self, weights: Arrays) -> Arrays:
        state = super().initial_state(weights)
        for name, W in weights.items():
            if min(W.shape) > 1 and any(fnmatchcase(name, pattern) for pattern in self.matrices):
                del state[f"{name}/m"], state[f"{name}/v"]
                state[f"{name}/M"] = np.zeros_like(W)
        return state

    def update(self, xp: Namespace, W: Array, dW: Array, memory: Arrays, lr: Array, t: Array) -> tuple[Array, Arrays]:
        if "M" not in memory:
            return super().update(xp, W, dW, memory, lr, t)
        M = self.momentum * memory["M"] + dW
        O = orthogonalized(xp, dW + self.momentum * M, self.iterations)
        return W - lr * (self.rms * math.sqrt(max(W.shape))) * O, {"M": M}


def orthogonalized(xp: Namespace, G: Array, iterations: int) -> Array:
    """Roughly the U Vᵀ of G = U S Vᵀ, by Newton and Schulz's iteration. It squares G along its shorter side."""
    a, b, c = NEWTON_SCHULZ
    X, is_wide = G / (xp.sqrt(xp.sum(G * G, keepdims=True)) + 1e-7), G.shape[0] <= G.shape[1]
    for _ in range(iterations):
        A = X @ X.mT if is_wide else X.mT @ X
        B = b * A + c * (A @ A)
        X = a * X + (B @ X if is_wide else X @ B)
    return X
