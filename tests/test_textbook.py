"""Cases from introductions to neural networks, whose answers are known from a sum by hand or from print."""

import math

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

XOR_X, XOR_Y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])


@pytest.fixture
def mlp(engine):
    return lambda *arguments, **options: xpnn.MLP(*arguments, dtype="float64", seed=0, **options, **engine)


def on_host(arrays):
    return {name: to_numpy(array) for name, array in arrays.items()}


def set_layers(net, *matrices):
    """The last column of each matrix is the bias."""
    for index, matrix in enumerate(map(np.atleast_2d, matrices)):
        net.set_weights({f"{index}.W": matrix[:, :-1], f"{index}.b": matrix[:, -1]})


@pytest.mark.parametrize("output", ["identity", "softmax"])
def test_a_deep_network_equals_the_sum_neuron_by_neuron(mlp, output):
    rng = np.random.default_rng(0)
    matrices = [rng.normal(size=shape) for shape in [(5, 4), (5, 6), (5, 6), (3, 6)]]
    net = mlp([3, 5, 5, 5, 3], "sigmoid", output)
    set_layers(net, *matrices)

    def by_hand(x):
        for matrix in matrices:
            sums = [sum(w_i * x_i for w_i, x_i in zip(w, x, strict=True)) + b for *w, b in matrix]
            x = [1 / (1 + math.exp(-z)) for z in sums]
        return sums if output == "identity" else [math.exp(z) / sum(map(math.exp, sums)) for z in sums]

    X = rng.normal(size=(4, 3))
    np.testing.assert_allclose(net.predict(X[:1]), [by_hand(X[0])], rtol=1e-13)
    np.testing.assert_allclose(net.predict(X), [by_hand(x) for x in X], rtol=1e-13)


def test_a_layer_by_hand(mlp):
    net = mlp([2, 2, 1], "sigmoid")
    set_layers(net, [[1, 2, 1.5], [1.5, 1, 1]], [1, -0.5, 1.5])
    assert net.predict([[1, -0.5]]).item() == pytest.approx(1.8771759372047025, rel=1e-14)
    set_layers(net, [[3, 2, 2], [2, 3, -2]], [1, 1, 0.1])
    assert net.predict([[0, 0], [1.5, -2]])[:, 0] == pytest.approx([1.1, 1.0308346709030414], rel=1e-14)

    axis = np.linspace(-8, 8, 33)
    surface = net.predict(np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2)).reshape(33, 33)
    assert (surface[0, 0], surface[-1, -1]) == pytest.approx((0.1, 2.1), abs=1e-12)
    assert all((np.diff(surface, axis=each) >= 0).all() for each in (0, 1))


def test_ones_against_sevens_one_example_at_a_time(mlp, mnist):
    (X, y), _ = mnist
    chosen = (y == 1) | (y == 7)
    X, is_seven = X[chosen], (y[chosen] == 7).astype(int)
    assert len(X) == 13_007
    net, start = mlp([784, 10, 2], "sigmoid", "sigmoid"), np.random.RandomState(7)
    net.set_weights({"0.W": start.standard_normal((10, 784)), "0.b": np.ones(10)})
    net.set_weights({"1.W": start.standard_normal((2, 10)), "1.b": np.ones(2)})
    trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(0.5), batch_size=1, shuffle=False)

    done = 0
    for steps, right in {1: 417, 10: 462, 50: 810, 100: 946, 150: 953, 200: 978}.items():
        trainer.fit(X[done:steps], np.eye(2)[is_seven[done:steps]])
        assert np.sum(net.predict(X[2000:3000]).argmax(axis=1) == is_seven[2000:3000]) == right
        done = steps
    weights = on_host(net.weights())
    assert weights["0.W"].sum() == pytest.approx(-138.8582701814882, rel=1e-11)
    assert weights["1.W"].sum() == pytest.approx(-3.655576268250357, rel=1e-11)
    assert weights["1.b"][:, 0] == pytest.approx([0.7559363135536339, 0.9145628946185281], rel=1e-11)


