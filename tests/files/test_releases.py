"""What each release from 0.3.0 on wrote still opens, and gives what it gave then."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import xpnn
from tests.files.release import CASES, with_slope

KEPT = sorted(path for path in Path(__file__).parent.glob("*.*.*/*") if path.suffix != ".json")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", KEPT, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_model_predicts_as_it_did(path):
    model = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else xpnn.load(path, [with_slope])
    expected = json.loads(path.with_name("results.json").read_text())[path.stem]
    _, use = CASES[path.stem]
    np.testing.assert_allclose(use(model), expected, rtol=1e-4, atol=1e-5)
