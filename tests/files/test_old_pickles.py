"""The pickles that commit e64c582 wrote open, and go on as they did there."""

import json
import pickle
import shutil
import subprocess
import sys

import joblib
import numpy as np
import pytest

from tests.files.checkpoints import EPOCHS, FITS, KEPT, X
from tests.files.pickles import CASES
from tests.files.test_pickles import internal_names

RESULTS = json.loads((KEPT / "results.json").read_text())
IN_FLOAT32 = ("network_that_is_new", "network_that_was_compiled", "trainer_that_is_new", "mlp_for_counts_in_float32")

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


def opened(name):
    return joblib.load(KEPT / name) if name.endswith(".joblib") else pickle.loads((KEPT / name).read_bytes())


def assert_goes_on_as_then(thing, case):
    found, expected = CASES[case][1](thing), RESULTS[f"{case}.pickle"]
    if case.startswith("tabular"):  # its members and their factors have become one network
        expected = {key: expected[key] for key in found} | {"errors": expected["errors"][: len(found["errors"])]}
        for results in (found, expected):  # that kind of column has a new name
            results["columns"] = ["ignored" if kind == "empty" else kind for kind in results["columns"]]
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        if np.asarray(value).dtype.kind == "f":
            tolerance = 1e-4 if case in IN_FLOAT32 else 1e-6 if case.startswith("tabular") else 1e-7
            np.testing.assert_allclose(found[key], value, rtol=tolerance, atol=tolerance / 100, err_msg=key)
        else:
            np.testing.assert_array_equal(found[key], value, err_msg=key)


@pytest.mark.parametrize("name", [f"{case}.pickle" for case in CASES] + sorted(p.name for p in KEPT.glob("*.joblib")))
def test_an_old_pickle_goes_on_as_it_did(name):
    assert_goes_on_as_then(opened(name), name.partition(".")[0])


@pytest.mark.parametrize("case", CASES)
def test_pickled_again_it_holds_nothing_internal_and_still_goes_on_as_it_did(case):
    again = pickle.dumps(opened(f"{case}.pickle"))
    assert internal_names(again) == set()
    assert_goes_on_as_then(pickle.loads(again), case)


@pytest.mark.parametrize(
    "case", ["network_of_every_layer", "trainer_that_was_compiled", "mlp_after_partial_fit", "tabular_regressor"]
)
def test_a_pickle_with_a_document_of_version_1_goes_on_as_it_did(case):
    """These are the old ones, opened and pickled again when version 1 was new. They may never be made anew either."""
    assert_goes_on_as_then(pickle.loads((KEPT.with_name("version-1") / f"{case}.pickle").read_bytes()), case)


def test_an_old_pickle_from_a_gpu_opens_on_whatever_the_machine_has():
    net = opened("network_on_a_gpu.pickle")
    np.testing.assert_allclose(
        net.predict(X[:4]), RESULTS["network_that_was_compiled.pickle"]["predictions"], atol=1e-2
    )


def test_an_old_network_still_knows_whether_it_was_trained():
    opened("network_that_is_new.pickle").standardize(X)
    with pytest.raises(ValueError, match="has been trained"):
        opened("trainer_without_a_seed.pickle").net.standardize(X)


def test_an_interrupted_trainer_still_resumes_its_own_checkpoint(tmp_path):
    path = shutil.copy(KEPT / "unseeded.checkpoint", tmp_path)
    history = opened("interrupted_trainer.pickle").fit(epochs=EPOCHS, checkpoint=path, **FITS["unseeded"]()[1])
    np.testing.assert_allclose(history["loss"], RESULTS["unseeded.checkpoint"]["loss"], rtol=1e-8)


def test_a_process_that_has_not_imported_xpnn_opens_them():
    script = "import pickle, sys; print([type(pickle.load(open(path, 'rb'))).__name__ for path in sys.argv[1:]])"
    paths = [KEPT / f"{case}.pickle" for case in ("mlp_after_partial_fit", "tabular_regressor", "trainer_that_is_new")]
    printed = subprocess.run([sys.executable, "-c", script, *paths], check=True, capture_output=True, text=True).stdout
    assert printed.strip() == "['MLPClassifier', 'TabularRegressor', 'Trainer']"
