"""A user's text is shown as it is, though Matplotlib would read a formula between two dollar signs."""

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg

import xpnn
from xpnn import plot


def network_named(text):
    activation = type(text, (xpnn.activations.Tanh,), {})()
    return xpnn.Network([xpnn.Dense(2, 2, activation), type(text, (xpnn.Dropout,), {})(0.5)], compile=False)


# Each with the number of times that it shows the text.
PICTURES = {
    "classes": (lambda text, ax: plot.confusion_matrix([text, "b"], [text, text], ax=ax), 2),
    "class_names": (lambda text, ax: plot.confusion_matrix([0, 1], [0, 0], class_names=[text, "b"], ax=ax), 2),
    "captions": (lambda text, ax: plot.images(np.eye(4)[:1], [text], [text], ax=ax), 1),
    "metric": (lambda text, ax: plot.learning_curves({text: [2, 1]}, text, ax=ax), 1),
    "layers": (lambda text, ax: plot.diagram(network_named(text), ax=ax), 2),
}


@pytest.mark.parametrize(
    ("text", "parse_math"), [("$$", True), ("$0_to_$10", True), (r"$5\$-$x^2$", True), ("$0_to_$10", False)]
)
@pytest.mark.parametrize("picture", PICTURES)
def test_text_stays_text(ax, monkeypatch, picture, text, parse_math):
    (draw, times), drawn = PICTURES[picture], []
    monkeypatch.setattr(RendererAgg, "draw_text", lambda _, gc, x, y, s, *a, ismath, **k: drawn.append((s, ismath)))
    with mpl.rc_context({"text.parse_math": parse_math}):
        ax = ax.figure.add_subplot()  # a label takes the setting when it is made
        draw(text, ax).figure.canvas.draw()
    assert drawn.count((text, False)) == times
