"""A residual's Adam steps in JAX, all in one `lax.scan`, in several forms of which any may win."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from cases import LEARNING_RATE
from jax.experimental.jet import jet
from residuals import FREQUENCY, Problem, inputs

from contenders import Ways

ACTIVATIONS = {"tanh": jnp.tanh, "silu": jax.nn.silu, "sine": lambda Z: jnp.sin(FREQUENCY * Z)}
ONE_THREAD = {"xla_cpu_multi_thread_eigen": False}


def by_rows(params, activation, X):
    """The network with a row per example inside, as is usual in JAX."""
    A = X.T
    for W, b in params[:-1]:
        A = activation(A @ W.T + b.T)
    return params[-1][0] @ A.T + params[-1][1]


def by_columns(params, activation, X):
    for W, b in params[:-1]:
        X = activation(W @ X + b)
    return params[-1][0] @ X + params[-1][1]


def nested_jvp(function, X, direction, order):
    """The function's value and its derivatives along the direction, up to that order."""
    if order == 0:
        return [function(X)]
    lower, higher = jax.jvp(lambda X: nested_jvp(function, X, direction, order - 1), (X,), (direction,))
    return [*lower, higher[-1]]


def taylor(function, X, direction, order):
    """The same by Taylor mode."""
    value, series = jet(function, (X,), ([direction] + [jnp.zeros_like(X)] * (order - 1),))
    return [value, *series]


FORMS = {
    "jvp, rows": (by_rows, nested_jvp, {}),
    "jvp, columns": (by_columns, nested_jvp, {}),
    "jvp, columns, 1 thread": (by_columns, nested_jvp, ONE_THREAD),
    "jet, rows": (by_rows, taylor, {}),
    "jet, columns": (by_columns, taylor, {}),
}


def mean_residual(problem: Problem, network: Callable, derivatives: Callable, params, X):
    u = partial(problem.solution, jnp, partial(network, params, ACTIVATIONS[problem.activation]))
    directions = (jnp.broadcast_to(row[:, None], X.shape) for row in np.eye(len(X), dtype=X.dtype))
    d = [derivatives(u, X, *each) for each in zip(directions, problem.orders, strict=True)]
    return problem.residual(jnp, X, d).mean()


def scanned(problem: Problem, network: Callable, derivatives: Callable, options: dict) -> Callable[[], float]:
    """A call that trains from xpnn's first weights, and gives the loss of its last step."""
    optimizer, weights = optax.adam(LEARNING_RATE), problem.network().weights()

    def step(X, state, _):
        params, moments = state
        value, grads = jax.value_and_grad(mean_residual, argnums=3)(problem, network, derivatives, params, X)
        updates, moments = optimizer.update(grads, moments)
        return (optax.apply_updates(params, updates), moments), value

    @partial(jax.jit, compiler_options=options)
    def train(params, X):
        return jax.lax.scan(partial(step, X), (params, optimizer.init(params)), length=problem.steps)

    layers = range(len(problem.widths) - 1)
    arguments = jax.device_put(([(weights[f"{n}.W"], weights[f"{n}.b"]) for n in layers], inputs(problem).T.copy()))
    return lambda: float(np.asarray(train(*arguments)[1])[-1])


def prepare(problem: Problem) -> Ways:
    jax.config.update("jax_enable_x64", problem.dtype == "float64")
    return {name: scanned(problem, *form) for name, form in FORMS.items()}
