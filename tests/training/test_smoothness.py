"""Training on a derivative that a kink in the network makes wrong is refused, and nothing else is."""

import functools

import numpy as np
import pytest

import xpnn
from xpnn import Dense, derivative

POINTS = np.random.default_rng(0).uniform(size=(12, 2))


class Own(xpnn.ActivationFunction):
    def __init__(self, formula):
        self.formula = formula

    def forward(self, xp, Z):
        return eval(self.formula, {"xp": xp, "xpnn": xpnn, "z": Z, "relu": lambda A: xp.maximum(A, 0)})


class Maxout(xpnn.Layer):
    def forward(self, xp, params, X, context):
        return xp.maximum(X[:2, :], X[2:, :])


class Splines(xpnn.Layer):
    """Cubic B-splines of the first input on knots that are weights, by the recursion of Cox and de Boor."""

    def initialize(self, rng):
        return {"knots": np.linspace(-3, 4, 8)[:, None]}

    def input_width(self):
        return 2

    def forward(self, xp, params, X, context):
        t, x = params["knots"], X[:1, :]
        B = xp.astype((t[:-1, :] <= x) & (x < t[1:, :]), x.dtype)
        for k in (1, 2, 3):
            rising = (x - t[: -k - 1, :]) / (t[k:-1, :] - t[: -k - 1, :])
            falling = (t[k + 1 :, :] - x) / (t[k + 1 :, :] - t[1:-k, :])
            B = rising * B[:-1, :] + falling * B[1:, :]
        return B


def along(u, X, *indices):
    for index in indices:
        u = derivative(u, X, index)
    return u


def of_order(*indices):
    return lambda xp, net, X: (net(X) + along(net(X), X, *indices)) ** 2


def heat(xp, net, X):
    u = net(X)
    return (along(u, X, 1) - 0.1 * along(u, X, 0, 0)) ** 2


def behind_a_factor(xp, net, X):
    return (along(X[:1] * (1 - X[:1]) * net(X), X, 0, 0) - 1) ** 2


def in_flux_form(xp, net, X):
    return (along((1 + X[:1] ** 2) * along(net(X), X, 0), X, 0) - 1) ** 2


def at_the_start(xp, net, X):
    start = xp.zeros_like(X[1:])
    return (along(net(xp.concat([X[:1], start])), start, 0, 0) + net(X)) ** 2


def as_a_target(xp, net, X):
    return (net(X) - xpnn.stop_gradient(along(net(X), X, 0, 0))) ** 2


def train(net, function=heat):
    assert np.isfinite(xpnn.Trainer(net, xpnn.Objective(function)).fit(POINTS, epochs=1)["loss"][0])


def refused(match="derivative of order 2 for the inputs through layer .* slope jumps"):
    return pytest.raises(ValueError, match=match)


def mlp(activation="relu", widths=(2, 4, 4, 1), **options):
    return xpnn.MLP(list(widths), activation, seed=0, **{"compile": False} | options)


def network(*layers):
    return xpnn.Network(layers, seed=0, compile=False)


def test_the_default_network_cannot_learn_the_heat_equation(engine):
    net = xpnn.MLP([2, 4, 4, 1], **engine)
    with refused(r'order 2 for the inputs through layer 0 \(Dense\), whose slope jumps.*"tanh"'):
        train(net)


@pytest.mark.parametrize("function", [behind_a_factor, in_flux_form, at_the_start, as_a_target, of_order(0, 1)])
@pytest.mark.parametrize("widths", [(2, 1, 1), (2, 4, 4, 1)])
def test_however_the_second_derivative_is_used(function, widths):
    net = mlp(widths=widths)
    net.standardize(1000 * POINTS, 1e-3 * POINTS[:, 0])
    with refused():
        train(net, function)


@pytest.mark.parametrize("optimizer", ["adam", xpnn.BFGS()])
def test_among_several_terms(optimizer):
    losses = {"equation": xpnn.Objective(heat), "edge": "squared_error"}
    trainer = xpnn.Trainer(mlp(dtype="float64"), losses, optimizer, batch_size=None)
    with refused():
        trainer.fit({"equation": POINTS, "edge": (POINTS, POINTS[:, 0])})


