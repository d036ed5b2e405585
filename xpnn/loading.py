"""Opens the file of a network or of an estimator."""

import functools
import types
from collections.abc import Callable, Iterable
from typing import Any

from xpnn.network.files import network_from
from xpnn.serialization import storage
from xpnn.serialization.classes import register


def load(path: storage.FilePath, classes: Iterable[Callable[..., Any]] = (), **options: Any) -> Any:
    """The network or the estimator that `save` wrote.

    No code in a file is ever run, so `classes` lists those of your own that it is made of, and the functions of a
    composed network. For a network, `options` are a `Network`'s, and `dtype` and `seed` default to the saved ones.
    For an estimator they are `backend` and `compile`, and for an MLP estimator also `device`.
    """
    classes = [classes] if callable(classes) or isinstance(classes, str) else list(classes)
    if any(isinstance(each, functools.partial) for each in classes):
        raise TypeError("classes holds a functools.partial. Pass the function itself: the file has its arguments.")
    if not all(isinstance(each, type | types.FunctionType) for each in classes):
        raise TypeError(f"classes must list classes or functions, as in classes=[MyLayer], but it is {classes!r}.")
    named: dict[str, Any] = {}
    for cls in classes:
        register(cls, named)
    arrays, document = storage.read(path, "network", "estimator")
    if isinstance(document, dict) and "estimator" in document:
        from xpnn.estimators.files import estimator_from  # it needs scikit-learn

        named = {name: cls for name, cls in named.items() if isinstance(cls, type)}
        return estimator_from(path, named, arrays, document, **options)
    return network_from(path, named, arrays, document, **options)
