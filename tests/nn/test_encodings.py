"""The layers that bound, divide or look up inputs, against NumPy."""

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy
from xpnn.nn.encodings import Clip, Interpolation, Lookup, Ratio, SoftClip


def test_inputs_are_clipped_and_then_bent(engine):
    net = xpnn.Network([Clip(2), SoftClip(2.0)], **engine)
    net.set_weights({"0.low": [-1, -1e38], "0.high": [2, 1e38]})
    X = np.array([[-5, -1e30], [0.5, 1.0], [7, 1e30]], np.float32)
    clipped = np.clip(X.astype(float), [-1, -1e38], [2, 1e38])
    np.testing.assert_allclose(to_numpy(net.predict(X)), 2 * np.sin(np.arctan(clipped / 2)), rtol=1e-5)


def test_a_ratio_is_finite_where_it_divides_by_zero(engine):
    X = np.array([[3, -8, 2, -3], [5, 1e6, 0, 1e3]], np.float32)
    np.testing.assert_allclose(to_numpy(xpnn.Network([Ratio(2)], **engine).predict(X)), [[1, -2], [5, 999.001]], 1e-6)


@pytest.mark.parametrize("points", [[2], [6], [17, 2, 5]])
def test_interpolation_is_numpys(engine, points):
    rng = np.random.default_rng(0)
    xs, ys = [np.sort(rng.normal(size=n)) for n in points], [[rng.normal(size=n) for n in points] for _ in range(2)]
    net = xpnn.Network([Interpolation(points, 2)], dtype="float64", **engine)
    net.set_weights({"0.x": np.hstack(xs), "0.y0": np.hstack(ys[0]), "0.y1": np.hstack(ys[1])})
    at = np.hstack([*xs, np.linspace(-3, 3, 50)])
    expected = np.column_stack([np.interp(at, x, y) for output in ys for x, y in zip(xs, output, strict=True)])
    np.testing.assert_allclose(to_numpy(net.predict(np.tile(at[:, None], len(points)))), expected, atol=1e-10)


def test_a_lookup_finds_each_inputs_own_keys_and_nothing_else(engine):
    tables = [{-1: 4, 3: 5, 8: 6, 2**40: 7, 2**40 + 2: 8}, {3: -1, 4: -2}]
    net = xpnn.Network([Lookup([5, 2])], dtype="float64", **engine)
    net.set_weights({"0.x": [*tables[0], *tables[1]], "0.y0": [*tables[0].values(), *tables[1].values()]})
    keys = [-5, -1, 0, 3, 3.5, 4, 8, 2**40, 2**40 + 1, 2**40 + 2, 2**50]
    found = net.predict(np.array([[key, key] for key in keys], float))
    assert to_numpy(found).tolist() == [[table.get(key, 0) for table in tables] for key in keys]


@pytest.mark.parametrize("points", [8, [], [4, 1]])
def test_each_input_needs_two_points(points):
    with pytest.raises(ValueError, match="points"):
        Interpolation(points)
