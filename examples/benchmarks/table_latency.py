"""How long a tabular model takes for one record and to explain a row, and how large its file is, beside CatBoost.

The table "adult" is expected in $XPNN_DATA/tables. CatBoost is left out if it is not installed.
"""

import argparse
import importlib.util
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from report import machine
from tables import TABLES, contender

import xpnn

RECORDS, REPEATS = 500, 7


def microseconds(predict, records, clock):
    """The median over some passes of the mean time of a call, and the slowest single call after the first."""
    predict(records[0])
    passes, slowest = [], 0.0
    for _ in range(REPEATS):
        times = [clock()]
        for record in records:
            predict(record)
            times.append(clock())
        passes.append((times[-1] - times[0]) / len(records))
        slowest = max(slowest, np.diff(times).max())
    return 1e6 * np.median(passes), 1e6 * slowest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000, help="to train on")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy with other work")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter

    X, y = TABLES["adult"].read()
    train, path = np.arange(args.rows), Path(tempfile.mkdtemp(), "model")
    print(*machine(["scikit-learn"]).values(), sep="\n")
    print("| Model | One record, µs | Slowest call, µs | File, MB |\n|---|--:|--:|--:|")

    def report(name, predict, records):
        timings = microseconds(predict, records, clock)
        print("| {} | {:.0f} | {:.0f} | {:.1f} |".format(name, *timings, path.stat().st_size / 1e6), flush=True)

    for members in (2, 10, 40):
        xpnn.TabularClassifier(members, random_state=0).fit(X.iloc[train], y[train]).save(path)
        report(f"xpnn, `n_members={members}`", xpnn.load(path).predict_proba, X[-RECORDS:].to_dict("records"))
    if importlib.util.find_spec("catboost"):
        model, inputs = contender("catboost", True, 0, X, train)
        model.fit(inputs.iloc[train], y[train]).save_model(str(path))
        # Its quickest way for one record is a plain list, on one thread.
        rows = inputs[-RECORDS:].astype(object).to_numpy().tolist()
        report("CatBoost", lambda row: model.predict_proba(row, thread_count=1), rows)
    path.unlink()
    path.parent.rmdir()

    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 20)))
    model = xpnn.TabularRegressor(random_state=0).fit(wide, wide[0] * wide[1] + wide[2])
    start = clock()
    model.explain(wide[:100])
    print(f"\nexplain, with the default members and 20 columns: {10 * (clock() - start):.1f} ms a row")


if __name__ == "__main__":
    main()