# The lowest order of a derivative that jumps.
ORDERS = {
    "relu": 1,
    "leaky_relu": 1,
    "selu": 1,
    "elu": 2,
    "xp.abs(z)": 1,
    "xp.clip(z, -1, 1)": 1,
    "xp.where(z > 0, z, 0.2 * z)": 1,
    "z * xp.astype(z > 0, z.dtype)": 1,
    "z * xp.sign(z)": 1,
    "xp.abs(z % 2 - 1)": 1,
    "xp.tanh(relu(z))": 1,
    "z * xp.clip(z / 6 + 0.5, 0, 1)": 1,
    "z - xp.max(z, axis=0, keepdims=True)": 1,
    "z / (1 + xp.abs(z))": 2,
    "relu(z) ** 2": 2,
    "xp.maximum(z, xp.zeros_like(z)) ** 3": 3,
}
SMOOTH = [
    *sorted(xpnn.activations.ACTIVATIONS.keys() - ORDERS.keys() - {"identity", "gaussian"}),
    "relu(z) + xp.log1p(xp.exp(-xp.abs(z)))",
    "xp.where(z > 20, z, xp.log1p(xp.exp(z)))",
    "1 / (1 + xp.exp(-xp.clip(z, -30, 30)))",
    "xp.exp(z - xp.max(z, axis=0)) / xp.sum(xp.exp(z - xp.max(z, axis=0)), axis=0)",
    "xp.logaddexp(z, 0) + xp.asinh(z) + xp.atan(z) + z * xpnn.erf(xp, z)",
]


def with_activation(text):
    return mlp(xpnn.activations.ACTIVATIONS.get(text) or Own(text), (2, 4, 1))


@pytest.mark.parametrize(("activation", "order"), ORDERS.items())
def test_an_activation_allows_the_first_derivative_that_jumps_and_no_more(activation, order):
    train(with_activation(activation), of_order(*[0] * order))
    with refused(f"order {order + 1} for the inputs through layer 0"):
        train(with_activation(activation), of_order(*[0] * (order + 1)))


@pytest.mark.parametrize("activation", SMOOTH)
def test_kinks_that_cancel_or_only_guard_against_overflow_are_allowed(activation):
    train(with_activation(activation), of_order(0, 0, 1))


SMOOTH_END = (Dense(2, 4, "tanh"), Dense(4, 1))
KINKED = {
    r"0 \(Clip": (xpnn.Clip(2), *SMOOTH_END),
    r"0 \(PiecewiseLinear": (xpnn.PiecewiseLinear(2, {0: [0, 0.5, 1]}), Dense(4, 4, "tanh"), Dense(4, 1)),
    r"0 \(Interpolation": (xpnn.Interpolation([3, 4]), *SMOOTH_END),
    r"1 \(Maxout": (Dense(2, 4), Maxout(), *SMOOTH_END),
    r"1 \(Dense": (Dense(2, 4, "tanh"), Dense(4, 2, "relu"), *SMOOTH_END),
    r"2 \(Activation": (Dense(2, 2), xpnn.LayerNorm(2), xpnn.Activation("relu"), xpnn.Dropout(0.5), *SMOOTH_END),
    r"1.0 \(Dense": (Dense(2, 2, "sine"), xpnn.Residual([Dense(2, 2, "relu")]), *SMOOTH_END),
}


@pytest.mark.parametrize("name", KINKED)
def test_the_layer_with_the_kink_is_named(name):
    with refused(f"through layer {name}"):
        train(network(*KINKED[name]))


