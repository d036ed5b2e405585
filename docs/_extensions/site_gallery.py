"""Which examples the gallery runs, in what order it shows them, and what their pages offer."""

import re
from pathlib import Path

import xpnn

EXAMPLES = Path(__file__).parents[2] / "examples"
ORDER = [
    *("digits", "surface", "activations", "spiral", "ones_and_sevens", "mnist", "quantile_bands", "autoencoder"),
    *("csv_table", "forecast", "values_and_slopes", "inverse_problem", "burgers", "custom_layer", "vae"),
    *("data_parallel", "cluster_search"),
]
# These are made for the command line, so a notebook of them would not run.
PROGRAMS = {"csv_table", "data_parallel", "cluster_search"}
# `forecast` needs the reader's file, the point of `export` is the C that follows it, and `burgers` trains for too long.
NOT_RUN = PROGRAMS | {"forecast", "export", "burgers"}
NOTEBOOK_LINK = re.compile(r" *\.\. container:: .*download-jupyter\s+:download:.*\n")
ARCHIVE_LINK = re.compile(r" *\.\. container:: .*download-zip\s+:download:.*\n")


def position(filename):
    """A new example comes last until `ORDER` names it."""
    name = Path(filename).stem
    return ORDER.index(name) if name in ORDER else len(ORDER)


def runnable_examples():
    """A pattern for the paths of those to run. Where MNIST cannot be had, its examples are shown without output."""
    skipped = set(NOT_RUN)
    try:
        xpnn.datasets.mnist()
    except OSError:
        skipped |= {path.stem for path in EXAMPLES.glob("*.py") if "datasets.mnist(" in path.read_text("utf-8")}
    return rf"[/\\](?!({'|'.join(sorted(skipped))})\.py)\w+\.py$"


def finish_page(app, docname, source):
    """Offer only the downloads that work, and show the programs in other languages that lie beside an example."""
    if not docname.startswith("gallery/") or docname.endswith("/index"):
        return
    script = EXAMPLES / f"{docname.removeprefix('gallery/')}.py"
    text = ARCHIVE_LINK.sub("", source[0])
    if script.stem in PROGRAMS:
        text = NOTEBOOK_LINK.sub("", text)
    for suffix, language in {".c": "c", ".f90": "fortran"}.items():
        for path in sorted(script.parent.glob(f"*{suffix}")):
            text += f"\n.. literalinclude:: /../examples/{path.relative_to(EXAMPLES).as_posix()}\n"
            text += f"   :language: {language}\n   :caption: {path.name}\n"
    source[0] = text


def setup(app):
    app.connect("source-read", finish_page)
    return {"parallel_read_safe": True}
