"""The usual way to solve an equation in JAX: Adam in one `lax.scan`, and then SciPy's L-BFGS on the jitted gradient."""

import functools
import timeit
from collections.abc import Callable

import jax
import numpy as np
import optax
import scipy.optimize
from budgets import Clock
from cases import LEARNING_RATE
from jax.flatten_util import ravel_pytree
from residuals import Problem
from threadpoolctl import threadpool_limits

import xpnn
from contenders.jax_equations import FORMS, mean_residual

HISTORY = 50


def solve(problem: Problem, net: xpnn.MLP, X: np.ndarray, adam_steps: int, lbfgs_steps: int, clock: Clock) -> float:
    """Train the network's weights, and give the seconds that it took without compiling."""
    jax.config.update("jax_enable_x64", True)
    weights, X, optimizer = net.weights(), jax.device_put(X.T.copy()), optax.adam(LEARNING_RATE)
    layers = range(len(problem.widths) - 1)
    vector, unravel = ravel_pytree([(weights[f"{n}.W"], weights[f"{n}.b"]) for n in layers])

    def gradient_by(network: Callable, derivatives: Callable) -> Callable:
        return jax.value_and_grad(lambda vector, X: mean_residual(problem, network, derivatives, unravel(vector), X))

    def compiled(function: Callable, options: dict) -> Callable:
        return jax.jit(function, compiler_options=options).lower(vector, X).compile()

    if problem not in _fastest:
        calls = {name: compiled(gradient_by(*form), options) for name, (*form, options) in FORMS.items()}
        _fastest[problem] = min(calls, key=lambda name: _seconds(functools.partial(calls[name], vector, X), clock))
    *form, options = FORMS[_fastest[problem]]
    gradient = gradient_by(*form)

    def adam(vector, X):
        def step(state, _):
            updates, moments = optimizer.update(gradient(state[0], X)[1], state[1])
            return (state[0] + updates, moments), None

        return jax.lax.scan(step, (vector, optimizer.init(vector)), length=adam_steps)[0][0]

    adam, gradient = compiled(adam, options), compiled(gradient, options)
    settings = {"maxiter": lbfgs_steps, "maxfun": 10 * lbfgs_steps, "maxcor": HISTORY, "ftol": 0, "gtol": 0}
    with threadpool_limits(1, "blas"):  # SciPy's threads would spin on JAX's cores
        start = clock()
        result = scipy.optimize.minimize(
            lambda vector: jax.device_get(gradient(vector, X)),
            np.asarray(adam(vector, X)),
            jac=True,
            method="L-BFGS-B",
            options=settings,
        )
        seconds = clock() - start
    for n, (W, b) in enumerate(jax.device_get(unravel(result.x))):
        net.set_weights({f"{n}.W": W, f"{n}.b": b})
    return seconds


_fastest: dict[Problem, str] = {}


def _seconds(call: Callable, clock: Clock) -> float:
    return min(timeit.repeat(lambda: jax.block_until_ready(call()), timer=clock, repeat=4, number=10))
