"""Optimizers and their shared settings, against the weights that PyTorch 2.13 reaches on a small problem."""

from dataclasses import dataclass

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

X, Y = [[1, -2], [0.5, 3], [-1, 1]], [2, -1, 4]

AFTER_SIX_STEPS = {
    "sgd": (
        xpnn.SGD(0.05, momentum=0.9, nesterov=True, weight_decay=0.1, clip_norm=3),
        [-0.644982009956, 0.055481703534, 1.380805640562],
    ),
    "adam": (xpnn.Adam(0.1, weight_decay=0.3), [-0.092753917874, -0.912855704685, 0.840069797019]),
    "adamw": ("adamw", [0.493970554968, -1.493910870815, 0.255984373339]),
    "adamw with everything": (
        xpnn.AdamW(
            xpnn.schedules.Cosine(0.2, 8), weight_decay=0.3, clip_norm=3, no_decay="*.b", lr_factors={"*.b": 0.25}
        ),
        [-0.395361328031, -0.390074373961, 0.466323734847],
    ),
    "rmsprop": ("rmsprop", [0.148215109641, -1.160604790981, 0.598953536434]),
    "rmsprop with momentum": (
        xpnn.RMSprop(0.03, 0.9, momentum=0.5, weight_decay=0.1),
        [-0.096673958513, -0.9314218468, 0.838603416661],
    ),
}


def trained(optimizer, steps, sample_weight=None, **options):
    net = xpnn.MLP([2, 1], dtype="float64", **options)
    net.set_weights({"0.W": [0.5, -1.5], "0.b": [0.25]})
    trainer = xpnn.Trainer(net, "squared_error", optimizer)
    for _ in range(steps):
        trainer.step(X, Y, sample_weight)
    return np.concatenate([to_numpy(W).ravel() for W in net.weights().values()])


@pytest.mark.parametrize("name", AFTER_SIX_STEPS)
def test_the_weights_are_pytorchs(engine, name):
    optimizer, expected = AFTER_SIX_STEPS[name]
    np.testing.assert_allclose(trained(optimizer, 6, **engine), expected, atol=1e-10)


def test_clipping_caps_the_step_and_leaves_small_or_no_gradients_alone(on_backend):
    start = trained("sgd", 0)
    assert np.linalg.norm(trained(xpnn.SGD(1, clip_norm=0.5), 1, **on_backend) - start) == pytest.approx(0.5)
    np.testing.assert_allclose(trained(xpnn.SGD(1, clip_norm=100), 1, **on_backend), trained(xpnn.SGD(1), 1))
    np.testing.assert_array_equal(trained(xpnn.RMSprop(clip_norm=1), 1, [0, 0, 0], **on_backend), start)


def test_decay_may_follow_a_schedule_and_a_factor_of_zero_freezes_a_weight(on_backend):
    optimizer = xpnn.AdamW(1, weight_decay=xpnn.schedules.Exponential(0.5, 0.5), lr_factors={"0.b": 0, "*": 1})
    np.testing.assert_allclose(trained(optimizer, 2, [0, 0, 0], **on_backend), [0.5 * 0.375, -1.5 * 0.375, 0.25])


def test_an_optimizer_of_ones_own_gets_the_shared_settings_only_if_it_asks():
    @dataclass(frozen=True)
    class Shared(xpnn.StandardOptimizer):
        def update(self, xp, W, dW, memory, lr, t):
            return W - lr * dW, {}

    @dataclass
    class Alone(xpnn.Optimizer):
        lr: float
        weight_decay: float

        def update(self, xp, W, dW, memory, lr, t):
            return W - lr * (dW + self.weight_decay * W), {}

    for kind in (Shared, Alone):
        np.testing.assert_allclose(trained(kind(0.1, weight_decay=1), 2), trained(xpnn.SGD(0.1, weight_decay=1), 2))


def test_adam_sees_a_step_count_that_was_overwritten_in_place():
    class OwnCount(xpnn.Adam):
        def initialize(self, W):
            return super().initialize(W) | {"t": np.ones((1, 1))}

        def update(self, xp, W, dW, memory, lr, t):
            W, new = super().update(xp, W, dW, memory, lr, memory["t"])
            return W, new | {"t": memory["t"] + 1}

    nets = [xpnn.Network([xpnn.Dense(2, 1, bias=False)], compile=False, seed=0) for _ in range(2)]
    for net, optimizer in zip(nets, (xpnn.Adam(0.1), OwnCount(0.1)), strict=True):
        trainer = xpnn.Trainer(net, "squared_error", optimizer)
        for _ in range(3):
            trainer.step(X, Y)
    np.testing.assert_equal(nets[1].weights(), nets[0].weights())


@pytest.mark.parametrize(
    "settings",
    [{"clip_norm": 0}, {"weight_decay": -1}, {"no_decay": ["bias"]}, {"lr_factors": {"1.W": 2}}, {"lr": np.nan}],
)
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(ValueError, match=r"must lie|fits none of the weights 0.W, 0.b"):
        trained(xpnn.AdamW(**settings), 1)
