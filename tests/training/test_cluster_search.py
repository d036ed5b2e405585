"""The example of a grid search on Dask, with a cluster on this machine."""

import runpy
import subprocess
import sys
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split

import xpnn

EXAMPLE = Path(__file__).parents[2] / "examples" / "cluster_search.py"


def test_a_search_on_a_dask_cluster_finds_what_one_process_finds():
    job = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=180, check=False)
    assert job.returncode == 0, job.stderr

    images, labels = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(images / 16, labels, stratify=labels, random_state=0)
    search = GridSearchCV(xpnn.MLPClassifier(tol=1e-2, random_state=0), runpy.run_path(EXAMPLE)["GRID"], cv=3).fit(X, y)
    assert f"2 workers tried 4 candidates. The best is {search.best_params_}." in job.stdout
    assert f"{search.score(X_test, y_test):.1%}" in job.stdout
