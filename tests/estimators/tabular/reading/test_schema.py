"""The same table in any container gives the same matrix, from a schema that survives a file and ONNX."""

import datetime as dt
import decimal
import enum
import io
import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from xpnn.estimators.tabular.reading.contents import schema_contents, schema_from
from xpnn.estimators.tabular.reading.onnx import prepend_schema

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
    "arrow in pandas": lambda X: in_polars(X).cast({"when": pl.Date}).to_pandas(use_pyarrow_extension_array=True),
    "sparse column": lambda X: X.astype({"age": pd.SparseDtype(float)}),
    "object": lambda X: X.astype(object),
    "decimal": lambda X: X.assign(size=X["size"].map(decimal.Decimal)),
    "dates": lambda X: X.assign(when=X["when"].dt.date),
    "periods": lambda X: X.assign(when=X["when"].dt.to_period("D")),
    "padded": lambda X: X.assign(colour=" " + X["colour"].fillna("")),
    "odd index": lambda X: X.set_axis([5] * len(X)),
    "polars": in_polars,
    "polars categorical": lambda X: in_polars(X).cast(dict.fromkeys(TEXT, pl.Categorical)),
    "polars enum": lambda X: in_polars(X).cast({"colour": pl.Enum(["red", "green", "blue"]), "when": pl.Date}),
    "arrow": pa.Table.from_pandas,
    "array": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
    "records": lambda X: X.to_dict("records"),
    "records from JSON": lambda X: json.loads(X.astype({"when": str}).to_json(orient="records", double_precision=2)),
    "csv": lambda X: pd.read_csv(csv(X)),
    "csv as text": lambda X: pd.read_csv(csv(X), dtype=str),
    "csv with decimal commas": lambda X: pd.read_csv(csv(X, sep=";", decimal=","), sep=";"),
    "csv with American dates": lambda X: pd.read_csv(csv(X, date_format="%m/%d/%Y")),
    "csv in polars": lambda X: pl.read_csv(csv(X, date_format="%d.%m.%Y")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_matrix(raw, learn, form):
    X = raw[0]
    expected, other = learn(X)[1], FORMS[form](X)
    schema, found = learn(other)
    np.testing.assert_array_equal(found, expected)
    for table in (other, X, other[:7], X[:7]):
        np.testing.assert_array_equal(schema.matrix(table, "Model"), expected[: len(table)])


def test_one_record_and_a_dict_of_columns_are_tables(raw, learn):
    X = raw[0]
    schema, expected = learn(X)
    np.testing.assert_array_equal(schema.matrix(X.iloc[3].to_dict() | {"extra": [1]}, "Model"), expected[3:4])
    np.testing.assert_array_equal(schema.matrix(X.to_dict("list"), "Model"), expected)


def test_columns_are_taken_for_what_they_hold_and_are_left_alone(raw, learn):
    X = raw[0]
    X = X.assign(wait=pd.to_timedelta(X["rooms"], unit="h"), at=[dt.time(hour) for hour in X["rooms"]], word="same")
    X = X.assign(grade=X["rooms"].astype("category"), ticket=["A/5 21171", "113803", "373450"] * 40)
    before = X.copy()
    kinds = learn(X)[0].kinds
    assert [name for name in X if kinds[name] == "category"] == ["colour", "grade", "ticket"]
    assert [name for name in X if kinds[name] == "ignored"] == ["constant", "nothing", "id", "word"]
    assert [name for name in X if kinds[name] == "date"] == ["when"]
    pd.testing.assert_frame_equal(X, before)


def test_columns_are_matched_by_name_and_a_missing_one_is_named(raw, learn):
    X = raw[0]
    schema, expected = learn(X)
    np.testing.assert_array_equal(schema.matrix(X.iloc[:, -2::-1].assign(extra=[[1]] * len(X)), "Model"), expected)
    renamed = X.rename(columns={"rooms": "Rooms "})
    for table in (renamed, renamed.iloc[0].to_dict()):
        with pytest.raises(ValueError, match=r"lacks the columns \['rooms'\].*X calls 'Rooms '"):
            schema.matrix(table, "Model")
    with pytest.raises(ValueError, match="Record 1 lacks 'rooms'"):
        schema.matrix([X.iloc[0].to_dict(), renamed.iloc[0].to_dict()], "Model")
    with pytest.raises(ValueError, match="fitted on an array"):
        learn(X.to_numpy())[0].matrix(X.iloc[0].to_dict(), "Model")


def test_each_feature_names_its_column(raw, learn):
    X = raw[0]
    schema = learn(X)[0]
    assert [schema.names[feature.column] for feature in schema.features][:6] == [*X.columns[:5], "age"]


@pytest.mark.parametrize("features", ["rooms", ["rooms"], 1, [1], np.arange(9) == 1])
def test_categorical_features_are_names_positions_or_a_mask(raw, learn, features):
    assert learn(raw[0], features)[0].kinds["rooms"] == "category"


def test_what_is_no_table_is_refused(raw, learn):
    X = raw[0]
    for table, message in [
        (X[["size", "size"]], "several columns named 'size'"),
        (in_polars(X).lazy(), "collect"),
        (X.assign(tags=[["a"]] * len(X)), "'tags' holds a list"),
        (in_polars(X).with_columns(tags=["a"]), "'tags' holds a list"),
        (X.assign(z=1j), "Complex data"),
        (scipy.sparse.eye_array(len(X)), "toarray"),
        (scipy.sparse.dok_array((3, 3)), "toarray"),
        (X[[]], "0 columns"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            learn(table)
    with pytest.raises(ValueError, match="names 'room', which is no column.*'rooms'"):
        learn(X, ["room"])


def test_what_is_masked_is_a_gap(learn):
    X = np.arange(24.0).reshape(12, 2)
    np.testing.assert_array_equal(learn(np.ma.masked_array(X, X % 5 == 0))[1], learn(np.where(X % 5, X, np.nan))[1])


def through_json(schema):
    document, arrays = schema_contents(schema)
    return schema_from(json.loads(json.dumps(document)), arrays)


def test_a_schema_survives_json(raw, learn):
    X = raw[0].assign(price=lambda X: X["rooms"].map("{},5 €".format), when=lambda X: X["when"].dt.strftime("%d/%m/%Y"))
    X["note"] = [" ".join(row) for row in np.random.default_rng(0).choice([f"w{n}" for n in range(200)], (120, 12))]
    schema, expected = learn(X, ["rooms"])
    copy = through_json(schema)
    assert (copy.kinds, copy.features, copy.kinds["note"]) == (schema.kinds, schema.features, "text")
    np.testing.assert_array_equal(copy.matrix(X, "Model"), expected)


def in_onnx(schema, columns):
    """The matrix as ONNX Runtime computes it, from the columns in their order."""
    shape = ["batch", max(len(schema.features), 1)]
    X, output = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in ("X", "output"))
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["X"], ["output"])], "network", [X], [output])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=8)
    onnx.checker.check_model(model := prepend_schema(schema, model), full_check=True)
    session, feed = onnxruntime.InferenceSession(model.SerializeToString()), {}
    for given, column in zip(session.get_inputs(), columns, strict=True):
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        is_text = given.type == "tensor(string)"
        feed[given.name] = (column.fillna("").to_numpy(object) if is_text else column.to_numpy(float))[:, None]
    return list(feed), session.run(None, feed)[0]


