"""Muon, against the same steps taken with a singular value decomposition."""

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 5)), RNG.normal(size=(40, 1))


def trainer_with(optimizer, **options):
    net = xpnn.MLP([5, 9, 4, 1], "tanh", dtype="float64", seed=0, **options)
    return xpnn.Trainer(net, "squared_error", optimizer, seed=0)


def weights(trainer):
    return {name: to_numpy(W).copy() for name, W in trainer.net.weights().items()}


def test_tall_and_wide_matrices_step_along_their_momentum_with_its_singular_values_evened_out(engine):
    trainer = trainer_with(xpnn.Muon(0.05, weight_decay=0.2, momentum=0.8, iterations=4, rms=0.3), **engine)
    momenta = dict.fromkeys(["0.W", "1.W"], 0.0)
    for _ in range(3):
        before, (_, grads) = weights(trainer), trainer.loss_and_gradients(X, Y)
        trainer.step(X, Y)
        for name in momenta:
            momenta[name] = 0.8 * momenta[name] + to_numpy(grads[name])
            U, s, Vt = np.linalg.svd(to_numpy(grads[name]) + 0.8 * momenta[name], full_matrices=False)
            s /= np.linalg.norm(s) + 1e-7
            for _ in range(4):
                s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
            expected = 0.99 * before[name] - 0.05 * 0.3 * 3 * (U * s) @ Vt
            np.testing.assert_allclose(weights(trainer)[name], expected, atol=1e-10)


def test_vectors_and_matrices_that_are_not_named_step_as_under_adamw(on_backend):
    muon, adamw = (trainer_with(each, **on_backend) for each in (xpnn.Muon(0.1, matrices="1.*"), xpnn.AdamW(0.1)))
    for trainer in (muon, adamw):
        trainer.step(X, Y)
    assert [name for name, W in weights(muon).items() if not np.allclose(W, weights(adamw)[name])] == ["1.W"]


def test_a_gradient_of_zero_moves_nothing(engine):
    before = weights(trainer := trainer_with(xpnn.Muon(weight_decay=0), **engine))
    trainer.step(X, Y, np.zeros(len(X)))
    np.testing.assert_equal(weights(trainer), before)


def test_a_checkpoint_keeps_the_momentum(tmp_path):
    whole, resumed = trainer_with("muon"), trainer_with("muon")
    whole.fit(X, Y, epochs=4)
    trainer_with("muon").fit(X, Y, epochs=2, checkpoint=tmp_path / "run")
    resumed.fit(X, Y, epochs=4, checkpoint=tmp_path / "run")
    np.testing.assert_equal(weights(resumed), weights(whole))


@pytest.mark.parametrize("setting", [{"matrices": "*.w"}, {"momentum": 1}, {"iterations": 0}, {"rms": 0}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=r"\*\.w|momentum|iterations|rms"):
        trainer_with(xpnn.Muon(**setting)).step(X, Y)
