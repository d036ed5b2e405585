"""The linear members, the pace of later recipes, and when a recipe stops."""

import numpy as np
import pytest
import threadpoolctl
from sklearn.linear_model import RidgeCV

import xpnn
from xpnn.estimators.tabular.bagging import Bag
from xpnn.training.steppers.fused import FusedStepper


@pytest.fixture(scope="module")
def wide(quick):
    """A model of a table with twice as many columns as rows, each of which tells a little; and the table."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(560, 120))
    y = X @ rng.normal(size=120) + rng.normal(size=560)
    model = quick(n_members=16, max_epochs=None, distill=False, compile="auto")
    return model.fit(X[:60], y[:60], X_val=X[60:260], y_val=y[60:260]), X, y


def test_a_wide_table_is_learned_as_well_as_by_ridge_regression(wide):
    model, X, y = wide
    ridge = RidgeCV(np.logspace(-2, 3, 20)).fit(X[:60], y[:60])
    assert min(model.validation_errors_, key=lambda name: min(model.validation_errors_[name])) == "linear"
    assert model.score(X[260:], y[260:]) > ridge.score(X[260:], y[260:]) - 0.04 > 0.2


def test_a_blend_with_linear_members_is_the_same_in_files_and_in_onnx(wide, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, X, _ = wide
    model.save(tmp_path / "model")
    xpnn.to_onnx(model, tmp_path / "model.onnx")
    session, expected = runtime.InferenceSession(tmp_path / "model.onnx"), model.predict(X[:9])
    np.testing.assert_allclose(xpnn.load(tmp_path / "model", compile=False).predict(X[:9]), expected, atol=1e-8)
    feed = {each.name: X[:9, [index]] for index, each in enumerate(session.get_inputs())}
    np.testing.assert_allclose(session.run(None, feed)[0][:, 0], expected, atol=1e-4)


FALLING, RISING = np.linspace(1, 0.5, 16), np.linspace(1, 2, 16)


@pytest.fixture
def fit_with_errors(quick, monkeypatch):
    """Fits while every recipe's held-out error takes the given course. Gives the model and its last round's work."""
    examples, X = [], np.random.default_rng(0).normal(size=(200, 2))
    monkeypatch.setattr(FusedStepper, "train", lambda stepper, data, size, rows: examples.append(len(rows)))

    def fit(errors, members):
        monkeypatch.setattr(Bag, "_error", lambda bag, outputs: errors[len(bag.errors)])
        with threadpoolctl.threadpool_limits(1):
            return quick(n_members=members, max_epochs=None, distill=False).fit(X, X[:, 0]), examples[-1]

    return fit


def test_a_later_recipe_gets_more_steps_the_longer_the_first_ones_improved(fit_with_errors):
    soon, midway, never = (fit_with_errors(each, 11)[1] for each in (RISING, 1 + abs(np.arange(16) - 7), FALLING))
    assert 2 * soon < midway < never / 1.4


def test_a_recipe_goes_on_while_its_error_falls_again(fit_with_errors):
    hump = np.r_[1.0, 1.1, 1.2, 1.3, np.linspace(1.25, 0.7, 12)]
    assert [len(fit_with_errors(each, 1)[0].validation_errors_["stepped"]) for each in (RISING, hump)] == [7, 16]


def test_the_pace_does_not_depend_on_the_threads(raw, quick):
    def errors(threads):
        with threadpoolctl.threadpool_limits(threads):
            return quick(n_members=11, max_epochs=8, distill=False).fit(*raw).validation_errors_

    assert errors(1) == errors(2)
