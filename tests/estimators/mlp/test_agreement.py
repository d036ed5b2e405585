"""The same parameters and seed give scikit-learn's model."""

import itertools

import numpy as np
import pytest
import scipy.sparse
import sklearn.neural_network
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import xpnn
from xpnn.backend import to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

KINDS = ["binary", "multiclass", "multilabel", "one target", "three targets", "counts"]
SMALL = {"hidden_layer_sizes": (7, 4), "max_iter": 8, "batch_size": 32, "alpha": 0.1, "random_state": 0}
WEIGHTS = np.random.default_rng(1).uniform(0, 3, 90)


def pair(task, options=None, **params):
    """Our estimator and scikit-learn's, and the data."""
    name, X, y, needed = task
    params = SMALL | needed | params
    ours = getattr(xpnn, name)(**params, **options or {"compile": False})
    return ours, getattr(sklearn.neural_network, name)(**params), X, y


def assert_same_model(ours, theirs, X, tolerance=1e-9):
    if ours.solver == "lbfgs":  # its line search passes the rounding of scikit-learn's log(1 − p) on to the weights
        tolerance *= 100
    assert (ours.n_iter_, ours.t_, ours.n_layers_) == (theirs.n_iter_, theirs.t_, theirs.n_layers_)
    assert (ours.n_outputs_, ours.out_activation_) == (theirs.n_outputs_, theirs.out_activation_)
    for mine, expected in zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True):
        assert_allclose(to_numpy(mine), expected, rtol=0, atol=tolerance, strict=True)
    for name in ("loss_", "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"):
        if (expected := getattr(theirs, name, None)) is None:
            assert getattr(ours, name, None) is None
        else:
            assert_allclose(getattr(ours, name), expected, rtol=tolerance, atol=tolerance)
    if hasattr(theirs, "classes_"):
        assert_array_equal(ours.classes_, theirs.classes_, strict=True)
        assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=10 * tolerance, strict=True)
    else:
        assert_allclose(ours.predict(X), theirs.predict(X), atol=10 * tolerance, strict=True)


# With L-BFGS and several targets, scikit-learn's loss and gradient disagree. That case has a test of its own.
@pytest.mark.parametrize(
    ("solver", "kind"),
    [case for case in itertools.product(["adam", "sgd", "lbfgs"], KINDS) if case != ("lbfgs", "three targets")],
)
@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
def test_every_solver_activation_and_kind_of_target(tasks, solver, activation, kind):
    ours, theirs, X, y = pair(tasks[kind], solver=solver, activation=activation)
    assert_same_model(ours.fit(X, y), theirs.fit(X, y), X)


@pytest.mark.parametrize(
    ("kind", "solver", "activation", "weights"),
    [
        ("binary", "adam", "relu", None),
        ("multiclass", "sgd", "tanh", WEIGHTS),
        ("multilabel", "lbfgs", "logistic", WEIGHTS),
        ("three targets", "adam", "relu", WEIGHTS),
        ("counts", "lbfgs", "tanh", None),
    ],
)
def test_every_back_end_and_engine(tasks, mlp_engine, kind, solver, activation, weights):
    ours, theirs, X, y = pair(tasks[kind], mlp_engine, solver=solver, activation=activation)
    assert_same_model(ours.fit(X, y, weights), theirs.fit(X, y, weights), X)


@pytest.mark.parametrize("kind", ["binary", "one target"])
def test_a_whole_fit_with_the_defaults(tasks, kind):
    name, X, y, _ = tasks[kind]
    ours, theirs = (getattr(module, name)(random_state=3).fit(X, y) for module in (xpnn, sklearn.neural_network))
    assert_same_model(ours, theirs, X)


