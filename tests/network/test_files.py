"""Networks come back from files, pickles and copies as they were."""

import copy
import json
import pickle
import tracemalloc
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import xpnn
from tests.files.own_pieces import Gate
from xpnn import FileFormatError
from xpnn.backend import Backend
from xpnn.nn.activations import ACTIVATIONS
from xpnn.nn.parallel import Parallel
from xpnn.serialization import storage

KEPT = Path(__file__).parents[1] / "files"
X = np.column_stack([np.arange(12) % 3, np.random.default_rng(0).normal(1e6, 5, size=(12, 2))])


def every_layer(**options):
    towers = Parallel([xpnn.Dense(2, 1, "sine"), [xpnn.Scale(3)]], inputs=[[0, 3], [0, 1, 2]])
    block = xpnn.Residual([xpnn.LayerNorm(4, eps=0.01), xpnn.Dense(4, 4, bias=False), xpnn.Dropout(0.25), towers])
    sloped = xpnn.Sequential([xpnn.Activation(xpnn.activations.LeakyReLU(0.3))])
    branches = [xpnn.Residual([xpnn.Activation(name), xpnn.LayerNorm(4)]) for name in ACTIVATIONS]
    layers = [xpnn.Embedding(3, {0: 3}, size=2), xpnn.Dense(4, 4, "gelu"), xpnn.BatchNorm(4), block, sloped]
    last = xpnn.Dense(4, 2, init="lecun")
    net = xpnn.Network([*layers, *branches, last], seed=3, compile=False, **options).standardize(X, X[:, 1:] * 2)
    xpnn.Trainer(net, "squared_error", xpnn.Adam(0.01)).fit(X, X[:, 1:] * 2, epochs=2)
    return net


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.safetensors"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_saved_network_is_the_same_on_its_back_end_and_close_on_another(path, on_backend, dtype):
    net = every_layer(dtype=dtype, **on_backend)
    net.save(path)
    loaded = xpnn.load(path, compile=False, **on_backend)
    assert (loaded.layers, loaded.dtype, loaded.seed) == (net.layers, dtype, 3)
    assert list(loaded.weights()) == list(net.weights())
    np.testing.assert_array_equal(loaded.predict(X), net.predict(X))
    np.testing.assert_allclose(xpnn.load(path, dtype="float64").predict(X), net.predict(X), rtol=0, atol=1e-2)


def test_the_file_of_version_1_still_predicts_what_it_did(engine):
    """Neither of these two files may ever be made anew."""
    expected = json.loads((KEPT / "version-1.json").read_text())
    net = xpnn.load(KEPT / "version-1.safetensors", **engine)
    np.testing.assert_allclose(net.predict(expected["X"]), expected["predictions"], rtol=0, atol=1e-2)


@dataclass(frozen=True)
class Gain(xpnn.ActivationFunction):
    factor: float

    def forward(self, xp, Z):
        return self.factor * Z


class Waves(xpnn.Layer):
    """Its constructor's argument is not what it keeps, and a part of that lies in a slot."""

    __slots__ = ("frequencies",)

    def __init__(self, count):
        self.frequencies = np.random.default_rng().normal(size=(count, 3))
        self.notes = {"inner": [Gain(2.0)], 1: (None, np.float32(0.5))}

    def input_width(self):
        return 3

    def forward(self, xp, params, X, context):
        return xp.sin(xp.asarray(self.frequencies, dtype=X.dtype) @ X), None


def test_classes_of_ones_own_load_only_when_given(path):
    net = xpnn.Network([Waves(5), xpnn.Dense(5, 1, Gain(3.0), init=lambda rng, shape: np.ones(shape))])
    net.save(path)
    with pytest.raises(ValueError, match=r"classes=\[Gain\]"):
        xpnn.load(path, classes=[Waves])
    loaded = xpnn.load(path, classes=[Waves, Gain])
    assert loaded.layers[0].notes == net.layers[0].notes
    np.testing.assert_array_equal(loaded.predict(X), net.predict(X))


def test_a_layer_that_holds_a_function_is_refused_when_saved(path):
    (layer := Waves(2)).shape = np.sin
    with pytest.raises(TypeError, match=r"layers\[0\].shape"):
        xpnn.Network([layer]).save(path)
    assert not path.exists()


def piece(name, **settings):
    return {"class": name, "settings": settings}


