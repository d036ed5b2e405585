"""Shapley values and importances, against their definition."""

import copy
import itertools
import math
import types

import numpy as np
import pandas as pd
import pytest

import xpnn
from xpnn.estimators.tabular.explaining import paths, shapley
from xpnn.estimators.tabular.explaining.paths import Paths
from xpnn.estimators.tabular.explaining.shapley import Shapley


def exact_shapley_values(predict, X, background):
    names = list(X)
    subsets = [frozenset(some) for size in range(len(names) + 1) for some in itertools.combinations(names, size)]
    pairs = X.merge(background, how="cross", suffixes=("", " background"))
    worth = {
        some: predict({n: pairs[n if n in some else f"{n} background"] for n in names}).reshape(len(X), -1).mean(axis=1)
        for some in subsets
    }
    gains = [
        sum((worth[s | {n}] - worth[s]) / math.comb(len(names) - 1, len(s)) for s in subsets if n not in s)
        for n in names
    ]
    return np.transpose(gains) / len(names)


def error(found, exact):
    return np.abs(found - exact).sum() / np.abs(exact).sum()


@pytest.mark.parametrize(("rows", "permutations", "tolerance"), [(20, None, 1e-9), (1, 16, 0.05), (300, None, 0.05)])
def test_explanations_are_shapley_values_against_the_background(six, rows, permutations, tolerance):
    model, X = six
    background = X[-rows:]
    values = model.explain(X[:5], permutations, background=background)
    assert error(values, exact_shapley_values(model.predict, X[:5], background)) < tolerance
    np.testing.assert_allclose(model.predict(background).mean() + values.sum(axis=1), model.predict(X[:5]))
    np.testing.assert_allclose(model.explain(X[3:4], permutations, background=background[::-1]), values[3:4])


def test_the_models_own_background_stands_for_the_training_rows(six):
    model, X = six
    values = model.explain(X[:20])
    np.testing.assert_allclose(model.baseline_ + values.sum(axis=1), model.predict(X[:20]))
    assert error(values, model.explain(X[:20], background=X)) < 0.06
    sizes = np.abs(model.explain(X, n_permutations=32)).mean(axis=0)
    np.testing.assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=0.02)


def test_values_stand_in_the_order_of_the_columns_given(six):
    model, X = six
    values, other = model.explain(X[:3]), X[:3][list("fedcba")].assign(unknown=1)
    for rows in (other, other.to_dict("records"), other.to_dict("list")):
        np.testing.assert_allclose(model.explain(rows), np.c_[values[:, ::-1], np.zeros(3)])


@pytest.mark.parametrize("classes", [2, 3])
def test_explanations_of_classes_sum_to_probabilities_and_leave_out_ignored_columns(raw, quick, classes):
    X, y = raw
    model = quick("Classifier").fit(X, pd.qcut(y, classes, labels=False))
    values, P = model.explain(X[:5]), model.predict_proba(X[:5])
    np.testing.assert_allclose(model.baseline_ + values.sum(axis=1), P[:, 1] if classes == 2 else P)
    assert values.shape[:2] == (5, 9)
    assert not values[:, 6:].any()
    np.testing.assert_array_equal(model.explain(X[:5].drop(columns=["constant", "id"])), values[:, :7])


def test_the_only_cause_counts_although_it_has_the_commonest_value(quick):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"home": rng.choice(["rents", "owns"], 400, p=[0.6, 0.4]), "age": rng.normal(size=400)})
    model = quick("Classifier", n_members=1, max_epochs=20, distill=False).fit(X, X["home"] == "rents")
    assert model.explain({"home": "rents", "age": 0.0})[0] == pytest.approx([0.4, 0], abs=0.06)


def test_a_rare_flag_gets_its_share(quick):
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(2000) % 200 == 0, rng.normal(size=(2000, 11))]
    model = quick(n_members=1, max_epochs=15, distill=False).fit(X, 50 * X[:, 0] + X[:, 1])
    effect = np.mean(model.predict(np.c_[np.ones(2000), X[:, 1:]]) - model.predict(np.c_[np.zeros(2000), X[:, 1:]]))
    assert effect > 30
    assert model.explain(X[:2])[:, 0] == pytest.approx([0.995 * effect, -0.005 * effect], rel=0.15)
    assert model.feature_importances_[0] / model.feature_importances_[1] == pytest.approx(0.01 * effect / 0.8, rel=0.25)


def test_a_decisive_flag_in_one_row_of_a_hundred_ranks_first_among_200_columns(quick):
    X = np.random.default_rng(0).normal(size=(1000, 200))
    X[:, 50] = np.arange(1000) % 100 == 0
    model = quick(n_members=1, max_epochs=15, distill=False).fit(X, X[:, 50])
    assert model.feature_importances_.argmax() == 50


def test_the_background_is_no_ones_row_and_holds_only_numbers_that_the_network_holds(six):
    model, X = six
    rows, real = model._made_up_rows(1024), model._matrix(X)
    assert np.abs(rows[:, None] - real).max(axis=2).min() > 0.01
    stored = np.concatenate([W.ravel() for W in model.network_.weights().values()]).astype(np.float32)
    assert np.isin(rows[:, :5], stored).all()


