"""How long a first result takes, where the compiler's share is largest. Each job has a new process and an empty cache.

The times are CPU seconds on one thread, without the imports. The tables are those of tabarena.py, in $XPNN_DATA/arena.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from report import machine
from table_latency import Table

import xpnn
from xpnn import TabularClassifier, TabularRegressor
from xpnn.engines.running import Runner

TABLES = [
    "online_shoppers_intention",
    "bank-marketing",
    "in_vehicle_coupon_recommendation",
    "Fitness_Club",
    "qsar-biodeg",
    "concrete_compressive_strength",
]
LARGER_TABLES = ["online_shoppers_intention", "wine_quality"]
FEW_ROWS, MORE_ROWS = 500, 5000
ODE_WIDTHS, ODE_POINTS = (2, 32, 32, 2), 128


def seconds(work, clock=time.process_time):
    start = clock()
    work()
    return clock() - start


def some_rows(name, rows):
    table = Table.read(name)
    chosen = np.random.default_rng(0).permutation(len(table.y))[:rows]
    return table._replace(X=table.X.iloc[chosen], y=table.y[chosen])


def fit_and_predict(table):
    kind = TabularClassifier if table.has_classes else TabularRegressor
    kind(random_state=0).fit(table.X, table.y).predict(table.X)


def small_fits(*names):
    """For each table in turn, the seconds in all and those of tracing and compiling."""
    compiling, compile = [], Runner._compile

    def timed(*arguments):
        start = time.thread_time()
        engine = compile(*arguments)
        compiling.append(time.thread_time() - start)
        return engine

    Runner._compile, results = timed, []
    for table in [some_rows(name, FEW_ROWS) for name in names]:
        compiling.clear()
        results.append((seconds(lambda table=table: fit_and_predict(table)), sum(compiling)))
    return results


def small_fit_of_catboost(name):
    import catboost

    table = some_rows(name, FEW_ROWS)
    kind = catboost.CatBoostClassifier if table.has_classes else catboost.CatBoostRegressor
    model = kind(cat_features=table.categorical, verbose=0, thread_count=1, allow_writing_files=False)
    return seconds(lambda: model.fit(table.X, table.y).predict(table.X))


def larger_fit(name):
    table = some_rows(name, MORE_ROWS)
    return seconds(lambda: fit_and_predict(table), time.perf_counter)


def many_columns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"c{n}": [f"v{k}" for k in rng.integers(rng.integers(2, 12), size=300)] for n in range(1000)})
    return seconds(lambda: TabularClassifier(time_limit=2, random_state=0).fit(X, X["c0"] == "v0").predict(X))


def runge_kutta(f, u, h):
    a = f(u)
    b = f(u + h / 2 * a)
    c = f(u + h / 2 * b)
    return u + h / 6 * (a + 2 * b + 2 * c + f(u + h * c))


def ode_data():
    X = np.random.default_rng(0).normal(size=(ODE_POINTS, 2)).astype(np.float32)
    return X, X[:, ::-1].copy()


def unrolled_ode(steps):
    """The first step of Adam on a neural ODE."""

    def loss(xp, net, X, y):
        for _ in range(int(steps)):
            X = runge_kutta(net, X, 1 / int(steps))
        return xp.sum((X - y) ** 2, axis=0, keepdims=True)

    net = xpnn.MLP(ODE_WIDTHS, "tanh", compile=True, seed=0)
    return seconds(lambda: xpnn.Trainer(net, xpnn.Objective(loss), "adam", batch_size=None).fit(*ode_data(), epochs=1))


def scanned_ode(steps):
    import jax
    import optax

    weights, (X, y), optimizer = xpnn.MLP(ODE_WIDTHS, seed=0).weights(), ode_data(), optax.adam(1e-3)
    state = optimizer.init(weights)

    def loss(weights):
        def net(A):
            for layer in range(len(ODE_WIDTHS) - 1):
                A = weights[f"{layer}.W"] @ (jax.numpy.tanh(A) if layer else A) + weights[f"{layer}.b"]
            return A

        end, _ = jax.lax.scan(lambda u, _: (runge_kutta(net, u, 1 / int(steps)), None), X.T, length=int(steps))
        return ((end - y.T) ** 2).sum(axis=0).mean()

    @jax.jit
    def step(weights, state):
        updates, state = optimizer.update(jax.grad(loss)(weights), state)
        return optax.apply_updates(weights, updates), state

    return seconds(lambda: jax.block_until_ready(step(weights, state)))


def in_new_process(job, *arguments, threads=1):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"XPNN_CACHE": cache, "OMP_NUM_THREADS": str(threads)}
        command = [sys.executable, __file__, "--job", job.__name__, *map(str, arguments)]
        return json.loads(subprocess.check_output(command, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    if job := parser.parse_args().job:
        print(json.dumps(globals()[job[0]](*job[1:])))
        return

    print(*machine(["catboost", "jax"]).values(), sep="\n")
    print(
        f"\nA default fit on {FEW_ROWS} rows with its first prediction, first in its process and after another table.\n"
    )
    print("| Table | CatBoost | xpnn | Of that, compiling | After another | Of that, compiling |")
    print("|---|--:|--:|--:|--:|--:|")
    pairs = [in_new_process(small_fits, *pair) for pair in zip(TABLES, np.roll(TABLES, -1), strict=True)]
    for index, name in enumerate(TABLES):
        figures = in_new_process(small_fit_of_catboost, name), *pairs[index][0], *pairs[index - 1][1]
        print(f"| {name} | {' | '.join(f'{figure:.2f}' for figure in figures)} |", flush=True)
    print()
    for name in LARGER_TABLES:
        one, two = (in_new_process(larger_fit, name, threads=threads) for threads in (1, 2))
        print(f"Up to {MORE_ROWS:,} rows of {name}, by the clock: {one:.1f} s on one core, {two:.1f} s on two")
    print(f"300 rows of 1,000 columns of categories, with time_limit=2: {in_new_process(many_columns):.1f} s")
    for steps in (15, 60, 100):
        ours, theirs = (in_new_process(job, steps) for job in (unrolled_ode, scanned_ode))
        print(f"{steps} steps of RK4: {ours:.2f} s unrolled in xpnn, {theirs:.2f} s in JAX's scan")


if __name__ == "__main__":
    main()
