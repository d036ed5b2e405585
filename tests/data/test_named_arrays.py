"""Sources carry whichever arrays a loss names, or X alone."""

import inspect

import numpy as np
import pandas as pd
import pytest
import zarr

import xpnn
from xpnn.data.columns import Columns
from xpnn.training.inputs.by_term import unpacked
from xpnn.training.inputs.data import open_sources, prepare
from xpnn.training.ranks import Ranks
from xpnn.training.terms import Term, Terms

ROWS = 1200
NUMBERS = np.arange(ROWS, dtype=np.float32)
X = np.column_stack([NUMBERS, -NUMBERS])
ARRAYS = {"y": NUMBERS + 1, "slope": X + 2, "weight": NUMBERS + 3, "X": NUMBERS + 4}


def needing(*names):
    def function(*arguments, **arrays):
        raise AssertionError("only the data is opened")

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    function.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in ("xp", "net", "x", *names)])
    return xpnn.Objective(function)


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr("xpnn.data.windows.VALUES_PER_WINDOW", 1000)


def epoch(loss, X, y=None, sample_weight=None):
    """All rows of a shuffled epoch, by their engine names."""
    net, given = xpnn.MLP([2, 1]), {"loss": (X, y, sample_weight)}
    source = open_sources(net, Terms.single(Term(net.model, loss)), Ranks(), Columns({}), given, passes=1)["loss"]
    with source.parts(10, np.random.default_rng(0)) as parts:
        rows = [{name: array[order] for name, array in data.items()} for data, order in parts]
    return {name: np.concatenate([part[name] for part in rows]) for name in rows[0]}


def stored(kind, array, path):
    if kind == "zarr":
        return zarr.create_array({}, data=array, chunks=(5, *array.shape[1:]))
    np.save(path, array)
    return np.load(path, mmap_mode="r") if kind == "memmap" else array


@pytest.mark.parametrize("kind", ["array", "memmap", "zarr", "chunks"])
@pytest.mark.parametrize("names", [(), tuple(ARRAYS)], ids=["X alone", "four arrays"])
def test_each_array_stays_with_its_row(kind, names, tmp_path):
    if kind == "chunks":
        parts = [slice(start, start + 300) for start in range(0, ROWS, 300)]
        given = ([(X[rows], {name: ARRAYS[name][rows] for name in names}) if names else X[rows] for rows in parts],)
    else:
        y = {name: stored(kind, ARRAYS[name], tmp_path / f"{name}-.npy") for name in reversed(names)}
        given = stored(kind, X, tmp_path / "X.npy"), y or None
    data = epoch(needing(*names), *given)
    assert list(data) == ["X", "y", "y.slope", "y.weight", "y.X"][: 1 + len(names)]
    order = data["X"][:, 0].astype(int)
    np.testing.assert_array_equal(np.sort(order), NUMBERS)
    assert abs(np.corrcoef(order, NUMBERS)[0, 1]) < 0.1
    for rows, name in zip(list(data.values())[1:], names, strict=True):
        np.testing.assert_array_equal(rows, ARRAYS[name][order].reshape(ROWS, -1))


def test_an_array_called_weight_is_not_the_sample_weight():
    data = prepare(xpnn.MLP([2, 1]), needing("weight"), X, {"weight": NUMBERS}, np.full(ROWS, 7))
    np.testing.assert_array_equal(data["y.weight"][:, 0], NUMBERS)
    np.testing.assert_array_equal(data["weight"], 1)


def test_a_lone_array_or_a_dict_serves_where_one_is_needed():
    np.testing.assert_array_equal(prepare(xpnn.MLP([2, 1]), needing("slope"), X, X + 2)["y.slope"], X + 2)
    trainer = xpnn.Trainer(xpnn.MLP([2, 1]), "squared_error")
    assert trainer.evaluate(X, {"y": NUMBERS}) == trainer.evaluate(X, NUMBERS)


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize(
    "form",
    [
        lambda X: X,
        lambda X: X.tolist(),
        list,
        pd.DataFrame,
        lambda X: [row[None] for row in X],
        lambda X: [(row[None],) for row in X],
        lambda X: [(row[None], None) for row in X],
        lambda X: (row[None] for row in X),
    ],
)
def test_points_are_told_from_chunks_of_points_also_in_validation(form, count):
    for given in (
        (form(X[:count]),),
        unpacked("validation", form(X[:count]), needing()),
        unpacked("validation", (form(X[:count]), None), needing()),
    ):
        np.testing.assert_array_equal(np.sort(epoch(needing(), *given)["X"][:, 0]), NUMBERS[:count])


@pytest.mark.parametrize("kind", ["array", "zarr", "chunks"])
@pytest.mark.parametrize(
    ("names", "y", "message"),
    [
        (("y", "slope"), {"y": X}, "lacks 'slope'. The loss takes the arrays 'y', 'slope'"),
        (("y",), {"y": X, "slope": X}, "has 'slope' to spare"),
        (("y", "slope"), {"y": X, "Slopes": X}, "Did you mean 'slope' for 'Slopes'"),
        (("y", "slope"), {"y": X, "slope": X[1:]}, r"y\['slope'\].* has the shape \(1199, 2\).* 1200"),
        (("slope",), {"slope": np.where(X == 700, np.nan, X)}, r"y\['slope'\].* holds NaN \(row 700, column 0"),
        (("y", "slope"), X, "single array, but the loss needs a dict with the arrays 'y', 'slope'"),
        (("y", "slope"), None, "is missing"),
        ((), X, "loss takes X alone"),
    ],
)
def test_arrays_that_do_not_fit_the_loss_are_named(kind, names, y, message, tmp_path):
    given = ([(X, y)],) if kind == "chunks" else (stored(kind, X, tmp_path / "X.npy"), y)
    with pytest.raises((TypeError, ValueError), match=message):
        epoch(needing(*names), *given)
