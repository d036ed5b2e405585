"""The random numbers that a layer draws."""

from dataclasses import dataclass

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

ROWS = 20_000


class Draws(xpnn.Layer):
    """Shows four draws of `forward`, and four of `backward`, as its gradients."""

    def input_width(self):
        return 1

    def initialize(self, rng):
        return {name: np.zeros((ROWS, 1)) for name in ("forward", "backward")}

    def series(self, xp, like, context):
        quarter = like[: ROWS // 4, :]
        return xp.concat([draw(xp, quarter) for draw in (context.uniform, context.uniform, *[context.normal] * 2)])

    def forward(self, xp, params, X, context):
        return X, self.series(xp, params["forward"], context) if context.training else None

    def backward(self, xp, params, saved, dY, context):
        return dY, {"forward": saved, "backward": self.series(xp, params["backward"], context)}


def drawn(**options):
    net = xpnn.Network([Draws(), Draws()], **options)
    grads = xpnn.Trainer(net, "squared_error", seed=0).gradients([[0.0]], [0.0])
    return {name: to_numpy(dW).reshape(4, -1) for name, dW in grads.items()}


def test_a_first_draw_is_that_of_the_first_release():
    context = xpnn.Context(True, np.full((1, 1), 12345, np.uint32)).inside("2").inside("0")
    expected = [[5722405, 15694175, 12438565], [4964440, 969729, 7452905]]
    assert (context.uniform(np, np.zeros((2, 3))) * 2**24).tolist() == expected


def test_draws_are_independent_and_the_same_in_backward_and_on_every_engine(engine):
    draws, eager = drawn(**engine), drawn(compile=False)
    np.testing.assert_array_equal(draws["0.forward"], draws["0.backward"])
    np.testing.assert_array_equal(draws["0.forward"][:2], eager["0.forward"][:2])
    np.testing.assert_allclose(draws["0.forward"], eager["0.forward"], atol=1e-5)
    correlations = np.corrcoef(np.vstack([draws["0.forward"], draws["1.forward"]]))
    np.testing.assert_allclose(correlations, np.eye(8), atol=0.06)


def test_normal_numbers_have_the_normal_distribution_along_both_axes():
    stats = pytest.importorskip("scipy.stats")
    N = xpnn.Context(True, np.ones((1, 1), np.uint32)).inside("0").normal(np, np.zeros((1000, 1000), np.float32))
    assert N.dtype == np.float32
    for sample in (N.ravel(), N.sum(axis=0) / 1000**0.5, N.sum(axis=1) / 1000**0.5):
        assert stats.kstest(sample, "norm").pvalue > 0.01
    assert np.mean(np.abs(N) > 3) == pytest.approx(0.0027, rel=0.1)


@pytest.mark.parametrize("extreme", [0.0, 1 - 2**-24])
def test_normal_numbers_are_finite_at_both_ends_of_the_uniform_ones(extreme):
    class Fixed(xpnn.Context):
        def uniform(self, xp, like):
            return xp.full_like(like, extreme)

    assert abs(Fixed().normal(np, np.zeros((1, 1), np.float32))) < 6


def test_passes_with_one_context_repeat_so_that_noise_passes_the_gradient_check():
    class Noise(xpnn.Layer):
        def forward(self, xp, params, X, context):
            return X * context.normal(xp, X) + context.uniform(xp, X) if context.training else X, None

        def backward(self, xp, params, saved, dY, context):
            return dY * context.normal(xp, dY), {}

    net = xpnn.Network([xpnn.Dense(2, 3), Noise()], seed=0)
    assert max(xpnn.check_gradients(net, "squared_error", np.eye(2), np.ones((2, 3))).values()) < 1e-5


class Noise(xpnn.Layer):
    """Multiplies by random numbers, which its `backward` draws again."""

    def forward(self, xp, params, X, context):
        return X * context.uniform(xp, X) if context.training else X, None

    def backward(self, xp, params, saved, dY, context):
        return dY * context.uniform(xp, dY), {}


class DerivedNoise(Noise):
    backward = xpnn.Layer.backward


@dataclass(frozen=True)
class Twice(xpnn.Container):
    """Stacks the outputs of two calls of one layer."""

    layer: xpnn.Layer

    def forward(self, xp, params, X, context):
        inner = self.bind(xp, params, context)
        return xp.concat([inner["layer"](X), inner["layer"](X)])


class TwiceWritten(Twice):
    """Binds anew for each call, and goes back through them in the opposite order."""

    def forward(self, xp, params, X, context):
        (A, first), (B, second) = (self.bind(xp, params, context)["layer"].forward(X) for _ in range(2))
        return xp.concat([A, B]), (first, second)

    def backward(self, xp, params, saved, dY, context):
        layer, half = self.bind(xp, params, context)["layer"], dY.shape[0] // 2
        return layer.backward(saved[1], dY[half:, :])[0] + layer.backward(saved[0], dY[:half, :])[0], {}


class Offset(xpnn.Layer):
    """Adds weights that start at 0, so that their gradient is its dY."""

    def __init__(self, rows):
        self.rows = rows

    def input_width(self):
        return self.rows

    def initialize(self, rng):
        return {"b": np.zeros((self.rows, 1))}

    def forward(self, xp, params, X, context):
        return X + params["b"]


def factors(middle, calls, **options):
    """What each call of the layer in `middle` multiplies 200 ones by, and the gradient for those ones."""
    net = xpnn.Network([Offset(200), middle, Offset(200 * calls)], **options)
    grads = xpnn.Trainer(net, "squared_error", seed=0).gradients(np.ones((1, 200)), np.zeros((1, 200 * calls)))
    return to_numpy(grads["2.b"]).reshape(calls, 200), to_numpy(grads["0.b"])[:, 0]


@pytest.mark.parametrize("container", [Twice, TwiceWritten])
@pytest.mark.parametrize(
    "layer", [xpnn.Dropout(0.5), Noise(), xpnn.Sequential([DerivedNoise()])], ids=["mask", "again", "derived"]
)
def test_each_call_of_a_sublayer_draws_its_own_numbers_and_backward_gets_the_same(engine, container, layer):
    drawn, dX = factors(container(container(layer)), 4, **engine)
    np.testing.assert_allclose(np.corrcoef(drawn), np.eye(4), atol=0.25)
    np.testing.assert_allclose(dX, np.sum(drawn**2, axis=0), rtol=1e-5)  # of the loss ½ Σ (factor · x)², at x = 1
    np.testing.assert_array_equal(drawn, factors(Twice(Twice(layer)), 4, compile=False)[0])


def test_a_first_call_draws_what_a_lone_one_does():
    class Once(Twice):
        def forward(self, xp, params, X, context):
            return self.bind(xp, params, context)["layer"](X)

    np.testing.assert_array_equal(factors(Twice(Noise()), 2)[0][0], factors(Once(Noise()), 1)[0][0])
