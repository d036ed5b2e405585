"""Each picture shows what it was given, from any back end."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.metrics
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import xpnn
from xpnn import plot

CORNERS = np.array([[-1.0, -1.0], [1.0, 1.0]])


def tinted(colour):
    return 0.25 * np.array(to_rgb(colour)) + 0.75


def texts(items):
    return [item.get_text() for item in items]


def test_learning_curves_pair_a_figure_with_its_validation_from_epoch_one(ax):
    history = {"loss": [3, 2], "accuracy": [0.1, 0.2], "val_loss": [5, 4], "val_accuracy": [0.3, 0.4]}
    assert plot.learning_curves(history, "accuracy", ax=ax) is ax
    drawn = {line.get_label(): line.get_xydata().tolist() for line in ax.lines}
    assert drawn == {"training": [[1, 0.1], [2, 0.2]], "validation": [[1, 0.3], [2, 0.4]]}


def test_the_regions_and_points_of_a_boundary_have_their_classes_colours(ax, colour_at, on_backend, xp, device):
    net = xpnn.MLP([2, 3], output_activation="softmax", **on_backend)
    net.set_weights({"0.W": [[-1, 0], [1, 0], [0, 1]]})  # left, right, top
    X, y = xp.asarray(CORNERS, device=device), xp.asarray([2, 0], device=device)
    assert plot.decision_boundary(net, X, y, resolution=40, ax=ax) is ax
    for point, colour in [((-0.8, 0), tinted("C0")), ((0.8, 0), tinted("C1")), ((0, 0.8), tinted("C2"))]:
        assert colour_at(ax, point) == pytest.approx(colour, abs=0.01)
    assert colour_at(ax, (-1, -1)) == pytest.approx(to_rgb("C2"), abs=0.01)


@pytest.mark.parametrize(("activation", "threshold", "at"), [("sigmoid", None, 0), ("identity", 0.5, 0.5)])
def test_a_single_output_changes_class_at_its_threshold(ax, colour_at, activation, threshold, at):
    net = xpnn.MLP([2, 1], output_activation=activation)
    net.set_weights({"0.W": [[1, 0]]})
    plot.decision_boundary(net, CORNERS, threshold=threshold, resolution=10, ax=ax)
    assert colour_at(ax, (at - 0.03, 0)) == pytest.approx(tinted("C0"), abs=0.01)
    assert colour_at(ax, (at + 0.03, 0)) == pytest.approx(tinted("C1"), abs=0.01)


def test_one_point_and_one_class_still_make_a_picture(ax, colour_at):
    net = xpnn.MLP([2, 2], init="zeros")
    net.set_weights({"0.b": [0, 1]})
    plot.decision_boundary(net, [[5, 0]], resolution=10, ax=ax)
    assert colour_at(ax, (5.2, 0.04)) == pytest.approx(tinted("C1"), abs=0.01)


def test_the_surface_is_the_chosen_output_over_the_chosen_ranges(on_backend, monkeypatch):
    net = xpnn.MLP([2, 2], **on_backend)
    net.set_weights({"0.W": [[0, 0], [1, 10]]})
    ax, drawn = Figure().add_subplot(projection="3d"), []
    monkeypatch.setattr(ax, "plot_surface", lambda *grids, **style: drawn.extend(grids))
    assert plot.surface(net, (0, 1), (2, 4), output=1, resolution=2, ax=ax) is ax
    assert [grid.tolist() for grid in drawn] == [[[0, 1], [0, 1]], [[2, 2], [4, 4]], [[20, 21], [40, 41]]]


@pytest.mark.parametrize("normalize", [False, True])
def test_the_confusion_matrix_is_scikit_learns(ax, xp, device, normalize):
    rng = np.random.default_rng(0)
    y, scores = rng.integers(3, size=100), rng.random((100, 4))
    given = xp.asarray(y, device=device), xp.asarray(scores, device=device)
    assert plot.confusion_matrix(*given, normalize=normalize, ax=ax) is ax
    expected = sklearn.metrics.confusion_matrix(y, scores.argmax(axis=1), normalize="true" if normalize else None)
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    assert len(ax.texts) == np.count_nonzero(expected)
    for text in ax.texts:
        assert float(text.get_text()) == pytest.approx(expected[text.get_position()[::-1]], abs=0.0051)


@pytest.mark.parametrize(
    ("y", "predictions", "names"),
    [
        ([0, 1, 1], [[0.2], [0.4], [0.9]], ["0", "1"]),
        (np.eye(2)[[0, 1, 1]], [False, False, True], ["0", "1"]),
        ([-1, 7, 7], [-1.0, -1.0, 7.0], ["-1", "7"]),
        (pd.Series(["cat", "dog", "dog"]), np.array(["cat", "cat", "dog"]), ["cat", "dog"]),
    ],
)
def test_classes_may_come_in_any_form(ax, y, predictions, names):
    plot.confusion_matrix(y, predictions, ax=ax)
    assert ax.images[0].get_array().tolist() == [[1, 0], [1, 1]]
    assert texts(ax.get_xticklabels()) == texts(ax.get_yticklabels()) == names


def test_a_named_class_has_a_row_without_any_example(ax):
    plot.confusion_matrix([0, 2], [0, 2], class_names=["a", "b", "c"], ax=ax)
    assert ax.images[0].get_array().tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 1]]


def test_many_classes_get_a_colour_bar_in_place_of_numbers(ax):
    plot.confusion_matrix(np.arange(200), np.arange(200), ax=ax)
    assert not ax.texts
    assert ax.images[0].colorbar is not None
    assert len(ax.get_xticks()) <= 11


def test_images_are_upright_in_reading_order_and_mistakes_are_marked(ax, xp, device):
    pictures = np.arange(24.0).reshape(4, 2, 3) / 17
    X, scores, y = (xp.asarray(a, device=device) for a in (pictures.reshape(4, 6), np.eye(4), np.array([0, 0, 2, 3])))
    assert plot.images(X, scores, y, shape=(2, 3), class_names="abcd", columns=2, limit=3, ax=ax) is ax
    canvas = ax.images[0].get_array()
    np.testing.assert_allclose([canvas[:2, :3], canvas[:2, 4:], canvas[4:6, :3]], pictures[:3])
    assert canvas.count() == 18
    assert texts(ax.texts) == ["a", "b (a)", "c"]
    assert [text.get_color() == "tab:red" for text in ax.texts] == [False, True, False]


def test_colour_images_of_bytes_keep_their_colours(ax, colour_at):
    plot.images(np.full((1, 4, 4, 3), [255, 0, 51], np.uint8), ax=ax)
    assert colour_at(ax, (1, 1)) == pytest.approx([1, 0, 0.2], abs=0.01)


def test_sparse_rows_are_square_images_too(ax):
    plot.images(scipy.sparse.coo_matrix([[0, 1, 0, 0]]), ax=ax)
    assert ax.images[0].get_array().tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize(("shape", "expected"), [(None, [[1, -2, 3, 4]]), ((2, 2), [[1, -2], [3, 4]])])
def test_weights_are_the_first_dense_layers_with_white_at_zero(ax, on_backend, shape, expected):
    net = xpnn.Network([xpnn.Dropout(), xpnn.Dense(4, 1), xpnn.Dense(1, 2)], **on_backend)
    net.set_weights({"1.W": [[1, -2, 3, 4]]})
    assert plot.weights(net, shape, ax=ax) is ax
    assert ax.images[0].get_array().tolist() == expected
    assert ax.images[0].get_clim() == (-4, 4)


def test_the_diagram_joins_each_pair_of_units_in_the_sign_of_their_weight(ax, on_backend):
    net = xpnn.MLP([2, 2], **on_backend)
    net.set_weights({"0.W": [[1, -2], [3, 4]]})
    assert plot.diagram(net, ax=ax) is ax
    (lines,) = (each for each in ax.collections if isinstance(each, LineCollection))
    signs = {tuple(ends[:, 1]): np.sign(w) for ends, w in zip(lines.get_segments(), lines.get_array(), strict=True)}
    assert signs == {(0.5, 0.5): 1, (-0.5, 0.5): -1, (0.5, -0.5): 1, (-0.5, -0.5): 1}


def test_the_diagram_of_a_wide_network_stays_small_and_names_every_layer(ax):
    layers = [xpnn.Dense(1000, 500, "relu"), xpnn.Dropout(), xpnn.Residual([xpnn.LayerNorm(500)]), xpnn.Dense(500, 1)]
    plot.diagram(xpnn.Network(layers), limit=5, ax=ax)
    assert len(ax.collections[2].get_segments()) == 4 * 4
    assert texts(ax.get_xticklabels()) == ["1,000\ninputs", "500\nReLU", "500\n", "500\n", "1\nlinear"]
    assert texts(ax.texts) == ["Dropout", "Residual of 1"]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.learning_curves({"loss": [1]}, "los"), "Did you mean 'loss'"),
        (lambda: plot.learning_curves([1, 2]), "the dict that fit returns"),
        (lambda: plot.diagram(xpnn.MLP([2, 2]), ax=Figure().subplots(2)), "one Matplotlib Axes"),
        (lambda: plot.diagram([2, 2]), "must be a Network"),
        (lambda: plot.decision_boundary(xpnn.MLP([3, 2]), CORNERS), "takes 3 inputs"),
        (lambda: plot.decision_boundary(xpnn.MLP([2, 1]), CORNERS), "threshold=0 for logits"),
        (lambda: plot.decision_boundary(xpnn.MLP([2, 2]), CORNERS, threshold=0), "for a single output"),
        (lambda: plot.decision_boundary(xpnn.MLP([2, 2]), CORNERS, [0, -1]), "y holds the class -1"),
        (lambda: plot.decision_boundary(xpnn.MLP([2, 2]), [[0, np.nan]]), "X holds NaN"),
        (lambda: plot.surface(xpnn.MLP([2, 1]), (0, 1), ax=Figure().add_subplot()), 'projection="3d"'),
        (lambda: plot.surface(xpnn.MLP([2, 1]), (1, 0)), "xlim must be a finite pair"),
        (lambda: plot.surface(xpnn.MLP([2, 1]), (0, 1), output=1), "from 0 to 0"),
        (lambda: plot.confusion_matrix([0, 1], [0]), "each of the 2 examples"),
        (lambda: plot.confusion_matrix([0, 1], [-0.3, 2.5]), "pass predictions > 0"),
        (lambda: plot.confusion_matrix([0, 1], [[np.nan, 0], [0, 1]]), "predictions holds NaN"),
        (lambda: plot.confusion_matrix(["a", "b"], [0, 1]), "names as class_names"),
        (lambda: plot.confusion_matrix([0, 2], [0, 1], class_names=["a", "b"]), "there is also 2"),
        (lambda: plot.images(np.ones((2, 6))), "Pass shape="),
        (lambda: plot.images(np.ones(4)), "a row or an image for each"),
        (lambda: plot.weights(xpnn.Network([xpnn.LayerNorm(2)])), "no Dense layer"),
    ],
)
def test_bad_input_is_explained_and_opens_no_figure(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw()
    assert not plt.get_fignums()


def test_without_axes_a_picture_gets_a_new_figure():
    plt.switch_backend("agg")
    flat, space = plot.diagram(xpnn.MLP([2, 1])), plot.surface(xpnn.MLP([2, 1]), (0, 1))
    plt.close("all")
    assert flat.figure is not space.figure
    assert space.name == "3d"


def test_matplotlib_is_loaded_on_first_use_and_its_absence_names_the_extra():
    code = "import sys, xpnn; assert 'matplotlib' not in sys.modules; sys.modules['matplotlib'] = None; xpnn.plot"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "pip install 'xpnn[plot]'" in result.stderr
