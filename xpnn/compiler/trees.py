"""Arrays nested in dictionaries, tuples and lists, as a flat list and back."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any


def flatten(tree: Any) -> tuple[list[Any], Hashable]:
    """The leaves in order, and the structure that they were nested in."""
    leaves = []

    def structure_of(part: Any) -> Any:
        if isinstance(part, Mapping):
            return dict, tuple(part), tuple(map(structure_of, part.values()))
        if type(part) in (tuple, list):
            return type(part), None, tuple(map(structure_of, part))
        leaves.append(part)
        return None

    return leaves, structure_of(tree)


def unflatten(structure: Any, leaves: Iterable[Any]) -> Any:
    """The leaves, nested in that structure."""
    waiting = iter(leaves)

    def build(part: Any) -> Any:
        if part is None:
            return next(waiting)
        kind, keys, inner = part
        return kind(map(build, inner) if keys is None else zip(keys, map(build, inner), strict=True))

    return build(structure)


def leaves_for(structure: Any, tree: Any) -> list[Any]:
    """What `tree` holds for each leaf of `structure`. One value may stand for a whole branch."""
    if structure is None:
        return [tree]
    _, keys, inner = structure
    if isinstance(tree, Mapping):
        parts = [tree[key] for key in keys]
    else:
        parts = tree if type(tree) in (tuple, list) else [tree] * len(inner)
    return [leaf for branch, part in zip(inner, parts, strict=True) for leaf in leaves_for(branch, part)]