@pytest.mark.parametrize(
    "params",
    [
        {"shuffle": False},
        {"batch_size": "auto"},
        {"hidden_layer_sizes": 3},
        {"hidden_layer_sizes": ()},
        {"beta_1": 0.0, "beta_2": 0.5, "epsilon": 1e-2},
        {"max_iter": 99, "tol": 0.01, "n_iter_no_change": 2},
        {"solver": "sgd", "momentum": 0.0},
        {"solver": "sgd", "nesterovs_momentum": False},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.3},
        {"solver": "sgd", "learning_rate": "adaptive", "max_iter": 99, "tol": 0.1, "n_iter_no_change": 1},
        {"solver": "lbfgs", "max_fun": 4},
    ],
    ids=str,
)
def test_every_parameter(tasks, params):
    ours, theirs, X, y = pair(tasks["multiclass"], **params)
    assert_same_model(ours.fit(X, y), theirs.fit(X, y), X)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_early_stopping_and_a_warm_start_after_it(tasks, kind, weights):
    rules = {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 3, "warm_start": True}
    ours, theirs, X, y = pair(tasks[kind], learning_rate_init=0.05, max_iter=25, **rules)
    for _ in range(2):
        assert_same_model(ours.fit(X, y, weights), theirs.fit(X, y, weights), X)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_warm_starts(tasks, solver):
    ours, theirs, X, y = pair(tasks["binary"], solver=solver, warm_start=True, learning_rate="invscaling", max_iter=4)
    for alpha in (0.1, 1.0, 0.0):
        assert_same_model(ours.set_params(alpha=alpha).fit(X, y), theirs.set_params(alpha=alpha).fit(X, y), X)


@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "three targets"])
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_partial_fit(tasks, solver, kind):
    ours, theirs, X, y = pair(tasks[kind], solver=solver, batch_size=10, learning_rate="invscaling")
    classes = {"multiclass": {"classes": ["a", "b", "c"]}, "multilabel": {"classes": [0, 1, 2]}}.get(kind, {})
    for rows in np.array_split(np.arange(90), 4):
        for mlp in (ours, theirs):
            mlp.partial_fit(X[rows], y[rows], WEIGHTS[rows], **classes)
        assert_same_model(ours, theirs, X)


@pytest.mark.parametrize("kind", ["multiclass", "multilabel"])
def test_a_whole_y_may_list_the_classes(tasks, kind):
    ours, theirs, X, y = pair(tasks[kind])
    for _ in range(2):
        assert_same_model(ours.partial_fit(X, y, classes=y), theirs.partial_fit(X, y, classes=y), X)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
@pytest.mark.parametrize("output", ["identity", "logistic"])
def test_an_assigned_output_activation_keeps_the_kind_of_prediction(tasks, kind, output):
    ours, theirs, X, y = pair(tasks[kind])
    ours.fit(X, y).out_activation_ = theirs.fit(X, y).out_activation_ = output
    for mlp in (ours, ours.to_sklearn(), type(ours).from_sklearn(theirs)):
        assert_same_model(mlp, theirs, X)
    if output == "identity":
        with pytest.raises(ValueError, match="no probabilities"):
            ours.partial_fit(X, y)


def test_one_hot_labels_train_under_an_assigned_softmax(tasks):
    ours, theirs, X, y = pair(tasks["multiclass"])
    y = y[:, None] == ["a", "b", "c"]
    ours.fit(X, y).out_activation_ = theirs.fit(X, y).out_activation_ = "softmax"
    assert_same_model(ours.partial_fit(X, y), theirs.partial_fit(X, y), X)


@pytest.mark.parametrize("kind", KINDS)
def test_answers_are_row_major(tasks, kind):
    ours, _, X, y = pair(tasks[kind])
    ours.fit(X, y)
    for method in ("predict", "predict_proba", "predict_log_proba"):
        assert not hasattr(ours, method) or getattr(ours, method)(X).flags.c_contiguous


def test_lbfgs_sums_the_gradient_over_several_batches(tasks):
    ours, theirs, X, y = pair(tasks["multiclass"], solver="lbfgs", hidden_layer_sizes=(130,), max_iter=3)
    X, y, weights = np.tile(X, (25, 1)), np.tile(y, 25), np.linspace(0, 2, 2250)
    assert_same_model(ours.fit(X, y, weights), theirs.fit(X, y, weights), X)


