"""Opens the file of a network or of an estimator."""

from collections.abc import Iterable
from typing import Any

from xpnn.backend import choose_backend
from xpnn.engines.options import Options
from xpnn.network.files import checked_network
from xpnn.serialization import storage
from xpnn.serialization.codec import UnknownClassError, by_name


def load(path: storage.FilePath, classes: Iterable[type] = (), **options: Any) -> Any:
    """The network or the estimator that `save` wrote.

    No code in a file is ever run, so `classes` lists those of your own that it is made of. For a network, `options`
    are a `Network`'s, and `dtype` and `seed` default to the saved ones. For an estimator they are `backend` and
    `compile`.
    """
    classes = [classes] if isinstance(classes, type | str) else list(classes)
    if not all(isinstance(cls, type) for cls in classes):
        raise TypeError(f"classes must list classes, as in classes=[MyLayer], but it is {classes!r}.")
    named = by_name(classes)
    arrays, document = storage.read(path, "network", "estimator")
    try:
        if isinstance(document, dict) and "estimator" in document:
            from xpnn.estimators.files import estimator_from

            _check_estimator_options(**options)
            with storage.interpreting(path, "estimator"):
                return estimator_from(arrays, document, named, options)
        with storage.interpreting(path, "network"):
            stored = checked_network(arrays, document, named)
    except UnknownClassError as error:
        raise ValueError(f"Cannot load {path}. {error}") from None
    return stored.build(**options)


def _check_estimator_options(backend: Any = "numpy", compile: Any = "auto", **others: Any) -> None:
    if others:
        raise TypeError(f"An estimator is loaded with the options backend and compile, but not {min(others)}.")
    Options.checked(choose_backend(backend), compile, "full", "float64")
