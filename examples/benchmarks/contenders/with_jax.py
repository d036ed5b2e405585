"""JAX with Optax, a whole epoch in one `lax.scan`. Batches are gathered inside it or beforehand: either may win."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from cases import CLIP_NORM, COSINE_STEPS, DROPOUT, LEARNING_RATE, WEIGHT_DECAY, Case, first_weights

from contenders import Fit

EPSILON = 1e-5
MOMENTUM = 0.1  # of batch normalisation's running statistics


def dropout(X, step, layer):
    """Dropout by an integer hash of the position, which is several times cheaper than `jax.random` on a CPU."""
    bits = jnp.arange(X.size, dtype=jnp.uint32).reshape(X.shape) + (step * 64 + layer) * jnp.uint32(0x9E3779B9)
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(multiplier)
    return X * (bits >= jnp.uint32(int(DROPOUT * 2**32))) * (1 / (1 - DROPOUT))


def loss_and_statistics(params, X, y, step, variant):
    """The batch's mean loss, and the mean and variance that each batch normalisation saw."""
    statistics = []
    for index, layer in enumerate(params[:-1]):
        Z = X @ layer["W"] + layer["b"]
        if "scale" in layer:
            axis = 0 if variant == "batchnorm" else 1
            mean, variance = Z.mean(axis, keepdims=True), Z.var(axis, keepdims=True)
            Z = (Z - mean) * jax.lax.rsqrt(variance + EPSILON) * layer["scale"] + layer["shift"]
            if variant == "batchnorm":
                statistics.append((mean[0], variance[0]))
        X = jax.nn.relu(Z)
        if variant == "layernorm":
            X = dropout(X, step, index)
    Z = X @ params[-1]["W"] + params[-1]["b"]
    if Z.shape[1] == 1:
        return optax.sigmoid_binary_cross_entropy(Z[:, 0], y).mean(), statistics
    return optax.softmax_cross_entropy_with_integer_labels(Z, y).mean(), statistics


def first_state(case: Case, optimizer):
    params = [{"W": jnp.array(W.T), "b": jnp.zeros(len(W))} for W in first_weights(case)]
    if case.variant in ("layernorm", "batchnorm"):
        for layer in params[:-1]:
            layer |= {"scale": jnp.ones_like(layer["b"]), "shift": jnp.zeros_like(layer["b"])}
    running = [(jnp.zeros(n), jnp.ones(n)) for n in case.widths[1:-1]] if case.variant == "batchnorm" else []
    return params, optimizer.init(params), running, jnp.uint32(0)


def scanned(case: Case, X: jax.Array, y: jax.Array, gather_first: bool, unroll: int = 1) -> Fit:
    if case.variant == "adamw":
        rate = optax.cosine_decay_schedule(LEARNING_RATE, COSINE_STEPS)
        optimizer = optax.chain(optax.clip_by_global_norm(CLIP_NORM), optax.adamw(rate, weight_decay=WEIGHT_DECAY))
    else:
        optimizer = optax.adam(LEARNING_RATE)
    differentiate = jax.value_and_grad(loss_and_statistics, has_aux=True)

    def step(state, batch):
        params, moments, running, count = state
        (loss, statistics), grads = differentiate(params, *batch, count, case.variant)
        updates, moments = optimizer.update(grads, moments, params)
        running = optax.incremental_update(statistics, running, MOMENTUM)
        return (optax.apply_updates(params, updates), moments, running, count + 1), loss

    @partial(jax.jit, donate_argnums=0)
    def epoch(state, X, y, order):
        if gather_first:
            state, losses = jax.lax.scan(step, state, (X[order], y[order]), unroll=unroll)
        else:
            state, losses = jax.lax.scan(
                lambda state, rows: step(state, (X[rows], y[rows])), state, order, unroll=unroll
            )
        return state, losses.mean()

    state, rng = first_state(case, optimizer), np.random.default_rng(0)

    def fit(epochs: int) -> float:
        nonlocal state
        for _ in range(epochs):
            # NumPy shuffles faster than `jax.random` on a CPU, and does so while the last epoch still runs.
            order = rng.permutation(case.rows).astype(np.int32).reshape(case.steps, case.batch)
            state, loss = epoch(state, X, y, order)
        return float(loss)

    return fit


def prepare(case: Case, X: np.ndarray, y: np.ndarray) -> dict[str, Fit]:
    jax.config.update("jax_platforms", "cpu")
    data = jnp.asarray(X), jnp.asarray(y, dtype=jnp.int32)
    return {
        "gather in the scan": scanned(case, *data, gather_first=False),
        "gather beforehand": scanned(case, *data, gather_first=True),
    }
