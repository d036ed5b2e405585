"""What test_jobs.py runs under mpiexec: `python jobs.py JOBS FOLDER BACKEND`. Each rank checks its own side."""

import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI

import xpnn

JOBS, FOLDER, BACKEND = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
COMM = MPI.COMM_WORLD
RANK, BATCH = COMM.rank, 4
IS_LAST = COMM.size - 1 == RANK
SHARDS = {1: [22], 2: [22, 9], 3: [0, 22, 9]}[COMM.size]

rng = np.random.default_rng(0)
X, y = rng.normal(size=(sum(SHARDS), 5)), rng.integers(3, size=sum(SHARDS))
WEIGHTS = np.linspace(0, 1, len(X)) ** 2
ROWS = np.split(np.arange(len(X)), np.cumsum(SHARDS)[:-1])
OWN = ROWS[RANK]


def plain():
    return [xpnn.Dense(5, 8, "tanh"), xpnn.Dense(8, 3)]


def normalized():
    return [xpnn.Dense(5, 8, "relu"), xpnn.BatchNorm(8), xpnn.Dense(8, 3, "softmax")]


def with_dropout():
    return [xpnn.Dense(5, 8, "relu"), xpnn.Dropout(0.3), xpnn.BatchNorm(8), xpnn.Dense(8, 3)]


def new_trainer(layers=plain, compile=False, comm=COMM, seed=0, **settings):
    net = xpnn.Network(layers(), dtype="float64", backend=BACKEND, compile=compile, seed=seed)
    optimizer = xpnn.SGD(0.1, momentum=0.9, clip_norm=1.0)
    return xpnn.Trainer(net, "cross_entropy", optimizer, BATCH, **{"metrics": "accuracy", "comm": comm} | settings)


def state(trainer):
    return trainer._learner.state.export()


def assert_close(arrays, expected):
    assert arrays.keys() == expected.keys()
    for name, array in arrays.items():
        np.testing.assert_allclose(array.tolist(), expected[name].tolist(), atol=1e-10, err_msg=name)


def bits(trainer):
    return {name: array.tobytes() for name, array in state(trainer).items()}


def assert_same_on_all_ranks(value):
    assert all(theirs == value for theirs in COMM.allgather(value))


def match_one_process(layers, compile):
    """A process that takes the same global batches, which here differ in size."""
    shared, alone = new_trainer(layers, compile, seed=RANK, shuffle=False), new_trainer(layers, comm=None)
    history = shared.fit(X[OWN], y[OWN], 2, validation=(X[OWN], y[OWN], WEIGHTS[OWN]))
    for epoch in range(2):
        batches = [np.concatenate([rows[at : at + BATCH] for rows in ROWS]) for at in range(0, max(SHARDS), BATCH)]
        loss = sum(alone.step(X[rows], y[rows]) * len(rows) for rows in batches) / len(X)
        expected = {"loss": loss} | {f"val_{name}": value for name, value in alone.evaluate(X, y, WEIGHTS).items()}
        assert {name: history[name][epoch] for name in expected} == pytest.approx(expected)
    assert shared.compiled == (compile and len(OWN) > 0)

    own = X[OWN], y[OWN], WEIGHTS[OWN]
    assert_close(shared.gradients(*own), alone.gradients(X, y, WEIGHTS))
    assert shared.step(*own) == pytest.approx(alone.step(X, y, WEIGHTS))
    assert_close(state(shared), state(alone))
    assert_same_on_all_ranks((history, bits(shared)))


def matching():
    for compile in (False, True):
        match_one_process(plain, compile)
        match_one_process(normalized, compile)


