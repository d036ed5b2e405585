"""The learned scale, the ramps and the waves, against hand calculations and finite differences."""

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(13, 3)), RNG.normal(size=(13, 2))


def network(**options):
    ramps = xpnn.PiecewiseLinear(3, {0: [-2, -0.5, 0.3, 2], 2: [0.1, 1]}, height=0.5)
    waves = xpnn.Periodic(ramps.outputs, frequencies=2, scale=0.3)
    layers = [xpnn.Scale(3), ramps, xpnn.Scale(ramps.outputs, gain=4), waves, xpnn.Dense(waves.outputs, 2, "tanh")]
    return xpnn.Network(layers, seed=0, **options)


def test_ramps_rise_by_their_height_across_their_bins_and_vanish_at_zero(engine):
    ramps = xpnn.PiecewiseLinear(2, {1: [-1, 1, 3]}, height=2)
    net = xpnn.Network([ramps, xpnn.Scale(ramps.outputs, gain=8)], **engine)
    expected = [[7, -5, -1, 0], [7, 0, 0, 0], [7, 0.5, 0.5, 0], [7, 2, 1, 1], [7, 9, 1, 2]]
    np.testing.assert_allclose(net.predict(np.array(expected)[:, :2]), expected)


def test_waves_follow_the_inputs_with_one_for_each_input_in_turn(engine):
    net = xpnn.Network([xpnn.Periodic(2, frequencies=2, height=3)], **engine)
    net.set_weights({"0.w": [1, 1, 2, 0], "0.b": [0, 0.25, 0, 0.5]})
    expected = [[0.5, 0.25, -3, -3, 3, -3], [0.25, 0, 0, 0, -3, -3]]
    np.testing.assert_allclose(to_numpy(net.predict(np.array(expected)[:, :2])), expected, atol=1e-5)


def test_waves_let_a_linear_layer_learn_a_frequency_that_none_starts_at():
    x = np.linspace(-1, 1, 256)[:, None]
    net = xpnn.Network([waves := xpnn.Periodic(1, 16, scale=2), xpnn.Dense(waves.outputs, 1)], seed=0)
    xpnn.Trainer(net, "squared_error", xpnn.Adam(0.02), batch_size=None).fit(x, np.sin(9 * x), epochs=300)
    np.testing.assert_allclose(net.predict(x), np.sin(9 * x), atol=0.1)


def test_all_pass_the_gradient_check():
    assert {"0.s", "2.s", "3.w", "3.b"} <= set(xpnn.check_gradients(network(), "squared_error", X, Y))


def test_a_factor_moves_by_its_gain_times_the_learning_rate_in_adams_first_step():
    net = xpnn.Network([xpnn.Scale(1, gain=5)], dtype="float64")
    xpnn.Trainer(net, "squared_error", xpnn.Adam(0.01)).step([[1.0]], [[3.0]])
    assert net.predict([[1.0]]) == pytest.approx(1.05)


def test_every_engine_trains_alike(engine):
    nets = [network(dtype="float64", **options) for options in (engine, {"compile": False})]
    for net in nets:
        xpnn.Trainer(net, "squared_error", xpnn.SGD(0.01), batch_size=5).fit(X, Y, epochs=3)
    for name, W in nets[0].weights().items():
        np.testing.assert_allclose(to_numpy(W), nets[1].weights()[name], rtol=1e-9)


def test_they_are_saved_and_loaded(tmp_path):
    network().save(tmp_path / "net.safetensors")
    loaded = xpnn.load(tmp_path / "net.safetensors")
    assert loaded.layers == network().layers
    np.testing.assert_array_equal(loaded.predict(X), network().predict(X))


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ({}, "empty"),
        ({3: [0, 1]}, "column 3"),
        ({0: [1]}, "two edges"),
        ({0: [0, 0]}, "above"),
        ({0: [0, np.inf]}, "edge"),
    ],
)
def test_bad_edges_are_refused(edges, message):
    with pytest.raises(ValueError, match=message):
        xpnn.PiecewiseLinear(3, edges)
