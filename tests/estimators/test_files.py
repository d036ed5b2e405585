"""The estimators' files: what comes back, and what is refused."""

import datetime as dt
from dataclasses import dataclass

import numpy as np
import pytest

import xpnn
from xpnn.serialization import storage

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(40, 3))
CLASSES = np.arange(40) % 3
SMALL = {"hidden_layer_sizes": (4,), "max_iter": 2, "random_state": 0, "compile": False}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_same_attributes(loaded, model):
    assert type(loaded) is type(model)
    np.testing.assert_equal(loaded.get_params(), model.get_params())
    for name in (name for name in vars(model) if name.endswith("_") and name not in ("network_", "oof_prediction_")):
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name), err_msg=name)


@pytest.mark.parametrize(
    ("kind", "y", "parameters"),
    [
        ("MLPClassifier", np.array(["a", "bc", "é"])[CLASSES], {"class_weight": {"a": 2.0}, "early_stopping": True}),
        ("MLPClassifier", np.eye(3, dtype=int)[CLASSES], {"solver": "lbfgs"}),
        ("MLPRegressor", X[:, :2], {"loss": xpnn.losses.Huber(0.5), "activation": xpnn.activations.LeakyReLU(0.2)}),
    ],
)
def test_an_mlp_comes_back_whole(path, kind, y, parameters):
    model = getattr(xpnn, kind)(**SMALL, **parameters).fit(X, y)
    model.save(path)
    loaded = xpnn.load(path)
    assert_same_attributes(loaded, model)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.predict(X).dtype == model.predict(X).dtype


def test_a_loaded_mlp_trains_on_as_the_saved_one_does(path):
    model = xpnn.MLPRegressor(**SMALL).partial_fit(X, X[:, 0])
    model.save(path)
    loaded = xpnn.load(path, compile=False)
    np.testing.assert_array_equal(loaded.partial_fit(X, X[:, 0]).predict(X), model.partial_fit(X, X[:, 0]).predict(X))


@dataclass(frozen=True)
class Bump(xpnn.ActivationFunction):
    width: float

    def forward(self, xp, Z):
        return xp.exp(-Z * Z / self.width)


class Mine(xpnn.MLPRegressor):
    pass


def test_a_users_classes_must_be_passed(path):
    model = Mine(**SMALL | {"random_state": np.random.RandomState(0)}, activation=Bump(2.0)).fit(X, X[:, 0])
    model.save(path)
    for classes, missing in (([], "Mine"), ([Mine], "Bump")):
        with pytest.raises(ValueError, match=f"needs your class {missing}"):
            xpnn.load(path, classes)
    np.testing.assert_array_equal(xpnn.load(path, [Mine, Bump]).predict(X), model.predict(X))


def test_what_a_file_cannot_hold_is_named_and_so_is_a_wrong_option(path):
    model = xpnn.MLPRegressor(**SMALL)
    with pytest.raises(ValueError, match="not fitted"):
        model.save(path)
    model.fit(X, X[:, 0]).save(path)
    with pytest.raises(TypeError, match="but not dtype"):
        xpnn.load(path, dtype="float32")
    model.trained_on = dt.UTC
    with pytest.raises(TypeError, match="Cannot save trained_on"):
        model.save(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda arrays, document: document.update(estimator="xpnn.Trainer"), "lacks"),
        (lambda arrays, document: document["attributes"].update(predict=1), "replace the estimator's predict"),
        (lambda arrays, document: document["attributes"].pop("solver"), "lacks 'solver'"),
        (lambda arrays, document: document["attributes"].update(solver="newton"), "solver"),
        (lambda arrays, document: document["attributes"].update(loss_={"call": "print"}), "describes nothing"),
        (lambda arrays, document: arrays.update({"0": arrays["0"][:, :2]}), "valid estimator"),
        (lambda arrays, document: arrays.update({"0": arrays["0"] * np.nan}), "valid estimator"),
    ],
)
def test_a_file_whose_parts_do_not_fit_is_refused(path, edit, message):
    xpnn.MLPRegressor(**SMALL).fit(X, X[:, 0]).save(path)
    arrays, document = storage.read(path, "estimator")
    edit(arrays, document)
    storage.write(path, "estimator", arrays, document)
    with pytest.raises(ValueError, match=message):
        xpnn.load(path)
