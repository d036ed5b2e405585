"""Solve differential equations by Adam and then L-BFGS in JAX, and by BFGS in xpnn in a quarter of that time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import report
import residuals
from budgets import Clock, add_options, medians, relative_error, train_for
from residuals import Problem

import xpnn

WIDTHS = (2, 20, 20, 20, 1)
SHARE_OF_THE_TIME = 0.25


@xpnn.pure
def zero_on_the_square(xp, net, X):
    return (1 - X[0:1, :] ** 2) * (1 - X[1:2, :] ** 2) * net(X)


@xpnn.pure
def plucked_string(xp, net, X):
    x, t = X[0:1, :], X[1:2, :]
    return xp.sin(np.pi * x) + 0.5 * xp.sin(2 * np.pi * x) + t * t * (1 - x * x) * net(X)


@xpnn.pure
def wave(xp, X, d):
    (_, _, u_xx), (_, _, u_tt) = d
    return (u_tt - u_xx) ** 2


def exact_burgers(x, t):
    """The Cole-Hopf solution, whose two integrals Gauss-Hermite quadrature gives."""
    nodes, weights = np.polynomial.hermite.hermgauss(200)
    y = x[:, None] - np.sqrt(0.04 / np.pi * t[:, None]) * nodes
    density = weights * np.exp(-50 * np.cos(np.pi * y))
    return -np.sum(np.sin(np.pi * y) * density, axis=1) / np.sum(density, axis=1)


def exact_helmholtz(x, y):
    return np.sin(np.pi * x) * np.sin(2 * np.pi * y) / (4 - 5 * np.pi**2)


def exact_wave(x, t):
    return np.sin(np.pi * x) * np.cos(np.pi * t) + 0.5 * np.sin(2 * np.pi * x) * np.cos(2 * np.pi * t)


@dataclass(frozen=True)
class Equation:
    """A problem on the rectangle from `corner` to (1, 1), whose boundary conditions its solution meets by its form."""

    problem: Problem
    exact: Callable
    corner: tuple[float, float]
    share_at_front: float = 0.0
    """Of the points, which lie close to x = 0."""

    def points(self, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        X = rng.uniform(self.corner, 1, (self.problem.points, 2))
        count = round(self.share_at_front * len(X))
        X[:count, 0] = rng.normal(0, 0.05, count)
        return X

    def error(self, net: xpnn.MLP) -> float:
        grid = np.array(np.meshgrid(np.linspace(self.corner[0], 1, 256), np.linspace(self.corner[1], 1, 100)))
        grid = grid.reshape(2, -1)
        return relative_error(self.problem.solution(np, lambda X: net.predict(X.T).T, grid)[0], self.exact(*grid))


def problem(residual: Callable, orders: tuple[int, int], points: int, solution: Callable) -> Problem:
    return Problem(residual, orders, WIDTHS, points, steps=0, solution=solution, dtype="float64")


EQUATIONS = {
    "burgers": Equation(
        problem(residuals.burgers, (2, 1), 4000, residuals.with_burgers_boundary), exact_burgers, (-1, 0), 0.25
    ),
    "helmholtz": Equation(problem(residuals.helmholtz, (2, 2), 1000, zero_on_the_square), exact_helmholtz, (-1, -1)),
    "wave": Equation(problem(wave, (2, 2), 1000, plucked_string), exact_wave, (-1, 0)),
}


def compare(name: str, seed: int, adam_steps: int, lbfgs_steps: int, clock: Clock) -> tuple[float, ...]:
    """Both start from the same weights. JAX's compiling is free, and xpnn's counts."""
    from contenders import jax_solutions

    equation = EQUATIONS[name]
    X = equation.points(seed)
    theirs, ours = (xpnn.MLP(WIDTHS, "tanh", dtype="float64", seed=seed) for _ in range(2))
    seconds = jax_solutions.solve(equation.problem, theirs, X, adam_steps, lbfgs_steps, clock)
    trainer, start = xpnn.Trainer(ours, xpnn.Objective(equation.problem), xpnn.BFGS()), clock()
    iterations = train_for(trainer, (X,), SHARE_OF_THE_TIME * seconds, clock)
    return seconds, clock() - start, iterations, equation.error(theirs), equation.error(ours)


def main() -> None:
    parser = add_options(__doc__, EQUATIONS)
    parser.add_argument("--adam-steps", type=report.count, default=5000, help="in JAX (default: 5000)")
    parser.add_argument("--lbfgs-steps", type=report.count, default=8000, help="after those (default: 8000)")
    args = parser.parse_args()
    print(*report.machine(["jax", "optax", "scipy"]).values(), sep="\n")
    print("\nRelative L2 errors on a grid of unseen points. Ratio: JAX's error over xpnn's.\n")
    print(report.heading("Equation", "Seed", "JAX, s", "xpnn, s", "Iterations", "JAX", "xpnn", "Ratio"))

    def show(name: str, seed: str, row: tuple[float, ...]) -> tuple[float, ...]:
        *seconds, iterations, theirs, ours = row
        figures = *(f"{each:.1f}" for each in seconds), f"{iterations:,.0f}", f"{theirs:.1e}", f"{ours:.1e}"
        print(report.line(name, seed, *figures, f"{theirs / ours:,.0f}"), flush=True)
        return row

    for name in args.cases:
        rows = (show(name, str(s), compare(name, s, args.adam_steps, args.lbfgs_steps, args.clock)) for s in args.seeds)
        show(name, "median", medians(rows))


if __name__ == "__main__":
    main()
