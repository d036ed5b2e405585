"""Accuracy and fitting time on seven public tables, with every contender at its defaults.

The files are expected in $XPNN_DATA/tables. The peer "catboost" needs that package, and "realmlp" needs pytabkit.
"""

import argparse
import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from report import machine
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss

import xpnn
from xpnn.system import thread_limit

SHIFT = 0.01  # added to each error in the score, so that one near zero cannot dominate it
SMALL_TABLE = 5000  # below this many rows, each quarter is held out in turn


class Source(NamedTuple):
    """A file, and how to read it."""

    file: str
    target: str
    has_classes: bool
    options: dict | None = None
    dropped: tuple = ()

    def read(self):
        path = Path(os.environ["XPNN_DATA"], "tables", self.file)
        frame = pd.read_csv(path, **self.options or {}).rename(columns=str).drop_duplicates()
        return frame.drop(columns=[self.target, *self.dropped]), frame[self.target].to_numpy()


TABLES = {
    "adult": Source("adult-train.csv", "14", True, {"header": None, "skipinitialspace": True, "na_values": "?"}),
    "bank": Source("bank-additional.csv", "y", True, {"sep": ";"}, ("duration",)),
    "letter": Source("letter-recognition.data", "Letter", True),
    "titanic": Source("titanic.csv", "Survived", True, None, ("PassengerId", "Name", "Ticket", "Cabin")),
    "abalone": Source("abalone.csv", "8", False, {"header": None}),
    "housing": Source("housing.csv", "median_house_value", False),
    "wine": Source("winequality-white.csv", "quality", False, {"sep": ";"}),
}


def contender(name, has_classes, seed, X, train):
    """A new estimator, and X as it needs it: text as categories for the peers, and no gaps for RealMLP."""
    if name == "xpnn":
        return (xpnn.TabularClassifier if has_classes else xpnn.TabularRegressor)(random_state=seed), X
    text = [column for column in X if not pd.api.types.is_numeric_dtype(X[column])]
    X = X.fillna(dict.fromkeys(text, "missing")).astype(dict.fromkeys(text, "category"))
    if name == "boosting":
        return (HistGradientBoostingClassifier if has_classes else HistGradientBoostingRegressor)(random_state=seed), X
    if name == "catboost":
        from catboost import CatBoostClassifier, CatBoostRegressor

        options = {"cat_features": text, "random_seed": seed, "verbose": False, "allow_writing_files": False}
        return (CatBoostClassifier if has_classes else CatBoostRegressor)(**options), X
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    options = {"device": "cpu", "random_state": seed, "n_threads": thread_limit()}  # it ignores OMP_NUM_THREADS
    model = (RealMLP_TD_Classifier if has_classes else RealMLP_TD_Regressor)(**options)
    return model, X.fillna(X.iloc[train].median(numeric_only=True))


def trial(name, table, seed, most_folds):
    """The error and log loss on held-out rows, averaged over the folds, and the seconds of all fits."""
    source = TABLES[table]
    X, y = source.read()
    shuffled, folds = np.random.default_rng(0).permutation(len(y)), []
    for fold in range(most_folds if len(y) < SMALL_TABLE else 1):
        train, test = np.split(np.roll(shuffled, fold * len(y) // 4), [len(y) * 3 // 4])
        model, inputs = contender(name, source.has_classes, seed, X, train)
        start = time.perf_counter()
        model.fit(inputs.iloc[train], y[train])
        seconds, predicted = time.perf_counter() - start, np.ravel(model.predict(inputs.iloc[test]))
        if source.has_classes:
            P = model.predict_proba(inputs.iloc[test])
            folds.append((np.mean(predicted != y[test]), log_loss(y[test], P, labels=model.classes_), seconds))
        else:
            folds.append((np.sqrt(np.mean((predicted - y[test]) ** 2)) / np.std(y[test]), np.nan, seconds))
    errors, losses, seconds = np.transpose(folds)
    return errors.mean(), losses.mean(), seconds.sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["xpnn", "boosting", "catboost", "realmlp"]
    parser.add_argument("--contenders", nargs="+", choices=names, default=names[:2])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--folds", type=int, choices=[1, 2, 3, 4], default=4, help="of a small table")
    args = parser.parse_args()

    print(*machine(["scikit-learn"]).values(), sep="\n")
    print("| Contender | Seed | Table | Error | Log loss | Seconds |\n|---|--:|---|--:|--:|--:|")
    for name in args.contenders:
        for seed in args.seeds:
            results = []
            for table in args.tables:
                results.append(trial(name, table, seed, args.folds))
                print("| {} | {} | {} | {:.4f} | {:.4f} | {:.1f} |".format(name, seed, table, *results[-1]), flush=True)
            errors, losses, seconds = np.transpose(results)
            loss = np.nan if np.isnan(losses).all() else gmean(losses[~np.isnan(losses)])
            print(f"| {name} | {seed} | **Score** | {gmean(errors + SHIFT):.4f} | {loss:.4f} | {seconds.sum():.1f} |")


if __name__ == "__main__":
    main()
