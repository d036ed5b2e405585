"""A loaded model in a process that has not imported scikit-learn."""

import json
import subprocess
import sys

import numpy as np

PROGRAM = """
import copy, json, pickle, sys, xpnn

regressor, classifier, record = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
uses = [
    lambda model: isinstance(model, xpnn.TabularRegressor),
    lambda model: repr(model),
    lambda model: model.get_params(),
    lambda model: "fit" in dir(model),
    lambda model: pickle.loads(pickle.dumps(model)).predict(record).tolist(),
    lambda model: copy.deepcopy(model).predict(record).tolist(),
    lambda model: model.explain(record).tolist(),
    lambda model: hasattr(model, "oof_prediction_"),
]
models = [xpnn.load(regressor) for _ in uses]
answers = [
    xpnn.load(regressor, compile="auto").predict_interval(record, 0.5).tolist(),
    xpnn.load(classifier, compile="auto").predict_proba(record).tolist(),
]
imported = sorted(sys.modules.keys() & {"sklearn", "scipy", "llvmlite"})
for model in models:
    model.predict(record)
    model.set_before = model.max_epochs = 7
results = [use(model) for use, model in zip(uses, models)]
usual = xpnn.load(regressor).set_params(max_epochs=7)
assert results == [use(usual) for use in uses], results
assert type(models[-1]) is xpnn.TabularRegressor and models[-1].set_before == 7
print(json.dumps([imported, answers]))
"""


def test_a_loaded_model_answers_without_the_slow_imports_and_is_an_estimator_all_the_same(raw, quick, tmp_path):
    X, y = raw
    regressor, classifier = quick().fit(X, y), quick("Classifier").fit(X, y > 0)
    regressor.save(tmp_path / "regressor")
    classifier.save(tmp_path / "classifier")
    record = X[:1].to_json(orient="records", date_format="iso")
    command = [sys.executable, "-c", PROGRAM, tmp_path / "regressor", tmp_path / "classifier", record]
    imported, (interval, chances) = json.loads(subprocess.check_output(command))
    assert imported == []
    np.testing.assert_allclose(interval, regressor.predict_interval(X[:1], 0.5))
    np.testing.assert_allclose(chances, classifier.predict_proba(X[:1]))