def test_the_gradient_of_a_batch_is_the_mean_of_its_examples(mlp):
    trainer = xpnn.Trainer(mlp([2, 4, 1], "tanh", "sigmoid"), "binary_cross_entropy")
    whole = on_host(trainer.gradients(XOR_X + 0.5, XOR_Y))
    each = [on_host(trainer.gradients(XOR_X[[n]] + 0.5, XOR_Y[[n]])) for n in range(4)]
    assert (whole["0.b"].shape, whole["1.b"].shape) == ((4, 1), (1, 1))
    for name, gradient in whole.items():
        np.testing.assert_allclose(gradient, np.mean([one[name] for one in each], axis=0), atol=1e-15)


@pytest.mark.parametrize(
    ("activation", "f"),
    [
        ("sigmoid", lambda z: 1 / (1 + np.exp(-z))),
        ("tanh", np.tanh),
        ("relu", lambda z: np.where(z > 0, z, 0)),
        ("leaky_relu", lambda z: np.where(z > 0, z, 0.01 * z)),
    ],
)
def test_an_activation_agrees_with_its_derivative(mlp, activation, f):
    net, z = mlp([1, 1], output_activation=activation), np.linspace(-4, 4, 20)[:, None]
    set_layers(net, [1, 0])
    np.testing.assert_allclose(net.predict(z), f(z), rtol=1e-14)
    np.testing.assert_allclose(net.jacobian(z)[:, 0], (f(z + 1e-6) - f(z - 1e-6)) / 2e-6, atol=1e-9)


def test_under_binary_cross_entropy_dZ_is_A_minus_Y(mlp):
    # With the identity matrix as X, each column of dW is one example's dZ over the number of examples.
    net, Y = mlp([4, 2], output_activation="sigmoid"), XOR_X
    dW = to_numpy(xpnn.Trainer(net, "binary_cross_entropy").gradients(np.eye(4), Y)["0.W"])
    np.testing.assert_allclose(4 * dW.T, net.predict(np.eye(4)) - Y, rtol=1e-14)


def test_identity_layers_collapse_to_one_and_cannot_learn_xor(mlp):
    net = mlp([2, 8, 8, 1], "identity")
    losses = xpnn.Trainer(net, "squared_error", xpnn.Adam(0.05), batch_size=4).fit(XOR_X, XOR_Y, 150)["loss"]
    assert min(losses) == pytest.approx(0.125, abs=1e-4)  # what the best line, y = ½, leaves
    weights, W, b = on_host(net.weights()), np.eye(2), np.zeros((2, 1))
    for index in range(3):
        W, b = weights[f"{index}.W"] @ W, weights[f"{index}.W"] @ b + weights[f"{index}.b"]
    np.testing.assert_allclose(net.predict(XOR_X), (W @ XOR_X.T + b).T, atol=1e-14)


def test_a_tanh_layer_learns_xor(mlp):
    net = mlp([2, 8, 1], "tanh")
    xpnn.Trainer(net, "squared_error", xpnn.Adam(0.05), batch_size=4).fit(XOR_X, XOR_Y, 150)
    np.testing.assert_allclose(net.predict(XOR_X)[:, 0], XOR_Y, atol=0.01)


def test_equal_units_stay_equal_and_small_random_weights_break_the_tie(mlp):
    def spread_after_training(init):
        net = mlp([2, 8, 1], "tanh", init=init)
        assert not to_numpy(net.weights()["0.b"]).any()
        xpnn.Trainer(net, "squared_error", xpnn.Adam(0.05), batch_size=4).fit(XOR_X, XOR_Y, 50)
        return np.ptp(to_numpy(net.weights()["0.W"]), axis=0).max()

    assert spread_after_training(lambda rng, shape: np.full(shape, 0.5)) < 1e-9
    assert spread_after_training(xpnn.initializers.Normal(0.01)) > 0.5


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_large_starting_weights_stall_learning_and_the_default_ones_do_not(engine, activation):
    X = np.random.default_rng(0).normal(size=(64, 10))

    def final_loss(init):
        net = xpnn.Network([xpnn.Dense(10, 8, activation, init=init), xpnn.Dense(8, 1, init="zeros")], seed=0, **engine)
        return xpnn.Trainer(net, "squared_error", xpnn.SGD(0.2), 16).fit(X, X[:, 0], 40)["loss"][-1]

    assert final_loss(None) < 0.02 < 0.15 < final_loss(xpnn.initializers.Normal(100.0))