def dense(**settings):
    return [piece("xpnn.Dense", **{"inputs": 2, "outputs": 1} | settings)]


class Repeat(xpnn.Layer):
    def __init__(self, times):
        self.times = times

    def forward(self, xp, params, X, context):
        return xp.tile(X, (self.times, 1)), None


HUGE = 50_000_000
DOUBLING = piece("xpnn.Parallel", branches=[piece("xpnn.Dropout")] * 2)
RAMP = piece("xpnn.PiecewiseLinear", inputs=1, edges=[[0, [0, 1]]])
LAST_ONLY = piece("xpnn.Parallel", branches=[piece("xpnn.Dropout")], inputs=[[2**26 - 1]])


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (dense(inputs=10**4, outputs=10**4), r"call for 0.W in the shape \(10000, 10000\)"),
        (dense(outputs=-1), "valid network"),
        (dense(colour="red"), "valid network"),
        (dense(activation={"function": "print"}), "describes nothing"),
        ([{"class": "xpnn.Convolution", "settings": {}}], "Upgrade xpnn"),
        ([{"class": "pathlib.Path", "settings": {}}], "holds no code"),
        ([{"array": [1], "shape": [1], "dtype": "object"}], "describes nothing"),
        (None, "valid network"),
        (dense(activation={"object": 0}), "describes nothing"),
        (dense(activation={"array": [300], "shape": [1], "dtype": "int8"}), "valid network"),
        ([*dense(), piece("xpnn.Scale", width=HUGE)], r"call for 1.s in the shape \(50000000, 1\)"),
        ([*dense(), piece("xpnn.BatchNorm", width=HUGE)], "call for 1.beta"),
        ([*dense(), piece("Gate", width=HUGE, noise=0)], "takes 50000000 inputs"),
        ([*dense(), piece("Repeat", times=HUGE)], "would take 50,000,"),
        ([*dense(), *[DOUBLING] * 26], "would take"),
        ([*dense(), piece("xpnn.Sequential", layers=[RAMP, *[DOUBLING] * 25, LAST_ONLY])], "would take"),
    ],
)
def test_a_wrong_description_under_a_right_checksum_is_refused_cheaply(path, layers, message):
    xpnn.MLP([2, 1]).save(path)
    arrays, document = storage.read(path, "network")
    storage.write(path, "network", arrays, document | {"layers": layers})
    assert_refused_cheaply(path, message, ValueError if "xpnn" in message or "code" in message else FileFormatError)


def assert_refused_cheaply(path, message, error=FileFormatError):
    tracemalloc.start()
    try:
        with pytest.raises(error, match=message):
            xpnn.load(path, classes=[Gate, Repeat])
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("layer", "arrays"),
    [
        (piece("xpnn.Scale", width=HUGE), {}),
        (piece("xpnn.PiecewiseLinear", inputs=HUGE, edges=[[0, [0, 1]]]), {}),
        (piece("xpnn.Embedding", inputs=HUGE, categories=[[0, 1]], size=1), {"0.E0": np.ones((1, 1))}),
        (piece("xpnn.Parallel", branches=[piece("xpnn.Dropout")], inputs=[[HUGE]]), {}),
        (piece("Gate", width=HUGE, noise=0), {}),
        (piece("Gate", width=HUGE, noise=0), {"0.g": np.ones((1, 1))}),
    ],
)
def test_a_first_layer_that_claims_a_huge_width_is_refused_cheaply(path, layer, arrays):
    storage.write(path, "network", arrays, {"layers": [layer], "dtype": "float32", "seed": None})
    assert_refused_cheaply(path, "valid network")


@pytest.mark.parametrize(
    ("arrays", "changes"),
    [
        ({}, {"dtype": "float16"}),
        ({}, {"dtype": ["float32"]}),
        ({}, {"seed": -1}),
        ({}, {"columns": {"X": ["a"]}}),
        ({}, {"columns": {"X": "ab"}}),
        ({}, {"columns": ["a", "b"]}),
        ({}, {"weights": ["0.W", "0.b", "1.W"]}),
        ({"0.b": np.full((1, 1), np.nan)}, {}),
        ({"spare": np.ones((1, 1))}, {}),
        ({"inputs.center": np.ones((1, 2))}, {}),
        ({"inputs.center": np.ones((1, 3)), "inputs.spread": np.ones((1, 3))}, {}),
        ({"targets.center": np.full((1, 1), np.inf), "targets.spread": np.ones((1, 1))}, {}),
        ({"targets.center": np.ones((1, 0)), "targets.spread": np.ones((1, 0))}, {}),
    ],
)
def test_whatever_else_is_wrong_in_a_file_is_blamed_on_it(path, arrays, changes):
    xpnn.MLP([2, 1]).save(path)
    stored, document = storage.read(path, "network")
    storage.write(path, "network", stored | arrays, document | changes)
    assert_refused_cheaply(path, "valid network")


