"""Tables on which a network easily goes wrong, against the truth that they were made from."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import xpnn


def test_rare_positives_are_learned_as_well_as_by_logistic_regression():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(30_000, 8))
    truth = expit(1.2 * X[:, 0] - 6)
    y = rng.random(len(X)) < truth

    def expected_log_loss(model):
        p = model.fit(X[:10_000], y[:10_000]).predict_proba(X[10_000:])[:, 1]
        return -np.mean(truth[10_000:] * np.log(p) + (1 - truth[10_000:]) * np.log1p(-p))

    assert expected_log_loss(xpnn.TabularClassifier(random_state=0)) < 1.03 * expected_log_loss(LogisticRegression())


def test_predictions_are_continuous_in_a_number_whose_values_each_have_a_meaning(quick):
    rng = np.random.default_rng(0)
    cell = rng.integers(100, size=1500)
    X, y = (-122 + cell / 100)[:, None], rng.normal(size=100)[cell]
    model = quick(n_members=1, max_epochs=10).fit(X, y)
    assert model.score(X, y) > 0.95
    for moved in (X.astype(np.float32), X + 1e-4, X - 1e-4):
        np.testing.assert_allclose(model.predict(moved), model.predict(X), atol=0.1)


def test_a_long_tail_keeps_its_size():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(0, 2, 1500), rng.normal(size=1500)])
    model, far = xpnn.TabularRegressor(2, random_state=0).fit(X, X[:, 0]), 0.8 * X[:, 0].max()
    assert model.score(X, X[:, 0]) > 0.97
    assert model.predict([[far, 0.0]])[0] == pytest.approx(far, rel=0.15)


def test_classes_are_told_apart_far_out_in_a_tail(quick):
    X = np.random.default_rng(0).lognormal(0, 3, (2000, 1))
    model = quick("Classifier", max_epochs=20).fit(X, X[:, 0] > 300)
    assert model.predict([[100], [1000]]).tolist() == [False, True]


@pytest.mark.parametrize("classes", [5, 200])
def test_a_class_that_is_looked_up_among_200_categories_is_learned(quick, classes):
    rng, codes = np.random.default_rng(0), np.repeat(np.arange(200), 10)
    X, y = pd.DataFrame({"product": [f"p{code}" for code in codes]}), codes % classes
    model = quick("Classifier", n_members=1, max_epochs=15).fit(X.assign(noise=rng.normal(size=2000)), y)
    assert model.score(X.assign(noise=rng.normal(size=2000)), y) > 0.95


def test_a_lone_persons_target_cannot_be_read_back(quick):
    """Both columns get mean targets. Ann has two rows, and nobody else has her town or her number."""
    rng = np.random.default_rng(0)
    cell = rng.integers(80, size=1200)
    X = pd.DataFrame({"town": [f"town {i}" for i in cell], "number": rng.integers(80, size=1200).astype(float)})
    y = rng.normal(size=80)[cell] + rng.normal(size=80)[X["number"].astype(int)]
    X.loc[:1] = ["Annsville", 40.5]

    def fitted(target):
        return quick(n_members=1, max_epochs=1).fit(X, np.r_[target, target, y[2:]])

    rich, poor = fitted(3.0), fitted(-3.0)
    encodings = [model.network_[:1].weights() for model in (rich, poor)]
    assert [layer.points for layer in rich.network_.layers[0].branches if hasattr(layer, "points")][-1] == (80,)
    *shared, (_, vectors) = encodings[0].items()
    for name, W in shared:
        np.testing.assert_allclose(W, encodings[1][name], atol=0.02)
    assert vectors.any(axis=0).tolist() == [False, False] + [True] * 80  # the first is that of Ann's town
    assert b"Annsville" not in pickle.dumps(rich)
    assert not hasattr(pickle.loads(pickle.dumps(rich)), "oof_prediction_")


def test_a_thousand_classes_take_little_memory_for_each_row(quick):
    def peak(rows):
        X, y = np.random.default_rng(0).normal(size=(rows, 2)), np.arange(rows) % 1000
        tracemalloc.start()
        try:
            quick("Classifier", time_limit=1e-3).fit(X, y)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(6000) < 35 * 6000 * 1000


def test_score_reads_y_as_fit_does(raw, quick):
    X, y = raw
    model = quick().fit(X, pd.to_timedelta(y, unit="h"))
    assert model.score(X, pd.to_timedelta(y, unit="h")) == pytest.approx(quick().fit(X, y).score(X, y), abs=1e-3)


def test_counts_are_learned_as_rates(quick):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    rate = np.exp(1.5 * X[:, 0] - 1)
    model = quick(loss="poisson", max_epochs=15).fit(X, y := rng.poisson(rate))
    assert np.average(np.abs(np.log(model.predict(X) / rate)), weights=rate) < 0.2
    assert model.predict_interval(X).min() == 0
    with pytest.raises(ValueError, match=r"y holds -1 \(row \d+\).*never negative"):
        model.fit(X, y - 1)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_a_robust_loss_ignores_outliers(quick, loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = np.where(rng.random(1000) < 0.05, 1e6, X[:, 0] + 0.1 * rng.normal(size=1000))
    assert quick(loss=loss, max_epochs=20).fit(X, y).score(X, X[:, 0]) > 0.97


def test_numbers_of_hundreds_of_magnitudes_are_cut_into_bins(quick):
    """As p-values are. Once scaled, the edges of some bins differ by less than float32 can divide by."""
    X = 10 ** -np.random.default_rng(0).uniform(0, 300, (300, 8))
    model = quick(n_members=20, max_epochs=1).fit(X, np.log(X[:, 0]))
    assert "deep bins" in model.validation_errors_
    assert np.isfinite(model.predict(X)).all()
