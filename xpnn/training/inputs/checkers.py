"""What a loss asks of the examples: arrays in the network's units, or for an `Objective` in the user's."""

from functools import partial
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array
from xpnn.data.columns import Columns
from xpnn.data.examples import Checker
from xpnn.data.scaling import exact_inputs
from xpnn.network.network import Network, checked_inputs
from xpnn.nn.losses import Loss
from xpnn.nn.objective import Objective


def checker_for(net: Network, loss: Loss, suffix: str = "", columns: Columns | None = None) -> Checker:
    """The checks of one call. `suffix` follows the names of its arrays in messages."""
    backend, columns = net.options.backend, columns or Columns(net.columns)
    if not isinstance(loss, Objective):
        inputs, targets = partial(checked_inputs, net), partial(checked_y, net, loss)
        return Checker(inputs, ("y",), targets, backend, net.dtype, columns, suffix)
    dtype = np.result_type(net.dtype, *net.scaling.arrays().values()).name  # that in which `predict` answers
    inputs = partial(checked_inputs, net) if net.scaling.inputs is None else partial(_in_own_units, net, dtype)
    return Checker(inputs, loss.array_names(), partial(_array_of_objective, dtype), backend, dtype, columns, suffix)


def _in_own_units(net: Network, dtype: str, name: str, X: Any) -> Array:
    backend = net.options.backend
    with backend.active():
        X = checks.cast(exact_inputs(name, X, backend, net.widths[0]), dtype)
        checks.finite(name, X)
        net.model.check_inputs(name, X)
    return X


def _array_of_objective(dtype: str, name: str, array: Array) -> Array:
    """It may have any number of columns, and stays in the user's units."""
    return checks.targets(name, array, dtype, array.shape[1])


def checked_y(net: Network, loss: Any, name: str, y: Array) -> Array:
    """An ordinary loss's targets, standardized if the network's are."""
    units, outputs = net.scaling.targets, net.widths[-1]
    if units is None:
        return loss.check_targets(name, y, net.dtype, outputs)
    if not loss.takes_any_units:
        raise ValueError(
            f"The network's targets are standardized, but {type(loss).__name__} needs them as they are. "
            "Make the network anew, and call standardize(X) alone."
        )
    columns = units.center.shape[1]
    if y.shape[1] != columns:
        raise ValueError(f"{name} has {y.shape[1]} columns, but the network was standardized for {columns}.")
    y = loss.check_targets(name, units.standardized(y, net.dtype), net.dtype, outputs)
    expected = columns * loss.outputs_per_target * len(units.estimates)
    if outputs != expected:
        raise ValueError(
            f"The network has {outputs} outputs, but with {type(loss).__name__} its standardized targets call for "
            f"{expected}, so the units of the others are unknown. For means and deviations, end the network in "
            '"gaussian". Otherwise make it anew, call standardize(X) alone, and scale y yourself.'
        )
    return y
