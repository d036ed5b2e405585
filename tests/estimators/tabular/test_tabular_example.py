"""The example goes from a CSV file to a score and a picture."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_example_finds_the_columns_that_matter_at_the_defaults(raw, tmp_path, monkeypatch, capsys):
    X, y = raw
    table, picture = tmp_path / "table.csv", tmp_path / "picture.png"
    X.assign(price=y).to_csv(table, index=False)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["csv_table.py", str(table), "price", "--save", str(picture)])
    plt.switch_backend("agg")
    example = runpy.run_path(str(EXAMPLES / "csv_table.py"), run_name="__main__")
    plt.close("all")
    assert example["score"] > 0.85
    assert f"R² {example['score']:.3f}" in capsys.readouterr().out
    assert set(example["importance"].index[:3]) == {"size", "colour", "member"}
    assert np.mean(plt.imread(picture)[..., :3] < 0.9) > 0.01