def test_a_shared_random_state_is_left_where_scikit_learn_leaves_it(tasks):
    ours, theirs, X, y = pair(tasks["binary"], early_stopping=True)
    for mlp in (ours, theirs):
        mlp.set_params(random_state=np.random.RandomState(5)).fit(X, y)
    assert ours.random_state.rand() == theirs.random_state.rand()


@pytest.mark.parametrize(
    ("solver", "container"), [("adam", scipy.sparse.csc_matrix), ("lbfgs", scipy.sparse.coo_array)]
)
def test_sparse_input(tasks, mlp_engine, solver, container):
    ours, theirs, X, y = pair(tasks["multiclass"], mlp_engine, solver=solver, early_stopping=solver == "adam")
    X = container(X * (X > 0.3))
    assert_same_model(ours.fit(X, y), theirs.fit(X, y), X)


def test_sparse_labels_come_back_sparse(tasks):
    ours, theirs, X, y = pair(tasks["multilabel"])
    y = scipy.sparse.csr_matrix(y)
    assert_array_equal(ours.fit(X, y).predict(X).toarray(), theirs.fit(X, y).predict(X).toarray())


@pytest.mark.parametrize("kind", ["binary", "one target"])
def test_float32_stays_float32(tasks, mlp_engine, kind):
    ours, theirs, X, y = pair(tasks[kind], mlp_engine)
    X = X.astype(np.float32)
    assert_same_model(ours.fit(X, y), theirs.fit(X, y), X, tolerance=1e-5)


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_the_reported_loss_clips_probabilities(tasks, kind):
    ours, theirs, X, y = pair(tasks[kind], max_iter=1)
    assert_allclose(ours.fit(1e6 * X, y).loss_, theirs.fit(1e6 * X, y).loss_, rtol=1e-6)


def test_a_single_class(tasks):
    ours, theirs, X, _ = pair(tasks["binary"])
    assert_same_model(ours.fit(X, [7] * 90), theirs.fit(X, [7] * 90), X)


def test_lbfgs_with_several_targets_finds_the_ridge_solution(tasks):
    ours, _, X, y = pair(tasks["three targets"], solver="lbfgs", hidden_layer_sizes=(), alpha=20.0, tol=1e-9)
    ours.set_params(max_iter=200).fit(X, y)
    X0, y0 = X - X.mean(axis=0), y - y.mean(axis=0)
    W = np.linalg.solve(X0.T @ X0 + 20 * np.eye(5), X0.T @ y0)
    assert_allclose(ours.coefs_[0], W, atol=1e-4)
    assert_allclose(ours.loss_, 0.5 * (np.sum((X0 @ W - y0) ** 2) + 20 * np.sum(W**2)) / 90)


def test_verbose_prints_the_same_lines(tasks, capsys):
    rules = {"solver": "sgd", "learning_rate": "adaptive", "early_stopping": True, "n_iter_no_change": 1}
    ours, theirs, X, y = pair(tasks["binary"], verbose=True, max_iter=50, tol=1.0, **rules)
    theirs.fit(X, y)
    expected = capsys.readouterr().out
    ours.fit(X, y)
    assert capsys.readouterr().out == expected
    assert "Learning rate too small" in expected


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_parameters_have_the_same_defaults_and_positions(name):
    ours, theirs = getattr(xpnn, name), getattr(sklearn.neural_network, name)
    assert theirs().get_params().items() <= ours().get_params().items()
    assert theirs("first", "second").get_params().items() <= ours("first", "second").get_params().items()


@pytest.mark.parametrize("kind", KINDS)
def test_conversion_keeps_the_model_and_shares_no_memory(tasks, kind):
    ours, theirs, X, y = pair(tasks[kind], warm_start=True)
    imported, exported = type(ours).from_sklearn(theirs.fit(X, y)), ours.fit(X, y).to_sklearn()
    assert type(exported) is type(theirs)
    assert_same_model(imported, exported, X)
    assert_same_model(imported.fit(X, y), exported.fit(X, y), X)
    assert_same_model(ours, theirs, X)
    assert_same_model(ours, clone(theirs).fit(X, y), X)
