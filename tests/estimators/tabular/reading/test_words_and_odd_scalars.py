"""A word among numbers or dates is a gap and a category, and every way of passing a value gives one answer."""

import datetime as dt
import decimal
import json

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpnn
from tests.estimators.tabular.reading.test_schema import in_onnx, through_json
from xpnn.estimators.tabular.reading.contents import schema_contents

OTHER, NO_WORD = 0, 1
DAYS = pd.date_range("2021-01-13", periods=12, freq="9D")
AGES = [*map(str, range(20, 60)), *["Unknown"] * 3, *["<18"] * 3, "call Ada Byron", "Ada, born 1815"]


@pytest.mark.parametrize(
    ("texts", "values", "word"),
    [
        *((["31", "45", "27"], [31, 45, 27], word) for word in ("Unknown", "-", "**", "Lifetime", "inf")),
        ([f"${n},250" for n in range(1, 13)], range(1250, 13000, 1000), "#DIV/0!"),
        (DAYS.strftime("%m/%d/%y"), DAYS, "pending"),
        (DAYS.strftime("%Y-%m-%d"), DAYS, "2024-02-31"),
    ],
)
def test_a_word_is_a_gap_and_a_category(learn, matrix, texts, values, word):
    column = [*texts, None, *[word] * 3]
    (schema, found), (other, expected) = learn(column), learn([*values, *[None] * 4])
    assert schema.kinds == other.kinds
    np.testing.assert_array_equal(found[:, :-1], expected)
    assert found[:, -1].tolist() == [NO_WORD] * (len(texts) + 1) + [2] * 3
    assert {feature.column for feature in schema.features} == {0}
    np.testing.assert_array_equal(matrix(through_json(schema), column), found)


def test_at_prediction_a_word_has_no_digit_or_was_seen(learn, matrix):
    schema = through_json(learn(AGES)[0])
    found = matrix(schema, ["<18", "UNKNOWN", "refused", "Ada, born 1815"])
    assert found.tolist() == [[0, 1, 2], [0, 1, 3], [0, 1, OTHER], [0, 1, OTHER]]
    for X in ({"a": "<21"}, {"a": ["30", "Unknown", "<21"] * 20}):
        with pytest.raises(ValueError, match="Column 'a' is read as numbers, but it holds '<21'"):
            schema.matrix(X, "Model")


def test_a_rare_word_is_not_stored(learn):
    stored = json.dumps(schema_contents(learn(AGES)[0])[0])
    assert "Unknown" in stored
    assert "Ada" not in stored


def test_a_word_in_a_column_that_was_complete_gets_a_warning(learn):
    schema = learn([1.0, 2.0, 6.0])[0]
    with pytest.warns(UserWarning, match="Column 'a' holds 'large'.*read as gaps"):
        assert schema.matrix({"a": "large"}, "Model").tolist() == [[0]]


@pytest.mark.parametrize("values", [[1.0, 2.0, None], ["red", "blue", None]])
def test_a_column_that_arrives_empty_in_a_large_batch_gets_a_warning(learn, values):
    schema, sparse = through_json(learn(values * 3)[0]), learn(values * 3 + [None] * 50)[0]
    with pytest.warns(UserWarning, match="Column 'a' is empty in all 200 rows"):
        schema.matrix({"a": [None] * 200}, "Model")
    # Any other warning is an error.
    schema.matrix({"a": [None] * 40}, "Model")
    schema.matrix({"a": [None] * 200 + values}, "Model")
    sparse.matrix({"a": [None] * 200}, "Model")


@pytest.mark.parametrize("patterns", [("%d/%m/%Y", "%d/%m/%Y %H:%M"), ("%b %d, %Y", "%d %B %Y", "%m/%d/%y")])
def test_dates_may_be_in_several_formats_that_agree(learn, patterns):
    texts = [day.strftime(pattern) for day in DAYS for pattern in patterns]
    np.testing.assert_array_equal(learn(texts)[1], learn(DAYS.repeat(len(patterns)))[1])


@pytest.mark.parametrize(("learned", "new"), [(["2003-04", "2004-05"], "2012-13"), (["2.1.10", "3.2.11"], "4.0.10")])
def test_a_new_season_or_version_is_a_new_category(learn, matrix, learned, new):
    assert matrix(learn(learned * 3)[0], [new]).tolist() == [[OTHER]]


def test_durations_as_categories_match_in_any_unit(learn, matrix):
    waits = pd.to_timedelta([1, 26], "h")
    for learned in (waits, waits.to_pytimedelta()):
        schema, expected = learn(pd.Series(np.tile(learned, 3), dtype=learned.dtype), ["a"])
        for values in (waits.as_unit("s"), waits.to_pytimedelta(), waits.to_numpy().astype("m8[m]")):
            records = [{"a": value} for value in values]
            np.testing.assert_array_equal(schema.matrix(records, "Model"), expected[:2])
            np.testing.assert_array_equal(matrix(schema, values), expected[:2])


