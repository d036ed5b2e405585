"""Small data sets of every kind of target, and the estimator's options for each back end and engine."""

import numpy as np
import pytest


@pytest.fixture(scope="session")
def tasks():
    """For each kind of target: the estimator's name, X, y, and the parameters that it needs."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(90, 5))
    Z = X @ rng.normal(size=(5, 3)) + 0.3 * rng.normal(size=(90, 3))
    return {
        "binary": ("MLPClassifier", X, (Z[:, 0] > 0.5).astype(int), {}),
        "multiclass": ("MLPClassifier", X, np.array(["b", "c", "a"])[Z.argmax(axis=1)], {}),
        "multilabel": ("MLPClassifier", X, (Z > 0).astype(int), {}),
        "one target": ("MLPRegressor", X, Z[:, 0], {}),
        "three targets": ("MLPRegressor", X, Z, {}),
        "counts": ("MLPRegressor", X, rng.poisson(np.exp(0.5 * X[:, 0])), {"loss": "poisson"}),
    }


@pytest.fixture
def mlp_engine(engine):
    """`engine`, where array-api-strict keeps its default device, on which the tests make their arrays."""
    return engine if engine["backend"] == "torch" else {"backend": engine["backend"], "compile": engine["compile"]}
