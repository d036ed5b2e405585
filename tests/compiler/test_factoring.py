"""A sum of derivatives passes through a network as one, and nothing but the cost shows it."""

import random

import numpy as np
import pytest

from tests.engines.random_programs import run_function
from xpnn.backend import choose_backend
from xpnn.compiler.derivatives import derivative, vjp
from xpnn.compiler.interpreted import Interpreted
from xpnn.compiler.trace import trace

RNG = np.random.default_rng(0)
DATA = {"X": RNG.normal(size=(7, 3))}


def weights_for(outputs):
    shapes = {"A": (5, 3), "B": (5, 5), "C": (outputs, 5), "nu": (1, 1)}
    return {name: RNG.normal(0, 0.6, shape) for name, shape in shapes.items()}


def network(xp, weights, X):
    H = xp.tanh(weights["A"] @ X)
    return weights["C"] @ (H + xp.sin(weights["B"] @ H))


def random_residual(xp, weights, X, seed):
    """Sums of derivatives, with coefficients of every shape. Some terms are used twice."""
    rng, u = random.Random(seed), network(xp, weights, X)
    coefficients = [0.3, -2, weights["nu"], X[:1], u[:1], u, weights["C"][:, :1]]

    def expression(depth):
        if not depth:
            first = derivative(u, X, rng.randrange(3))
            return derivative(first, X, rng.randrange(3)) if rng.random() < 0.7 else first
        a, b = expression(depth - 1), expression(rng.randrange(depth))
        c = rng.choice(coefficients)
        return rng.choice([a + b, a - b, c * a - b, -(a + b * c), (a - b) * c, a - b + xp.sin(u), a * b])

    return xp.sum(xp.tanh(expression(3) / 8), axis=0, keepdims=True)


@pytest.mark.parametrize("seed", range(10))
def test_a_random_residual_and_its_gradient(engine, seed):
    weights = weights_for(1 + seed % 2)

    def losses(step):
        moved = {name: W + step * np.cos(W) for name, W in weights.items()}
        plain = Interpreted(lambda xp, _, batch: ({}, {"loss": random_residual(xp, _["weights"], batch["X"], seed)}))
        return plain(np, {"weights": moved}, {"X": DATA["X"].T})[1]["loss"].T

    def function(xp, state, batch):
        loss, grads = vjp(xp, random_residual, state["weights"], 1, batch["X"], seed)
        return {"weights": grads}, {"loss": loss}

    backend = choose_backend(engine["backend"], engine.get("device"))
    found = run_function(Interpreted(function), {"weights": weights}, DATA, 7, None, backend, compile=engine["compile"])
    np.testing.assert_allclose(found["loss"], losses(0), atol=1e-12)
    slope = sum(np.sum(found[name] * np.cos(W)) for name, W in weights.items())
    np.testing.assert_allclose(slope, np.sum(losses(1e-6) - losses(-1e-6)) / 2e-6, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("equation", "passes"),
    [
        (lambda u, d: sum(d(d(u, i), i) for i in range(3)), 1 + 3 + 1),
        (lambda u, d: d(u, 1) + u * d(u, 0) - 0.01 * d(d(u, 0), 0), 1 + 1 + 1),
    ],
    ids=["Laplace", "Burgers"],
)
def test_only_the_first_derivatives_that_second_ones_need_pass_through_the_weights_alone(equation, passes):
    def residual(xp, weights, X):
        u = weights["C"] @ xp.tanh(weights["B"] @ xp.tanh(weights["A"] @ X))
        return equation(u, lambda v, index: derivative(v, X, index)) ** 2

    def function(xp, state, batch):
        return {}, {"loss": vjp(xp, residual, state["weights"], 1, batch["X"])[0]}

    products = trace(function, {"weights": weights_for(1)}, DATA).leaves("matmul")
    assert sum(node.args[0].shape == (5, 5) for node in products) == passes
