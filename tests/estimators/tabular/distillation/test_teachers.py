"""Students of a user's fitted estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import xpnn


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 300
    X = pd.DataFrame({"x": rng.normal(size=n), "rooms": rng.integers(1, 6, n), "town": rng.choice(list("abc"), n)})
    return X, (X["x"] + X["rooms"] / 2 + (X["town"] == "a") + rng.normal(size=n)).to_numpy()


def pipeline(last):
    """It refuses gaps and new categories."""
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough"), last)


class Spy:
    def __init__(self):
        self.tables = []

    def predict(self, X):
        self.tables.append(X)
        return np.zeros(len(X))


def test_a_student_predicts_as_its_teacher_and_does_not_hold_it(table, tmp_path):
    X, y = table
    teacher = pipeline(LinearRegression()).fit(X, -y)
    model = xpnn.TabularRegressor(n_members=1, random_state=0).fit(X[:200], np.r_[y[:198], -9, 9], teacher=teacher)
    assert np.abs(model.predict(X[200:]) - teacher.predict(X[200:])).mean() < 0.03
    assert b"LinearRegression" not in pickle.dumps(model)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"no intervals.*teacher"):
        xpnn.load(tmp_path / "model").predict_interval(X)


def test_probabilities_are_matched_by_their_labels(table, quick):
    X, y = table
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [1, 3])]
    teacher = pipeline(LogisticRegression()).fit(X, labels)

    class Reversed:
        classes_, predict = teacher.classes_[::-1], teacher.predict

        def predict_proba(self, X):
            return teacher.predict_proba(X)[:, ::-1]

    model = quick("Classifier", n_members=1, max_epochs=6).fit(X, labels, teacher=Reversed())
    assert np.abs(model.predict_proba(X) - teacher.predict_proba(X)).mean() < 0.02


def test_a_teacher_without_probabilities_gives_its_labels(table, quick):
    X, y = table[0], table[1] > 2
    teacher = pipeline(RidgeClassifier()).fit(X, y)
    assert quick("Classifier", n_members=1).fit(X, y, teacher=teacher).score(X, teacher.predict(X)) > 0.95


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow", "records", "array", "lists"])
def test_the_teacher_gets_tables_in_the_form_of_x(table, quick, form):
    frame = table[0].assign(x=table[0]["x"].mask(table[0].index < 9).astype("float32"), id=range(300))
    numbers = frame[["x", "rooms"]]
    X = {
        "pandas": lambda: frame.astype({"town": "category", "rooms": "Int64", "id": object}),
        "polars": lambda: pytest.importorskip("polars").DataFrame(frame.to_dict("list")).fill_nan(None),
        "arrow": lambda: pytest.importorskip("pyarrow").table(frame).replace_schema_metadata(),
        "records": lambda: frame.to_dict("records"),
        "array": lambda: numbers.to_numpy("float32"),
        "lists": lambda: frame.to_numpy().tolist(),
    }[form]()
    quick(n_members=1, max_epochs=1).fit(X, table[1], teacher=(spy := Spy()))
    asked = spy.tables[1]
    assert type(asked) is type(X)
    for attribute in ("schema", "dtype", "columns" if form == "pandas" else "ndim", "dtypes"):
        assert str(getattr(asked, attribute, None)) == str(getattr(X, attribute, None))
    asked = asked.to_pandas() if form in ("polars", "arrow") else pd.DataFrame(asked)
    x = asked.iloc[:, 0].astype("float32")
    assert 0 < x.isna().mean() < 0.1
    assert 0.1 < x.isin(frame["x"]).mean() < 0.9
    assert set(asked.iloc[:, 1]) == {1, 2, 3, 4, 5}


def test_rows_without_weight_are_never_shown_to_the_teacher(table, quick):
    X, y = table
    quick(n_members=1, max_epochs=1).fit(X, y, X["town"] != "a", teacher=(spy := Spy()))
    assert set(pd.concat(spy.tables)["town"]) == {"b", "c"}


@pytest.mark.parametrize("limit", [10, 22, 45])
def test_a_slow_teacher_leaves_time_to_train(table, quick, monkeypatch, limit):
    spy = Spy()
    monkeypatch.setattr("time.monotonic", lambda: sum(map(len, spy.tables)) / 100)
    quick(n_members=4, max_epochs=4, time_limit=limit).fit(*table, teacher=spy)
    assert 0.6 * limit < sum(map(len, spy.tables)) / 100 < 0.9 * limit


def test_a_student_of_rates_keeps_small_ones_in_proportion(table, quick):
    X = table[0]
    y = np.random.default_rng(0).poisson(np.exp(2 * X["x"]))
    teacher = pipeline(PoissonRegressor(alpha=0)).fit(X, y)
    predicted = quick(loss="poisson", max_epochs=4).fit(X, y, teacher=teacher).predict(X)
    assert np.quantile(np.abs(predicted / teacher.predict(X) - 1), 0.9) < 0.2


def test_a_teacher_of_counts_may_answer_below_zero(table, quick):
    X, y = table[0], np.maximum(table[1] - 2, 0)
    teacher = pipeline(LinearRegression()).fit(X, y)
    predicted = quick(max_epochs=4).fit(X, y, teacher=teacher).predict(X)
    assert np.abs(predicted - np.maximum(teacher.predict(X), 0)).mean() < 0.03


def test_under_a_robust_loss_an_outlier_does_not_blur_the_student(table, quick):
    X, y = table
    teacher = pipeline(LinearRegression()).fit(X, y)
    model = quick(loss="huber", max_epochs=4).fit(X, np.r_[1e9, y[1:]], teacher=teacher)
    assert np.abs(model.predict(X) - teacher.predict(X)).mean() < 0.1


def test_a_model_can_be_its_own_teacher(table, quick):
    X, y = table
    model = quick(max_epochs=8).fit(X, y)
    before = model.predict(X)
    assert np.abs(model.set_params(max_epochs=2).fit(X, y, teacher=model).predict(X) - before).mean() < 0.1


def test_a_teacher_for_another_job_is_refused(table, quick):
    X, y = table
    fitted = pipeline(LinearRegression()).fit(X, y)
    with pytest.raises(ValueError, match=r"distill is False.*teacher"):
        quick(distill=False).fit(X, y, teacher=fitted)
    with pytest.raises(ValueError, match="X_val"):
        quick().fit(X, y, teacher=fitted, X_val=X, y_val=y)
    with pytest.raises(ValueError, match="time has no use"):
        quick().fit(X, y, teacher=fitted, time="x")
    with pytest.raises(TypeError, match="fitted estimator"):
        quick().fit(X, y, teacher="forest")
    with pytest.raises(NotFittedError):
        quick().fit(X, y, teacher=LinearRegression())
    with pytest.raises(ValueError, match="teacher's units"):
        quick().fit(X, y + 100, teacher=fitted)
    with pytest.raises(ValueError, match="2 a row"):
        quick().fit(X, np.c_[y, y], teacher=fitted)
    with pytest.raises(ValueError, match="holds 2"):
        quick("Classifier").fit(X, (y > 2) + 0, teacher=pipeline(LogisticRegression()).fit(X, (y > 2) + 1))
