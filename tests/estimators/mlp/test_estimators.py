"""The MLP estimators among scikit-learn's tools, with what they add."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.neural_network
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import parametrize_with_checks

import xpnn
from tests.estimators.small_mlps import SMALL, small, weights_of
from xpnn import MLPClassifier, MLPRegressor
from xpnn.backend import to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([MLPClassifier(compile=False), MLPRegressor(compile=False)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_importing_xpnn_needs_no_scikit_learn_and_an_estimator_names_the_extra():
    program = "import sys; sys.modules['sklearn'] = sys.modules['scipy'] = None\nfrom xpnn import *\n"
    program += "print('imported', flush=True)\nfrom xpnn import MLPClassifier"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert result.stdout.strip() == "imported"
    assert "xpnn[sklearn]" in result.stderr


def test_searching_cross_validating_and_calibrating_give_scikit_learns_results(tasks):
    _, X, y, _ = tasks["multiclass"]

    def results(kind, jobs):
        pipeline = make_pipeline(StandardScaler(), kind(**SMALL))
        search = GridSearchCV(
            pipeline, {"mlpclassifier__alpha": [1e-4, 30.0]}, cv=2, n_jobs=jobs, scoring="neg_log_loss"
        )
        calibrated = CalibratedClassifierCV(pipeline, cv=2).fit(X, y)
        scores = search.fit(X, y).cv_results_["mean_test_score"]
        return np.concatenate([scores, cross_val_score(pipeline, X, y, cv=2), calibrated.predict_proba(X).ravel()])

    assert_allclose(results(MLPClassifier, -1), results(sklearn.neural_network.MLPClassifier, 1), atol=1e-6)


def test_a_search_over_alpha_and_the_rate_compiles_once(tasks, tmp_path, monkeypatch):
    code_cache = pytest.importorskip("xpnn.engines.cpu.runtime.code_cache")
    monkeypatch.setenv("XPNN_CACHE", str(tmp_path))
    mlp, X, y = small(tasks["one target"], hidden_layer_sizes=(13,), compile=True)  # a shape that no other test has
    known = code_cache._program.cache_info().misses
    mlp.fit(X[:45], y[:45]).predict(X[45:])
    programs = set(tmp_path.rglob("*.code"))
    GridSearchCV(mlp, {"alpha": [0, 1e-3, 1.0], "learning_rate_init": [1e-3, 0.5]}, cv=2, refit=False).fit(X, y)
    assert code_cache._program.cache_info().misses - known == 2  # one trains, and one predicts
    assert programs
    assert set(tmp_path.rglob("*.code")) == programs


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_skl2onnx_ships_a_converted_pipeline(tasks):
    skl2onnx, onnxruntime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    mlp, X, y = small(tasks["multiclass"])
    pipeline, X = make_pipeline(StandardScaler(), mlp), X.astype(np.float32)
    converted = make_pipeline(pipeline.fit(X, y)[0], mlp.to_sklearn())
    model = skl2onnx.to_onnx(converted, X[:1], options={"zipmap": False})
    labels, probabilities = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": X})
    assert_array_equal(labels, pipeline.predict(X))
    assert_allclose(probabilities, pipeline.predict_proba(X), atol=1e-5)


def test_the_network_saves_and_loads(tasks, tmp_path):
    mlp, X, y = small(tasks["multiclass"], dropout=0.1)
    mlp.fit(X, y).network_.save(tmp_path / "net.safetensors")
    assert_allclose(xpnn.load(tmp_path / "net.safetensors").predict(X), mlp.predict_proba(X))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda mlp: pickle.loads(pickle.dumps(mlp))])
def test_a_copy_goes_on_exactly_as_its_twin(tasks, engine_name, duplicate):
    mlp, X, y = small(tasks["multiclass"], dropout=0.2, batch_size=32, compile=engine_name == "compiled")
    twin = duplicate(mlp.fit(X, y))
    for each in (mlp, twin):
        each.coefs_[0][0] = 0
        each.partial_fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])
    assert_array_equal(weights_of(twin), weights_of(mlp))
    assert twin.loss_curve_ == mlp.loss_curve_
    assert not np.shares_memory(twin.coefs_[0], mlp.coefs_[0])


def by_hand(mlp, X):
    return (np.maximum(X @ mlp.coefs_[0] + mlp.intercepts_[0], 0) @ mlp.coefs_[1] + mlp.intercepts_[1]).ravel()


def test_weights_can_be_edited_replaced_put_back_and_pruned(tasks):
    mlp, X, y = small(tasks["one target"])
    mlp.fit(X, y).coefs_[0][:2] = 0
    edited, put_aside = mlp.predict(X), mlp.coefs_
    assert_allclose(edited, by_hand(mlp, X))

    mine = np.ones((5, 8))
    mlp.coefs_ = [mine, put_aside[1]]
    assert_allclose(mlp.predict(X), by_hand(mlp, X))
    mine *= -1
    assert_allclose(pickle.loads(pickle.dumps(mlp)).predict(X), by_hand(mlp, X))
    assert_allclose(mlp.network_.predict(X)[:, 0], by_hand(mlp, X))
    mlp.coefs_ = put_aside
    assert_array_equal(mlp.predict(X), edited)

    mlp.coefs_[0], mlp.coefs_[1] = mlp.coefs_[0][:, :3], mlp.coefs_[1][:3]
    with pytest.raises(ValueError, match="do not fit together"):
        mlp.predict(X)
    mlp.intercepts_[0] = mlp.intercepts_[0][:3]
    assert_allclose(mlp.predict(X), by_hand(mlp, X))
    assert mlp.partial_fit(X, y).network_.widths == (5, 3, 1)


def test_training_goes_on_from_assigned_weights_and_keeps_the_optimizers_memory(tasks):
    ours, X, y = small(tasks["one target"])
    theirs = sklearn.neural_network.MLPRegressor(**SMALL)
    for mlp in (ours, theirs):
        mlp.coefs_ = [0.5 * W for W in mlp.fit(X, y).coefs_]
        mlp.partial_fit(X, y)
    assert_allclose(weights_of(ours), weights_of(theirs), atol=1e-10)


def test_a_new_fit_leaves_the_last_ones_weights_alone(tasks):
    mlp, X, y = small(tasks["one target"])
    net, predicted = mlp.fit(X, y).network_, mlp.predict(X)
    mlp.fit(X, -y)
    assert_array_equal(net.predict(X)[:, 0], predicted)


@pytest.mark.parametrize("kind", ["binary", "multilabel", "one target"])
def test_arrays_of_the_back_end_go_in_and_come_out(tasks, mlp_engine, xp, kind):
    options = {"early_stopping": True} | ({"class_weight": "balanced"} if kind == "binary" else {})
    plain, X, y = small(tasks[kind], **options)
    mlp, weights = small(tasks[kind], **options, **mlp_engine)[0], np.linspace(1, 2, 90)
    mlp.fit(xp.asarray(X), xp.asarray(y), xp.asarray(weights))
    plain.fit(X, y, weights)
    for method in ("predict", "predict_proba", "predict_log_proba"):
        if hasattr(mlp, method):
            answer = getattr(mlp, method)(xp.asarray(X))
            assert type(answer) is type(xp.asarray(X))
            assert_allclose(to_numpy(answer), getattr(plain, method)(X), atol=1e-8)
    assert mlp.score(xp.asarray(X), xp.asarray(y)) == pytest.approx(plain.score(X, y))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_feature_names_are_checked_and_raise_no_false_warning(tasks, frame):
    mlp, X, y = small(tasks["multiclass"], early_stopping=True)
    table = frame(dict(zip("abcde", X.T, strict=True)))
    assert_allclose(mlp.fit(table, y).predict_proba(table), clone(mlp).fit(X, y).predict_proba(X))
    assert mlp.fit(table, y, X_val=table, y_val=y).feature_names_in_.tolist() == list("abcde")
    with pytest.raises(ValueError, match="same order"):
        mlp.predict(table[list("bacde")])
    with pytest.raises(ValueError, match="NaN"):
        mlp.predict(frame({name: [np.nan] for name in "abcde"}))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        mlp.predict(X)


@pytest.mark.parametrize(
    "dtypes", ["float64", {"a": int}, {"a": bool}, {"a": "Int64"}, pd.SparseDtype(float, 0)], ids=str
)
def test_a_large_frame_of_any_numbers_is_predicted_as_its_array_is(tasks, dtypes):
    mlp, X, y = small(tasks["multiclass"])
    large = np.random.default_rng(0).normal(size=(3000, 5))
    large[:, 0] = large[:, 0] > 0
    expected = clone(mlp).fit(X, y).predict_proba(large)
    mlp.fit(pd.DataFrame(X, columns=list("abcde")), y)
    frame = pd.DataFrame(large, columns=list("abcde"), index=large[:, 1]).astype(dtypes)
    assert_allclose(mlp.predict_proba(frame), expected)
    assert_array_equal(mlp.predict(frame), mlp.classes_[expected.argmax(axis=1)])
    with pytest.raises(ValueError, match="NaN"):
        mlp.predict(frame.assign(b=frame["b"].shift()))


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_validation_data_is_scored_and_not_trained_on(tasks, solver):
    mlp, X, y = small(tasks["multiclass"], solver=solver)
    weights = np.linspace(0, 5, 30)
    mlp.fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:], sample_weight_val=weights)
    assert len(mlp.validation_loss_curve_) == mlp.n_iter_
    expected = log_loss(y[60:], mlp.predict_proba(X[60:]), sample_weight=weights)
    assert mlp.validation_loss_curve_[-1] == pytest.approx(expected)
    assert_array_equal(weights_of(mlp), weights_of(clone(mlp).fit(X[:60], y[:60])))


def test_a_pipeline_can_transform_the_validation_data(tasks):
    mlp, X, y = small(tasks["multiclass"])
    X = 100 * X
    with sklearn.config_context(enable_metadata_routing=True):
        steps = StandardScaler(), mlp.set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(*steps, transform_input=["X_val"]).fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
    assert mlp.validation_loss_curve_[-1] == pytest.approx(log_loss(y[60:], pipeline.predict_proba(X[60:])))


def test_early_stopping_uses_the_given_validation_data(tasks):
    mlp, X, y = small(tasks["one target"], early_stopping=True, n_iter_no_change=2)
    mlp.fit(X[:60], y[:60], X_val=X[60:], y_val=-y[60:])
    assert (mlp.n_iter_, mlp.t_) == (4, 4 * 60)
    assert mlp.score(X[60:], -y[60:]) == pytest.approx(mlp.validation_scores_[0])


@pytest.mark.parametrize("class_weight", ["balanced", {"a": 5.0, "b": 0.5, "c": 1.0}])
def test_class_weights_act_as_sample_weights(tasks, class_weight):
    mlp, X, y = small(tasks["multiclass"])
    expected = weights_of(mlp.fit(X, y, compute_sample_weight(class_weight, y)))
    assert_allclose(weights_of(mlp.set_params(class_weight=class_weight).fit(X, y)), expected, atol=1e-10)


def test_dropout_changes_training_alone(tasks):
    mlp, X, y = small(tasks["one target"], dropout=0.5, shuffle=False)
    assert_allclose(mlp.fit(X, y).predict(X), by_hand(mlp, X))
    assert_allclose(mlp.to_sklearn().predict(X), by_hand(mlp, X))
    assert mlp.loss_ > 1.2 * clone(mlp).set_params(dropout=0.0).fit(X, y).loss_


@pytest.mark.parametrize(("loss", "level"), [("absolute_error", 0.5), (xpnn.losses.Quantile(0.9), 0.9)])
def test_our_other_losses_and_activations(loss, level):
    y = np.random.default_rng(0).exponential(size=200)
    mlp = MLPRegressor(
        loss, activation="gelu", n_iter_no_change=np.inf, **SMALL | {"max_iter": 200, "learning_rate_init": 0.01}
    )
    assert mlp.fit(np.zeros((200, 1)), y).predict([[0.0]])[0] == pytest.approx(np.quantile(y, level), rel=0.1)
    with pytest.raises(ValueError, match="lacks the activation 'gelu'"):
        mlp.to_sklearn()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_lone_short_fit_does_without_the_compiler_and_the_fits_of_a_search_use_it():
    code_cache = pytest.importorskip("xpnn.engines.cpu.runtime.code_cache")
    X, y = load_iris(return_X_y=True)

    def programs_asked_for(mlp):
        code_cache._program.cache_clear()
        mlp.fit(X, y)
        return code_cache._program.cache_info().misses

    lone = MLPClassifier(random_state=0)
    on_another_process = pickle.loads(pickle.dumps(clone(lone)))
    assert [programs_asked_for(mlp) for mlp in (lone, clone(lone), on_another_process)] == [0, 1, 1]
    assert_allclose(lone.coefs_[0], on_another_process.coefs_[0], atol=1e-9)
