"""The differential equations that equations.py times, each written once for xpnn and JAX.

A residual gets the inputs X and `d`, where `d[i][k]` is the k-th derivative of the solution for input i. All have a
column per example.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import xpnn

FREQUENCY = 3.0  # of the sine activation


@xpnn.pure
def plain(xp, net, X):
    return net(X)


@xpnn.pure
def with_burgers_boundary(xp, net, X):
    x, t = X[0:1, :], X[1:2, :]
    return -xp.sin(np.pi * x) + t * (1 - x * x) * net(X)


@xpnn.pure
def burgers(xp, X, d):
    (u, u_x, u_xx), (_, u_t) = d
    return (u_t + u * u_x - 0.01 / np.pi * u_xx) ** 2


@xpnn.pure
def helmholtz(xp, X, d):
    (u, _, u_xx), (_, _, u_yy) = d
    return (u_xx + u_yy + 4 * u - xp.sin(np.pi * X[0:1, :]) * xp.sin(2 * np.pi * X[1:2, :])) ** 2


@xpnn.pure
def poisson(xp, X, d):
    return (sum(second for _, _, second in d) + xp.exp(-xp.sum(X * X, axis=0, keepdims=True))) ** 2


@xpnn.pure
def navier_stokes(xp, X, d):
    """Steady flow in a plane. The outputs are the two velocities and the pressure."""
    (w, w_x, w_xx), (_, w_y, w_yy) = d
    transport = w[0:1, :] * w_x + w[1:2, :] * w_y - (w_xx + w_yy) / 40
    along, across = transport[0:1, :] + w_x[2:3, :] - 1, transport[1:2, :] + w_y[2:3, :]
    return along**2 + across**2 + (w_x[0:1, :] + w_y[1:2, :]) ** 2


@xpnn.pure
def beam(xp, X, d):
    return (d[0][4] + 1) ** 2


@xpnn.pure
@dataclass(frozen=True)
class Problem:
    """An equation with its network and its points. Calling it gives xpnn's loss for each point."""

    residual: Callable
    orders: tuple[int, ...]  # the highest derivative for each input
    widths: tuple[int, ...]
    points: int
    steps: int  # in one timed call
    solution: Callable = plain
    activation: str = "tanh"
    dtype: str = "float32"

    def __call__(self, xp, net, X):
        u = self.solution(xp, net, X)
        d = [[u] for _ in self.orders]
        for index, order in enumerate(self.orders):
            for _ in range(order):
                d[index].append(xpnn.derivative(d[index][-1], X, index))
        return self.residual(xp, X, d)

    def network(self) -> xpnn.MLP:
        activation = xpnn.activations.Sine(FREQUENCY) if self.activation == "sine" else self.activation
        return xpnn.MLP(self.widths, activation, dtype=self.dtype, compile=True, seed=0)


def inputs(problem: Problem) -> np.ndarray:
    """Its points. A pure class with a method that draws random numbers would be traced again for each fit."""
    return np.random.default_rng(0).uniform(-1, 1, (problem.points, problem.widths[0])).astype(problem.dtype)


def of_burgers(hidden: list[int], points: int, steps: int, dtype: str = "float32") -> Problem:
    return Problem(burgers, (2, 1), (2, *hidden, 1), points, steps, with_burgers_boundary, dtype=dtype)


PROBLEMS = {
    "burgers-small": of_burgers([32] * 3, 128, 1000),
    "burgers": of_burgers([20] * 3, 2540, 100),
    "burgers-float64": of_burgers([20] * 3, 2540, 100, "float64"),
    "burgers-wide": of_burgers([64] * 4, 1024, 50),
    "burgers-deep": of_burgers([20] * 8, 10_000, 10),
    "helmholtz-sine": Problem(helmholtz, (2, 2), (2, 32, 32, 32, 1), 2000, 50, activation="sine"),
    "poisson-3d-silu": Problem(poisson, (2, 2, 2), (3, 32, 32, 32, 1), 4000, 20, activation="silu"),
    "navier-stokes": Problem(navier_stokes, (2, 2), (2, 50, 50, 50, 50, 3), 2600, 20),
    "beam": Problem(beam, (4,), (1, 20, 20, 20, 1), 256, 300),
}
