"""Predict one column of a CSV file from the others: score it on unseen rows, and draw what the model relies on.

For example: python examples/csv_table.py titanic.csv Survived
"""

import argparse

import command_line
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.inspection import permutation_importance
from sklearn.metrics import ConfusionMatrixDisplay, PredictionErrorDisplay
from sklearn.model_selection import train_test_split

import xpnn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv")
parser.add_argument("target", help="the column to predict. Text, or only two values, means classes")
parser.add_argument("--separator", default=",")
parser.add_argument("--categorical", nargs="+", metavar="COLUMN", help="columns whose numbers name categories")
parser.add_argument("--save", metavar="FILE", help="write the picture to a file instead of a window")
args = parser.parse_args()

X = pd.read_csv(args.csv, sep=args.separator)
if args.target not in X:
    parser.error(f"{args.target!r} is not among the columns {list(X)}. Check its spelling, and --separator.")
X = X.dropna(subset=args.target)
y = X.pop(args.target)
X, X_test, y, y_test = train_test_split(X, y, random_state=0)

has_classes = not pd.api.types.is_numeric_dtype(y) or y.nunique() == 2
estimator = xpnn.TabularClassifier if has_classes else xpnn.TabularRegressor
model = estimator(categorical_features=args.categorical, random_state=0).fit(X, y)
score, measure = model.score(X_test, y_test), "accuracy" if has_classes else "R²"
print(f"Predicting {args.target} for {len(X_test):,} unseen rows: {measure} {score:.3f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
if has_classes:
    ConfusionMatrixDisplay.from_estimator(model, X_test, y_test, ax=left, colorbar=False, cmap="Blues")
else:
    PredictionErrorDisplay.from_estimator(model, X_test, y_test, kind="actual_vs_predicted", ax=left)
left.set_title(f"{args.target}: {measure} {score:.3f}")
losses = permutation_importance(model, X_test[:2000], y_test[:2000], n_repeats=3, random_state=0).importances_mean
importance = pd.Series(losses, X.columns).nlargest(15)
importance[::-1].plot.barh(ax=right, title=f"Loss of {measure} when a column is shuffled")
command_line.show(figure, args)
