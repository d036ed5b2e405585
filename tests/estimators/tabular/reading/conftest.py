"""Helpers that learn a schema and undo its scaling."""

import numpy as np
import pandas as pd
import pytest

from xpnn.estimators.tabular.reading import Schema, Table


@pytest.fixture(scope="session")
def learn():
    """Gives the schema and the matrix of a table, or of the values of a single column "a"."""

    def learn(X, categorical_features=None, weights=None, y=None):
        is_column = isinstance(X, pd.Series | pd.Index | pd.Categorical) or (isinstance(X, list) and np.ndim(X[0]) == 0)
        is_column = is_column and not (isinstance(X, list) and isinstance(X[0], dict))
        table, y = Table(pd.DataFrame({"a": X}) if is_column else X), None if y is None else np.c_[y].astype(float)
        return Schema.learn(table, categorical_features, weights, y=y)

    return learn


@pytest.fixture(scope="session")
def matrix():
    """Gives the matrix of a column "a", having checked that records and short and long tables all agree on it."""

    def matrix(schema, values):
        X = pd.DataFrame({"a": values})
        result = schema.matrix(pd.concat([X] * 40), "Model")[: len(X)]
        np.testing.assert_allclose(schema.matrix(X, "Model"), result, atol=1e-6)
        np.testing.assert_allclose(schema.matrix([{"a": value} for value in values], "Model"), result, atol=1e-6)
        return result

    return matrix
