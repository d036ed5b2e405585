"""A fitted model in use: records, files and ONNX."""

import copy
import datetime as dt

import numpy as np
import pandas as pd
import pytest

import xpnn
from xpnn.engines import compiling, running
from xpnn.serialization import storage


def test_nothing_compiles_after_a_batch_and_a_row_and_a_record_is_predicted_as_in_its_table(raw, quick, monkeypatch):
    X, y = raw
    eager = quick().fit(X, y)
    model = copy.deepcopy(eager).set_params(compile="auto")
    model.predict(X[:3])
    model.predict(X[:1])
    monkeypatch.setattr(compiling, "graph_of", None)
    monkeypatch.setattr(xpnn.Dense, "forward", None)
    records = X.to_dict("records")
    found = [model.predict(rows) for rows in (records[0], records[:2], X[:33], pd.concat([X] * 10))]
    monkeypatch.undo()
    for predictions in found:
        np.testing.assert_allclose(predictions, np.resize(eager.predict(X), len(predictions)), rtol=1e-9)


def test_a_first_record_does_not_wait_for_the_compiler_but_the_next_call_does(six, monkeypatch):
    eager, record = six[0], six[1][:1].to_dict("records")[0]
    model, traced, graph_of = copy.deepcopy(eager).set_params(compile="auto"), [], running.graph_of
    monkeypatch.setattr(running, "graph_of", lambda *given: traced.append(None) or graph_of(*given))
    for traces in (0, 1, 1):
        np.testing.assert_allclose(model.predict(record), eager.predict(record), rtol=1e-9)
        assert len(traced) == traces


def test_a_compiled_student_gives_a_row_the_same_bits_in_any_batch_and_keeps_large_units(raw, quick):
    X, y = raw
    eager = quick(n_members=1, distill=True).fit(X, 1e9 + y)
    model = copy.deepcopy(eager).set_params(compile="auto")
    predictions = model.predict(pd.concat([X, X]))
    np.testing.assert_allclose(predictions[: len(X)], eager.predict(X), rtol=0, atol=1e-5)
    np.testing.assert_array_equal(predictions[len(X) :], predictions[: len(X)])
    np.testing.assert_array_equal([model.predict(record)[0] for record in X[:9].to_dict("records")], predictions[:9])


def test_a_saved_regressor_comes_back_whole(raw, quick, tmp_path):
    X, y = raw[0].rename(columns={"size": ("a", 1), "rooms": 7}), raw[1]
    model = quick(loss="poisson", categorical_features=np.array([7])).fit(X, np.c_[np.exp(y), X[7]])
    model.save(tmp_path / "model")
    loaded = xpnn.load(tmp_path / "model")
    for method in ("predict", "predict_interval", "explain"):
        np.testing.assert_array_equal(getattr(loaded, method)(X[:3]), getattr(model, method)(X[:3]))
    for name in ("column_kinds_", "feature_importances_", "validation_errors_", "baseline_"):
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name))
    np.testing.assert_equal(loaded.get_params(), model.get_params())
    assert not hasattr(loaded, "oof_prediction_")


def test_columns_of_any_name_go_through_skops(raw, quick):
    skops = pytest.importorskip("skops.io")
    X = raw[0].rename(columns={"size": ("a", 1), "rooms": None, "age": pd.Timestamp("2020-01-01")})
    stored = skops.dumps(model := quick().fit(X, raw[1]))
    loaded = skops.loads(stored, trusted=skops.get_untrusted_types(data=stored))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.column_kinds_ == model.column_kinds_


@pytest.mark.parametrize(
    "labels", [[False, True], [2**70, 2**70 + 1], [dt.date(2024, 1, 1), dt.date(2025, 1, 1)], pd.interval_range(0, 2)]
)
def test_a_saved_classifier_keeps_its_labels(quick, tmp_path, labels):
    X, y = np.arange(20.0)[:, None], pd.Series([labels[row // 10] for row in range(20)])
    model = quick("Classifier", n_members=1, class_weight={labels[0]: 2}).fit(X, y)
    model.save(tmp_path / "model")
    loaded = xpnn.load(tmp_path / "model")
    assert loaded.classes_.tolist() == list(labels)
    assert loaded.class_weight == model.class_weight
    assert loaded.predict(X).tolist() == model.predict(X).tolist()


def more_categories(document):
    def edit(value):
        if isinstance(value, list) and value[:1] == ["categories"]:
            value[1]["list"] *= 2
        for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            edit(each)

    edit(document["contents"])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda document: document["attributes"].update(n_outputs_=2), "do not suit 2 targets"),
        (lambda document: document["attributes"].update(_server=1), "replace the estimator's _server"),
        (lambda document: document["contents"]["dict"].pop(1), "lacks 'network'"),
        (more_categories, "valid estimator"),
    ],
)
def test_a_file_whose_parts_do_not_fit_is_refused(six, tmp_path, edit, message):
    six[0].save(path := tmp_path / "model")
    arrays, document = storage.read(path, "estimator")
    edit(document)
    storage.write(path, "estimator", arrays, document)
    with pytest.raises(xpnn.FileFormatError, match=message):
        xpnn.load(path)


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_onnx_runtime_predicts_what_the_model_does(quick, tmp_path, kind):
    runtime = pytest.importorskip("onnxruntime")
    rng = np.random.default_rng(0)
    cell = rng.integers(60, size=900)
    X = pd.DataFrame({"price": cell / 10, "town": [f"t{i % 7}" for i in cell], "size": rng.lognormal(0, 2, 900)})
    y = rng.poisson(3, 60)[cell]
    X.loc[::9, "size"] = np.nan
    model = quick(kind, **{"loss": "poisson"} if kind == "Regressor" else {})
    xpnn.to_onnx(model.fit(X, y if kind == "Regressor" else y.astype(str)), tmp_path / "model.onnx")
    new = X[:50].assign(price=X["price"] + 0.03)
    first, *others = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {c: new[[c]].to_numpy() for c in X})
    if kind == "Regressor":
        np.testing.assert_allclose(first[:, 0], model.predict(new), rtol=1e-6)
    else:
        assert first.tolist() == model.predict(new).tolist()
        np.testing.assert_allclose(others[0], model.predict_proba(new), rtol=1e-6)


def test_a_row_of_a_data_frame_is_one_record(six):
    model, X = six
    np.testing.assert_array_equal(model.predict(X.iloc[7]), model.predict(X.iloc[[7]]))
    np.testing.assert_array_equal(model.explain(X.iloc[7]), model.explain(X.iloc[[7]]))


def test_another_currency_is_refused_with_advice_that_keeps_the_column(quick):
    model = quick().fit(pd.DataFrame({"tax": [f"${n},000.00" for n in range(1, 41)]}), np.arange(40.0))
    with pytest.raises(ValueError, match="€3,000.00.*Write it in that unit"):
        model.predict({"tax": "€3,000.00"})
