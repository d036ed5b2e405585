"""
From a CSV file to a score
==========================

This program predicts one column of your CSV file from the others, scores the model on unseen rows, and draws what it
relies on. It needs ``xpnn[sklearn,plot]``. The picture comes from ``python examples/csv_table.py titanic.csv
Survived``.
"""

# sphinx_gallery_thumbnail_path = "images/csv_table.png"

import argparse
import csv

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.inspection import permutation_importance
from sklearn.metrics import ConfusionMatrixDisplay, PredictionErrorDisplay
from sklearn.model_selection import train_test_split

import xpnn

NUMBER, MEASUREMENT = r"\W*\d[\d\W]*([eE][-+]?\d+)?", r"\W*([A-Z]{1,3}\W+)?\d.*"
MOST_CLASSES = 20  # a target such as "12 kg" with more values than this is a quantity
GROUPED = r"0|[1-9]\d?\d?(\.\d{3})?"  # such as 464 and 7.670
TOTAL = r"(?i)\s*(grand )?(totals?|sum)\W*"

parser = argparse.ArgumentParser(description="Predict one column of a CSV file from the others.")
parser.add_argument("csv")
parser.add_argument("target", help="the column to predict. Text, or only two values, means classes")
parser.add_argument("--separator", help="between the fields. By default the first line shows it")
parser.add_argument("--decimal", choices=[".", ","], help="the decimal mark, for a file in which it is ambiguous")
parser.add_argument("--encoding", default="utf-8-sig")
parser.add_argument("--skip", type=int, default=0, metavar="LINES", help="how many lines stand above the header")
parser.add_argument("--missing", nargs="*", metavar="TEXT", help="what marks a gap, in place of NA, null and the like")
parser.add_argument("--categorical", nargs="+", metavar="COLUMN", help="columns whose numbers name categories")
parser.add_argument("--save", metavar="FILE", help="write the picture to a file instead of a window")
args = parser.parse_args()


# %%
# xpnn reads the columns of X as they are. Most of this program prepares the target, and deals with files that were
# made for people: other separators, numbers with units, and a last row of totals.
def read_file(**options):
    """Unless the decimal mark is given, the values stay text, which xpnn reads in the one way possible or refuses."""
    options |= (
        {"decimal": args.decimal, "thousands": ".,".replace(args.decimal, "")} if args.decimal else {"dtype": str}
    )
    layout = {"sep": args.separator, "encoding": args.encoding, "skiprows": args.skip, "engine": "python"}
    try:
        table = pd.read_csv(args.csv, na_values=["", *(args.missing or [])], **layout, **options)
    except UnicodeError:
        raise ValueError(f"The file is not in {args.encoding}. Try --encoding cp1252, or utf-16.") from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"{error}. Check that the file holds a table, and see --separator and --skip.") from None
    if not isinstance(table.index, pd.RangeIndex):
        raise ValueError("The rows have more fields than the header has names. Name every column, or see --skip.")
    if table.empty:
        raise ValueError("The file has no rows below its header.")
    return table.rename(columns=str.strip).dropna(how="all")


def as_numbers(column):
    """Text such as "$1,200.50" or "7,5 kg" as floats, with NaN for what has another unit or is no number."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    text = column.astype(str).str.normalize("NFKC").str.replace("−", "-").str.replace(r"[\s'’]", "", regex=True)
    parts = text.str.extract(r"^([-+]?)([^-+\d.,]*)([-+]?[\d.,]+(?:[eE][-+]?\d+)?)(\D*)$")
    units = parts[1] + parts[3]
    digits = (parts[0] + parts[2]).where(units.isin(units.mode()[:1]))
    readings = {}
    for mark in args.decimal or ".,":
        separator = ".,".replace(mark, "")
        whole = rf"[^.,]*|\D?[1-9]\d?\d?(\{separator}\d\d\d?)*\{separator}\d{{3}}"
        fits = digits.str.fullmatch(rf"({whole})(\{mark}[^.,]*)?", na=False)
        readings[mark] = pd.to_numeric(digits[fits].str.replace(separator, "").str.replace(mark, "."), errors="coerce")
    return max(readings.values(), key=pd.Series.count).reindex(column.index)


def without_totals(table):
    """A spreadsheet's last row often sums up the others, and has the mean of what cannot be added."""
    last, numbers = table.iloc[-1], table.apply(as_numbers)
    above, stated = numbers[:-1], numbers.iloc[-1].dropna()
    is_sum = np.isclose(above.sum()[stated.index], stated, rtol=1e-3) & (above.max()[stated.index] < stated)
    is_mean = np.isclose(above.mean()[stated.index], stated, rtol=0.02) & is_sum.any()
    says_total = table.astype(str).apply(lambda column: column.str.fullmatch(TOTAL, na=False))
    if 2 * (is_sum | is_mean).sum() > len(stated) or (says_total.iloc[-1] & ~says_total[:-1].any()).any():
        print(f"The last row is left out, since it holds totals: {last.dropna().tolist()}")
        return table[:-1]
    return table


