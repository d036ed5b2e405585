"""Lets a loaded estimator predict before scikit-learn is imported, which takes a new process longer than the rest."""

from collections.abc import Callable
from typing import Any

_set_class = vars(object)["__class__"].__set__  # an assignment would find the property below


def deferring(part: type, name: str, whole: Callable[[], tuple[type, dict[str, Any]]]) -> type:
    """A class whose instance is `part` of an estimator, and becomes the estimator when it is asked for anything else.

    `whole` gives the estimator's class, of which `part` is a base, and its attributes.
    """

    def completed(model: Any) -> Any:
        cls, attributes = whole()
        for key, value in attributes.items():
            vars(model).setdefault(key, value)
        _set_class(model, cls)
        return model

    members = {
        "__class__": property(lambda self: whole()[0]),  # for `isinstance` and `dir`
        "__getattr__": lambda self, key: getattr(completed(self), key),
        "__repr__": lambda self: repr(completed(self)),
        "__reduce_ex__": lambda self, protocol: completed(self).__reduce_ex__(protocol),
    }
    return type(name, (part,), members)
