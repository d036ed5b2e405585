"""The network as a diagram: a column for each layer, and a line for each weight."""

import itertools
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle

from xpnn import checks
from xpnn.backend import to_numpy
from xpnn.network.network import Network, require_network
from xpnn.nn.activations import Identity
from xpnn.nn.layers import Activation, Dense, Layer
from xpnn.nn.sequential import Sequential
from xpnn.plot.arguments import SIGNED_COLOURS, axes, plain

BOX_WIDTH = 0.3  # as a share of the distance between columns
INK = "0.25"


class DrawnLayer(NamedTuple):
    """The units of one layer that are drawn."""

    x: int
    units: np.ndarray
    heights: np.ndarray


def diagram(net: Network, *, limit: int = 10, ax: Axes | None = None) -> Axes:
    """Draw the layers from left to right: a dense one as a column of units, and any other as a box.

    A weight is a line, red if positive and blue if negative, and stronger the larger it is within its layer.

    Parameters
    ----------
    net : Network
        The network to draw.
    limit : int, default=10
        The most units to draw in a layer, at least 3. Of a wider layer, the first and the last units are drawn.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> net = xpnn.MLP([3, 5, 5, 3], seed=0)
    >>> figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    >>> title = xpnn.plot.diagram(net, ax=left).set_title("Before training")
    >>> xpnn.plot.weights(net, ax=right) is right
    True
    >>> figure.savefig("network.png")
    """
    require_network(net)
    limit = checks.integer("limit", limit, at_least=3)
    columns = [_column(x, width, limit) for x, width in enumerate(net.widths)]
    tallest = max(min(max(net.widths), limit), 2)
    all_weights = net.weights()

    ax = axes(ax)
    diameter = min(20, 160 / tallest, 130 / len(columns))
    _draw_units(ax, columns[0], net.widths[0], diameter)
    for index, (layer, (before, column)) in enumerate(zip(net.layers, itertools.pairwise(columns), strict=True)):
        if isinstance(layer, Dense):
            _draw_weights(ax, before, column, to_numpy(all_weights[f"{index}.W"]))
            _draw_units(ax, column, layer.outputs, diameter)
        else:
            _draw_box(ax, before, column, plain(_title(layer)))

    names = ["inputs", *(_name(layer) if isinstance(layer, Dense) else "" for layer in net.layers)]
    labels = [f"{width:,}\n{plain(name)}" for width, name in zip(net.widths, names, strict=True)]
    ax.set_xticks(range(len(columns)), labels, fontsize=min(10, 70 / len(columns)))
    ax.set(xlim=(-0.3, len(columns) - 0.7), ylim=(-tallest / 2, tallest / 2), yticks=[], frame_on=False)
    ax.tick_params(length=0)
    return ax


def _column(x: int, width: int, limit: int) -> DrawnLayer:
    slots = np.arange(min(width, limit))
    heights = slots.mean() - slots
    if width <= limit:
        return DrawnLayer(x, slots, heights)
    gap = limit // 2
    units = np.where(slots < gap, slots, slots + width - limit)
    return DrawnLayer(x, np.delete(units, gap), np.delete(heights, gap))


def _draw_units(ax: Axes, column: DrawnLayer, width: int, diameter: float) -> None:
    x, units, heights = column
    ax.scatter(np.full(len(units), x), heights, s=diameter**2, c="white", edgecolors=INK, zorder=3)
    if len(units) < width:
        gap = heights[np.argmin(np.diff(heights))] - 1
        ax.scatter([x] * 3, gap + np.array([-0.22, 0, 0.22]), s=(diameter / 7) ** 2, c=INK, zorder=3)


def _draw_weights(ax: Axes, before: DrawnLayer, after: DrawnLayer, W: np.ndarray) -> None:
    shown = W[np.ix_(after.units, before.units)].ravel()
    strength = shown / (np.abs(shown).max() or 1)
    ends = np.array([[(before.x, start), (after.x, end)] for end in after.heights for start in before.heights])
    order = np.argsort(np.abs(strength))  # the strong ones on top
    lines = LineCollection(list(ends[order]), linewidths=0.4 + 1.4 * np.abs(strength[order]), cmap=SIGNED_COLOURS)
    # The middle of the colour map would be invisible, so weights skip it.
    lines.set(array=(0.25 * np.sign(strength) + 0.65 * strength)[order], norm=Normalize(-1, 1))
    ax.add_collection(lines)


def _draw_box(ax: Axes, before: DrawnLayer, after: DrawnLayer, title: str) -> None:
    ax.hlines(before.heights, before.x, after.x, colors="0.7", linewidths=0.8, zorder=1)
    top = max(before.heights[0], after.heights[0], 0.5) + 0.4
    corner = (after.x - BOX_WIDTH / 2, -top)
    ax.add_patch(Rectangle(corner, BOX_WIDTH, 2 * top, facecolor="0.94", edgecolor=INK, zorder=3))
    ax.text(after.x, 0, title, rotation=90, fontsize="small", horizontalalignment="center", verticalalignment="center")


def _title(layer: Layer) -> str:
    if isinstance(layer, Sequential):
        return f"{type(layer).__name__} of {len(layer.layers)}"
    return _name(layer) if isinstance(layer, Activation) else type(layer).__name__


def _name(layer: Dense | Activation) -> str:
    """What the layer's activation is called."""
    return "linear" if isinstance(layer.activation, Identity) else type(layer.activation).__name__
