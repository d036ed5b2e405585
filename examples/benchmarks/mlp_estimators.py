"""Time xpnn's MLPClassifier and MLPRegressor beside scikit-learn's, each in a new process and with the defaults.

scikit-learn gets the better of one thread and all. xpnn runs with an empty cache of compiled code, and then with what
that left. Importing the estimator and loading the data are not timed.
The tables are those of `tables.py`, whose files are expected in $XPNN_DATA/tables.
"""

import argparse
import contextlib
import importlib
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn import datasets, preprocessing
from sklearn.model_selection import GridSearchCV

TABLES = ["abalone", "adult", "bank", "housing", "letter", "wine"]
OTHERS = ["one-row", "iris", "lbfgs-digits", "lbfgs-wine", "partial-fit", "text", "one-hot", "search"]
CHUNK = 100  # rows for each call of partial_fit
PARAMETERS = {"lbfgs-digits": {"solver": "lbfgs"}, "lbfgs-wine": {"solver": "lbfgs"}, "text": {"max_iter": 2}}
PARAMETERS |= {"search": {"max_iter": 10}}
GRID = {"alpha": np.logspace(-5, 0, 6), "learning_rate_init": np.logspace(-4, -2, 5)}  # with five folds, 150 fits


def table(name):
    """The estimator's name, X and y. Numbers are filled and standardized, and categories are one-hot."""
    import pandas as pd
    import tables

    frame, y = tables.TABLES[name].read()
    numbers = frame.select_dtypes("number")
    frame[numbers.columns] = ((numbers - numbers.mean()) / numbers.std()).fillna(0.0)
    X = np.ascontiguousarray(pd.get_dummies(frame), dtype=np.float64)
    if tables.TABLES[name].has_classes:
        return "MLPClassifier", X, np.unique(y, return_inverse=True)[1]
    return "MLPRegressor", X, (y - y.mean()) / y.std()


def text(documents=4000, words=50_000, length=100):
    """TF-IDF of made-up documents on four topics, whose words follow Zipf's law."""
    import scipy.sparse
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(0)
    topics, frequency = rng.integers(4, size=documents), 1 / np.arange(1, words + 1)
    drawn = (rng.choice(words, (documents, length), p=frequency / frequency.sum()) + topics[:, None]) % words
    counts = (np.ones(drawn.size), (np.repeat(np.arange(documents), length), drawn.ravel()))
    return "MLPClassifier", TfidfTransformer().fit_transform(scipy.sparse.csr_array(counts, (documents, words))), topics


def one_hot(rows=3200, positions=60, letters=3):
    """Made-up sequences with a column for each letter at each position, in three classes that overlap."""
    rng = np.random.default_rng(0)
    X = np.eye(letters)[rng.integers(letters, size=(rows, positions))].reshape(rows, -1)
    return "MLPClassifier", X, np.argmax(X @ rng.normal(size=(X.shape[1], 3)) + rng.normal(0, 3, (rows, 3)), axis=1)


def embeddings(rows=2000, size=768):
    """Made-up vectors of four classes that overlap."""
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=rows)
    return "MLPClassifier", rng.normal(0, 0.1, (4, size))[y] + rng.normal(size=(rows, size)), y


MADE_UP = {"text": text, "one-hot": one_hot, "search": embeddings}


def problem(case, dtype):
    if (source := case.removeprefix("lbfgs-")) in TABLES:
        name, X, y = table(source)
    elif case in MADE_UP:
        name, X, y = MADE_UP[case]()
    else:
        X, y = (datasets.load_iris if case == "iris" else datasets.load_digits)(return_X_y=True)
        name, X = "MLPClassifier", preprocessing.scale(X)
    return name, X.astype(dtype), y


def measure(case, module, path):
    """Seconds for the case, and the epochs or iterations that it took."""
    name, X, y = pickle.loads(Path(path).read_bytes())
    mlp = getattr(importlib.import_module(module), name)(random_state=0, **PARAMETERS.get(case, {}))
    warnings.simplefilter("ignore")
    if case == "one-row":
        mlp.set_params(max_iter=5).fit(X, y)
    start = time.perf_counter()
    if case == "one-row":
        for row in list(X[:, None]) * 5:
            mlp.predict_proba(row)
    elif case == "partial-fit":
        for first in list(range(0, len(X), CHUNK)) * 50:
            mlp.partial_fit(X[first : first + CHUNK], y[first : first + CHUNK], classes=np.arange(10))
    elif case == "search":
        mlp = GridSearchCV(mlp, GRID).fit(X, y).best_estimator_
    else:
        mlp.fit(X, y)
    return time.perf_counter() - start, mlp.n_iter_


def race(case, dtype):
    """Seconds and iterations of scikit-learn, of xpnn cold and of xpnn warm."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "problem.pickle")
        path.write_bytes(pickle.dumps(problem(case, dtype)))
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("OPENBLAS_", "OMP_"))}

        def run(module, timeout=None, **variables):
            command = [sys.executable, __file__, case, "--measure", module, path]
            variables |= {"XPNN_CACHE": str(Path(folder, "cache"))}
            return json.loads(subprocess.check_output(command, env=environment | variables, timeout=timeout))

        start = time.perf_counter()
        theirs = run("sklearn.neural_network", OMP_NUM_THREADS="1")
        with contextlib.suppress(subprocess.TimeoutExpired):  # by then it has lost
            theirs = min(theirs, run("sklearn.neural_network", timeout=1.1 * (time.perf_counter() - start)))
        return theirs, run("xpnn"), run("xpnn")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=TABLES + OTHERS, help=f"any of {', '.join(TABLES + OTHERS)}")
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(TABLES + OTHERS):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    if options.measure:
        print(json.dumps(measure(options.cases[0], *options.measure)))
        return

    print("| Case | Iterations, theirs and ours | scikit-learn, s | Cold, s | Warm, s | Cold ratio | Warm ratio |")
    print("|---|---|--:|--:|--:|--:|--:|")
    ratios = []
    for case in options.cases:
        (theirs, their_iterations), (cold, _), (warm, iterations) = race(case, options.dtype)
        figures = f"{theirs:.3f} | {cold:.3f} | {warm:.3f} | {theirs / cold:.2f} | {theirs / warm:.2f}"
        print(f"| {case} | {their_iterations}, {iterations} | {figures} |", flush=True)
        if case in TABLES:
            ratios.append((theirs / cold, theirs / warm))
    if ratios:
        cold, warm = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"\nGeometric mean of {len(ratios)} tables in {options.dtype}: {cold:.2f} cold, {warm:.2f} warm")


if __name__ == "__main__":
    main()
