"""How training went: its curves, and which classes it left confused."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from xpnn import checks
from xpnn.plot.arguments import axes, classes, named, plain, require_same_kind

MOST_EPOCHS_WITH_DOTS = 30
MOST_CLASSES_WITH_TEXT = 20
TICKS_WITHOUT_TEXT = 10
LONGEST_LEVEL_NAME = 3  # longer names are slanted, so that neighbours do not collide


def learning_curves(history: Mapping[str, Sequence[float]], metric: str = "loss", *, ax: Axes | None = None) -> Axes:
    """Draw the loss or a metric by epoch, with its validation curve if there is one.

    Parameters
    ----------
    history : dict
        A list of values for each name, as `Trainer.fit` returns it.
    metric : str, default="loss"
        The name of the curve. Its validation curve is the one that has `val_` before that name.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> history = {"loss": [0.9, 0.5, 0.3], "val_loss": [1.0, 0.7, 0.8]}
    >>> ax = xpnn.plot.learning_curves(history)
    >>> [line.get_label() for line in ax.lines]
    ['training', 'validation']
    """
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
    y: ArrayLike,
    predictions: ArrayLike,
    *,
    class_names: Sequence[str] | None = None,
    normalize: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often each true class, a row, was taken for each class, a column.

    Parameters
    ----------
    y : array-like of shape (examples,) or (examples, classes)
        The true classes: as numbers or text, as one column of probabilities, or as rows of
        scores such as `predict` gives.
    predictions : array-like of shape (examples,) or (examples, classes)
        The predicted classes, in any of those forms. They must be text if and only if `y` is.
    class_names : sequence of str, default=None
        The names of the classes 0, 1, 2 and so on.
    normalize : bool, default=False
        Whether to show shares of each row, and not counts.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    One of the two cats was taken for a dog:

    >>> ax = xpnn.plot.confusion_matrix([0, 0, 1, 1], [0.1, 0.7, 0.8, 0.9], class_names=["cat", "dog"])
    >>> ax.images[0].get_array().tolist()
    [[1, 1], [0, 2]]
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
