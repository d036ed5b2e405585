"""Which rows are held out, what they decide, and the intervals that they calibrate."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import xpnn


def test_groups_with_random_labels_do_not_pass_for_signal(quick):
    rng = np.random.default_rng(0)

    def visits(people):
        person = np.repeat(np.arange(people), 15)
        X = pd.DataFrame(rng.normal(size=(people, 8))[person] + 0.1 * rng.normal(size=(len(person), 8)))
        return X.assign(name=[f"{people} {each}" for each in person]), (rng.random(people) < 0.5)[person]

    (X, y), (new_X, new_y) = visits(60), visits(200)
    model = quick("Classifier", max_epochs=15).fit(X, y, groups=X["name"])
    assert metrics.log_loss(new_y, model.predict_proba(new_X)) < 0.8
    held_out = pd.Series(~np.isnan(model.oof_prediction_[:, 0])).groupby(X["name"]).mean()
    assert sorted(held_out) == [0] * 48 + [1] * 12
    assert metrics.log_loss(new_y, model.fit(X, y).predict_proba(new_X)) > 0.8


def test_a_signal_that_groups_share_is_kept(quick):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 2))
    assert quick(max_epochs=10).fit(X, X[:, 0], groups=np.arange(900) % 60).score(X, X[:, 0]) > 0.95


@pytest.mark.parametrize(("count", "members"), [(2, 4), (3, 6), (10, 2)])
def test_a_signal_within_each_of_a_few_groups_is_kept(quick, count, members):
    rng, site = np.random.default_rng(0), np.arange(900) % count
    X = rng.normal(size=(900, 2)) * np.linspace(0.7, 1.3, count)[site, None]
    model = quick(n_members=members, max_epochs=10).fit(X, X[:, 0] + 0.3 * rng.normal(size=900), groups=site)
    assert model.score(X, X[:, 0]) > 0.95


@pytest.mark.parametrize("groups", ["two years", "pairs of shops", "products"])
def test_with_groups_the_fitted_model_is_the_one_that_was_validated(quick, groups):
    rng, product, visit = np.random.default_rng(0), np.arange(1000) % 100, np.arange(1000) // 100
    X, y = pd.DataFrame({"product": pd.Categorical(product)}), rng.normal(size=100)[product]
    codes = {"two years": visit % 2, "pairs of shops": visit % 2 + product % 5, "products": product}[groups]
    model = quick(max_epochs=10).fit(X, y, groups=codes, X_val=X, y_val=y)
    assert 1 - model.score(X, y) < min(map(min, model.validation_errors_.values())) + 0.03
    assert model.score(X, y) < 0.5 if groups == "products" else model.score(X, y) > 0.9


def test_validation_rows_decide_stopping_and_calibration_and_are_not_learned(quick):
    X = np.random.default_rng(0).normal(size=(600, 2))
    y, new = X[:, 0] > 0, X[400:]
    agreeing, opposed = (
        quick("Classifier", max_epochs=10).fit(X[:400], y[:400], X_val=new, y_val=truth)
        for truth in (y[400:], ~y[400:])
    )
    assert agreeing.validation_errors_["smooth"][-1] < 0.1
    assert np.argmin(opposed.validation_errors_["smooth"]) == 0
    assert np.abs(opposed.predict_proba(new) - 0.5).max() < 0.15 < np.abs(agreeing.predict_proba(new) - 0.5).mean()
    assert np.isnan(agreeing.oof_prediction_).all()


@pytest.mark.parametrize(
    ("metric", "error"),
    [
        ("log_loss", metrics.log_loss),
        ("brier", lambda y, P: 2 * metrics.brier_score_loss(y, P[:, 1])),
        ("roc_auc", lambda y, P: 1 - metrics.roc_auc_score(y, P[:, 1])),
        ("average_precision", lambda y, P: 1 - metrics.average_precision_score(y, P[:, 1])),
        ("accuracy", lambda y, P: 1 - metrics.accuracy_score(y, P.argmax(axis=1))),
        ("balanced_accuracy", lambda y, P: 1 - metrics.balanced_accuracy_score(y, P.argmax(axis=1))),
    ],
)
def test_the_metric_is_scikit_learns_and_the_progress_bar_names_it(quick, capsys, monkeypatch, metric, error):
    rng, logits = np.random.default_rng(0), []
    X, predict = np.sort(rng.normal(size=(200, 1)), axis=0), xpnn.Network.predict
    y = X[:, 0] + rng.normal(size=200) > 0.5
    with monkeypatch.context() as patch:
        patch.setattr(xpnn.Network, "predict", lambda net, X: logits.append((X, A := predict(net, X))) or A)
        model = quick("Classifier", n_members=1, metric=metric, progress=True).fit(X, y, X_val=X, y_val=y)
    inputs, A = logits[-1]
    P = np.exp(A[np.argsort(inputs[:, 0])].astype(float))
    assert model.validation_errors_["stepped"][-1] == pytest.approx(error(y, P / P.sum(axis=1, keepdims=True)))
    assert f"held-out {metric}" in capsys.readouterr().err


def test_out_of_fold_predictions_follow_the_rows_as_given_and_have_not_seen_them(quick):
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(150, 10)), rng.normal(size=150)
    weights = np.arange(150) > 0
    oof = quick(n_members=9, max_epochs=12, metric="r2").fit(X, np.c_[100 + X[:, 0], noise], weights).oof_prediction_
    assert np.isnan(oof).any(axis=1).tolist() == (~weights).tolist()
    assert metrics.r2_score(100 + X[1:, 0], oof[1:, 0]) > 0.8
    assert metrics.r2_score(noise[1:], oof[1:, 1]) < 0.1


def test_intervals_cover_their_share_of_new_rows_at_each_level_of_noise():
    rng = np.random.default_rng(0)
    X, level = rng.normal(size=(13_000, 3)), rng.integers(3, size=13_000)
    X[:, 2] = level
    y = 2 * X[:, 0] + np.sin(2 * X[:, 1]) + np.array([0.3, 1, 3])[level] * rng.normal(size=len(X))
    model = xpnn.TabularRegressor(random_state=0).fit(X[:3000], y[:3000])

    def covered(coverage):
        low, high = model.predict_interval(X[3000:], coverage).T
        return (low <= y[3000:]) & (y[3000:] <= high)

    assert 0.88 < covered(0.9).mean() < 0.92
    assert all(0.84 < covered(0.9)[level[3000:] == each].mean() < 0.95 for each in range(3))
    assert covered(0.5).mean() == pytest.approx(0.5, abs=0.04)
    with pytest.raises(ValueError, match="takes 199999 held-out rows"):
        model.predict_interval(X, 0.99999)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"metric": "roc_auc"}, {}, "metric"),
        ({"loss": "hinge"}, {}, "loss"),
        ({"metric": "poisson"}, {}, 'Pass loss="poisson" too'),
        ({}, {"groups": [0] * 6}, "only one group"),
        ({}, {"groups": [0, 1]}, "groups has 2"),
        ({}, {"X_val": np.eye(6)}, "y_val is missing"),
        ({}, {"X_val": np.eye(6), "y_val": np.ones((6, 2))}, "y_val has 2 columns"),
    ],
)
def test_what_cannot_be_validated_is_named(quick, parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        quick(**parameters).fit(np.eye(6), np.arange(6.0), **arguments)
