"""Each activation against its definition in plain Python."""

import math
import typing

import numpy as np
import pytest

import xpnn
from xpnn.nn.activations import ACTIVATIONS, ActivationName
from xpnn.nn.initializers import INITIALIZERS, InitializerName
from xpnn.nn.parallel import Parallel


def softplus(z):
    return math.log1p(math.exp(z))


DEFINITIONS = {
    "identity": lambda z: z,
    "sigmoid": lambda z: 1 / (1 + math.exp(-z)),
    "tanh": math.tanh,
    "relu": lambda z: max(z, 0),
    "leaky_relu": lambda z: z if z > 0 else 0.01 * z,
    "elu": lambda z: z if z > 0 else math.expm1(z),
    "selu": lambda z: 1.0507009873554805 * z if z > 0 else 1.7580993408473768 * math.expm1(z),
    "silu": lambda z: z / (1 + math.exp(-z)),
    "gelu": lambda z: z / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))),
    "softplus": softplus,
    "mish": lambda z: z * math.tanh(softplus(z)),
    "exp": math.exp,
}


class SideBySide(xpnn.Layer):
    """Many activations of one input, so that one compilation serves them all."""

    def __init__(self, names):
        self.functions = [ACTIVATIONS[name] for name in names]

    def input_width(self):
        return 1

    def forward(self, xp, params, Z, context):
        outputs = [function.forward(xp, Z) for function in self.functions]
        return xp.concat(outputs), (Z, outputs)

    def backward(self, xp, params, saved, dA, context):
        Z, outputs = saved
        pairs = enumerate(zip(self.functions, outputs, strict=True))
        return sum(function.backward(xp, Z, A, dA[i : i + 1, :]) for i, (function, A) in pairs), {}


def test_every_elementwise_activation_has_a_definition_here():
    assert set(ACTIVATIONS) - set(DEFINITIONS) == {"softmax", "gaussian", "sine"}  # those have tests of their own


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-6), ("float64", 1e-8)])
def test_values_and_slopes_follow_the_definitions(engine, dtype, tolerance):
    points = np.array([-25, -7.5, -2, -0.5, -(2**-10), 2**-10, 0.25, 1, 4.5, 9, 25])
    net = xpnn.Network([SideBySide(DEFINITIONS)], dtype=dtype, **engine)

    def table(shift):
        return np.array([[f(z + shift) for f in DEFINITIONS.values()] for z in points])

    np.testing.assert_allclose(net.predict(points[:, None]), table(0), rtol=tolerance, atol=tolerance / 10)
    slopes = (table(1e-5) - table(-1e-5)) / 2e-5
    np.testing.assert_allclose(net.jacobian(points[:, None])[:, :, 0], slopes, rtol=tolerance, atol=tolerance)


def test_values_and_slopes_reach_their_limits_without_overflow(engine):
    net = xpnn.Network([SideBySide(["silu", "gelu", "softplus", "mish", "elu"])], **engine)
    Z = np.float32([[-1e15], [-200], [200], [1e15]])
    np.testing.assert_allclose(net.predict(Z), np.maximum(Z, [0, 0, 0, 0, -1]), rtol=1e-6, atol=1e-20)
    np.testing.assert_allclose(net.jacobian(Z)[:, :, 0], np.repeat(Z > 0, 5, axis=1), rtol=1e-6, atol=1e-20)


def test_selu_keeps_a_deep_network_standardized_from_its_default_start():
    net = xpnn.MLP([100] * 21, "selu", "selu", seed=0, compile=False)
    A = net.predict(np.random.default_rng(0).normal(size=(200, 100)))
    assert abs(A.mean()) < 0.15
    assert abs(A.std() - 1) < 0.15


def test_sine_and_its_slope(engine):
    net = xpnn.Network([xpnn.Dense(1, 1, xpnn.activations.Sine(7), bias=False)], dtype="float64", **engine)
    net.set_weights({"0.W": [1]})
    Z = np.linspace(-3, 3, 13)[:, None]
    np.testing.assert_allclose(net.predict(Z), np.sin(7 * Z), atol=1e-13)
    np.testing.assert_allclose(net.jacobian(Z)[:, 0], 7 * np.cos(7 * Z), atol=1e-13)


def test_sine_layers_start_as_sirens_do_wherever_they_stand():
    def limits(net):
        return [np.abs(W).max() for name, W in net.weights().items() if name.endswith("W")]

    def sine(inputs, **options):
        return xpnn.Dense(inputs, 200, "sine", **options)

    first, later = 1 / 2, math.sqrt(6 / 200) / 30
    towers = Parallel([[sine(2), sine(200)], sine(2)])
    for net, expected in [
        (xpnn.MLP([2, 200, 200, 1], "sine", dropout=0.1, seed=0), [first, later, later]),
        (xpnn.MLP([2, 200, 200], *[xpnn.activations.Sine(3)] * 2, seed=0), [first, 10 * later]),
        (xpnn.Network([sine(2), xpnn.Residual([sine(200)]), xpnn.Dense(200, 1)], seed=0), [first, later, later]),
        (xpnn.Network([towers, sine(400)], seed=0), [first, later, first, later / math.sqrt(2)]),
        (xpnn.Network([sine(2), sine(200, init="glorot")], seed=0), [first, math.sqrt(6 / 400)]),
    ]:
        np.testing.assert_allclose(limits(net), expected, rtol=0.05)


def test_a_sine_network_learns_fine_detail_with_the_defaults():
    x, new = np.linspace(-1, 1, 256)[:, None], np.linspace(-0.99, 0.99, 101)[:, None]
    net = xpnn.MLP([1, 32, 32, 1], "sine", seed=0, compile=False)
    xpnn.Trainer(net, "squared_error", batch_size=64, seed=0).fit(x, np.cos(40 * x), epochs=100)
    assert np.std(net.predict(new) - np.cos(40 * new)) < 0.05


def test_gaussian_gives_the_means_and_then_positive_deviations(engine):
    net = xpnn.Network([xpnn.Dense(4, 4, "gaussian")], dtype="float64", **engine)
    net.set_weights({"0.W": np.eye(4)})
    Z = np.array([[-3, 2, -1000, 0], [0.5, 0, 1000, -2]])
    np.testing.assert_allclose(net.predict(Z), np.hstack([Z[:, :2], np.logaddexp(0, Z[:, 2:]) + 1e-6]))
    slopes = [[1, 1, 0, 0.5], [1, 1, 1, 1 / (1 + math.exp(2))]]
    np.testing.assert_allclose(net.jacobian(Z), [np.diag(row) for row in slopes], atol=1e-12)
    with pytest.raises(ValueError, match="even number of outputs, but it has 3"):
        xpnn.MLP([2, 3], output_activation="gaussian")


def test_the_names_that_an_editor_offers_are_those_that_exist():
    assert set(typing.get_args(ActivationName)) == set(ACTIVATIONS)
    assert set(typing.get_args(InitializerName)) == set(INITIALIZERS)