def test_onnx_gives_the_same_matrix(raw, learn):
    X = raw[0].assign(
        colour=lambda X: " " + X["colour"], share=lambda X: X["rooms"] / 10, big=lambda X: 2**60 + X["rooms"]
    )
    X["when"] += pd.to_timedelta(np.arange(120) * 1234, "s") - pd.Timedelta(days=18_600)
    schema = learn(X, ["rooms", "share", "member", "big"])[0]
    X = X.astype({"rooms": float, "share": "float32", "big": str})
    X.loc[:3, "colour"], X.loc[:1, "rooms"] = ["RED", "pink", None, "blue"], [np.nan, 77]
    X.loc[5, ["when", "size"]] = None
    names, found = in_onnx(schema, [X[name] for name in X])
    assert names == list(X)
    np.testing.assert_allclose(found, schema.matrix(X, "Model"), atol=1e-5)
    assert in_onnx(learn(X[["id"]])[0], [X["id"]])[1].tolist() == [[0]] * 120


def test_onnx_refuses_free_text_by_name(learn):
    with pytest.raises(ValueError, match=r"\['a'\] hold free text"):
        in_onnx(learn([f"word{n % 5} and word{n % 7} {n} " * 3 for n in range(40)])[0], [])


@pytest.mark.parametrize(
    "names",
    [
        *(["", " "], ["X", "output"], ["xpnn/X", "xpnn/schema/0"], ["^a.*$", "*"], ['"\n', "名前"], [1, 0], [1, "1"]),
        *([None, np.nan], [True, False], [("a", 1), ("a", 2)], [0.5, b"a"], list(pd.date_range("2020", periods=2))),
        list(enum.Enum("Name", "first second")),
    ],
    ids=str,
)
def test_any_name_that_a_frame_allows_works(learn, names):
    columns = [pd.Series(np.arange(40.0)), pd.Series(["a", "b"] * 20)]
    expected = learn(pd.concat(columns, axis=1))[1]
    frames = [pd.concat(columns, axis=1).set_axis(pd.Index(names, dtype=object), axis=1)]
    if all(isinstance(name, str) for name in names):
        frames.append(pl.DataFrame(dict(zip(names, map(list, columns), strict=True))))
    for X in frames:
        schema = through_json(learn(X, [names[1]])[0])
        for table in (X, X[:2], frames[0].iloc[:, ::-1], [dict(zip(names, (0, "a"), strict=True))]):
            np.testing.assert_array_equal(schema.matrix(table, "Model"), expected[: len(table)])
        np.testing.assert_array_equal(in_onnx(schema, columns)[1], expected)
