"""A fitted estimator to a safetensors file and back: what it pickles, with nothing in it that runs code."""

import functools
import importlib
import pkgutil
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays, choose_backend
from xpnn.engines.options import Options
from xpnn.estimators.deferring import deferring
from xpnn.network.files import network_from
from xpnn.serialization import migration, storage
from xpnn.serialization.classes import attributes, class_named
from xpnn.serialization.codec import Decoder, Encoder
from xpnn.serialization.pickles import Picklable

ESTIMATORS = ("xpnn.MLPClassifier", "xpnn.MLPRegressor", "xpnn.TabularClassifier", "xpnn.TabularRegressor")
# The bases of these estimators that predict without scikit-learn.
FITTED_PARTS = {
    "xpnn.TabularClassifier": "xpnn.estimators.tabular.fitted:FittedClassifier",
    "xpnn.TabularRegressor": "xpnn.estimators.tabular.fitted:FittedRegressor",
}
SKLEARN_CONFIGURATION = ("_metadata_request", "_sklearn_output_config")


class Saveable(Picklable):
    """An estimator with `save`. Its file holds its parameters, its other attributes and its `_portable_contents`."""

    def save(self, path: storage.FilePath) -> None:
        """Write the fitted estimator to a safetensors file, which `xpnn.load` opens without running any code from it.

        The file holds the parameters, the labels and the fitted attributes. An MLP estimator also keeps its optimizer's
        state, so `partial_fit` goes on where it was. See :doc:`/files`.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write. One that exists is replaced.

        Notes
        -----
        A `random_state` that is a generator is stored as None. A `backend` that is a module is stored as "torch" if it
        is PyTorch, and otherwise as "numpy".

        Examples
        --------
        >>> mlp = xpnn.MLPClassifier(solver="lbfgs", random_state=0).fit([[-1.0], [1.0]], ["cold", "warm"])
        >>> mlp.save("model.safetensors")
        >>> xpnn.load("model.safetensors").predict([[2.0]]).tolist()
        ['warm']
        """
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(self)
        left_out = (*self._internal_attributes, *SKLEARN_CONFIGURATION, "_is_clone")
        state = {name: value for name, value in attributes(self).items() if name not in left_out}
        if isinstance(state["random_state"], np.random.RandomState | np.random.Generator):
            state["random_state"] = None
        if not isinstance(state["backend"], str):
            state["backend"] = "torch" if choose_backend(state["backend"]).name == "torch" else "numpy"
        if state.get("device") is not None:
            state["device"] = _stored_device(state["backend"], state["device"])
        contents = self._portable_contents()
        contents.pop("design", None)  # it repeats parameters, which `load` may replace
        tensors: Arrays = {}
        encoder, cls = Encoder(tensors=tensors), type(self)
        document = {
            "estimator": f"xpnn.{cls.__name__}" if cls.__module__.startswith("xpnn.") else cls.__name__,
            "attributes": {name: encoder.encode(value, name) for name, value in state.items()},
            "contents": encoder.encode(contents, "the model"),
        }
        storage.write(path, "estimator", tensors, document)

    def _check_contents(self) -> None:
        """Raise unless the contents and the attributes that a file gave fit together."""
        raise NotImplementedError


def _stored_device(backend: str, device: Any) -> str | int | None:
    if isinstance(device, int | np.integer):
        return int(device)
    return str(device) if backend == "torch" else getattr(device, "id", None)


def estimator_from(
    path: storage.FilePath, classes: Mapping[str, type], arrays: Arrays, document: Any, /, **options: Any
) -> Saveable:
    """The estimator that `save` described. `options` replace some of its parameters."""
    _check_options(**options)
    with storage.interpreting(path, "estimator"):
        name = document["estimator"]
        decoder = Decoder(classes, tensors=arrays, read_network=functools.partial(network_from, path, classes))
        is_deferred = name in FITTED_PARTS and "sklearn" not in sys.modules and "device" not in options
        cls = pkgutil.resolve_name(FITTED_PARTS[name]) if is_deferred else _estimator_class(name, classes)
    if "device" in options and "device" not in cls._get_param_names():
        raise TypeError(f"{cls.__name__} has no device, so it is loaded with the options backend and compile alone.")

    def whole() -> tuple[type, dict[str, Any]]:
        own = _estimator_class(name, classes)
        with storage.interpreting(path, "estimator"):
            return own, _with_parameters(own, state, options)

    with storage.interpreting(path, "estimator"):
        state = {name: decoder.decode(value) for name, value in document["attributes"].items()}
        if is_deferred:
            _refuse_replacing(cls, state)
            cls, given = deferring(cls, name.removeprefix("xpnn."), whole), state | options
        else:
            given = _with_parameters(cls, state, options)
        estimator: Saveable = object.__new__(cls)
        checks.set_frozen(estimator, **given)
        estimator._restore_contents(decoder.decode(document["contents"]))
        estimator._check_contents()
    return estimator


def _with_parameters(cls: Any, state: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """The checked attributes, with the options and the parameters that an older file lacks."""
    names = cls._get_param_names()
    if "device" in names and ("device" not in state or "backend" in options):
        state = state | {"device": None}  # a stored device is one of the stored back end's
    state = migration.added_parameters(cls) | state | options
    parameters = {name: state[name] for name in names}
    _refuse_replacing(cls, state.keys() - parameters)
    return state


def _refuse_replacing(cls: Any, names: Iterable[str]) -> None:
    for name in names:
        may_be_set = isinstance(getattr(cls, name, False), bool | functools.cached_property)  # these are mere defaults
        if not may_be_set or name in cls._internal_attributes:
            raise ValueError(f"It would replace the estimator's {name}.")


def _check_options(backend: Any = None, device: Any = None, compile: Any = "auto", **others: Any) -> None:
    if others:
        raise TypeError(f"An estimator is loaded with the options backend, device and compile, but not {min(others)}.")
    if backend is None and device is not None:
        raise TypeError(f'device is {device!r}, but backend is not given. Pass both, as in backend="torch".')
    Options.checked(choose_backend(backend or "numpy", device), compile, "full", "float64")


def _estimator_class(name: str, classes: Mapping[str, type]) -> Any:
    if name in ESTIMATORS:
        return getattr(importlib.import_module("xpnn"), name.removeprefix("xpnn."))
    return class_named(name, {own: cls for own, cls in classes.items() if issubclass(cls, Saveable)})
