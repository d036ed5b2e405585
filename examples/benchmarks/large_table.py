"""The time and memory that a tabular fit needs for a large table, apart from training. It needs Linux or macOS."""

import argparse
import resource
import sys
import time

import numpy as np
import pandas as pd
from report import machine

import xpnn

NUMBERS, CATEGORIES, LEVELS = 40, 10, 30


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, rng = parser.parse_args().rows, np.random.default_rng(0)
    levels = pd.Series([f"level {n}" for n in range(LEVELS)])
    X = pd.DataFrame(
        {f"number {n}": rng.normal(size=rows) for n in range(NUMBERS)}
        | {f"category {n}": levels.array.take(rng.integers(LEVELS, size=rows)) for n in range(CATEGORIES)}
    )
    y = X["number 0"] * X["number 1"] + (X["category 0"] == "level 0") > 0
    print(*machine(["pandas"]).values(), sep="\n")
    start = time.perf_counter()
    xpnn.TabularClassifier(time_limit=1e-3, random_state=0).fit(X, y)  # which leaves the least training there can be
    print(
        f"{rows:,} rows of {X.shape[1]} columns: {time.perf_counter() - start:.0f} s, {peak_gigabytes():.1f} GB in all"
    )


if __name__ == "__main__":
    main()
