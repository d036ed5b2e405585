"""A user's examples, targets and weights, checked together and put where the engines read them."""

from typing import Any

from xpnn import checks
from xpnn.backend import Array, Arrays
from xpnn.network.network import Network, checked_inputs
from xpnn.nn.losses import Loss


def prepare(net: Network, loss: Loss, X: Any, y: Any, sample_weight: Any = None, suffix: str = "") -> Arrays:
    """{"X", "y"} and, if there are weights, "weight", each with a row per example. `suffix` is for messages."""
    return placed(net, checked(net, loss, X, y, sample_weight, suffix))


def checked(
    net: Network, loss: Loss, X: Any, y: Any, sample_weight: Any, suffix: str, mean_weight: float | None = None
) -> Arrays:
    """`prepare`, but what is on the host stays there. For a part of the data, `mean_weight` is that of the whole."""
    backend = net.options.backend
    data = {"X": checked_inputs(net, f"X{suffix}", X)}
    examples = data["X"].shape[0]
    with backend.active():
        y = checks.per_example(f"y{suffix}", y, backend, examples)
        if net.scaling.targets is not None:
            y = net.scaling.targets.standardized(y, net.dtype) if _fits(net, loss, f"y{suffix}", y) else y
        data["y"] = loss.check_targets(f"y{suffix}", y, net.dtype, net.widths[-1])
        if sample_weight is not None:
            weights = checks.sample_weights(f"sample_weight{suffix}", sample_weight, backend, examples)
            mean = mean_of(weights) if mean_weight is None else mean_weight
            data["weight"] = checks.cast(weights / (mean or 1.0), net.dtype)  # all zero: such examples teach nothing
    return data


def _fits(net: Network, loss: Loss, name: str, y: Array) -> bool:
    assert net.scaling.targets is not None
    if not loss.takes_any_units:
        raise ValueError(
            f"The network's targets are standardized, but {type(loss).__name__} needs them as they are. "
            "Make the network anew, and call standardize(X) alone."
        )
    if y.shape[1] != (columns := net.scaling.targets.center.shape[1]):
        raise ValueError(f"{name} has {y.shape[1]} columns, but the network was standardized for {columns}.")
    return True


def placed(net: Network, data: Arrays) -> Arrays:
    """Checked data, where the network's engines read it best."""
    if net.options.backend.name == "numpy":
        return data
    return {name: net.options.backend.place(array) for name, array in data.items()}


def mean_of(weights: Array) -> float:
    """The mean of checked weights, also where their sum would overflow."""
    xp = checks.namespace(weights)
    largest = float(xp.max(weights))
    return largest and largest * float(xp.mean(weights / largest))
