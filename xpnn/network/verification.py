"""Whether a file's layers and weights fit together, found without allocating any size that the file merely claims."""

import traceback
import warnings
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.data.columns import Names
from xpnn.data.scaling import Scaling
from xpnn.nn.composition import NetworkPart
from xpnn.nn.context import Context
from xpnn.nn.layers import Layer
from xpnn.nn.sequential import Container, Sequential, grouped, prefixed, walk

# Layers without weights can claim any width. One example may take this many numbers, and these for each weight.
FREE_ACTIVATIONS, ACTIVATIONS_PER_WEIGHT = 1 << 22, 16
CLASS_CHANGED = "If that layer is your own, its class has changed."


def matched_weights(layer: Layer, stored: Arrays, prefix: str = "") -> Arrays:
    """The stored weights in the order of the layers, if they have the shapes that those state.

    The default `shapes` would draw weights of any size that the file asks for, so such a layer takes what is stored.
    """
    if isinstance(layer, Container) and type(layer).shapes is Container.shapes:
        groups = grouped(stored)
        weights: Arrays = {}
        for name, sublayer in layer.sublayers().items():
            weights |= prefixed(name, matched_weights(sublayer, groups.get(name, {}), f"{prefix}{name}."))
        shapes = {name: W.shape for name, W in weights.items()}
    elif type(layer).shapes is Layer.shapes and type(layer).initialize is not Layer.initialize:
        return stored
    else:
        shapes = layer.shapes()
    for name in sorted(shapes.keys() | stored.keys()):
        shape = stored[name].shape if name in stored else None
        if shape != shapes.get(name):
            wanted = f"{prefix}{name} in the shape {shapes[name]}" if name in shapes else f"no {prefix}{name}"
            held = f"one in the shape {shape}" if name in stored else "none"
            raise ValueError(f"Its layers call for {wanted}, but it holds {held}. {CLASS_CHANGED}")
    return {name: stored[name] for name in shapes}


def check_widths(model: Sequential, weights: Arrays, dtype: str, own_code: Collection[Any]) -> None:
    """Send a batch of no examples through the layers, which takes no memory however wide they are."""
    limit = FREE_ACTIVATIONS + ACTIVATIONS_PER_WEIGHT * sum(W.size for W in weights.values())
    modules = {base.__module__ for code in own_code for base in getattr(code, "__mro__", [code])}
    # A composition shows nothing of what passes through its parts, so those go first, from the innermost.
    for path, layer in reversed(list(walk(model, ""))):
        if isinstance(layer, NetworkPart):
            prefix = f"{path[1:]}."
            own = {name.removeprefix(prefix): W for name, W in weights.items() if name.startswith(prefix)}
            _check_activations(layer, own, dtype, modules, limit)
    _check_activations(model, weights, dtype, modules, limit)


def _check_activations(model: Sequential, weights: Arrays, dtype: str, own_modules: set[str], limit: int) -> None:
    inputs, passes = model.input_width() or 0, None
    try:
        with warnings.catch_warnings(action="ignore"):
            passes = (
                model.forward(np, weights, np.zeros((inputs, 0), dtype), Context()) if 0 < inputs <= limit else None
            )
    except Exception as error:  # a user's own layer need not work on an empty batch
        frames = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
        if not any(module in own_modules and not module.startswith("xpnn.") for module in frames):
            raise
    activations = inputs + sum(dict(_heights(passes)).values())
    if activations > limit:
        raise ValueError(f"One example would take {activations:,} numbers, but its weights allow for {limit:,}.")


def _heights(saved: Any) -> Iterator[tuple[int, int]]:
    """The identity and the rows of each batch that a forward pass has kept."""
    if isinstance(saved, np.ndarray) and saved.ndim == 2 and not saved.shape[1]:
        yield id(saved), len(saved)
    elif isinstance(saved, tuple | list | dict):
        for each in saved.values() if isinstance(saved, dict) else saved:
            yield from _heights(each)


def check_scaling(scaling: Scaling, widths: tuple[int, ...]) -> None:
    """Refuse a scaling that is not finite, or that is for other widths."""
    for name, row in scaling.arrays().items():
        checks.finite(name, row)
        fits = row.size == widths[0] if name.startswith("inputs") else not widths[-1] % row.size
        if len(row) != 1 or row.dtype.kind != "f" or not fits:
            raise ValueError(f"{name} is not a row of floats for {widths[0]} inputs and {widths[-1]} outputs.")


def checked_columns(stored: Any, inputs: int) -> dict[str, Names]:
    """The column names in a file, by the array that they belong to."""
    for key, names in stored.items():
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"The column names of {key} are not a list of text.")
        if key == "X" and len(names) != inputs:
            raise ValueError(f"It names {len(names)} columns of X, but it has {inputs} inputs.")
    return {key: tuple(names) for key, names in stored.items()}
