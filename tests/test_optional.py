"""An optional package that is missing or too old gives one message, and pyproject.toml asks for the same versions."""

import re
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import pytest

from xpnn import optional


def run(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)


def test_the_minimums_are_those_of_pyproject():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    lines = extras + [line for line in project["dependencies"] if line.startswith("llvmlite")]
    found = (re.match(r"([\w-]+?)(?:-cuda\d+x)?(?:\[\w+\])?>=([\d.]+)", line) for line in lines)
    ours = {(package.name.lower(), package.minimum) for package in optional.PACKAGES.values()}
    assert {match.groups() for match in found if match} == ours


@pytest.mark.parametrize(
    ("version", "is_usable"),
    [("3.8.4", False), ("2.10", False), ("3.9", True), ("3.9.0rc1", True), ("3.10.0", True), ("4.0.dev0+g1a", True)],
)
def test_versions_are_compared_as_numbers(monkeypatch, version, is_usable):
    monkeypatch.setitem(sys.modules, "matplotlib", types.SimpleNamespace(__version__=version))
    complaint = (
        f"It needs Matplotlib 3.9 or later, but {version} is installed. Install it with: pip install 'xpnn[plot]'"
    )
    assert optional.why_unusable("It", "matplotlib") == (None if is_usable else complaint)


def test_a_package_that_is_broken_is_not_called_missing(monkeypatch, tmp_path):
    (tmp_path / "onnx.py").write_text("import a_library_that_it_needs")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnx", raising=False)
    with pytest.raises(ImportError, match="could not be imported.*a_library_that_it_needs"):
        optional.require("It", "onnx")


@pytest.mark.parametrize(("module", "name"), [("sklearn", "MLPClassifier"), ("matplotlib", "plot")])
def test_a_feature_names_the_version_that_it_needs(module, name):
    old = f"import sys, types; sys.modules['{module}'] = types.SimpleNamespace(__version__='0.1')"
    last_line = run(f"{old}\nimport xpnn; xpnn.{name}").stderr.splitlines()[-1]
    assert re.fullmatch(r"ImportError: .* needs \S+ [\d.]+ or later, but 0.1 is installed.*pip install .*", last_line)


def test_importing_xpnn_imports_no_optional_package():
    assert run(f"import sys, xpnn; print(sys.modules.keys() & {set(optional.PACKAGES)})").stdout.strip() == "set()"
