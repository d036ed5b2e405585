"""Constraints hold for every input, however much the targets go against them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression
from sklearn.neighbors import KNeighborsRegressor

import xpnn

SIGNS = {"debt": 1, "income": -1, "price": 1, "day": -1}
NUMBERS = st.floats(-1e300, 1e300) | st.floats(-5, 60)
RECORDS = st.fixed_dictionaries(
    {name: NUMBERS | st.none() for name in ("debt", "income", "price", "free")}
    | {
        "day": st.dates(pd.Timestamp("1900").date(), pd.Timestamp("2200").date()),
        "town": st.sampled_from([*"abz", None]),
    }
)


@pytest.fixture(scope="module")
def table():
    """The target has a ratio, a difference, a value for each price and a weekday, and none of them is monotonic."""
    rng, n = np.random.default_rng(0), 1500
    X = pd.DataFrame(rng.lognormal(0, 1, (n, 3)), columns=["debt", "income", "free"]).assign(
        price=rng.integers(50, size=n),
        day=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(700, size=n), unit="D"),
        town=rng.choice(list("ab"), n),
    )
    y = np.sin(3 * np.log(X["free"] / X["debt"])) + np.cos(X["debt"] - X["income"]) + rng.normal(size=50)[X["price"]]
    y += X["day"].dt.day_of_week % 2 * np.where(X["town"] == "a", 2, -1) + np.log(X["debt"] / X["income"])
    return X.assign(debt=X["debt"].mask(rng.random(n) < 0.05)), y + rng.normal(size=n) / (0.3 + X["income"])


@pytest.fixture(scope="module")
def answers(table, quick):
    X, y = table
    regressor = quick(monotonic_cst=SIGNS).fit(X, y)
    classifier = quick("Classifier", monotonic_cst=SIGNS).fit(X, y > 0)
    counts = quick(monotonic_cst=SIGNS, loss="poisson").fit(X, np.round(np.exp(y / 3)))

    def answers(rows):
        intervals = [
            model.predict_interval(rows, coverage) for model in (regressor, counts) for coverage in (0.1, 0.98)
        ]
        means = [regressor.predict(rows), counts.predict(rows), classifier.predict_proba(rows)[:, 1]]
        return np.column_stack(means + intervals)

    return answers


@pytest.mark.filterwarnings("ignore:Column:UserWarning")
@settings(max_examples=25, deadline=None, derandomize=True)
@given(RECORDS, st.sampled_from(list(SIGNS)), st.lists(NUMBERS, max_size=5))
def test_no_answer_goes_against_a_constraint(answers, record, name, far):
    values = np.sort([*far, *np.linspace(-1, 55, 113), *np.linspace(0, 4, 100)])
    if name == "day":
        values = pd.Timestamp("2020") + pd.to_timedelta(np.r_[-30000, 0:200, 680:720, 30000], unit="D")
    rows = pd.DataFrame([record] * len(values)).astype({"day": "datetime64[s]"}).assign(**{name: values})
    assert np.diff(SIGNS[name] * answers(rows), axis=0).min() > -1e-12


def test_the_constrained_columns_still_count(table, answers):
    X = table[0][:50]
    assert (answers(X.assign(debt=5.0)) > answers(X.assign(debt=0.2))).mean(axis=0)[:3].min() > 0.9


def test_it_is_as_good_as_isotonic_regression_and_its_intervals_cover():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 12, (3000, 1))
    y = x[:, 0] / 3 + 2 * np.sin(x[:, 0]) + 0.3 * rng.normal(size=3000)
    model = xpnn.TabularRegressor(n_members=2, monotonic_cst=[1], random_state=0).fit(x[:1000], y[:1000])
    best = IsotonicRegression(out_of_bounds="clip").fit(x[:1000], y[:1000])
    assert model.score(x[1000:], y[1000:]) > best.score(x[1000:], y[1000:]) - 0.01
    low, high = model.predict_interval(x[1000:]).T
    assert 0.86 < np.mean((low <= y[1000:]) & (y[1000:] <= high)) < 0.95


def test_a_teacher_is_constrained_too(quick):
    x = np.linspace(0, 12, 200)[:, None]
    y = x[:, 0] / 3 + 2 * np.sin(x[:, 0])
    predictions = quick(monotonic_cst={0: 1}).fit(x, y, teacher=KNeighborsRegressor().fit(x, y)).predict(x)
    assert np.diff(predictions).min() > -1e-12
    assert predictions[-1] > predictions[0] + 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": {"town": 1}}, "'town'.*category"),
        ({"monotonic_cst": {"price": 1}, "categorical_features": ["price"]}, "'price'.*category"),
        ({"monotonic_cst": {"dept": 1}}, "'dept'.*no column"),
        ({"monotonic_cst": {"debt": 2}}, "1 to rise"),
        ({"monotonic_cst": [1, 0]}, "6 columns"),
        ({"monotonic_cst": {"debt": 1}, "distill": False}, "distill is False.*monotonic_cst"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused(table, quick, parameters, message):
    with pytest.raises(ValueError, match=message):
        quick(**parameters).fit(*table)


def test_more_than_two_classes_have_no_order(table, quick):
    with pytest.raises(ValueError, match="3 classes"):
        quick("Classifier", monotonic_cst={"debt": 1}).fit(table[0], np.digitize(table[1], [-1, 1]))
