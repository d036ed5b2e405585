"""What a network of two inputs computes, drawn over the plane of those inputs."""

from typing import Any, cast

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from mpl_toolkits.mplot3d import Axes3D
from numpy.typing import ArrayLike

from xpnn import checks
from xpnn.backend import Backend
from xpnn.network.network import Network, require_network
from xpnn.nn.activations import Sigmoid
from xpnn.plot.arguments import axes, classes

MARGIN = 0.08  # around the points, as a share of their range
REGION_OPACITY = 0.25


def decision_boundary(
    net: Network,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    threshold: float | None = None,
    resolution: int = 400,
    ax: Axes | None = None,
) -> Axes:
    """Draw the class that a network of two inputs gives to each point of the plane, behind the points X.

    Parameters
    ----------
    net : Network
        A network of two inputs. Of several outputs, the largest gives the class.
    X : array-like of shape (examples, 2)
        The points. The picture covers their range.
    y : array-like of shape (examples,) or (examples, classes), default=None
        The classes that colour the points, counted from 0. A column of probabilities or rows of scores will do too.
    threshold : float, default=None
        The value above which a single output means class 1. It is required for a single output, unless that is a
        sigmoid's, for which it is 0.5 by default.
    resolution : int, default=400
        The number of the grid's points along each side.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    The single output of this network is a logit, so class 1 begins at 0:

    >>> net = xpnn.MLP([2, 8, 1], seed=0)
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> ax = xpnn.plot.decision_boundary(net, X, y, threshold=0, resolution=50)
    >>> np.round(ax.get_xlim(), 2)
    array([-0.08,  1.08])
    """
    _require_two_inputs(net)
    points = checks.inputs("X", cast(Any, X).toarray() if checks.is_sparse(X) else X, Backend(), "float64", 2)
    checks.finite("X", points)
    colours = _class_colours(max(2, net.widths[-1]))
    point_colours = "0.3" if y is None else colours[_class_indices(y, len(points), len(colours))]
    low, high = points.min(axis=0), points.max(axis=0)
    margin = MARGIN * np.where(high > low, high - low, np.maximum(np.abs(high), 1))
    x1, x2, outputs = _on_grid(net, low - margin, high + margin, resolution)
    scores = _class_scores(net, outputs, threshold)

    ax = axes(ax)
    for index in np.unique(scores.argmax(axis=2)):
        # A class's lead over the next best is continuous, so its zero line runs smoothly between the grid's points.
        lead = scores[..., index] - np.delete(scores, index, axis=2).max(axis=2)
        if lead.max() > 0:
            ax.contourf(x1, x2, lead, levels=[0, lead.max()], colors=[colours[index]], alpha=REGION_OPACITY)
        if lead.min() < 0 < lead.max():
            ax.contour(x1, x2, lead, levels=[0], colors="0.25", linewidths=0.8)
    size = np.clip(8000 / len(points), 2, 30)
    ax.scatter(points[:, 0], points[:, 1], c=point_colours, s=size, edgecolors="white", linewidths=size / 40, zorder=3)
    ax.set(xlabel="$x_1$", ylabel="$x_2$", xlim=(x1.min(), x1.max()), ylim=(x2.min(), x2.max()))
    return ax


def surface(
    net: Network,
    xlim: tuple[float, float],
    ylim: tuple[float, float] | None = None,
    *,
    output: int = 0,
    resolution: int = 33,
    ax: Axes | None = None,
) -> Axes:
    """Draw one output of a network of two inputs as a surface in three dimensions.

    Parameters
    ----------
    net : Network
        A network of two inputs.
    xlim : tuple of (float, float)
        The lowest and the highest value of the first input.
    ylim : tuple of (float, float), default=None
        The same for the second input. By default it is `xlim`.
    output : int, default=0
        The position of the output to draw.
    resolution : int, default=33
        The number of the grid's points along each side.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. It must have been made with `projection="3d"`. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> net = xpnn.MLP([2, 8, 3], seed=0)
    >>> ax = xpnn.plot.surface(net, (-1, 1), output=2)
    >>> ax.get_zlabel()
    'output 2'
    """
    _require_two_inputs(net)
    if checks.integer("output", output, at_least=0) >= net.widths[-1]:
        raise ValueError(f"output is {output}, but the network's outputs run from 0 to {net.widths[-1] - 1}.")
    low, high = np.transpose([_interval("xlim", xlim), _interval("ylim", xlim if ylim is None else ylim)])
    x1, x2, outputs = _on_grid(net, low, high, resolution)

    space = axes(ax, projection="3d")
    if not isinstance(space, Axes3D):
        raise TypeError('ax is flat, but a surface needs three dimensions: figure.add_subplot(projection="3d").')
    space.plot_surface(x1, x2, outputs[..., output], rstride=1, cstride=1, cmap="viridis", edgecolor="#0003", lw=0.3)
    space.set(xlabel="$x_1$", ylabel="$x_2$", zlabel="output" if net.widths[-1] == 1 else f"output {output}")
    space.locator_params(nbins=5)
    space.set_box_aspect(None, zoom=0.88)  # at full size the layout cuts the third label off
    return cast(Axes, space)


def _require_two_inputs(net: Network) -> None:
    require_network(net)
    if net.widths[0] != 2:
        raise ValueError(f"net takes {net.widths[0]} inputs, but only a network of 2 can be drawn over a plane.")


def _interval(name: str, limits: Any) -> np.ndarray:
    pair: np.ndarray = checks.real_array(name, limits, Backend()).astype(np.float64)
    if pair.shape != (2,) or not -np.inf < pair[0] < pair[1] < np.inf:
        raise ValueError(f"{name} must be a finite pair (low, high), but it is {limits!r}.")
    return pair


def _on_grid(net: Network, low: np.ndarray, high: np.ndarray, resolution: int) -> tuple[np.ndarray, ...]:
    """Both inputs at each point of a grid, and the outputs there along a third axis."""
    x1, x2 = np.meshgrid(*np.linspace(low, high, checks.integer("resolution", resolution, at_least=2)).T)
    return x1, x2, net.predict(np.column_stack([x1.ravel(), x2.ravel()])).reshape(*x1.shape, -1)


def _class_scores(net: Network, outputs: np.ndarray, threshold: float | None) -> np.ndarray:
    """A score for each class. Beside a single output, the threshold stands for class 0."""
    if net.widths[-1] > 1:
        if threshold is not None:
            raise ValueError(f"threshold is for a single output, but the network has {net.widths[-1]}. Leave it out.")
        return outputs
    if threshold is None and not isinstance(net.model.split_activation()[1], Sigmoid):
        raise ValueError(
            "The network's single output is not a sigmoid's, so say where class 1 begins: "
            "threshold=0 for logits, or threshold=0.5 for a regression on 0 and 1."
        )
    level = 0.5 if threshold is None else checks.number("threshold", threshold, "(-inf, inf)")
    return np.concatenate([np.full_like(outputs, level), outputs], axis=2)


def _class_indices(y: Any, examples: int, count: int) -> np.ndarray:
    column = checks.real_array("y", classes("y", y, examples), Backend())[:, None]
    return np.ravel(checks.class_indices("y", column, count))


def _class_colours(count: int) -> np.ndarray:
    if count <= mpl.colormaps["tab10"].N:
        return mpl.colormaps["tab10"](np.arange(count))
    return mpl.colormaps["turbo"](np.linspace(0, 1, count))
