"""JAX with Optax: an epoch in one `lax.scan`, in several forms of which any may win, or a jitted step."""

from functools import partial

import cases
import jax
import jax.numpy as jnp
import numpy as np
import optax
from cases import DROPOUT, EMBEDDED_COLUMNS, LEARNING_RATE, QUANTILE, SGD_MOMENTUM, SGD_RATE, Case

from contenders import Fit, Ways, piece_sizes, stepped

EPSILON = 1e-5
MOMENTUM = 0.1  # of batch normalisation's running statistics
UNROLL = 4  # steps in the body of a scan, which may help where they are tiny

ACTIVATIONS = {name: getattr(jax.nn, name) for name in cases.ACTIVATIONS}
LOSSES = {
    "squared_error": optax.l2_loss,
    "absolute_error": lambda A, Y: jnp.abs(A - Y),
    "huber": optax.huber_loss,
    "quantile": lambda A, Y: jnp.maximum(QUANTILE * (Y - A), (1 - QUANTILE) * (A - Y)),
    "poisson": lambda Z, Y: jnp.exp(Z) - Y * Z,
    "binary_cross_entropy": optax.sigmoid_binary_cross_entropy,
}
OPTIMIZERS = {
    "adamw": optax.chain(
        optax.clip_by_global_norm(cases.CLIP_NORM),
        optax.adamw(optax.cosine_decay_schedule(LEARNING_RATE, cases.COSINE_STEPS), weight_decay=cases.WEIGHT_DECAY),
    ),
    "sgd": optax.sgd(SGD_RATE),
    "momentum": optax.sgd(SGD_RATE, SGD_MOMENTUM),
    "nesterov": optax.sgd(SGD_RATE, SGD_MOMENTUM, nesterov=True),
    "rmsprop": optax.rmsprop(LEARNING_RATE, decay=0.99, eps_in_sqrt=False),
}


def dropout(X, step, layer):
    """Dropout by an integer hash of the position, which is several times cheaper than `jax.random` on a CPU."""
    bits = jnp.arange(X.size, dtype=jnp.uint32).reshape(X.shape) + (step * 64 + layer) * jnp.uint32(0x9E3779B9)
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits = (bits ^ (bits >> shift)) * jnp.uint32(multiplier)
    return X * (bits >= jnp.uint32(int(DROPOUT * 2**32))) * (1 / (1 - DROPOUT))


def embedded(tables, X):
    vectors = tables[jnp.arange(EMBEDDED_COLUMNS), X[:, :EMBEDDED_COLUMNS].astype(jnp.int32)]
    return jnp.concatenate([vectors.reshape(len(X), -1), X[:, EMBEDDED_COLUMNS:]], axis=1)


def loss_and_statistics(params, X, y, step, variant):
    """The batch's mean loss, and the mean and variance that each batch normalisation saw."""
    statistics = []
    if variant == "embedding":
        X = embedded(params[0]["tables"], X)
    for index, layer in enumerate(params[:-1]):
        Z = X @ layer["W"] + layer["b"]
        if "scale" in layer:
            axis = 0 if variant == "batchnorm" else 1
            mean, variance = Z.mean(axis, keepdims=True), Z.var(axis, keepdims=True)
            Z = (Z - mean) * jax.lax.rsqrt(variance + EPSILON) * layer["scale"] + layer["shift"]
            if variant == "batchnorm":
                statistics.append((mean[0], variance[0]))
        A = ACTIVATIONS.get(variant, jax.nn.relu)(Z)
        X = X + A if variant == "residual" and X.shape == A.shape else A
        if variant in ("layernorm", "dropout"):
            X = dropout(X, step, index)
    Z = X @ params[-1]["W"] + params[-1]["b"]
    if variant in LOSSES:
        return LOSSES[variant](Z, y).sum() / len(Z), statistics
    if Z.shape[1] == 1:
        return optax.sigmoid_binary_cross_entropy(Z[:, 0], y).mean(), statistics
    return optax.softmax_cross_entropy_with_integer_labels(Z, y).mean(), statistics


