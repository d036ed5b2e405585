"""Rows of numbers as a grid of small images: examples with their predictions, and the first layer's weights."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from xpnn import checks
from xpnn.backend import Backend, to_numpy
from xpnn.network.network import Network, require_network
from xpnn.nn.layers import Dense
from xpnn.plot.arguments import SIGNED_COLOURS, axes, classes, named, require_same_kind

# Both are shares of a tile's longer side.
GAP = 0.1
CAPTION_HEIGHT = 0.45

SHARE_WITHIN_SCALE = 0.998  # of the weights, so that a few large ones do not make all others pale


def images(
    X: ArrayLike,
    predictions: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    shape: Sequence[int] | None = None,
    class_names: Sequence[str] | None = None,
    columns: int | None = None,
    limit: int = 64,
    ax: Axes | None = None,
) -> Axes:
    """Draw the first examples as images, each above its predicted class.

    A wrong prediction is red, and has the true class in brackets.

    Parameters
    ----------
    X : array-like or sparse matrix
        A flat row of pixels, or an image, for each example.
    predictions : array-like of shape (examples,) or (examples, classes), default=None
        The predicted classes: as numbers or text, as one column of probabilities, or as rows of
        scores such as `predict` gives.
    y : array-like of shape (examples,) or (examples, classes), default=None
        The true classes, in any of those forms. Without `predictions`, they are the captions.
    shape : tuple of int, default=None
        (height, width), or (height, width, 3) for colour. By default a flat row is taken to be square.
    class_names : sequence of str, default=None
        The names of the classes 0, 1, 2 and so on.
    columns : int, default=None
        How many images stand in a row. By default the grid is about square.
    limit : int, default=64
        The most examples to draw.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((3, 64))
    >>> ax = xpnn.plot.images(X, predictions=[0, 1, 1], y=[0, 1, 0], class_names=["cat", "dog"])
    >>> [caption.get_text() for caption in ax.texts]
    ['cat', 'dog', 'dog (cat)']
    """
    pixels = cast(Any, X).tocsr() if checks.is_sparse(X) else checks.real_array("X", X, Backend())
    if pixels.ndim < 2 or 0 in pixels.shape:
        raise ValueError(f"X has the shape {pixels.shape}, but it needs a row or an image for each example.")
    count = min(pixels.shape[0], checks.integer("limit", limit))
    captions = _captions(predictions, y, pixels.shape[0], count, class_names)
    tiles = _as_tiles(checks.real_array("X", pixels[:count], Backend()), shape)
    checks.finite("X", tiles.reshape(count, -1))
    tiles = (tiles - tiles.min()) / (np.ptp(tiles) or 1)

    ax = axes(ax)
    _, feet = _draw_grid(ax, tiles, columns, bool(captions), cmap="gray_r", vmin=0, vmax=1)
    for (text, is_wrong), (across, down) in zip(captions, feet, strict=False):
        style: dict[str, Any] = {"color": "tab:red", "fontweight": "bold"} if is_wrong else {}
        ax.text(across, down, text, fontsize="small", horizontalalignment="center", verticalalignment="center", **style)
    return ax


def weights(
    net: Network,
    shape: Sequence[int] | None = None,
    *,
    columns: int | None = None,
    limit: int = 64,
    ax: Axes | None = None,
) -> Axes:
    """Draw the weights of the first dense layer, red where positive and blue where negative.

    Parameters
    ----------
    net : Network
        A network that has a `Dense` layer among its own layers.
    shape : tuple of (int, int), default=None
        The height and width of the inputs, to draw each unit as an image. By default the weights are drawn as one
        matrix, with a row for each unit.
    columns : int, default=None
        How many images stand in a row. By default the grid is about square.
    limit : int, default=64
        The most units to draw as images.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> net = xpnn.MLP([64, 16, 10], seed=0)
    >>> xpnn.plot.weights(net).images[0].get_array().shape
    (16, 64)
    >>> ax = xpnn.plot.weights(net, (8, 8), columns=4)  # sixteen images of 8 × 8
    """
    require_network(net)
    index = next((index for index, layer in enumerate(net.layers) if isinstance(layer, Dense)), None)
    if index is None:
        raise ValueError("net has no Dense layer of its own to draw. Take the matrix you want from net.weights().")
    W = to_numpy(net.weights()[f"{index}.W"])
    full = float(np.quantile(np.abs(W), SHARE_WITHIN_SCALE, method="higher") or np.abs(W).max() or 1)
    style: dict[str, Any] = {"cmap": SIGNED_COLOURS, "vmin": -full, "vmax": full}
    if shape is None:
        ax = axes(ax)
        image = ax.imshow(W, aspect="auto", interpolation="nearest", **style)
        ax.set(xlabel="input", ylabel="unit")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    else:
        if np.shape(shape) != (2,):
            raise ValueError(f"shape must be (height, width), since colour shows the sign, but it is {shape!r}.")
        tiles = _as_tiles(W[: checks.integer("limit", limit)], shape)
        ax = axes(ax)
        image, _ = _draw_grid(ax, tiles, columns, captioned=False, **style)
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.035, 1)), extend="both")
    return ax


def _captions(
    predictions: Any, y: Any, examples: int, count: int, class_names: Sequence[str] | None
) -> list[tuple[str, bool]]:
    """For each of the first `count` examples, its text and whether the prediction is wrong."""
    given = {"predictions": predictions, "y": y}
    found = [classes(name, value, examples)[:count] for name, value in given.items() if value is not None]
    if not found:
        return []
    shown, true = found[0], found[-1]
    require_same_kind(true, shown)
    return [
        (f"{guess} ({truth})", True) if is_wrong else (guess, False)
        for guess, truth, is_wrong in zip(
            named(shown, class_names), named(true, class_names), shown != true, strict=True
        )
    ]


def _as_tiles(rows: np.ndarray, shape: Sequence[int] | None) -> np.ndarray:
    size = rows[0].size
    if shape is None:
        shape = rows.shape[1:] if rows.ndim > 2 else (math.isqrt(size),) * 2
    if np.ndim(shape) != 1 or len(shape) < 2 or tuple(shape[2:]) not in ((), (1,), (3,)):
        raise ValueError(f"An image's shape must be (height, width) or (height, width, 3), but it is {shape!r}.")
    if math.prod(checks.integer("shape", side) for side in shape) != size:
        raise ValueError(f"Rows of {size} numbers are not images of the shape {shape}. Pass shape=(height, width).")
    return rows.reshape(len(rows), shape[0], shape[1], -1).astype(np.float64)


def _draw_grid(
    ax: Axes, tiles: np.ndarray, columns: int | None, captioned: bool, **style: Any
) -> tuple[AxesImage, list[tuple[float, float]]]:
    """Draw the tiles as one image, so that they fit any one axes. Also give the place of each tile's caption."""
    count, height, width, channels = tiles.shape
    gap = math.ceil(GAP * max(height, width))
    below = math.ceil(CAPTION_HEIGHT * max(height, width)) if captioned else gap
    across, down = width + gap, height + below
    if columns is None:
        columns = math.ceil(math.sqrt(count * down / across))
    columns = min(count, checks.integer("columns", columns))

    canvas = np.full((math.ceil(count / columns) * down, columns * across, channels), np.nan)  # NaN is transparent
    feet = []
    for index, tile in enumerate(tiles):
        top, left = index // columns * down, index % columns * across
        canvas[top : top + height, left : left + width] = tile
        feet.append((left + (width - 1) / 2, top + height + 0.4 * below - 0.5))
    canvas = canvas[: None if captioned else -below, :-gap]
    if channels == 3:
        canvas, style = np.dstack([np.nan_to_num(canvas), np.isfinite(canvas[..., 0])]), {}
    ax.set_axis_off()
    return ax.imshow(canvas, **style), feet
