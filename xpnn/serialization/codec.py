"""Layers and other settings as JSON, and back. No code is stored or run."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.nn import initializers, schedules
from xpnn.nn.activations import ActivationFunction
from xpnn.nn.layers import Dense, Layer
from xpnn.nn.losses import Loss
from xpnn.nn.optimizers import Optimizer

# A class from one of these modules is named with it, as users write it: "xpnn.losses.Gaussian" is not "xpnn.Gaussian".
NAMED_WITH_MODULE = ("initializers", "losses", "schedules")


class UnknownClassError(Exception):
    """A description names a class that is neither xpnn's nor among those given."""


def describe(layers: Any) -> Any:
    """Layers as JSON for a file, from which `rebuild` makes equal ones."""
    classes: set[type] = set()
    description = _describe(layers, "layers", classes, None)
    by_name(classes)  # to refuse now what could not be loaded
    return description


def describe_with_objects(value: Any) -> tuple[Any, list[Any]]:
    """Any value as JSON for a pickle, and the objects that this refers to: arrays, and all that is a user's own."""
    objects: list[Any] = []
    return _describe(value, "", set(), objects), objects


def _describe(value: Any, where: str, classes: set[type], objects: list[Any] | None) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (tuple, list):
        items = [_describe(item, f"{where}[{index}]", classes, objects) for index, item in enumerate(value)]
        return items if isinstance(value, tuple) else {"list": items}
    if type(value) is dict:
        return {"dict": _describe(tuple(value.items()), where, classes, objects)}
    if objects is not None and not is_ours(type(value)):
        objects.append(value)
        return {"object": len(objects) - 1}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return {"array": value.ravel().tolist(), "shape": list(value.shape), "dtype": value.dtype.name}
    if not isinstance(value, type) and (
        isinstance(value, Layer | ActivationFunction) or dataclasses.is_dataclass(value)
    ):
        classes.add(type(value))
        settings = {key: _describe(each, f"{where}.{key}", classes, objects) for key, each in _settings(value).items()}
        description = {"class": _name(type(value)), "settings": settings}
        if objects is not None and (rest := {key: each for key, each in vars(value).items() if key not in settings}):
            description["attributes"] = _describe(rest, where, classes, objects)  # such as an initializer
        return description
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


def rebuild(description: Any, classes: Mapping[str, type], objects: Sequence[Any] | None = None) -> Any:
    """The value that was described. It may hold xpnn's own pieces, instances of `classes`, and `objects`."""
    pieces = [*_subclasses(Layer, ActivationFunction, Loss, Optimizer)]
    pieces += [each for module in (initializers, schedules) for each in vars(module).values() if isinstance(each, type)]
    return _rebuild(description, {_name(cls): cls for cls in pieces if is_ours(cls)} | dict(classes), objects)


def _rebuild(description: Any, known: Mapping[str, type], objects: Sequence[Any] | None) -> Any:
    match description:
        case None | bool() | int() | float() | str():
            return description
        case list():
            return tuple(_rebuild(item, known, objects) for item in description)
        case {"list": list(items)}:
            return list(_rebuild(items, known, objects))
        case {"dict": list(items)}:
            return dict(_rebuild(items, known, objects))
        case {"object": int(index)} if objects is not None:
            return objects[index]
        case {"array": list(items), "shape": list(shape), "dtype": str(dtype)} if np.dtype(dtype).kind in "biuf":
            return np.array(items, dtype).reshape(shape)[()]
        case {"class": str(name), "settings": dict(settings)}:
            piece = _instance(name, {key: _rebuild(value, known, objects) for key, value in settings.items()}, known)
            if objects is not None and "attributes" in description:
                checks.set_frozen(piece, **_rebuild(description["attributes"], known, objects))
            return piece
    raise ValueError(f"{str(description)[:80]} describes nothing.")


def _instance(name: str, settings: dict[str, Any], known: Mapping[str, type]) -> Any:
    if name not in known:
        raise UnknownClassError(
            f"It needs {name}, which this xpnn lacks. Upgrade xpnn."
            if name.startswith("xpnn.")
            else f"It needs your class {name}, and a file holds no code. Pass it: xpnn.load(path, classes=[{name}])."
        )
    if is_ours(known[name]):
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
    if is_ours(type(piece)):
        return {field.name: getattr(piece, field.name) for field in dataclasses.fields(piece) if field.compare}
    left_out = ("init", "init_is_default") if isinstance(piece, Dense) else ()
    return {name: value for name, value in attributes(piece).items() if name not in left_out}


def is_ours(cls: type) -> bool:
    """Whether this is one of xpnn's layers, activations, losses, optimizers, schedules or initializers."""
    return cls.__module__.startswith("xpnn.nn.") and dataclasses.is_dataclass(cls)


def _name(cls: type) -> str:
    """The name in a file, which does not follow the code when that moves."""
    if not is_ours(cls):
        return cls.__name__
    module = cls.__module__.rpartition(".")[2]
    return f"xpnn.{module}.{cls.__name__}" if module in NAMED_WITH_MODULE else f"xpnn.{cls.__name__}"


def _subclasses(*classes: type) -> Iterator[type]:
    for cls in classes:
        yield cls
        yield from _subclasses(*cls.__subclasses__())
