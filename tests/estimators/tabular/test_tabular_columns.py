"""Short text, vectors and numbers for days are learned, with one answer in tables, records, files and ONNX."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import xpnn
from xpnn.estimators.tabular.reading import Schema, Table


@pytest.fixture
def predict(tmp_path):
    """Gives a regressor's predictions for a column "a", having checked that every way to ask agrees."""

    def predict(model, cells, in_onnx=None):
        expected = model.predict(pd.DataFrame({"a": cells}))
        model.save(tmp_path / "model")
        for copy in (xpnn.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            np.testing.assert_allclose([copy.predict({"a": x})[0] for x in cells[:25]], expected[:25], atol=1e-5)
        if in_onnx is not None:
            xpnn.to_onnx(model, tmp_path / "model.onnx")
            found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"a": in_onnx})[0]
            np.testing.assert_allclose(found[:, 0], expected, atol=1e-5)
        shares = model.explain({"a": cells[1]})
        np.testing.assert_allclose(model.baseline_ + shares, [expected[1:2]], atol=1e-4)
        assert model.feature_importances_.tolist() == [1]
        return expected

    return predict


def kind(cells, y):
    return Schema.learn(Table(pd.DataFrame({"a": cells})), None, y=np.c_[y])[0].kinds["a"]


HINDI = "यह बहुत है और मैं को से कल आज घर पानी किताब लोग काम दिन रात नया बात"
THAI = "อาหาร ร้าน นี้ บริการ ราคา วัน ห้อง พัก คน ไป มา กิน น้ำ ข้าว รถ บ้าน"
TEXTS = {  # the two words that decide, the others, and what stands between them
    "shops": (["casino", "bakery"], [f"shop{n}" for n in range(5000)], " "),
    "tags": (["tag3", "tag30"], [f"tag{n}" for n in range(31, 300)], "|"),
    "letters": (["A", "7"], list("bcdefghijklmnopqrstuvwxyz"), ","),
    "Hindi": (["मिला", "मेला"], HINDI.split(), " "),
    "Thai": (["ดีมาก", "แย่มาก"], THAI.split(), ""),
    "cases": (["İYİ", "ΚΑΚΌΣ"], ["Été", "(x*", "ДОМ", "a.b", "好", "\\E\n", "❤️", "Straße", "٣،", *"abcdefgh"], " "),
}


@pytest.mark.parametrize("name", TEXTS)
def test_short_text_is_used_where_its_words_hold_up(quick, predict, name):
    (telling, others, separator), rng = TEXTS[name], np.random.default_rng(0)
    y = rng.integers(2, size=700)
    words = np.c_[rng.choice(others, (700, 1 if name == "shops" else 3)), np.take(telling, y)]
    texts = [separator.join(row) for row in rng.permuted(words, axis=1)]
    model = quick(max_epochs=4).fit(pd.DataFrame({"a": texts[:500]}), y[:500], groups=range(500))
    found = predict(model, [None, "?", *texts[500:]])
    assert roc_auc_score(y[500:], found[2:]) > 0.98
    assert kind(texts, rng.normal(size=700)) == "ignored"


def test_names_do_not_hold_up_by_the_second_visit_of_one_person():
    rng = np.random.default_rng(0)
    names = [f"Dr first{first} last{last}" for first, last in rng.integers(300, size=(1000, 2))]
    with pytest.warns(UserWarning, match="ignored although"):
        assert kind(np.repeat(list(set(names)), 2), np.repeat(rng.normal(size=len(set(names))), 2)) == "ignored"


def as_numbers(days, form):
    serial = (days - pd.Timestamp("1899-12-30")).days.to_numpy()
    return serial if form == "serial" else days.strftime("%Y%m%d").astype(int).to_numpy()


def test_each_day_of_two_centuries_is_read_as_pandas_reads_it_and_no_other_number():
    days = pd.date_range("1901-01-01", "2099-12-31")
    numbers, y = as_numbers(days, "digits"), np.c_[days.day_of_week]
    schema, found = Schema.learn(Table(numbers[:, None]), None, y=y)
    np.testing.assert_array_equal(found, Schema.learn(Table(days.to_frame()), None)[1])
    candidates = np.r_[1900_12_00:1901_04_00, 1999_12_00:2000_14_00, 2099_12_00:2100_02_00]
    assert candidates[~schema.fields[0].format.is_invalid(candidates)].tolist() == sorted({*candidates} & {*numbers})


@pytest.mark.parametrize("form", ["serial", "digits"])
def test_numbers_that_stand_for_days_give_the_model_of_those_days(quick, predict, form, tmp_path):
    days = pd.Timestamp("2019-01-01") + pd.to_timedelta(np.random.default_rng(0).permutation(800), "D")
    numbers, y = as_numbers(days, form), (days.day_of_week > 4) * 1.0
    model, dated = (
        quick(n_members=1, max_epochs=9, distill=False).fit(pd.DataFrame({"a": x[:600]}), y[:600])
        for x in (numbers, days)
    )
    found = predict(model, [None, *numbers[600:]], np.c_[[np.nan, *numbers[600:]]])[1:]
    np.testing.assert_allclose(found, dated.predict(pd.DataFrame({"a": days[600:]})), atol=1e-5)
    assert r2_score(y[600:], found) > 0.9
    if form == "digits":
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        for wrong in (20210229, 20211301, 20210100, 20210104.5, 0, "20210431", 22000101):
            with pytest.raises(Exception, match="Column 'a' holds a number that is no date"):
                session.run(None, {"a": np.array([[20210104], [wrong]], float)})
            for rows in (1, 40):
                with pytest.raises(ValueError, match=f"dates like 20210104, but it holds {wrong}"):
                    model.predict([{"a": wrong}] * rows)


