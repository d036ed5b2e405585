"""How often training waits for the simulated GPU, and uploads to it."""

import numpy as np
import pytest

import xpnn
from tests.engines.cuda import simulator
from xpnn.training.steppers.full_batch import FullBatch

X = np.random.default_rng(0).normal(size=(32, 2)).astype(np.float32)
DATA = {"equation": X, "edge": (X[:16], X[:16, 0]), "start": (X[:8], X[:8, 1])}


@xpnn.pure
def scaled(xp, net, X, factor):
    return (factor * net(X) - 1) ** 2


@pytest.fixture
def new_trainer(backend_name):
    if backend_name != "cupy" or not simulator.is_attached():
        pytest.skip("needs the simulated GPU")
    terms = {"equation": xpnn.Objective(scaled, learn={"factor": 1.0}), "edge": "squared_error", "start": "huber"}

    def new_trainer(*settings, loss=terms):
        return xpnn.Trainer(xpnn.MLP([2, 3, 1], "tanh", backend="cupy", compile=True, seed=0), loss, *settings)

    return new_trainer


def log_of(work):
    work()  # this one compiles
    with simulator.recording() as log:
        work()
    return log


@pytest.mark.parametrize(("batch_size", "epochs"), [(8, 1), (None, 8), (None, None)], ids=["batches", "all", "step"])
def test_adam_waits_no_more_often_on_several_terms_than_on_one(new_trainer, batch_size, epochs):
    def waits(trainer, *data):
        return log_of(lambda: trainer.fit(*data, epochs=epochs) if epochs else trainer.step(*data)).count("wait")

    several, single = new_trainer("adam", batch_size), new_trainer("adam", batch_size, loss="squared_error")
    assert 0 < waits(several, DATA) <= waits(single, X, X[:, 0])


def test_an_evaluation_under_bfgs_waits_once_and_its_runs_upload_nothing(new_trainer, monkeypatch):
    counts, sums, trainer = [], FullBatch.sums, new_trainer("bfgs")

    def counted(*arguments):
        with simulator.recording() as log:
            result = sums(*arguments)
        counts.append((log.count("wait"), sum(entry.startswith("upload") for entry in log)))
        return result

    trainer.fit(DATA, epochs=2)
    monkeypatch.setattr(FullBatch, "sums", counted)
    trainer.fit(DATA, epochs=12)
    assert len(counts) >= 12
    assert set(counts[1:]) == {(1, 0)}  # the first tells the kernels where this fit's data lies


def test_bfgs_uploads_the_weights_and_waits_once_for_each_evaluation(new_trainer, monkeypatch):
    evaluations, sums, trainer = [], FullBatch.sums, new_trainer("bfgs")
    monkeypatch.setattr(FullBatch, "sums", lambda *arguments: evaluations.append(None) or sums(*arguments))

    def others(epochs):
        evaluations.clear()
        with simulator.recording() as log:
            trainer.fit(DATA, epochs=epochs)
        return log.count("wait") - len(evaluations), log.count("upload") - len(evaluations)

    others(2)
    assert others(12) == others(4)
