"""Checkpoints: a resumed fit ends on the bits of an unbroken one, and a file of another fit is refused."""

import copy
import errno
import os
import signal
import subprocess
import sys
import types

import numpy as np
import pytest

import xpnn

rng = np.random.default_rng(0)
X, X_val = rng.normal(size=(60, 4)), rng.normal(size=(20, 4))
y, y_val = rng.integers(3, size=60), rng.integers(3, size=20)


class Crash(Exception):  # noqa: N818
    pass


def crash_at(epoch):
    def callback(trainer, figures):
        if trainer.epoch == epoch:
            raise Crash

    return callback


@pytest.fixture
def path(tmp_path, monkeypatch):
    """Where a checkpoint is written after every epoch."""
    monkeypatch.setattr("xpnn.training.checkpoint.TRAINING_PER_WRITE", 0)
    return tmp_path / "runs" / "fit.safetensors"


def new_trainer(width=8, seed=0, options=(), **changes):
    layers = [xpnn.Dense(4, width, "relu"), xpnn.BatchNorm(width), xpnn.Dropout(0.2), xpnn.Dense(width, 3)]
    optimizer = xpnn.AdamW(xpnn.schedules.Cosine(0.05, 200))
    settings = {"loss": "cross_entropy", "optimizer": optimizer, "batch_size": 16, "metrics": ["accuracy"]}
    return xpnn.Trainer(xpnn.Network(layers, seed=seed, **dict(options)), **settings | changes)


def fit(trainer, path, *callbacks, **changes):
    watchers = [xpnn.ReduceOnPlateau(patience=2, factor=0.5), xpnn.EarlyStopping(patience=20), *callbacks]
    arguments = {"X": X, "y": y, "epochs": 8, "validation": (X_val, y_val), "callbacks": watchers}
    return trainer.fit(checkpoint=path, **arguments | changes)


def bits(trainer):
    return trainer.epoch, {name: array.tobytes() for name, array in trainer.learner.export().items()}


def test_a_resumed_fit_ends_on_the_bits_and_the_history_of_an_unbroken_one(engine, path):
    unbroken, resumed, trained = new_trainer(options=engine), new_trainer(options=engine), []
    history = fit(unbroken, None)
    with pytest.raises(Crash):
        fit(new_trainer(options=engine), path, crash_at(6))
    assert fit(resumed, path, lambda trainer, _: trained.append(trainer.epoch)) == history
    assert trained == [6, 7, 8]
    assert bits(resumed) == bits(unbroken)


def test_a_fit_that_was_compiled_for_its_length_stays_so_for_its_last_epoch(path):
    unbroken, resumed = new_trainer(batch_size=1), new_trainer(batch_size=1)
    fit(unbroken, None, epochs=18, callbacks=[])
    with pytest.raises(Crash):
        fit(new_trainer(batch_size=1), path, epochs=18, callbacks=[crash_at(18)])
    fit(resumed, path, epochs=18, callbacks=[])
    assert resumed.compiled
    assert bits(resumed) == bits(unbroken)


def test_a_fit_without_a_seed_resumes_with_the_one_it_drew(path):
    first, resumed = new_trainer(seed=None), new_trainer(seed=None)
    unbroken = copy.deepcopy(first)
    with pytest.raises(Crash):
        fit(first, path, crash_at(4))
    assert fit(resumed, path) == fit(unbroken, None)
    assert bits(resumed) == bits(unbroken)


@pytest.mark.parametrize("keeps_trainer", [True, False])
def test_a_half_trained_network_resumes_in_the_same_process(path, keeps_trainer):
    trainer, unbroken = new_trainer(), new_trainer()
    with pytest.raises(Crash):
        fit(trainer, path, crash_at(4))
    if not keeps_trainer:
        trainer = xpnn.Trainer(trainer.net, trainer.loss, trainer.optimizer, 16, metrics=["accuracy"])
    assert fit(trainer, path) == fit(unbroken, None)
    assert bits(trainer) == bits(unbroken)


def test_a_finished_fit_is_only_loaded_and_more_epochs_go_on_but_fewer_are_refused(path):
    first, again, longer, unbroken = (new_trainer() for _ in range(4))
    history, contents = fit(first, path), path.read_bytes()
    assert fit(again, path, lambda *_: pytest.fail("it trained")) == history
    assert (bits(again), path.read_bytes()) == (bits(first), contents)
    assert fit(longer, path, epochs=11) == fit(unbroken, None, epochs=11)
    assert bits(longer) == bits(unbroken)
    with pytest.raises(xpnn.CheckpointError, match="Pass epochs=11 or more"):
        fit(new_trainer(), path)


def test_a_fit_that_stopped_early_stays_stopped(path):
    first, again = new_trainer(), new_trainer()
    history = fit(first, path, epochs=20, callbacks=[xpnn.EarlyStopping(patience=1)])
    assert len(history["loss"]) < 20
    assert fit(again, path, epochs=30, callbacks=[xpnn.EarlyStopping(patience=1)]) == history
    assert bits(again) == bits(first)


