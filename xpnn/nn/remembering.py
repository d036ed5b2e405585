"""Spares eager code the repetitions that the compiler would remove."""

import functools
import operator
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")


def remembers_last(function: Callable[..., T]) -> Callable[..., T]:
    """Give a pure function's last result again for the very same arguments. Arrays cannot be a cache's keys."""
    last = threading.local()

    @functools.wraps(function)
    def remembering(*args: Any) -> T:
        call = getattr(last, "call", None)
        if call is None or not all(map(operator.is_, args, call[0])):
            call = last.call = args, function(*args)
        return cast(T, call[1])

    return remembering
