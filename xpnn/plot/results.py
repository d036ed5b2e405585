"""How training went: its curves, and which classes it left confused."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator

from xpnn import checks
from xpnn.plot.arguments import axes, classes, named, plain, require_same_kind

MOST_EPOCHS_WITH_DOTS = 30
MOST_CLASSES_WITH_TEXT = 20
TICKS_WITHOUT_TEXT = 10
LONGEST_LEVEL_NAME = 3  # longer names are slanted, so that neighbours do not collide


def learning_curves(history: Mapping[str, Sequence[float]], metric: str = "loss", *, ax: Axes | None = None) -> Axes:
    """The loss or a metric by epoch, on the training data and on any validation data. `history` is what `fit` gives."""
    if not isinstance(history, Mapping):
        raise TypeError(f"history must be the dict that fit returns, but it is a {type(history).__name__}.")
    checks.choice("metric", metric, history)
    ax, metric = axes(ax), metric.removeprefix("val_")
    for label, name in (("training", metric), ("validation", f"val_{metric}")):
        if name in history:
            epochs = len(history[name])
            marker = "." if epochs <= MOST_EPOCHS_WITH_DOTS else ""
            ax.plot(np.arange(1, epochs + 1), history[name], marker=marker, label=label)
    ax.set(xlabel="epoch", ylabel=plain(metric))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.grid(alpha=0.3)
    ax.legend()
    return ax


def confusion_matrix(
    y: Any,
    predictions: Any,
    *,
    class_names: Sequence[str] | None = None,
    normalize: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """How often each true class, a row, was taken for each class, a column. `normalize` gives shares of each row.

    Both `y` and `predictions` are classes, a column of probabilities, or rows of scores such as `predict` gives.
    """
    y = classes("y", y)
    predictions = classes("predictions", predictions, len(y))
    require_same_kind(y, predictions)
    found = np.union1d(y, predictions)
    if class_names is not None:
        named(found, class_names)
        found = np.arange(len(class_names))  # a class that has a name has a row, even without an example
    names, size = named(found, class_names), len(found)
    pairs = np.searchsorted(found, y) * size + np.searchsorted(found, predictions)
    counts = np.bincount(pairs, minlength=size * size).reshape(size, size)
    matrix = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1) if normalize else counts

    ax, has_text = axes(ax), size <= MOST_CLASSES_WITH_TEXT
    image = ax.imshow(matrix, cmap="Blues", vmin=0, interpolation="nearest")
    ax.set(xlabel="predicted class", ylabel="true class")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(FixedLocator(range(size), nbins=None if has_text else TICKS_WITHOUT_TEXT))
        axis.set_major_formatter(FuncFormatter(lambda at, _: names[int(at)] if 0 <= at < size else ""))
    if max(map(len, names)) > LONGEST_LEVEL_NAME:
        for label in ax.get_xticklabels():
            label.set(rotation=40, horizontalalignment="right", rotation_mode="anchor")
    if not has_text:
        ax.figure.colorbar(image, ax=ax)
        return ax
    for row, column in np.argwhere(counts):
        value = matrix[row, column]
        ax.text(
            column,
            row,
            f"{value:.2f}" if normalize else f"{value}",
            color="white" if value > matrix.max() / 2 else "black",
            fontsize=min(10, 75 / size),
            horizontalalignment="center",
            verticalalignment="center",
        )
    return ax
