"""From what `Network.save` wrote back to a network."""

from collections.abc import Mapping
from typing import Any

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.network.assembly import checked_start, layer_widths
from xpnn.network.network import Network, Origin
from xpnn.network.probe import check_probe
from xpnn.network.scaling import stored_scaling
from xpnn.network.verification import check_scaling, check_widths, checked_columns, matched_weights
from xpnn.nn.sequential import Sequential
from xpnn.serialization import storage
from xpnn.serialization.codec import Decoder


def network_from(
    path: storage.FilePath, classes: Mapping[str, Any], arrays: Arrays, document: Any, /, **options: Any
) -> Network:
    """The network in a file, which may be made of the user's `classes` and functions."""
    with storage.interpreting(path, "network"):
        model = Sequential(Decoder(classes).decode(document["layers"]))
        dtype = checks.choice("Its dtype", document["dtype"], {name: name for name in ("float32", "float64")})
        seed = None if document["seed"] is None else checks.integer("Its seed", document["seed"], at_least=0)
        scaling = stored_scaling(arrays, model)
        in_order = dict.fromkeys(document.get("weights", sorted(arrays))) | arrays
        weights = matched_weights(model, {name: checked_start(name, W, dtype) for name, W in in_order.items()})
        check_widths(model, weights, dtype, classes.values())
        if model.needs_graph():
            check_probe(model, weights, document["probe"])
        widths = layer_widths(model, weights, dtype)
        check_scaling(scaling, widths)
        columns = checked_columns(document.get("columns", {}), widths[0])
    # From here on an error is the fault of the options, and not of the file.
    options = {"dtype": dtype, "seed": seed} | options
    net = Network._with_weights(model.layers, weights, **options)
    net.scaling, net.columns, net._origin = scaling, columns, Origin(trained=True)
    return net
