"""What users pass, made into clean arrays and numbers, or into an error that names the cause."""

from xpnn.backend import namespace
from xpnn.checks.arrays import (
    cast,
    inputs,
    is_sparse,
    per_example,
    real_array,
    refuse_lazy,
    scipy_if_sparse,
    sparse_or_real,
)
from xpnn.checks.errors import RowError
from xpnn.checks.settings import choice, integer, named_or_own, number, set_frozen
from xpnn.checks.values import class_indices, finite, first_where, probabilities, refuse_where, sample_weights, targets

__all__ = [
    "RowError",
    "cast",
    "choice",
    "class_indices",
    "finite",
    "first_where",
    "inputs",
    "integer",
    "is_sparse",
    "named_or_own",
    "namespace",
    "number",
    "per_example",
    "probabilities",
    "real_array",
    "refuse_lazy",
    "refuse_where",
    "sample_weights",
    "scipy_if_sparse",
    "set_frozen",
    "sparse_or_real",
    "targets",
]
