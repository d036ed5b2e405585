"""Turn Markdown that is written for a repository browser into pages of the site.

A relative link may lead to any file of the repository. Here it comes to lead to that file's page: a page of the manual
or the gallery, a copy of a Markdown file from the root, or a listing of source code. The last two go to docs/project.
"""

import posixpath
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
FROM_THE_ROOT = ["CHANGELOG.md", "CONTRIBUTING.md"]
CODE_OR_LINK = re.compile(r"(?ms)^ *```.*?^ *```$|`[^`\n]*`|\]\((?!\w+:|#)(?P<path>[^)#\s]+)(?P<anchor>#[^)]*)?\)")
LANGUAGES = {".py": "python", ".c": "c", ".f90": "fortran", ".toml": "toml", ".yml": "yaml", ".yaml": "yaml"}


def write(path, text):
    """Sphinx reads a page again whenever its file was written."""
    if not path.exists() or path.read_text("utf-8") != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")


def page_for(target):
    """The file in docs/ that shows a file or folder of the repository, as a path from there."""
    path = target.relative_to(ROOT)
    name = path.as_posix()
    if name == "README.md" or target == DOCS:
        return "index.md"
    if name in FROM_THE_ROOT:
        return f"project/{name}"
    if name == "examples":
        return "gallery/index.rst"
    if path.parts[0] == "examples" and path.suffix == ".py" and (target.parent / "README.rst").exists():
        return f"gallery/{target.relative_to(ROOT / 'examples').with_suffix('.rst').as_posix()}"
    if path.parts[0] == "docs" and path.suffix in (".md", ".png"):
        return target.relative_to(DOCS).as_posix()
    return f"project/source/{name.replace('/', '-').lstrip('.')}.rst"


def listing(target):
    """A page with a file's text. For a folder it names the files, and shows the package's `__init__.py`."""
    name = target.relative_to(ROOT).as_posix()
    text = f":orphan:\n:nosearch:\n\n``{name}``\n{'=' * (len(name) + 4)}\n\n"
    if target.is_dir():
        names = sorted(path.name for path in target.iterdir() if path.name != "__pycache__")
        text += f"This folder holds {', '.join(f'``{each}``' for each in names)}.\n\n"
        target, name = target / "__init__.py", f"{name}/__init__.py"
    if target.exists():
        text += f".. literalinclude:: /../{name}\n   :language: {LANGUAGES.get(target.suffix, 'text')}\n"
    return text


def target_of(link, origin):
    """What a match of `CODE_OR_LINK` leads to. A broken link is left as it is, for MyST to warn of."""
    target = (origin.parent / link["path"]).resolve() if link["path"] else None
    return target if target and target.exists() else None


def write_pages(app):
    for name in FROM_THE_ROOT:
        write(DOCS / "project" / name, (ROOT / name).read_text("utf-8"))
    unused = set(DOCS.glob("project/source/*"))
    for origin in [*DOCS.glob("*.md"), *(ROOT / name for name in FROM_THE_ROOT)]:
        for link in CODE_OR_LINK.finditer(origin.read_text("utf-8")):
            target = target_of(link, origin)
            if target and page_for(target).startswith("project/source/"):
                write(DOCS / page_for(target), listing(target))
                unused.discard(DOCS / page_for(target))
    for path in unused:
        path.unlink()


def redirect_links(app, docname, source):
    if Path(app.env.doc2path(docname)).suffix != ".md":
        return
    folder, name = posixpath.split(docname)
    origin = (ROOT if folder == "project" else DOCS) / f"{name}.md"

    def redirect(link):
        target = target_of(link, origin)
        if not target:
            return link[0]
        keeps_headings = target.suffix == ".md" and target.name != "README.md"
        anchor = link["anchor"] if keeps_headings and link["anchor"] else ""
        return f"]({posixpath.relpath(page_for(target), folder or '.')}{anchor})"

    source[0] = CODE_OR_LINK.sub(redirect, source[0])


def add_sidebar(app, docname, source):
    if docname == "index":
        for caption, pages in app.config.site_contents.items():
            source[0] += "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```", ""])


def setup(app):
    app.add_config_value("site_contents", {}, "env")
    app.connect("builder-inited", write_pages)
    app.connect("source-read", redirect_links)
    app.connect("source-read", add_sidebar)
    return {"parallel_read_safe": True}
