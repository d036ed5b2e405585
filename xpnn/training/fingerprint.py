"""What tells one network, optimizer or data set from another, and is the same from one process to the next."""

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
from xpnn.network.description import attributes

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


def fingerprint(value: Any, _within: tuple[int, ...] = ()) -> Any:
    """Any setting, even a lambda, as JSON that is equal for equal settings. It is only ever compared."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Number | bytes):
        return str(value)  # NaN equals itself as text
    if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType | np.ufunc) or id(value) in _within:
        return getattr(value, "__name__", type(value).__name__)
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
    return {type(value).__name__: inner(_parts(value))}


def _parts(value: Any) -> Any:
    """What makes one function or object differ from another."""
    if isinstance(value, types.CodeType):
        return [value.co_code.hex(), value.co_consts, value.co_names]
    if isinstance(value, types.FunctionType):
        used = {name: value.__globals__.get(name) for name in value.__code__.co_names}
        constants = {name: number for name, number in used.items() if isinstance(number, numbers.Real)}
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, constants, cells]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    # A field that is not compared, such as a layer's initializer, has no part in training.
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    ignored = {field.name for field in fields if not field.compare}
    return {name: attribute for name, attribute in attributes(value).items() if name not in ignored}