@pytest.mark.parametrize("form", ["serial", "digits"])
def test_the_calendar_is_used_only_where_it_says_more_than_the_number(form):
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(1100, size=3000), "D")
    numbers, trend, noise = as_numbers(days, form), as_numbers(days, "serial") / 300 - 145, rng.normal(size=3000)
    assert kind(numbers, trend + noise + 2 * (days.month == 12)) == "date"
    assert kind(numbers.astype(str), trend + noise + (days.day_of_week == 0)) == "date"
    assert kind(as_numbers(days, "serial") + (hours := rng.random(3000)), noise + (hours < 0.25)) == "date"
    for y in (noise, trend, trend**2 + noise, rng.normal(size=10**5)[numbers % 10**5]):
        assert kind(numbers, y) == "number"


VECTORS = {
    "arrays": lambda V: pd.DataFrame({"a": list(V)}),
    "tuples": lambda V: pd.DataFrame({"a": list(map(tuple, V.tolist()))}),
    "records": lambda V: [{"a": row} for row in V.tolist()],
    "dict of lists": lambda V: {"a": V.tolist()},
    "dict of a matrix": lambda V: {"a": V},
    "polars lists": lambda V: pl.DataFrame({"a": V.tolist()}),
    "polars arrays": lambda V: pl.DataFrame({"a": V}),
    "arrow": lambda V: pa.table({"a": V.tolist()}),
    "arrow in pandas": lambda V: pa.table({"a": V.tolist()}).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("form", VECTORS)
def test_vectors_are_read_as_their_components_would_be(form):
    V = np.random.default_rng(0).normal(size=(50, 4)) * [1, 0, 1e6, 1e-3]
    expected, (schema, found) = Schema.learn(Table(V), None)[1], Schema.learn(Table(VECTORS[form](V)), None)
    assert schema.kinds == {"a": "vector"}
    np.testing.assert_array_equal(found, expected)
    for rows in (1, 4, 50):
        np.testing.assert_array_equal(schema.matrix(VECTORS[form](V[:rows]), "Model"), expected[:rows])


def test_vectors_with_gaps_are_learned_and_others_are_named(quick, predict):
    V = np.random.default_rng(0).normal(size=(400, 6)) * [1, 1, 0, 1, 1, 1]
    y = np.where(np.arange(400) % 10, V[:, 0] - V[:, 5], 3)
    V[::10], V[1, 1] = np.nan, np.nan
    cells = [None if n % 10 == 0 else row for n, row in enumerate(V)]
    model = quick(max_epochs=20, distill=True).fit(pd.DataFrame({"a": cells}), y)
    assert r2_score(y, predict(model, cells, V)) > 0.9
    assert model.explain(pd.DataFrame({"a": cells[:2]})).shape == (2, 1)
    for wrong, message in [
        ([V[2, :5]], "holds vectors of 5, but in fit vectors of 6"),
        ([1.5], "holds no vectors"),
        ([V[2], V[3, :5]], "vectors of 6 finite numbers, but not in row 1"),
        ([V[2], V[3] + np.inf], "not in row 1"),
        ([V[2], "unknown"], "not in row 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict([{"a": cell} for cell in wrong])


def test_vectors_stand_beside_other_columns_and_a_teacher_is_asked_about_them(quick):
    rng = np.random.default_rng(0)
    V, noise = rng.normal(size=(2, 300, 3))
    X = pd.DataFrame({"noise": list(noise[:, :2]), "pair": [("x", 1), (2, 3)] * 150, "a": list(V), "b": noise[:, 2]})
    teacher = make_pipeline(FunctionTransformer(lambda X: np.stack(X["a"])), LinearRegression()).fit(X, V.sum(axis=1))
    model = quick(n_members=1, max_epochs=15, distill=True).fit(X, V.sum(axis=1), teacher=teacher)
    assert list(model.column_kinds_.values()) == ["vector", "category", "vector", "number"]
    assert model.score(X, V.sum(axis=1)) > 0.95
    assert model.feature_importances_[2] > 0.8
    np.testing.assert_allclose(model.predict(X.iloc[5].to_dict()), model.predict(X)[5], atol=1e-5)


def test_only_so_many_columns_of_many_categories_get_learned_vectors(quick, monkeypatch):
    monkeypatch.setattr("xpnn.estimators.tabular.preprocessing.MOST_EMBEDDED_COLUMNS", 2)
    codes = np.random.default_rng(0).integers(60, size=(1500, 4))
    X = pd.DataFrame(codes, columns=list("abcd")).map("level {}".format)
    model = quick(n_members=1, max_epochs=10, distill=False).fit(X, codes[:, 3] % 2)
    vectors = {name[-2:] for name, W in model.network_.weights().items() if ".E" in name and len(W) == 4}
    assert vectors == {"E0", "E1"}
    assert model.score(X, codes[:, 3] % 2) > 0.8  # the mean targets still tell the last column's categories apart
