"""What several pictures are given, made clean: axes, and classes in any of their forms."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from xpnn import checks
from xpnn.backend import Backend, to_numpy

# Negative weights are at one end of this colour map, positive ones at the other, and zero is white.
SIGNED_COLOURS = "RdBu_r"
# Matplotlib itself makes LaTeX take an underscore as it is.
LATEX_ESCAPES = {character: rf"\symbol{{{ord(character)}}}" for character in "\\{}$&#^%~<>|"}


def axes(ax: Axes | None, **options: Any) -> Axes:
    """The user's axes, or those of a new figure."""
    if ax is None:
        ax = plt.figure(layout="constrained").add_subplot(**options)
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, but it is a {type(ax).__name__}.")
    return ax


def classes(name: str, given: Any, examples: int | None = None) -> np.ndarray:
    """A class for each example, from classes, from a column of probabilities, or from a row of scores for each."""
    array = to_numpy(given)
    if array.ndim not in (1, 2) or not array.size or examples not in (None, len(array)):
        each = "each example" if examples is None else f"each of the {examples} examples"
        raise ValueError(f"{name} has the shape {array.shape}, but it needs a class or a row of scores for {each}.")
    if array.size == len(array) and all(isinstance(entry, str) for entry in array.flat):
        return np.array(array.ravel().tolist(), dtype=str)
    scores: np.ndarray = checks.real_array(name, array, Backend()).reshape(len(array), -1)
    checks.finite(name, scores)
    if scores.shape[1] > 1:
        return np.asarray(scores.argmax(axis=1))
    column = scores[:, 0]
    if np.array_equal(column, np.floor(column)):
        return column.astype(np.int64)
    if column.min() < 0 or column.max() > 1:
        raise ValueError(f"{name} holds neither classes nor probabilities. If these are logits, pass {name} > 0.")
    return (column > 0.5).astype(np.int64)


def require_same_kind(y: np.ndarray, predictions: np.ndarray) -> None:
    """Refuse to compare names with numbers, of which none would ever agree."""
    if y.dtype.kind != predictions.dtype.kind:
        raise TypeError(
            "Of y and predictions, one holds the names of classes and the other their numbers. "
            "Pass numbers for both, and the names as class_names."
        )


def plain(text: object) -> str:
    """A user's text, escaped so that Matplotlib shows it as it is and reads no formula into it."""
    if mpl.rcParams["text.usetex"]:
        return "".join(LATEX_ESCAPES.get(character, character) for character in str(text))
    return str(text).replace("$", r"\$") if mpl.rcParams["text.parse_math"] else str(text)


def named(found: np.ndarray, class_names: Sequence[str] | None) -> list[str]:
    """What to call each of the classes found, as `plain` text."""
    if class_names is None:
        return [plain(each) for each in found]
    names = dict(enumerate(class_names))
    for each in found.tolist():
        if each not in names:
            raise ValueError(f"class_names names the classes from 0 to {len(names) - 1}, but there is also {each!r}.")
    return [plain(names[each]) for each in found.tolist()]
