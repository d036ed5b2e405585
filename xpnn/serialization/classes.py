"""The names that classes and functions have in a file, and the way back from a name to either."""

import dataclasses
import functools
import inspect
import types
from collections.abc import Mapping
from typing import Any

from xpnn import nn

# A class from one of these modules is named with it, as users write it: "xpnn.losses.Gaussian" is not "xpnn.Gaussian".
NAMED_WITH_MODULE = ("initializers", "losses", "schedules")
LAMBDA = "<lambda>"


class UnknownClassError(ValueError):
    """A file or a pickle needs a class or a function that is neither xpnn's nor among those given."""


def stored_name(cls: Any) -> str:
    """The name in a file, which does not follow the code when that moves."""
    if not is_built_in(cls):
        return str(cls.__name__)
    module = cls.__module__.rpartition(".")[2]
    return f"xpnn.{module}.{cls.__name__}" if module in NAMED_WITH_MODULE else f"xpnn.{cls.__name__}"


def register(cls: Any, named: dict[str, Any]) -> str:
    """Enter a class or a function under its stored name, which it gives."""
    name = stored_name(cls)
    if named.setdefault(name, cls) is not cls:
        kind = "classes" if isinstance(cls, type) else "functions"
        remedy = "Write one with def" if name == LAMBDA else "Rename one"
        raise ValueError(f"Two {kind} are called {name}, but a file knows each by its name. {remedy}.")
    return name


def class_named(name: str, known: Mapping[str, type]) -> type:
    """One of the `known` classes, or an error that says how to make it known."""
    if isinstance(known.get(name), type):
        return known[name]
    if name.startswith("xpnn."):
        raise UnknownClassError(f"The model needs {name}, which this xpnn lacks. Upgrade xpnn.")
    raise UnknownClassError(
        f"The model needs your class {name}, and a file holds no code. Pass it: xpnn.load(path, classes=[{name}])."
    )


def function_named(name: str, known: Mapping[str, Any]) -> types.FunctionType:
    """One of the `known` functions, or an error that says how to make it known."""
    function = known.get(name)
    if isinstance(function, types.FunctionType):
        return function
    wanted, example = ("a lambda", "lambda xp, net, X: ...") if name == LAMBDA else (f"your function {name}", name)
    raise UnknownClassError(
        f"The model needs {wanted}, and a file holds no code. Pass it: xpnn.load(path, classes=[{example}])."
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
