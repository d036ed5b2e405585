"""The docs' code runs, their quotations match the source, their links lead somewhere, and the reference is whole.

The Python blocks of a page run in order, in one namespace and in an empty folder. Two kinds of block do not run:

- One below the line `<!-- not run: the reason -->`, which need only be valid Python.
- One that begins with `# xpnn/nn/layers.py, Dense.forward`, which must be a run of lines from there.
"""

import inspect
import pkgutil
import re
import sys
import types
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import pytest

import xpnn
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub("`[^`\n]*`", "", prose(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target))
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_lists_every_public_name_and_no_other():
    listed = set(re.findall(r"`((?:xpnn|net|trainer)(?:\.\w+)+)", prose(ROOT / "docs/api.md")))
    assert sorted(public_names().keys() - listed) == []
    net = xpnn.MLP([1, 1])
    examples = {"xpnn": xpnn, "net": net, "trainer": xpnn.Trainer(net, "squared_error")}
    for name in listed:
        eval(name, examples)


def test_the_signatures_in_the_reference_are_the_real_ones():
    """A signature is the first cell of a row. Its `**name` stands for the keywords that it leaves out."""
    signatures = re.findall(r"(?m)^\| `((?:xpnn|net|trainer)\.[\w.]+)\((.*?)\)`", prose(ROOT / "docs/api.md"))
    assert signatures
    pieces = public_names()
    for name, arguments in signatures:
        documented = inspect.signature(eval(f"lambda {arguments}: None")).parameters.values()
        real = inspect.signature(pieces[name]).parameters.values()
        real = [(each.name, each.kind, each.default) for each in real if not re.match("self$|_", each.name)]
        expected = [(each.name, each.kind, each.default) for each in documented if each.kind != each.VAR_KEYWORD]
        if len(expected) < len(documented):
            named = [entry[0] for entry in expected]
            real = [entry for entry in real if entry[0] in named or entry[1] < inspect.Parameter.KEYWORD_ONLY]
        assert expected == real, name
