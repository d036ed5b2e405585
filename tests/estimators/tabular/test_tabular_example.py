"""The example goes from a CSV file to a score and a picture, or to a message that names what is unclear."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import xpnn

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the example on a file with those contents, and gives its variables."""

    def run(contents, *arguments):
        table = tmp_path / "table.csv"
        table.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        monkeypatch.setattr(sys, "argv", ["csv_table.py", str(table), *arguments, "--save", str(tmp_path / "a.png")])
        return runpy.run_path(str(EXAMPLES / "csv_table.py"), run_name="__main__")

    plt.switch_backend("agg")
    with plt.rc_context():
        yield run
    plt.close("all")


@pytest.fixture
def run_quickly(run, quick, monkeypatch):
    for kind in ("Classifier", "Regressor"):
        model = quick(kind)
        monkeypatch.setattr(xpnn, f"Tabular{kind}", lambda model=model, **given: model.set_params(**given))
    monkeypatch.setattr(plt.Figure, "savefig", lambda figure, path: None)
    return run


@pytest.fixture
def prices():
    size = np.arange(40) * 1.25
    return pd.DataFrame({"size": size, "town": ["Köln", "Oslo"] * 20, "price": (900 + 90 * size).astype(int)})


def test_the_example_finds_the_columns_that_matter_at_the_defaults(raw, run, tmp_path, capsys):
    X, y = raw
    example = run(X.assign(price=y).to_csv(index=False), "price")
    assert example["score"] > 0.85
    assert f"R² {example['score']:.3f}" in capsys.readouterr().out
    assert set(example["importance"].index[:3]) == {"size", "colour", "member"}
    assert np.mean(plt.imread(tmp_path / "a.png")[..., :3] < 0.9) > 0.01


def test_semicolons_commas_and_the_order_of_columns_give_the_score_of_the_clean_file(prices, run_quickly):
    expected = run_quickly(prices.to_csv(index=False), "price")["score"]
    assert run_quickly(prices.to_csv(index=False, sep=";", decimal=","), "price")["score"] == expected
    assert run_quickly(prices.iloc[:, ::-1].to_csv(index=False), "price")["score"] == expected
    grouped = prices.assign(price=prices["price"].map("{:,}".format)).to_csv(index=False)
    assert run_quickly(grouped, "price")["score"] == expected


@pytest.mark.parametrize(("label", "summary"), [("Total", "sum"), ("Alle", "sum"), ("Alle", "mean")])
def test_a_last_row_of_totals_is_left_out_by_name(prices, run_quickly, capsys, label, summary):
    totals = f"{prices['size'].agg(summary)},{label},{prices['price'].sum()}\n"
    example = run_quickly(prices.to_csv(index=False) + totals, "price")
    assert sorted([*example["y"], *example["y_test"]]) == prices["price"].tolist()
    assert re.search(f"last row is left out.*{label}", capsys.readouterr().out)


def test_dollar_signs_in_names_are_drawn_as_they_are(prices, run_quickly):
    names = ["size in $_$", "town", "$ per ^$"]
    figure = run_quickly(prices.set_axis(names, axis=1).to_csv(index=False), names[2])["figure"]
    figure.draw_without_rendering()
    assert names[0] in [label.get_text() for label in figure.axes[1].get_yticklabels()]


def test_none_is_a_class_and_a_blank_is_a_gap(prices, run_quickly, capsys):
    example = run_quickly(prices.assign(pain=["None", "Mild", "Severe", ""] * 10).to_csv(index=False), "pain")
    assert example["model"].classes_.tolist() == ["Mild", "None", "Severe"]
    assert "no pain: 10" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda X: X.assign(price=X["price"].map("{:_}".format)).to_csv(index=False).replace("_", "."), "or thousands"),
        (lambda X: X.assign(price=[*X["price"][1:], "?"]).to_csv(index=False), r"'\?' \(row 39\)"),
        (lambda X: X.assign(price=["EU", "NA"] * 20).to_csv(index=False), "'NA', which may be a class or a gap"),
        (lambda X: X.to_csv(index=False).encode("cp1252"), "--encoding"),
        (lambda X: "Prices of 2024\n" + X.to_csv(index=False), "--skip"),
        (lambda X: X[:0].to_csv(index=False), "no rows"),
        (lambda X: "", "holds a table"),
    ],
)
def test_a_file_that_is_unclear_gets_a_message(prices, run, capsys, write, message):
    with pytest.raises(SystemExit):
        run(write(prices), "price")
    assert re.search(message, capsys.readouterr().err)
