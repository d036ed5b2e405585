"""Equal rows, which are copies of one observation or separate observations."""

import pickle

import numpy as np
import pandas as pd
import pytest

RNG = np.random.default_rng(0)
EVERYONE, FIFTH = np.arange(300), np.arange(60)
PEOPLE = pd.DataFrame({"name": [f"person{i}x" for i in EVERYONE], "age": RNG.integers(20, 70, 300)})
COPIED = {
    "each positive five times": np.r_[EVERYONE, np.tile(FIFTH, 4)],
    "positives drawn at random": np.r_[EVERYONE, RNG.choice(FIFTH, 180)],
    "a few positives five times": np.r_[EVERYONE, np.tile(FIFTH[:3], 4)],
    "appended to itself": np.tile(EVERYONE, 3),
    "appended and then split": RNG.permutation(np.tile(EVERYONE, 4))[:900],
}


@pytest.mark.parametrize("how", COPIED)
def test_copies_count_once(quick, how):
    rows = COPIED[how]
    model = quick("Classifier", max_epochs=1).fit(PEOPLE.iloc[rows], rows < 60)
    assert b"person" not in pickle.dumps(model)
    assert pd.Series(model.oof_prediction_[:, 1]).groupby(rows).nunique(dropna=False).max() == 1


def test_a_table_that_is_appended_to_itself_gives_the_model_and_the_intervals_of_the_table(quick):
    y, rows = RNG.normal(size=300), COPIED["appended to itself"]
    once, thrice = quick().fit(PEOPLE, y), quick().fit(PEOPLE.iloc[rows], y[rows])
    np.testing.assert_allclose(thrice.predict_interval(PEOPLE), once.predict_interval(PEOPLE), atol=1e-4)


def test_twins_by_nature_stay_separate_in_a_table_that_is_appended_to_itself(quick):
    X, y, rows = PEOPLE[["age"]], PEOPLE["age"] + RNG.random(300) * 20 > 55, COPIED["appended to itself"]
    once, thrice = quick("Classifier").fit(X, y), quick("Classifier").fit(X.iloc[rows], y[rows])
    np.testing.assert_allclose(thrice.predict_proba(X), once.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("popularity", [np.ones(200), 1 / np.arange(5, 205)])
def test_the_orders_of_products_are_separate_observations(quick, popularity):
    rng = np.random.default_rng(0)
    products = pd.DataFrame({"product": [f"p{i}" for i in range(200)]}).join(pd.DataFrame(rng.normal(size=(200, 2))))
    fee, orders = rng.normal(size=200), rng.choice(200, 2500, p=popularity / popularity.sum())
    X, y = products.iloc[orders], fee[orders]
    with pytest.warns(UserWarning, match="separate observations. If they are copies, pass groups="):
        model = quick(n_members=1, max_epochs=10).fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.9
    quick(n_members=1, max_epochs=1).fit(X, y, groups=range(len(X)))  # as the warning says, which ends it


def test_orders_with_few_columns_get_the_warning_too_but_the_cells_of_a_grid_do_not(quick):
    product = np.random.default_rng(0).integers(200, size=2000)
    with pytest.warns(UserWarning, match="pass groups="):
        quick(n_members=1).fit({"product": np.char.add("p", product.astype(str)), "kind": product % 7}, np.sin(product))
    quick(n_members=1).fit({"dose": product // 10, "kind": product % 10}, np.sin(product))  # a warning is an error


@pytest.mark.parametrize("rows", [np.tile(EVERYONE, 10), RNG.permutation(np.tile(EVERYONE, 12))[:2700]])
def test_a_narrow_table_that_is_appended_many_times_stores_no_name_and_says_so(quick, rows):
    X = PEOPLE.assign(age=PEOPLE["age"] > 45).iloc[rows]
    with pytest.warns(UserWarning, match=r"'name' is ignored.*taken for copies.*groups=range"):
        model = quick("Classifier", n_members=1, max_epochs=1).fit(X, rows < 60)
    assert b"person" not in pickle.dumps(model)
