"""The files, checkpoints and pickles that commit 8afdcae wrote open, and go on as they did there."""

import json
import pickle
import shutil
from pathlib import Path

import joblib
import numpy as np
import pytest

import xpnn
from tests.files.added import CASES, FITS, KEPT, OWN_CLASSES, outcome
from tests.files.checkpoints import CRASH, EPOCHS
from tests.files.test_old_checkpoints import allow_for_rounding_in_the_start
from tests.files.test_old_pickles import IN_FLOAT32

RESULTS = json.loads((KEPT / "results.json").read_text())
FILES = [name for name in RESULTS if name.endswith(".safetensors")]

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


def assert_as_then(found, name):
    """The tolerances leave room for another processor's rounding, which a line search magnifies."""
    case, expected = name.partition(".")[0], RESULTS[name]
    tolerance = 1e-4 if case in (*IN_FLOAT32, "seeded") else 1e-5 if case.startswith("tabular") else 1e-6
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(found[key], value, rtol=tolerance, atol=tolerance / 10, err_msg=key)
        else:
            np.testing.assert_array_equal(found[key], value, err_msg=key)


def use(thing, name):
    return CASES[name.partition(".")[0]][1](thing)


@pytest.mark.parametrize("case", FITS)
def test_a_checkpoint_resumes(case, tmp_path):
    name, (trainer, arguments), seen = f"{case}.checkpoint", FITS[case](), []
    path = Path(shutil.copy(KEPT / name, tmp_path))
    allow_for_rounding_in_the_start(path, FITS[case])
    callbacks = [*arguments.get("callbacks", ()), lambda trainer, logs: seen.append(logs)]
    trainer.fit(epochs=EPOCHS, checkpoint=path, **arguments | {"callbacks": callbacks})
    assert len(seen) == len(RESULTS[name]["loss"]) - CRASH
    assert_as_then(outcome(trainer, arguments), name)


def test_an_interrupted_trainer_resumes_its_own_checkpoint(tmp_path):
    trainer, arguments = pickle.loads((KEPT / "interrupted_trainer.pickle").read_bytes()), FITS["unseeded"]()[1]
    trainer.fit(epochs=EPOCHS, checkpoint=shutil.copy(KEPT / "unseeded.checkpoint", tmp_path), **arguments)
    assert_as_then(outcome(trainer, arguments), "unseeded.checkpoint")


@pytest.mark.parametrize("name", [f"{case}.pickle" for case in CASES])
def test_a_pickle_goes_on_as_it_did(name):
    assert_as_then(use(pickle.loads((KEPT / name).read_bytes()), name), name)


@pytest.mark.parametrize("name", sorted(path.name for path in KEPT.glob("*.joblib")))
def test_so_does_what_joblib_wrote(name):
    assert_as_then(use(joblib.load(KEPT / name), name), name.replace(".joblib", ".pickle"))


@pytest.mark.parametrize("name", FILES)
def test_a_file_goes_on_as_it_did_and_so_does_one_that_is_saved_from_it(name, tmp_path):
    model = xpnn.load(KEPT / name, OWN_CLASSES)
    model.save(tmp_path / name)
    assert_as_then(use(model, name), name)
    assert_as_then(use(xpnn.load(tmp_path / name, OWN_CLASSES), name), name)