def test_a_made_up_gap_has_no_value_and_a_made_up_date_has_a_season(raw, quick):
    X, y = raw
    model = quick().fit(X.assign(when=X["when"].where(X["member"])), y)
    features, rows = model._schema.features, model._made_up_rows(1024)
    date = {
        f.part if f.kind != "missing" else "gap": (f, x) for f, x in zip(features, rows.T, strict=True) if f.column == 5
    }
    is_gap = date["gap"][1] == 1
    assert is_gap.mean() == pytest.approx(1 - X["member"].mean(), abs=0.002)
    assert not date["value"][1][is_gap].any()
    sine, cosine = (f.center + f.scale * x[~is_gap] for f, x in (date["year sine"], date["year cosine"]))
    np.testing.assert_allclose(np.hypot(sine, cosine), 1, atol=0.25)


def test_explanations_follow_a_change_of_the_weights(six):
    model, X = copy.deepcopy(six[0]), six[1][:2]
    before = model.baseline_
    model.network_.set_weights({name: W + 0.1 for name, W in model.network_.weights().items() if name.endswith(".b")})
    assert model.baseline_ != before
    np.testing.assert_allclose(model.baseline_ + model.explain(X).sum(axis=1), model.predict(X))


def test_too_many_columns_for_a_step_each_get_nearly_the_same_values(six, monkeypatch):
    model, X = six
    exact = model.explain(X[:8], background=X[-20:])
    monkeypatch.setattr(paths, "MOST_STEPS", 4)
    values = model.explain(X[:8], 512, background=X[-20:])
    np.testing.assert_allclose(values.sum(axis=1), exact.sum(axis=1))
    assert error(values, exact) < 0.25


def test_a_wide_table_takes_as_many_predictions_as_a_narrower_one(quick, monkeypatch):
    rows, mixed = [], paths.Paths._mixed
    monkeypatch.setattr(paths.Paths, "_mixed", lambda *given: rows.append((A := mixed(*given)).size) or A)
    counts = []
    for columns in (520, 1040):
        X = np.random.default_rng(0).normal(size=(60, columns))
        model = quick(n_members=1).fit(X, X[:, 7])
        np.testing.assert_allclose(model.explain(X[:1], background=X[1:2]).sum(), -np.diff(model.predict(X[:2])))
        counts.append(sum(rows))
        rows.clear()
    assert counts[0] == counts[1]


def test_a_background_that_lacks_a_column_is_named_as_the_cause(six):
    model, X = six
    with pytest.raises(ValueError, match=r"(?s)lacks the columns \['a'\].*background"):
        model.explain(X[:1], background=X.drop(columns="a"))


@pytest.mark.parametrize("array", ["units", "counts", "shares", "values"])
def test_a_file_with_a_damaged_background_is_refused(six, tmp_path, monkeypatch, array):
    model = copy.copy(six[0])
    model._background = model._background._replace(**{array: getattr(model._background, array) + 100})
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="background"):
        xpnn.load(tmp_path / "model")


def test_steps_that_change_nothing_leave_predictions_for_more_paths():
    rng, asked = np.random.default_rng(0), []
    function = lambda X: asked.append(len(X)) or X.sum(axis=1, keepdims=True)  # noqa: E731
    flags = rng.integers(2, size=(220, 20)).astype(np.float32)
    shapley = Shapley(Paths(function, None, 1, np.arange(20), np.ones(20, bool)), flags[:200])
    shapley.values(flags[:1], None)
    asked.clear()
    assert shapley.values(flags[200:], None)[..., 0] == pytest.approx(flags[200:] - flags[:200].mean(axis=0), abs=1e-6)
    assert 650 < sum(asked) / 20 < 1000  # every other step changes a flag


def test_the_importances_of_600_columns_of_categories_take_bounded_work():
    rng, counts = np.random.default_rng(0), []
    X = rng.integers(8, size=(300, 600)).astype(np.float32)

    def function(rows):
        counts.append(len(rows))
        return 5 * rows[:, 17:18] + rows[:, 400:401]

    wide = Paths(function, None, 1, np.arange(600), np.ones(600, bool))
    starts = X[: shapley.paths_for_importances(wide)]
    sizes = shapley.importances(wide, starts, X, np.ones(300), np.ones(1), rng, math.inf)
    assert sum(counts) < 140_000
    assert sizes[17] > 2 * sizes[400] > 0
    assert np.count_nonzero(sizes) <= 4  # each may share its step with one other column


def test_importances_that_a_fit_has_no_time_for_are_found_when_they_are_read(quick, monkeypatch, tmp_path):
    X = (np.random.default_rng(0).random((1000, 12)) < 0.08).astype(float)
    model = quick(n_members=1, max_epochs=25, distill=False).fit(X, X[:, 0])
    with monkeypatch.context() as late:
        late.setattr(shapley, "time", types.SimpleNamespace(monotonic=lambda: 1e18))
        model.set_params(time_limit=1e6).fit(X, 5 * X[:, 3] + 3 * X[:, 7])
    assert "feature_importances_" not in vars(model)
    model.save(tmp_path / "unread.safetensors")
    assert model.feature_importances_[[3, 7]] == pytest.approx([5 / 8, 3 / 8], abs=0.12)
    model.save(tmp_path / "read.safetensors")
    for name in ("unread", "read"):
        loaded = xpnn.load(tmp_path / f"{name}.safetensors")
        np.testing.assert_allclose(loaded.feature_importances_, model.feature_importances_)
