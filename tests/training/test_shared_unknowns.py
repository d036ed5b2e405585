"""An unknown is learned by every term that has a parameter of its name, or else that is refused."""

import copy
import functools

import numpy as np
import pytest

import xpnn

X = np.linspace(0, 1, 8)[:, None]


def level(xp, net, X, k=1.0):
    return (net(X) - k) ** 2


def flux(xp, net, X, *, k):
    return (xpnn.derivative(net(X), X, 0) - k) ** 2


def trainer(losses):
    return xpnn.Trainer(xpnn.MLP([1, 4, 1], "tanh", seed=0, compile=False), losses)


LEARNS = xpnn.Objective(flux, learn={"k": 0.5})


@pytest.mark.parametrize("function", [level, functools.partial(flux, k=2.0)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_default_cannot_stand_beside_an_unknown_of_its_name(function, order):
    losses = dict([("equation", LEARNS), ("edge", xpnn.Objective(function))][::order])
    stored = copy.deepcopy(trainer(losses))
    for train in (stored.fit, stored.step, stored.gradients):
        with pytest.raises(ValueError, match="learns 'k', but the term 'edge' would keep the fixed value"):
            train({"equation": X, "edge": X})


def test_the_remedies():
    shared = trainer({"equation": LEARNS, "edge": xpnn.Objective(level, learn={"k": 0.5})})
    apart = trainer({"equation": LEARNS, "edge": xpnn.Objective(lambda xp, net, X: level(xp, net, X, k=2.0))})
    for each, k in ((shared, 0.5), (apart, 2.0)):
        assert each.evaluate({"edge": X})["edge"] == pytest.approx(np.mean((each.net.predict(X) - k) ** 2), rel=1e-5)


def test_an_unknown_is_learned_beside_a_frozen_network():
    net = xpnn.MLP([1, 4, 1], "tanh", seed=0, compile=False)
    frozen = xpnn.compose(lambda xp, net, X: net(X), net, frozen=True)
    learner = xpnn.Trainer(frozen, xpnn.Objective(level, learn={"k": 0.5}), xpnn.SGD(0.5), batch_size=None)
    learner.fit(X)  # one step of this length reaches the minimum
    assert learner.learned["k"] == pytest.approx(net.predict(X).mean(), rel=1e-5)