def objectives():
    def decay(xp, net, X, rate):
        u = net(X)
        return xp.sum((xpnn.derivative(u, X, 0) + rate * u) ** 2, axis=0, keepdims=True)

    def trainer(compile, comm):
        net = xpnn.Network(plain(), dtype="float64", backend=BACKEND, compile=compile, seed=0).standardize(X)
        losses = {"equation": xpnn.Objective(decay, learn={"rate": 0.5}), "labels": "cross_entropy"}
        return xpnn.Trainer(net, losses, xpnn.Adam(0.01), None, loss_weights={"labels": 3.0}, comm=comm)

    labelled = OWN[:3] if IS_LAST else OWN[:0]
    for compile in (False, True):
        shared, alone = trainer(compile, COMM), trainer(False, None)
        own = {"equation": X[OWN], "labels": (X[labelled], y[labelled])}
        whole = {"equation": X, "labels": (X[ROWS[-1][:3]], y[ROWS[-1][:3]])}
        history, expected = shared.fit(own, epochs=3, validation=own), alone.fit(whole, epochs=3, validation=whole)
        assert_close(*({name: np.array(values) for name, values in each.items()} for each in (history, expected)))
        assert shared.step(own) == pytest.approx(alone.step(whole))
        assert_close(state(shared), state(alone))
    shared.batch_size = None if RANK else 2
    assert shared.evaluate(own) == pytest.approx(alone.evaluate(whole))
    with pytest.raises(ValueError, match="Use LayerNorm"):
        xpnn.Trainer(new_trainer(normalized).net, xpnn.Objective(lambda xp, net, X: net(X)[:1, :]), comm=COMM).fit(X)


def balancing():
    def trainer(comm):
        net = xpnn.MLP([1, 4, 1], "tanh", dtype="float64", seed=0)
        equation = xpnn.Objective(xpnn.pure(lambda xp, net, t: (xpnn.derivative(net(t), t, 0) - 1) ** 2))
        return xpnn.Trainer(net, {"equation": equation, "start": "squared_error"}, xpnn.Adam(0.01), None, comm=comm)

    t = np.linspace(0, 1, 20)[:, None]  # so few that all are measured
    start = t[:1] if IS_LAST else t[:0]
    shared, alone = trainer(COMM), trainer(None)
    own = {"equation": t[RANK :: COMM.size], "start": (start, start + 1)}
    whole = {"equation": t, "start": (t[:1], t[:1] + 1)}
    for _ in range(2):
        assert shared.fit(own, epochs=30)["loss"] == pytest.approx(alone.fit(whole, epochs=30)["loss"])
    assert shared.loss_weights == pytest.approx(alone.loss_weights)
    shared = trainer(COMM)
    shared.step(own | {"start": (start, start)})  # whose residual is 0
    shared.fit(own, time_limit=0.01 * (RANK + 1))
    assert shared.loss_weights["start"] != 1
    assert_same_on_all_ranks((shared.epoch, dict(shared.loss_weights), bits(shared)))


def features():
    # With the same row on each rank, a weight's gradient counts the ranks that kept its input.
    net = xpnn.Network([xpnn.Dropout(0.5), xpnn.Dense(400, 1)], backend=BACKEND, compile=False)
    net.set_weights({"1.W": np.zeros((1, 400))})
    gradient = xpnn.Trainer(net, "squared_error", comm=COMM).gradients(np.ones((1, 400)), [-COMM.size / 2])["1.W"]
    assert set(np.round(gradient.tolist()[0])) == set(range(COMM.size + 1))

    from_chunks, from_arrays = (new_trainer(with_dropout, shuffle=False) for _ in range(2))
    from_chunks.fit([(X[rows], y[rows]) for rows in np.array_split(OWN, 3)], epochs=2)
    from_arrays.fit(X[OWN], y[OWN], 2)
    assert bits(from_chunks) == bits(from_arrays)

    trainer, stopping = new_trainer(with_dropout, seed=None), xpnn.EarlyStopping(patience=2)
    held_out = X[OWN], (y[OWN] + 1) % 3
    history = trainer.fit(X[OWN], y[OWN], 50, validation=held_out, callbacks=[stopping], progress=True)
    assert len(history["loss"]) == stopping.best_epoch + 3
    assert_same_on_all_ranks((history, bits(trainer)))
    assert len(trainer.fit(X[OWN], y[OWN], 50, callbacks=[lambda *_: True] if IS_LAST else [])["loss"]) == 1


