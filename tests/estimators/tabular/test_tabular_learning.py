"""What the tabular estimators learn, against the truth that the data was made from, and how they behave as objects."""

import pickle
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from scipy.special import expit
from sklearn.utils.estimator_checks import parametrize_with_checks

import xpnn

SMALL = {"n_members": 2, "max_epochs": 12, "compile": False}


@parametrize_with_checks([xpnn.TabularClassifier(**SMALL), xpnn.TabularRegressor(**SMALL)])
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def shop():
    """A model of a price with a step, a weekend, 150 towns and one special amount; new rows; and their true prices."""
    rng, n = np.random.default_rng(0), 3000
    town, amount, size = rng.integers(150, size=n), rng.integers(100, size=n), rng.normal(size=n)
    day = pd.Timestamp("2021-01-04") + pd.to_timedelta(rng.integers(700, size=n), unit="D")
    X = pd.DataFrame({"size": 1e-9 * size, "town": [f"town {i}" for i in town], "amount": amount, "day": day})
    X.loc[0, "size"] = 1e30
    truth = size + (size > 0.5) + 2.0 * (day.day_of_week >= 5) + rng.normal(size=150)[town] + 3.0 * (amount % 33 == 20)
    y = truth + 0.2 * rng.normal(size=n)
    return xpnn.TabularRegressor(2, max_epochs=20, random_state=0).fit(X[:2400], y[:2400]), X[2400:], truth[2400:]


def test_steps_weekdays_many_categories_and_special_values_are_all_learned(shop):
    model, X, truth = shop
    errors = model.predict(X) - truth
    assert np.sqrt(np.mean(errors**2)) < 0.25 * np.std(truth)
    assert abs(errors[X["amount"] % 33 == 20].mean()) < 0.6


def test_a_new_category_is_average_and_a_new_gap_is_typical(shop):
    model, X, _ = shop
    assert model.predict(X.assign(town="Atlantis")).mean() == pytest.approx(model.predict(X).mean(), abs=0.25)
    with pytest.warns(UserWarning, match="'town' is empty"):
        assert model.predict(X.assign(town=None)).mean() == pytest.approx(model.predict(X).mean(), abs=0.25)
    with pytest.warns(UserWarning, match="'size' is empty"):
        np.testing.assert_allclose(model.predict(X.assign(size=np.nan)), model.predict(X.assign(size=0.0)), atol=0.15)
    with pytest.warns(UserWarning, match="'day' is empty"):
        assert model.predict(X.assign(day=None)).mean() == pytest.approx(model.predict(X).mean(), abs=0.7)
    assert np.abs(model.predict(X.assign(size=1e308))).max() < 12


def test_a_pickle_predicts_alike(shop):
    model, X, _ = shop
    loaded = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), rtol=1e-9, atol=1e-12)


def test_probabilities_are_close_to_the_true_ones_and_training_stops_early():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 12))
    truth = expit(X[:, 0] - X[:, 1])
    y = rng.random(3000) < truth
    model = xpnn.TabularClassifier(4, random_state=0).fit(X[:1500], y[:1500])
    assert np.abs(model.predict_proba(X[1500:])[:, 1] - truth[1500:]).mean() < 0.05
    assert all(np.argmin(errors) + 1 < len(errors) < 32 for errors in model.validation_errors_.values())


@pytest.mark.filterwarnings("ignore:Column 'name' is ignored although")
@pytest.mark.parametrize("slip", [0, 1])
def test_an_identifier_or_copied_rows_do_not_pass_for_signal(quick, slip):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 8))).assign(name=[f"n{i // 2}" for i in range(200)])
    copies = np.tile(np.arange(200), 5)
    y = rng.normal(size=200)[copies]
    y[0] += slip
    model = quick(max_epochs=30).fit(X.iloc[copies], y)
    assert min(min(errors) for errors in model.validation_errors_.values()) > 0.7


