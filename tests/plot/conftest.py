"""Figures that need no window, and the colours that they come out in."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    return FigureCanvasAgg(Figure()).figure.add_subplot()


@pytest.fixture
def colour_at():
    """The red, green and blue that are rendered at a point in data coordinates."""

    def read(ax, point):
        ax.figure.canvas.draw()
        across, up = ax.transData.transform(point)
        return np.asarray(ax.figure.canvas.buffer_rgba())[-1 - int(up), int(across), :3] / 255

    return read
