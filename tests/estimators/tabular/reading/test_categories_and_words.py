"""Categories match by value, free text becomes features, and nothing rare is kept."""

import datetime as dt
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeClassifier

from xpnn.estimators.tabular.reading.contents import schema_contents

BIG = 2**60
NEW = "never seen"


@pytest.mark.parametrize(
    ("learned", "given", "same_as"),
    [
        (["01067", "02000", "K1A"], [1067, 2000], ["01067", "02000"]),
        ([1067, 2000, 10115], ["01067", "2000.0"], [1067, 2000]),
        (["250.10", "038", "V45"], [250.1, 38.0], ["250.10", "038"]),
        (pd.date_range("2020-01-01", periods=3), ["2020-01-01"], [dt.datetime(2020, 1, 1)]),
        ([True, False], [1, 0.0], [True, False]),
        ([1, 0], [True, False], [1, 0]),
        ([0.1, 0.2], np.float32([0.2, 0.1]), [0.2, 0.1]),
        ([0.1, 0.2], np.float32([0.2, 0.1]).astype(float), [0.2, 0.1]),
        (np.float32([0.1, 0.2]), [0.2, 0.1], np.float32([0.2, 0.1])),
        (["Yes", "No", "Straße"], ["yes", " NO", "STRASSE", "Ｙｅｓ."], ["Yes", "No", "Straße", "Yes"]),
        (["Yes", "YES", "No"], ["yes"], [NEW]),
        (["07", "007", "x"], [7, "1e" + "9" * 20], [NEW, NEW]),
        ([BIG, 1, 2], [BIG + 1], [NEW]),
        ([2**24 + 1, 1], [2**24], [NEW]),
    ],
)
def test_a_category_is_known_in_another_spelling_if_only_one_fits(learn, matrix, learned, given, same_as):
    schema = learn(pd.Series(learned).repeat(3), ["a"])[0]
    expected = matrix(schema, same_as)
    assert (expected == 0).all() if NEW in list(same_as) else (expected >= 2).all()
    np.testing.assert_array_equal(matrix(schema, given), expected)


@pytest.mark.parametrize("values", [["0", "1", "2"], [3, 1, 2], ["01067", "1,5", "?"], [0.5, 1.5], ["12:30", "13:30"]])
def test_a_categorical_dtype_means_categories(learn, values):
    schema, found = learn(pd.Categorical(values * 3))
    assert schema.kinds == {"a": "category"}
    assert len(np.unique(found)) == len(values)
    texts = pa.array(list(map(str, values * 3))).dictionary_encode()
    for X in (pl.from_arrow(pa.table({"a": texts})), pa.table({"a": texts}).to_pandas(types_mapper=pd.ArrowDtype)):
        np.testing.assert_array_equal(learn(X)[1], found)


def test_a_categorical_dtype_that_holds_dates_means_dates(learn):
    times = pd.date_range("2020-01-01", periods=5)
    for values in (times, times.astype(str)):
        np.testing.assert_array_equal(learn(pd.Categorical(values))[1], learn(times)[1])


def test_a_value_outside_the_bins_is_a_gap_and_changes_no_other_row(learn, matrix):
    edges = [0, 10, 20, 30]
    schema, found = learn(pd.cut([5, 15, 25] * 3, edges))
    assert found[:3, 0].tolist() == [2, 3, 4]
    assert matrix(schema, pd.cut([5, 15, 25, 99], edges))[:, 0].tolist() == [2, 3, 4, 1]
    assert matrix(schema, pd.cut([25], np.array(edges, float)))[0] == matrix(schema, ["(20.0, 30.0]"])[0] == 4


