"""A schema as plain values and arrays, and back. The keys are part of the files' format."""

import math
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from xpnn.estimators.tabular.reading.categories import CategoryField
from xpnn.estimators.tabular.reading.dates import DateFormat
from xpnn.estimators.tabular.reading.days import DayFormat
from xpnn.estimators.tabular.reading.features import CYCLES, DAY_OF_YEAR, FIRST_CODE, Feature, NumericField
from xpnn.estimators.tabular.reading.numerals import NumberFormat
from xpnn.estimators.tabular.reading.schema import Schema
from xpnn.estimators.tabular.reading.vectors import VectorField
from xpnn.estimators.tabular.reading.words import Vocabulary
from xpnn.serialization.codec import Decoder, encode_name

STRPTIME_LAST_YEAR = 2068  # for a model that recorded neither a time zone nor a century


def schema_contents(schema: Schema) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A document with an entry for each column, and the arrays of the vocabularies."""
    columns, arrays = [], dict[str, np.ndarray]()
    for position, field in enumerate(schema.fields):
        entry = {"name": encode_name(field.name), "kind": field.kind}
        features = [[f.kind, f.part, f.center, f.scale, list(f.levels)] for f in field.features if f.part != "word"]
        if isinstance(field, VectorField):
            entry |= {"width": field.width, "components": list(field.components), "features": features}
        elif isinstance(field, NumericField):
            entry |= {"format": asdict(field.format), "features": features}
            entry |= {"strays": sorted(field.strays), "words": field.words and _category_entry(field.words)}
        else:
            entry |= _category_entry(field)
            words = field.vocabulary
            if words:
                entry |= {"words": list(words.words), "keeps_marks": words.keeps_marks}
                arrays |= {f"schema.{position}.idf": words.idf, f"schema.{position}.directions": words.directions}
        columns.append(entry)
    return {"columns": columns, "has_names": schema.has_names, "filled": sorted(schema.filled)}, arrays


def _category_entry(field: CategoryField) -> dict[str, Any]:
    entry = {key: list(getattr(field, key)) for key in ("categories", "spellings", "holds")}
    return entry | {"is_numeric": field.is_numeric}


def schema_from(document: Any, arrays: dict[str, np.ndarray]) -> Schema:
    """The inverse of `schema_contents`. What does not fit together raises a `ValueError`."""
    readers: dict[str, Any] = {"number": _numeric, "date": _numeric, "vector": _vector}
    category = partial(_category, arrays=arrays)
    fields = tuple(readers.get(each["kind"], category)(each, index) for index, each in enumerate(document["columns"]))
    return Schema(fields, bool(document["has_names"]), frozenset(map(int, document.get("filled", ()))))


def typical_row(schema: Schema, document: Any) -> np.ndarray:
    """The features of the medians and modes, against which a model that stored no background explains."""
    blocks = [np.zeros((1, len(field.features)), np.float32) for field in schema.fields]
    for field, entry, out in zip(schema.fields, document["columns"], blocks, strict=True):
        if isinstance(field, NumericField) and field.features:
            field.write_values(np.array([field.features[0].center]), out)
        elif isinstance(field, CategoryField) and entry.get("mode"):
            out[0] = field.encoder()(field.categories[entry["mode"] - FIRST_CODE])
    return np.hstack(blocks).ravel()


def _features(entry: dict[str, Any], position: int) -> tuple[Feature, ...]:
    features = []
    for kind, part, center, scale, levels in entry["features"]:
        is_known = kind in ("number", "missing", "category") and part in ("value", DAY_OF_YEAR, *CYCLES)
        if not (is_known and math.isfinite(center) and 0 < scale / 2 < math.inf and levels == sorted(levels)):
            raise ValueError(f"A feature of column {position} is invalid.")
        count = FIRST_CODE + len(levels) if kind == "category" else 0
        features.append(Feature(kind, position, part, float(center), float(scale), count, tuple(map(float, levels))))
    return tuple(features)


def _vector(entry: dict[str, Any], position: int) -> VectorField:
    features, width, components = _features(entry, position), int(entry["width"]), tuple(map(int, entry["components"]))
    kinds, numbers = [feature.kind for feature in features], ["number"] * len(components)
    if kinds not in (numbers, [*numbers, "missing"]) or not all(0 <= index < width for index in components):
        raise ValueError(f"The components of column {position} do not match its features.")
    return VectorField(Decoder().decode(entry["name"]), features, width, components)


def _numeric(entry: dict[str, Any], position: int) -> NumericField:
    form = entry["format"]
    if "is_serial" in form:
        form = DayFormat(**form)
    elif entry["kind"] == "date":
        form = DateFormat(**({"last_year": STRPTIME_LAST_YEAR} if form["holds"] == "either" else {}) | form)
    else:
        form = NumberFormat(**form)
    field = NumericField(Decoder().decode(entry["name"]), form, _features(entry, position))
    if entry.get("words"):
        field = field.with_words(_category(entry["words"] | {"name": entry["name"], "kind": "category"}, position, {}))
    return replace(field, strays=frozenset(map(int, entry.get("strays", ()))))


def _category(entry: dict[str, Any], position: int, arrays: dict[str, np.ndarray]) -> CategoryField:
    categories, spellings, holds = (tuple(map(str, entry[key])) for key in ("categories", "spellings", "holds"))
    features = [Feature("category", position, count=FIRST_CODE + len(categories))] if categories else []
    words = None
    if entry["kind"] == "text":
        idf, directions = (arrays[f"schema.{position}.{name}"] for name in ("idf", "directions"))
        words = Vocabulary(tuple(map(str, entry["words"])), idf, directions, bool(entry.get("keeps_marks")))
        if idf.shape != (len(set(words.words)),) or directions.ndim != 2 or len(directions) > len(idf):
            raise ValueError(f"The words of column {position} do not match their weights.")
        features += [Feature("text", position)] * words.width
    name, is_numeric = Decoder().decode(entry["name"]), bool(entry["is_numeric"])
    return CategoryField(name, tuple(features), categories, spellings, holds, is_numeric, words)
