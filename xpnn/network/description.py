"""The settings of layers as JSON, and layers back from it. No code is stored or run."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.nn.activations import ActivationFunction
from xpnn.nn.layers import Dense, Layer


class UnknownClassError(ValueError):
    """A description names a class that is neither xpnn's nor among those given."""


def describe(layers: Any) -> Any:
    """Layers as JSON from which `rebuild` makes equal ones."""
    classes: set[type] = set()
    description = _describe(layers, "layers", classes)
    by_name(classes)  # to refuse now what could not be loaded
    return description


def _describe(value: Any, where: str, classes: set[type]) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {"array": value.ravel().tolist(), "shape": list(value.shape), "dtype": value.dtype.name}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (tuple, list):
        items = [_describe(item, f"{where}[{index}]", classes) for index, item in enumerate(value)]
        return items if isinstance(value, tuple) else {"list": items}
    if type(value) is dict:
        return {"dict": _describe(tuple(value.items()), where, classes)}
    if not isinstance(value, type) and (
        isinstance(value, Layer | ActivationFunction) or dataclasses.is_dataclass(value)
    ):
        classes.add(type(value))
        settings = {name: _describe(each, f"{where}.{name}", classes) for name, each in _settings(value).items()}
        return {"class": _name(type(value)), "settings": settings}
    raise TypeError(
        f"Cannot save {where}, which is {value!r}. A file holds no code, so a layer's attributes must be numbers, "
        "text, NumPy arrays, layers, activations or dataclasses, or tuples, lists or dicts of those."
    )


def by_name(classes: Iterable[type]) -> dict[str, type]:
    """The classes under the names that they have in a file."""
    named: dict[str, type] = {}
    for cls in classes:
        if named.setdefault(_name(cls), cls) is not cls:
            raise ValueError(f"Two classes are called {_name(cls)}, but a file knows each by its name. Rename one.")
    return named


def rebuild(description: Any, classes: Mapping[str, type]) -> Any:
    """The value that was described. It may hold xpnn's own layers and activations, and instances of `classes`."""
    known = {_name(cls): cls for cls in _subclasses(Layer, ActivationFunction) if _is_ours(cls)}
    return _rebuild(description, known | dict(classes))


def _rebuild(description: Any, known: Mapping[str, type]) -> Any:
    match description:
        case None | bool() | int() | float() | str():
            return description
        case list():
            return tuple(_rebuild(item, known) for item in description)
        case {"list": list(items)}:
            return list(_rebuild(items, known))
        case {"dict": list(items)}:
            return dict(_rebuild(items, known))
        case {"array": list(items), "shape": list(shape), "dtype": str(dtype)} if np.dtype(dtype).kind in "biuf":
            return np.array(items, dtype).reshape(shape)[()]
        case {"class": str(name), "settings": dict(settings)}:
            return _instance(name, {key: _rebuild(value, known) for key, value in settings.items()}, known)
    raise ValueError(f"{str(description)[:80]} describes nothing.")


def _instance(name: str, settings: dict[str, Any], known: Mapping[str, type]) -> Any:
    if name not in known:
        raise UnknownClassError(
            f"It needs {name}, which this xpnn lacks. Upgrade xpnn."
            if name.startswith("xpnn.")
            else f"It needs your class {name}, and a file holds no code. Pass it: xpnn.load(path, classes=[{name}])."
        )
    if _is_ours(known[name]):
        return known[name](**settings)
    # A user's constructor may take other arguments than it keeps, so the attributes are put back as they were.
    piece: object = object.__new__(known[name])
    checks.set_frozen(piece, **settings)
    return piece


def attributes(piece: Any) -> dict[str, Any]:
    """All that an object holds, in its dictionary or in slots."""
    state: Any = object.__getstate__(piece)
    return {
        name: value for part in (state if isinstance(state, tuple) else [state]) for name, value in (part or {}).items()
    }


def _settings(piece: Any) -> dict[str, Any]:
    """A piece's attributes. A dense layer's initializer is left out: its work is done, and it may be a function."""
    if dataclasses.is_dataclass(piece) and _is_ours(type(piece)):
        return {field.name: getattr(piece, field.name) for field in dataclasses.fields(piece) if field.compare}
    return {
        name: value for name, value in attributes(piece).items() if not (name == "init" and isinstance(piece, Dense))
    }


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("xpnn.")


def _name(cls: type) -> str:
    """The name in a file, which holds no module so that code may move."""
    return f"xpnn.{cls.__name__}" if _is_ours(cls) else cls.__name__


def _subclasses(*classes: type) -> Iterator[type]:
    for cls in classes:
        yield cls
        yield from _subclasses(*cls.__subclasses__())
