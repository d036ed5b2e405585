"""Each activation against its definition in plain Python."""

import math

import numpy as np
import pytest

import xpnn
from xpnn.nn.activations import ACTIVATIONS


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
    assert set(ACTIVATIONS) - set(DEFINITIONS) == {"softmax"}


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