@pytest.mark.parametrize(
    "layers",
    [
        (xpnn.SoftClip(), *SMOOTH_END),
        (Dense(2, 2, "relu"), xpnn.Activation(Own("z**3")), *SMOOTH_END),
        (Dense(2, 2, "softplus"), xpnn.Dropout(0.5), xpnn.LayerNorm(2), *SMOOTH_END),
        (Dense(2, 2, Own("relu(z) ** 1.5")), *SMOOTH_END),
        (Splines(), Dense(4, 1)),
        (xpnn.PiecewiseLinear(2, {1: [0, 0.5, 1]}), Dense(4, 4, "tanh"), Dense(4, 1)),
    ],
)
def test_layers_that_are_smooth_enough_in_the_input_are_allowed(layers):
    train(network(*layers))


def test_one_kink_counts_among_many():
    with refused():
        xpnn.Trainer(mlp("selu", (1, 300, 1)), xpnn.Objective(behind_a_factor)).fit(POINTS[:, :1])


def test_only_the_inputs_that_reach_a_kink_count():
    net = network(
        xpnn.Parallel([Dense(1, 2, "tanh"), Dense(1, 2, "relu")], inputs=[[1], [0]]), Dense(4, 2), *SMOOTH_END
    )
    net.standardize(POINTS)
    train(net, of_order(1, 1, 0))
    train(network(xpnn.Clip(2), *SMOOTH_END), of_order(0, 1))
    with refused():
        train(net, of_order(0, 1, 0))


def test_only_the_outputs_that_are_differentiated_count():
    def diffusion(xp, net, X, row=0):
        u, k = net(X)[row], net(X)[1 - row]
        return (along(k * along(u, X, 0), X, 0) - 1) ** 2

    branches = [xpnn.Sequential([Dense(2, 4, name), Dense(4, 1)]) for name in ("tanh", "relu")]
    net = network(xpnn.Parallel(branches))
    train(net, diffusion)
    with refused("layer 0.1.0"):
        train(net, functools.partial(diffusion, row=1))


def test_first_derivatives_and_kinks_outside_the_network_are_allowed():
    def energy(xp, net, X):
        return along(net(X), X, 0) ** 2 + along(net(X), X, 1) ** 2 - net(X)

    def with_kinks(xp, net, X):
        return along(xp.abs(X[:1] - 0.5) * xp.maximum(net(X), 0), X, 0, 0) ** 2

    def with_a_fixed_slope(xp, net, X):
        return along(xpnn.stop_gradient(along(net(X), X, 0)) * net(X), X, 0) ** 2

    train(mlp(), energy)
    train(mlp(), with_a_fixed_slope)
    train(mlp("tanh"), with_kinks)
    train(mlp("softplus"), with_kinks)


def test_evaluation_is_allowed():
    net = mlp()
    expected = np.mean(net.jacobian(POINTS)[:, 0, 1] ** 2)
    assert xpnn.Trainer(net, xpnn.Objective(heat)).evaluate(POINTS)["loss"] == pytest.approx(expected, rel=1e-5)
    residual = xpnn.compose(heat, net)
    assert residual.predict(POINTS).mean() == pytest.approx(expected, rel=1e-5)
    assert not residual.jacobian(POINTS).any()


@pytest.mark.parametrize("optimizer", ["adam", xpnn.BFGS()])
def test_a_composed_network_that_takes_the_derivatives_itself(engine, optimizer):
    with refused():
        xpnn.Trainer(xpnn.compose(heat, mlp(**engine)), "squared_error", optimizer, None).fit(POINTS, np.zeros(12))
    slope = xpnn.compose(lambda xp, net, X: along(net(X), X, 0), mlp(**engine))
    xpnn.Trainer(slope, "squared_error", optimizer, None).fit(POINTS, np.zeros(12))
    with refused():
        train(slope, of_order(1))


def test_the_parts_of_a_composed_network():
    def deep_onet(xp, nets, X):
        return xp.sum(nets["branch"](X[1:]) * nets["trunk"](X[:1]), axis=0) * xp.minimum(X[0], 1 - X[0])

    parts = {"branch": mlp("relu", (1, 4, 3)), "trunk": mlp("tanh", (1, 4, 3))}
    train(xpnn.compose(deep_onet, parts, inputs=2))
    with refused("layer 0.branch.0"):
        train(xpnn.compose(deep_onet, parts, inputs=2, frozen=["branch"]), of_order(1, 1))
