"""Values as JSON, and back. What JSON lacks is a dict whose key is a tag, as in {"date": ["2024-02-29"]}."""

import dataclasses
import functools
import pkgutil
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.nn.base import ActivationFunction, Loss
from xpnn.nn.composition import Composition
from xpnn.nn.layers import Dense, Layer
from xpnn.nn.sequential import grouped, prefixed
from xpnn.serialization.classes import attributes, built_in_classes, class_named, function_named, is_built_in, register

COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "dict": dict}

# By type: its tag, the arguments that make a value again, and the function that takes them.
# Types and functions go by name, because pandas is optional.
SCALARS: dict[str, tuple[str, Callable[[Any], list[Any]], str]] = {
    "builtins.float": ("float", lambda x: [float(x)], "builtins:float"),
    "builtins.bytes": ("bytes", lambda x: [x.hex()], "builtins:bytes.fromhex"),
    "decimal.Decimal": ("decimal", lambda x: [str(x)], "decimal:Decimal"),
    "datetime.datetime": ("datetime", lambda x: [x.isoformat()], "datetime:datetime.fromisoformat"),
    "datetime.date": ("date", lambda x: [x.isoformat()], "datetime:date.fromisoformat"),
    "datetime.time": ("time", lambda x: [x.isoformat()], "datetime:time.fromisoformat"),
    "datetime.timedelta": ("timedelta", lambda x: [x.days, x.seconds, x.microseconds], "datetime:timedelta"),
    "pandas.Timestamp": ("pandas.Timestamp", lambda x: [x.isoformat()], "pandas:Timestamp"),
    "pandas.Timedelta": ("pandas.Timedelta", lambda x: [x.isoformat()], "pandas:Timedelta"),
    "pandas.Period": ("pandas.Period", lambda x: [str(x), x.freqstr], "pandas:Period"),
    "pandas.Interval": ("pandas.Interval", lambda x: [x.left, x.right, x.closed], "pandas:Interval"),
}
CONSTRUCTORS = {tag: constructor for tag, _, constructor in SCALARS.values()}


def encode_name(name: Any) -> Any:
    """A column's name, or else its text, by which the column is found too."""
    try:
        return Encoder().encode(name, "the name")
    except TypeError:
        return str(name)


@dataclass
class Encoder:
    """From values to JSON. It may have one of two places for what is better kept beside the JSON."""

    objects: list[Any] | None = None
    """For a pickle: arrays, and all that is a user's own."""
    tensors: Arrays | None = None
    """For an estimator's file: the numbers of arrays and networks."""
    classes: dict[str, Any] = field(default_factory=dict)
    """Those that have been named so far, so that what could not be loaded is refused now."""
    names_functions: bool = False
    """Whether a function goes by its name, as a composition's does. Nothing would notice if another one had changed."""

    def encode(self, value: Any, where: str) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is tuple:
            return tuple(self.encode(item, f"{where}[{index}]") for index, item in enumerate(value))
        if type(value) is dict:
            return {"dict": self.encode(tuple(value.items()), where)}
        if type(value) in (list, set):
            return {type(value).__name__: self.encode(tuple(value), where)}
        if self.objects is not None and not is_built_in(type(value)):
            self.objects.append(value)
            return {"object": len(self.objects) - 1}
        if isinstance(value, Layer | ActivationFunction | Loss) or dataclasses.is_dataclass(type(value)):
            inner = Encoder(self.objects, None, self.classes, names_functions=isinstance(value, Composition))
            return inner._piece(value, where)  # its attributes keep their types
        if self.names_functions and isinstance(value, types.FunctionType):
            return {"function": register(value, self.classes)}
        if self.names_functions and type(value) is functools.partial:
            arguments = {"func": value.func, "args": value.args, "keywords": value.keywords}
            return {"partial": {name: self.encode(each, f"{where}.{name}") for name, each in arguments.items()}}
        if self.tensors is not None:
            return self._with_tensors(value, where, self.tensors)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            return {"array": value.ravel().tolist(), "shape": list(value.shape), "dtype": value.dtype.name}
        return self._scalar(value, where)

    def _piece(self, piece: Any, where: str) -> Any:
        settings = {name: self.encode(value, f"{where}.{name}") for name, value in _settings(piece).items()}
        encoded = {"class": register(type(piece), self.classes), "settings": settings}
        others = {name: value for name, value in attributes(piece).items() if name not in settings}
        if others and self.objects is not None:  # such as an initializer
            encoded["attributes"] = self.encode(others, where)
        return encoded

    def _with_tensors(self, value: Any, where: str, tensors: Arrays) -> Any:
        """An estimator's parameter need not keep its exact type, so a pandas Index, say, becomes an array."""
        key = str(len(tensors))
        if hasattr(value, "_file_contents"):
            arrays, document = value._file_contents()
            tensors |= prefixed(key, arrays)
            return {"network": document, "arrays": key}
        if isinstance(value, np.generic):
            return self.encode(value.item(), where)
        if isinstance(value, dict | tuple):
            return self.encode(dict(value) if isinstance(value, dict) else tuple(value), where)
        if not isinstance(value, range) and not (hasattr(value, "__array__") and np.ndim(value)):
            return self._scalar(value, where)
        array = np.asarray(value)
        if array.dtype.kind in "mM":
            tensors[key] = array.view(np.int64)
            return {"array": key, "times": array.dtype.name}
        if array.dtype.kind in "biuf":
            tensors[key] = array
            return {"array": key}
        return {"objects" if array.dtype == object else "texts": self.encode(tuple(array.tolist()), where)}

    def _scalar(self, value: Any, where: str) -> Any:
        for cls in type(value).__mro__:
            package = cls.__module__.partition(".")[0]
            if row := SCALARS.get(f"{package}.{cls.__name__}"):
                tag, arguments, _ = row
                return {tag: self.encode(tuple(arguments(value)), where)}
        raise TypeError(
            f"Cannot save {where}, which is {value!r}. A file holds no code, but only numbers, text, dates, NumPy "
            "arrays, layers, activations, losses and dataclasses, and tuples, lists, sets and dicts of those."
        )


