"""Wrote the folder 8afdcae/. It must run on a checkout of that commit, and its files are never to be made anew.

cd THIS_REPOSITORY && PYTHONPATH=CHECKOUT_OF_8afdcae python -P tests/files/make_8afdcae.py
"""

import contextlib
import dataclasses
import importlib
import json
import pickle
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import joblib
import numpy as np

import xpnn

sys.path.insert(0, str(Path(__file__).parents[2]))  # for the tests, now that the checkout's xpnn is imported

from tests.files.added import CASES, FITS, KEPT, OWN_CLASSES, outcome
from tests.files.checkpoints import CRASH, EPOCHS
from tests.files.make_e64c582 import WITH_JOBLIB, crash


def write_checkpoint(name, fit):
    """Crash in the middle, and then resume a copy of the file as a new process would."""
    trainer, arguments = fit()
    path, callbacks = KEPT / f"{name}.checkpoint", [*arguments.get("callbacks", ()), crash]
    with contextlib.suppress(KeyboardInterrupt):
        trainer.fit(epochs=EPOCHS, checkpoint=path, **arguments | {"callbacks": callbacks})
    assert len(trainer.history["loss"]) == CRASH + 1
    if name == "unseeded":
        (KEPT / "interrupted_trainer.pickle").write_bytes(pickle.dumps(trainer))
    trainer, arguments = fit()
    with tempfile.TemporaryDirectory() as folder:
        trainer.fit(epochs=EPOCHS, checkpoint=shutil.copy(path, folder), **arguments)
    return {path.name: outcome(trainer, arguments)}


def write_object(name, make, use):
    """Its pickle and, if it has one, its file. A file forgets some things, so it gets results of its own."""
    thing, results = make(), {}
    (KEPT / f"{name}.pickle").write_bytes(pickle.dumps(thing))
    if name in (*WITH_JOBLIB, "trainer_under_bfgs"):
        joblib.dump(thing, KEPT / f"{name}.joblib", compress=3 * name.startswith("tabular"))
    if hasattr(thing, "save") and name != "mlp_with_several_labels":  # whose generator a file would forget
        thing.save(path := KEPT / f"{name}.safetensors")
        results[path.name] = use(xpnn.load(path, OWN_CLASSES))
    return results | {f"{name}.pickle": use(thing)}


def main():
    assert xpnn.__version__ == "0.2.0", "this is not commit 8afdcae"
    warnings.simplefilter("ignore")
    KEPT.mkdir()
    importlib.import_module("xpnn.training.checkpoint").TRAINING_PER_WRITE = 0  # so that every epoch is written
    recipes = importlib.import_module("xpnn.estimators.tabular.portfolio").RECIPES  # narrow ones keep the files small
    for name, recipe in recipes.items():
        recipes[name] = dataclasses.replace(recipe, width=16, depth=1, bins=recipe.bins // 8, waves=recipe.waves // 4)
    results = {}
    for name, fit in FITS.items():
        results |= write_checkpoint(name, fit)
    for name, case in CASES.items():
        results |= write_object(name, *case)
    plain = {name: {key: np.asarray(value).tolist() for key, value in each.items()} for name, each in results.items()}
    lines = (f"{json.dumps(name)}: {json.dumps(result)}" for name, result in plain.items())
    (KEPT / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
