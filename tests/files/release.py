"""Keeps what a release writes, in a folder named for it: `python -m tests.files.release`."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import xpnn
from tests.files.pickles import X, table

ROWS = table()
SMALL = {"n_members": 1, "max_epochs": 2, "random_state": 0, "compile": False}
DAYS = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=330), "shop": np.resize(["a", "b", "c"], 330)})


def with_slope(xp, net, X):
    return xp.concat([net(X), xpnn.derivative(net(X), X, 0)])


def forecaster():
    return xpnn.TabularRegressor(**SMALL, distill=True).fit(DAYS[:300], 5 + np.arange(300) / 30, time="day")


CASES = {
    "composed": (lambda: xpnn.compose(with_slope, xpnn.MLP([4, 5, 1], "tanh", seed=0)), lambda net: net.predict(X[:5])),
    "mlp": (
        lambda: xpnn.MLPRegressor(hidden_layer_sizes=(5,), max_iter=4, random_state=0).fit(X, X[:, 0]),
        lambda mlp: mlp.predict(X[:5]),
    ),
    "ensemble": (
        lambda: xpnn.TabularClassifier(**SMALL, distill=False).fit(ROWS, ROWS["number"] > 5),
        lambda model: np.c_[model.predict_proba(ROWS[:5]), model.explain(ROWS[:5])],
    ),
    "forecaster": (forecaster, lambda model: model.predict_interval(DAYS[300:305], 0.5)),
}
"""For each, how it is made and how it is used. Add what a release newly stores."""


def main():
    folder = Path(__file__).with_name(xpnn.__version__)
    folder.mkdir()  # which fails if it exists, since a release's files are never made anew
    results = {}
    for name, (make, use) in CASES.items():
        model = make()
        model.save(folder / f"{name}.safetensors")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        results[name] = use(model).tolist()
    (folder / "results.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    from tests.files import release  # pickles must name its functions by this module, and not by __main__

    release.main()
