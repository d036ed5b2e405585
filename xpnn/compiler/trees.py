"""Arrays nested in dictionaries, tuples and lists, as a flat list and back."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any


def flatten(tree: Any) -> tuple[list[Any], Hashable]:
    """The leaves in order, and the form that they were nested in."""
    leaves = []

    def form(part: Any) -> Any:
        if isinstance(part, Mapping):
            return dict, tuple(part), tuple(map(form, part.values()))
        if type(part) in (tuple, list):
            return type(part), None, tuple(map(form, part))
        leaves.append(part)
        return None

    return leaves, form(tree)


def unflatten(form: Any, leaves: Iterable[Any]) -> Any:
    """The leaves, nested in that form."""
    waiting = iter(leaves)

    def build(part: Any) -> Any:
        if part is None:
            return next(waiting)
        kind, keys, inner = part
        return kind(map(build, inner) if keys is None else zip(keys, map(build, inner), strict=True))

    return build(form)


def leaves_for(form: Any, tree: Any) -> list[Any]:
    """What `tree` holds for each leaf of `form`. One value may stand for a whole branch."""
    if form is None:
        return [tree]
    _, keys, inner = form
    if isinstance(tree, Mapping):
        parts = [tree[key] for key in keys]
    else:
        parts = tree if type(tree) in (tuple, list) else [tree] * len(inner)
    return [leaf for branch, part in zip(inner, parts, strict=True) for leaf in leaves_for(branch, part)]
