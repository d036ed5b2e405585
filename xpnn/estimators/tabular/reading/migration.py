"""The schema and the encoder of a tabular model of commit e64c582, as today's schema and tables to look codes up in."""

from dataclasses import replace
from typing import Any

import numpy as np

from xpnn.estimators.tabular.reading.categories import CategoryField
from xpnn.estimators.tabular.reading.dates import DateFormat
from xpnn.estimators.tabular.reading.features import CYCLES, Feature, NumericField
from xpnn.estimators.tabular.reading.numerals import NumberFormat
from xpnn.estimators.tabular.reading.schema import Schema

Block = tuple[int, np.ndarray | None]


def migrate_schema(schema: Any, encoder: Any) -> tuple[Schema, list[Block]]:
    """The schema, and for each old feature the column of the matrix that it is made from.

    That of a category comes with a table, which has the feature's values for each code.
    """
    fields = [vars(field) for field in vars(schema)["fields"]]
    # The encoder's columns were the table's, with each date followed by its cycles.
    sources = [(i, part) for i, f in enumerate(fields) for part in ("value", *(CYCLES if f["kind"] == "date" else ()))]
    converted = [_converted(old, sources[i], fields) for i, old in vars(encoder)["features"]]
    features = list(dict.fromkeys(feature for feature, _ in converted))
    result = Schema(
        tuple(_field(old, tuple(f for f in features if f.column == position)) for position, old in enumerate(fields)),
        vars(schema)["has_names"],
    )
    return result, [(result.features.index(feature), table) for feature, table in converted]


def _field(old: dict[str, Any], features: tuple[Feature, ...]) -> NumericField | CategoryField:
    if old["kind"] == "category":
        return CategoryField(old["name"], features, tuple(old["categories"]) if features else ())
    form = DateFormat("either", old["date_format"]) if old["kind"] == "date" else NumberFormat("either")
    median = next((f.center for f in features if f.kind == "number" and f.part == "value"), 0.0)
    return NumericField(old["name"], form, features, median)


def _converted(old: Any, source: tuple[int, str], fields: list[dict[str, Any]]) -> tuple[Feature, np.ndarray | None]:
    (position, part), kind, settings = source, type(old).__name__, vars(old)
    field = fields[position]
    if kind == "Gaps":
        return Feature("missing", position), None
    if kind == "Scaled":
        scale = min(2 * float(settings["spread"]), float(np.finfo(float).max))
        return Feature("number", position, part, 2 * float(settings["median"]), scale), None
    # `values` has what the old feature was given for each of today's codes: for what is new, a gap, and the others.
    feature = Feature("category", position, part)
    if field["kind"] == "category":
        values = np.arange(-1, len(field["categories"]) + 1)
    elif part == "weekday":
        values, feature = np.arange(-1, 8), replace(feature, levels=tuple(map(float, range(7))))
    else:
        levels = settings["values"][np.isfinite(settings["values"])]
        values, feature = np.array([np.nan, np.inf, *levels]), replace(feature, levels=tuple(levels.tolist()))
    if kind == "Indicators":
        table = ((values[:, None] == settings["codes"]) - settings["shares"]) * settings["is_known"][values, None]
    else:
        places = np.searchsorted(settings["values"], values) % len(settings["values"])
        table = np.where((settings["values"][places] == values)[:, None], settings["means"][places], 0.0)
    return replace(feature, count=len(values)), table.astype(np.float32)
