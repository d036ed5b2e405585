"""The checkpoints that commit e64c582 wrote resume, and end where that commit ended."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import xpnn
from tests.files.checkpoints import CRASH, EPOCHS, FITS, KEPT, X_val, labels_val, outcome
from xpnn.serialization import storage

RESULTS = json.loads((KEPT / "results.json").read_text())


@pytest.fixture
def kept(tmp_path):
    return lambda name: Path(shutil.copy(KEPT / f"{name}.checkpoint", tmp_path))


def allow_for_rounding_in_the_start(path, fit):
    """A fit that follows other training starts from weights whose last bits, and so whose hash, vary by processor."""
    trainer, arguments = fit()
    if trainer.epoch:
        trainer.fit(epochs=1, checkpoint=path.with_name("own"), **arguments)
        start = storage.read(path.with_name("own"), "checkpoint")[1]["start"]
        arrays, document = storage.read(path, "checkpoint")
        storage.write(path, "checkpoint", arrays, document | {"start": start})


@pytest.mark.parametrize("name", FITS)
def test_a_checkpoint_resumes_and_so_does_the_file_that_replaces_it(kept, name):
    path, expected = kept(name), RESULTS[f"{name}.checkpoint"]
    allow_for_rounding_in_the_start(path, FITS[name])
    for epochs_to_run in (len(expected["loss"]) - CRASH, 0):
        trainer, arguments = FITS[name]()
        seen = []
        callbacks = [*arguments.get("callbacks", ()), lambda trainer, logs, seen=seen: seen.append(logs)]
        trainer.fit(epochs=EPOCHS, checkpoint=path, **arguments | {"callbacks": callbacks})
        assert len(seen) == epochs_to_run
        found = outcome(trainer, arguments)
        assert found.keys() == expected.keys()
        for key, value in expected.items():
            np.testing.assert_allclose(found[key], value, rtol=1e-4 if name == "seeded" else 1e-8, err_msg=key)


def test_the_old_default_of_patience_is_that_of_today(kept):
    path, (trainer, arguments) = kept("watched"), FITS["watched"]()
    arrays, document = storage.read(path, "checkpoint")
    for _, settings in document["fit"]["callbacks"]:
        assert settings["patience"] in ("2", "5")
        settings["patience"] = "10"
    storage.write(path, "checkpoint", arrays, document)
    callbacks = [xpnn.ReduceOnPlateau(factor=0.5), xpnn.EarlyStopping()]
    history = trainer.fit(epochs=EPOCHS, checkpoint=path, **arguments | {"callbacks": callbacks})
    assert history["loss"][:CRASH] == arrays["history.loss"].tolist()
    assert len(history["loss"]) == EPOCHS


def other_rate(trainer, arguments):
    trainer.optimizer = xpnn.Adam(0.5)


def other_data(trainer, arguments):
    arguments["X"] = arguments["X"][::-1]


def other_weights(trainer, arguments):
    trainer.net.set_weights({"0.b": np.ones_like(trainer.net.weights()["0.b"])})


def pretrained(trainer, arguments):
    trainer.step(X_val, labels_val)


@pytest.mark.parametrize("change", [other_rate, other_data, other_weights, pretrained])
@pytest.mark.parametrize("name", ["unseeded", "watched"])
def test_another_fit_is_still_refused(kept, name, change):
    path, (trainer, arguments) = kept(name), FITS[name]()
    change(trainer, arguments)
    with pytest.raises(xpnn.CheckpointError):
        trainer.fit(epochs=EPOCHS, checkpoint=path, **arguments)
    assert path.read_bytes() == (KEPT / path.name).read_bytes()


@pytest.mark.parametrize("is_old", [True, False])
@pytest.mark.parametrize("junk", [None, "text", [[]], {"a": 1}, -1.5])
def test_junk_anywhere_in_a_checkpoint_is_refused_or_harmless(kept, is_old, junk):
    def fit(epochs):
        trainer, arguments = FITS["watched"]()
        return trainer.fit(epochs=epochs, checkpoint=path, **arguments)

    path = kept("watched")
    if not is_old:
        fit(CRASH + 1)
    arrays, document = storage.read(path, "checkpoint")
    expected = fit(EPOCHS)
    broken = [(arrays, junk), *((arrays, document | {key: junk}) for key in document)]
    if junk is None:
        broken += [({key: array for key, array in arrays.items() if key != name}, document) for name in arrays]
    for contents in broken:
        storage.write(path, "checkpoint", *contents)
        with contextlib.suppress(xpnn.FileFormatError, xpnn.CheckpointError):
            assert fit(EPOCHS) == expected
