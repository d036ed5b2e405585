"""The MLP estimators among scikit-learn's tools, with what they add, and where scikit-learn's own go wrong."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.neural_network
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_expit, log_softmax
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import parametrize_with_checks

import xpnn
from xpnn import MLPClassifier, MLPRegressor
from xpnn.backend import to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SMALL = {"hidden_layer_sizes": (8,), "max_iter": 20, "learning_rate_init": 0.02, "random_state": 0}


def small(task, **params):
    """An estimator for the task, and the data."""
    name, X, y, needed = task
    return getattr(xpnn, name)(**SMALL | {"compile": False} | needed | params), X, y


def weights_of(mlp):
    return np.concatenate([to_numpy(array).ravel() for array in mlp.coefs_ + mlp.intercepts_])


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
    monkeypatch.setenv("XPNN_CACHE", str(tmp_path))
    mlp, X, y = small(tasks["one target"], hidden_layer_sizes=(13,), compile=True)  # a shape that no other test has
    mlp.fit(X[:45], y[:45]).predict(X[45:])
    programs = set(tmp_path.rglob("*.code"))
    GridSearchCV(mlp, {"alpha": [0, 1e-3, 1.0], "learning_rate_init": [1e-3, 0.5]}, cv=2, refit=False).fit(X, y)
    assert len(programs) == 2  # one trains, and one predicts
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


def test_a_chunk_may_lack_a_class_and_a_refit_may_have_others(tasks):
    mlp, X, y = small(tasks["multiclass"], warm_start=True)
    mlp.partial_fit(X[y == "a"], y[y == "a"], classes=["a", "b", "c"]).partial_fit(X[y != "a"], y[y != "a"])
    assert mlp.predict_proba(X).shape == (90, 3)
    assert mlp.set_params(warm_start=False).fit(X, y == "a").score(X, y == "a") > 0.8
    assert mlp.classes_.tolist() == [False, True]


def test_a_rate_set_between_chunks_takes_effect(tasks):
    mlp, X, y = small(tasks["one target"])
    before = weights_of(mlp.partial_fit(X, y))
    assert_allclose(weights_of(mlp.set_params(learning_rate_init=1e-12).partial_fit(X, y)), before, atol=1e-11)


def test_a_batch_whose_weights_are_all_zero_teaches_nothing(tasks, mlp_engine):
    options = {"solver": "sgd", "momentum": 0.0, "batch_size": 30, "shuffle": False, "tol": 0.0}
    mlp, X, y = small(tasks["multiclass"], **options, **mlp_engine)
    expected = weights_of(small(tasks["multiclass"], **options)[0].fit(X[30:], y[30:]))
    assert_allclose(weights_of(mlp.fit(X, y, np.arange(90) >= 30)), expected, atol=1e-10)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
def test_log_probabilities_stay_finite_and_right(tasks, kind):
    mlp, X, y = small(tasks[kind], hidden_layer_sizes=())
    Z = 1e5 * X @ mlp.fit(X, y).coefs_[0] + mlp.intercepts_[0]
    expected = log_softmax(Z, axis=1) if kind == "multiclass" else log_expit(np.c_[-Z, Z] if kind == "binary" else Z)
    assert expected.min() < -1e4
    assert_allclose(mlp.predict_log_proba(1e5 * X), expected, atol=1e-9)


@pytest.mark.parametrize(("rate", "message"), [(1e100, "non-finite"), (1e5, "diverged")])
@pytest.mark.parametrize("call", ["fit", "warm fit", "partial_fit"])
def test_a_diverged_fit_raises_and_the_model_stays_as_it_was(tasks, call, rate, message):
    mlp, X, y = small(tasks["one target"], solver="sgd", batch_size=45, max_iter=1, warm_start=call == "warm fit")
    twin = copy.deepcopy(mlp.fit(X, y))
    with pytest.raises(ValueError, match=message):
        getattr(mlp.set_params(learning_rate_init=rate), call.removeprefix("warm "))(X, y)
    mlp.set_params(learning_rate_init=twin.learning_rate_init)
    assert_array_equal(weights_of(mlp.partial_fit(X, y)), weights_of(twin.partial_fit(X, y)))
    assert (mlp.loss_curve_, mlp.t_) == (twin.loss_curve_, twin.t_)


def test_a_diverged_warm_fit_is_undone_in_a_network_that_was_rebuilt(tasks):
    mlp, X, y = small(tasks["one target"], solver="sgd", warm_start=True, activation="tanh", batch_size=89)
    before = mlp.fit(X, y).set_params(activation="identity", learning_rate_init=50.0).predict(X)
    with pytest.raises(ValueError, match="as it was"):
        mlp.fit(X, y)
    assert_array_equal(mlp.predict(X), before)


@pytest.mark.parametrize(("solver", "x_scale", "y_scale"), [("adam", 1e6, 1.0), ("lbfgs", 1.0, 1e9)])
def test_unscaled_data_is_not_taken_for_divergence(tasks, solver, x_scale, y_scale):
    mlp, X, y = small(tasks["one target"], solver=solver)
    assert np.isfinite(mlp.fit(x_scale * X, y_scale * y).loss_)


def test_lbfgs_steps_back_from_an_overflow():
    X = np.linspace(0, 1000, 50)[:, None]
    y = np.exp(X[:, 0] / 500)
    mlp = MLPRegressor("poisson", (), solver="lbfgs", max_iter=1, warm_start=True, alpha=0.0).fit(X / 1000, y)
    mlp.coefs_[0][:] = mlp.intercepts_[0][:] = 0  # from here the first trial step reaches e¹⁰⁰⁰
    assert_allclose(mlp.set_params(max_iter=200).fit(X, y).predict(X), y, rtol=1e-2)


def test_lbfgs_in_several_threads_leaves_the_thread_limits_as_they_were(tasks):
    mlp, X, y = small(tasks["one target"], solver="lbfgs")
    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before = threadpoolctl.threadpool_info()
        fits = list(pool.map(lambda _: weights_of(clone(mlp).fit(X, y)), range(8)))
        assert threadpoolctl.threadpool_info() == before
    assert_array_equal(fits, [fits[0]] * 8)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_ctrl_c_leaves_a_usable_model(tasks, solver, monkeypatch):
    def interrupt(line):
        if line.startswith("Iteration 3"):
            raise KeyboardInterrupt

    mlp, X, y = small(tasks["binary"], solver=solver)
    expected = clone(mlp).set_params(max_iter=3).fit(X, y)
    monkeypatch.setattr("builtins.print", interrupt)
    with pytest.warns(UserWarning, match="interrupted"):
        mlp.set_params(verbose=True).fit(X, y)
    assert mlp.n_iter_ == 3
    assert_array_equal(mlp.predict_proba(X), expected.predict_proba(X))


def test_warnings_point_at_the_caller(tasks):
    mlp, X, y = small(tasks["binary"], batch_size=1000)
    with pytest.warns((UserWarning, ConvergenceWarning)) as caught:
        mlp.fit(X, y)
    assert [(warning.category, warning.filename) for warning in caught] == [
        (UserWarning, __file__),
        (ConvergenceWarning, __file__),
    ]


@pytest.mark.parametrize(
    ("kind", "params", "arguments", "message"),
    [
        ("binary", {"activation": "rleu"}, {}, "Did you mean 'relu'"),
        ("binary", {"alpha": -1}, {}, "'alpha' parameter"),
        ("binary", {"dropout": 0.1, "solver": "lbfgs"}, {}, "not random"),
        ("binary", {"backend": "gpu"}, {}, "backend is 'gpu'"),
        ("binary", {"class_weight": {"1": 2.0}}, {}, "not among the classes"),
        ("binary", {}, {"sample_weight": np.linspace(-1, 1, 90)}, "negative"),
        ("binary", {}, {"sample_weight": np.zeros(90)}, "all zero"),
        ("binary", {}, {"X_val": np.ones((2, 5))}, "go together"),
        ("binary", {}, {"X_val": np.ones((2, 5)), "y_val": [0, 2]}, "`y_val` has classes not in"),
        ("binary", {}, {"X_val": np.ones((2, 5)), "y_val": ["0", "1"]}, "`y_val` has classes not in"),
        ("multilabel", {"class_weight": "balanced"}, {}, "one class per example"),
        ("one target", {"loss": "poisson"}, {}, "negative"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_model(tasks, kind, params, arguments, message):
    mlp, X, y = small(tasks[kind], **params)
    with pytest.raises(ValueError, match=message):
        mlp.fit(X, y, **arguments)
    with pytest.raises(NotFittedError):
        mlp.predict(X)
