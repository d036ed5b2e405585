"""Which scaling suits a network's layers: the one for a user's data, and the one that a file holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Backend
from xpnn.data import windows
from xpnn.data.columns import Columns, Names
from xpnn.data.scaling import Scaling, Table, Units, exact_inputs
from xpnn.nn.composition import Composition
from xpnn.nn.sequential import Sequential


def fitted(
    scaling: Scaling,
    known: Mapping[str, Names],
    X: Any,
    y: Any,
    model: Sequential,
    widths: Sequence[int],
    dtype: str,
) -> tuple[Scaling, dict[str, Names]]:
    """A network's scaling and column names, with those of whichever of a user's X and y is given."""
    if X is None and y is None:
        raise TypeError("standardize needs X, y or both.")
    ends = [layer for layer, data in ((model.layers[0], X), (model.layers[-1], y)) if data is not None]
    if any(isinstance(layer, Composition) for layer in ends):
        raise ValueError(
            "The function of a composed network works in your own units, which standardizing would change. "
            "Standardize its parts before you compose them."
        )
    columns, earlier = Columns(known), scaling.arrays()
    if X is not None:
        X = columns.matched("X", "X", X, Backend())
        inputs = _table("X", X, lambda rows: exact_inputs("X", rows, Backend(), widths[0]))
        scaling = replace(scaling, inputs=Units.of(inputs, dtype, unscaled=model.index_columns()))
    if y is not None:
        estimates, y = _estimates(model), columns.matched("y", "y", y, Backend())
        targets = Units.of(_table("y", y, lambda rows: _targets(rows, widths[-1], len(estimates))), dtype)
        scaling = replace(scaling, targets=replace(targets, estimates=estimates))
    if not all(np.array_equal(row, scaling.arrays()[name]) for name, row in earlier.items()):
        raise ValueError(
            "The network is already standardized for other data, and its weights mean something only in those "
            "units. New data needs no second call. To start over, make a new network."
        )
    return scaling, columns.names


def stored_scaling(arrays: Arrays, model: Sequential) -> Scaling:
    """The scaling whose `arrays()` are among these, from which they are removed."""
    inputs, targets = _stored_units(arrays, "inputs"), _stored_units(arrays, "targets")
    return Scaling(inputs, targets and replace(targets, estimates=_estimates(model)))


def _stored_units(arrays: Arrays, side: str) -> Units | None:
    if f"{side}.center" not in arrays:
        return None
    center, spread = arrays.pop(f"{side}.center"), arrays.pop(f"{side}.spread")
    if center.ndim != 2 or center.shape != spread.shape or not np.all(spread > 0):
        raise ValueError(f"The scaling of its {side} is not two rows of one length with a positive spread.")
    return Units(center, spread)


def _estimates(model: Sequential) -> tuple[str, ...]:
    last = model.split_activation()[1]
    if not last.estimates:
        raise ValueError(
            f'The network ends in {last}, but standardized targets need an output with no activation, or "gaussian". '
            "For classes or counts, call standardize(X) alone."
        )
    return last.estimates


def _table(name: str, given: Any, as_matrix: Callable[[Any], np.ndarray]) -> Table:
    def checked(rows: Any) -> np.ndarray:
        matrix = as_matrix(rows)
        checks.finite(name, matrix)
        return matrix

    if windows.is_stored(given) and given.shape[0]:
        return lambda: windows.map_windows(checked, given)
    whole = [checked(given)]
    return lambda: whole


def _targets(y: Any, outputs: int, blocks: int) -> Array:
    y = checks.real_array("y", y, Backend())
    y = checks.per_example("y", y, Backend(), len(np.atleast_1d(y)))
    if outputs % (blocks * y.shape[1]):
        needs = f", and its last activation needs {blocks} for each column" if blocks > 1 else ""
        raise ValueError(f"y has {y.shape[1]} columns, but the network has {outputs} outputs{needs}.")
    return y
