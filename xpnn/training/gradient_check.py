"""Compares the gradients of `backward` with finite differences of `forward`."""

import contextlib
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from xpnn import checks
from xpnn.backend import Array, Arrays
from xpnn.network.network import Network
from xpnn.nn.context import Context
from xpnn.nn.losses import Loss, as_loss
from xpnn.nn.objective import Objective
from xpnn.training.inputs.data import prepare
from xpnn.training.terms import LossName, Term

# A difference that straddles a kink, such as ReLU's, is wrong. So an entry that fails is tried again with finer steps.
STEP_SIZES = (1e-5, 1e-6, 1e-7)
NUDGE = 1e-3  # of the weights, to get off a kink
LOSS_ROUNDING = 16 * np.finfo(np.float64).eps


def check_gradients(
    net: Network,
    loss: LossName | Loss,
    X: ArrayLike | Array,
    y: ArrayLike | Array,
    sample_weight: ArrayLike | Array | None = None,
    *,
    tolerance: float = 1e-5,
    entries: int = 32,
) -> dict[str, float]:
    """Compare the gradients of a network and a loss with finite differences, to test a backward pass of your own.

    It works on a float64 copy of the network, in training mode, so the network itself does not change. Finite
    differences are wrong exactly on a kink, so a check that fails is repeated with slightly moved weights.

    Parameters
    ----------
    net : Network
        The network whose layers to check.
    loss : str or Loss
        The loss, whose gradient is checked too. It cannot be an `Objective`, whose gradient is always derived.
    X : array-like or sparse matrix
        The inputs of a few examples, with a row for each.
    y : array-like
        Their targets.
    sample_weight : array-like, optional
        A weight for each example.
    tolerance : float, default=1e-5
        The largest relative error that passes.
    entries : int, default=32
        The most entries to try in each weight.

    Returns
    -------
    dict of str to float
        For each weight, the worst error in its gradient, relative to the gradient's size. It is 0 where the rounding
        of the differences explains all of it.

    Raises
    ------
    AssertionError
        If an error exceeds `tolerance`. The message names the weight, the entry and both values.

    Examples
    --------
    >>> net, X, y = xpnn.MLP([1, 1], init="zeros"), [[1.0]], [3.0]
    >>> errors = xpnn.check_gradients(net, "squared_error", X, y)
    >>> max(errors.values()) < 1e-8
    True

    This loss forgets the factor 2 in its derivative:

    >>> class Square(xpnn.Loss):
    ...     def forward(self, xp, A, Y):
    ...         return xp.sum((A - Y) ** 2, axis=0, keepdims=True)
    ...
    ...     def backward(self, xp, A, Y):
    ...         return A - Y
    >>> xpnn.check_gradients(net, Square(), X, y)
    Traceback (most recent call last):
    AssertionError: The gradient of 0.W is wrong at (0, 0): backward gives -3, but finite differences give -6.
    """
    tolerance, entries = checks.number("tolerance", tolerance), checks.integer("entries", entries)
    if isinstance(loss, Objective):
        raise TypeError('loss is an Objective, whose gradient is derived. To check the layers, pass "squared_error".')
    twin = Network(net.layers, dtype="float64", compile=False, seed=0)
    twin.scaling, twin.columns = net.scaling, net.columns
    term = Term.of(twin.model, as_loss(loss))
    data = prepare(twin, term.loss, cast(Array, X).toarray() if checks.is_sparse(X) else X, y, sample_weight)
    batch = {name: array.T for name, array in data.items()}
    weights = {name: W.astype(np.float64) for name, W in net.variables.to_numpy().items()}
    context = Context(training=True, key=np.zeros((1, 1), np.uint32), needs_dX=False)

    def loss_at(W: np.ndarray, index: Any, shift: float) -> float:
        before = W[index]
        W[index] = before + shift
        value = float(np.mean(term.evaluate(np, weights, batch, context, predicts=False)["loss"]))
        W[index] = before
        return value

    def error_at(name: str, index: Any, computed: float, size: float) -> float:
        for step in STEP_SIZES:
            above, below = loss_at(weights[name], index, step), loss_at(weights[name], index, -step)
            measured = (above - below) / (2 * step)
            gap = abs(measured - computed) - LOSS_ROUNDING * max(abs(above), 1.0) / step
            error = 0.0 if gap <= 0 else gap / max(size, abs(measured))
            if error <= tolerance:
                return float(error)
        raise AssertionError(
            f"The gradient of {name} is wrong at {tuple(map(int, index))}: backward gives {computed:.6g}, "
            f"but finite differences give {measured:.6g}."
        )

    def worst_errors(grads: Arrays) -> dict[str, float]:
        errors = {}
        for name, dW in grads.items():
            chosen = rng.choice(dW.size, min(entries, dW.size), replace=False)
            indices, size = (np.unravel_index(entry, dW.shape) for entry in chosen), float(np.max(np.abs(dW)))
            errors[name] = max(error_at(name, index, float(dW[index]), size) for index in indices)
        return errors

    rng = np.random.default_rng(0)
    with np.errstate(over="ignore"):
        _, grads = term.gradients(np, weights, batch, context, predicts=False)
        try:
            return worst_errors(grads)
        except AssertionError:
            # Biases of 0 put an input of 0 exactly on ReLU's kink, where no step is fine enough.
            if all(np.isfinite(dW).all() for dW in grads.values()):
                weights |= {name: weights[name] + rng.normal(0, NUDGE, dW.shape) for name, dW in grads.items()}
                with contextlib.suppress(AssertionError):
                    return worst_errors(term.gradients(np, weights, batch, context, predicts=False)[1])
            raise
