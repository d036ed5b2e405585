"""The reference: a page in docs/reference for each name that api.md lists, and links to those from code in the text."""

import functools
import inspect
import re
import types

from site_pages import DOCS, write

import xpnn

PROPERTY_KINDS = property | functools.cached_property
MEMBER_KINDS = PROPERTY_KINDS | types.FunctionType | classmethod | staticmethod
MENTION = re.compile(r"@?(?P<name>\w+(\.\w+)*)(\(.*\))?")


@functools.cache
def listed():
    """The modules, classes and functions of the index, by their public paths and in its order."""
    names = re.findall(r"`(xpnn(?:\.[A-Za-z]\w*)+)`", (DOCS / "api.md").read_text("utf-8"))
    return {name: functools.reduce(getattr, name.split(".")[1:], xpnn) for name in names}


def children(parent):
    return [name for name in listed() if name.rpartition(".")[0] == parent]


def members(cls):
    """The methods and properties that xpnn gives a class, each with the class on whose page it is described.

    That is the nearest public class that has it with a docstring, so an override without one repeats nothing.
    """
    public = [base for base in cls.__mro__ if base in listed().values()]
    found = {}
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("xpnn."):
            continue
        owner = next(each for each in reversed(public) if issubclass(each, base))
        for name, member in vars(base).items():
            if not name.startswith("_") and isinstance(member, MEMBER_KINDS) and (member.__doc__ or name not in found):
                found[name] = owner
    return found


def class_page(name, cls):
    paths = {piece: path for path, piece in listed().items()}
    owners = members(cls)
    text = f".. autoclass:: {name}\n"
    own = [member for member, owner in owners.items() if owner is cls]
    properties = [member for member in own if isinstance(inspect.getattr_static(cls, member), PROPERTY_KINDS)]
    methods = [member for member in own if member not in properties]
    methods.sort(key=lambda member: (member != "fit", not member.startswith("predict")))  # the most used come first
    text += "".join(f"\n   .. automethod:: {member}\n" for member in methods)
    text += "".join(f"\n   .. autoproperty:: {member}\n" for member in properties)
    for base in cls.__mro__[1:]:
        inherited = [f":py:obj:`~{paths[base]}.{member}`" for member, owner in owners.items() if owner is base]
        if inherited:
            text += f"\nFrom :py:class:`{paths[base]}` it has {', '.join(inherited)}.\n"
    if hasattr(cls, "get_params"):
        text += "\nFrom scikit-learn it has the methods of every estimator, such as `get_params` and `set_params`.\n"
    return text


def module_page(name):
    short = [child.rpartition(".")[2] for child in children(name)]
    text = f".. automodule:: {name}\n\n.. autosummary::\n   :nosignatures:\n\n"
    text += "".join(f"   {child}\n" for child in short)
    text += "\n.. toctree::\n   :hidden:\n\n"
    return text + "".join(f"   {child} <{name}.{child}>\n" for child in short)


def pages():
    """The reStructuredText of each name's page."""
    found = {}
    for name, piece in listed().items():
        if inspect.ismodule(piece):
            body = module_page(name)
        elif inspect.isclass(piece):
            body = class_page(name, piece)
        else:
            body = f".. autofunction:: {name}\n"
        found[name] = f"{name}\n{'=' * len(name)}\n\n{body}"
    return found


def write_pages(app):
    for name, text in pages().items():
        write(DOCS / f"reference/{name}.rst", text)
    for path in DOCS.glob("reference/*.rst"):
        if path.stem not in listed():
            path.unlink()


def add_to_sidebar(app, docname, source):
    if docname == "api":
        entries = [f"{name.removeprefix('xpnn.')} <reference/{name}>" for name in children("xpnn")]
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", "", *entries, "```", ""])


@functools.cache
def short_names():
    """What the docs may write for the start of a public path: a class's name, if no other has it, or an instance's."""
    classes = [name for name, piece in listed().items() if inspect.isclass(piece)]
    short = [name.rpartition(".")[2] for name in classes]
    unique = {each: name for each, name in zip(short, classes, strict=True) if short.count(each) == 1}
    return unique | {"xpnn": "xpnn", "net.": "xpnn.Network", "trainer.": "xpnn.Trainer"}


def link_mentions(app, doctree):
    """Code such as `xpnn.Dense(2, 3)`, `Huber` or `net.predict` links to its page."""
    from docutils import nodes  # the tests import this file without Sphinx
    from sphinx.addnodes import pending_xref

    docname = app.env.docname
    for code in list(doctree.findall(nodes.literal)):
        mention = MENTION.fullmatch(code.astext())
        if not mention or isinstance(code.parent, nodes.reference | nodes.title | pending_xref):
            continue
        first, dot, rest = mention["name"].partition(".")
        start = short_names().get(first) or short_names().get(first + dot)
        if start and docname != f"reference/{start}{dot}{rest}":
            link = pending_xref("", refdomain="py", reftype="obj", reftarget=start + dot + rest, refdoc=docname)
            code.parent.replace(code, link)
            link += code


def setup(app):
    app.connect("builder-inited", write_pages)
    app.connect("source-read", add_to_sidebar)
    app.connect("doctree-read", link_mentions)
    return {"parallel_read_safe": True}
