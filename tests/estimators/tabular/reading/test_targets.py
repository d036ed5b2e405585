"""Labels and groups stay exact in any container, and quantities are read as columns are."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from xpnn.estimators.tabular.reading import read_class_indices, read_classes, read_groups, read_quantities

CONTAINERS = {
    "list": list,
    "array": lambda values: np.array(values, object),
    "pandas": lambda values: pd.Series(values, dtype=object),
    "nullable": lambda values: pd.array(values, "Int64"),
    "categorical": lambda values: pd.Categorical(pd.array(values, "Int64")),
    "arrow in pandas": lambda values: pd.Series(pd.array(values, "int64[pyarrow]")),
    "polars": pl.Series,
    "arrow": lambda values: pa.chunked_array([values]),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_long_whole_numbers_are_exact_as_labels_and_groups(container):
    y = container([2**60 + 1, -3, 2**60, 2**60 + 1])
    classes, indices = read_classes(y, 4, "Model")
    assert classes.tolist() == [-3, 2**60, 2**60 + 1]
    assert indices.tolist() == read_groups(y, 4).tolist() == read_class_indices(y, 4, classes).tolist() == [2, 0, 1, 2]
    assert read_quantities(y, 4, "Model")[:, 0].tolist() == [2.0**60, -3, 2.0**60, 2.0**60]


@pytest.mark.parametrize(
    "labels",
    [
        *([" no", "yes "], [False, True], [1.0, 2.0], [dt.date(2020, 1, 1), dt.date(2021, 1, 1)], [1, "a"]),
        *([1, 2**63, 2**63 + 1], [-1, 2**63, 2**63 + 1], [2**70, 2**70 + 1], [1.0, 2**60, 2**60 + 1]),
    ],
)
def test_labels_come_back_as_they_were(labels):
    classes, indices = read_classes(labels[::-1], len(labels), "Model")
    assert [(type(label), label) for label in classes.tolist()] == [(type(label), label) for label in labels]
    assert classes[indices].tolist() == labels[::-1]


def test_a_new_label_has_no_index_and_text_for_numbers_is_refused():
    assert read_class_indices([1.0, 7, 0], 3, np.array([0, 1])).tolist() == [1, -1, 0]
    with pytest.raises(ValueError, match=r"y_val holds '0'.*classes are \[0, 1\]"):
        read_class_indices(["0", "1"], 2, np.array([0, 1]), "y_val")


@pytest.mark.parametrize(
    "y",
    [
        pd.to_timedelta([1.5, 3600], "s"),
        np.array([1500, 3_600_000], "timedelta64[ms]"),
        pl.Series([dt.timedelta(seconds=1.5), dt.timedelta(hours=1)]),
        [dt.timedelta(seconds=1.5), dt.timedelta(hours=1)],
        ["1,5", "3.600"],
    ],
)
def test_quantities_are_numbers_or_seconds(y):
    assert read_quantities(y, 2, "Model").tolist() == [[1.5], [3600]]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["5.123", "464"], "ambiguous"),
        (["low", "high"], "'low'.*TabularClassifier"),
        (pd.date_range("2020", periods=2), "Subtract a date"),
        ([1, np.inf], r"y holds inf \(row 1\)"),
        ([1, 2, 3], "X has 2 rows, but y has 3"),
    ],
)
def test_what_is_no_quantity_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        read_quantities(y, 2, "Model")


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_a_gap_is_named(container):
    values = container([0, 1, None])
    for read in (read_classes, read_quantities):
        with pytest.raises(ValueError, match="y has a gap .* in row 2"):
            read(values, 3, "Model")
    with pytest.raises(ValueError, match="groups has a gap .* in row 2"):
        read_groups(values, 3)


def test_several_columns_make_a_group_together():
    assert read_groups(pd.DataFrame({"a": ["x", "y", "x", "x"], "b": [2, 1, 1, 2]}), 4).tolist() == [1, 2, 0, 1]