def changes_on_one_rank():
    trainer, alone = new_trainer(), new_trainer(comm=None)
    for number, call in enumerate(["evaluate", "gradients", "step", "step"]):
        alone.net.set_weights(change := {"0.b": np.full(8, number + 1)})
        if RANK == 0:
            trainer.net.set_weights(change)
        getattr(trainer, call)(X[OWN], y[OWN])
        getattr(alone, call)(X, y)
        assert_close(state(trainer), state(alone))

    def slow_down(trainer, _):
        trainer.lr_factor /= 2

    chunks = [(X, y)] if IS_LAST else []
    trainer.fit(X[OWN], y[OWN], 2, validation=chunks, callbacks=[slow_down] if RANK == 0 else [])
    assert_same_on_all_ranks(trainer.net.predict(X).tobytes())
    assert trainer.lr_factor == (0.25 if RANK == 0 else 0.5)

    rate = 0.1 * (1 + RANK)
    with pytest.raises(ValueError, match="differ in their optimizer"):
        xpnn.Trainer(alone.net, "cross_entropy", xpnn.SGD(lambda xp, steps: rate / (1 + steps)), comm=COMM)
    if IS_LAST:
        trainer.optimizer = xpnn.SGD(0.2, momentum=0.9, clip_norm=1.0)
    with pytest.raises(ValueError, match="differ in their optimizer"):
        trainer.step(X[OWN], y[OWN])


class Interrupting:
    """A communicator on which the last rank gets Ctrl-C just before the call of some number."""

    calls, interrupts_at = 0, None

    def __getattr__(self, name):
        self.calls += 1
        if IS_LAST and self.calls == self.interrupts_at:
            signal.raise_signal(signal.SIGINT)
        return getattr(COMM, name)