def read_table():
    """X, and y as floats for a quantity or as text for classes. Rows without a target are left out."""
    X = without_totals(read_file(keep_default_na=args.missing is None))
    target = {name.lower(): name for name in X}.get(args.target.lower()) if args.target not in X else args.target
    if target is None:
        raise ValueError(f"{args.target!r} is not among the columns {list(X)}. Check it, --separator and --skip.")
    # pandas takes "None" and "NA" for gaps, but they may be classes.
    text = read_file(keep_default_na=False)[target].reindex(X.index).dropna().astype(str)
    text = text.str.normalize("NFC").str.replace("\xa0", " ").str.strip().loc[lambda text: text != ""]
    values = X.pop(target)[text.index].dropna()
    shape = MEASUREMENT if values.nunique() > MOST_CLASSES else NUMBER
    if text[values.index].str.fullmatch(shape).mean() > 0.5:
        y = as_numbers(values)
        if y.isna().any():
            row = y.isna().idxmax()
            raise ValueError(f"{target} holds {values[row]!r} (row {row}), which is not written like its numbers.")
        digits = text[y.index].str.replace(r"[^\d.,]", "", regex=True)
        if not args.decimal and digits.str.fullmatch(GROUPED).all() and digits.str.contains(".", regex=False).any():
            raise ValueError(f"The points in {target} may mark decimals or thousands.")
        y = y.map("{:.15g}".format) if y.nunique() == 2 else y
    elif unclear := set(text.drop(values.index)) - {"None"}:
        raise ValueError(
            f"{target} holds {min(unclear)!r}, which may be a class or a gap. "
            f"Pass --missing {min(unclear)} if it is a gap, or --missing alone if it is a class."
        )
    else:
        y = text
    if left_out := len(X.drop(y.index).dropna(how="all")):
        print(f"Rows left out, since they have no {target}: {left_out:,}")
    return X.loc[y.index, sorted(X, key=str.lower)], y  # the order of the columns would act like a seed


# %%
# The target decides between a classifier and a regressor. Neither needs any tuning.
try:
    X, y = read_table()
    has_classes = not pd.api.types.is_numeric_dtype(y)
    X, X_test, y, y_test = train_test_split(X, y, random_state=0)
    estimator = xpnn.TabularClassifier if has_classes else xpnn.TabularRegressor
    model = estimator(categorical_features=args.categorical, random_state=0).fit(X, y)
    score, measure = model.score(X_test, y_test), "accuracy" if has_classes else "R²"
except (OSError, ValueError) as error:
    parser.exit(1, f"{args.csv}: {error}\nThe options --decimal, --missing and --categorical say how to read it.\n")
print(f"Predicting {args.target} for {len(X_test):,} unseen rows: {measure} {score:.3f}")

# %%
# The picture shows the errors, and how much of the score is lost when a column is shuffled.
plt.rcParams["text.parse_math"] = False  # a name may hold dollar signs
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
if has_classes:
    ConfusionMatrixDisplay.from_estimator(model, X_test, y_test, ax=left, colorbar=False, cmap="Blues")
else:
    PredictionErrorDisplay.from_estimator(model, X_test, y_test, kind="actual_vs_predicted", ax=left)
left.set_title(f"{args.target}: {measure} {score:.3f}")
losses = permutation_importance(model, X_test[:2000], y_test[:2000], n_repeats=3, random_state=0).importances_mean
importance = pd.Series(losses, X.columns).nlargest(15)
importance[::-1].plot.barh(ax=right, title=f"Loss of {measure} when a column is shuffled")
if args.save:
    figure.savefig(args.save)
else:
    plt.show()

# %%
# .. image:: /images/csv_table.png
#    :alt: The errors on the passengers of the Titanic, and the columns that matter
