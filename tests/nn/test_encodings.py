"""The layers that bound inputs or map them through a curve, against NumPy."""

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy
from xpnn.nn.encodings import Clip, Interpolation, SoftClip


def test_inputs_are_clipped_and_then_bent(engine):
    net = xpnn.Network([Clip(2), SoftClip(2.0)], **engine)
    net.set_weights({"0.low": [-1, -1e38], "0.high": [2, 1e38]})
    X = np.array([[-5, -1e30], [0.5, 1.0], [7, 1e30]], np.float32)
    clipped = np.clip(X.astype(float), [-1, -1e38], [2, 1e38])
    np.testing.assert_allclose(to_numpy(net.predict(X)), 2 * np.sin(np.arctan(clipped / 2)), rtol=1e-5)


@pytest.mark.parametrize("knots", [2, 6])
def test_interpolation_is_numpys(engine, knots):
    rng = np.random.default_rng(0)
    x, y = np.sort(rng.normal(size=knots)), rng.normal(size=(2, knots))
    net = xpnn.Network([Interpolation(knots, 2)], **engine)
    net.set_weights({"0.x": x, "0.y": y})
    points = np.r_[x, np.linspace(-3, 3, 50)]
    expected = np.column_stack([np.interp(points, x, row) for row in y])
    np.testing.assert_allclose(to_numpy(net.predict(points[:, None])), expected, atol=1e-4)
