"""A checkpoint is recognized as that of its own fit, and any other file is refused."""

import copy
import os
import types

import numpy as np
import pytest

import xpnn
from tests.training.checkpointed import X, X_val, bits, fit, new_trainer, y, y_val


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
    with pytest.raises(xpnn.CheckpointError, match="schedule"):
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


@pytest.mark.parametrize("pretrain", ["step", "fit", "fit with a checkpoint"])
def test_an_unseeded_network_that_has_learned_from_other_data_keeps_its_weights(path, pretrain):
    def pretrained(X, y):
        trainer = new_trainer(seed=None)
        checkpoint = path.with_name(f"{len(X)} rows") if "checkpoint" in pretrain else None
        trainer.step(X, y) if pretrain == "step" else trainer.fit(X, y, checkpoint=checkpoint)
        return trainer

    fit(pretrained(X, y), path, epochs=1)
    other = pretrained(X_val, y_val)
    before = bits(other)
    with pytest.raises(xpnn.CheckpointError, match="give the network a seed"):
        fit(other, path)
    assert bits(other) == before


def test_training_after_a_fit_is_not_undone_by_its_checkpoint(path):
    fit(trainer := new_trainer(), path, epochs=1)
    trainer.step(X_val, y_val)
    with pytest.raises(xpnn.CheckpointError, match="starting weights"):
        fit(trainer, path)


def test_a_relative_path_stays_where_it_was_when_the_fit_began(tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    fit(new_trainer(), "fit", lambda *_: os.chdir(elsewhere), epochs=2)
    assert sorted(tmp_path.rglob("*")) == [elsewhere, tmp_path / "fit"]


@pytest.mark.parametrize("seed", [0, None])
def test_each_phase_of_a_script_resumes_from_its_own_file(path, seed):
    def script():
        trainer = new_trainer(seed=seed)
        if seed is not None:
            trainer.step(X_val, y_val)
        first = fit(trainer, path, epochs=2)
        trainer.lr_factor = 0.5
        return first, fit(trainer, path.with_name("second"), epochs=2), bits(trainer)

    assert script() == script()


def test_weights_set_after_a_fit_are_another_start_but_those_of_its_callbacks_are_not(path):
    def reset_bias(trainer, logs):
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
