"""A network's options, weights and predictions."""

import copy
import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def weights_of(net):
    return {name: to_numpy(W) for name, W in net.weights().items()}


def test_an_mlp_is_relu_layers_with_an_identity_output(engine):
    net = xpnn.MLP([4, 5, 3], seed=0, **engine)
    net.set_weights({"0.b": np.linspace(-1, 1, 5), "1.b": [1, 2, 3]})
    weights = weights_of(net)
    hidden = np.maximum(weights["0.W"] @ X.T + weights["0.b"], 0)
    output = weights["1.W"] @ hidden + weights["1.b"]
    np.testing.assert_allclose(net.predict(X), output.T, atol=1e-5, strict=True)
    for actual, expected in zip(net.activations(X), [hidden, output], strict=True):
        np.testing.assert_allclose(actual, expected.T, atol=1e-5, strict=True)


def test_weights_are_copies_that_are_named_by_layer_index(on_backend):
    net = xpnn.Network([xpnn.Dense(4, 5), xpnn.Dropout(0.1), xpnn.Dense(5, 3, bias=False)], seed=0, **on_backend)
    copies, before = net.weights(), net.predict(X)
    assert {name: W.shape for name, W in copies.items()} == {"0.W": (5, 4), "0.b": (5, 1), "2.W": (3, 5)}
    copies["0.W"][...] = 0.0
    np.testing.assert_array_equal(net.predict(X), before)


def test_one_seed_gives_one_start_on_every_back_end_and_no_seed_another(on_backend):
    start = weights_of(xpnn.MLP([4, 5, 3], seed=1))
    np.testing.assert_equal(weights_of(xpnn.MLP([4, 5, 3], seed=1, **on_backend)), start)
    others = [weights_of(xpnn.MLP([4, 5, 3], seed=seed))["0.W"] for seed in (2, None, None)]
    assert len({W.tobytes() for W in [start["0.W"], *others]}) == 4


@pytest.mark.parametrize(
    ("activation", "init", "deviation"),
    [
        ("relu", None, (2 / 300) ** 0.5),
        ("leaky_relu", None, (2 / 300) ** 0.5),
        ("tanh", None, (2 / 400) ** 0.5),
        ("tanh", "he", (2 / 300) ** 0.5),
        ("relu", "glorot", (2 / 400) ** 0.5),
        ("relu", xpnn.initializers.Normal(3.0), 3.0),
        ("relu", "zeros", 0.0),
    ],
)
def test_the_start_suits_the_activation_unless_another_is_asked_for(activation, init, deviation):
    W = xpnn.MLP([300, 100, 1], activation, init=init, seed=0).weights()["0.W"]
    assert W.std() == pytest.approx(deviation, rel=0.02)


def test_predict_gives_a_new_array_of_the_kind_that_it_was_given(engine, xp, device):
    net = xpnn.MLP([4, 5, 3], seed=0, **engine)
    first, own = net.predict(X), xp.asarray(X, device=device)
    kept, answer = first.copy(), net.predict(own)
    assert (type(first), type(net.predict((X + 1).tolist()))) == (np.ndarray, np.ndarray)
    assert (type(answer), answer.device) == (type(own), own.device)
    np.testing.assert_array_equal(first, kept)
    np.testing.assert_allclose(to_numpy(answer), kept, atol=1e-6)


def test_an_output_that_equals_the_input_is_still_a_copy(engine):
    net = xpnn.Network([xpnn.Dropout(0.5), xpnn.Dense(4, 1)], **engine)
    unchanged = net.activations(X)[0]
    np.testing.assert_array_equal(unchanged, X)
    assert not np.shares_memory(unchanged, X)


def test_many_batches_predict_as_one_row_at_a_time_does(engine):
    net = xpnn.MLP([4, 5, 3], seed=0, **engine)
    rows = np.random.default_rng(0).integers(0, len(X), 4 * net._predictor.batch_size + 3)
    singly = np.concatenate([net.predict(x[None]) for x in X])
    np.testing.assert_allclose(net.predict(X[rows]), singly[rows], atol=1e-5)


