"""Turns the encoder and the networks in a pickle of commit e64c582 into a schema and one network."""

from typing import Any

import numpy as np

from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.joining import hidden_layers
from xpnn.estimators.tabular.parts import Part
from xpnn.estimators.tabular.preprocessing import Encoding
from xpnn.estimators.tabular.reading import Schema
from xpnn.estimators.tabular.reading.migration import migrate_schema
from xpnn.nn.features import PiecewiseLinear


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Today's attributes, from those of a fitted estimator of then."""
    state = dict(state)
    ensemble, units = state.pop("ensemble_"), state.pop("_units", None)
    schema, blocks = migrate_schema(state["_schema"], ensemble.encoder)
    members = zip(ensemble.networks, ensemble.factors, strict=True)
    firsts = (net.layers[0] for net in ensemble.networks)
    ramps = [Part(layer, {}) if isinstance(layer, PiecewiseLinear) else parts.unchanged() for layer in firsts]
    bodies, W, b = hidden_layers([(net.layers, net.weights(), factor) for net, factor in members], ramps)
    if units is None:
        ending = [parts.dense(W, b, "softmax")]
    else:
        ending = [
            parts.dense(units.deviation[:, None] * W, units.deviation * b + units.mean),
            parts.clipped(-np.ones(len(b)), np.ones(len(b))),
            parts.scaled(units.size),
            parts.clipped(units.low, units.high),
        ]
        state["n_outputs_"] = len(b)
    network = parts.network([*_encoding(schema, blocks), parts.side_by_side(bodies), *ending], state["compile"])
    return state | {"_schema": schema, "network_": network, "column_kinds_": schema.kinds}


def _encoding(schema: Schema, blocks: list[tuple[int, np.ndarray | None]]) -> list[Part]:
    """Today's encoding, and a layer that puts its results in the order of then."""
    encoding, sources = Encoding(max(1, len(schema.features))), []
    for position, table in blocks:
        if table is None:
            (encoding.numbers if schema.features[position].kind == "number" else encoding.unchanged).append(position)
            sources.append((position, 0))
        else:
            earlier = encoding.tables.get(position, table[:, :0])
            encoding.tables[position] = np.hstack([earlier, table])
            sources += [(position, earlier.shape[1] + column) for column in range(table.shape[1])]
    results = [(position, 0) for position in (*encoding.numbers, *encoding.unchanged)]
    results += [(position, column) for position, table in encoding.tables.items() for column in range(table.shape[1])]
    places, part = {result: place for place, result in enumerate(results)}, encoding.part()
    order = np.eye(parts.network([part], False).widths[-1])[[places[source] for source in sources] or [0]]
    return [part, parts.dense(order, np.zeros(len(order)))]
