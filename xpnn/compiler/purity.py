"""Marks the pieces whose math never changes, so that each is traced once."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T", bound=Callable[..., Any])

MARK = "__xpnn_pure__"


def pure(piece: T) -> T:
    """Promise that a class's attributes, or what a function reads, never change. It is then traced once.

    Without the mark a piece is traced again in every call, so that a changed attribute or global takes effect. A
    subclass does not inherit the mark, and a marked piece is only as pure as the pieces that it holds.
    """
    try:
        setattr(piece, MARK, True)
    except (AttributeError, TypeError):
        raise TypeError(f"xpnn.pure marks a class or a function of your own, but it was given {piece!r}.") from None
    return piece


def is_pure(piece: object) -> bool:
    """Whether `piece`, and every piece with math that it holds, has the mark."""
    if isinstance(piece, tuple | list):
        return all(map(is_pure, piece))
    if isinstance(piece, dict):
        return all(map(is_pure, piece.values()))
    if MARK in getattr(piece, "__dict__", ()):
        return True
    if MARK in vars(type(piece)):
        return all(map(is_pure, _attributes(piece)))
    return not (callable(piece) or hasattr(piece, "forward") or hasattr(piece, "update"))


def _attributes(piece: object) -> list[object]:
    if dataclasses.is_dataclass(piece):  # a field that is not compared, such as an initializer, has no part in the math
        return [getattr(piece, field.name) for field in dataclasses.fields(piece) if field.compare]
    return list(getattr(piece, "__dict__", {}).values())
