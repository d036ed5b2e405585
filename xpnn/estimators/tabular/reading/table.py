"""A pandas, Polars or Arrow table, an array or records, as columns that are read when they are asked for."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from xpnn import checks
from xpnn.backend import to_numpy
from xpnn.estimators.tabular.reading.column import Column, read_column
from xpnn.estimators.tabular.reading.vectors import Vectors

TableLike: TypeAlias = ArrayLike | Mapping[Any, Any] | Sequence[Any]
"""A DataFrame or an array, one record, or a list of records or rows."""


class Table:
    """The columns of X. Those of an array are named by their positions."""

    def __init__(self, X: Any) -> None:
        if _is_mapping(X) and X and all(map(pd.api.types.is_list_like, X.values())):
            X = {name: as_array(values) if isinstance(values, list | tuple) else values for name, values in X.items()}
            X = {name: list(x) if isinstance(x, np.ndarray) and x.ndim == 2 else x for name, x in X.items()}
            X = pd.DataFrame({name: getattr(values, "array", values) for name, values in X.items()})
        self._records = records_in(X)
        source = X if isinstance(X, pd.DataFrame) or self._records else nw.from_native(X, pass_through=True)
        self.has_names = bool(self._records) or isinstance(source, pd.DataFrame | nw.DataFrame)
        self.names: list[Hashable]
        if self._records:
            self.rows, self.names = len(self._records), list({name: None for each in self._records for name in each})
        elif self.has_names:
            self.rows, self.names = len(source), list(source.columns)
        else:
            from sklearn.utils.validation import check_array

            checks.refuse_lazy("X", X)
            source = as_array(X)
            if source.shape[:1] == (0,):  # scikit-learn would advise to reshape an empty list
                raise ValueError("X is empty: it has no rows. Pass at least one row or record.")
            source = check_array(source, dtype=None, ensure_all_finite=False)
            self.rows, self.names = len(source), list(range(source.shape[1]))
        self._source: Any = source
        if len(set(self.names)) < len(self.names):
            repeated = Counter(self.names).most_common(1)[0][0]
            raise ValueError(f"X has several columns named {repeated!r}. Rename or drop all but one.")
        if not self.rows or not self.names:
            raise ValueError(f"X has {self.rows} rows and {len(self.names)} columns, but needs at least one of each.")

    def column(self, position: int, as_labels: bool, may_be_vectors: bool = False) -> Column:
        """The column at that position. With `as_labels` even numbers are labels, so that long ones stay exact."""
        name, source = self.names[position], self._source
        if self._records:
            try:
                values = np.fromiter((record[name] for record in self._records), object, self.rows)
            except KeyError:
                row = next(row for row, record in enumerate(self._records) if name not in record)
                raise ValueError(f"Record {row} lacks {name!r}. Add it, as None if its value is unknown.") from None
        elif isinstance(source, pd.DataFrame):
            values = source.iloc[:, position]
        else:
            values = source.get_column(name) if self.has_names else source[:, position]
        return (Vectors.find(name, values) if may_be_vectors else None) or read_column(name, values, as_labels)

    def as_rows(self) -> Sequence[Sequence[Any]]:
        """The values of each row, which for a few rows is quicker than reading columns."""
        source = self._source
        if self._records:
            return [[record[name] for name in self.names] for record in self._records]
        if isinstance(source, nw.DataFrame):
            return source.rows()
        # Without astype, a gap would turn a categorical column of integers into floats.
        return list(map(list, source.astype(object).to_numpy() if self.has_names else source))


def records_in(X: Any) -> Sequence[Mapping[Any, Any]]:
    """X as a list of records if it is one record or a list of them, and otherwise an empty list."""
    if _is_mapping(X):
        return [X]
    if isinstance(X, pd.Series) and X.index.inferred_type == "string":  # a row, as `iloc` gives it
        return [X.to_dict()]
    return X if isinstance(X, (list, tuple)) and all(map(_is_mapping, X)) else []


def _is_mapping(X: Any) -> bool:
    """One of SciPy's sparse formats is a dict too."""
    return type(X) is dict or (isinstance(X, Mapping) and not checks.is_sparse(X))


def as_array(values: Any) -> np.ndarray:
    """Anything like an array as NumPy's, with None for what was masked."""
    if checks.is_sparse(checks.scipy_if_sparse("X", values)):
        raise TypeError("A table cannot be sparse. Call its .toarray() or .to_dense(), or use an MLP estimator.")
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    if isinstance(values, list | tuple):
        return np.array(values, dtype=object)  # NumPy would turn the numbers beside a string into strings
    return to_numpy(values)