def first_params(case: Case):
    params = [{"W": W.T.copy(), "b": np.zeros(len(W), W.dtype)} for W in cases.first_weights(case)]
    if case.variant in ("layernorm", "batchnorm"):
        for layer in params[:-1]:
            layer |= {"scale": np.ones_like(layer["b"]), "shift": np.zeros_like(layer["b"])}
    if case.variant == "embedding":
        shape = (EMBEDDED_COLUMNS, cases.CATEGORIES, cases.EMBEDDING_SIZE)
        params[0]["tables"] = np.random.default_rng(0).standard_normal(shape, case.dtype)
    return jax.device_put(params)


def step_and_state(case: Case):
    """The pure function from a state and a batch to the next state and the loss, and the first state."""
    optimizer = OPTIMIZERS.get(case.variant, optax.adam(LEARNING_RATE))
    differentiate = jax.value_and_grad(loss_and_statistics, has_aux=True)

    def step(state, batch):
        params, moments, running, count = state
        (loss, statistics), grads = differentiate(params, *batch, count, case.variant)
        updates, moments = optimizer.update(grads, moments, params)
        running = optax.incremental_update(statistics, running, MOMENTUM)
        return (optax.apply_updates(params, updates), moments, running, count + 1), loss

    params = first_params(case)
    running = [(jnp.zeros(n), jnp.ones(n)) for n in case.widths[1:-1]] if case.variant == "batchnorm" else []
    return step, (params, jax.jit(optimizer.init)(params), running, jax.device_put(np.uint32(0)))


def scanned(case: Case, X: jax.Array, y: jax.Array, gather_first: bool, unroll: int = 1) -> Fit:
    (step, state), rng = step_and_state(case), np.random.default_rng(0)

    @partial(jax.jit, donate_argnums=0)
    def epoch(state, X, y, order):
        if gather_first:
            state, losses = jax.lax.scan(step, state, (X[order], y[order]), unroll=unroll)
        else:
            state, losses = jax.lax.scan(
                lambda state, rows: step(state, (X[rows], y[rows])), state, order, unroll=unroll
            )
        return state, losses.mean()

    def fit(epochs: int) -> float:
        nonlocal state
        for _ in range(epochs):
            # NumPy shuffles faster than `jax.random` on a CPU, and does so while the last epoch still runs.
            order = rng.permutation(case.rows).astype(np.int32).reshape(case.steps, case.batch)
            state, loss = epoch(state, X, y, order)
        return float(loss)

    return fit


def stepper(case: Case):
    pure_step, state = step_and_state(case)
    jitted = jax.jit(pure_step, donate_argnums=0)

    def step(X, y):
        nonlocal state
        state, loss = jitted(state, (X, y))
        return loss

    return step


def for_cpu(case: Case, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Set JAX up for the case, and give the data in the types that it computes in."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    return X, y.astype(np.int32) if y.ndim == 1 else y


def prepare(case: Case, X: np.ndarray, y: np.ndarray) -> Ways:
    on_host = for_cpu(case, X, y)
    data = jax.device_put(on_host)
    return {
        "gather in the scan": scanned(case, *data, gather_first=False),
        "gather beforehand": scanned(case, *data, gather_first=True),
        "unrolled scan": scanned(case, *data, gather_first=False, unroll=min(UNROLL, case.steps)),
        "jitted step": stepped(stepper(case), case, *on_host, shuffle=True),
    }


def prepare_steps(case: Case, X: np.ndarray, y: np.ndarray) -> Ways:
    on_host = for_cpu(case, X, y)
    return {
        "NumPy's batches": stepped(stepper(case), case, *on_host),
        "JAX's batches": stepped(stepper(case), case, *jax.device_put(on_host)),
    }


def evaluators(case: Case, X: np.ndarray, y: np.ndarray) -> Ways:
    data, params = for_cpu(case, X, y), first_params(case)

    @jax.jit
    def mean_loss(params, pieces):
        return jax.lax.map(lambda piece: loss_and_statistics(params, *piece, 0, case.variant)[0], pieces).mean()

    def evaluator(rows: int):
        pieces = jax.device_put([array.reshape(-1, rows, *array.shape[1:]) for array in data])
        return lambda: float(mean_loss(params, pieces))

    return {f"{rows} rows": evaluator(rows) for rows in piece_sizes(X)}


def first_epoch(case: Case, X: np.ndarray, y: np.ndarray) -> float:
    return scanned(case, *for_cpu(case, X, y), gather_first=False)(1)