def test_a_users_callback_gets_its_state_back(path):
    class Total(xpnn.Callback):
        total = 0.0

        def end_epoch(self, trainer, figures):
            self.total += figures["loss"]

        def state(self):
            return {"total": np.array(self.total)}

        def load_state(self, state):
            self.total = float(state["total"])

    with pytest.raises(Crash):
        fit(new_trainer(), path, Total(), crash_at(4))
    history = fit(new_trainer(), path, total := Total())
    assert total.total == pytest.approx(sum(history["loss"]))


def with_other_weights():
    trainer = new_trainer()
    trainer.net.set_weights({"0.b": np.ones(8)})
    return trainer


def standardized():
    trainer = new_trainer()
    trainer.net.standardize(X)
    return trainer


def slowed():
    trainer = new_trainer()
    trainer.lr_factor = 0.1
    return trainer


def pretrained():
    trainer = new_trainer()
    trainer.step(X_val, y_val)
    return trainer


ONE_VALUE_OFF = X + 1e-3 * (np.arange(X.size).reshape(X.shape) == 137)
OTHER_FITS = [
    ("layers", lambda: new_trainer(width=9), {}),
    ("starting weights", with_other_weights, {}),
    ("starting weights", pretrained, {}),
    ("starting weights or lr_factor", slowed, {}),
    ("scaling", standardized, {}),
    ("dtype", lambda: new_trainer(options={"dtype": "float64"}), {}),
    ("seed", lambda: new_trainer(seed=1), {}),
    ("loss", lambda: new_trainer(loss=xpnn.losses.CrossEntropy(label_smoothing=0.1)), {}),
    ("optimizer", lambda: new_trainer(optimizer=xpnn.AdamW(xpnn.schedules.Cosine(0.05, 201))), {}),
    ("batch_size", lambda: new_trainer(batch_size=17), {}),
    ("shuffle", lambda: new_trainer(shuffle=False), {}),
    ("metrics", lambda: new_trainer(metrics=()), {}),
    ("callbacks", new_trainer, {"callbacks": [xpnn.ReduceOnPlateau(patience=2, factor=0.5), xpnn.EarlyStopping()]}),
    ("training data", new_trainer, {"X": ONE_VALUE_OFF}),
    ("training data", new_trainer, {"X": X[::-1], "y": y[::-1]}),
    ("training data", new_trainer, {"y": (y + 1) % 3}),
    ("training data", new_trainer, {"sample_weight": y}),
    ("validation data", new_trainer, {"validation": (X, y)}),
]


@pytest.mark.parametrize(("difference", "make", "changes"), OTHER_FITS, ids=[case[0] for case in OTHER_FITS])
def test_the_checkpoint_of_another_fit_is_refused_and_nothing_changes(path, difference, make, changes):
    fit(new_trainer(), path, epochs=1)
    other, contents = make(), path.read_bytes()
    with pytest.raises(xpnn.CheckpointError, match=f"differs in its {difference}"):
        fit(other, path, **changes)
    assert (bits(other), path.read_bytes()) == (bits(make()), contents)


def test_a_schedule_that_is_a_lambda_is_recognized_by_what_it_computes(path):
    def falling(lr):
        return new_trainer(optimizer=xpnn.Adam(lambda xp, step: lr / (1.0 + step)))

    assert fit(falling(0.1), path, epochs=1) == fit(falling(0.1), path, epochs=1)
    with pytest.raises(xpnn.CheckpointError, match="optimizer"):
        fit(falling(0.2), path)


def test_without_a_seed_what_chance_has_no_part_in_tells_starts_apart(path, tmp_path):
    def fit_from(net):
        return xpnn.Trainer(net, "cross_entropy").fit(X, y, 2, checkpoint=path)

    def with_bias(value):
        net = xpnn.MLP([4, 3])
        net.set_weights({"0.b": [value] * 3})
        return net

    xpnn.MLP([4, 3]).save(a := tmp_path / "a")
    xpnn.MLP([4, 3]).save(b := tmp_path / "b")
    starts = [lambda: xpnn.MLP([4, 3]), lambda: xpnn.MLP([4, 3], init="normal"), lambda: with_bias(1)]
    starts += [lambda: with_bias(2), lambda: xpnn.load(a), lambda: xpnn.load(b)]
    for start in starts:
        path.unlink(missing_ok=True)
        assert fit_from(start()) == fit_from(start())
        for other in set(starts) - {start}:
            with pytest.raises(xpnn.CheckpointError, match="starting weights"):
                fit_from(other())


@pytest.mark.parametrize("seed", [0, None])
def test_each_phase_of_a_script_resumes_from_its_own_file(path, seed):
    def script():
        trainer = new_trainer(seed=seed)
        trainer.step(X_val, y_val)
        first = fit(trainer, path, epochs=2)
        trainer.lr_factor = 0.5
        return first, fit(trainer, path.with_name("second"), epochs=2), bits(trainer)

    assert script() == script()


