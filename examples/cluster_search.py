"""
A search on a Dask cluster
==========================

Each worker of a cluster fits its share of the candidates of a grid search. This program needs ``xpnn[sklearn]`` and
``dask[distributed]``. ``python examples/cluster_search.py`` starts a cluster on your machine, and ``--scheduler
ADDRESS`` uses one that is running.
"""

import argparse

import joblib
from dask.distributed import Client
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split

import xpnn

GRID = {"hidden_layer_sizes": [(32,), (128,)], "learning_rate_init": [0.003, 0.01]}


# %%
# The search is scikit-learn's own. joblib's Dask back end sends its fits to the workers.
def main() -> None:
    parser = argparse.ArgumentParser(description="Search for a network's settings on a Dask cluster.")
    parser.add_argument("--scheduler", help="the address of a running cluster (default: start one on this machine)")
    parser.add_argument("--backend", default="numpy", choices=["numpy", "cupy", "auto"])
    args = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(images / 16, labels, stratify=labels, random_state=0)
    classifier = xpnn.MLPClassifier(tol=1e-2, backend=args.backend, random_state=0)
    search = GridSearchCV(classifier, GRID, cv=3, n_jobs=-1, error_score="raise")

    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(args.scheduler) if args.scheduler else Client(**local) as client:
        with joblib.parallel_config(backend="dask"):
            search.fit(X, y)
        busy = sum(map(bool, client.run(lambda dask_worker: dask_worker.state.executed_count).values()))

    print(f"{busy} workers tried {len(search.cv_results_['params'])} candidates. The best is {search.best_params_}.")
    print(f"Accuracy on {len(X_test):,} unseen digits: {search.score(X_test, y_test):.1%}")


if __name__ == "__main__":  # the workers of a local cluster import this file
    main()
