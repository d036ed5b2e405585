"""Tables as people have them: the same one in any container gives the same model, and what is unclear is refused."""

import datetime as dt
import decimal
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

TEXT = ["colour", "id"]


def in_polars(X):
    columns = {name: [None if pd.isna(value) else value for value in X[name]] for name in X}
    return pl.DataFrame(columns | {"when": X["when"].to_numpy()})


def csv(X, **options):
    return io.BytesIO(X.to_csv(index=False, **options).encode())


FORMS = {
    "string": lambda X: X.astype(dict.fromkeys(TEXT, "string")),
    "category": lambda X: X.astype(dict.fromkeys(TEXT, "category")),
    "spare categories": lambda X: X.astype({"colour": pd.CategoricalDtype(["red", "pink", "green", "blue"], True)}),
    "nullable": lambda X: X.convert_dtypes().astype({"member": "boolean"}),
    "object": lambda X: X.astype(object),
    "decimal": lambda X: X.assign(size=X["size"].map(decimal.Decimal)),
    "dates": lambda X: X.assign(when=X["when"].dt.date),
    "periods": lambda X: X.assign(when=X["when"].dt.to_period("D")),
    "time zone": lambda X: X.assign(when=X["when"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "dates that say UTC": lambda X: X.assign(when=X["when"].dt.strftime("%Y-%m-%d %H:%M:%S UTC")),
    "padded": lambda X: X.assign(colour=" " + X["colour"].fillna("")),
    "odd index": lambda X: X.set_axis([5] * len(X)),
    "polars": in_polars,
    "polars categorical": lambda X: in_polars(X).cast(dict.fromkeys(TEXT, pl.Categorical)),
    "polars enum": lambda X: in_polars(X).cast({"colour": pl.Enum(["red", "green", "blue"]), "when": pl.Date}),
    "array": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
    "csv": lambda X: pd.read_csv(csv(X)),
    "csv as text": lambda X: pd.read_csv(csv(X), dtype=str),
    "csv with American dates": lambda X: pd.read_csv(csv(X, date_format="%m/%d/%Y")),
    "csv in polars": lambda X: pl.read_csv(csv(X, date_format="%d.%m.%Y")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_model(raw, quick, form):
    X, y = raw
    expected, other = quick().fit(X, y).predict(X), FORMS[form](X)
    assert np.std(expected) > 0
    model = quick().fit(other, y)
    np.testing.assert_array_equal(model.predict(other), expected)
    np.testing.assert_array_equal(model.predict(X), expected)


def test_columns_are_taken_for_what_they_hold_and_are_left_alone(raw, quick):
    X, y = raw
    X = X.assign(wait=pd.to_timedelta(X["rooms"], unit="h"), at=[dt.time(hour) for hour in X["rooms"]])
    X = X.assign(grade=X["rooms"].astype("category"), ticket=["A/5 21171", "113803", "373450"] * 40)
    before = X.copy()
    kinds = quick().fit(X, y).column_kinds_
    assert [name for name in X if kinds[name] == "category"] == ["colour", "id", "grade", "ticket"]
    assert {name: kind for name, kind in kinds.items() if kind not in ("category", "number")} == {
        "when": "date",
        "nothing": "empty",
    }
    pd.testing.assert_frame_equal(X, before)


def test_columns_are_matched_by_name_and_a_missing_one_is_named(raw, quick):
    X, y = raw
    model = quick().fit(X, y)
    np.testing.assert_array_equal(model.predict(X.iloc[:, ::-1].assign(extra=[[1]] * len(X))), model.predict(X))
    with pytest.raises(ValueError, match=r"lacks the columns \['rooms'\].*X calls 'Rooms '"):
        model.predict(X.rename(columns={"rooms": "Rooms "}))


def test_a_single_row_whose_dtypes_were_guessed_anew_gives_the_same_prediction(raw, quick):
    X, y = raw
    model = quick(categorical_features=["rooms"]).fit(X, y)
    row = int(np.argmax(X["colour"].isna() & X["age"].isna()))
    alone = pd.DataFrame([X.iloc[row].to_dict()]).assign(age=None, colour=np.nan).astype({"rooms": float, "when": str})
    assert model.predict(alone) == pytest.approx(model.predict(X)[row], rel=1e-12)


@pytest.mark.parametrize(
    ("learned", "given", "same_as"),
    [
        (["01067", "02000", "K1A"], [1067, 2000], ["01067", "02000"]),
        ([1067, 2000, 10115], ["01067", "2000.0"], [1067, 2000]),
        (["250.10", "038", "V45"], [250.1, 38.0], ["250.10", "038"]),
        (pd.date_range("2020-01-01", periods=3), ["2020-01-01"], [dt.datetime(2020, 1, 1)]),
        (["07", "007", "x"], [7, "1e" + "9" * 20], ["new", "new"]),
        ([2**60, 1, 2], [2**60 + 1], ["new"]),
    ],
)
def test_a_category_is_known_in_another_spelling_unless_that_is_ambiguous(quick, learned, given, same_as):
    codes = np.arange(60) % 3
    model = quick(categorical_features=["a"]).fit(pd.DataFrame({"a": learned}).iloc[codes], codes)
    np.testing.assert_array_equal(
        model.predict(pd.DataFrame({"a": given})), model.predict(pd.DataFrame({"a": same_as}))
    )


@pytest.mark.parametrize("dtype", [object, "string", "category", "polars"])
@pytest.mark.parametrize("stray", ["?", "3,5", "1,234", "1.234,50", "1 234", "$12", "15%", "n/a", "twelve"])
def test_text_that_is_nearly_all_numbers_is_refused_until_it_is_declared(quick, stray, dtype):
    values = [*map(str, range(7)), stray, *map(str, range(12))]
    X = pl.DataFrame({"price": values}) if dtype == "polars" else pd.DataFrame({"price": values}, dtype=dtype)
    with pytest.raises(ValueError, match=r"'price'.*\(row 7\).*to_numeric.*categorical_features=\['price'\]") as error:
        quick().fit(X, np.arange(20))
    assert repr(stray) in str(error.value)
    if dtype == "polars":
        assert quick(categorical_features=["price"]).fit(X, np.arange(20)).column_kinds_ == {"price": "category"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,25", "3,0"] * 4, "'1,5'"),
        ([f"{size}.5 mm" for size in range(20)], "'0.5 mm'"),
        (["1", "?", "?", "2", "?", "?"] * 2, r"'\?' \(row 1\)"),
        (["10115", "01067", "80331"] * 4, "'01067'.*a number or a code"),
        (pd.Categorical(["1", "2", "3"] * 4), "a number or a code"),
        (["01/02/2024", "03/04/2024"] * 6, "%d/%m/%Y or %m/%d/%Y"),
        (["2024-01-31"] * 11 + ["2024-02-31"], r"'2024-02-31' \(row 11\)"),
        (["2024-01-31"] * 11 + ["?"], r"dates.*'\?' \(row 11\)"),
        ([1.0] * 11 + [-np.inf], r"-inf \(row 11\)"),
        (["1"] * 11 + ["inf"], r"inf \(row 11\)"),
    ],
)
def test_a_column_without_one_clear_reading_is_named(quick, values, message):
    with pytest.raises(ValueError, match=f"Column 'a'.*{message}"):
        quick().fit(pd.DataFrame({"a": values}), np.arange(len(values)))


@pytest.mark.parametrize(
    "values", [["1.2.3", "1.10.0"], ["10.0.0.1", "192.168.0.12"], ["2", "3", "4", "5more"], ["36 months", "60 months"]]
)
def test_text_that_only_resembles_numbers_or_dates_is_categories(quick, values):
    X = pd.DataFrame({"a": values * 5})
    assert quick().fit(X, np.arange(len(X))).column_kinds_ == {"a": "category"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": "large"}, "'size' is read as numbers, but it holds 'large'"),
        ({"size": np.inf}, "'size' holds inf"),
        ({"when": 20200101}, "'when' holds numbers, but in fit it held dates"),
        ({"when": "soon"}, "'when' is read as dates"),
    ],
)
def test_a_column_that_has_changed_its_kind_is_named(raw, quick, change, message):
    X, y = raw
    with pytest.raises(ValueError, match=message):
        quick().fit(X, y).predict(X.assign(**change))


@pytest.mark.parametrize("features", ["rooms", ["rooms"], 1, [1], np.arange(9) == 1])
def test_categorical_features_are_names_positions_or_a_mask(raw, quick, features):
    assert quick(categorical_features=features).fit(*raw).column_kinds_["rooms"] == "category"


def test_what_is_no_table_is_refused(raw, quick):
    X, y = raw
    for table, message in [
        (X[["size", "size"]], "several columns named 'size'"),
        (in_polars(X).lazy(), "collect"),
        (X.assign(tags=[["a"]] * len(X)), "'tags' holds a list"),
        (scipy.sparse.eye_array(len(X)), "toarray"),
        (X[[]], "0 columns"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            quick().fit(table, y)
    with pytest.raises(ValueError, match="names 'room', which is no column.*'rooms'"):
        quick(categorical_features=["room"]).fit(X, y)


def test_what_is_masked_is_a_gap(quick):
    X, y = np.arange(24.0).reshape(12, 2), np.arange(12)
    masked, gappy = np.ma.masked_array(X, X % 5 == 0), np.where(X % 5 == 0, np.nan, X)
    np.testing.assert_array_equal(quick().fit(masked, y).predict(masked), quick().fit(gappy, y).predict(gappy))


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series, lambda y: pd.Series(y, dtype="Int64")])
def test_a_gap_in_y_is_named(raw, quick, kind, container):
    with pytest.raises(ValueError, match="y has a gap .* in row 3"):
        quick(kind).fit(raw[0], container([0, 1, 0, None] + [1] * 116))


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_infinity_in_y_is_named(raw, quick, kind):
    with pytest.raises(ValueError, match=r"y holds inf \(row 2\)"):
        quick(kind).fit(raw[0], [0, 1, np.inf] + [1] * 117)


@pytest.mark.parametrize(
    "labels",
    [[" no", "yes "], [False, True], [-7, 2**60 + 1], [1.0, 2.0], [dt.date(2020, 1, 1), dt.date(2021, 1, 1)], [1, "a"]],
)
def test_labels_of_any_type_come_back_as_they_were(raw, quick, labels):
    X, quantity = raw
    y = pd.Series([labels[int(value > 0)] for value in quantity])
    model = quick("Classifier", max_epochs=12).fit(X, y)
    assert [(type(label), label) for label in model.classes_.tolist()] == [(type(label), label) for label in labels]
    assert np.mean(model.predict(X) == y.to_numpy()) == model.score(X, y) > 0.7


def test_the_score_takes_weights_and_new_labels_but_not_text_for_numbers(raw, quick):
    X, y = raw[0], pd.Series(np.arange(120) % 2, dtype=object)
    model, weights = quick("Classifier").fit(X, y), np.arange(120)
    y[100] = 7
    assert model.score(X, y, weights) == pytest.approx(np.average(model.predict(X) == y, weights=weights))
    with pytest.raises(ValueError, match=r"y holds '0'.*classes are \[0, 1\]"):
        model.score(X, y.astype(str))
