"""A pickle holds a versioned document and arrays, and nothing of the inside or of what has run."""

import copy
import io
import pickle
import pickletools
import tempfile
import threading

import joblib
import numpy as np
import pytest

import xpnn
from tests.files import own_pieces as own
from tests.files.checkpoints import X, labels, y
from tests.files.pickles import FRAME, GRADES, SMALL, table
from xpnn import losses, schedules
from xpnn.serialization import pickles

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

# A user's own piece is pickled as usual, and so are those of xpnn's that it holds. Callbacks have no inside.
PUBLIC = {"xpnn.nn.activations", "xpnn.nn.initializers", "xpnn.training.callbacks"}


def global_names(pickled):
    """The (module, name) of every class and function that unpickling would import."""
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add((module, name))
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickled)).load()
    return names


def internal_names(pickled):
    ours = {(module, name) for module, name in global_names(pickled) if module.partition(".")[0] == "xpnn"}
    return {(module, name) for module, name in ours if module not in PUBLIC} - {("xpnn", "_unpickle")}


def network():
    layers = [xpnn.Dense(4, 5, "gelu", init="lecun"), xpnn.BatchNorm(5), xpnn.Dropout(0.1), xpnn.Dense(5, 1)]
    return xpnn.Network(layers, seed=0).standardize(FRAME, y)


def trainer():
    optimizer = xpnn.AdamW(schedules.Warmup(schedules.Cosine(0.05, 30), 3), no_decay="*.b")
    made = xpnn.Trainer(network(), losses.Huber(0.5), optimizer, metrics=["r2"])
    made.fit(FRAME, y, epochs=2)
    return made


MODELS = {
    "network": (lambda: trainer().net, lambda net: (net.predict(X), net.jacobian(X), net.activations(X))),
    "trainer": (trainer, lambda made: (made.net.predict(X), made.evaluate(X, y), made.gradients(X, y))),
    "mlp classifier": (
        lambda: xpnn.MLPClassifier(activation=xpnn.activations.LeakyReLU(0.2), **SMALL).fit(X, labels),
        lambda mlp: (mlp.predict(X), mlp.predict_log_proba(X), mlp.coefs_, mlp.network_, mlp.predict(X)),
    ),
    "mlp regressor": (
        lambda: xpnn.MLPRegressor(loss=losses.Huber(), **SMALL).partial_fit(X, y),
        lambda mlp: (mlp.intercepts_, mlp.score(X, y)),
    ),
    "tabular classifier": (
        lambda: xpnn.TabularClassifier(1, max_epochs=1, random_state=0).fit(table(), GRADES),
        lambda model: model.predict(table().assign(shop="7")),
    ),
    "tabular regressor": (
        lambda: xpnn.TabularRegressor(1, max_epochs=1, random_state=0).fit(table(), GRADES),
        lambda model: model.predict(table().assign(shop="7")),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_pickle_names_one_function_of_xpnn_and_numpy_and_use_does_not_change_it(name):
    make, use = MODELS[name]
    model = make()
    pickled = pickle.dumps(model, protocol=3)  # in which an opcode holds a whole name
    names = {argument for opcode, argument, _ in pickletools.genops(pickled) if opcode.name == "GLOBAL"}
    assert {name for name in names if not name.startswith("numpy")} == {"xpnn _unpickle"}
    before = joblib.hash(model)
    use(model)
    assert joblib.hash(model) == before
    assert joblib.hash(pickle.loads(pickled)) == before
    assert joblib.hash(copy.deepcopy(model)) == before


def test_training_or_an_edit_does_change_the_hash():
    made, mlp = trainer(), MODELS["mlp regressor"][0]()
    before = [joblib.hash(each) for each in (made, made.net, mlp)]
    made.step(X, y)
    mlp.coefs_[0][0, 0] += 1
    assert {joblib.hash(each) for each in (made, made.net, mlp)}.isdisjoint(before)


def through_skops(thing):
    skops = pytest.importorskip("skops.io")
    stored = skops.dumps(thing)
    return skops.loads(stored, trusted=skops.get_untrusted_types(data=stored))


def through_a_memory_map(thing):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        joblib.dump(thing, f"{folder}/model")
        return joblib.load(f"{folder}/model", mmap_mode="r")


def through_pickle(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize("duplicate", [through_skops, through_a_memory_map])
@pytest.mark.parametrize("name", ["trainer", "mlp classifier", "tabular regressor"])
def test_other_libraries_store_a_model_whole(name, duplicate):
    model = MODELS[name][0]()
    twin = duplicate(model)
    if name == "trainer":
        assert twin.fit(X, y) == model.fit(X, y)
    elif name == "mlp classifier":
        assert twin.partial_fit(X, labels).loss_curve_ == model.partial_fit(X, labels).loss_curve_
    else:
        np.testing.assert_array_equal(twin.predict(table()), model.predict(table()))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_pickle])
def test_a_network_keeps_its_back_end_device_column_names_and_initializers(on_backend, duplicate):
    layers = [xpnn.Dense(4, 3, "sine"), xpnn.Dense(3, 3, "sine"), xpnn.Dense(3, 2, "gaussian", init=own.small_uniform)]
    net = xpnn.Network(layers, seed=0, **on_backend).standardize(FRAME, y + 100)
    twin = duplicate(net)
    assert (twin.backend, twin.weights()["0.W"].device) == (net.backend, net.weights()["0.W"].device)
    np.testing.assert_array_equal(twin.predict(FRAME[list("dcba")]), net.predict(X))
    np.testing.assert_equal(xpnn.Network(twin.layers, seed=1).weights(), xpnn.Network(layers, seed=1).weights())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_pickle])