def test_an_output_that_overflows_is_an_error(engine):
    net = xpnn.MLP([4, 5, 3], init=xpnn.initializers.Normal(1e15), seed=0, **engine)
    with pytest.raises(FloatingPointError, match="overflowed float32"):
        net.predict(X * 1e15)


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"0.w": np.zeros((5, 4))}, ValueError, "'0.w', which is not one of '0.W'"),
        ({"0.W": np.zeros((4, 5))}, ValueError, "Pass its transpose"),
        ({"0.W": 0.0}, ValueError, r"has the shape \(5, 4\)"),
        ({"0.b": np.zeros(4)}, ValueError, r"has the shape \(5, 1\)"),
        ({"0.b": [0, 0, np.nan, 0, 0]}, ValueError, "0.b holds NaN"),
        ({"0.b": np.full(5, 1e39)}, ValueError, "too large for float32"),
        ({"0.b": list("abcde")}, TypeError, "not a real number"),
    ],
)
def test_set_weights_changes_nothing_if_one_is_wrong(on_backend, wrong, error, message):
    net = xpnn.MLP([4, 5, 3], seed=0, **on_backend)
    before = weights_of(net)
    with pytest.raises(error, match=message):
        net.set_weights({"1.b": [1, 2, 3], **wrong})
    np.testing.assert_equal(weights_of(net), before)


def test_a_trainer_follows_its_network_to_another_back_end(on_backend):
    moved, stayed = (xpnn.Trainer(xpnn.MLP([4, 5, 1], seed=0), "squared_error", batch_size=4) for _ in range(2))
    for place in (on_backend, {"backend": "numpy"}):
        assert moved.net.to(**place) is moved.net
        assert moved.fit(X, X[:, 0], 2)["loss"] == pytest.approx(stayed.fit(X, X[:, 0], 2)["loss"], rel=1e-5)
    assert moved.net.backend == "numpy"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda trainer: pickle.loads(pickle.dumps(trainer))])
def test_a_copy_trains_as_its_original_does_and_outlives_it(engine, duplicate):
    original = xpnn.Trainer(xpnn.MLP([4, 5, 1], seed=0, **engine), "squared_error", batch_size=4)
    original.fit(X, X[:, 0])
    twin = duplicate(original)
    expected = original.fit(X, X[:, 0], 2), weights_of(original.net)
    del original
    gc.collect()
    np.testing.assert_equal((twin.fit(X, X[:, 0], 2), weights_of(twin.net)), expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: xpnn.MLP([4]), "widths must list"),
        (lambda: xpnn.MLP(4), "widths must list"),
        (lambda: xpnn.MLP([4, 0, 3]), "width must be at least 1"),
        (lambda: xpnn.MLP([4, 2.5]), "width must be an integer"),
        (lambda: xpnn.MLP([4, 5, 3], "Relu"), "Did you mean 'relu'"),
        (lambda: xpnn.MLP([4, 3], "rleu"), "Did you mean 'relu'"),
        (lambda: xpnn.MLP([4, 3], init="xavier"), "init is 'xavier'"),
        (lambda: xpnn.MLP([4, 3], dtype="float16"), "dtype is 'float16'"),
        (lambda: xpnn.MLP([4, 3], precision="half"), "precision is 'half'"),
        (lambda: xpnn.MLP([4, 3], precision="tf32"), 'needs backend="cupy"'),
        (lambda: xpnn.MLP([4, 3], compile="yes"), "compile is 'yes'"),
        (lambda: xpnn.MLP([4, 3], seed=-1), "seed must be at least 0"),
        (lambda: xpnn.Network([]), "layer"),
        (lambda: xpnn.Network([xpnn.Dense(4, 5), xpnn.Dense(6, 3)]), "6.*5|5.*6"),
    ],
)
def test_a_wrong_option_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows refuses the memory itself")
def test_a_network_too_large_for_memory_is_refused_before_it_is_made():
    with pytest.raises(MemoryError, match=r"1.W is the largest part, needs [\d,.]+ GB, but this machine has"):
        xpnn.MLP([10, 10**7, 10**7, 1])


def test_importing_loads_nothing_optional():
    optional = {"cupy", "llvmlite", "matplotlib", "mpi4py", "narwhals", "onnx", "pandas", "scipy", "sklearn"}
    code = "import sys, xpnn; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=60)
    assert "xpnn" in loaded.stdout.split()
    assert not optional & set(loaded.stdout.split())
