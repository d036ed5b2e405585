"""The MLP estimators where scikit-learn's own go wrong: odd chunks, divergence, interruptions and bad input."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_expit, log_softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from tests.counting import calls_in
from tests.estimators.small_mlps import small, weights_of
from xpnn import MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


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


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_log_probabilities_of_a_row_cost_what_its_probabilities_do(tasks, kind):
    mlp, X, y = small(tasks[kind], compile=True, max_iter=1)
    mlp.fit(X, y)
    assert calls_in(lambda: mlp.predict_log_proba(X[:1])) <= calls_in(lambda: mlp.predict_proba(X[:1]))
    assert_allclose(mlp.predict_log_proba(X[:1]), np.log(mlp.predict_proba(X[:1])))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_log_probabilities_refuse_an_input_that_tanh_would_hide(tasks, value, mlp_engine):
    mlp, X, y = small(tasks["multiclass"], activation="tanh", max_iter=1, **mlp_engine)
    row = X[:1].copy()
    mlp.fit(X, y).predict_log_proba(row)
    row[0, 1] = value
    with pytest.raises(ValueError, match="row 0"):
        mlp.predict_log_proba(row)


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


@pytest.mark.filterwarnings("ignore:Training interrupted")
def test_ctrl_c_as_numpy_restores_its_handling_of_errors_leaves_that_as_it_was(monkeypatch):
    X, leave = np.eye(3), np.errstate.__exit__
    mlp = MLPRegressor(hidden_layer_sizes=2, solver="lbfgs", max_iter=1, compile=False, random_state=0).fit(X, X)

    def interrupt(*arguments):
        if sys._getframe(1).f_code.co_name in ("_run", "matrices"):  # of the eager engine, and of the search
            raise KeyboardInterrupt
        leave(*arguments)

    with np.errstate(all="warn"), monkeypatch.context() as patch:
        patch.setattr(np.errstate, "__exit__", interrupt)
        with pytest.raises(KeyboardInterrupt):
            mlp.predict(X)
        mlp.fit(X, X)
        assert set(np.geterr().values()) == {"warn"}


def test_ctrl_c_while_epochs_are_recorded_leaves_the_count_of_those_that_the_weights_have(tasks):
    class Interrupting(list):
        def append(self, loss):
            super().append(loss)
            if len(self) == 5:
                raise KeyboardInterrupt

    mlp, X, y = small(tasks["binary"], compile=True, max_iter=40, n_iter_no_change=np.inf)
    expected, mlp.loss_curve_ = clone(mlp), Interrupting()
    with pytest.warns(UserWarning, match="interrupted"):
        mlp.set_params(warm_start=True).fit(X, y)
    assert mlp.n_iter_ == len(mlp.loss_curve_)
    assert_array_equal(mlp.predict_proba(X), expected.set_params(max_iter=mlp.n_iter_).fit(X, y).predict_proba(X))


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
