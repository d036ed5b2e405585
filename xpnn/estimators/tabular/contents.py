"""A fitted tabular model as plain values, arrays and networks, and back. The names are part of a pickle's format."""

from typing import Any

import numpy as np

from xpnn.estimators.tabular.encoding import Encoder, Gaps, Indicators, Scaled
from xpnn.estimators.tabular.ensemble import Ensemble
from xpnn.estimators.tabular.schema import Field, Schema
from xpnn.estimators.tabular.target_means import TargetMeans

FEATURES = {"scaled": Scaled, "gaps": Gaps, "indicators": Indicators, "target means": TargetMeans}


def contents_of(schema: Schema, ensemble: Ensemble) -> dict[str, Any]:
    """All that prediction needs. Categories are listed in the order of their codes."""
    kinds = {cls: kind for kind, cls in FEATURES.items()}
    return {
        "columns": [(f.name, f.kind, f.date_format, np.array([*(f.categories or ())], object)) for f in schema.fields],
        "has_names": schema.has_names,
        "features": [(column, kinds[type(each)], dict(vars(each))) for column, each in ensemble.encoder.features],
        "networks": ensemble.networks,
        "factors": ensemble.factors,
    }


def from_contents(contents: dict[str, Any]) -> tuple[Schema, Ensemble]:
    """The inverse of `contents_of`."""
    fields = tuple(
        Field(name, kind, date_format, {category: code for code, category in enumerate(categories, start=1)} or None)
        for name, kind, date_format, categories in contents["columns"]
    )
    schema = Schema(fields, contents["has_names"])
    encoder = Encoder.of(schema)
    encoder.features = [(column, FEATURES[kind](**settings)) for column, kind, settings in contents["features"]]
    return schema, Ensemble(encoder, contents["networks"], contents["factors"])
