"""Fields, names and labels as JSON values and arrays, and back. The keys are part of the files' format."""

import datetime as dt
import decimal
import math
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from xpnn.estimators.tabular.reading.categories import CategoryField
from xpnn.estimators.tabular.reading.dates import DateFormat
from xpnn.estimators.tabular.reading.features import CYCLES, FIRST_CODE, Feature, NumericField
from xpnn.estimators.tabular.reading.numerals import NumberFormat
from xpnn.estimators.tabular.reading.words import Vocabulary

# The types that JSON lacks, each with the way to a list of simpler values and back. A subclass precedes its base.
TYPES: dict[str, tuple[type, Callable[[Any], Iterable[Any]], Callable[..., Any]]] = {
    "float": (float, lambda x: [repr(x)], float),
    "tuple": (tuple, list, lambda *items: items),
    "bytes": (bytes, lambda x: [x.hex()], bytes.fromhex),
    "decimal": (decimal.Decimal, lambda x: [str(x)], decimal.Decimal),
    "pandas.Timestamp": (pd.Timestamp, lambda x: [x.isoformat()], pd.Timestamp),
    "pandas.Timedelta": (pd.Timedelta, lambda x: [x.isoformat()], pd.Timedelta),
    "pandas.Period": (pd.Period, lambda x: [str(x), x.freqstr], pd.Period),
    "pandas.Interval": (pd.Interval, lambda x: [x.left, x.right, x.closed], pd.Interval),
    "datetime": (dt.datetime, lambda x: [x.isoformat()], dt.datetime.fromisoformat),
    "date": (dt.date, lambda x: [x.isoformat()], dt.date.fromisoformat),
    "time": (dt.time, lambda x: [x.isoformat()], dt.time.fromisoformat),
    "timedelta": (dt.timedelta, lambda x: [x.days, x.seconds, x.microseconds], dt.timedelta),
}


def to_json(value: Any) -> Any:
    """A label or a column's name as a JSON value, exactly. It raises a `TypeError` for a type of the user's own."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_ | np.bytes_) else value
    if value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
        return value
    for name, (cls, parts, _) in TYPES.items():
        if isinstance(value, cls):
            return {name: list(map(to_json, parts(value)))}
    raise TypeError(f"{value!r} is a {type(value).__name__}, which a file cannot hold. Convert such values to text.")


def from_json(value: Any) -> Any:
    """The inverse of `to_json`."""
    if not isinstance(value, dict):
        return value
    ((name, parts),) = value.items()
    return TYPES[name][2](*map(from_json, parts))


def contents_of(fields: Iterable[NumericField | CategoryField], has_names: bool) -> tuple[Any, dict[str, np.ndarray]]:
    """A document with an entry for each column, and the arrays of the vocabularies."""
    columns, arrays = [], dict[str, np.ndarray]()
    for position, field in enumerate(fields):
        try:
            entry = {"name": to_json(field.name), "kind": field.kind}
        except TypeError:  # a column is also found by the text of its name
            entry = {"name": str(field.name), "kind": field.kind}
        if isinstance(field, NumericField):
            features = [[f.kind, f.part, f.center, f.scale, list(f.levels)] for f in field.features]
            entry |= {"format": asdict(field.format), "median": field.median, "features": features}
        else:
            entry |= {key: list(getattr(field, key)) for key in ("categories", "spellings", "holds")}
            entry |= {"is_numeric": field.is_numeric, "mode": field.mode}
            if words := field.vocabulary:
                entry["words"] = list(words.words)
                arrays |= {f"schema.{position}.idf": words.idf, f"schema.{position}.directions": words.directions}
        columns.append(entry)
    return {"columns": columns, "has_names": has_names}, arrays


def fields_from(document: Any, arrays: dict[str, np.ndarray]) -> tuple[NumericField | CategoryField, ...]:
    """The fields that `contents_of` described. What does not fit together raises a `ValueError`."""
    return tuple(
        _numeric(entry, position) if entry["kind"] in ("number", "date") else _category(entry, position, arrays)
        for position, entry in enumerate(document["columns"])
    )


def _numeric(entry: dict[str, Any], position: int) -> NumericField:
    features = []
    for kind, part, center, scale, levels in entry["features"]:
        is_known = kind in ("number", "missing", "category") and part in ("value", *CYCLES)
        if not (is_known and math.isfinite(center) and 0 < scale / 2 < math.inf and levels == sorted(levels)):
            raise ValueError(f"A feature of column {position} is invalid.")
        count = FIRST_CODE + len(levels) if kind == "category" else 0
        features.append(Feature(kind, position, part, float(center), float(scale), count, tuple(map(float, levels))))
    form = (NumberFormat if entry["kind"] == "number" else DateFormat)(**entry["format"])
    return NumericField(from_json(entry["name"]), form, tuple(features), float(entry["median"]))


def _category(entry: dict[str, Any], position: int, arrays: dict[str, np.ndarray]) -> CategoryField:
    categories, spellings, holds = (tuple(map(str, entry[key])) for key in ("categories", "spellings", "holds"))
    features, words = [Feature("category", position, count=FIRST_CODE + len(categories))] * bool(categories), None
    if entry["kind"] == "text":
        idf, directions = (arrays[f"schema.{position}.{name}"] for name in ("idf", "directions"))
        words = Vocabulary(tuple(map(str, entry["words"])), idf, directions)
        if idf.shape != (len(set(words.words)),) or directions.ndim != 2 or len(directions) > len(idf):
            raise ValueError(f"The words of column {position} do not match their weights.")
        features += [Feature("text", position)] * words.width
    name, is_numeric, mode = from_json(entry["name"]), bool(entry["is_numeric"]), int(entry["mode"])
    return CategoryField(name, tuple(features), categories, spellings, holds, is_numeric, mode, words)
