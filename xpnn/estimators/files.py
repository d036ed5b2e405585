"""A fitted estimator to a safetensors file and back: what it pickles, with nothing in it that runs code."""

import importlib
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.network.files import checked_network
from xpnn.network.network import Network
from xpnn.nn.activations import ActivationFunction
from xpnn.nn.base import Loss
from xpnn.nn.sequential import grouped, prefixed
from xpnn.serialization import storage
from xpnn.serialization.codec import UnknownClassError, attributes, describe, rebuild
from xpnn.serialization.pickles import Picklable

ESTIMATORS = ("MLPClassifier", "MLPRegressor", "TabularClassifier", "TabularRegressor")
COLLECTIONS = {"list": list, "tuple": tuple, "set": set}


class Saveable(Picklable):
    """An estimator with `save`. Its file holds its parameters, its other attributes and its `_portable_contents`."""

    _kept_out_of_files: ClassVar[tuple[str, ...]] = ("_metadata_request", "_sklearn_output_config")

    def save(self, path: storage.FilePath) -> None:
        """Write the fitted estimator to a safetensors file, which `xpnn.load` opens without running any code from it.

        A `random_state` that is a generator is stored as None, and a `backend` that is a module as "numpy".
        """
        check_is_fitted(self)
        left_out = (*self._internal_attributes, *self._kept_out_of_files)
        state = {name: value for name, value in attributes(self).items() if name not in left_out}
        if isinstance(state["random_state"], np.random.RandomState | np.random.Generator):
            state["random_state"] = None
        state["backend"] = state["backend"] if isinstance(state["backend"], str) else "numpy"
        codec, cls = _Codec(type(self), {}), type(self)
        document = {
            "estimator": f"xpnn.{cls.__name__}" if cls.__module__.startswith("xpnn.") else cls.__name__,
            "attributes": {name: codec.encode(value, name) for name, value in state.items()},
            "contents": codec.encode(self._contents_for_file(), "the model"),
        }
        storage.write(path, "estimator", codec.arrays, document)

    def _contents_for_file(self) -> dict[str, Any]:
        return self._portable_contents()

    def _restore_from_file(self, contents: dict[str, Any]) -> None:
        """Like `_restore_contents`, but the attributes are set, and nothing is trusted to fit together."""
        raise NotImplementedError

    @staticmethod
    def _label_to_json(value: Any) -> Any:
        raise TypeError(f"{value!r} is a {type(value).__name__}, which a file cannot hold.")

    @staticmethod
    def _label_from_json(value: Any) -> Any:
        raise ValueError(f"{str(value)[:80]} describes nothing.")


def estimator_from(arrays: Arrays, document: Any, classes: Mapping[str, type], options: dict[str, Any]) -> Saveable:
    """The estimator that `save` described. `options` replace some of its parameters."""
    name = document["estimator"]
    if name.startswith("xpnn."):
        if name[5:] not in ESTIMATORS:
            raise UnknownClassError(f"It needs {name}, which this xpnn lacks. Upgrade xpnn.")
        cls = getattr(importlib.import_module("xpnn"), name[5:])
    elif not issubclass(cls := classes.get(name, object), Saveable):
        raise UnknownClassError(
            f"It needs your class {name}, and a file holds no code. Pass it: xpnn.load(path, classes=[{name}])."
        )
    codec, parameters = _Codec(cls, arrays, classes), cls._get_param_names()
    state = {key: codec.decode(value) for key, value in document["attributes"].items()} | options
    estimator: Saveable = object.__new__(cls)
    for key in state.keys() - parameters:
        if not isinstance(getattr(cls, key, False), bool) or key in cls._internal_attributes:  # a flag has a default
            raise ValueError(f"It would replace the estimator's {key}.")
    checks.set_frozen(estimator, **{key: state[key] for key in parameters} | state)
    estimator._restore_from_file(codec.decode(document["contents"]))
    return estimator


class _Codec:
    """Between values and JSON. The numbers of arrays and networks stand in `arrays`."""

    def __init__(self, cls: type[Saveable], arrays: Arrays, classes: Mapping[str, type] | None = None) -> None:
        self._cls, self.arrays, self._classes = cls, arrays, classes or {}

    def encode(self, value: Any, where: str) -> Any:
        def each(items: Iterable[Any]) -> list[Any]:
            return [self.encode(item, where) for item in items]

        value, key = value.item() if isinstance(value, np.generic) else value, str(len(self.arrays))
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in (list, tuple, set):
            return {type(value).__name__: each(value)}
        if isinstance(value, dict):
            return {"dict": each(value.items())}
        if isinstance(value, Network):
            arrays, document = value._file_contents()
            self.arrays |= prefixed(key, arrays)
            return {"network": document, "arrays": key}
        if isinstance(value, ActivationFunction | Loss):
            return {"piece": describe(value)}
        if isinstance(value, range) or (hasattr(value, "__array__") and np.ndim(value)):  # such as a pandas Index
            array = np.asarray(value)
            if array.dtype.kind in "biufmM":
                self.arrays[key] = array.view(np.int64) if array.dtype.kind in "mM" else array
                return {"array": key} | ({"times": array.dtype.name} if array.dtype.kind in "mM" else {})
            return {"objects" if array.dtype == object else "texts": each(array.tolist())}
        try:
            return {"label": self._cls._label_to_json(value)}
        except TypeError as error:
            raise TypeError(f"Cannot save {where}: {error}") from None

    def decode(self, description: Any) -> Any:
        match description:
            case None | bool() | int() | float() | str():
                return description
            case {"dict": list(items)}:
                return dict(map(self.decode, items))
            case {"network": dict(document), "arrays": str(key)}:
                own = [name for name in self.arrays if name.startswith(f"{key}.")]
                arrays = grouped({name: self.arrays.pop(name) for name in own})[key]
                return checked_network(arrays, document, self._classes).build()
            case {"piece": piece}:
                return rebuild(piece, self._classes)
            case {"array": str(key)}:
                array = self.arrays.pop(key)  # so that no file can have one array copied over and over
                times = np.dtype(description.get("times", "M8"))
                return array.view(times) if "times" in description and times.kind in "mM" else array
            case {"objects": list(items)}:
                return np.fromiter(map(self.decode, items), object, len(items))
            case {"texts": list(items)}:
                texts = [self.decode(item) for item in items]
                if len(texts) * max(map(len, texts), default=0) > (1 << 20) + 1000 * sum(map(len, texts)):
                    raise ValueError("An array of its texts would take far more memory than they do.")
                return np.array(texts)
            case {"label": label}:
                return self._cls._label_from_json(label)
            case {"list": list(items)} | {"tuple": list(items)} | {"set": list(items)}:
                return COLLECTIONS[next(iter(description))](map(self.decode, items))
        raise ValueError(f"{str(description)[:80]} describes nothing.")
