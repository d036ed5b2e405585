"""The pictures of importances and of one row's explanation."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.backends.backend_agg import RendererAgg

import xpnn
from xpnn import plot

QUICK = {"n_members": 1, "max_epochs": 3, "random_state": 0, "compile": False}
X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["a", "$b$", "c"]).assign(d=["$x$", "y"] * 30)
Y = X["a"] - 2 * X["$b$"]


@pytest.fixture(scope="module")
def model():
    return xpnn.TabularRegressor(**QUICK).fit(X, Y)


def bars(ax):
    return {label.get_text(): bar for label, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)}


def test_importances_fall_from_the_top_and_the_rest_share_a_bar(model, ax):
    shares = np.sort(model.feature_importances_)[::-1]
    found = bars(plot.importances(model, limit=2, ax=ax))
    assert [bar.get_width() for bar in found.values()] == pytest.approx([*shares[:2], shares[2:].sum()])
    assert list(found)[-1] == "2 other columns"
    assert ax.yaxis_inverted()


@pytest.mark.parametrize(
    "row",
    [
        X[:1],
        X.iloc[0],
        X.iloc[0][::-1].to_dict(),
        X[:1].to_dict("records"),
        X.to_numpy()[0],
        pl.DataFrame(X[:1].to_dict("list")),
    ],
    ids=["frame", "series", "record", "records", "array", "polars"],
)
def test_a_waterfall_leads_from_the_baseline_to_the_prediction(model, ax, row):
    found = bars(plot.explanation(model, row, ax=ax))
    top, *_, bottom = found.values()
    assert bottom.get_x() == pytest.approx(model.baseline_)
    assert top.get_x() + top.get_width() == pytest.approx(model.predict(X[:1])[0])
    assert found["a = 0.12573"].get_width() == pytest.approx(model.explain(X[:1])[0, 0])


@pytest.mark.parametrize(("labels", "output"), [("pq", "p"), ("pq", None), ("pqr", "r"), ("pqr", None)])
def test_a_classifiers_waterfall_is_about_one_class(ax, labels, output):
    model = xpnn.TabularClassifier(**QUICK).fit(X, pd.qcut(Y, len(labels), list(labels)).astype(str))
    label = output or ("q" if len(labels) == 2 else model.predict(X[:1])[0])
    *_, bottom = plot.explanation(model, X[:1], background=X[-5:], output=output, ax=ax).patches
    assert bottom.get_x() == pytest.approx(model.predict_proba(X[-5:])[:, labels.index(label)].mean())
    assert ax.get_xlabel() == f"probability of {label}"


def test_names_and_values_stay_text(model, ax, monkeypatch):
    drawn = []
    monkeypatch.setattr(RendererAgg, "draw_text", lambda _, gc, x, y, s, *a, ismath, **k: drawn.append((s, ismath)))
    plot.explanation(model, X.iloc[0].to_dict() | {"$b$": None}, ax=ax).figure.canvas.draw()
    assert {("$b$ = missing", False), ("d = $x$", False)} <= set(drawn)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model: plot.importances(xpnn.MLP([2, 2])), "must be a TabularClassifier"),
        (lambda model: plot.importances(xpnn.TabularRegressor()), "not fitted"),
        (lambda model: plot.importances(model, limit=0), "limit"),
        (lambda model: plot.explanation(model, X[:2]), "one row, but it has 2"),
        (lambda model: plot.explanation(model, X[:2].to_dict("records")), "one row, but it has 2"),
        (lambda model: plot.explanation(model, [1, 2]), "has 2 values"),
        (lambda model: plot.explanation(model, X[:1], output=1), r"not one of \[0\]"),
    ],
)
def test_bad_input_is_explained_and_opens_no_figure(model, draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(model)
    assert not plt.get_fignums()


def test_a_model_that_was_fitted_on_an_array_takes_a_row_of_a_table_as_predict_does(ax):
    numbers = X[["a", "c"]]
    model = xpnn.TabularRegressor(**QUICK).fit(numbers.to_numpy(), Y)
    found = bars(plot.explanation(model, numbers[:1], ax=ax))
    assert found["a = 0.12573"].get_width() == pytest.approx(model.explain(numbers[:1])[0, 0])