def test_equal_rows_of_a_table_of_few_cells_are_separate_observations(quick):
    cell = np.arange(400) % 4
    X, y = pd.DataFrame({"a": cell // 2 == 0, "b": cell % 2 == 0}), np.array([0, 1, 1, 0])[cell]
    assert quick("Classifier", max_epochs=20).fit(X, y).score(X, y) == 1


def test_every_back_end_and_engine_trains_the_same_model_which_predicts_on_the_cpu(raw, quick, engine):
    X, y = raw
    model = quick(backend=engine["backend"], compile=engine["compile"], n_members=1, max_epochs=8).fit(X, y)
    np.testing.assert_allclose(model.predict(X), quick(n_members=1, max_epochs=8).fit(X, y).predict(X), atol=2e-3)
    assert model.network_.backend == "numpy"


def test_threads_and_the_order_of_the_rows_change_nothing_and_the_seed_does(raw, quick):
    X, y = raw
    expected = quick(n_members=3).fit(X, y).predict(X)
    with threadpoolctl.threadpool_limits(1):
        np.testing.assert_allclose(quick(n_members=3).fit(X[::-1], y[::-1]).predict(X), expected, rtol=1e-5)
    assert not np.allclose(quick(n_members=3, random_state=1).fit(X, y).predict(X), expected)


def test_weights_set_the_odds_where_the_inputs_say_nothing(quick):
    X, y = np.zeros((200, 1)), np.arange(200) % 4 == 0

    def share(sample_weight=None, **parameters):
        return quick("Classifier", max_epochs=60, **parameters).fit(X, y, sample_weight).predict_proba(X[:1])[0, 1]

    assert share() == pytest.approx(0.25, abs=0.05)
    assert share(class_weight="balanced") == pytest.approx(0.5, abs=0.05)
    assert share(np.where(y, 3e200, 1e200), class_weight={True: 2}) == pytest.approx(2 / 3, abs=0.07)


def test_several_targets_of_any_size_are_learned_alike(raw, quick):
    X, y = raw
    Y = pd.DataFrame({"huge": 1e200 * y, "tiny": 1 + 1e-9 * X["rooms"], "constant": 5})
    predicted = quick(max_epochs=60).fit(X, Y).predict(X)
    assert np.std(predicted[:, 0] / 1e200 - y) < 0.4 * np.std(y)
    assert np.std(predicted[:, 1] - Y["tiny"]) < 0.4 * np.std(Y["tiny"])
    assert (predicted[:, 2] == 5).all()


def test_ten_rows_with_a_class_of_one_member_fit(raw, quick):
    X, y = raw[0][:10], ["a"] * 5 + ["b"] * 4 + ["c"]
    P = quick("Classifier", n_members=10).fit(X, y).predict_proba(X)
    assert P.shape == (10, 3)
    assert P[9, 2] == P[:, 2].max()


def test_a_hundred_thousand_distinct_strings_fit_in_memory_that_grows_with_the_rows(quick):
    def peak(n):
        X = pd.DataFrame({"id": [f"user {i}" for i in range(n)], "x": np.arange(n) % 7})
        tracemalloc.start()
        try:
            quick(n_members=1, time_limit=1e-3).fit(X, X["x"])
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(100_000) < 10 * peak(10_000)


def test_a_time_limit_ends_the_fit_with_a_model_and_an_ample_one_changes_nothing(raw, quick, a_second_a_round):
    X, y = raw
    unlimited = quick(max_epochs=20).fit(X, y)
    np.testing.assert_array_equal(quick(max_epochs=20, time_limit=1e6).fit(X, y).predict(X), unlimited.predict(X))
    hurried = quick(max_epochs=20, time_limit=7).fit(X, y)
    assert all(1 < len(errors) < 6 for errors in hurried.validation_errors_.values())
    assert np.std(hurried.predict(X) - y) < np.std(y)


def test_a_failed_fit_leaves_the_last_model_and_no_threads(raw, quick, monkeypatch):
    X, y = raw
    model = quick().fit(X, y)
    expected, threads = model.predict(X), threading.active_count()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(xpnn.Network, "predict", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[["size"]], -y)
    monkeypatch.undo()
    np.testing.assert_array_equal(model.predict(X), expected)
    assert threading.active_count() <= threads + 1  # tqdm keeps one


def test_the_progress_bar_shows_only_when_asked(raw, quick, capsys):
    quick().fit(*raw)
    assert capsys.readouterr() == ("", "")
    quick(progress=True).fit(*raw)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("parameter", [{"n_members": 0}, {"time_limit": -1}, {"max_epochs": 0.5}, {"backend": "tpu"}])
def test_a_bad_parameter_is_named(raw, quick, parameter):
    with pytest.raises((TypeError, ValueError), match=next(iter(parameter))):
        quick(**parameter).fit(*raw)
