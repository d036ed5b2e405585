"""Turns the schema, the encoder and the networks of a tabular model of commit e64c582 into today's contents."""

from typing import Any, NamedTuple

import numpy as np

from xpnn.nn.embedding import Embedding
from xpnn.nn.encodings import Clip, SoftClip
from xpnn.nn.features import Scale
from xpnn.nn.layers import Dense, Layer
from xpnn.nn.parallel import Parallel
from xpnn.nn.sequential import prefixed
from xpnn.serialization.codec import encode_name

# The encoder's columns were the table's, with each date followed by these.
CYCLES = ("weekday", "time of day", "day sine", "day cosine", "year sine", "year cosine")


class StoredFeature(NamedTuple):
    """A column of the schema's matrix, which is made from that column of the table."""

    column: int
    kind: str
    part: str
    center: float = 0.0
    scale: float = 1.0
    levels: tuple[float, ...] = ()


def tabular_contents(state: dict[str, Any]) -> dict[str, Any]:
    """The schema and the one network that a fitted estimator stores today. What they replace leaves `state`."""
    schema, ensemble, units = state.pop("_schema"), state.pop("ensemble_"), state.pop("_units", None)
    del state["column_kinds_"]
    if units is not None:
        state["n_outputs_"] = len(units.mean)
    fields = schema.fields
    sources = [(i, part) for i, f in enumerate(fields) for part in ("value", *(CYCLES if f.kind == "date" else ()))]
    encoded = [_converted(old, sources[index], fields) for index, old in ensemble.encoder.features]
    features = sorted(dict.fromkeys(feature for feature, _ in encoded), key=lambda feature: feature.column)
    columns = [_column(field, [f for f in features if f.column == i]) for i, field in enumerate(fields)]
    by_position = [(features.index(feature), table) for feature, table in encoded]
    network = _network(by_position, ensemble, units, state["compile"])
    return {"schema": ({"columns": columns, "has_names": schema.has_names}, {}), "network": network}


def upgraded_intervals(stored: dict[str, Any]) -> dict[str, Any]:
    """Commit 8afdcae stretched both ends of an interval alike. Mirrored, its stretches give the very same ends."""
    if "stretches" not in stored:
        return stored
    stored = dict(stored)
    stretches = stored.pop("stretches")
    return stored | {"scores": np.vstack([-stretches[::-1], np.zeros_like(stretches[:1]), stretches])}


def _converted(old: Any, source: tuple[int, str], fields: Any) -> tuple[StoredFeature, np.ndarray | None]:
    """What an old feature is made from. Unless that is a number, a table has the old values for each of its codes."""
    column, part = source
    kind = type(old).__name__
    if kind == "Scaled":
        scale = min(2 * float(old.spread), float(np.finfo(float).max))
        return StoredFeature(column, "number", part, 2 * float(old.median), scale), None
    if kind == "Gaps":
        return StoredFeature(column, "missing", "value"), np.array([[0.0], [1.0]])
    # `values` has what the old feature was given for each of today's codes: for what is new, a gap, and the others.
    levels: tuple[float, ...] = ()
    if fields[column].kind == "category":
        values = np.arange(-1, len(fields[column].categories) + 1)
    elif part == "weekday":
        values, levels = np.arange(-1, 8), tuple(np.arange(7.0).tolist())
    else:
        levels = tuple(old.values[np.isfinite(old.values)].tolist())
        values = np.array([np.nan, np.inf, *levels])
    if kind == "Indicators":
        table = ((values[:, None] == old.codes) - old.shares) * old.is_known[values, None]
    else:
        places = np.searchsorted(old.values, values) % len(old.values)
        table = np.where((old.values[places] == values)[:, None], old.means[places], 0.0)
    return StoredFeature(column, "category", part, levels=levels), table.astype(np.float32)


def _column(field: Any, features: list[StoredFeature]) -> dict[str, Any]:
    entry = {"name": encode_name(field.name), "kind": "number" if field.kind == "empty" else field.kind}
    if field.kind == "category":
        categories = field.categories if features else []
        return entry | {"categories": categories, "spellings": [], "holds": [], "is_numeric": False, "mode": 0}
    form = {"holds": "either", "pattern": field.date_format} if field.kind == "date" else {"holds": "either"}
    rows = [[f.kind, f.part, f.center, f.scale, list(f.levels)] for f in features]
    return entry | {"format": form, "features": rows}


def _network(encoded: list[tuple[int, np.ndarray | None]], ensemble: Any, units: Any, compile: Any) -> Any:
    """The encoder, the members side by side, their weighted sum, and for a regressor the way back to its units."""
    members, outputs = ensemble.networks, ensemble.networks[0].widths[-1]
    encoder, weights = _encoder(encoded or [(0, None)])
    for index, member in enumerate(members):
        weights |= prefixed(f"1.{index}", member.weights())
    W = np.kron(ensemble.factors, np.eye(outputs))
    layers = [encoder, Parallel(member.layers for member in members)]
    if units is None:
        layers += [Dense(W.shape[1], outputs, "softmax", bias=False)]
        weights["2.W"] = W
    else:
        layers += [Dense(W.shape[1], outputs), Clip(outputs), Scale(outputs), Clip(outputs)]
        weights["2.W"] = units.deviation[:, None] * W
        vectors = {"2.b": units.mean, "3.low": -np.ones(outputs), "3.high": np.ones(outputs), "4.s": units.size}
        vectors |= {"5.low": units.low, "5.high": units.high}
        weights |= {name: vector[:, None] for name, vector in vectors.items()}
    network = type(members[0])._with_weights(layers, weights, dtype="float64", compile=compile)
    network._origin = network._origin._replace(trained=True)
    return network


def _encoder(encoded: list[tuple[int, np.ndarray | None]]) -> tuple[Layer, dict[str, np.ndarray]]:
    """The numbers came first, and were bent into (−3, 3). Every other feature is looked up in its table."""
    tables = [table for _, table in encoded if table is not None]
    positions, numbers = [position for position, _ in encoded], len(encoded) - len(tables)
    branches: list[tuple[Layer, list[int]]] = [(SoftClip(3.0), positions[:numbers])] if numbers else []
    weights = {f"0.{len(branches)}.E{index}": table.T for index, table in enumerate(tables)}
    if tables:
        counts, sizes = (dict(enumerate(table.shape[axis] for table in tables)) for axis in (0, 1))
        branches.append((Embedding(len(tables), counts, sizes), positions[numbers:]))
    return Parallel(*zip(*branches, strict=True)), weights
