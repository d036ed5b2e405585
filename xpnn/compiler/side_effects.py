"""Notices and undoes what a function does to its own objects while it is traced.

A user's piece may count its calls, toss a coin, or keep an array on `self`. A graph would freeze the count and the
toss, and a tracer that was left behind would break the eager run that takes over, and any pickle.
"""

import pickle
import random
import types
from typing import Any

import numpy as np

LARGEST_WATCHED_ARRAY = 1 << 20  # bytes: what is larger is data, and too slow to copy before each run
PLAIN = (bool, int, float, str, np.generic)
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Attributes:
    """The contents, at one moment, of the dictionaries, lists, arrays and generators that an object can reach."""

    def __init__(self, root: object) -> None:
        self._contents: list[tuple[Any, Any]] = []
        self._generators: list[tuple[object, bytes]] = []
        seen, waiting = set(), [root]
        while waiting:
            thing = waiting.pop()
            if id(thing) in seen:
                continue
            seen.add(id(thing))
            waiting += _parts(thing)
            if isinstance(thing, dict | list) or (
                isinstance(thing, np.ndarray) and thing.nbytes <= LARGEST_WATCHED_ARRAY
            ):
                self._contents.append((thing, thing.copy()))
            elif type(thing) in GENERATORS:
                self._generators.append((thing, pickle.dumps(thing)))

    def have_moved_on(self) -> bool:
        """Whether a number, an array or the length of a container has changed since, or a random number was drawn."""
        has_drawn = any(pickle.dumps(generator) != then for generator, then in self._generators)
        return has_drawn or any(_differs(now, then, by_identity=False) for now, then in self._contents)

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
    # A piece may also refer to a network or a log, which other threads may be using. Those have no math.
    methods = _math_methods(type(thing)) if hasattr(thing, "__dict__") else None
    if not methods:
        return []
    return [vars(thing), *(found for method in methods for found in _named_generators(method))]


def _math_methods(kind: type) -> list[types.FunctionType]:
    """The methods that take `xp`."""
    methods = [each for base in kind.__mro__ for each in vars(base).values() if isinstance(each, types.FunctionType)]
    return [method for method in methods if method.__code__.co_varnames[1:2] == ("xp",)]


def _named_generators(method: types.FunctionType) -> list[object]:
    """The generators that a method uses by name: global ones, and those behind `random` and `np.random`."""
    names = method.__code__.co_names
    named = [method.__globals__.get(name) for name in names]
    if "random" in names:
        named += [random.random, np.random.random]
    owners = [getattr(value, "__self__", value) if callable(value) else value for value in named]
    return [owner for owner in owners if type(owner) in GENERATORS]


def _differs(now: Any, then: Any, by_identity: bool) -> bool:
    if isinstance(now, np.ndarray):
        return bool(now.tobytes() != then.tobytes())
    if len(now) != len(then) or (isinstance(now, dict) and now.keys() != then.keys()):
        return True
    pairs = [(now[key], then[key]) for key in (now if isinstance(now, dict) else range(len(now)))]
    return any(a is not b and (by_identity or (isinstance(b, PLAIN) and repr(a) != repr(b))) for a, b in pairs)