def test_weights_set_after_a_fit_are_another_start_but_those_of_its_callbacks_are_not(path):
    def reset_bias(trainer, figures):
        trainer.net.set_weights({"0.b": np.ones(8)})

    fit(trainer := new_trainer(), path, reset_bias, epochs=1)
    fit(trainer := copy.deepcopy(trainer), path, reset_bias, epochs=2)
    trainer.net.set_weights({"0.b": np.zeros(8)})
    with pytest.raises(xpnn.CheckpointError, match="starting weights"):
        fit(trainer, path)


SETTINGS = types.SimpleNamespace(lr=0.1)


def test_a_users_piece_is_recognized_by_its_math(on_backend, path, monkeypatch):
    def trainer_with(edited=False):
        class Tilted(xpnn.losses.CrossEntropy):
            def backward(self, xp, Z, Y):
                dZ = super().backward(xp, Z, Y)
                return xp.tanh(dZ) if edited else dZ

        return new_trainer(options=on_backend, loss=Tilted(), optimizer=xpnn.Adam(lambda xp, step: SETTINGS.lr))

    assert fit(trainer_with(), path, epochs=1) == fit(trainer_with(), path, epochs=1)
    with pytest.raises(xpnn.CheckpointError, match="own layers, loss"):
        fit(trainer_with(edited=True), path)
    monkeypatch.setattr(SETTINGS, "lr", 0.2)
    with pytest.raises(xpnn.CheckpointError, match="values that those read"):
        fit(trainer_with(), path)


def test_a_tilde_is_the_home_folder(path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(path.parents[1]))
    fit(trainer := new_trainer(), "~/runs/fit.safetensors", epochs=1)
    trainer.net.save("~/runs/net")
    assert sorted(file.name for file in path.parent.iterdir()) == ["fit.safetensors", "net"]
    assert xpnn.load("~/runs/net").layers == trainer.net.layers


def test_the_same_data_in_another_container_resumes(path):
    history = fit(new_trainer(), path, epochs=1)
    assert fit(new_trainer(), path, X=np.asfortranarray(X, np.float32), y=y.tolist(), epochs=1) == history


def test_settings_that_a_resumed_fit_would_not_have_are_refused(path):
    with pytest.raises(ValueError, match="batch_size changed during a fit"):
        fit(new_trainer(), path, lambda trainer, _: setattr(trainer, "batch_size", 32))


def test_a_file_that_is_no_whole_checkpoint_is_neither_resumed_nor_overwritten(path):
    fit(trainer := new_trainer(), path, epochs=1)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(xpnn.FileFormatError, match="truncated"):
        fit(new_trainer(), path)
    trainer.net.save(path)
    with pytest.raises(xpnn.FileFormatError, match="holds a network"):
        fit(new_trainer(), path)


def test_a_full_disk_leaves_the_previous_checkpoint_whole(path, monkeypatch):
    def no_space(descriptor):
        os.ftruncate(descriptor, 100)
        raise OSError(errno.ENOSPC, "No space left on device")

    fit(new_trainer(), path, epochs=3)
    contents = path.read_bytes()
    with monkeypatch.context() as full_disk:
        full_disk.setattr(os, "fsync", no_space)
        with pytest.raises(OSError, match="No space"):
            fit(new_trainer(), path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [contents]
    assert fit(new_trainer(), path) == fit(new_trainer(), None)


def test_writes_are_spaced_by_what_they_cost(tmp_path, monkeypatch):
    clock, written = [0.0], []

    def write(*_):
        clock[0] += 1.0
        written.append(trainer.epoch)

    def epoch_of_ten_seconds(*_):
        clock[0] += 10.0

    monkeypatch.setattr("xpnn.training.checkpoint.monotonic", lambda: clock[0])
    monkeypatch.setattr("xpnn.storage.write", write)
    fit(trainer := new_trainer(), tmp_path / "fit", epoch_of_ten_seconds)
    assert written == [1, 6, 8]


KILLED_IN_ITS_THIRD_WRITE = """
import itertools, os, runpy, signal, stat, sys, xpnn
tests, writes = runpy.run_path(sys.argv[1]), itertools.count(1)

def die(descriptor):
    if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(writes) == 3:
        os.ftruncate(descriptor, 1000)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync, xpnn.training.checkpoint.TRAINING_PER_WRITE = die, 0
tests["fit"](tests["new_trainer"](), sys.argv[2])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_process_killed_in_the_middle_of_a_write_resumes_to_the_same_bits(path):
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_ITS_THIRD_WRITE, __file__, path], check=False)
    assert killed.returncode == -signal.SIGKILL
    resumed, unbroken, trained = new_trainer(), new_trainer(), []
    assert fit(resumed, path, lambda trainer, _: trained.append(trainer.epoch)) == fit(unbroken, None)
    assert trained[0] == 3
    assert bits(resumed) == bits(unbroken)
