"""A file knows a composed network's function by its name alone. A few predictions show whether it is the same one."""

from typing import Any

import numpy as np

from xpnn.backend import Arrays
from xpnn.compiler import CompileError
from xpnn.nn.composition import Composition, NetworkPart
from xpnn.nn.context import Context
from xpnn.nn.layers import Layer
from xpnn.nn.sequential import Sequential, walk
from xpnn.serialization.classes import UnknownClassError

EXAMPLES = 8
# Another machine rounds differently, and a residual may be little but rounding. So an output may differ by a share of
# itself, and by several times as much as it does when the weights change by a far smaller share.
TOLERANCE, NUDGE, NUDGES_ALLOWED = 1e-5, 1e-11, 10


def probe(model: Sequential, weights: Arrays) -> dict[str, Any]:
    """Some made-up examples and their outputs, as JSON."""
    X = _examples(model, np.random.default_rng(0))
    X[list(model.index_columns())] = 0
    return {"X": X.T.tolist(), "output": _outputs(model, weights, X).T.tolist()}


def check_probe(model: Sequential, weights: Arrays, stored: dict[str, Any]) -> None:
    """Refuse functions with which the network does not predict what it did when it was saved."""
    X, then = (np.array(stored[key], np.float64).T for key in ("X", "output"))
    if X.shape != (model.input_width(), EXAMPLES):
        raise ValueError(f"Its probe does not hold {EXAMPLES} examples.")
    names = " or ".join(dict.fromkeys(layer.name for _, layer in walk(model, "") if isinstance(layer, Composition)))
    fault = f"{names} is not the function that this network was saved with, or a value that it reads has changed"
    try:
        now = _outputs(model, weights, X)
        nudged = _outputs(model, weights, X, 1 + NUDGE)
    except (ValueError, CompileError) as error:
        raise UnknownClassError(f"{fault}. {error}") from error
    with np.errstate(invalid="ignore"):
        rounding = np.nan_to_num(np.abs(nudged - now), posinf=0).max(axis=1, keepdims=True)
    if now.shape != then.shape or not np.allclose(now, then, TOLERANCE, NUDGES_ALLOWED * rounding, equal_nan=True):
        raise UnknownClassError(
            f"{fault}: it predicts something else. Load it with the function as it was. To change that, compose the "
            "loaded network's parts anew."
        )


def _examples(layer: Layer, rng: np.random.Generator) -> np.ndarray:
    """Columns that lie where the parts were standardized, since far from there they may be flat."""
    X = rng.uniform(0.1, 0.9, (layer.input_width() or 0, EXAMPLES))
    if isinstance(layer, NetworkPart) and (units := layer.scaling.inputs):
        return units.from_standard(np, X)  # type: ignore[no-any-return]
    if isinstance(layer, Sequential) and layer.layers[0].needs_graph():
        return _examples(layer.layers[0], rng)
    if isinstance(layer, Composition):
        for name, rows in layer.routes:
            for row, values in zip(rows, _examples(layer.sublayers()[name], rng), strict=True):
                if row is not None:
                    X[row] = values
    return X


def _outputs(model: Sequential, weights: Arrays, X: np.ndarray, factor: float = 1.0) -> np.ndarray:
    """In float64, with the weights times `factor`. NaN where the function is not defined."""
    exact = {name: factor * W.astype(np.float64) for name, W in weights.items()}
    try:
        with np.errstate(all="ignore"):
            return np.asarray(model.forward(np, exact, X, Context())[0])
    except IndexError:  # it computes categories, and these examples are none
        return np.full((1, EXAMPLES), np.nan)
