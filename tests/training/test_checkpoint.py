"""A fit resumed from a checkpoint ends on the bits of an unbroken one."""

import copy
import errno
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import xpnn
from tests.training import checkpointed
from tests.training.checkpointed import Crash, bits, crash_at, fit, new_trainer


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


def test_a_resumed_fit_validates_on_the_engines_of_an_unbroken_one(path, monkeypatch):
    def history(checkpoint=None, crash=None):
        def evaluate(trainer, logs):
            trainer.evaluate(inputs, targets)  # which also counts towards compiling
            if trainer.epoch == crash:
                raise Crash

        trainer = xpnn.Trainer(xpnn.MLP([20, 33, 3], "tanh", seed=0), "squared_error", batch_size=None)
        return trainer.fit(inputs, targets, 60, validation=(inputs, targets), checkpoint=checkpoint, callbacks=evaluate)

    monkeypatch.setattr("xpnn.training.checkpoint.file.TRAINING_PER_WRITE", 0)
    inputs, targets = np.split(np.random.default_rng(0).normal(size=(60, 23)), [20], axis=1)
    with pytest.raises(Crash):
        history(path, crash=30)
    assert history(path) == history()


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

        def end_epoch(self, trainer, logs):
            self.total += logs["loss"]

        def state(self):
            return {"total": np.array(self.total)}

        def load_state(self, state):
            self.total = float(state["total"])

    with pytest.raises(Crash):
        fit(new_trainer(), path, Total(), crash_at(4))
    history = fit(new_trainer(), path, total := Total())
    assert total.total == pytest.approx(sum(history["loss"]))


def test_a_tilde_is_the_home_folder(path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(path.parents[1]))
    fit(trainer := new_trainer(), "~/runs/fit.safetensors", epochs=1)
    trainer.net.save("~/runs/net")
    assert sorted(file.name for file in path.parent.iterdir()) == ["fit.safetensors", "net"]
    assert xpnn.load("~/runs/net").layers == trainer.net.layers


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

    monkeypatch.setattr("xpnn.training.checkpoint.file.monotonic", lambda: clock[0])
    monkeypatch.setattr("xpnn.serialization.storage.write", write)
    fit(trainer := new_trainer(), tmp_path / "fit", epoch_of_ten_seconds)
    assert written == [1, 6, 8]


KILLED_IN_ITS_THIRD_WRITE = """
import itertools, os, runpy, signal, stat, sys, xpnn
tests, writes = runpy.run_path(sys.argv[1]), itertools.count(1)

def die(descriptor):
    if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(writes) == 3:
        os.ftruncate(descriptor, 1000)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync, xpnn.training.checkpoint.file.TRAINING_PER_WRITE = die, 0
tests["fit"](tests["new_trainer"](), sys.argv[2])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_process_killed_in_the_middle_of_a_write_resumes_to_the_same_bits(path):
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_ITS_THIRD_WRITE, checkpointed.__file__, path], check=False)
    assert killed.returncode == -signal.SIGKILL
    resumed, unbroken, trained = new_trainer(), new_trainer(), []
    assert fit(resumed, path, lambda trainer, _: trained.append(trainer.epoch)) == fit(unbroken, None)
    assert trained[0] == 3
    assert bits(resumed) == bits(unbroken)
