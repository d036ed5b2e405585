"""`coefs_` and `intercepts_` behave as scikit-learn's, and what cannot be overridden is refused."""

import pickle

import numpy as np
import pytest
import sklearn.neural_network
from numpy.testing import assert_allclose, assert_array_equal

import xpnn
from xpnn.backend import to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(40, 4))
y = X[:, 0] * X[:, 1]
OPTIONS = {"hidden_layer_sizes": (5,), "max_iter": 3, "random_state": 0, "warm_start": True}


def through_ravel(mlp):
    mlp.coefs_[0].ravel()[::2] = 0
    mlp.intercepts_[0].reshape(-1)[:] += 1


def through_an_array_held_over_training(mlp):
    flat = mlp.coefs_[1].ravel()
    mlp.partial_fit(X, y)
    flat *= 2


def through_a_held_list(mlp):
    coefs = mlp.coefs_
    mlp.predict(X)
    coefs[0] = coefs[0] / 2


def by_assigning_intercepts_alone(mlp):
    mlp.intercepts_ = [np.ones(5), np.ones(1)]


def after_another_activation(mlp):
    W = mlp.coefs_[0]
    mlp.set_params(activation="tanh").predict(X)
    W.ravel()[:3] = 1


@pytest.mark.parametrize(
    "edit",
    [
        *(through_ravel, through_an_array_held_over_training, through_a_held_list),
        *(by_assigning_intercepts_alone, after_another_activation),
    ],
)
def test_an_edit_takes_effect_as_in_scikit_learn(engine_name, edit):
    ours = xpnn.MLPRegressor(compile=engine_name == "compiled", **OPTIONS)
    theirs = sklearn.neural_network.MLPRegressor(**OPTIONS)
    for mlp in (ours, theirs):
        mlp.fit(X, y).predict(X)
        edit(mlp)
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X), atol=1e-10)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-10)
    assert_allclose(ours.network_.predict(X)[:, 0], theirs.predict(X), atol=1e-10)
    assert_allclose(ours.fit(X, y).coefs_[0], theirs.fit(X, y).coefs_[0], atol=1e-10)


def test_changes_to_the_network_and_to_the_arrays_are_both_kept(on_backend):
    mlp = xpnn.MLPRegressor(backend=on_backend["backend"], **OPTIONS).fit(X, y)
    net, W = mlp.network_, mlp.coefs_[0]
    net.set_weights({"0.W": np.ones((5, 4))})
    W[0, 1] = 7.0
    expected = np.ones((4, 5))
    expected[0, 1] = 7
    assert_array_equal(to_numpy(mlp.coefs_[0]), expected)
    assert mlp.network_ is net
    assert_array_equal(to_numpy(net.weights()["0.W"]), expected.T)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_the_arrays_follow_whatever_trains_the_network(engine_name, solver):
    mlp = xpnn.MLPRegressor(solver=solver, compile=engine_name == "compiled", **OPTIONS).fit(X, y)
    trainer = xpnn.Trainer(mlp.network_, "squared_error")
    for train in (mlp.fit, trainer.fit, trainer.step, trainer.step, trainer.step, mlp.fit):
        before = mlp.coefs_[0].copy()
        train(X, y)
        assert_array_equal(mlp.coefs_[0], trainer.net.weights()["0.W"].T)
        assert not np.array_equal(mlp.coefs_[0], before)


def test_an_edit_to_nan_is_refused_until_it_is_mended():
    mlp = xpnn.MLPRegressor(**OPTIONS).fit(X, y)
    before, value = mlp.predict(X), mlp.coefs_[0][0, 0]
    mlp.coefs_[0][0, 0] = np.nan
    mlp = pickle.loads(pickle.dumps(mlp))
    with pytest.raises(ValueError, match="holds NaN"):
        mlp.predict(X)
    mlp.coefs_[0][0, 0] = value
    assert_array_equal(mlp.predict(X), before)


def test_a_model_whose_weights_were_never_read_holds_no_copy_of_them():
    mlp = xpnn.MLPRegressor(**OPTIONS)
    assert not hasattr(mlp, "coefs_")
    mlp.fit(X, y).partial_fit(X, y).score(X, y)
    assert "coefs_" not in vars(mlp) | vars(pickle.loads(pickle.dumps(mlp)))


@pytest.mark.parametrize("base", [xpnn.MLPClassifier, xpnn.MLPRegressor])
@pytest.mark.parametrize("hook", ["_init_coef", "_backprop", "_forward_pass_fast", "_fit", "_score", "_validate_input"])
def test_overriding_a_private_method_of_scikit_learn_is_refused_when_the_class_is_made(base, hook):
    with pytest.raises(TypeError, match=f"Mine defines {hook}.*assign coefs_"):
        type("Mine", (base,), {hook: lambda self: None})
    with pytest.raises(TypeError, match=f"Mine defines {hook}"):
        type("Mine", (type("Mixin", (), {hook: lambda self: None}), base), {})
    assert type("Mine", (base,), {"_helper": lambda self: 1})()._helper() == 1


@pytest.mark.parametrize("activation", ["sine", "gaussian", xpnn.activations.Gaussian()])
def test_an_activation_that_needs_other_weights_is_refused(activation):
    with pytest.raises(ValueError, match="activation is"):
        xpnn.MLPRegressor(activation=activation).fit(X, y)
