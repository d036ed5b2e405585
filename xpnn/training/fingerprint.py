"""What tells one fit's settings, data and math from another's, and is the same from one process to the next."""

import dataclasses
import functools
import hashlib
import numbers
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from xpnn.backend import Arrays, to_numpy
from xpnn.checks import is_sparse
from xpnn.compiler import CompileError
from xpnn.engines.compiling import graph_of
from xpnn.engines.protocol import Function, State
from xpnn.serialization.classes import attributes

VALUES_PER_PIECE = 1 << 21  # of an array that has to be copied to be hashed


def digest(parts: Iterable[Arrays]) -> str:
    """A hash of every value of some named matrices that come in parts. Layouts and devices do not enter it."""
    hashes: dict[str, Any] = {}
    for arrays in parts:
        for name, array in arrays.items():
            hashed = hashes.setdefault(name, hashlib.sha256(f"{name}{array.shape[1]}".encode()))
            if is_sparse(array):
                pieces = iter([array.data, array.indices.astype(np.int64), array.indptr.astype(np.int64)])
            else:
                rows, step = array.shape[0], max(1, VALUES_PER_PIECE // array.shape[1])
                pieces = (to_numpy(array[start : min(start + step, rows), :]) for start in range(0, rows, step))
            for piece in pieces:
                hashed.update(np.ascontiguousarray(piece).data)
    return hashlib.sha256(b"".join(hashed.digest() for hashed in hashes.values())).hexdigest()


def hashed(description: Any) -> str:
    """A hash of plain values."""
    return hashlib.sha256(repr(description).encode()).hexdigest()


def graph_hash(function: Function, state: State, sample: Arrays) -> str | None:
    """A hash of what a function computes, which shows edited code and changed globals. None if it cannot be traced."""
    try:
        graph = graph_of(function, state, sample)
    except CompileError:
        return None
    # Another machine's library may round the last bit of a constant differently.
    return hashed((graph.structure, [np.char.mod("%.12g", constant).tolist() for constant in graph.constants]))


def fingerprint(value: Any, _within: tuple[int, ...] = ()) -> Any:
    """Any setting as JSON that is equal for equal settings. Functions all look alike: `graph_hash` tells them apart."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Number | bytes):
        return str(value)  # NaN equals itself as text
    if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType | np.ufunc) or id(value) in _within:
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, types.FunctionType | types.MethodType | functools.partial):
        return {type(value).__name__: None}
    if isinstance(value, np.generic) or hasattr(value, "__dlpack__"):
        array = to_numpy(value)
        contents = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
        return [array.dtype.name, list(array.shape), hashlib.sha256(contents).hexdigest()]
    inner = functools.partial(fingerprint, _within=(*_within, id(value)))
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=str)
    if isinstance(value, tuple | list):
        return list(map(inner, value))
    # A field that is not compared, such as a layer's initializer, has no part in training.
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    ignored = {field.name for field in fields if not field.compare}
    return {type(value).__name__: inner({k: v for k, v in attributes(value).items() if k not in ignored})}