def interrupts():
    trainer = new_trainer(normalized, comm=(comm := Interrupting()))
    before = comm.calls
    trainer.fit(X[OWN][:5], y[OWN][:5], 3, validation=(X[OWN], y[OWN]))
    assert comm.calls - before > 20
    for number in range(1, comm.calls - before):  # after the last call, the others cannot be told
        comm.interrupts_at = comm.calls + number
        with pytest.raises(KeyboardInterrupt):
            trainer.fit(X[OWN][:5], y[OWN][:5], 3, validation=(X[OWN], y[OWN]))
        assert_same_on_all_ranks(bits(trainer))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def failures():
    last = f"On rank {COMM.size - 1}: " if not IS_LAST else ""
    broken = X[OWN].copy()
    if IS_LAST:
        broken[3, 1] = np.nan
    for layers in (plain, normalized):
        trainer = new_trainer(layers)
        for call in (trainer.fit, trainer.evaluate, trainer.step):
            with pytest.raises(ValueError, match=rf"^{last}X holds NaN \(row 3, column 1\)"):
                call(broken, y[OWN])

        def chunks():
            for number in range(9):
                if IS_LAST and number == 4:
                    raise OSError("bad sector")
                yield X, y

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("xpnn.data.windows.VALUES_PER_WINDOW", 60)
            with pytest.raises(OSError, match=f"^{last}bad sector"):
                trainer.fit(chunks())
        assert trainer._learner.state.steps > 0
        assert not [thread for thread in threading.enumerate() if thread.name.startswith("xpnn-reader")]
        assert_same_on_all_ranks(bits(trainer))

        with pytest.raises(ZeroDivisionError):
            trainer.fit(X[OWN], y[OWN], 3, callbacks=lambda *_: 1 / (not IS_LAST))
        with pytest.raises(ValueError, match="differ in their epochs"):
            trainer.fit(X[OWN], y[OWN], 1 + RANK)
        with pytest.raises(ValueError, match="Some ranks pass sample_weight"):
            trainer.fit(X, y, sample_weight=WEIGHTS if IS_LAST else None)
        with pytest.raises(ValueError, match="no examples"):
            trainer.fit(X[:0], y[:0])
        trainer.fit(X[OWN], y[OWN])
        assert_same_on_all_ranks(bits(trainer))

    trainer = xpnn.Trainer(xpnn.MLP([5, 1], backend=BACKEND, compile=False), "squared_error", batch_size=2, comm=COMM)
    with pytest.raises(xpnn.DivergenceError):
        trainer.fit(X[OWN], np.where(np.arange(len(OWN)) == 5, 1e30 * IS_LAST, 0))
    assert all(np.isfinite(array).all() for array in state(trainer).values())
    assert_same_on_all_ranks(bits(trainer))
    with pytest.raises(TypeError, match=f"^{last}validation must be"):
        new_trainer().fit(X, y, validation=X if IS_LAST else (X, y))
    for when in ("begin", "end_epoch"):
        spoiler = xpnn.Callback()
        setattr(spoiler, when, lambda trainer, *_: setattr(trainer, "batch_size", 0 if IS_LAST else BATCH))
        with pytest.raises(ValueError, match=f"^{last}batch_size"):
            new_trainer().fit(X, y, 2, callbacks=[spoiler])
    new_trainer().fit(X, y, 1, callbacks=[spoiler])  # no epoch follows that would use it
    with pytest.raises(RuntimeError, match="ranks are in different calls"):
        new_trainer().fit(X, y, callbacks=[lambda trainer, _: trainer.evaluate(X, y)] if RANK == 0 else [])
    with pytest.raises(ZeroDivisionError, match=f"^{last}division"):
        new_trainer(metrics={"score": lambda *_: 1 / (not IS_LAST)}).fit(X, y)
    table = pd.DataFrame(X, columns=list("edcba" if IS_LAST else "abcde"))
    with pytest.raises(ValueError, match="same columns in the same order"):
        new_trainer().fit(iter([(table, y)]))
    with pytest.raises(ValueError, match="BFGS does not train on MPI"):
        new_trainer().optimizer = xpnn.BFGS()
    wrong = {"net": None, "loss": "nothing", "optimizer": 1, "batch_size": 0, "shuffle": 1, "seed": -1, "metrics": 1}
    for name, value in (wrong | {"loss_weights": {"a": 1}}).items():
        arguments = {"net": new_trainer().net, "loss": "cross_entropy"} | ({name: value} if IS_LAST else {})
        with pytest.raises((TypeError, ValueError), match=f"^{last}"):
            xpnn.Trainer(**arguments, comm=COMM)
    trainer = new_trainer()
    for name, value in {"epochs": -1, "callbacks": 1, "checkpoint": 1, "sample_weight": 1}.items():
        with pytest.raises((TypeError, ValueError), match=f"^{last}"):
            trainer.fit(X, y, **{name: value} if IS_LAST else {})
    with pytest.raises(TypeError, match=f"^{last}A metric"):
        trainer.evaluate(X, y, metrics=1 if IS_LAST else None)
    with pytest.raises(ValueError, match="differ in their layers"):
        new_trainer(normalized if IS_LAST else plain)


def fit_with_checkpoint(callback, name="fit"):
    """Each rank names a file of its own, as if they had no file system in common."""
    xpnn.training.checkpoint.file.TRAINING_PER_WRITE = 0
    trainer, path = new_trainer(with_dropout), name and FOLDER / f"{name}-{RANK}"
    return trainer.fit(X[OWN], y[OWN], 6, callbacks=[callback], checkpoint=path), bits(trainer)


def killed():
    fit_with_checkpoint(lambda trainer, _: IS_LAST and trainer.epoch == 4 and os.kill(os.getpid(), signal.SIGKILL))


def resumed():
    trained = []
    result = fit_with_checkpoint(lambda trainer, _: trained.append(trainer.epoch))
    assert trained == [4, 5, 6]
    assert result == fit_with_checkpoint(lambda *_: None, name=None)
    y[-1] = (y[-1] + 1) % 3  # on the last rank
    with pytest.raises(xpnn.CheckpointError, match="training data"):
        fit_with_checkpoint(lambda *_: None)


if __name__ == "__main__":
    for job in JOBS.split():
        globals()[job]()
    if len(finished := COMM.allgather(RANK)) and RANK == 0:
        sys.stdout.write(f"{len(finished)} ranks finished\n")
