"""Quasi-Newton optimizers, which learn the inverse H of the loss's Hessian from its gradients, and step along −H g.

All the weights form one float64 vector here. A memory is replaced and never changed, so to keep one copies nothing.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.compiler.purity import pure
from xpnn.nn.optimizers import Optimizer

# Rewriting a dense matrix takes several times as long as reading it, so this many updates wait beside it as vectors.
UPDATES_PER_REWRITE = 32
# Self-scaling keeps H on the large side. A search that starts at the running mean of the best lengths, in which the
# latest has this weight, takes one trial where one that starts at 1 takes 1.6.
WEIGHT_OF_LATEST_LENGTH = 0.2


class Move(NamedTuple):
    """A step of `length` times `direction`, which was −H `old_gradient`."""

    direction: np.ndarray
    length: float
    old_gradient: np.ndarray
    gradient: np.ndarray


class QuasiNewton(Optimizer):
    """The base of optimizers that take all rows at once, and find the length of each step by a line search."""

    lr = 1.0  # unused, but for the comparison with another optimizer's

    def memory_bytes(self, size: int) -> int:
        """The most that training takes for so many weights, while early stopping holds on to an older memory."""
        raise NotImplementedError

    def identity(self, size: int, scale: float) -> Arrays:
        """The memory in which H is `scale` times the identity."""
        raise NotImplementedError

    def times(self, memory: Arrays, vector: np.ndarray) -> np.ndarray:
        """H times the vector."""
        raise NotImplementedError

    def first_length(self, memory: Arrays) -> float:
        """The length that a line search along −H g tries first."""
        return 1.0

    def after(self, memory: Arrays, move: Move) -> tuple[Arrays, np.ndarray]:
        """The memory whose H takes the change y of the gradient to the step s, and the next direction. sᵀy is > 0."""
        raise NotImplementedError


@pure
@dataclass(frozen=True)
class BFGS(QuasiNewton):
    """Self-scaled BFGS with a dense H, for smooth problems and up to some thousands of weights.

    H ← (H − Hy yᵀH / yᵀHy + φ yᵀHy v vᵀ) / τ + s sᵀ / sᵀy, where v = s / sᵀy − Hy / yᵀHy.
    The textbook's BFGS has φ = τ = 1. Here they follow Al-Baali's rule for the self-scaled Broyden family.

    An epoch is one iteration on all rows, so `batch_size` and `shuffle` play no part. Use it in float64.
    """

    def memory_bytes(self, size: int) -> int:
        return 4 * 8 * size**2

    def identity(self, size: int, scale: float) -> Arrays:
        return _without_updates(np.eye(size), scale) | {"length": np.ones(1)}

    def first_length(self, memory: Arrays) -> float:
        return float(memory["length"][0])

    def times(self, memory: Arrays, vector: np.ndarray) -> np.ndarray:
        # H = scale · (matrix + leftᵀ right), where each waiting update is two rows of `left` and of `right`.
        product: np.ndarray = memory["scale"] * (memory["matrix"] @ vector + memory["right"] @ vector @ memory["left"])
        return product

    def after(self, memory: Arrays, move: Move) -> tuple[Arrays, np.ndarray]:
        direction, length, old_gradient, gradient = move
        s, y = length * direction, gradient - old_gradient
        Hg = self.times(memory, gradient)  # the one pass over the matrix
        Hy = Hg + direction
        sy, yHy, sBs = s @ y, y @ Hy, -length * (s @ old_gradient)  # where B is the inverse of H
        phi, tau = _self_scaling(sBs / sy, yHy / sy, len(s))
        mixed = -phi / sy
        left = np.array([s, Hy])
        right = np.array([[(tau + phi * yHy / sy) / sy, mixed], [mixed, (phi - 1) / yHy]]) @ left
        direction = (Hg + right @ gradient @ left) / -tau

        scale, tried = memory["scale"], memory["length"]
        best = {"length": np.minimum(1.0, tried * (sBs / sy / tried) ** WEIGHT_OF_LATEST_LENGTH)}
        left, right = np.concatenate([memory["left"], left]), np.concatenate([memory["right"], right / scale])
        if len(left) < 2 * UPDATES_PER_REWRITE:
            return memory | best | {"scale": scale / tau, "left": left, "right": right}, direction
        matrix = left.T @ right
        matrix += memory["matrix"]
        matrix *= scale / tau / 2
        # No update corrects an error of rounding that is not symmetric, and each τ magnifies it.
        return _without_updates(matrix + matrix.T, 1.0) | best, direction


def _without_updates(matrix: np.ndarray, scale: float) -> Arrays:
    return {"matrix": matrix, "scale": np.array([scale])} | dict.fromkeys(("left", "right"), np.empty((0, len(matrix))))


def _self_scaling(b: float, h: float, size: int) -> tuple[float, float]:
    """φ and τ, from b = sᵀBs / sᵀy and h = yᵀHy / sᵀy. Both of those are 1 where H was right about the step."""
    tau = min(1.0, 1 / b)
    a = b * h - 1
    if not a > 1e-12 or size == 1:  # s and Hy are parallel, so v is 0 and φ makes no difference
        return 1.0, tau
    rho = min(1.0, h / (1 + a + math.sqrt(a * (1 + a))))
    theta = max((rho - 1) / a, min(1 / rho, (1 - b) / b))
    sigma = 1 + a * theta
    root = sigma ** (1 / (1 - size))
    return (1 - theta) / sigma, tau * min(root, 1 / theta) if theta > 0 else min(tau * root, sigma)


@pure
@dataclass(frozen=True)
class LBFGS(QuasiNewton):
    """BFGS that keeps only the last `history` steps s and changes y of the gradient, for networks of any size.

    H is what the textbook's updates with those make of sᵀy / yᵀy times the identity.
    An epoch is one iteration on all rows, so `batch_size` and `shuffle` play no part.
    """

    history: int = 50

    def __post_init__(self) -> None:
        checks.set_frozen(self, history=checks.integer("history", self.history))

    def memory_bytes(self, size: int) -> int:
        return 3 * 8 * self.history * (2 * size + self.history)

    def identity(self, size: int, scale: float) -> Arrays:
        no_rows = np.empty((0, size))
        return {"S": no_rows, "Y": no_rows, "inverse": np.empty((0, 0)), "scale": np.array([scale])}

    def times(self, memory: Arrays, vector: np.ndarray) -> np.ndarray:
        # The two loops of the usual recursion, each as a product with the inverse of the upper triangle of S Yᵀ.
        S, Y, inverse = memory["S"], memory["Y"], memory["inverse"]
        alpha = inverse @ (S @ vector)
        q = memory["scale"] * (vector - alpha @ Y)
        product: np.ndarray = q + (alpha / inverse.diagonal() - Y @ q) @ inverse @ S
        return product

    def after(self, memory: Arrays, move: Move) -> tuple[Arrays, np.ndarray]:
        s, y = move.length * move.direction, move.gradient - move.old_gradient
        kept = slice(max(0, len(memory["S"]) + 1 - self.history), None)
        S, Y = np.concatenate([memory["S"][kept], s[None]]), np.concatenate([memory["Y"][kept], y[None]])
        Sy, inverse = S @ y, np.zeros((len(S), len(S)))
        inverse[:-1, :-1] = memory["inverse"][kept, kept]
        inverse[:-1, -1], inverse[-1, -1] = inverse[:-1, :-1] @ Sy[:-1] / -Sy[-1], 1 / Sy[-1]
        memory = {"S": S, "Y": Y, "inverse": inverse, "scale": Sy[-1:] / (y @ y)}
        return memory, -self.times(memory, move.gradient)
