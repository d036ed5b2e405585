"""The one small network that a fit ends with, beside the ensemble that it stands for."""

import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import xpnn
from xpnn.estimators.tabular.distillation import choosing
from xpnn.estimators.tabular.distillation.distilling import Distillation
from xpnn.estimators.tabular.distillation.student import LARGE

pytest.importorskip("llvmlite")


def weights(model):
    return sum(W.size for W in model.network_.weights().values())


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 900
    X = pd.DataFrame(
        {
            "size": rng.lognormal(0, 0.7, n),
            "age": np.where(rng.random(n) < 0.1, np.nan, rng.uniform(18, 80, n)),
            "town": rng.choice(list("abcd"), n),
        }
    )
    mean = X["size"].clip(upper=4) + np.sin(X["age"].fillna(20) / 10) + (X["town"] == "a")
    return X, (mean + rng.normal(size=n) * np.where(X["town"] == "b", 1.5, 0.4)).to_numpy()


@pytest.fixture(scope="module")
def both(table):
    X, y = table
    kinds = ("auto", False)
    return [xpnn.TabularRegressor(n_members=4, distill=kind, random_state=0).fit(X[:600], y[:600]) for kind in kinds]


def test_by_default_a_small_network_stands_for_the_ensemble(table, both):
    (student, ensemble), X, y = both, table[0][600:], table[1][600:]
    assert (student.distilled_, ensemble.distilled_) == (True, False)
    assert 3 * weights(student) < weights(ensemble)
    assert student.score(X, y) > ensemble.score(X, y) - 0.005
    assert np.abs(student.predict(X) - ensemble.predict(X)).mean() < 0.03
    assert np.abs(student.predict_interval(X) - ensemble.predict_interval(X)).mean() < 0.06
    np.testing.assert_array_equal(student.oof_prediction_, ensemble.oof_prediction_)


@pytest.mark.parametrize("odd", [{"size": np.nan}, {"town": None}, {"town": "new"}, {"size": 1e6}, {"age": -500.0}])
def test_it_agrees_on_values_that_no_training_row_had(table, both, odd):
    student, ensemble = (model.predict(table[0][600:630].assign(**odd)) for model in both)
    assert np.abs(student - ensemble).mean() < 0.2  # a quarter of the noise


def test_a_student_comes_back_from_its_file(table, both, tmp_path):
    both[0].save(tmp_path / "model")
    loaded, eager = xpnn.load(tmp_path / "model"), xpnn.load(tmp_path / "model", compile=False)
    ends = both[0].predict_interval(table[0])
    assert loaded.distilled_
    np.testing.assert_array_equal(loaded.predict_interval(table[0]), ends)
    np.testing.assert_allclose(eager.predict_interval(table[0]), ends, atol=1e-5)  # compiled code runs in float32


def test_the_ensemble_stays_where_no_student_matches_it_unless_one_is_demanded(table, monkeypatch):
    monkeypatch.setattr("xpnn.estimators.tabular.distillation.student.LR", 1e-9)
    X, y = table[0][:200], table[1][:200] > 2
    for distill in ("auto", True):
        model = xpnn.TabularClassifier(n_members=2, max_epochs=12, distill=distill, random_state=0).fit(X, y)
        assert model.distilled_ == (distill is True)
        assert (np.ptp(model.predict_proba(X)[:, 1]) > 0.3) == (distill == "auto")


def test_a_student_is_the_same_for_rows_in_any_order_and_on_any_number_of_threads(table, quick):
    X, y = table
    found = []
    for order, threads in ((slice(None), 1), (slice(None, None, -1), 2)):
        with threadpoolctl.threadpool_limits(threads):
            found.append(quick(distill=True, max_epochs=1).fit(X[order], y[order]).predict(X))
    np.testing.assert_array_equal(*found)


def test_an_unknown_choice_is_refused(table, quick):
    with pytest.raises(ValueError, match="distill"):
        quick(distill="yes").fit(*table)


@pytest.mark.parametrize(
    ("rows", "distill", "tries_large"), [(900, "auto", False), (900, True, True), (1100, "auto", True)]
)
def test_a_small_table_waits_for_the_large_student_only_if_a_student_is_demanded(
    monkeypatch, rows, distill, tries_large
):
    sizes, teach = set(), Distillation.teach

    def briefly(distillation, stage, *others):
        sizes.add(stage.size)
        return teach(distillation, stage._replace(rows=64, examples=64), *others)

    monkeypatch.setattr(Distillation, "teach", briefly)
    monkeypatch.setattr(choosing, "LEAST_EFFORT", 0)
    X = np.random.default_rng(0).normal(size=(rows, 2))
    model = xpnn.TabularRegressor(n_members=1, max_epochs=8, distill=distill, random_state=0, compile=False)
    assert model.fit(X, X[:, 0]).distilled_ == (distill is True)
    assert (LARGE in sizes) == tries_large
