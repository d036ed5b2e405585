"""With `time`, a model is judged on later rows, learns from the newest, and forecasts."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import xpnn

DAYS = 900


def table(days, seed=0):
    rng = np.random.default_rng(seed)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, unit="D")
    return pd.DataFrame({"x": rng.normal(size=len(days)), "shop": rng.choice(list("abc"), len(days)), "date": dates})


def noise(count):
    return np.random.default_rng(1).normal(size=count)


def rising(X):
    """By 10 over the training days, with a season."""
    days = (X["date"] - pd.Timestamp("2020-01-01")).dt.days.to_numpy()
    return 10 * days / DAYS + np.sin(2 * np.pi * days / 365.25) + X["x"].to_numpy() - 5


PAST, FUTURE = table(np.arange(DAYS)), table(np.arange(DAYS, DAYS + 200), seed=2)


@pytest.fixture(scope="module")
def fit(quick):
    def fit(X, y, kind="Regressor", groups=None, time="date", **parameters):
        return quick(kind, **{"max_epochs": 12, "distill": False} | parameters).fit(X, y, time=time, groups=groups)

    return fit


@pytest.fixture(scope="module")
def model(fit):
    return fit(PAST, rising(PAST) + 0.3 * noise(DAYS))


def test_a_trend_is_continued_and_then_damped(model):
    assert np.sqrt(np.mean((model.predict(FUTURE) - rising(FUTURE)) ** 2)) < 0.4  # a flat forecast has 1.3
    same_day = FUTURE.iloc[[0] * 4].assign(date=FUTURE["date"][0] + pd.to_timedelta([0, 1461, 29220, 58440], unit="D"))
    now, soon, late, later = model.predict(same_day)
    assert now + 4 < soon < now + 12
    assert later == pytest.approx(late, abs=0.5)


def test_intervals_cover_later_rows_and_widen_with_the_distance(model):
    low, high = model.predict_interval(FUTURE).T
    truth = rising(FUTURE) + 0.3 * noise(len(FUTURE))
    assert np.mean((low < truth) & (truth < high)) > 0.8
    widths = [
        np.diff(model.predict_interval(PAST.assign(date=PAST["date"] + pd.Timedelta(days=1461 * n)))).mean()
        for n in range(3)
    ]
    assert widths[0] < 0.95 * widths[1] < 0.95**2 * widths[2]


def test_only_the_later_rows_are_held_out(model):
    is_held_out = ~np.isnan(model.oof_prediction_)
    assert not is_held_out[: DAYS // 2].any()
    assert is_held_out[-DAYS // 3 :].all()


def test_a_stored_model_and_its_explanations_forecast_alike(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    for copy in (xpnn.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict_interval(FUTURE), model.predict_interval(FUTURE))
    rows = FUTURE[::50]
    np.testing.assert_allclose(model.baseline_ + model.explain(rows).sum(axis=1), model.predict(rows), atol=1e-6)
    np.testing.assert_allclose([model.predict(row)[0] for row in rows.to_dict("records")], model.predict(rows))


def test_onnx_forecasts_alike(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    xpnn.to_onnx(model, tmp_path / "model.onnx")
    seconds = (FUTURE["date"] - pd.Timestamp(0)).dt.total_seconds()
    inputs = {name: values.to_numpy()[:, None] for name, values in FUTURE.assign(date=seconds).items()}
    (predicted,) = onnxruntime.InferenceSession(str(tmp_path / "model.onnx")).run(None, inputs)
    np.testing.assert_allclose(predicted[:, 0], model.predict(FUTURE), atol=1e-4)


def test_a_student_forecasts_as_its_ensemble_does(fit, model):
    student = fit(PAST, rising(PAST) + 0.3 * noise(DAYS), distill=True)
    far = pd.concat([FUTURE, FUTURE.assign(date=FUTURE["date"] + pd.Timedelta(days=1000))])
    assert student.distilled_
    assert np.abs(student.predict(far) - model.predict(far)).mean() < 0.1
    widths = [np.diff(each.predict_interval(far)) for each in (student, model)]
    assert np.abs(np.log(widths[0] / widths[1])).mean() < 0.15


def test_growth_that_multiplies_is_learned_on_that_scale_unless_a_loss_is_named(fit):
    def sales(X):
        return np.exp((X["date"] - pd.Timestamp("2020-01-01")).dt.days / 500) * X["shop"].map({"a": 1, "b": 3, "c": 9})

    y = sales(PAST) * np.exp(0.05 * noise(DAYS))
    free, held = (fit(PAST, y, loss=loss).predict(FUTURE) / sales(FUTURE) for loss in ("auto", "squared_error"))
    assert np.abs(np.log(free)).mean() < min(0.08, 0.85 * np.abs(np.log(held)).mean())


def test_a_trend_in_rare_events_is_continued(fit):
    X = pd.DataFrame({"date": np.arange(5000)})
    rates = np.exp(-2 - X["date"].to_numpy() / 2000)
    model = fit(X[:4000], np.random.default_rng(0).poisson(rates[:4000]), max_epochs=2)
    assert 0.6 < model.predict(X[4000:]).sum() / rates[4000:].sum() < 1.5


def test_the_newest_rows_are_learned(fit):
    X = PAST.assign(shop=np.where(np.arange(DAYS) > 0.9 * DAYS, PAST["shop"].replace("a", "new"), PAST["shop"]))
    model = fit(X, X["x"] + 4.0 * (X["shop"] == "new"))
    assert np.mean(model.predict(FUTURE.assign(shop="new")) - model.predict(FUTURE.assign(shop="b"))) > 2.5


def test_a_holiday_is_learned_from_the_day_of_the_year(fit):
    X = table(np.arange(2200))
    model = fit(X, 0.3 * noise(len(X)) - 8.0 * X["date"].dt.strftime("%m-%d").isin(["05-01", "07-04", "12-25"]))
    eve, holiday = model.predict(X[:2].assign(date=pd.to_datetime(["2026-07-03", "2026-07-04"])))
    assert holiday < eve - 3


def test_no_feature_holds_a_later_target(fit):
    """Each of many batches lasts a few days and has a level of its own, which only its later rows could give away."""
    batches = np.arange(DAYS) // 6
    X, y = PAST.assign(shop=[f"batch {n}" for n in batches]), noise(DAYS)[batches]
    out_of_fold = fit(X, y).oof_prediction_
    is_held_out = ~np.isnan(out_of_fold)
    assert np.corrcoef(out_of_fold[is_held_out], y[is_held_out])[0, 1] < 0.35


def test_with_groups_the_held_out_rows_are_later_and_of_other_groups(fit):
    customers = np.random.default_rng(3).integers(45, size=DAYS)
    X, y = PAST.assign(shop=[f"customer {n}" for n in customers]), noise(45)[customers]
    alone, grouped = (fit(X, y, groups=groups).oof_prediction_ for groups in (None, customers))
    assert np.isnan(grouped[: DAYS // 2]).all()
    assert np.nanmean((alone - y) ** 2) < 0.3 * y.var() < 0.5 * np.nanmean((grouped - y) ** 2)


def test_an_array_only_orders_the_validation(fit):
    X = PAST.drop(columns="date")
    model = fit(X, X["x"] > 0, "Classifier", time=-np.arange(DAYS))
    assert np.isnan(model.oof_prediction_[DAYS // 2 :]).all()
    assert not np.isnan(model.oof_prediction_[: DAYS // 3]).any()
    assert model.score(FUTURE.drop(columns="date"), FUTURE["x"] > 0) > 0.9


@pytest.mark.parametrize(
    "times",
    [
        np.arange(40) // 20,
        np.where(np.arange(40) % 3, np.arange(40), np.nan),
        np.r_[np.zeros(39), 1],
        pd.date_range("2024-01-01", periods=40, tz="Asia/Tokyo"),
        pd.date_range("2024-01-01", periods=40).strftime("%d/%m/%Y"),
    ],
)
def test_a_time_may_be_coarse_or_text_or_have_gaps(fit, times):
    X = PAST[:40].assign(date=times)
    for time in ("date", X["date"]):
        model = fit(X, np.exp(X["x"]), time=time, max_epochs=1)
        assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("slip", ["2202-01-06", "1900-01-01"])
def test_slips_in_a_few_dates_do_not_end_the_trend(fit, slip):
    X = PAST.assign(date=PAST["date"].where(PAST.index % 50 != 5, pd.Timestamp(slip)))
    model = fit(X, rising(PAST) + 0.3 * noise(DAYS))
    assert np.sqrt(np.mean((model.predict(FUTURE) - rising(FUTURE)) ** 2)) < 0.5


@pytest.mark.parametrize(
    "times",
    [pd.date_range("2020-03-01", periods=330).strftime("%Y%m%d").astype(int), pd.Categorical(np.arange(330) // 10)],
)
def test_a_trend_is_continued_from_days_as_numbers_and_from_a_categorical_dtype(fit, times):
    X, y = pd.DataFrame({"date": times}), np.arange(330) / 30 - 5
    model = fit(X[:300], y[:300] + 0.3 * noise(300))
    assert np.abs(model.predict(X[300:]) - y[300:]).max() < 0.7


def test_a_trend_that_a_few_groups_share_is_not_taken_for_luck(fit):
    model = fit(PAST, rising(PAST) + 0.3 * noise(DAYS), groups=np.arange(DAYS) % 9)
    assert np.sqrt(np.mean((model.predict(FUTURE) - rising(FUTURE)) ** 2)) < 0.7


def test_a_jump_after_one_cut_does_not_flatten_the_other_effects(fit):
    model = fit(PAST, PAST["x"] + 6.0 * (PAST.index > 0.85 * DAYS) + 0.3 * noise(DAYS))
    assert np.mean(model.predict(FUTURE.assign(x=1.0)) - model.predict(FUTURE.assign(x=-1.0))) > 1.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "day"}, "no column of X"),
        ({"time": np.zeros(DAYS)}, "fewer than two different values"),
        ({"time": np.arange(5)}, "time"),
        ({"time": "shop"}, "time"),
        ({"time": "date", "X_val": PAST, "y_val": PAST["x"]}, "Add X_val to X"),
    ],
)
def test_a_time_that_cannot_order_the_rows_is_refused(quick, options, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(PAST, PAST["x"], **options)


def test_without_time_much_later_dates_get_one_warning(quick, tmp_path):
    model = quick(distill=False).fit(PAST, rising(PAST))
    model.save(tmp_path / "model.safetensors")
    for each in (model, xpnn.load(tmp_path / "model.safetensors")):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            each.predict(FUTURE[:30])
            assert not caught
            each.predict(FUTURE)
            each.predict(FUTURE)
        assert ["time='date'" in str(warning.message) for warning in caught] == [True]
        assert caught[0].filename == __file__
