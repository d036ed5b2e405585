"""The benchmark scripts run on their smallest case, beside the peers that the tests have, and print their tables."""

import json
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

BENCHMARKS = Path(__file__).parents[1] / "examples/benchmarks"
SKLEARN = ("--peers", "scikit-learn")


@pytest.fixture(autouse=True)
def _once(backend_name):
    if backend_name != "numpy":
        pytest.skip("the scripts choose their own back end")


def run(script, *arguments):
    return subprocess.check_output([sys.executable, "-X", "utf8", BENCHMARKS / script, *arguments], encoding="utf-8")


def table(script, *arguments):
    """The rows of the Markdown table that one round of a script prints, each by its column's name."""
    lines = [line for line in run(script, *arguments, "--rounds", "1").splitlines() if line.startswith("|")]
    names, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(names, row, strict=True)) for row in rows]


def test_the_ratio_is_the_peers_time_over_ours_and_can_be_drawn(tmp_path):
    results, picture = tmp_path / "results.json", tmp_path / "chart.png"
    (row,) = table("cpu.py", "--cases", "tiny", "--epochs", "1", *SKLEARN, "--json", results)
    (case,) = json.loads(results.read_text())["cases"]
    theirs, ours = (case["timings"][library]["microseconds"] for library in ("scikit-learn", "xpnn"))
    assert float(row["Ratio"]) == pytest.approx(theirs / ours, abs=0.01)
    assert float(row["Compile, s"]) > 0
    run("chart.py", results, "--save", picture)
    red, _, blue, _ = plt.imread(picture).T
    assert (blue - red > 0.5).mean() > 0.01  # xpnn's bar


@pytest.mark.parametrize(
    ("command", "column", "expected"),
    [
        (("inference.py", "predict", "--cases", "tiny"), "Rows", ["1", "20,000"]),
        (("inference.py", "evaluate", "--cases", "tiny", *SKLEARN), "Case", ["tiny"]),
        (("files.py", "--cases", "tiny", *SKLEARN), "Call", ["save tiny", "load tiny"]),
        (("cold_start.py", "--case", "tiny", *SKLEARN), "Library", ["scikit-learn"] * 2 + ["xpnn"] * 2),
        (("pieces.py", "--pieces", "huber", "--case", "tiny", "--alone"), "Kind", ["loss"]),
        (("equations.py", "--cases", "--epoch-cases", "burgers-small"), "Terms", ["1", "3"]),
        (("peak.py", "--cases", "tiny"), "Precision", ["full"]),
    ],
    ids=["predict", "evaluate", "files", "cold_start", "pieces", "equations", "peak"],
)
def test_a_script_prints_a_row_for_each_job(command, column, expected):
    assert [row[column] for row in table(*command)][: len(expected)] == expected


def test_the_surrogate_script_prints_an_error_for_each_method():
    output = run("surrogates.py", "--cases", "piston", "--seeds", "0", "--epochs", "100")
    errors = [float(cell) for cell in output.split() if cell[-4:-2] in ("e-", "e+")]
    assert len(errors) == 8
    assert min(errors) < 0.01
