"""From what `Network.save` wrote back to a network."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from xpnn import checks
from xpnn.backend import Arrays
from xpnn.data.columns import Names
from xpnn.data.scaling import Scaling
from xpnn.network.assembly import checked_start, layer_widths
from xpnn.network.network import Network, Origin
from xpnn.network.scaling import stored_scaling
from xpnn.network.verification import check_scaling, check_widths, checked_columns, matched_weights
from xpnn.nn.sequential import Sequential
from xpnn.serialization.codec import rebuild


class StoredNetwork(NamedTuple):
    """What a file says of a network, found to fit together."""

    model: Sequential
    weights: Arrays
    scaling: Scaling
    columns: dict[str, Names]
    options: dict[str, Any]

    def build(self, **options: Any) -> Network:
        """The network. An error here is the fault of `options`, and not of the file."""
        net = Network(self.model.layers, **self.options | options, _weights=self.weights)
        net.scaling, net.columns, net.origin = self.scaling, self.columns, Origin(trained=True)
        return net


def checked_network(arrays: Arrays, document: Any, classes: Mapping[str, type]) -> StoredNetwork:
    """The contents of a file, which may be made of the user's `classes`."""
    model = Sequential(rebuild(document["layers"], classes))
    dtype = checks.choice("Its dtype", document["dtype"], {name: name for name in ("float32", "float64")})
    seed = None if document["seed"] is None else checks.integer("Its seed", document["seed"], at_least=0)
    scaling = stored_scaling(arrays, model)
    in_order = dict.fromkeys(document.get("weights", sorted(arrays))) | arrays
    weights = matched_weights(model, {name: checked_start(name, W, dtype) for name, W in in_order.items()})
    check_widths(model, weights, dtype, classes.values())
    widths = layer_widths(model, weights, dtype)
    check_scaling(scaling, widths)
    columns = checked_columns(document.get("columns", {}), widths[0])
    return StoredNetwork(model, weights, scaling, columns, {"dtype": dtype, "seed": seed})
