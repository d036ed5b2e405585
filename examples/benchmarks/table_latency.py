"""What a tabular model costs to fit, to ship and to serve, beside CatBoost and LightGBM at their defaults.

Everything runs on one thread. The tables are those of tabarena.py, in $XPNN_DATA/arena. Each contender gets a frame
and a record in its own quickest form, which is made before the clock starts. A frame "with text" has strings in place
of pandas' categories. The first answer is that of a new process with an empty cache: it imports, loads and predicts.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import threadpoolctl
from report import count, machine
from scipy.stats import gmean
from tabarena import FOLDER

import xpnn

TABLES = [
    "concrete_compressive_strength",
    "students_dropout_and_academic_success",
    "wine_quality",
    "online_shoppers_intention",
    "bank-marketing",
    "customer_satisfaction_in_airline",
]
MOST_ROWS = FRAME_ROWS = 100_000
RECORDS, EXPLAINED_ROWS = 300, 50


class Table(NamedTuple):
    """Up to `MOST_ROWS` rows. A gap among categories is one of them, as CatBoost demands."""

    X: pd.DataFrame
    y: np.ndarray
    has_classes: bool
    categorical: list[str]

    @classmethod
    def read(cls, name):
        about = json.loads((FOLDER / "tables.json").read_text("utf-8"))[name]
        X = pd.read_csv(FOLDER / f"{name}.csv.gz", low_memory=False, nrows=MOST_ROWS).drop(columns="is_test")
        y, categorical = X.pop(about["target"]).to_numpy(), about["categorical"]
        X[categorical] = X[categorical].astype(object).fillna("missing").astype(str).astype("category")
        return cls(X, y, about["task"] != "regression", categorical)


class Xpnn:
    """A contender. `LOAD` is a program that makes `predict` from `path`, and `predict` takes a frame or a record."""

    LOAD = """
import xpnn
model = xpnn.load(path)
predict = model.predict_proba if has_classes else model.predict
"""

    def __init__(self, table, **parameters):
        self.table, self.parameters = table, parameters

    def fit(self, path):
        kind = xpnn.TabularClassifier if self.table.has_classes else xpnn.TabularRegressor
        kind(random_state=0, **self.parameters).fit(self.table.X, self.table.y).save(path)

    def records(self, X):
        return X.to_dict("records")

    def from_text(self, X):
        return X

    def explain(self, model, X):
        return model.explain(X)


class CatBoost(Xpnn):
    """Its record is a list."""

    LOAD = """
import catboost
model = catboost.CatBoost().load_model(path)
kind = "Probability" if has_classes else "RawFormulaVal"
predict = lambda X: model.predict(X, kind, thread_count=1)
"""

    def fit(self, path):
        import catboost

        kind = catboost.CatBoostClassifier if self.table.has_classes else catboost.CatBoostRegressor
        model = kind(cat_features=self.table.categorical, thread_count=1, verbose=False, allow_writing_files=False)
        model.fit(self.table.X, self.table.y).save_model(str(path))

    def records(self, X):
        return X.astype(object).to_numpy().tolist()

    def explain(self, model, X):
        import catboost

        rows = catboost.Pool(X, cat_features=self.table.categorical, thread_count=1)
        return model.get_feature_importance(rows, type="ShapValues", thread_count=1)


class LightGBM(Xpnn):
    """Its record is a list too, in which categories are codes already."""

    LOAD = """