WHOLE_NUMBERS = {
    "numpy": lambda values: pd.DataFrame({"a": [BIG + 9 if value is None else value for value in values]}),
    "nullable": lambda values: pd.DataFrame({"a": pd.array(values, "Int64")}),
    "unsigned": lambda values: pd.DataFrame({"a": pd.array(values, "UInt64")}),
    "arrow in pandas": lambda values: pd.DataFrame({"a": pd.array(values, "int64[pyarrow]")}),
    "object": lambda values: pd.DataFrame({"a": pd.Series(values, dtype=object)}),
    "polars": lambda values: pl.DataFrame({"a": values}),
    "polars, 128 bits": lambda values: pl.DataFrame({"a": pl.Series(values, dtype=pl.Int128)}),
    "arrow": lambda values: pa.table({"a": values}),
    "lists": lambda values: [[value] for value in values],
    "records": lambda values: [{"a": value} for value in values],
    "categorical": lambda values: pd.DataFrame({"a": pd.Categorical(values, [BIG, BIG + 1, BIG + 2, 2 * BIG])}),
}


@pytest.mark.parametrize("form", WHOLE_NUMBERS)
@pytest.mark.parametrize("repeats", [3, 20])
def test_long_whole_numbers_are_exact_as_categories_and_accepted_as_numbers(learn, form, repeats):
    X = WHOLE_NUMBERS[form]([BIG + 1, BIG, BIG + 2, 2 * BIG, None] * repeats)
    schema, found = learn(X, [0])
    assert len(np.unique(found[:5])) == 5
    np.testing.assert_array_equal(schema.matrix(X, "Model"), found)
    if form != "categorical":
        schema, found = learn(X)
        assert (schema.features[0].kind, schema.features[0].center) == ("number", BIG)
        assert found[3, 0] > found[0, 0]


def reviews(rows, seed=0):
    """Texts of filler words, of which a telling one decides the class."""
    rng = np.random.default_rng(seed)
    liked, shares = rng.random(rows) < 0.5, 1 / np.arange(1, 601)
    fillers = rng.choice([f"w{n}" for n in range(600)], (rows, 8), p=shares / shares.sum())
    telling = np.where(liked, rng.choice(["Great", "lovely!"], rows), rng.choice(["awful", "BROKEN."], rows))
    return [" ".join([*words, word]) for words, word in zip(fillers, telling, strict=True)], liked


def test_free_text_becomes_features_that_predict_new_rows(learn, matrix):
    (texts, liked), (new, truth) = reviews(600), reviews(100, seed=1)
    schema, found = learn(texts, y=liked)
    assert schema.kinds == {"a": "text"}
    assert found.shape[1] == 128
    assert RidgeClassifier().fit(found, liked).score(matrix(schema, new), truth) > 0.97
    assert not matrix(schema, [None, "", "unheard of"]).any()
    np.testing.assert_array_equal(learn(texts[::-1], y=liked[::-1])[1], found[::-1])


def test_the_features_of_a_few_words_are_their_tf_idf_weights(learn):
    rng = np.random.default_rng(0)
    texts = sorted({" ".join(rng.choice([f"word{n}" for n in range(20)], 12)) for _ in range(80)})
    expected = TfidfVectorizer(binary=True).fit_transform(texts).toarray()
    np.testing.assert_allclose(np.sort(learn(texts)[1]), 4 * np.sort(expected), rtol=1e-6)


def test_text_without_spaces_has_words_too(learn):
    texts = ["".join(row) for row in np.random.default_rng(0).choice(list("很好不错差坏快慢贵新旧"), (60, 30))]
    assert learn(texts)[0].kinds == {"a": "text"}


def test_nothing_that_is_in_fewer_than_three_rows_is_stored(learn):
    X = pd.DataFrame(
        {
            "email": [f"secret{n}@example.org" for n in range(600)],
            "town": ["Oslo", "Rome"] * 297 + ["secret town"] * 2 + [" Oslo ", "secret", "secret", "secret"],
            "note": [f"{text} secret{n // 2}" for n, text in enumerate(reviews(600)[0])],
            "account": [777_000_000 + n // 2 for n in range(600)],
        }
    )
    with pytest.warns(UserWarning, match="'account' is ignored although"):
        schema = learn(X, ["account"], weights=np.arange(600) < 599, y=reviews(600)[1])[0]
    assert schema.kinds == {"email": "ignored", "town": "category", "note": "text", "account": "ignored"}
    schema.matrix(X, "Model")
    for stored in (json.dumps(schema_contents(schema)[0]), repr(pickle.dumps(schema))):
        assert "Oslo" in stored
        assert not any(rare in stored for rare in ("secret", "777000", " Oslo "))
