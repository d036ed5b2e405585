"""Math that mixes the examples is evaluated on the batches that training gives it."""

import types

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

POINTS = np.linspace(0, 1, 1300)[:, None]  # sorted, and more than a batch of a prediction


@xpnn.pure
def variance(xp, net, X):
    return (net(X) - xp.mean(net(X), axis=1, keepdims=True)) ** 2


class Centred(xpnn.Loss):
    """It cannot be traced."""

    def forward(self, xp, A, Y):
        return (A - float(xp.mean(A))) ** 2

    def backward(self, xp, A, Y):
        return 2 * (A - float(xp.mean(A)))


def new_trainer(options, loss=None, optimizer=None, **settings):
    net = xpnn.MLP([1, 200, 1], "tanh", seed=0, **options)
    return xpnn.Trainer(net, loss or xpnn.Objective(variance), optimizer or xpnn.SGD(0.0), **settings)


def variances(trainer, *batches):
    outputs = [to_numpy(trainer.net.predict(batch)) for batch in batches]
    return pytest.approx(np.average(list(map(np.var, outputs)), weights=list(map(len, outputs))), rel=1e-4)


@pytest.mark.parametrize("settings", [{"batch_size": None}, {"optimizer": xpnn.LBFGS()}], ids=["all rows", "lbfgs"])
def test_a_mean_over_the_points_is_over_all_of_them(engine, settings):
    trainer = new_trainer(engine, **settings)
    history = trainer.fit(POINTS, validation=POINTS)
    for loss in (history["loss"][0], history["val_loss"][0], trainer.evaluate(POINTS)["loss"]):
        assert loss == variances(trainer, POINTS)


def test_it_is_over_each_batch_where_training_takes_batches(engine):
    trainer = new_trainer(engine, batch_size=600, shuffle=False)
    expected = variances(trainer, POINTS[:600], POINTS[600:1200], POINTS[1200:])
    assert trainer.evaluate(POINTS)["loss"] == expected
    assert trainer.evaluate(iter(np.array_split(POINTS, 7)))["loss"] == expected
    trainer.shuffle = True
    history = trainer.fit(POINTS, validation=POINTS)
    assert history["val_loss"] == pytest.approx(history["loss"], rel=1e-5)
    assert history["loss"][0] == pytest.approx(np.var(to_numpy(trainer.net.predict(POINTS))), rel=0.02)


def test_each_term_gets_its_share_of_the_batch(on_backend):
    trainer = new_trainer(on_backend, {"a": xpnn.Objective(variance), "b": "huber"}, batch_size=20, shuffle=False)
    data = {"a": POINTS[::65], "b": (POINTS[:40], POINTS[:40])}
    assert trainer.evaluate(data)["a"] == variances(trainer, *np.split(data["a"], 2))


def test_a_loss_that_cannot_be_traced_is_taken_to_mix_them():
    trainer = new_trainer({"compile": False}, Centred(), batch_size=None)
    assert trainer.evaluate(POINTS, POINTS)["loss"] == variances(trainer, POINTS)


def test_a_line_search_takes_the_mean_over_all_windows(monkeypatch):
    monkeypatch.setattr("xpnn.data.windows.VALUES_PER_WINDOW", 100)
    trainer, chunks = new_trainer({"compile": False}, optimizer=xpnn.LBFGS()), np.array_split(POINTS, 9)
    history = trainer.fit(chunks, validation=chunks)
    assert history["loss"][0] == variances(trainer, POINTS) == history["val_loss"][0]


@pytest.mark.parametrize("settings", [types.SimpleNamespace(), types.ModuleType("settings")], ids=["object", "module"])
def test_a_function_that_begins_to_mix_them_is_noticed(settings):
    def loss(xp, net, X):
        return variance(xp, net, X) if settings.mixes else net(X) ** 2

    trainer, settings.mixes = new_trainer({"compile": False}, xpnn.Objective(loss), batch_size=None), False
    trainer.evaluate(POINTS)
    settings.mixes = True
    assert trainer.evaluate(POINTS)["loss"] == variances(trainer, POINTS)