@pytest.mark.parametrize("start", ["net", "trainer"])
def test_what_refers_to_each_other_stays_linked(duplicate, start):
    net = own.LabelledNetwork("mine")
    net.trainer = xpnn.Trainer(net, "squared_error")
    net.other_trainer = xpnn.Trainer(net, "absolute_error")
    twin = duplicate(net) if start == "net" else duplicate(net.trainer).net
    assert twin.trainer.net is twin.other_trainer.net is twin is not net
    assert (type(twin), twin.label) == (own.LabelledNetwork, "mine")
    twin.trainer.fit(X, y), net.trainer.fit(X, y)
    np.testing.assert_array_equal(twin.predict(X), net.predict(X))


class Locked(xpnn.MLP):
    def __getstate__(self):
        return {name: value for name, value in super().__getstate__().items() if name != "lock"}

    def __setstate__(self, state):
        super().__setstate__(state)
        self.lock = threading.Lock()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_pickle])
def test_a_subclass_can_leave_an_attribute_out(duplicate):
    net = Locked([4, 1])
    net.lock = threading.Lock()
    twin = duplicate(net)
    assert twin.lock is not net.lock
    np.testing.assert_array_equal(twin.predict(X), net.predict(X))


@pytest.mark.parametrize(
    "piece",
    [
        *(losses.Quantile([0.1, 0.9]), losses.BinaryCrossEntropy(0.1, [2.0]), losses.Gaussian(), losses.Poisson()),
        *(losses.Tweedie(1.3), losses.Gamma()),
        *(xpnn.activations.Gaussian(), xpnn.activations.Sine(2.0), xpnn.initializers.Siren(3.0, first=True)),
        *(xpnn.SGD(schedules.Step(0.1, 2), 0.9, lr_factors={"0.*": 0.5}), xpnn.RMSprop(schedules.OneCycle(0.1, 9))),
    ],
    ids=lambda piece: type(piece).__name__,
)
def test_each_of_our_pieces_goes_into_the_document(piece):
    net = xpnn.MLP([1, 1])
    net.piece = piece
    assert {name for name in global_names(pickle.dumps(net)) if name[0].startswith("xpnn")} == {("xpnn", "_unpickle")}
    assert through_pickle(net).piece == piece


def test_a_pickle_of_a_later_version_says_so(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(pickles, "PICKLE_VERSION", 99)
        pickled = pickle.dumps(network())
    with pytest.raises(ValueError, match=r"newer xpnn.*99"):
        pickle.loads(pickled)
