"""Wrote the folder e64c582/. It must run on a checkout of that commit, and its files are never to be made anew.

cd CHECKOUT_OF_e64c582 && PYTHONPATH=THIS_REPOSITORY python -m tests.files.make_e64c582
"""

import contextlib
import dataclasses
import importlib
import json
import pickle
import shutil
import tempfile
import warnings
from pathlib import Path

import joblib
import numpy as np

import xpnn
from tests.files.checkpoints import CRASH, EPOCHS, FITS, KEPT, outcome
from tests.files.pickles import CASES

WITH_JOBLIB = ("network_of_every_layer", "trainer_without_a_seed", "mlp_after_partial_fit", "tabular_regressor")


def crash(trainer, logs):
    if len(trainer.history["loss"]) > CRASH:
        raise KeyboardInterrupt


def write_checkpoint(name, fit):
    """Crash in the middle, and then resume a copy of the file as a new process would."""
    trainer, arguments = fit()
    path, callbacks = KEPT / f"{name}.checkpoint", [*arguments.get("callbacks", ()), crash]
    with contextlib.suppress(KeyboardInterrupt):
        trainer.fit(epochs=EPOCHS, checkpoint=path, **arguments | {"callbacks": callbacks})
    if name == "unseeded":
        (KEPT / "interrupted_trainer.pickle").write_bytes(pickle.dumps(trainer))
    trainer, arguments = fit()
    with tempfile.TemporaryDirectory() as folder:
        trainer.fit(epochs=EPOCHS, checkpoint=shutil.copy(path, folder), **arguments)
    return outcome(trainer, arguments)


def write_pickle(name, make, use):
    thing = make()
    (KEPT / f"{name}.pickle").write_bytes(pickle.dumps(thing))
    if name in WITH_JOBLIB:
        joblib.dump(thing, KEPT / f"{name}.joblib", compress=3 * name.startswith("tabular"))
    return {key: np.asarray(value).tolist() for key, value in use(thing).items()}


def write_as_on_a_gpu():
    """There the back end is all that differs in a pickle."""
    net = pickle.loads((KEPT / "network_that_was_compiled.pickle").read_bytes())
    gpu = xpnn.backend.Backend("cupy")
    net.variables.backend = gpu
    vars(net.options).update(backend=gpu, precision="tf32")
    (KEPT / "network_on_a_gpu.pickle").write_bytes(pickle.dumps(net))


def main():
    assert (Path(xpnn.__file__).parent / "custody.py").exists(), "this is not commit e64c582"
    warnings.simplefilter("ignore")
    importlib.import_module("xpnn.training.checkpoint").TRAINING_PER_WRITE = 0  # so that every epoch is written
    recipes = importlib.import_module("xpnn.estimators.tabular.recipes").RECIPES  # narrow ones keep the files small
    recipes.update(
        {name: dataclasses.replace(recipe, width=4, bins=recipe.bins // 8) for name, recipe in recipes.items()}
    )
    results = {f"{name}.checkpoint": write_checkpoint(name, fit) for name, fit in FITS.items()}
    results |= {f"{name}.pickle": write_pickle(name, *case) for name, case in CASES.items()}
    write_as_on_a_gpu()
    lines = (f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items())
    (KEPT / "results.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
