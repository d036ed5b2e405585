"""From a file that `Network.save` wrote back to a network."""

from collections.abc import Iterable
from typing import Any

from xpnn import checks, storage
from xpnn.network.assembly import checked_start, layer_widths
from xpnn.network.description import UnknownClassError, by_name, rebuild
from xpnn.network.network import Network, Origin
from xpnn.network.scaling import stored_scaling
from xpnn.network.verification import check_scaling, check_widths, checked_columns, matched_weights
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
        with storage.interpreting(path, "network"):
            model = Sequential(rebuild(document["layers"], named))
            dtype = checks.choice("Its dtype", document["dtype"], {name: name for name in ("float32", "float64")})
            seed = None if document["seed"] is None else checks.integer("Its seed", document["seed"], at_least=0)
            scaling = stored_scaling(arrays, model)
            in_order = dict.fromkeys(document.get("weights", sorted(arrays))) | arrays
            weights = matched_weights(model, {name: checked_start(name, W, dtype) for name, W in in_order.items()})
            check_widths(model, weights, dtype, classes)
            widths = layer_widths(model, weights, dtype)
            check_scaling(scaling, widths)
            columns = checked_columns(document.get("columns", {}), widths[0])
    except UnknownClassError as error:
        raise ValueError(f"Cannot load {path}. {error}") from None
    options = {"dtype": dtype, "seed": seed} | options
    net = Network(model.layers, **options, _weights=weights)
    net.scaling, net.columns, net.origin = scaling, columns, Origin(trained=True)
    return net
