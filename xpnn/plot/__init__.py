"""Pictures of networks, their training and their explanations. They need `xpnn[plot]`.

Each function draws on the Matplotlib axes `ax`, or on a new figure, and returns the axes. Networks and arrays may be on
any back end. Your names of classes and columns are shown as plain text, so a dollar sign starts no formula.
"""

# ruff: noqa: E402 (the check comes before the imports that would fail)

from xpnn import optional

optional.require("xpnn.plot", "matplotlib")

from xpnn.plot.causes import explanation, importances
from xpnn.plot.diagram import diagram
from xpnn.plot.plane import decision_boundary, surface
from xpnn.plot.results import confusion_matrix, learning_curves
from xpnn.plot.tiles import images, weights

__all__ = [
    "confusion_matrix",
    "decision_boundary",
    "diagram",
    "explanation",
    "images",
    "importances",
    "learning_curves",
    "surface",
    "weights",
]
