"""What the schema promises holds for the estimators as a whole."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import xpnn


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_any_container_gives_the_same_predictions(raw, quick, kind):
    X, y = raw[0], raw[1] > 0
    model, records = quick(kind).fit(X, y), X.to_dict("records")
    predict = getattr(model, "predict_proba", model.predict)
    expected = predict(X)
    assert np.std(expected, axis=0).all()
    for other in (records, X.to_numpy(), pl.from_pandas(X), X.astype(str).mask(X.isna())):
        np.testing.assert_array_equal(predict(other), expected)
    np.testing.assert_allclose(predict(records[5]), expected[5:6], atol=1e-5)
    np.testing.assert_array_equal(quick(kind).fit(records, y).predict(X), model.predict(X))


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_an_empty_list_or_array_is_refused_for_having_no_rows(raw, quick, kind):
    model = quick(kind).fit(raw[0], raw[1] > 0)
    for empty in ([], (), np.array([]), raw[0].to_numpy()[:0]):
        with pytest.raises(ValueError, match="X is empty: it has no rows"):
            model.predict(empty)


def test_neither_a_pickle_nor_a_file_holds_a_rare_value(quick, tmp_path):
    rows = np.arange(600)
    X = pd.DataFrame(
        {
            "email": [f"secret{n}@example.org" if n > 9 else "shared@example.org" for n in rows],
            "note": [f"word{n % 5} and word{n % 7} secret{n // 2}" for n in rows],
        }
    )
    model = quick().fit(X, rows % 5 + 1000.0 * (rows == 77))
    model.save(tmp_path / "model.safetensors")
    for stored in (pickle.dumps(model), (tmp_path / "model.safetensors").read_bytes()):
        assert b"shared@" in stored
        assert b"secret" not in stored
    stranger = X.assign(email=X["email"].str.replace("secret", "nobody"))
    np.testing.assert_array_equal(xpnn.load(tmp_path / "model.safetensors").predict(stranger), model.predict(X))


def test_free_text_is_learned(quick):
    rng = np.random.default_rng(0)
    y = rng.choice(["lovely", "awful"], 500)
    fillers = rng.choice([f"w{n}" for n in range(300)], (500, 6))
    X = pd.DataFrame({"review": [" ".join([*words, word]) for words, word in zip(fillers, y, strict=True)]})
    assert quick("Classifier", max_epochs=10).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.95


def test_score_reads_y_as_fit_does(raw, quick):
    X, seconds = raw[0], np.round(raw[1] * 3600)
    expected = quick().fit(X, seconds).score(X, seconds)
    for y in (pd.to_timedelta(seconds, "s"), [f"{value:.1f}".replace(".", ",") for value in seconds]):
        assert quick().fit(X, y).score(X, y) == expected


@pytest.mark.parametrize("labels", [[" no", "yes "], [2**63, 2**63 + 1], [1, "a"]])
def test_labels_come_back_as_they_were(raw, quick, labels):
    X, y = raw[0], [labels[int(value > 0)] for value in raw[1]]
    model = quick("Classifier", max_epochs=12).fit(X, y)
    assert model.classes_.tolist() == labels
    assert np.mean([a == b for a, b in zip(model.predict(X).tolist(), y, strict=True)]) == model.score(X, y) > 0.7
