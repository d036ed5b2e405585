"""Pictures of networks and of their training. Each draws on `ax`, or on a new figure, and returns the axes."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "xpnn.plot needs Matplotlib. Install it with: pip install 'xpnn[plot]'", name="matplotlib"
    ) from error

from xpnn.plot.diagram import diagram
from xpnn.plot.plane import decision_boundary, surface
from xpnn.plot.results import confusion_matrix, learning_curves
from xpnn.plot.tiles import images, weights

__all__ = ["confusion_matrix", "decision_boundary", "diagram", "images", "learning_curves", "surface", "weights"]
