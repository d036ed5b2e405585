"""From layers to starting weights, with the checks that they fit the memory and one another."""

import math
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.nn.context import Context
from xpnn.nn.sequential import Sequential
from xpnn.system import require_memory


def starting_weights(model: Sequential, seed: int | None, dtype: str) -> Arrays:
    """The weights that `seed` draws, as NumPy matrices."""
    shapes = model.shapes()
    sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    count, largest = sum(sizes.values()), max(sizes, key=sizes.__getitem__, default=None)
    # They are drawn in float64, and then cast or copied.
    require_memory(
        f"Making a network of {count:,} weights, of which {largest} is the largest part,",
        count * (8 + np.dtype(dtype).itemsize),
    )
    start = model.initialize(np.random.default_rng(seed))
    weights = {name: checked_start(name, start.pop(name), dtype) for name in list(start)}
    for name, shape in shapes.items():
        if name in weights and weights[name].shape != shape:
            raise ValueError(f"The weight {name} starts with the shape {weights[name].shape}, not {shape}.")
    return weights


def checked_start(name: str, value: Any, dtype: str) -> np.ndarray:
    """A weight as a finite matrix of `dtype`."""
    if np.ndim(value) != 2 or np.size(value) == 0:
        raise ValueError(f"The weight {name} starts with the shape {np.shape(value)}, but each must be a matrix.")
    array: np.ndarray = checks.cast(np.asarray(value), dtype)
    checks.finite(f"The starting value of {name}", array)
    return array


def layer_widths(model: Sequential, weights: Arrays, dtype: str) -> tuple[int, ...]:
    """Send one example through the layers, which shows their widths and that they fit together."""
    inputs = model.input_width()
    if inputs is None:
        raise ValueError("No layer says how many inputs it takes. Add a Dense layer, or define input_width().")
    with np.errstate(all="ignore"):
        _, passes = model.forward(np, weights, np.zeros((inputs, 1), dtype), Context())
    for index, (A, _) in enumerate(passes):
        if A.shape[1] != 1:
            raise ValueError(f"Layer {index} gives the shape {A.shape} for one example, but it must give one column.")
    return (inputs, *(len(A) for A, _ in passes))