def test_a_file_keeps_the_column_names_and_the_order_of_the_weights(path):
    class Affine(xpnn.Layer):
        def initialize(self, rng):
            return {"slope": np.ones((1, 1)), "offset": np.zeros((1, 1))}

        def forward(self, xp, params, X, context):
            return params["slope"] * X + params["offset"], None

    frame = pytest.importorskip("pandas").DataFrame(X, columns=["a", "b", "c"])
    (net := xpnn.Network([xpnn.Dense(3, 1), Affine()]).standardize(frame)).save(path)
    loaded = xpnn.load(path, classes=[Affine])
    assert list(loaded.weights()) == ["0.W", "0.b", "1.slope", "1.offset"]
    np.testing.assert_array_equal(loaded.predict(frame[["c", "a", "b"]]), net.predict(X))


def test_a_layer_that_cannot_take_an_empty_batch_loads(path):
    class Peak(xpnn.Layer):
        def forward(self, xp, params, X, context):
            return X - xp.max(X, axis=1, keepdims=True), None

    xpnn.Network([xpnn.Dense(3, 2), Peak()]).save(path)
    assert xpnn.load(path, classes=[Peak]).widths == (3, 2, 2)


def test_a_class_that_has_gained_a_weight_is_refused(path):
    xpnn.Network([Gate(3, 0.0)]).save(path)
    changed = type("Gate", (Gate,), {"forward": lambda self, xp, params, X, context: (params["h"] * X, None)})
    with pytest.raises(FileFormatError, match="lacks 'h'"):
        xpnn.load(path, classes=[changed])


def test_layers_nest_in_a_file_up_to_a_limit_that_saving_states(path):
    layer = xpnn.Dense(3, 1)
    for depth in range(1, 71):
        layer = xpnn.Sequential([layer])
        if depth == 60:
            (net := xpnn.Network([layer])).save(path)
    with pytest.raises(ValueError, match="Flatten the layers"):
        xpnn.Network([layer]).save(path)
    np.testing.assert_array_equal(xpnn.load(path).predict(X), net.predict(X))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_or_pickle_of_a_used_network_is_equal_and_apart(engine, duplicate):
    net = xpnn.MLP([3, 4, 1], seed=0, **engine).standardize(X, X[:, 1])
    before = net.predict(X)
    twin = duplicate(net)
    np.testing.assert_array_equal(twin.predict(X), before)
    twin.set_weights({"1.b": [5]})
    np.testing.assert_allclose(twin.predict(X) - before, 5 * X[:, 1].std(), rtol=1e-5)
    np.testing.assert_array_equal(net.predict(X), before)


def test_a_pickle_from_a_gpu_opens_on_whatever_the_machine_has():
    net = xpnn.MLP([3, 1], seed=0, compile=False)
    before = net.predict(X / 1e6)
    net.variables.backend = Backend("cupy")
    net.options = replace(net.options, backend=net.variables.backend, compile="auto", precision="tf32")
    opened = pickle.loads(pickle.dumps(net))
    assert opened.options.precision == {"cupy": "tf32", "numpy": "full"}[opened.backend]
    np.testing.assert_allclose(opened.predict(X / 1e6), before, rtol=1e-2)


def test_two_classes_of_one_name_are_not_mixed_up(path):
    other = type("Gain", (Gain,), {"forward": lambda self, xp, Z: self.factor + Z})
    with pytest.raises(ValueError, match="Two classes are called Gain"):
        xpnn.MLP([3, 4, 2], Gain(2.0), other(2.0)).save(path)
    xpnn.MLP([3, 4, 2], Gain(2.0)).save(path)
    with pytest.raises(ValueError, match="Two classes are called Gain"):
        xpnn.load(path, classes=[Gain, other])
