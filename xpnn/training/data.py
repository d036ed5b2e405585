"""A user's examples, targets and weights, checked together and put where the engines read them."""

from typing import Any

from xpnn import checks
from xpnn.backend import Array, Arrays
from xpnn.network import Network
from xpnn.nn.losses import Loss


def prepare(net: Network, loss: Loss, X: Any, y: Any, sample_weight: Any = None, suffix: str = "") -> Arrays:
    """{"X", "y"} and, if there are weights, "weight", each with a row per example. `suffix` is for messages."""
    backend = net.options.backend
    data = {"X": net.check_inputs(f"X{suffix}", X)}
    examples = data["X"].shape[0]
    with backend.active():
        y = checks.per_example(f"y{suffix}", y, backend, examples)
        data["y"] = loss.check_targets(f"y{suffix}", y, net.dtype, net.widths[-1])
        if sample_weight is not None:
            weights = checks.sample_weights(f"sample_weight{suffix}", sample_weight, backend, examples)
            data["weight"] = checks.cast(_with_mean_one(weights), net.dtype)
    return {name: backend.place(array) for name, array in data.items()}


def _with_mean_one(weights: Array) -> Array:
    """Weights that are all zero stay so: such examples teach nothing."""
    xp = checks.namespace(weights)
    largest = float(xp.max(weights))
    if largest == 0:
        return weights
    weights = weights / largest  # or their sum might overflow
    return weights / xp.mean(weights)