def _settings(piece: Any) -> dict[str, Any]:
    """A piece's attributes. A dense layer's initializer is left out: its work is done, and it may be a function."""
    if is_built_in(type(piece)):
        return {each.name: getattr(piece, each.name) for each in dataclasses.fields(piece) if each.compare}
    left_out = ("init", "init_is_default") if isinstance(piece, Dense) else ()
    return {name: value for name, value in attributes(piece).items() if name not in left_out}


@dataclass
class Decoder:
    """From JSON to values, for every tag that any release has written. It runs no code that the JSON names."""

    classes: Mapping[str, Any] = field(default_factory=dict)
    """The user's own classes and functions, by name."""
    objects: Sequence[Any] | None = None
    tensors: Arrays = field(default_factory=dict)
    read_network: Callable[[Arrays, Any], Any] | None = None
    names_functions: bool = False

    def decode(self, encoded: Any) -> Any:
        match encoded:
            case None | bool() | int() | float() | str():
                return encoded
            case [*items]:
                return tuple(map(self.decode, items))
            case {"class": str(name), "settings": dict(settings)}:
                return self._piece(name, settings, encoded.get("attributes"))
            case {"function": str(name)} if self.names_functions:
                return function_named(name, self.classes)
            case {"partial": {"func": function, "args": args, "keywords": keywords}} if self.names_functions:
                return functools.partial(self.decode(function), *self.decode(args), **self.decode(keywords))
            case {"object": int(index)} if self.objects is not None:
                return self.objects[index]
            case {"array": list(items), "shape": list(shape), "dtype": str(dtype)} if np.dtype(dtype).kind in "biuf":
                return np.array(items, dtype).reshape(shape)[()]
            case {"array": str(key), "times": str(dtype)} if np.dtype(dtype).kind in "mM":
                return self.tensors.pop(key).view(dtype)
            case {"array": str(key)}:
                return self.tensors.pop(key)  # so that no file can have one array copied over and over
            case {"network": dict(document), "arrays": str(key)} if self.read_network:
                own = {name: self.tensors.pop(name) for name in list(self.tensors) if name.startswith(f"{key}.")}
                return self.read_network(grouped(own)[key], document)
            case {"objects": [*items]}:
                return np.fromiter(map(self.decode, items), object, len(items))
            case {"texts": [*items]}:
                return _array_of_texts(self.decode(items))
            case {"piece": inner} | {"label": inner}:  # as estimators were written in version 2
                return self.decode(inner)
            case dict() if len(encoded) == 1:
                ((tag, items),) = encoded.items()
                if tag in COLLECTIONS:
                    return COLLECTIONS[tag](self.decode(items))
                if tag in CONSTRUCTORS:
                    return pkgutil.resolve_name(CONSTRUCTORS[tag])(*self.decode(items))
        raise ValueError(f"{str(encoded)[:80]} describes nothing.")

    def _piece(self, class_name: str, encoded_settings: dict[str, Any], others: Any) -> Any:
        cls = class_named(class_name, {**built_in_classes(), **self.classes})
        inner = dataclasses.replace(self, names_functions=cls is Composition)
        settings = {name: inner.decode(value) for name, value in encoded_settings.items()}
        if is_built_in(cls):
            piece = cls(**settings)
        else:  # a user's constructor may take other arguments than it keeps, so the attributes are put back
            piece = object.__new__(cls)
            checks.set_frozen(piece, **settings)
        if others and self.objects is not None:  # a file may not go round a constructor's checks
            checks.set_frozen(piece, **self.decode(others))
        return piece


def _array_of_texts(texts: Sequence[Any]) -> np.ndarray:
    if len(texts) * max(map(len, texts), default=0) > (1 << 20) + 1000 * sum(map(len, texts)):
        raise ValueError("An array of its texts would take far more memory than they do.")
    return np.array(texts)