import lightgbm, numpy
model = lightgbm.Booster(model_file=path)
predict = lambda X: model.predict(numpy.array([X]) if type(X) is list else X, num_threads=1)
"""

    def fit(self, path):
        import lightgbm

        kind = lightgbm.LGBMClassifier if self.table.has_classes else lightgbm.LGBMRegressor
        kind(n_jobs=1, verbose=-1).fit(self.table.X, self.table.y).booster_.save_model(path)

    def records(self, X):
        return X.assign(**{name: X[name].cat.codes for name in self.table.categorical}).to_numpy(float).tolist()

    def from_text(self, X):
        return X.astype(dict.fromkeys(self.table.categorical, "category"))

    def explain(self, model, X):
        return model.predict(X, pred_contrib=True, num_threads=1)


CONTENDERS = {"xpnn": Xpnn, "CatBoost": CatBoost, "LightGBM": LightGBM}


def cpu_time():
    """That of this process and of those that it has waited for."""
    return time.process_time() + sum(os.times()[2:4])


def seconds(work, clock):
    start = clock()
    work()
    return clock() - start


def jobs(contender, path):
    """For each measure, a function to time and the factor that turns its seconds into the measure's unit."""
    X, given = contender.table.X, {"path": str(path), "has_classes": contender.table.has_classes}
    exec(contender.LOAD, loaded := dict(given))
    model, predict = loaded["model"], loaded["predict"]
    frame = X.sample(FRAME_ROWS, replace=True, random_state=0, ignore_index=True)
    text, records = frame.astype(dict.fromkeys(contender.table.categorical, str)), contender.records(frame[:RECORDS])
    values = json.dumps(given | {"record": records[0]})
    program = f"import json\nglobals().update(json.loads({values!r})){contender.LOAD}predict(record)"

    def first_answer():
        with tempfile.TemporaryDirectory() as cache:
            settings = os.environ | {"XPNN_CACHE": cache, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            subprocess.run([sys.executable, "-c", program], env=settings, check=True)

    return {
        "Frame, µs a row": (lambda: predict(frame), 1e6 / FRAME_ROWS),
        "Frame with text, µs a row": (lambda: predict(contender.from_text(text)), 1e6 / FRAME_ROWS),
        "Record, µs": (lambda: list(map(predict, records)), 1e6 / RECORDS),
        "Explain, ms a row": (lambda: contender.explain(model, frame[:EXPLAINED_ROWS]), 1e3 / EXPLAINED_ROWS),
        "First answer, s": (first_answer, 1),
    }


def measure(table, contenders, folder, rounds, clock):
    """A row of figures for each contender. They take turns, so that a slow spell of the machine hits all."""
    figures, timed = {}, {}
    folder.mkdir(parents=True, exist_ok=True)
    for name, contender in contenders.items():
        path, note = folder / f"{table}.{name}", folder / f"{table}.{name}.seconds"
        if not note.exists():
            with tempfile.TemporaryDirectory() as os.environ["XPNN_CACHE"]:
                note.write_text(str(seconds(lambda: contender.fit(path), clock)))  # noqa: B023 (it is called at once)
            del os.environ["XPNN_CACHE"]
        figures[name] = {"Fit, s": float(note.read_text()), "File, MB": path.stat().st_size / 1e6}
        timed |= {(name, what): job for what, job in jobs(contender, path).items()}
    _warm_up, *times = ([factor * seconds(work, clock) for work, factor in timed.values()] for _ in range(rounds + 1))
    for (name, what), median in zip(timed, np.median(times, axis=0), strict=True):
        figures[name][what] = median
    return pd.DataFrame(figures).T


def show(title, figures):
    print(f"\n| {title} | {' | '.join(figures.columns)} |\n|---|{'--:|' * figures.shape[1]}")
    for name, row in figures.iterrows():
        cells = (np.format_float_positional(each, 3, fractional=False, trim="-") for each in row)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="a folder that keeps them, so that a later run fits none again")
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--peers", nargs="*", choices=list(CONTENDERS)[1:], default=list(CONTENDERS)[1:])
    parser.add_argument("--members", type=count, help="n_members (default: the estimators' own)")
    parser.add_argument("--epochs", type=count, help="max_epochs (default: none)")
    parser.add_argument("--rounds", type=count, default=5, help="timings of each measure (default: 5)")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy with other work")
    args = parser.parse_args()
    parameters = {"max_epochs": args.epochs} | ({"n_members": args.members} if args.members else {})

    print(*machine(["scikit-learn", "pandas", *map(str.lower, args.peers)]).values(), sep="\n")
    results, clock = [], cpu_time if args.cpu_time else time.perf_counter
    for name in args.tables:
        table = Table.read(name)
        contenders = {each: CONTENDERS[each](table, **parameters) for each in ["xpnn", *args.peers]}
        with threadpoolctl.threadpool_limits(1), tempfile.TemporaryDirectory() as scratch:
            results.append(measure(name, contenders, args.models or Path(scratch), args.rounds, clock))
        show("{}, {:,} × {}".format(name, *table.X.shape), results[-1])
    means = pd.DataFrame(gmean(results), results[0].index, results[0].columns)
    show("Geometric mean", means)
    show("Over xpnn's", means.drop(index="xpnn") / means.loc["xpnn"])


if __name__ == "__main__":
    main()
