"""Opens the file of a network or of an estimator."""

from collections.abc import Iterable
from typing import Any

from xpnn.network.files import network_from
from xpnn.serialization import storage
from xpnn.serialization.classes import register


def load(path: storage.FilePath, classes: Iterable[type] = (), **options: Any) -> Any:
    """The network or the estimator that `save` wrote.

    No code in a file is ever run, so `classes` lists those of your own that it is made of. For a network, `options`
    are a `Network`'s, and `dtype` and `seed` default to the saved ones. For an estimator they are `backend` and
    `compile`, and for an MLP estimator also `device`.
    """
    classes = [classes] if isinstance(classes, type | str) else list(classes)
    if not all(isinstance(cls, type) for cls in classes):
        raise TypeError(f"classes must list classes, as in classes=[MyLayer], but it is {classes!r}.")
    named: dict[str, type] = {}
    for cls in classes:
        register(cls, named)
    arrays, document = storage.read(path, "network", "estimator")
    if isinstance(document, dict) and "estimator" in document:
        from xpnn.estimators.files import estimator_from  # it needs scikit-learn

        return estimator_from(path, named, arrays, document, **options)
    return network_from(path, named, arrays, document, **options)
