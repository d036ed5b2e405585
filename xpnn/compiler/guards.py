"""Tells, in far less time than tracing takes, whether anything that a function reads has changed."""

import builtins
import dataclasses
import dis
import functools
import marshal
import math
import operator
import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from xpnn.compiler.purity import held_by
from xpnn.compiler.side_effects import LARGEST_WATCHED_ARRAY

MOST_VALUES = 2000  # to compare more takes about as long as a trace
CONSTANTS = (
    *(types.NoneType, types.EllipsisType, int, float, complex, str, bytes, range, slice, np.generic, np.dtype),
    *(np.ufunc, types.CodeType, types.MemberDescriptorType),
)
NUMBERS = {bool, int, float}
# The ways in which NumPy and Python's built-in functions give what no variable holds.
FROM_OUTSIDE = {"random", "load", "loadtxt", "genfromtxt", "fromfile", "memmap", "input", "eval", "exec", "globals"}
# What a dataclass generates, and no math calls.
BOOKKEEPING = {"__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__", "__replace__"}


class Guard:
    """The attributes, globals and closures that a piece can reach, as they are now."""

    def __init__(self, piece: object) -> None:
        self.is_complete = True
        """False if the piece reaches something that cannot be watched, such as a module's attribute or a file."""
        self.is_built_in = True
        """Whether all of its code is xpnn's."""
        self._watched: list[tuple[object, list[Any]]] = []
        seen: dict[int, object] = {}
        waiting = [piece]
        while waiting and len(seen) < MOST_VALUES:
            value = waiting.pop()
            if id(value) in seen or _is_constant(value):
                continue
            seen[id(value)] = value
            if type(value) is tuple:
                waiting += value
            elif _is_ours(type(value)) and dataclasses.is_dataclass(value):  # which is frozen
                waiting += [part for part in held_by(value) if not isinstance(part, np.ndarray)]
            else:
                self._watch(value, waiting)
        self.is_complete &= not waiting
        self.is_built_in &= self.is_complete

    def _watch(self, value: object, waiting: list[Any]) -> None:
        parts = _parts(value)
        self.is_built_in &= not isinstance(value, type | types.FunctionType)
        self.is_complete &= parts is not None
        if parts is not None:
            self._watched.append((value, parts))
            waiting += parts

    def has_changed(self) -> bool:
        """Whether any of what it watches has."""
        return not all(_are_same(value, parts) for value, parts in self._watched)

    def holds(self) -> bool:
        """Whether the piece is certain to compute what it did."""
        return self.is_complete and not self.has_changed()


def cache_key(piece: object) -> Hashable | None:
    """Equal for pieces that now compute the same. None if it holds code that is not xpnn's, or an unknown object."""
    found: list[Any] = []
    classes: dict[type, None] = {}
    waiting: list[Any] = [piece]
    while waiting:
        value = waiting.pop()
        kind = type(value)
        if kind is tuple and set(map(type, value)) <= NUMBERS:
            found.append(marshal.dumps(value, 2))  # which tells 1 from 1.0, and 0.0 from -0.0
        elif kind is tuple or (dataclasses.is_dataclass(kind) and _is_ours(kind)):  # which is frozen
            parts = value if isinstance(value, tuple) else held_by(value)
            found.append((kind, len(parts)))
            classes |= dict.fromkeys(kind.__mro__)
            waiting += parts
        elif isinstance(value, np.ndarray) and (contents := _parts(value)):
            found.append(tuple(contents))
        elif kind in NUMBERS or kind in (str, types.NoneType):
            found.append(repr(value))
        elif kind is types.FunctionType and _is_ours(value) and not value.__closure__:
            found.append(value)
        else:
            return None
    # Someone who experiments may have replaced a method, or reloaded its code.
    methods = (member for kind in classes for member in vars(kind).values() if type(member) is types.FunctionType)
    return *found, *((method, id(method.__code__)) for method in methods)


def _are_same(value: object, then: list[Any]) -> bool:
    now = _parts(value)
    if isinstance(value, np.ndarray):
        return now == then
    return now is not None and len(now) == len(then) and all(map(operator.is_, now, then))


def _is_ours(definition: Any) -> bool:
    module = definition.__globals__.get("__name__") if type(definition) is types.FunctionType else definition.__module__
    return str(module).startswith("xpnn.")


def _is_constant(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return value in (np, math) or value.__name__.partition(".")[0] == "xpnn"
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        is_native = type(value) is not types.FunctionType and value.__module__ in ("builtins", "math", "numpy", "types")
        return _is_ours(value) or (is_native and value.__name__ not in FROM_OUTSIDE)
    return isinstance(value, CONSTANTS)


def _parts(value: Any) -> list[Any] | None:
    """What can be read through a value, or None if that is not known."""
    kind = type(value)
    if kind is types.FunctionType:
        return _read_by(value)
    if kind in (list, set, frozenset):
        return list(value)
    if kind is dict:
        return [*value, *value.values()]
    if kind is np.ndarray:
        is_small = value.nbytes <= LARGEST_WATCHED_ARRAY and not value.dtype.hasobject
        return [value.shape, value.dtype, value.tobytes()] if is_small else None
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if kind in (types.MethodType, staticmethod, classmethod, property):
        return [getattr(value, name, None) for name in ("__func__", "__self__", "fget")]
    if isinstance(value, type):
        members = [(name, member) for name, member in vars(value).items() if name not in BOOKKEEPING]
        return [*value.__bases__, *(member for name, member in members if callable(member) or name[:2] != "__")]
    is_plain = all(base in (object, types.SimpleNamespace) or _is_written_in_python(base) for base in kind.__mro__)
    if not is_plain or _is_ours(kind):
        return None
    return [kind, *held_by(value), *getattr(value, "__dict__", {}).values()]


def _is_written_in_python(kind: type) -> bool:
    """Then its instances have no state but their attributes."""
    return "__module__" in vars(kind) and not isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)


def _read_by(function: types.FunctionType) -> list[Any] | None:
    names = _global_names(function.__code__)
    if names is None:
        return None
    try:
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a variable that has no value yet
        return None
    named = [function.__globals__.get(name, getattr(builtins, name, None)) for name in names]
    attributes = vars(function).values()
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *attributes, *closure, *named]


@functools.lru_cache(maxsize=1024)
def _global_names(code: types.CodeType) -> tuple[str, ...] | None:
    """Those that code or its inner functions read. None if it imports, or may read from outside."""
    instructions = list(dis.get_instructions(code))
    inner = [_global_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    if None in inner or FROM_OUTSIDE & set(code.co_names) or any(each.opname == "IMPORT_NAME" for each in instructions):
        return None
    own = [each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    return (*own, *(name for names in inner for name in names or ()))