def test_a_long_code_that_was_rounded_is_matched_or_refused(learn, matrix):
    codes = [2**60, 2**60 + 1, 2**61 + 1]
    exact = learn(codes * 3, ["a"])[0]
    for X in ({"a": float(codes[1])}, {"a": np.array(codes * 20, float)}):
        with pytest.raises(ValueError, match="Column 'a' holds 1.15.*float"):
            exact.matrix(X, "Model")
    rounded, expected = learn([*map(float, codes[1:] * 3)], ["a"])
    np.testing.assert_array_equal(matrix(rounded, codes[1:]), expected[:2])


def test_a_tensors_scalar_is_its_value_and_a_longer_tensor_is_refused(learn):
    torch = pytest.importorskip("torch")
    for declared in (None, ["a"]):
        schema, expected = learn([1.5, 2.0] * 3, declared)
        records = [{"a": value} for value in torch.tensor([1.5, 2.0] * 3, requires_grad=True)]
        np.testing.assert_array_equal(schema.matrix(records, "Model"), expected)
        np.testing.assert_array_equal(learn(records, declared)[1], expected)
        with pytest.raises(TypeError, match="Column 'a' holds a Tensor"):
            schema.matrix({"a": torch.ones(2), "b": 1}, "Model")


def disguises(value):
    """Other objects that mean the same."""
    if value is None:
        return [None, np.nan, pd.NA, pd.NaT, " ", np.array(np.nan), np.ma.masked, pa.scalar(None)]
    common = [value, str(value), np.array(value), pa.scalar(value)]
    if isinstance(value, float):
        return [*common, np.float32(value), np.array(value, np.float16), decimal.Decimal(value)]
    return [*common, pd.Timestamp(value), np.datetime64(value)] if isinstance(value, dt.date) else common


NUMBERS = st.integers(-400, 400).map(lambda n: n / 4)
DATES = st.dates(dt.date(1960, 1, 1), dt.date(2040, 1, 1))
WORDS = st.sampled_from([None, "Unknown", "-", "pending", "never seen"])


@pytest.fixture(scope="module")
def exported(quick, tmp_path_factory):
    """A model that has been through a file, and its session in ONNX Runtime."""
    words, folder = ["Unknown", "-", "pending", None] * 3, tmp_path_factory.mktemp("model")
    X = {"a": [*np.arange(12.0), *words], "a_word": [*DAYS.date, *words], "grade": [*[1.0, 2.5, 4.0] * 4, *words]}
    model = quick(categorical_features=["grade"], distill=True, max_epochs=10).fit(X, np.arange(24.0))
    model.save(folder / "model.safetensors")
    xpnn.to_onnx(model, folder / "model.onnx")
    return xpnn.load(folder / "model.safetensors"), onnxruntime.InferenceSession(str(folder / "model.onnx"))


@pytest.mark.filterwarnings("ignore:.*time=")  # dates far beyond the training rows
@settings(max_examples=40)
@given(
    st.lists(st.tuples(NUMBERS | WORDS, DATES | WORDS, st.sampled_from([1.0, 2.5, 7.0]) | WORDS), min_size=1), st.data()
)
def test_a_table_its_records_and_onnx_give_one_answer(exported, rows, data):
    (model, session), mixed = exported, exported[0]._schema
    X = pd.DataFrame(rows, columns=mixed.names, dtype=object)
    expected = mixed.matrix(pd.concat([X] * 33)[:99], "Model")[: len(X)]
    records = [
        {name: data.draw(st.sampled_from(disguises(value))) for name, value in zip(X, row, strict=True)} for row in rows
    ]
    np.testing.assert_allclose(mixed.matrix(records, "Model"), expected, atol=1e-6)
    np.testing.assert_allclose(mixed.matrix((records * 33)[:99], "Model")[: len(X)], expected, atol=1e-6)

    words = X.map(lambda value: value if isinstance(value, str) else "")
    values = X.where(words == "")
    grades = X["grade"].map(lambda value: f"{value:g}" if isinstance(value, float) else value)
    columns = [values["a"].astype(float), words["a"], pd.to_datetime(values["a_word"]), words["a_word"], grades]
    names, found = in_onnx(mixed, columns)
    assert names == ["a", "a_word_", "a_word", "a_word_word", "grade"]
    np.testing.assert_allclose(found, expected, atol=1e-5)

    columns[2] = (columns[2] - pd.Timestamp(0)).dt.total_seconds()
    columns[4] = grades.fillna("")
    feed = {name: column.to_numpy()[:, None] for name, column in zip(names, columns, strict=True)}
    for predicted in (model.predict(records), session.run(None, feed)[0][:, 0]):
        np.testing.assert_allclose(predicted, model.predict(X), atol=1e-4)
