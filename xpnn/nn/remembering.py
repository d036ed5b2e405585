"""Spares eager code the repetitions that the compiler would remove."""

import functools
import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar, cast

T = TypeVar("T")
P = ParamSpec("P")

_LAST_CALLS: ContextVar[dict[object, tuple[tuple[Any, ...], Any]]] = ContextVar("last_calls")


def with_memory(function: Callable[P, T]) -> Callable[P, T]:
    """`remembers_last` works only within a call of this function. Between steps, arrays are overwritten in place."""

    @functools.wraps(function)
    def forgetting(*args: P.args, **kwargs: P.kwargs) -> T:
        token = _LAST_CALLS.set({})
        try:
            return function(*args, **kwargs)
        finally:
            _LAST_CALLS.reset(token)

    return forgetting


def remembers_last(function: Callable[..., T]) -> Callable[..., T]:
    """Give a pure function's last result again for the very same arguments. Arrays cannot be a cache's keys."""

    @functools.wraps(function)
    def remembering(*args: Any) -> T:
        calls = _LAST_CALLS.get({})
        call = calls.get(function)
        if call is None or not all(map(operator.is_, args, call[0])):
            call = calls[function] = args, function(*args)
        return cast(T, call[1])

    return remembering
