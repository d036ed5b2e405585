"""The tabular estimators' Elo rating among the methods that TabArena publishes, on the first split of 24 tables.

$XPNN_DATA/arena holds the tables with their test rows marked, tables.json, and the published errors in published.csv.
Each fit gets one thread of a new process and an empty cache, so its CPU time includes all compiling.
"""

import argparse
import json
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import threadpoolctl
from report import machine
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import xpnn

FOLDER = Path(os.environ.get("XPNN_DATA", "."), "arena")
CATBOOST, ANCHOR = "CAT (default)", "RF (default)"
PEERS = {
    CATBOOST: "CatBoost, default",
    "CAT (tuned + ensemble)": "CatBoost, tuned",
    "REALMLP_GPU (tuned + ensemble)": "RealMLP, tuned",
}


def load(name):
    """The task ("binary", "multiclass" or "regression"), X, y, and whether each row is a test row."""
    table = json.loads((FOLDER / "tables.json").read_text("utf-8"))[name]
    X = pd.read_csv(FOLDER / f"{name}.csv.gz", low_memory=False, dtype={"is_test": bool})
    is_test, y = X.pop("is_test").to_numpy(), X.pop(table["target"]).to_numpy()
    return table["task"], X.astype(dict.fromkeys(table["categorical"], "category")), y, is_test


def error(task, model, X, y):
    """TabArena's measure: the RMSE, 1 − AUC or the log loss."""
    if task == "regression":
        return root_mean_squared_error(y, model.predict(X))
    P = model.predict_proba(X)
    return 1 - roc_auc_score(y, P[:, 1]) if task == "binary" else log_loss(y, P, labels=model.classes_)


def trial(name, seed, parameters):
    """The error on the test rows, the CPU seconds of the fit for each 1,000 training rows, and whether it distilled."""
    task, X, y, is_test = load(name)
    kind = xpnn.TabularRegressor if task == "regression" else xpnn.TabularClassifier
    with tempfile.TemporaryDirectory() as os.environ["XPNN_CACHE"], threadpoolctl.threadpool_limits(1):
        start = time.process_time()
        model = kind(random_state=seed, **parameters).fit(X[~is_test], y[~is_test])
        seconds = 1000 * (time.process_time() - start) / np.sum(~is_test)
        return error(task, model, X[is_test], y[is_test]), seconds, model.distilled_


def elo(errors):
    """Bradley and Terry's ratings, from a row of errors for each method. The default random forest has 1000."""
    E = errors.to_numpy()
    wins = np.sum(np.sign(E[None] - E[:, None]) + 1, axis=2) / 2 * (1 - np.eye(len(E)))
    strength = np.ones(len(E))
    for _ in range(400):  # Zermelo's iteration. A hundredth of a win keeps a method that never wins finite.
        strength = (0.01 + wins.sum(axis=1)) / np.sum((wins + wins.T) / np.add.outer(strength, strength), axis=1)
    ratings = pd.Series(400 * np.log10(strength), errors.index)
    return ratings + 1000 - ratings[ANCHOR]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, help="n_members (default: the estimators' own)")
    parser.add_argument("--ensemble", action="store_true", help="pass distill=False")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1], help="default: 0 1")
    parser.add_argument("--below", type=int, default=10**9, metavar="ROWS", help="only the tables with fewer rows")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement there")
    args = parser.parse_args()
    tables = json.loads((FOLDER / "tables.json").read_text("utf-8"))
    names = [name for name in tables if tables[name]["rows"] < args.below]
    published = pd.read_csv(FOLDER / "published.csv", index_col=0)[names]
    parameters = {"n_members": args.members} if args.members else {}
    parameters |= {"distill": False} if args.ensemble else {}

    print(*machine(["scikit-learn"]).values(), sep="\n")
    print("| Table | Seed | Error | Over default CatBoost's | CPU seconds per 1,000 rows | Distilled |")
    print("|---|--:|--:|--:|--:|---|")
    results = []
    with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
        trials = [(name, seed) for seed in args.seeds for name in reversed(names)]  # the longest first
        for name, seed, future in [(n, s, pool.submit(trial, n, s, parameters)) for n, s in trials]:
            own, seconds, is_distilled = future.result()
            results.append({"table": name, "seed": seed, "error": own, "seconds": seconds})
            ratio = own / published.loc[CATBOOST, name]
            print(f"| {name} | {seed} | {own:.5g} | {ratio:.3f} | {seconds:.1f} | {is_distilled} |", flush=True)

    by_seed = pd.DataFrame(results).pivot(index="seed", columns="table")
    ratings = pd.DataFrame(
        elo(pd.concat([published, errors.to_frame("xpnn").T])) for _, errors in by_seed["error"].iterrows()
    )
    seconds = by_seed["seconds"].mean().median()
    ours = ratings["xpnn"]
    print(f"\nElo {ours.mean():.0f} (by seed {ours.round().tolist()}), in a median of {seconds:.1f} s")
    print(*(f"{label}: {ratings[method].mean():.0f}" for method, label in PEERS.items()), sep="\n")
    if args.json:
        summary = {"members": args.members, "seconds": seconds, "elo": ratings.mean().to_dict(), "trials": results}
        args.json.write_text(json.dumps(summary), "utf-8")


if __name__ == "__main__":
    main()
