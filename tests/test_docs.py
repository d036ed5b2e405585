"""The docs' code runs, their quotations match the source, their links lead somewhere, and the reference is whole.

The Python blocks of a page run in order, in one namespace and in an empty folder. Two kinds of block do not run:

- One below the line `<!-- not run: the reason -->`, which need only be valid Python.
- One that begins with `# xpnn/nn/layers.py, Dense.forward`, which must be a run of lines from there.
"""

import importlib
import inspect
import pkgutil
import re
import sys
import types
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import pytest

from tests.public import public_names

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(
    r"(?P<excuse><!-- not run: [^\n]+ -->\s*)?^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)
QUOTATION = re.compile(r"# (?P<module>xpnn/[\w/]+)\.py, (?P<name>[\w.]+)\n(?P<lines>.*)", re.DOTALL)


class Block(NamedTuple):
    line: int
    code: str
    excused: bool


def python_blocks(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(
            text.count("\n", 0, found.start("code")),
            re.sub(f"(?m)^{found['indent']}", "", found["code"]),
            bool(found["excuse"]),
        )
        for found in FENCE.finditer(text)
        if found["language"] in ("python", "py")
    ]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def stripped(code):
    return "".join(f"\n{line.strip()}" for line in code.splitlines()) + "\n"


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, request, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))
    script = types.ModuleType("page")  # dataclasses and pickle look a class's module up
    monkeypatch.setitem(sys.modules, "page", script)
    for block in python_blocks(page):
        if QUOTATION.match(block.code):
            continue
        code = compile("\n" * block.line + block.code, page, "exec")  # so that a traceback shows the page's own line
        if not block.excused:
            if "datasets.mnist(" in block.code:
                request.getfixturevalue("mnist")
            exec(code, vars(script))


@pytest.mark.parametrize(
    "quotation",
    [found for page in PAGES for block in python_blocks(page) if (found := QUOTATION.match(block.code))],
    ids=lambda found: found["name"],
)
def test_quoted_code_is_in_the_source(quotation):
    piece = pkgutil.resolve_name(f"{quotation['module'].replace('/', '.')}:{quotation['name']}")
    assert Path(inspect.getfile(piece)).match(f"{quotation['module']}.py")
    assert stripped(quotation["lines"]) in stripped(inspect.getsource(piece))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_within_the_project_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub("`[^`\n]*`", "", prose(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_manual_stays_under_22_000_words():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in ROOT.glob("docs/*.md")) < 22_000


@pytest.fixture
def reference(monkeypatch):
    """The part of the site's build that writes a page for each name of docs/api.md."""
    monkeypatch.syspath_prepend(ROOT / "docs/_extensions")
    return importlib.import_module("site_reference")


def test_the_index_lists_every_public_name_and_no_other(reference):
    listed = {name for name, piece in reference.listed().items() if not inspect.ismodule(piece)}
    assert listed == {name for name in public_names() if name.startswith("xpnn.")}


def test_the_site_describes_every_public_name_and_leads_to_its_page(reference):
    pages = reference.pages()
    for name in public_names():
        owner, _, last = name.rpartition(".")
        if owner in ("net", "trainer"):
            page = pages["xpnn.Network" if owner == "net" else "xpnn.Trainer"]
            assert re.search(f"auto(method|property):: {last}\n", page), name
        else:
            assert re.search(f"auto(class|function):: {name}\n", pages[name]), name
            assert owner == "xpnn" or f"<{name}>" in pages[owner], name


def test_a_page_links_to_inherited_methods_and_leaves_out_those_of_scikit_learn(reference):
    pages = reference.pages()
    assert "~xpnn.Network.predict`" in pages["xpnn.MLP"]
    assert "automethod:: fit\n" in pages["xpnn.TabularRegressor"]
    assert "set_fit_request" not in pages["xpnn.TabularRegressor"]
