"""The names that classes have in a file, and the way back from a name to a class."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any

from xpnn import nn

# A class from one of these modules is named with it, as users write it: "xpnn.losses.Gaussian" is not "xpnn.Gaussian".
NAMED_WITH_MODULE = ("initializers", "losses", "schedules")


class UnknownClassError(ValueError):
    """A file or a pickle names a class that is neither xpnn's nor among those given."""


def stored_name(cls: type) -> str:
    """The name in a file, which does not follow the code when that moves."""
    if not is_built_in(cls):
        return cls.__name__
    module = cls.__module__.rpartition(".")[2]
    return f"xpnn.{module}.{cls.__name__}" if module in NAMED_WITH_MODULE else f"xpnn.{cls.__name__}"


def register(cls: type, named: dict[str, type]) -> str:
    """Enter a class under its stored name, which it gives."""
    name = stored_name(cls)
    if named.setdefault(name, cls) is not cls:
        raise ValueError(f"Two classes are called {name}, but a file knows each by its name. Rename one.")
    return name


def class_named(name: str, known: Mapping[str, type]) -> type:
    """One of the `known` classes, or an error that says how to make it known."""
    if name in known:
        return known[name]
    if name.startswith("xpnn."):
        raise UnknownClassError(f"The model needs {name}, which this xpnn lacks. Upgrade xpnn.")
    raise UnknownClassError(
        f"The model needs your class {name}, and a file holds no code. Pass it: xpnn.load(path, classes=[{name}])."
    )


def is_built_in(cls: type) -> bool:
    """Whether this is one of xpnn's layers, activations, losses, optimizers, schedules or initializers."""
    return cls.__module__.startswith("xpnn.nn.") and dataclasses.is_dataclass(cls)


@functools.cache
def built_in_classes() -> dict[str, type]:
    """All of those, by name."""
    modules = [module for _, module in inspect.getmembers(nn, inspect.ismodule)]
    classes = [cls for module in modules for _, cls in inspect.getmembers(module, inspect.isclass)]
    return {stored_name(cls): cls for cls in classes if is_built_in(cls)}


def attributes(thing: Any) -> dict[str, Any]:
    """All that an object holds, in its dictionary or in slots."""
    state: Any = object.__getstate__(thing)
    in_dictionary, in_slots = state if isinstance(state, tuple) else (state, None)
    return (in_dictionary or {}) | (in_slots or {})
