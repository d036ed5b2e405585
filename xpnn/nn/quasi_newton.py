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
        """Estimate the most memory that training takes, while early stopping holds on to an older H.

        Parameters
        ----------
        size : int
            The number of weights.

        Returns
        -------
        int
            The number of bytes.
        """
        raise NotImplementedError

    def identity(self, size: int, scale: float) -> Arrays:
        """Make the memory in which the inverse Hessian H is a multiple of the identity.

        Parameters
        ----------
        size : int
            The number of weights.
        scale : float
            The multiple.

        Returns
        -------
        dict of numpy.ndarray
            The memory.
        """
        raise NotImplementedError

    def times(self, memory: Arrays, vector: np.ndarray) -> np.ndarray:
        """Multiply a vector by the inverse Hessian H.

        Parameters
        ----------
        memory : dict of numpy.ndarray
            The memory that stands for H.
        vector : numpy.ndarray
            A number for each weight.

        Returns
        -------
        numpy.ndarray
            The product.
        """
        raise NotImplementedError

    def first_length(self, memory: Arrays) -> float:
        """Choose the length that a line search along −H g tries first.

        Parameters
        ----------
        memory : dict of numpy.ndarray
            The memory that stands for H.

        Returns
        -------
        float
            The length, as a multiple of −H g.
        """
        return 1.0

    def after(self, memory: Arrays, move: Move) -> tuple[Arrays, np.ndarray]:
        """Update H so that it takes the change y of the gradient to the step s.

        Parameters
        ----------
        memory : dict of numpy.ndarray
            The memory that stands for H.
        move : Move
            The step, and the gradients before and after it. sᵀy must be above 0.

        Returns
        -------
        memory : dict of numpy.ndarray
            The new memory.
        direction : numpy.ndarray
            The direction of the next step.
        """
        raise NotImplementedError


@pure
@dataclass(frozen=True)
class BFGS(QuasiNewton):
    """Self-scaled BFGS with a dense inverse Hessian, for smooth problems of up to about 5,000 weights.

    On such problems it is far more accurate than `Adam`. Use it with a float64 network and a smooth activation. It
    trains any loss or `Objective`, also with several terms, unknowns, sample weights and data on disk. Its name is
    `"bfgs"`. See :doc:`/surrogates`.

    An epoch is one iteration on all rows, so `batch_size` and `shuffle` play no part. `Trainer.step` takes one
    iteration on the rows that it is given. The history holds the loss and the metrics at the end of each epoch.

    See Also
    --------
    LBFGS : Takes less memory, for larger networks.

    Notes
    -----
    With the step s and the change y of the gradient, the inverse Hessian H is updated as

    H ← (H − Hy yᵀH / yᵀHy + φ yᵀHy v vᵀ) / τ + s sᵀ / sᵀy, where v = s / sᵀy − Hy / yᵀHy.

    The textbook's BFGS has φ = τ = 1. Here they follow Al-Baali's rule for the self-scaled Broyden family.

    **Memory.** For n weights it takes 32 n² bytes at its peak. That memory is float64 and lies on the host, even when
    the gradients come from a GPU. If the machine has too little, the trainer refuses the optimizer.

    **A line search replaces the learning rate.** Each iteration lowers the loss, and a trial step that overflows is
    shortened. `lr_factor` and `ReduceOnPlateau` would change a learning rate, so they are refused.

    **If no step lowers the loss, the fit ends** with a `RuntimeWarning`. In float32 that happens early. It may also
    happen early with `stop_gradient`, since a line search needs the true gradient of the loss that it compares.

    **The curvature carries over** from one `fit` to the next, and through checkpoints and pickles, bit for bit. It is
    kept for new points, another loss or other loss weights, unless those make the gradient about a thousand times
    larger. It starts anew after `set_weights`, after a change of optimizer, and whenever its direction fails to lower
    the loss.

    **The network is trained as it predicts.** `BatchNorm` keeps the running statistics that it has, so let `Adam` find
    those first. Dropout, and any other layer that draws random numbers, is refused. A series of chunks must give the
    same rows on each pass.

    With `compile="auto"`, the gradient is compiled at the first iteration. MPI is refused.

    Examples
    --------
    >>> X = np.linspace(-2, 2, 50)[:, None]
    >>> net = xpnn.MLP([1, 8, 1], "tanh", dtype="float64", seed=0)
    >>> history = xpnn.Trainer(net, "squared_error", xpnn.BFGS()).fit(X, np.sin(X), epochs=200)
    >>> net.predict([[np.pi / 6]]).round(2)
    array([[0.5]])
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
    """BFGS that remembers only the latest steps, for networks that are too large for `BFGS`.

    It reaches fewer digits than `BFGS`, and is trained by the same rules: an epoch is one iteration on all rows, and a
    line search replaces the learning rate. Its name is `"lbfgs"`.

    Parameters
    ----------
    history : int, default 50
        The number of steps that it remembers. For n weights it takes about 48 · history · n bytes at its peak, which
        is 2,400 n by default.

    See Also
    --------
    BFGS : Its notes give the rules that both follow.

    Notes
    -----
    It keeps each step s with the change y of the gradient. The inverse Hessian H is what the textbook's BFGS updates
    with those pairs make of sᵀy / yᵀy times the identity.

    Examples
    --------
    >>> X = np.linspace(-2, 2, 50)[:, None]
    >>> net = xpnn.MLP([1, 32, 32, 1], "tanh", dtype="float64", seed=0)
    >>> history = xpnn.Trainer(net, "squared_error", xpnn.LBFGS(history=20)).fit(X, np.sin(X), epochs=100)
    >>> net.predict([[np.pi / 6]]).round(1)
    array([[0.5]])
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
