"""What a regressor's loss and its intervals promise, against the distributions that the targets were drawn from."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import xpnn

ROWS = 1500
RNG = np.random.default_rng(0)
X = RNG.normal(size=(10_000, 2))
MEAN, EXPOSURE = np.exp(X[:, 0] - 2), RNG.uniform(0.05, 1, len(X))
CLAIMS = RNG.poisson(MEAN * EXPOSURE)
AMOUNTS = {
    "poisson": CLAIMS / EXPOSURE,
    "tweedie": RNG.gamma(4 * CLAIMS, 0.25) / EXPOSURE,
    "gamma": RNG.gamma(2, MEAN / 2),
}
LOGNORMAL = np.exp(0.5 * X[:, 0] + RNG.normal(size=len(X)))


@pytest.mark.parametrize("loss", [*AMOUNTS, "auto"])
def test_amounts_get_positive_means_that_add_up(quick, loss):
    y, exposure = AMOUNTS.get(loss, AMOUNTS["tweedie"])[:8000], EXPOSURE[:8000]  # only a tenth has a claim
    predicted = quick(loss=loss, max_epochs=3).fit(X[:8000], y, exposure).predict(X)
    assert exposure @ predicted[:8000] == pytest.approx(exposure @ y, rel=1e-3)
    assert predicted.min() > 0
    assert metrics.d2_tweedie_score(MEAN, predicted, power=1.5) > 0.8


def test_a_student_adds_up_too(quick):
    y, exposure = AMOUNTS["poisson"][:ROWS], EXPOSURE[:ROWS]
    model = quick(loss="poisson", distill=True).fit(X[:ROWS], y, exposure)
    assert model.distilled_
    assert exposure @ model.predict(X[:ROWS]) == pytest.approx(CLAIMS[:ROWS].sum(), rel=1e-3)


def test_totals_add_up_for_each_target_where_few_groups_shrink_the_model(quick):
    Y = np.c_[AMOUNTS["poisson"], 1e9 * AMOUNTS["gamma"], np.zeros(len(X))][:400]
    model = quick().fit(X[:400], Y, groups=np.arange(400) % 4)
    np.testing.assert_allclose(model.predict(X[:400]).sum(axis=0), Y.sum(axis=0), rtol=1e-3)


@pytest.mark.parametrize("quantile", [0.1, 0.95])
def test_a_quantile_has_its_share_of_new_rows_below_it(quick, quantile):
    model = quick(loss="quantile", quantile=quantile, n_members=3, max_epochs=10).fit(X[:ROWS], LOGNORMAL[:ROWS])
    predicted, truth = model.predict(X), np.exp(0.5 * X[:, 0] + stats.norm.ppf(quantile))
    assert np.mean(predicted > LOGNORMAL) == pytest.approx(quantile, abs=0.025)
    errors = [metrics.mean_pinball_loss(LOGNORMAL, each, alpha=quantile) for each in (predicted, truth)]
    assert errors[0] < 1.04 * errors[1]


@pytest.mark.parametrize(
    "options", [{}, {"distill": True}, {"loss": "gamma"}, {"loss": "quantile", "quantile": 0.95}], ids=str
)
def test_as_many_rows_lie_below_an_interval_as_above_it(quick, options):
    model = quick(n_members=1, max_epochs=8, **options)
    model.fit(X[:ROWS], LOGNORMAL[:ROWS], X_val=X[ROWS:4000], y_val=LOGNORMAL[ROWS:4000])
    for coverage, tolerance in [(0.1, 0.03), (0.5, 0.03), (0.9, 0.015), (0.98, 0.007)]:
        (low, high), y = model.predict_interval(X[4000:], coverage).T, LOGNORMAL[4000:]
        assert [np.mean(y < low), np.mean(y > high)] == pytest.approx([(1 - coverage) / 2] * 2, abs=tolerance)


def test_groups_vouch_for_an_interval_and_not_their_rows(quick):
    model = quick(n_members=10, max_epochs=1).fit(X[:ROWS], LOGNORMAL[:ROWS], groups=np.arange(ROWS) % 5)
    assert model.predict_interval(X, 0.6).shape == (len(X), 2)
    with pytest.raises(ValueError, match=r"takes 199 held-out rows, or groups.*there were 5"):
        model.predict_interval(X, 0.99)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"loss": "tweedie", "power": 1.2}, lambda y, mean: metrics.mean_tweedie_deviance(y, mean, power=1.2)),
        ({"loss": "poisson", "metric": "gamma"}, metrics.mean_gamma_deviance),
        ({"loss": "tweedie", "power": 2}, metrics.mean_gamma_deviance),
    ],
)
def test_the_held_out_error_is_scikit_learns_deviance(quick, options, error):
    y = AMOUNTS["gamma"][:300] / AMOUNTS["gamma"][:300].mean()
    model = quick(n_members=1, max_epochs=1, **options).fit(np.zeros((300, 1)), y, X_val=np.zeros((300, 1)), y_val=y)
    (errors,) = model.validation_errors_.values()
    assert min(errors) == pytest.approx(error(y, np.ones(300)), rel=0.01)


@pytest.mark.parametrize("options", [{"loss": "tweedie", "power": 1.2}, {"loss": "quantile", "quantile": 0.9}], ids=str)
@pytest.mark.parametrize("distill", [False, True])
def test_a_file_and_onnx_predict_the_same(quick, tmp_path, options, distill):
    model = quick(distill=distill, **options).fit(X[:200], AMOUNTS["tweedie"][:200])
    model.save(tmp_path / "model.safetensors")
    loaded = xpnn.load(tmp_path / "model.safetensors")
    assert loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.predict_interval(X[:50]), model.predict_interval(X[:50]))
    xpnn.to_onnx(model, tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(str(tmp_path / "model.onnx"))
    inputs = {each.name: column for each, column in zip(session.get_inputs(), X[:50].T[..., None], strict=True)}
    np.testing.assert_allclose(session.run(None, inputs)[0][:, 0], model.predict(X[:50]), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "gamma"}, r"y holds 0 \(row 0\).*tweedie"),
        ({"loss": "tweedie", "power": 2}, r"y holds 0 \(row 0\)"),
        ({"loss": "tweedie", "power": 0.5}, "power"),
        ({"loss": "quantile", "quantile": 95}, "quantile"),
        ({"quantile": 0.95}, 'Pass loss="quantile" too'),
        ({"metric": "tweedie"}, 'Pass loss="tweedie" too'),
    ],
)
def test_a_loss_that_does_not_suit_is_refused(quick, options, message):
    with pytest.raises(ValueError, match=message):
        quick(**options).fit(np.eye(6), np.arange(6.0))


def test_named_targets_are_matched_by_name(quick, tmp_path):
    rows, Y = X[:200], pd.DataFrame({"heat": X[:200, 0], "power": 100 + X[:200, 1]})
    swapped = Y[["power", "heat"]]
    model = quick().fit(rows, Y, X_val=rows, y_val=swapped)
    assert model.validation_errors_ == quick().fit(rows, Y, X_val=rows, y_val=Y).validation_errors_
    model.save(tmp_path / "model.safetensors")
    expected = pytest.approx(metrics.r2_score(Y, model.predict(rows)))
    for y in (swapped, pytest.importorskip("polars").DataFrame(swapped.to_dict("list")), pd.DataFrame(Y.to_numpy())):
        assert xpnn.load(tmp_path / "model.safetensors").score(rows, y) == expected
    with pytest.raises(ValueError, match=r"columns \['Power', 'heat'\], but the targets in fit were \['heat', 'power"):
        model.score(rows, swapped.rename(columns={"power": "Power"}))
