"""From a file that `Network.save` wrote back to a network."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from xpnn import storage
from xpnn.backend import Arrays
from xpnn.data.scaling import Scaling, Units
from xpnn.network.description import UnknownClassError, by_name, rebuild
from xpnn.network.network import Network
from xpnn.nn.sequential import Sequential


def load(path: storage.FilePath, classes: Iterable[type] = (), **options: Any) -> Network:
    """The network in a file, with its weights and scaling.

    No code in a file is ever run, so `classes` lists those of your own that the network is made of. `options` are a
    `Network`'s. `dtype` and `seed` default to those of the saved one.
    """
    classes = [classes] if isinstance(classes, type | str) else list(classes)
    if not all(isinstance(cls, type) for cls in classes):
        raise TypeError(f"classes must list classes, as in classes=[MyLayer], but it is {classes!r}.")
    named = by_name(classes)
    arrays, document = storage.read(path, "network")
    try:
        model = Sequential(rebuild(document["layers"], named))
        scaling = Scaling(_units(arrays, "inputs"), _units(arrays, "targets"))
        weights = _weights(model, arrays)
        saved = {"dtype": document["dtype"], "seed": document["seed"]}
    except UnknownClassError as error:
        raise ValueError(f"Cannot load {path}. {error}") from None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise storage.FileFormatError(f"{path} does not describe a valid network: {error}") from error
    net = Network(model.layers, **(saved | options), _weights=weights)
    net.scaling, net.custody.trained, net.custody.given = scaling, True, set(weights)
    return net


def _units(arrays: Arrays, side: str) -> Units | None:
    if f"{side}.center" not in arrays:
        return None
    center, spread = arrays.pop(f"{side}.center"), arrays.pop(f"{side}.spread")
    if center.ndim != 2 or center.shape != spread.shape or not np.all(spread > 0):
        raise ValueError(f"The scaling of its {side} is not two rows of one length with a positive spread.")
    return Units(center, spread)


def _weights(model: Sequential, arrays: Arrays) -> Arrays:
    """The arrays in the order of the layers. Sizes that a file merely claims are compared, and never allocated."""
    shapes = model.shapes()
    for name in sorted(shapes.keys() | arrays.keys()):
        stored = arrays[name].shape if name in arrays else None
        if stored != shapes.get(name):
            raise ValueError(
                f"Its layers call for {name} in the shape {shapes.get(name)}, but it holds {stored}. "
                "If that layer is your own, its class has changed."
            )
    return {name: arrays[name] for name in shapes}
