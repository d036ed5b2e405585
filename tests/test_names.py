"""The public names can be imported and listed."""

import importlib
import inspect
import subprocess
import sys

import pytest

import xpnn


@pytest.mark.parametrize("name", ["activations", "initializers", "losses", "schedules"])
def test_each_built_in_piece_is_imported_from_its_public_module(name):
    public, inner = importlib.import_module(f"xpnn.{name}"), importlib.import_module(f"xpnn.nn.{name}")
    defined = {key: cls for key, cls in inspect.getmembers(inner, inspect.isclass) if cls.__module__ == inner.__name__}
    assert public is getattr(xpnn, name)
    assert {key for key in defined if not key.startswith("_")} <= set(public.__all__)
    assert all(getattr(public, key) is getattr(inner, key) for key in public.__all__)


def test_dir_lists_every_public_name_before_any_is_used_and_help_works_without_the_extras():
    lazy = {"MLPClassifier", "MLPRegressor", "TabularClassifier", "TabularRegressor", "plot"}
    program = """
import pydoc, sys, xpnn
print(*dir(xpnn))
assert "sklearn" not in sys.modules
sys.modules["sklearn"] = sys.modules["matplotlib"] = None
assert "class Trainer" in pydoc.plain(pydoc.render_doc(xpnn))
"""
    listed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert lazy | set(xpnn.__all__) <= set(listed.split())
