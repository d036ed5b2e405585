"""The tabular estimators on tables whose test rows are the newest quarter, or come from groups that training never saw.

$XPNN_DATA/shift holds the tables, in whose column "fold" the test rows are numbered from 0 on, tables.json, and the
errors of CatBoost and LightGBM in peers.json. The error is the RMSE, 1 − ROC AUC or the log loss.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import threadpoolctl
from report import machine
from tabarena import error as error_of

import xpnn

FOLDER = Path(os.environ.get("XPNN_DATA", "."), "shift")


def trial(name, about, seed, parameters):
    """The mean over the table's folds of the error, the share of rows in their 90% interval, and the fit's seconds."""
    by, is_by_time, is_regression = about["by"], about["split"] == "time", about["task"] == "regression"
    X = pd.read_csv(FOLDER / f"{name}.csv.gz", parse_dates=[by] if is_by_time else False)
    folds, y, groups = X.pop("fold"), X.pop(about["target"]).to_numpy(), None if is_by_time else X.pop(by)
    results = []
    for fold in range(folds.max() + 1):
        test = (folds == fold).to_numpy()
        model = (xpnn.TabularRegressor if is_regression else xpnn.TabularClassifier)(random_state=seed, **parameters)
        start = time.process_time()
        model.fit(X[~test], y[~test], **{"time": by} if is_by_time else {"groups": groups[~test]})
        seconds, inside = time.process_time() - start, np.nan
        if is_regression and is_by_time:
            low, high = model.predict_interval(X[test], coverage=0.9).T
            inside = np.mean((low <= y[test]) & (y[test] <= high))
        results.append((error_of(about["task"], model, X[test], y[test]), inside, seconds))
    return np.mean(results, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", metavar="NAME", help='names, or "time" or "group" (default: all)')
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1], help="default: 0 1")
    parser.add_argument("--members", type=int, help="n_members (default: the estimators' own)")
    parser.add_argument("--ensemble", action="store_true", help="pass distill=False")
    args = parser.parse_args()
    tables, peers = (json.loads((FOLDER / f"{name}.json").read_text("utf-8")) for name in ("tables", "peers"))
    if unknown := set(args.tables or ()) - {*tables, "time", "group"}:
        parser.error(f"There is no table {min(unknown)!r}. Choose among {', '.join(tables)}.")
    parameters = ({"n_members": args.members} if args.members else {}) | ({"distill": False} if args.ensemble else {})

    print(*machine(["scikit-learn"]).values(), sep="\n")
    print("| Table | Split by | Error | Over the better peer's | Inside the 90% interval | CPU seconds |")
    print("|---|---|--:|--:|--:|--:|")
    results = []
    for name, about in tables.items():
        if args.tables and not {name, about["split"]} & set(args.tables):
            continue
        with threadpoolctl.threadpool_limits(1):
            error, inside, seconds = np.mean([trial(name, about, seed, parameters) for seed in args.seeds], axis=0)
        ratio, share = error / min(peers[name].values()), "" if np.isnan(inside) else f"{inside:.1%}"
        results.append({"split": about["split"], "ratio": ratio, "inside": inside})
        print(f"| {name} | {about['split']} | {error:.5g} | {ratio:.3f} | {share} | {seconds:.0f} |", flush=True)

    for split, own in pd.DataFrame(results).groupby("split"):
        mean, inside = np.exp(np.log(own["ratio"]).mean()), own["inside"].dropna()
        print(f"\nSplit by {split}: {mean:.3f} as a geometric mean, and {own['ratio'].max():.3f} at worst")
        if len(inside):
            print(f"Inside the 90% interval: {inside.mean():.1%} on average, and {inside.min():.1%} at worst")


if __name__ == "__main__":
    main()
