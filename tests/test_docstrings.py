"""Each public name has a docstring in numpydoc's form, which describes every parameter and has an example that runs."""

import doctest
import inspect
import re
import sys
import types

import matplotlib.pyplot as plt
import numpy as np
import pytest

import xpnn
from tests.public import public_names

NAMES = {name: piece for name, piece in public_names().items() if callable(piece)}
PARAMETERS = re.compile(r"(?ms)^Parameters\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)")


def introduced_by(cls):
    """The public methods and properties that the class has from xpnn, each as its first base defines it."""
    found = {}
    for base in cls.__mro__:
        for name, member in vars(base).items():
            if not name.startswith("_"):
                found[name] = (base, getattr(member, "__func__", member))
    ours = {name: member for name, (base, member) in found.items() if base.__module__.startswith("xpnn.")}
    return {name: member for name, member in ours.items() if isinstance(member, property | types.FunctionType)}


MEMBERS = {
    member: f"{name}.{attribute}"
    for name, piece in NAMES.items()
    if inspect.isclass(piece)
    for attribute, member in introduced_by(piece).items()
}
DOCUMENTED = {piece: name for name, piece in NAMES.items()} | MEMBERS


def own_docstring(piece):
    return inspect.cleandoc(piece.__doc__ or "")


@pytest.mark.parametrize("piece", DOCUMENTED, ids=DOCUMENTED.get)
def test_every_parameter_is_described_and_no_other(piece):
    assert own_docstring(piece)
    if isinstance(piece, property) or (inspect.isclass(piece) and issubclass(piece, Exception)):
        return
    section = PARAMETERS.search(own_docstring(piece))
    headings = re.findall(r"(?m)^(\S[^:\n]*?)(?: :.*)?\n    \S", section[1] if section else "")
    described = [name.lstrip("*\\") for heading in headings for name in heading.split(", ")]
    real = [name for name in inspect.signature(piece).parameters if not re.match("(self|cls)$|_", name)]
    assert sorted(described) == sorted(real)


@pytest.mark.parametrize("name", NAMES)
def test_every_public_name_has_an_example(name):
    assert re.search(r"(?s)\nExamples\n-+\n.*>>> ", own_docstring(NAMES[name]))


WITH_EXAMPLES = {piece: name for piece, name in DOCUMENTED.items() if ">>> " in own_docstring(piece)}


@pytest.mark.parametrize("piece", WITH_EXAMPLES, ids=WITH_EXAMPLES.get)
def test_an_example_prints_what_it_shows(piece, backend_name, request, monkeypatch, tmp_path):
    """It runs in an empty folder, and may take `np` and `xpnn` as imported."""
    if backend_name != "numpy":
        pytest.skip("the examples choose their own back end")
    if "datasets.mnist(" in own_docstring(piece):
        request.getfixturevalue("mnist")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))
    script = types.ModuleType("example")  # dataclasses and pickle look a class's module up
    monkeypatch.setitem(sys.modules, "example", script)
    vars(script).update(np=np, xpnn=xpnn)
    test = doctest.DocTestParser().get_doctest(own_docstring(piece), {}, WITH_EXAMPLES[piece], None, 0)
    test.globs, report = vars(script), []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(test, out=report.append)
    assert attempted
    assert not failed, "".join(report)
