"""Notices and undoes what a function does to its own objects while it is traced.

A user's piece may count its calls, or keep an array on `self`. A graph would freeze the count, and a tracer that was
left behind would break the eager run that takes over, and any pickle.
"""

import types
from typing import Any

import numpy as np

LARGEST_WATCHED_ARRAY = 1 << 20  # bytes: what is larger is data, and too slow to copy before each run
PLAIN = (bool, int, float, str, np.generic)


class Attributes:
    """The contents, at one moment, of the dictionaries, lists and arrays that can be reached from an object."""

    def __init__(self, root: object) -> None:
        self._contents: list[tuple[Any, Any]] = []
        seen, waiting = set(), [root]
        while waiting:
            if id(thing := waiting.pop()) in seen:
                continue
            seen.add(id(thing))
            waiting += _parts(thing)
            if isinstance(thing, dict | list) or (
                isinstance(thing, np.ndarray) and thing.nbytes <= LARGEST_WATCHED_ARRAY
            ):
                self._contents.append((thing, thing.copy()))

    def have_moved_on(self) -> bool:
        """Whether a number, the values in an array or the length of a container has changed since."""
        return any(_differs(now, then, by_identity=False) for now, then in self._contents)

    def restore(self) -> None:
        for now, then in self._contents:
            if not _differs(now, then, by_identity=True):
                continue
            if isinstance(now, dict):
                now.clear()
                now.update(then)
            else:
                now[... if isinstance(now, np.ndarray) else slice(None)] = then


def _parts(thing: object) -> list[Any]:
    if isinstance(thing, dict | list | tuple):
        return list(thing.values() if isinstance(thing, dict) else thing)
    if isinstance(thing, types.MethodType):
        return [thing.__self__]
    return [vars(thing)] if hasattr(thing, "__dict__") and _is_math(type(thing)) else []


def _is_math(kind: type) -> bool:
    """Whether a method takes `xp`. A piece may also refer to a network or a log, which other threads may be using."""
    methods = [each for base in kind.__mro__ for each in vars(base).values() if isinstance(each, types.FunctionType)]
    return any(method.__code__.co_varnames[1:2] == ("xp",) for method in methods)


def _differs(now: Any, then: Any, by_identity: bool) -> bool:
    if isinstance(now, np.ndarray):
        return bool(now.tobytes() != then.tobytes())
    if len(now) != len(then) or (isinstance(now, dict) and now.keys() != then.keys()):
        return True
    pairs = [(now[key], then[key]) for key in (now if isinstance(now, dict) else range(len(now)))]
    return any(a is not b and (by_identity or (isinstance(b, PLAIN) and repr(a) != repr(b))) for a, b in pairs)
