"""The error of monotonic models beside LightGBM's under the same constraints, on tables of $XPNN_DATA/arena.

LightGBM takes its least restrictive method, and the best of several settings by cross-validation on the training rows.
"""

import argparse
import itertools

import lightgbm
from report import machine
from tabarena import error, load

import xpnn

CONSTRAINTS = {
    "concrete_compressive_strength": {"Cement": 1, "Water": -1, "Age": 1},
    "Another-Dataset-on-used-Fiat-500": {"age_in_days": -1, "km": -1, "engine_power": 1},
    "Fitness_Club": {"months_as_member": 1, "days_before": -1},
    "credit_card_clients_default": {"LIMIT_BAL": -1, "PAY_0": 1, "PAY_2": 1, "PAY_AMT1": -1, "PAY_AMT2": -1},
}


def boosted(task, X, y, signs):
    """The fitted peer."""
    is_regression, trials = task == "regression", []
    for leaves, rows in itertools.product((4, 12, 31), (5, 30)):
        settings = {
            "objective": "l2" if is_regression else "binary",
            "learning_rate": 0.04,
            "num_leaves": leaves,
            "min_child_samples": rows,
            "colsample_bytree": 0.7,
            "monotone_constraints": [signs.get(name, 0) for name in X],
            "monotone_constraints_method": "advanced",
            "verbose": -1,
        }
        stopping = [lightgbm.early_stopping(50, verbose=False)]
        curves = lightgbm.cv(settings, lightgbm.Dataset(X, y), 3000, stratified=not is_regression, callbacks=stopping)
        errors = next(iter(curves.values()))
        trials.append((errors[-1], settings | {"n_estimators": len(errors)}))
    settings = min(trials, key=lambda trial: trial[0])[1]
    return (lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier)(**settings).fit(X, y)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(CONSTRAINTS), help="default: all")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(*machine(["lightgbm"]).values(), sep="\n")
    print("| Table | xpnn | LightGBM | Ratio |\n|---|--:|--:|--:|")
    for name in args.tables:
        (task, X, y, is_test), signs = load(name), CONSTRAINTS[name]
        kind = xpnn.TabularRegressor if task == "regression" else xpnn.TabularClassifier
        ours = kind(monotonic_cst=signs, random_state=args.seed).fit(X[~is_test], y[~is_test])
        models = ours, boosted(task, X[~is_test], y[~is_test], signs)
        own, peer = (error(task, model, X[is_test], y[is_test]) for model in models)
        print(f"| {name} | {own:.4g} | {peer:.4g} | {own / peer:.3f} |", flush=True)


if __name__ == "__main__":
    main()
