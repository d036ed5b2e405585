"""A raw table with every kind of column, and estimators that are quick to fit."""

import time

import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import xpnn
from xpnn.training.steppers.fused import FusedStepper


@pytest.fixture
def raw():
    """X, and a quantity that depends on "size", "colour" and "member"."""
    rng, n = np.random.default_rng(0), 120
    X = pd.DataFrame(
        {
            "size": np.round(rng.normal(size=n) * 1e6 + 3e9, 2),
            "rooms": rng.integers(1, 6, n),
            "colour": pd.Series(rng.choice(["red", "green", "blue", None], n), dtype=object),
            "member": rng.random(n) < 0.4,
            "age": np.where(rng.random(n) < 0.2, np.nan, rng.integers(18, 80, n)),
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), unit="D"),
            "constant": 1.0,
            "nothing": np.nan,
            "id": pd.Series([f"row {i}" for i in range(n)], dtype=object),
        }
    )
    return X, ((X["size"] - 3e9) / 1e6 + 2.0 * (X["colour"] == "red") - X["member"]).to_numpy(float)


@pytest.fixture
def a_second_a_round(monkeypatch):
    """A clock that only training moves, and one thread, so that members take turns."""
    rounds, train = [], FusedStepper.train
    monkeypatch.setattr(FusedStepper, "train", lambda *arguments: rounds.append(None) or train(*arguments))
    monkeypatch.setattr(time, "monotonic", lambda: len(rounds))
    with threadpoolctl.threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def quick():
    """Makes an estimator that takes a few eager steps, for tests of what it reads and not of what it learns."""

    def quick(kind="Regressor", **parameters):
        defaults = {"n_members": 2, "max_epochs": 2, "random_state": 0, "compile": False}
        return getattr(xpnn, f"Tabular{kind}")(**defaults | parameters)

    return quick


@pytest.fixture(scope="session")
def six(quick):
    """A model of a table in which three columns interact, and that table."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(601, 5)), columns=list("abcde")).assign(f=rng.choice(list("xxyz"), 601))
    y = 3 * X["a"] + X["b"] * X["c"] * (X["f"] == "x") + X["d"]
    return quick(n_members=1, max_epochs=25, distill=False).fit(X, y), X
