"""Marks the pieces whose math seldom changes, so that a trace serves many calls."""

import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T", bound=Callable[..., Any])

MARK = "__xpnn_pure__"


def pure(piece: T) -> T:
    """Promise that a class's attributes, or what a function reads, change only before a `fit` or an `evaluate`.

    `fit` and `evaluate` check for changes when they start. All other calls reuse the last trace, so small calls are as
    quick as with the built-in pieces. Without the mark, a piece is traced again in every call and after each of your
    callbacks.

    Parameters
    ----------
    piece : class or function
        The class of a layer, activation, loss or optimizer, or a function such as a schedule or an objective.

    Returns
    -------
    class or function
        `piece` itself, so that this works as a decorator.

    Raises
    ------
    TypeError
        If `piece` is anything else, such as an instance.

    Notes
    -----
    A subclass does not inherit the mark, and a marked piece counts as pure only if the pieces that it holds are marked
    too.

    Looking for changes takes far less time than tracing. A piece that reads what cannot be watched, such as a module's
    attribute, a file or an array of over 1 MiB, is traced again in each `fit` and `evaluate` instead.

    Examples
    --------
    >>> @xpnn.pure
    ... class Cube(xpnn.ActivationFunction):
    ...     def forward(self, xp, Z):
    ...         calls.append("forward")
    ...         return Z**3
    >>> calls = []
    >>> net = xpnn.Network([xpnn.Dense(1, 1, Cube())], compile=True)
    >>> _ = net.predict([[1.0]])
    >>> calls.clear()
    >>> _ = net.predict([[2.0]])
    >>> calls  # the compiled code ran, and the Python did not
    []
    """
    if not isinstance(piece, type | types.FunctionType):
        raise TypeError(f"xpnn.pure marks a class or a function, but it was given {piece!r}. Put it on the definition.")
    # A function's mark is the function itself, because `functools.wraps` copies it to a wrapper that may not be pure.
    setattr(piece, MARK, True if isinstance(piece, type) else piece)
    return piece


def is_pure(piece: object) -> bool:
    """Whether `piece`, and every piece with math that it holds, has the mark."""
    if isinstance(piece, tuple | list):
        return all(map(is_pure, piece))
    if isinstance(piece, dict):
        return all(map(is_pure, piece.values()))
    if isinstance(piece, types.FunctionType):
        return getattr(piece, MARK, None) is piece
    if isinstance(piece, functools.partial):
        return is_pure([piece.func, piece.args, piece.keywords])
    if MARK in vars(type(piece)):
        return all(map(is_pure, held_by(piece)))
    return not (callable(piece) or hasattr(piece, "forward") or hasattr(piece, "update"))


def held_by(piece: object) -> list[object]:
    """The attributes that its math may read."""
    fields = dataclasses.fields(piece) if dataclasses.is_dataclass(piece) else ()
    # A field that is not compared, such as an initializer, has no part in the math.
    ignored = {field.name for field in fields if not field.compare}
    slots = (name for base in type(piece).__mro__ for name in getattr(base, "__slots__", ()))
    names = {*getattr(piece, "__dict__", ()), *slots, *(field.name for field in fields)} - ignored - {"__dict__"}
    return [getattr(piece, name, None) for name in sorted(names)]
